//! Decides which request may be sent to a host, and when. No I/O happens here: time and randomness are arguments, so hours of
//! crawling are tested in milliseconds, on the code that ships.

mod breaker;
mod constraint;
mod controller;
mod cost;
mod crawl_delay;
mod fair_queue;
mod limiter;
mod observation;
mod pacer;
mod pause;
mod published_pace;
mod queue;
mod quota;
pub mod remote;
mod retry;
pub mod routes;
mod url_failures;

use serde::{Deserialize, Serialize};

pub use breaker::{Block, BlockSignal};
pub use constraint::Constraint;
pub use controller::{FORGOTTEN_AFTER, LearnedLimits};
pub use fair_queue::{FairQueue, QueuePosition};
pub use limiter::{Clearance, Limiter, Pace, RetryAdvice, Step};
pub use observation::Observation;
pub use pause::PauseCause;
pub use retry::{FIRST_PAUSE, HOLD_403, backoff, throttle_backoff};

/// A span of time, or a moment on the driver's clock. A float cannot overflow, whatever a site asks for.
pub type Seconds = f64;

/// The ceilings of a sub-budget and of a group, as multiples of a host's.
const SUB_BUDGET_ROOM: u32 = 4;
const GROUP_ROOM: u32 = 1000;

/// The right to one attempt. It is returned through [`Limiter::release`].
#[derive(Debug)]
pub struct PermitState {
    /// Counts written requests from one. Zero until this one is written.
    pub number: u64,
    /// Identifies the permit to a fleet's leader.
    id: u64,
    sent_at: Seconds,
    /// Attempts in flight when this one was admitted, itself included.
    in_flight: u32,
    pub filled_window: bool,
    /// Whether hardly any recent request had as many in flight.
    is_new_high: bool,
    pub waited_for_pace: bool,
    /// Whether it is a sub-budget's, and its request still waits for the wider budgets.
    is_in_transit: bool,
    /// The pace, and the last page under a Crawl-delay, as a refund restores them.
    pace_before: (pacer::Pacer, Seconds),
    role: RobotsRole,
    cooldown: Option<Seconds>,
    /// Set before the request is written. It stays `None` where the URL does not say what is asked for.
    pub target: Option<Target>,
}

impl PermitState {
    pub fn sent_at(&self) -> Seconds {
        self.sent_at
    }
}

/// What an attempt asks for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    /// A hash that is the same in every instance.
    pub url: u64,
    /// Whether an earlier attempt of the same request has failed.
    pub is_retry: bool,
}

/// How robots.txt's Crawl-delay applies to a request.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RobotsRole {
    /// A page. It is sent at least this long after the last page.
    Page(Seconds),
    Exempt,
    /// The fetch of robots.txt itself. The controller ignores it, since a small static file says nothing about pages.
    Robots,
}

impl RobotsRole {
    pub fn has_delay(self) -> bool {
        matches!(self, Self::Page(delay) if delay > 0.0)
    }
}

/// What the settings and robots.txt allow a request.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub start_rate: f64,
    pub max_rate: f64,
    pub start_concurrency: u32,
    pub max_concurrency: u32,
    pub adaptive: bool,
    pub max_pause: Seconds,
    pub min_pause: Seconds,
    /// The first cool-down after a block. `None` turns the breaker off.
    pub cooldown: Option<Seconds>,
    pub role: RobotsRole,
}

impl Limits {
    /// Validates limits that another instance has sent.
    pub fn are_sound(&self) -> bool {
        self.start_rate > 0.0 && self.max_rate > 0.0 && self.start_concurrency > 0 && self.max_concurrency > 0
    }

    /// For a budget inside one with these limits. It holds nothing back until it has learned a limit of its own.
    pub fn for_a_sub_budget(self) -> Self {
        let (rate, window) =
            (self.max_rate * f64::from(SUB_BUDGET_ROOM), self.max_concurrency.saturating_mul(SUB_BUDGET_ROOM));
        Self {
            start_rate: rate,
            max_rate: rate,
            start_concurrency: window,
            max_concurrency: window,
            cooldown: None,
            ..self
        }
    }

    /// For a group that a host with these limits is in. Its rate starts slowly, and only its hosts have ceilings.
    pub fn for_a_group(self) -> Self {
        let (max_rate, window) =
            (self.max_rate * f64::from(GROUP_ROOM), self.max_concurrency.saturating_mul(GROUP_ROOM));
        Self { max_rate, start_concurrency: window, max_concurrency: window, adaptive: true, cooldown: None, ..self }
    }

    /// The stricter of each pair of limits, since requests under different rules can share one budget.
    pub fn strictest(self, other: Self) -> Self {
        Self {
            start_rate: self.start_rate.min(other.start_rate),
            max_rate: self.max_rate.min(other.max_rate),
            start_concurrency: self.start_concurrency.min(other.start_concurrency),
            max_concurrency: self.max_concurrency.min(other.max_concurrency),
            adaptive: self.adaptive && other.adaptive,
            max_pause: self.max_pause.max(other.max_pause),
            min_pause: self.min_pause.max(other.min_pause),
            cooldown: self.cooldown.or(other.cooldown),
            role: self.role,
        }
    }
}

#[cfg(test)]
pub mod simulation;
#[cfg(test)]
pub mod tests;
