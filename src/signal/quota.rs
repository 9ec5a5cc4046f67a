//! Published quotas: what is left of each, and when more is granted.

use http::HeaderMap;

use super::fields::values;
use super::published::{Quota, Unit};
use super::times::{SiteClock, number, seconds_in};
use super::{ietf, wait};

const SHOPIFY: &str = "x-shopify-shop-api-call-limit";

/// The tightest quotas that a response publishes.
#[derive(Clone, Copy, Default)]
pub struct Quotas {
    /// A spent quota of any unit counts here too, since it allows no request.
    pub requests: Option<Quota>,
    pub units: Option<Quota>,
    /// Whether any current field is about a limit. Most responses have none.
    pub is_mentioned: bool,
}

pub fn is_a_quota_field(name: &str) -> bool {
    family(name).is_some() || name == SHOPIFY
}

impl Quotas {
    pub fn read(headers: &HeaderMap, clock: &SiteClock<'_>) -> Self {
        let is_mentioned = headers.keys().any(|name| is_a_quota_field(name.as_str()));
        if !is_mentioned || is_from_a_cache(headers) {
            return Self::default();
        }
        let mut all = ietf::quotas(headers);
        all.extend(
            headers
                .keys()
                .filter_map(|name| from_separate_fields(name.as_str(), headers, clock)),
        );
        all.extend(values(headers, SHOPIFY).filter_map(from_used_and_size));
        let (requests, units): (Vec<_>, Vec<_>) = all
            .into_iter()
            .partition(|(unit, quota)| *unit == Unit::Requests || quota.remaining == 0);
        Self {
            requests: tightest(requests),
            units: tightest(units),
            is_mentioned,
        }
    }

    pub fn spent(&self) -> Option<Quota> {
        self.requests.filter(|quota| quota.remaining == 0)
    }

    pub fn until_reset(&self) -> Option<f64> {
        self.spent()?.reset.filter(|&reset| reset > 0.0)
    }

    /// Whether a quota is shown, and none is spent.
    pub fn have_room(&self) -> bool {
        self.requests
            .or(self.units)
            .is_some_and(|quota| quota.remaining > 0)
    }
}

/// The quota with the least left; of several that are spent, the one that stays so longest.
fn tightest(quotas: Vec<(Unit, Quota)>) -> Option<Quota> {
    let reset = |quota: &Quota| quota.reset.unwrap_or(0.0);
    let quotas = quotas.into_iter().map(|(_, quota)| quota);
    quotas.min_by(|a, b| {
        a.remaining
            .cmp(&b.remaining)
            .then(reset(b).total_cmp(&reset(a)))
    })
}

/// A reset with no count beside it. Of several, nothing says which quota is spent, so the nearest
/// is tried first.
pub fn lone_reset(headers: &HeaderMap, clock: &SiteClock<'_>) -> Option<f64> {
    let reset = |name: &str| {
        let (prefix, rest) = family(name)?;
        let (before, after) = rest.split_once("-reset")?;
        let count = format!(
            "{prefix}{before}-remaining{}",
            after.trim_start_matches("-after")
        );
        if values(headers, &count).any(|line| line.starts_with(|c: char| c.is_ascii_digit())) {
            return None;
        }
        values(headers, name)
            .filter_map(|line| wait::longest_in(line, clock))
            .reduce(f64::max)
    };
    let resets = headers.keys().filter_map(|name| reset(name.as_str()));
    resets
        .filter(|&reset| reset > 0.0 && !is_from_a_cache(headers))
        .reduce(f64::min)
}

/// The numbers on such a response describe some earlier moment.
pub fn is_from_a_cache(headers: &HeaderMap) -> bool {
    values(headers, "age")
        .filter_map(number)
        .any(|age| age > 0.0)
}

/// Splits a field name into its family's prefix and the rest.
pub fn family(name: &str) -> Option<(&'static str, &str)> {
    [
        "x-ratelimit",
        "ratelimit",
        "x-rate-limit",
        "rate-limit",
        "anthropic-ratelimit",
    ]
    .into_iter()
    .find_map(|prefix| Some((prefix, name.strip_prefix(prefix)?)))
}

/// Shopify's `32/40` is what is used of a bucket, and its size.
fn from_used_and_size(line: &str) -> Option<(Unit, Quota)> {
    let (used, size) = line.split_once('/')?;
    let remaining = (number(size.trim())? - number(used.trim())?).max(0.0) as u64;
    Some((
        Unit::Requests,
        Quota {
            remaining,
            reset: None,
        },
    ))
}

/// Earlier drafts and the vendors: a field named `…-remaining…`, with its `-reset` beside it.
fn from_separate_fields(
    name: &str,
    headers: &HeaderMap,
    clock: &SiteClock<'_>,
) -> Option<(Unit, Quota)> {
    let (prefix, rest) = family(name)?;
    let (before, after) = rest.split_once("-remaining")?;
    let qualifier = [before, after].concat();
    let qualifier = qualifier.trim_start_matches('-');
    let unit = match qualifier {
        "" | "month" | "requests" | "requests-day" | "requests-minute" => Unit::Requests,
        _ if seconds_in(qualifier).is_some() => Unit::Requests,
        _ if ["tokens", "bytes", "points"]
            .iter()
            .any(|unit| qualifier.contains(unit)) =>
        {
            Unit::Other
        }
        // It may count something that this request does not use.
        _ => return None,
    };
    let lines = |word: &str| {
        let field = headers.get_all(format!("{prefix}{before}-{word}{after}"));
        field.into_iter().filter_map(|value| value.to_str().ok())
    };
    // `76`, or `76;w=21600`.
    let count = |item: &str| number(item.split(';').next()?.trim());
    let items = |word| {
        lines(word)
            .flat_map(|line| line.split(','))
            .collect::<Vec<_>>()
    };
    let counts = items("remaining");
    let remaining = counts.iter().copied().filter_map(count).reduce(f64::min)?;
    // Lists of one length describe several quotas, item by item.
    let longest = |word| match items(word) {
        resets
            if resets.len() == counts.len()
                && resets.iter().all(|reset| number(reset.trim()).is_some()) =>
        {
            let tightest = resets
                .iter()
                .zip(&counts)
                .filter(|(_, item)| count(item) == Some(remaining));
            tightest
                .filter_map(|(reset, _)| clock.seconds_until(reset.trim()))
                .reduce(f64::max)
        }
        _ => lines(word)
            .filter_map(|line| wait::longest_in(line, clock))
            .reduce(f64::max),
    };
    // A delay is exact, where a moment is read against a clock of whole seconds.
    let reset = longest("reset-after").or_else(|| longest("reset"));
    Some((
        unit,
        Quota {
            remaining: remaining as u64,
            reset,
        },
    ))
}
