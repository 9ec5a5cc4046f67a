//! The challenges and bans of common bot defences.

use std::sync::LazyLock;

use http::{HeaderMap, HeaderValue, StatusCode};
use memchr::memmem::Finder;

use super::fields::values;
use super::markup::{self, Piece};

const ANUBIS_IDS: [&str; 2] = ["anubis_challenge", "anubis_version"];
const DATADOME_SCRIPT: &str = "var dd={";

pub fn is_in_head(status: StatusCode, headers: &HeaderMap) -> bool {
    let says = |name, words: &[&str]| {
        values(headers, name).any(|value| words.iter().any(|word| value.eq_ignore_ascii_case(word)))
    };
    status.as_u16() == 999
        || crawl_price(status, headers).is_some()
        || says("cf-mitigated", &["challenge"])
        || says("x-amzn-waf-action", &["challenge", "captcha"])
        || says("x-vercel-mitigated", &["challenge", "deny"])
        || is_datadome_status(status) && headers.contains_key("x-dd-b")
}

/// Cloudflare's pay per crawl.
pub fn crawl_price(status: StatusCode, headers: &HeaderMap) -> Option<&HeaderValue> {
    (status == StatusCode::PAYMENT_REQUIRED)
        .then(|| headers.get("crawler-price"))
        .flatten()
}

/// It proves nothing, since pages behind Anubis set its cookies too. It only makes the body worth
/// waiting for.
pub fn sets_anubis_cookie(headers: &HeaderMap) -> bool {
    let mut names = values(headers, "set-cookie").filter_map(|cookie| cookie.split('=').next());
    names.any(|name| name.contains("anubis") || name.contains("techaro.lol"))
}

/// A quick test, which nearly every page fails.
pub fn may_be_challenge(body: &[u8]) -> bool {
    static SIGNS: LazyLock<[Finder<'_>; 2]> =
        LazyLock::new(|| ["anubis_", DATADOME_SCRIPT].map(Finder::new));
    SIGNS.iter().any(|sign| sign.find(body).is_some())
}

/// Only real script elements count, so a page that quotes them is a page.
pub fn is_challenge(status: StatusCode, text: &str) -> bool {
    may_be_challenge(text.as_bytes())
        && markup::pieces(text).any(|piece| {
            let Piece::Script { attributes, code } = piece else {
                return false;
            };
            markup::id(attributes).is_some_and(|id| ANUBIS_IDS.contains(&id))
                || is_datadome_status(status) && code.contains(DATADOME_SCRIPT)
        })
}

/// DataDome marks ordinary pages too, so its markers count only on a refusal.
fn is_datadome_status(status: StatusCode) -> bool {
    matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}
