//! Reads a response head for what it says about the site's patience. Pure: the clock is an argument.

mod quota;
mod times;
mod wait;

use std::time::SystemTime;

use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};

pub use quota::Quota;
use times::SiteClock;
pub use times::seconds_in;

/// What one response says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signal {
    pub kind: Kind,
    /// The seconds of silence that the site asked for, before any cap. Always above zero.
    pub wait: Option<f64>,
    /// Whether that wait is only the reset of a spent quota, which other responses may have told more exactly.
    pub is_reset: bool,
    /// The tightest quota that the response publishes.
    pub quota: Option<Quota>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// The site did its job, even if the answer is a 404.
    Served,
    /// Refused for the client's pace: a 429, or anything else that says when to come back.
    Throttled,
    /// A 503 with no hint: a rate limiter, a concurrency cap or a load balancer's stray.
    Unavailable,
    /// A 413 with a hint: this request must wait, and others need not.
    Deferred,
    /// A server error that a retry may get past.
    Failed,
    /// A server error that a retry cannot fix.
    Broken,
    /// A bare 403, which may concern that page alone.
    Forbidden,
    /// A challenge or a ban.
    Blocked,
}

impl Kind {
    pub fn is_worth_retrying(self) -> bool {
        matches!(self, Self::Throttled | Self::Unavailable | Self::Deferred | Self::Failed)
    }
}

impl Signal {
    pub fn bare(kind: Kind) -> Self {
        Self { kind, wait: None, is_reset: false, quota: None }
    }

    pub fn read(status: StatusCode, headers: &HeaderMap, now: SystemTime) -> Self {
        let clock = SiteClock::new(headers, now);
        let quota = quota::tightest(headers, &clock);
        let spent = quota.as_ref().filter(|quota| quota.remaining == 0);
        // A success that a cache has kept repeats a wait that is over.
        let is_replayed = status.is_success() && quota::is_from_a_cache(headers);
        let asked = wait::asked_for(headers, &clock).filter(|_| !is_replayed);
        let until_reset = spent.and_then(|quota| quota.reset).filter(|&reset| reset > 0.0);
        let wait = asked.or(until_reset);
        let kind = match status.as_u16() {
            _ if is_challenge(status, headers) => Kind::Blocked,
            420 | 429 | 430 | 509 => Kind::Throttled,
            503 | 529 if wait.is_some() => Kind::Throttled,
            503 | 529 => Kind::Unavailable,
            403 if wait.is_some() || spent.is_some() => Kind::Throttled,
            403 => Kind::Forbidden,
            413 if asked.is_some() => Kind::Deferred,
            500 | 502 | 504 | 520..=524 => Kind::Failed,
            500.. => Kind::Broken,
            _ => Kind::Served,
        };
        Self { kind, wait, is_reset: asked.is_none() && wait.is_some(), quota }
    }
}

fn is_challenge(status: StatusCode, headers: &HeaderMap) -> bool {
    let says = |name, words: &[&str]| {
        values(headers, name).any(|value| words.iter().any(|word| value.eq_ignore_ascii_case(word)))
    };
    status.as_u16() == 999
        || says("cf-mitigated", &["challenge"])
        || says("x-amzn-waf-action", &["challenge", "captcha"])
        || says("x-vercel-mitigated", &["challenge", "deny"])
        // DataDome marks ordinary pages too, so its marker counts only on a refusal.
        || status == StatusCode::FORBIDDEN && headers.contains_key("x-dd-b")
}

/// Every line of a field that is text, trimmed.
fn values<'a>(headers: &'a HeaderMap, name: &'static str) -> impl Iterator<Item = &'a str> {
    headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok()).map(str::trim)
}

#[cfg(test)]
mod tests;
