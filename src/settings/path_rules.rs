//! `path` in a host rule: which requests it matches, and the budget that its pace keys make inside the host's.

use config::ValueKind;

use super::SettingsError;
use super::policy::{Overrides, Policy};
use super::values::{self, Invalid};
use crate::net::url_path::{PathPattern, UrlPath};
use crate::politeness::Limits;

/// With `path`, these make a budget of their own, and leave the host's as it is.
pub const PACE_KEYS: [&str; 7] =
    ["start_rate", "max_rate", "start_concurrency", "max_concurrency", "adaptive", "min_pause", "max_pause"];
/// These are settled before a request's path is known, or hold for all of a host.
const HOST_KEYS: [&str; 6] = ["https", "auto_tunnel", "budget", "breaker", "block_cooldown", "known_services"];

pub struct Paths {
    /// The patterns in their normal form, joined by commas.
    pub text: String,
    patterns: Vec<PathPattern>,
}

impl std::fmt::Debug for Paths {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

impl Paths {
    pub fn parse(value: &ValueKind) -> Result<Self, Invalid> {
        let what = r#"a pattern that begins with / or *, such as "/search" or "/*.pdf$", or a list of them"#;
        let pattern = |text: &String| match text.starts_with(['/', '*']) {
            true => Ok(PathPattern::new(text.as_bytes())),
            false => Err(values::expected(what, &text.as_str().into())),
        };
        let patterns = values::texts(value)?.iter().map(pattern).collect::<Result<Vec<_>, _>>()?;
        let texts: Vec<_> = patterns.iter().map(|pattern| String::from_utf8_lossy(pattern.as_bytes())).collect();
        let text = texts.join(",");
        if patterns.is_empty() {
            Err(Invalid(format!("the list is empty; give {what}")))
        } else {
            Ok(Self { text, patterns })
        }
    }

    /// A server resolves `/a/../search` and `//search`, so they must not get past a rule for `/search`.
    pub fn matches(&self, path_and_query: &str) -> bool {
        self.for_each_reading(path_and_query).any(|matches| matches)
    }

    pub fn always_matches(&self, path_and_query: &str) -> bool {
        self.for_each_reading(path_and_query).all(|matches| matches)
    }

    fn for_each_reading(&self, path_and_query: &str) -> impl Iterator<Item = bool> {
        let path = UrlPath::new(path_and_query);
        let readings = path.resolved().into_iter().chain([path]);
        readings.map(|path| self.patterns.iter().any(|pattern| pattern.matches(&path)))
    }
}

pub fn check(overrides: &Overrides) -> Result<(), SettingsError> {
    match HOST_KEYS.iter().find_map(|key| overrides.spot(key)) {
        Some(spot) => Err(spot.error("it holds for a whole host; move it to a rule that has no `path`")),
        None => Ok(()),
    }
}

pub fn sets_a_pace(overrides: &Overrides) -> bool {
    PACE_KEYS.iter().any(|key| overrides.spot(key).is_some())
}

/// The limits of a path's budget. `rules` have that path, and the first to set a key wins. What they leave unset is
/// loose enough for the host's budget to decide.
pub fn limits<'a>(host: &Policy, rules: impl DoubleEndedIterator<Item = &'a Overrides> + Clone) -> Limits {
    let loose = host.limits().for_a_sub_budget();
    let is_fixed = rules.clone().find_map(|rule| rule.adaptive.as_ref()).is_some_and(|(adaptive, _)| !adaptive);
    let mut policy = Policy { max_rate: loose.max_rate, max_concurrency: loose.max_concurrency, ..host.clone() };
    if !is_fixed {
        (policy.start_rate, policy.start_concurrency) = (loose.start_rate, loose.start_concurrency);
    }
    rules.rev().for_each(|rule| rule.apply_to(&mut policy));
    Limits { cooldown: None, ..policy.limits() }
}
