//! Whether a stored page is the one that the site would give now, in view of what the run has done.
//! Pure.
//!
//! A duration overrules the site only from one run to the next. Within a run, and after a write,
//! its word counts.

use std::time::{Duration, UNIX_EPOCH};

use http::{StatusCode, header};
use tokio::time::Instant;

use super::directives::Directives;
use super::entry::{CacheEntry, stated_lifetime};
use super::request::CacheRequest;
use super::{redirects, sessions};

/// If the site says nothing of a page, a run may have an earlier run's copy again for this long. A
/// rerun is quick, so it stays free, and a poll is soon past it.
const REPLAYED_FOR: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    /// It will do if there is no exact one.
    Near,
    Exact,
}

/// How far a page depends on what its session has written to the site.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Audience {
    /// Not at all.
    Public,
    /// The site does not say. The page is for a run that has made the same writes.
    Unknown,
    /// Any write of its session ends it.
    Private,
}

/// `None` if the page is not for this request.
pub fn fit(entry: &CacheEntry, asked: &CacheRequest) -> Option<Fit> {
    let occasion = entry.occasion;
    if !entry.suits(asked)
        || occasion
            .preferences
            .is_some_and(|known| known != asked.keys.preferences)
    {
        return None;
    }
    let has_same_referer = occasion
        .referer
        .is_none_or(|known| known == asked.keys.referer);
    let has_same_writes =
        occasion.writes == asked.past.writes || audience(entry, asked) == Audience::Public;
    if has_same_referer && has_same_writes {
        return Some(Fit::Exact);
    }
    // Offline no write is made, and a crawl that waits for nothing finds its links in another
    // order.
    if asked.is_offline {
        return Some(Fit::Near);
    }
    // With no sign of a session, a crawl keeps its pages even if its writes come in another order
    // each time.
    let is_of_a_session = sessions::has_one(asked)
        || sites_lifetime(entry) == Some(Duration::ZERO)
        || audience(entry, asked) == Audience::Private;
    let is_of_first_release = occasion.preferences.is_none();
    (has_same_referer && (!is_of_a_session || is_of_first_release)).then_some(Fit::Near)
}

/// Whether any write of its session ends the page, in any run.
pub fn is_ended_by_writes(entry: &CacheEntry, asked: &CacheRequest) -> bool {
    // Who ignores cookies says that each login is like the last. Only a run's own writes count
    // then.
    let is_replayed =
        entry.terms.is_kept && asked.policy.cache_ignore_headers.contains(&header::COOKIE);
    !is_replayed && audience(entry, asked) == Audience::Private
}

/// Whether the run has asked for this page before, and must now have the site's answer.
pub fn is_used_up(entry: &CacheEntry, asked: &CacheRequest, now: Instant) -> bool {
    let Some(first_asked) = asked.past.first_asked else {
        return false;
    };
    // No run is given one session twice.
    if entry.terms.starts_session {
        return false;
    }
    let held_for = (now - first_asked).min(entry.received.age(now));
    if let Some(lifetime) = sites_lifetime(entry) {
        return held_for >= lifetime;
    }
    let is_own_copy = entry.received.instant() >= Some(first_asked);
    if is_own_copy && redirects::is_for_the_moment(&entry.head, asked) {
        return true;
    }
    // A plain client's rerun cannot be told from its poll. And a shared fetch is as new as one of
    // its own.
    if asked.client.run.is_none() || entry.received.instant() >= Some(asked.at) {
        return false;
    }
    is_own_copy || held_for >= REPLAYED_FOR || entry.occasion.writes != asked.past.writes
}

/// Whether the site's validators can tell if the page is still the same.
pub fn may_be_revalidated(entry: &CacheEntry, asked: &CacheRequest) -> bool {
    let has_same_writes = entry.occasion.writes == asked.past.writes;
    has_same_writes && !Directives::read(&entry.head.headers).no_store
}

/// Whether the site itself lets the page be reused for a while.
pub fn has_sites_consent(entry: &CacheEntry) -> bool {
    sites_lifetime(entry).is_some_and(|lifetime| !lifetime.is_zero())
}

/// `None` if the site does not say.
fn sites_lifetime(entry: &CacheEntry) -> Option<Duration> {
    let told = Directives::read(&entry.head.headers);
    if told.no_store || told.no_cache {
        return Some(Duration::ZERO);
    }
    let unstated = match entry.head.status {
        _ if told.private => Some(Duration::ZERO),
        StatusCode::MOVED_PERMANENTLY | StatusCode::PERMANENT_REDIRECT => Some(Duration::MAX),
        _ => None,
    };
    stated_lifetime(
        &entry.head.headers,
        &told,
        UNIX_EPOCH + entry.occasion.asked_at,
    )
    .or(unstated)
}

fn audience(entry: &CacheEntry, asked: &CacheRequest) -> Audience {
    let told = Directives::read(&entry.head.headers);
    if told.private || told.no_store {
        return Audience::Private;
    }
    let is_temporary_redirect = redirects::is_temporary(entry.head.status);
    if !is_temporary_redirect
        && has_sites_consent(entry)
        && (told.is_for_all() || !sessions::has_one(asked))
    {
        return Audience::Public;
    }
    // Standard mode promises no free rerun, so it does not follow a run's writes.
    if !entry.terms.is_kept && sessions::has_one(asked) {
        Audience::Private
    } else {
        Audience::Unknown
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::entry::tests::{entry, request};
    use crate::cache::request::Occasion;
    use crate::history::RunId;
    use crate::settings::CacheMode;

    const KEPT: CacheMode = CacheMode::Keep(Duration::from_secs(3600));

    /// Whether a page of an earlier run is used up, when this run asks for it again after so many
    /// seconds.
    async fn is_used_up_after(seconds: u64, response: &str, run: Option<RunId>) -> bool {
        let stored = entry(KEPT, "", 200, response).unwrap();
        tokio::time::advance(Duration::from_secs(600)).await;
        let first = request(KEPT, "");
        assert!(!is_used_up(&stored, &first, first.at));

        tokio::time::advance(Duration::from_secs(seconds)).await;
        let mut again = request(KEPT, "");
        again.client.run = run;
        again.past.first_asked = Some(first.at);
        is_used_up(&stored, &again, again.at)
    }

    #[tokio::test(start_paused = true)]
    async fn a_run_has_a_page_again_only_for_as_long_as_the_site_says() {
        for (response, seconds, expected) in [
            ("cache-control: no-store", 0, true),
            ("cache-control: no-cache, max-age=60", 0, true),
            ("pragma: no-cache", 0, true),
            ("cache-control: max-age=0", 0, true),
            ("cache-control: private", 0, true),
            ("expires: -1", 0, true),
            ("cache-control: max-age=60", 59, false),
            ("cache-control: max-age=60", 60, true),
        ] {
            assert_eq!(
                is_used_up_after(seconds, response, None).await,
                expected,
                "{response}"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn where_the_site_says_nothing_a_rerun_is_free_and_a_poll_soon_reaches_the_site() {
        let run = Some(RunId::random());
        assert!(!is_used_up_after(4, "", run).await);
        assert!(is_used_up_after(5, "", run).await);
        assert!(!is_used_up_after(200, "", None).await);
    }

    #[test]
    fn other_writes_cost_a_page_only_if_it_may_be_a_sessions() {
        for (fields, response, expected) in [
            (
                "cookie: a=1",
                "cache-control: public, max-age=9",
                Some(Fit::Exact),
            ),
            ("", "cache-control: max-age=9", Some(Fit::Exact)),
            ("", "", Some(Fit::Near)),
            ("", "cache-control: no-store", None),
            ("", "cache-control: no-cache", None),
            ("cookie: a=1", "cache-control: max-age=9", None),
            ("authorization: a", "", None),
            ("x-api-key: a", "", None),
        ] {
            let mut asked = request(KEPT, fields);
            asked.past.writes = 1;
            assert_eq!(
                fit(&entry(KEPT, fields, 200, response).unwrap(), &asked),
                expected,
                "{fields} {response}"
            );
        }
    }

    #[test]
    fn a_page_of_the_first_release_is_found_whatever_was_not_recorded() {
        let mut stored = entry(KEPT, "cookie: a=1", 200, "").unwrap();
        let mut asked = request(KEPT, "cookie: a=1");
        asked.keys.preferences = 1;
        asked.keys.referer = 1;
        asked.past.writes = 1;
        assert_eq!(fit(&stored, &asked), None);
        stored.occasion = Occasion::default();
        assert_eq!(fit(&stored, &asked), Some(Fit::Near));
    }
}
