//! The terms on which an instance in a fleet uses a lane.

use serde::{Deserialize, Serialize};

use crate::politeness::{Claim, Constraint, LearnedLimits, Limits, RobotsRole, Seconds};

/// A rate and concurrency that the leader lends to a follower for as long as its reports keep
/// coming.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub rate: f64,
    pub window: u32,
}

/// The state of one of the leader's lanes, as sent to followers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LaneView {
    pub rate: f64,
    pub window: u32,
    /// The gap and the window that the site's share leaves.
    pub share_gap: Seconds,
    pub share_window: u32,
    pub constraint: Constraint,
    /// Instances that are using the host.
    pub busy: u32,
}

impl LaneView {
    /// Validates what a leader has sent.
    pub fn is_sound(&self) -> bool {
        self.rate > 0.0 && self.window > 0 && self.share_gap >= 0.0 && self.share_window > 0
    }
}

/// A fraction of a budget, with the rate and window that the whole budget was known to allow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    pub share: f64,
    rate: f64,
    window: u32,
}

impl Share {
    /// `rate` is the fleet's latest, which may be above the learned one. With no learned limits,
    /// only the ceilings apply.
    pub fn new(share: f64, learned: Option<LearnedLimits>, rate: Option<f64>) -> Self {
        let learned = learned.unwrap_or_default();
        let rate = learned
            .rate
            .map_or(f64::INFINITY, |learned| rate.unwrap_or(learned));
        Self {
            share,
            rate,
            window: learned.concurrency.unwrap_or(u32::MAX),
        }
    }

    pub fn bound(self, limits: Limits) -> Limits {
        let rate = |whole: f64| whole.min(self.rate) * self.share;
        let window = |whole: u32| ((f64::from(whole.min(self.window)) * self.share) as u32).max(1);
        Limits {
            start_rate: rate(limits.start_rate),
            max_rate: rate(limits.max_rate),
            start_concurrency: window(limits.start_concurrency),
            max_concurrency: window(limits.max_concurrency),
            claim: Claim {
                max_share: limits.claim.max_share * self.share,
                ..limits.claim
            },
            role: if let RobotsRole::Page(delay) = limits.role {
                RobotsRole::Page(delay / self.share)
            } else {
                limits.role
            },
            ..limits
        }
    }
}
