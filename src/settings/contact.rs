//! `contact`, and what a request says of its sender.

use config::ValueKind;
use http::{HeaderMap, header};
use percent_encoding::percent_decode_str;
use url::Url;

use super::request_facts::RequestFacts;
use super::values::Invalid;
use crate::net::credential::Credential;

/// Libraries put these in their stock User-Agent. They lead to nobody who runs the crawl.
const LIBRARY_URLS: [&str; 7] = [
    "scrapy.org",
    "/gocolly/colly",
    "/node-fetch",
    "/sindresorhus/got",
    "/goldsmith/wikipedia",
    "/wikipedia-api",
    "/mediawikiapi",
];

/// What a service may give a higher limit for.
#[derive(Clone, Copy, Debug, strum::VariantArray, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum SenderProof {
    Key,
    /// A token, or the cookie of a session.
    Login,
    Contact,
    Email,
}

impl SenderProof {
    pub fn is_shown_by(self, facts: &RequestFacts<'_>, contact: &str) -> bool {
        let agent = facts
            .headers
            .and_then(|headers| headers.get(header::USER_AGENT)?.to_str().ok())
            .unwrap_or_default();
        let mut words = agent
            .split([' ', '(', ')', ';', ',', '<', '>', '[', ']'])
            .chain([contact]);
        let query = facts
            .path
            .and_then(|path| path.split_once('?'))
            .unwrap_or_default()
            .1;
        let has_mailto = || {
            let mut addresses = query
                .split('&')
                .filter_map(|pair| pair.strip_prefix("mailto="));
            addresses.any(|address| is_email(&percent_decode_str(address).decode_utf8_lossy()))
        };
        match self {
            Self::Key => {
                let uri = facts
                    .path
                    .and_then(|path| path.parse().ok())
                    .unwrap_or_default();
                Credential::of_request(&uri, facts.headers.unwrap_or(&Default::default())).is_some()
            }
            Self::Login => facts.headers.is_some_and(is_logged_in),
            Self::Email => words.any(is_email) || has_mailto(),
            Self::Contact => words.any(|word| is_email(word) || is_own_url(word)),
        }
    }
}

/// MediaWiki's names are such as `enwikiSession`, `enwiki_BPsession` and `sessionJwt`. The cookies
/// that it gives to every visitor have others.
fn is_logged_in(headers: &HeaderMap) -> bool {
    let is_session = |(name, value): (&str, &str)| {
        let name = name.to_ascii_lowercase();
        !value.is_empty() && (name.ends_with("session") || name.ends_with("sessionjwt"))
    };
    let mut cookies = headers
        .get_all(header::COOKIE)
        .iter()
        .filter_map(|line| line.to_str().ok())
        .flat_map(|line| line.split(';'))
        .filter_map(|cookie| cookie.split_once('='));
    headers.contains_key(header::AUTHORIZATION) || cookies.any(is_session)
}

/// A package's `name@1.2.3` is none.
pub fn is_email(text: &str) -> bool {
    text.split_once('@').is_some_and(|(name, domain)| {
        let is_label = |label: &str| {
            !label.is_empty()
                && label
                    .bytes()
                    .all(|b| b.is_ascii_alphanumeric() || b == b'-')
        };
        let has_top_level = domain
            .rsplit_once('.')
            .is_some_and(|(_, top)| top.starts_with(char::is_alphabetic));
        !name.is_empty() && !name.contains('/') && has_top_level && domain.split('.').all(is_label)
    })
}

fn is_own_url(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    (word.contains("http://") || word.contains("https://"))
        && !LIBRARY_URLS.iter().any(|url| word.contains(url))
}

/// An empty one takes back what a wider rule gave. An error does not quote it, since a URL may hold
/// a password.
pub fn parse(value: &ValueKind) -> Result<String, Invalid> {
    let is_public_url = |text| {
        Url::parse(text).is_ok_and(|url| {
            matches!(url.scheme(), "http" | "https")
                && url.username().is_empty()
                && url.password().is_none()
        })
    };
    let text = value.to_string();
    let text = text.trim().trim_start_matches("mailto:");
    // It goes in a comment of the User-Agent, which it must not be able to end.
    let fits = text.len() <= 200
        && text
            .bytes()
            .all(|byte| byte.is_ascii_graphic() && !b"()<>\\\",;".contains(&byte));
    if text.is_empty()
        || fits
            && (is_email(text) && !text.contains(':')
                || text.contains("://") && is_public_url(text))
    {
        return Ok(text.into());
    }
    Err(Invalid::new(
        "expected one email address or URL, such as \"ops@example.org\" or \"https://example.org/bot\", in at most 200 \
         ASCII characters, with no name, space, bracket or password",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_contact_is_one_address_or_url_that_is_safe_in_a_header() {
        let read = |text: &str| parse(&text.into()).ok();
        assert_eq!(
            read(" mailto:ops+bot@a.example ").as_deref(),
            Some("ops+bot@a.example")
        );
        assert_eq!(
            read("https://social.example/@ops").as_deref(),
            Some("https://social.example/@ops")
        );
        for text in [
            "ops",
            "a.example",
            "Ops <ops@a.example>",
            "a@a.example\r\nX: 1",
            "https://u:p@a.example",
            "ü@a.de",
        ] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
