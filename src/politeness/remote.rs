//! What a limiter and the leader of its fleet tell each other. These go through Redis, so a change makes a new protocol.

use serde::{Deserialize, Serialize};

use super::{BlockSignal, Constraint, LearnedLimits, Limits, RobotsRole, Seconds, Target};
use crate::signal::{Kind, Signal};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PermitEvent {
    /// `waited` is whether the sender's rate delayed the request, and `filled` whether it filled the sender's window.
    Sent {
        waited: bool,
        filled: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        target: Option<Target>,
    },
    Answered(Signal),
    Seen(BlockSignal),
    Tunnelled,
    Released,
    Refunded,
}

impl PermitEvent {
    /// An `Answered` event with its times made finite, because JSON has no infinity.
    pub fn answered(signal: &Signal) -> Self {
        let mut signal = signal.clone();
        let spans = signal
            .wait
            .iter_mut()
            .chain(signal.quota.iter_mut().chain(&mut signal.units).flat_map(|quota| &mut quota.reset));
        spans.for_each(|seconds: &mut Seconds| *seconds = seconds.min(f64::MAX));
        Self::Answered(signal)
    }

    /// Whether it may call for a pause, a cut or a block.
    pub fn is_urgent(&self) -> bool {
        match self {
            Self::Answered(signal) => signal.kind != Kind::Served || signal.wait.is_some(),
            Self::Seen(block_signal) => *block_signal != BlockSignal::Served,
            _ => false,
        }
    }
}

/// The leader's permission to send one request now.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub id: u64,
    pub role: RobotsRole,
}

/// A rate and concurrency that the leader lends to a follower for as long as its reports keep coming.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub rate: f64,
    pub window: u32,
}

/// The state of the leader's limiter, as sent to followers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LeaderView {
    pub rate: f64,
    pub window: u32,
    pub constraint: Constraint,
    /// Instances that are using the budget.
    pub busy: u32,
}

/// A fraction of a budget, with the rate and window that the whole budget was known to allow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    pub share: f64,
    rate: f64,
    window: u32,
}

impl Share {
    /// `rate` is the fleet's latest, which may be above the learned one. With no learned limits, only the ceilings
    /// apply.
    pub fn new(share: f64, learned: Option<LearnedLimits>, rate: Option<f64>) -> Self {
        let learned = learned.unwrap_or_default();
        let rate = learned.rate.map_or(f64::INFINITY, |learned| rate.unwrap_or(learned));
        Self { share, rate, window: learned.concurrency.unwrap_or(u32::MAX) }
    }

    pub fn bound(self, limits: Limits) -> Limits {
        let rate = |whole: f64| whole.min(self.rate) * self.share;
        let window = |whole: u32| ((f64::from(whole.min(self.window)) * self.share) as u32).max(1);
        Limits {
            start_rate: rate(limits.start_rate),
            max_rate: rate(limits.max_rate),
            start_concurrency: window(limits.start_concurrency),
            max_concurrency: window(limits.max_concurrency),
            role: if let RobotsRole::Page(delay) = limits.role {
                RobotsRole::Page(delay / self.share)
            } else {
                limits.role
            },
            ..limits
        }
    }
}
