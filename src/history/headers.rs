//! The fields of a response that explain a limit or a refusal. No others are kept, since any may
//! hold a secret.

use std::fmt;

use http::{HeaderMap, HeaderName};

use crate::net::credential::Credential;
use crate::net::{redact, url_path};

const MAX_FIELDS: usize = 24;
const MAX_NAME_BYTES: usize = 64;
const MAX_VALUE_CHARS: usize = 200;
const WORDS: [&str; 9] = [
    "limit",
    "retry",
    "quota",
    "throttl",
    "backoff",
    "mitigated",
    "waf-action",
    "api-error",
    "errortype",
];
/// These show why, who refused, and by whose clock.
const OF_A_REFUSAL: [&str; 9] = [
    "crawler-price",
    "crawler-error",
    "server",
    "date",
    "content-type",
    "via",
    "age",
    "x-cache",
    "cf-ray",
];

/// Names and values, with secrets masked.
#[derive(Clone, Debug, Default)]
pub struct LimitHeaders(pub Box<[(HeaderName, Box<str>)]>);

impl LimitHeaders {
    /// `is_marker` names the fields in a user's rule. `sent` is the request's credential, which a
    /// site may repeat.
    pub fn of(
        headers: &HeaderMap,
        is_refusal: bool,
        is_marker: impl Fn(&HeaderName) -> bool,
        sent: Option<Credential>,
    ) -> Self {
        let is_kept = |name: &HeaderName| {
            is_about_a_limit(name.as_str())
                || is_refusal && (OF_A_REFUSAL.contains(&name.as_str()) || is_marker(name))
        };
        let kept = headers
            .iter()
            .filter(|(name, _)| is_kept(name) && name.as_str().len() <= MAX_NAME_BYTES);
        Self(
            kept.take(MAX_FIELDS)
                .map(|(name, value)| (name.clone(), shown(name, value.as_bytes(), sent)))
                .collect(),
        )
    }

    pub fn bytes(&self) -> usize {
        self.0
            .iter()
            .map(|field| size_of_val(field) + field.0.as_str().len() + field.1.len())
            .sum()
    }
}

impl fmt::Display for LimitHeaders {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_map()
            .entries(self.0.iter().map(|(name, value)| (name, value)))
            .finish()
    }
}

fn is_about_a_limit(name: &str) -> bool {
    // This spares the fields of most responses the searches below.
    let is_usual = name.starts_with("content-")
        || matches!(
            name,
            "date" | "server" | "connection" | "etag" | "last-modified" | "accept-ranges" | "vary"
        );
    !is_usual && WORDS.iter().any(|word| name.contains(word))
}

fn shown(name: &HeaderName, value: &[u8], sent: Option<Credential>) -> Box<str> {
    if value.len() <= 10 && value.iter().all(u8::is_ascii_digit) {
        return String::from_utf8_lossy(value).into();
    }
    let text = redact::field(name.as_str(), value)
        .unwrap_or_else(|| String::from_utf8_lossy(value).into());
    let is_secret = |word: &str| {
        redact::looks_secret(word) || sent.is_some_and(|credential| credential.is(word))
    };
    let text = redact::words(&text, &[' ', ',', ';', '"', '=', ':'], is_secret);
    url_path::printable(&text.chars().take(MAX_VALUE_CHARS).collect::<String>()).into()
}
