//! `path` in a host rule: the budget that its pace keys make inside the host's.

use super::budget::{BudgetKey, BudgetSpec};
use super::error::SettingsError;
use super::policy::{Overrides, Policy};
use crate::politeness::Limits;
use crate::politeness::routes::BudgetKind;

/// With `path`, these make a budget of their own, and leave the host's as it is.
const PACE_KEYS: [&str; 8] = [
    "start_rate",
    "max_rate",
    "start_concurrency",
    "max_concurrency",
    "max_bandwidth",
    "adaptive",
    "min_pause",
    "max_pause",
];
/// These are settled before a request's path is known, or hold for all of a host.
const HOST_KEYS: [&str; 6] = [
    "https",
    "auto_tunnel",
    "budget",
    "breaker",
    "block_cooldown",
    "known_services",
];

pub fn check(overrides: &Overrides) -> Result<(), SettingsError> {
    match HOST_KEYS.iter().find_map(|key| overrides.spot(key)) {
        Some(spot) => {
            Err(spot.error("it holds for a whole host; move it to a rule that has no `path`"))
        }
        None => Ok(()),
    }
}

/// Whether a rule with `path` adds a limit by this key, and leaves the host's in force.
pub fn adds_a_limit(key: &str) -> bool {
    PACE_KEYS.contains(&key) || key == "quota"
}

pub fn sets_a_pace(overrides: &Overrides) -> bool {
    PACE_KEYS.iter().any(|key| overrides.spot(key).is_some())
}

/// A path's budget. `rules` have that path, and the first to set a key wins. What they leave unset
/// is loose enough for the host's budget to decide.
pub fn budget<'a>(
    key: BudgetKey,
    host: &Policy,
    rules: impl DoubleEndedIterator<Item = &'a Overrides> + Clone,
) -> BudgetSpec {
    let loose = host.limits().for_a_lane();
    let is_fixed = rules
        .clone()
        .find_map(|rule| rule.adaptive.as_ref())
        .is_some_and(|(adaptive, _)| !adaptive);
    let mut policy = Policy {
        max_rate: loose.max_rate,
        max_concurrency: loose.max_concurrency,
        max_bandwidth: None,
        ..host.clone()
    };
    // Downloads that are slowed must not take every place in the host's window.
    let is_slowed = |rule: &Overrides| matches!(rule.max_bandwidth, Some((Some(_), _)));
    if rules.clone().any(is_slowed) {
        policy.max_concurrency = (host.max_concurrency / 2).max(1);
    }
    if !is_fixed {
        policy.start_rate = loose.start_rate;
        policy.start_concurrency = loose.start_concurrency;
    }
    for rule in rules.rev() {
        rule.apply_to(&mut policy);
    }
    let limits = Limits {
        cooldown: None,
        ..policy.limits()
    };
    BudgetSpec {
        max_bandwidth: policy.max_bandwidth,
        ..BudgetSpec::new(key, BudgetKind::Path, limits)
    }
}
