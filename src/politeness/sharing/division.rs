//! Who keeps how much of a budget when Redis is out of reach. It is settled beforehand, and the shares add up to one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Id, Roster};
use crate::politeness::{Lesson, Limits, Role};

/// This much of a budget goes by use. The rest is split evenly, so that an idle instance can still start.
const BY_USE: f64 = 0.9;

/// Each instance's part of the recent requests. The empty one gives even shares.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Division(BTreeMap<Id, f64>);

impl Division {
    pub(super) fn of_use(counts: impl Iterator<Item = (Id, f64)> + Clone) -> Self {
        let total: f64 = counts.clone().map(|(_, count)| count).sum();
        Self(
            counts
                .map(|(id, count)| (id, (count / total * 100.0).floor() / 100.0))
                .filter(|&(_, part)| part > 0.0)
                .collect(),
        )
    }

    pub(super) fn share(&self, id: Id, roster: &Roster) -> f64 {
        let by_use = |id: &Id| BY_USE * self.0.get(id).map_or(0.0, |part| part.clamp(0.0, 1.0));
        let taken: f64 = roster.here.iter().chain(&roster.cut_off).map(by_use).sum();
        by_use(&id) + (1.0 - taken.min(BY_USE)) / roster.size as f64
    }
}

/// A share of a budget, and what the whole was known to allow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Part {
    pub share: f64,
    rate: f64,
    window: u32,
}

impl Part {
    /// `rate` is the fleet's latest, which may have climbed since the lesson. With no lesson, only the ceilings bind.
    pub fn new(share: f64, lesson: Option<Lesson>, rate: Option<f64>) -> Self {
        let lesson = lesson.unwrap_or_default();
        let rate = lesson.rate.map_or(f64::INFINITY, |learned| rate.unwrap_or(learned));
        Self { share, rate, window: lesson.concurrency.unwrap_or(u32::MAX) }
    }

    pub fn bound(self, limits: Limits) -> Limits {
        let rate = |whole: f64| whole.min(self.rate) * self.share;
        let window = |whole: u32| ((f64::from(whole.min(self.window)) * self.share) as u32).max(1);
        Limits {
            start_rate: rate(limits.start_rate),
            max_rate: rate(limits.max_rate),
            start_concurrency: window(limits.start_concurrency),
            max_concurrency: window(limits.max_concurrency),
            role: if let Role::Page(delay) = limits.role { Role::Page(delay / self.share) } else { limits.role },
            ..limits
        }
    }
}
