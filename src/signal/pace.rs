//! Limits that a site publishes with a window, but with no count of what is left.

use http::HeaderMap;

use super::fields::values;
use super::ietf;
use super::published::RateLimit;
use super::quota::family;
use super::times::{duration, number, seconds_in};

/// The limits go to a fleet's leader with each response, so only the tightest few are kept.
const MAX_LIMITS: usize = 4;

/// The tightest first.
pub fn read(headers: &HeaderMap) -> Vec<RateLimit> {
    let mut limits = Vec::new();
    for name in headers.keys().map(|name| name.as_str()) {
        let Some((prefix, rest)) = family(name) else {
            continue;
        };
        if matches!(rest, "-policy" | "-limit") {
            limits.extend(ietf::rate_limits(headers, name));
        }
        let window = match rest.strip_prefix("-limit") {
            Some("") => window_beside(prefix, headers),
            // `X-RateLimit-Limit-Minute`.
            Some(unit) => seconds_in(unit.trim_start_matches('-')),
            None => None,
        };
        let requests = values(headers, name).find_map(number);
        limits.extend(
            requests
                .zip(window)
                .map(|(requests, window)| RateLimit { requests, window }),
        );
    }
    limits.retain(RateLimit::is_sound);
    limits.sort_by(|a, b| b.gap().total_cmp(&a.gap()));
    limits.truncate(MAX_LIMITS);
    limits
}

/// Crossref's `X-Rate-Limit-Interval: 1s`, and its like.
fn window_beside(prefix: &str, headers: &HeaderMap) -> Option<f64> {
    ["interval", "interval-seconds", "window", "period"]
        .into_iter()
        .flat_map(|word| values(headers, &format!("{prefix}-{word}")))
        .find_map(|text| {
            number(text)
                .or_else(|| duration(text))
                .or_else(|| seconds_in(&text.to_ascii_lowercase()))
        })
}
