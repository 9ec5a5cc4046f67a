//! The URLs that a run has settled: it got them, or an answer that another try would not change.

use std::collections::HashMap;

use http::Method;
use url::{Position, Url};

use super::{Ending, RequestOutcome, Target};
use crate::net::origin::Origin;
use crate::net::url_path::UrlPath;
use crate::util::hash::hash;

/// Further URLs are not noted, and so stay on the user's list.
const MAX_URLS: usize = 900_000;
const MAX_REDIRECTS: usize = 32;
const PARTIAL_CONTENT: u16 = 206;

pub type UrlKey = u64;

#[derive(Clone, Copy)]
enum Progress {
    Settled,
    /// It was answered with a head or a range, and the scraper may want the rest.
    Begun,
    MovedTo(UrlKey),
    Failed,
}

#[derive(Default)]
pub struct SettledUrls(HashMap<UrlKey, Progress>);

/// The same for the spellings that clients make of one URL. `None` for text that is no http or
/// https URL.
pub fn url_key(text: &str) -> Option<UrlKey> {
    key_of(&Url::parse(text).ok()?)
}

fn key_of(url: &Url) -> Option<UrlKey> {
    // Some clients escape brackets, and drop an empty query.
    let path = url[Position::BeforePath..Position::AfterQuery]
        .replace('[', "%5B")
        .replace(']', "%5D");
    let path = UrlPath::new(if url.query() == Some("") {
        path.trim_end_matches('?')
    } else {
        &path
    });
    Some(hash((Origin::of_url(url).ok()?, path.as_bytes())))
}

impl SettledUrls {
    /// `location` is given for a redirect.
    pub fn note(&mut self, target: &Target, ending: &Ending, location: Option<&str>) {
        // A tunnel has no path, and so no URL.
        if target.path.is_empty() {
            return;
        }
        let Ok(url) = Url::parse(&target.origin.url(&target.path)) else {
            return;
        };
        let Some(key) = key_of(&url) else { return };
        let is_partial = target.method == Method::HEAD
            || target.method == Method::OPTIONS
            || ending.status == Some(PARTIAL_CONTENT);
        let progress = match location.and_then(|location| key_of(&url.join(location).ok()?)) {
            _ if ending.outcome.is_worth_a_later_run() => Progress::Failed,
            Some(next) => Progress::MovedTo(next),
            None if is_partial && ending.outcome == RequestOutcome::Ok => Progress::Begun,
            None => Progress::Settled,
        };
        if self.0.len() < MAX_URLS || self.0.contains_key(&key) {
            self.0.insert(key, progress);
        }
    }

    /// A scraper that `has_finished` did not want what it did not ask for, such as the target of a
    /// redirect.
    pub fn keys(&self, has_finished: bool) -> Vec<UrlKey> {
        self.0
            .keys()
            .copied()
            .filter(|&key| self.is_settled(key, has_finished))
            .collect()
    }

    fn is_settled(&self, mut key: UrlKey, has_finished: bool) -> bool {
        for _ in 0..MAX_REDIRECTS {
            match self.0.get(&key) {
                Some(Progress::Settled) => return true,
                Some(Progress::Failed) => return false,
                Some(Progress::MovedTo(next)) => key = *next,
                Some(Progress::Begun) | None => return has_finished,
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use http::StatusCode;

    use super::*;
    use crate::net::origin::Scheme;
    use crate::politeness::Class;

    /// Whether `/a` is settled by a run that was cut short, and by one that finished.
    fn after(requests: &[(Method, &str, u16, Option<&str>)]) -> [bool; 2] {
        let mut urls = SettledUrls::default();
        for (method, path, status, location) in requests.iter().cloned() {
            let origin = Origin::parse(Scheme::Https, "a.test").unwrap();
            let target = Target::of_client(method, origin, path);
            let class = (status == 500).then_some(Class::Fault);
            urls.note(
                &target,
                &Ending::of_response(StatusCode::from_u16(status).unwrap(), class),
                location,
            );
        }
        [false, true].map(|has_finished| {
            urls.keys(has_finished)
                .contains(&url_key("https://a.test/a").unwrap())
        })
    }

    #[test]
    fn a_page_or_a_final_refusal_settles_a_url() {
        assert_eq!(
            after(&[
                (Method::GET, "/a", 500, None),
                (Method::GET, "/a", 200, None)
            ]),
            [true, true]
        );
        assert_eq!(after(&[(Method::GET, "/a", 404, None)]), [true, true]);
        assert_eq!(after(&[(Method::GET, "/a", 500, None)]), [false, false]);
        assert_eq!(after(&[(Method::GET, "/b", 200, None)]), [false, false]);
        assert_eq!(after(&[(Method::HEAD, "/a", 200, None)]), [false, true]);
    }

    #[test]
    fn a_redirect_is_settled_when_its_target_is() {
        let moved = (Method::GET, "/a", 302, Some("b"));
        assert_eq!(
            after(&[moved.clone(), (Method::GET, "/b", 200, None)]),
            [true, true]
        );
        assert_eq!(
            after(&[moved.clone(), (Method::GET, "/b", 500, None)]),
            [false, false]
        );
        assert_eq!(after(&[moved]), [false, true]);
        assert_eq!(
            after(&[(Method::GET, "/a", 307, Some("/a"))]),
            [false, false]
        );
    }

    #[test]
    fn spellings_of_a_url_have_one_key() {
        let key = url_key("https://a.test/caf%C3%A9/~x?q=a%20b");
        assert_eq!(url_key(" HTTPS://A.test:443/café/%7ex?q=a b#top "), key);
        assert_ne!(url_key("https://a.test/caf%C3%A9%2F~x?q=a%20b"), key);
        assert_eq!(
            url_key("http://a.test/?x=[1]"),
            url_key("http://a.test/?x=%5b1%5D")
        );
        assert_eq!(url_key("http://a.test/x?"), url_key("http://a.test/x"));
        assert_eq!(url_key("# a remark"), None);
    }
}
