//! `Retry-After` and its relatives.

use http::HeaderMap;

use super::fields::values;
use super::times::{SiteClock, milliseconds};

/// The longest wait that any field asks for. Zero or a past date is no hint: obeying it would spin.
pub fn asked_for(headers: &HeaderMap, clock: &SiteClock<'_>) -> Option<f64> {
    let seconds = ["retry-after", "x-retry-after", "x-ratelimit-retry-after"]
        .into_iter()
        .flat_map(|name| values(headers, name))
        .filter_map(|line| longest_in(line, clock));
    let precise = ["retry-after-ms", "x-ms-retry-after-ms"]
        .into_iter()
        .flat_map(|name| values(headers, name))
        .flat_map(|line| line.split(','))
        .filter_map(|item| milliseconds(item.trim()));
    seconds
        .chain(precise)
        .filter(|&wait| wait > 0.0)
        .reduce(f64::max)
}

/// Layers in front of a site join their values with commas, and a date has a comma of its own.
pub fn longest_in(line: &str, clock: &SiteClock<'_>) -> Option<f64> {
    let items: Vec<&str> = line.trim_matches('"').split(',').collect();
    let pairs = items.windows(2).filter(|pair| {
        pair[0]
            .trim()
            .bytes()
            .all(|byte| byte.is_ascii_alphabetic())
    });
    let dates = pairs.filter_map(|pair| clock.seconds_until(pair.join(",").trim()));
    items
        .iter()
        .filter_map(|item| clock.seconds_until(item.trim()))
        .chain(dates)
        .reduce(f64::max)
}
