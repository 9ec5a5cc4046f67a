//! Published quotas: the IETF `RateLimit` field in all its drafts, and the `X-RateLimit` families.

use http::HeaderMap;
use serde::{Deserialize, Serialize};
use sfv::{BareItem, Dictionary, Item, List, ListEntry, Parser};

use super::times::{LONGEST_WAIT, SiteClock, number, seconds_in};
use super::{values, wait};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quota {
    /// Requests left.
    pub remaining: u64,
    /// Seconds until more are granted.
    pub reset: Option<f64>,
}

/// The quota with the least left; of several that are spent, the one that stays so longest.
pub fn tightest(headers: &HeaderMap, clock: &SiteClock<'_>) -> Option<Quota> {
    let mentioned = headers.keys().any(|name| family(name.as_str()).is_some());
    if !mentioned || is_from_a_cache(headers) {
        return None;
    }
    let policies = list(headers, "ratelimit-policy");
    let quotas = list(headers, "ratelimit")
        .into_iter()
        .filter_map(|item| from_named_item(&item, &policies))
        .chain(values(headers, "ratelimit").filter_map(from_dictionary))
        .map(|quota| Quota { reset: quota.reset.map(|reset| reset.min(LONGEST_WAIT)), ..quota })
        .chain(headers.keys().filter_map(|name| from_separate_fields(name.as_str(), headers, clock)));
    let reset = |quota: &Quota| quota.reset.unwrap_or(0.0);
    quotas.min_by(|a, b| a.remaining.cmp(&b.remaining).then(reset(b).total_cmp(&reset(a))))
}

/// The numbers on such a response describe some earlier moment.
pub fn is_from_a_cache(headers: &HeaderMap) -> bool {
    values(headers, "age").filter_map(number).any(|age| age > 0.0)
}

/// Splits a field name into its family's prefix and the rest.
pub fn family(name: &str) -> Option<(&'static str, &str)> {
    ["x-ratelimit", "ratelimit", "x-rate-limit", "rate-limit", "anthropic-ratelimit"]
        .into_iter()
        .find_map(|prefix| Some((prefix, name.strip_prefix(prefix)?)))
}

/// Draft 8 onwards: `RateLimit: "name";r=50;t=30` with `RateLimit-Policy: "name";q=100;w=60`.
fn from_named_item(item: &Item, policies: &[Item]) -> Option<Quota> {
    let policy = policies.iter().find(|policy| policy.bare_item == item.bare_item);
    let unit = policy.and_then(|policy| policy.params.get("qu")?.as_string());
    if unit.is_some_and(|unit| !matches!(unit.as_str(), "requests" | "request")) {
        return None;
    }
    Some(Quota { remaining: parameter(item, "r")? as u64, reset: parameter(item, "t") })
}

/// Draft 7: `RateLimit: limit=100, remaining=50, reset=5`.
fn from_dictionary(line: &str) -> Option<Quota> {
    let dictionary: Dictionary = Parser::new(line).parse().ok()?;
    let member = |key: &str| match dictionary.get(key)? {
        ListEntry::Item(item) => amount(&item.bare_item),
        ListEntry::InnerList(_) => None,
    };
    Some(Quota { remaining: member("remaining")? as u64, reset: member("reset") })
}

/// Earlier drafts and the vendors: a field named `…-remaining…`, with its `-reset` beside it.
fn from_separate_fields(name: &str, headers: &HeaderMap, clock: &SiteClock<'_>) -> Option<Quota> {
    let (prefix, rest) = family(name)?;
    let (before, after) = rest.split_once("-remaining")?;
    let qualifier = [before, after].concat();
    let qualifier = qualifier.trim_start_matches('-');
    // Any other qualifier may count tokens, bytes or points.
    if seconds_in(qualifier).is_none()
        && !matches!(qualifier, "" | "month" | "requests" | "requests-day" | "requests-minute")
    {
        return None;
    }
    let lines = |word: &str| {
        let field = headers.get_all(format!("{prefix}{before}-{word}{after}"));
        field.into_iter().filter_map(|value| value.to_str().ok())
    };
    // `76`, or `76;w=21600`.
    let count = |item: &str| number(item.split(';').next()?.trim());
    let items = |word| lines(word).flat_map(|line| line.split(',')).collect::<Vec<_>>();
    let counts = items("remaining");
    let remaining = counts.iter().copied().filter_map(count).reduce(f64::min)?;
    // Lists of one length describe several quotas, item by item.
    let longest = |word| match items(word) {
        resets if resets.len() == counts.len() && resets.iter().all(|reset| number(reset.trim()).is_some()) => {
            let tightest = resets.iter().zip(&counts).filter(|(_, item)| count(item) == Some(remaining));
            tightest.filter_map(|(reset, _)| clock.seconds_until(reset.trim())).reduce(f64::max)
        }
        _ => lines(word).filter_map(|line| wait::longest_in(line, clock)).reduce(f64::max),
    };
    // A delay is exact, where a moment is read against a clock of whole seconds.
    Some(Quota { remaining: remaining as u64, reset: longest("reset-after").or_else(|| longest("reset")) })
}

fn list(headers: &HeaderMap, name: &'static str) -> Vec<Item> {
    let entries = values(headers, name).filter_map(|line| Parser::new(line).parse::<List>().ok()).flatten();
    entries.filter_map(|entry| if let ListEntry::Item(item) = entry { Some(item) } else { None }).collect()
}

fn parameter(item: &Item, key: &str) -> Option<f64> {
    amount(item.params.get(key)?)
}

fn amount(item: &BareItem) -> Option<f64> {
    let amount = item.as_integer().map(|whole| i64::from(whole) as f64).or(item.as_decimal().map(f64::from))?;
    (amount >= 0.0).then_some(amount)
}
