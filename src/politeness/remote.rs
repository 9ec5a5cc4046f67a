//! What a limiter and the leader of its fleet tell each other. These go through Redis, so their spelling is fixed.

use serde::{Deserialize, Serialize};

use super::{Constraint, Lesson, Limits, Role, Seconds, Sighting};
use crate::signal::{Kind, Signal};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    /// With whether the sender's pace had held the request back, and whether it filled the sender's window.
    Sent {
        waited: bool,
        filled: bool,
    },
    Answered(Signal),
    Seen(Sighting),
    Tunnelled,
    Released,
    Refunded,
}

impl Event {
    /// JSON has no infinity.
    pub fn answered(signal: &Signal) -> Self {
        let mut signal = signal.clone();
        let spans = signal.wait.iter_mut().chain(signal.quota.iter_mut().flat_map(|quota| &mut quota.reset));
        spans.for_each(|seconds: &mut Seconds| *seconds = seconds.min(f64::MAX));
        Self::Answered(signal)
    }

    /// Whether it may call for a pause, a cut or a block.
    pub fn is_alarming(&self) -> bool {
        match self {
            Self::Answered(signal) => signal.kind != Kind::Served || signal.wait.is_some(),
            Self::Seen(sighting) => *sighting != Sighting::Served,
            _ => false,
        }
    }
}

/// Leave for one request to go now.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub id: u64,
    pub role: Role,
}

/// Leave for requests to go at this pace, for as long as their reports keep coming.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub rate: f64,
    pub window: u32,
}

/// How the fleet's gate stands.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct View {
    pub rate: f64,
    pub window: u32,
    pub constraint: Constraint,
    /// Instances that are using the budget.
    pub busy: u32,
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
