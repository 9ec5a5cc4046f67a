//! One budget's state machine: it takes events, and says which request may go and when to ask again.

mod admission;
mod blame;
mod feedback;
mod follower;
mod leader;
mod status;
mod transit;

pub use admission::{Clearance, Step};
use blame::Evidence;
pub use blame::RetryAdvice;
pub use follower::Pace;
use follower::RemotePace;
use transit::Transit;

use super::breaker::Breaker;
use super::controller::{Controller, LearnedLimits};
use super::cost::CostTracker;
use super::crawl_delay::CrawlDelay;
use super::fair_queue::QueuePosition;
use super::pacer::Pacer;
use super::pause::{Pause, PauseCause};
use super::published_pace::PublishedPace;
use super::queue::Queue;
use super::quota::QuotaTracker;
use super::remote::PermitEvent;
use super::retry::RetryBudget;
use super::{Constraint, Limits, PermitState, RobotsRole, Seconds};

/// After this long without a request, and this many gaps, the controller restarts from its learned limits.
const LONG_IDLE: Seconds = 300.0;
const LONG_IDLE_GAPS: f64 = 20.0;

/// `W` is whatever the driver needs to wake a waiting request.
pub struct Limiter<W> {
    pub queue: Queue<W>,
    limits: Limits,
    controller: Controller,
    quota_tracker: Option<QuotaTracker>,
    cost: CostTracker,
    published_pace: PublishedPace,
    pause: Pause,
    pub breaker: Breaker,
    /// `None` until a request has failed.
    evidence: Option<Box<Evidence>>,
    crawl_delay: CrawlDelay,
    retries: RetryBudget,
    admissions: Pacer,
    writes: Pacer,
    /// What the next gap between admissions is multiplied by, and the next between writes.
    jitter: f64,
    write_share: f64,
    in_flight: u32,
    /// The requests in flight that have not been written yet.
    unwritten: u32,
    written: u64,
    waited_for_pace: bool,
    /// Whether this limiter took over from another leader's, in a fleet.
    is_successor: bool,
    /// After a backoff, how long the first request is sent ahead of the rest.
    probe_lead: Option<Seconds>,
    held_until: Seconds,
    last_incident: Seconds,
    learned_at: Seconds,
    /// What last held a request back, and when.
    held_by: (Constraint, Seconds),
    admitted_since_held: u32,
    /// Set in a sub-budget.
    transit: Option<Transit>,
    /// Set in a fleet, whose leader decides the pace.
    pub remote: Option<Box<RemotePace>>,
}

impl<W> Limiter<W> {
    pub fn new(limits: Limits, now: Seconds) -> Self {
        Self {
            queue: Queue::default(),
            limits,
            controller: Controller::new(&limits),
            quota_tracker: None,
            cost: CostTracker::default(),
            published_pace: PublishedPace::default(),
            pause: Pause::default(),
            breaker: Breaker::default(),
            evidence: None,
            crawl_delay: CrawlDelay::default(),
            retries: RetryBudget::new(now),
            admissions: Pacer::default(),
            writes: Pacer::default(),
            jitter: 1.0,
            write_share: 1.0,
            in_flight: 0,
            unwritten: 0,
            written: 0,
            waited_for_pace: false,
            is_successor: false,
            probe_lead: None,
            held_until: 0.0,
            last_incident: f64::NEG_INFINITY,
            learned_at: now,
            held_by: (Constraint::None, now),
            admitted_since_held: 0,
            transit: None,
            remote: None,
        }
    }

    /// While requests under different limits wait, the strictest hold.
    pub fn enqueue(&mut self, position: QueuePosition, waiter: W, limits: Limits, now: Seconds) {
        let is_idle = self.queue.is_empty() && self.in_flight == 0;
        self.queue.push(position, waiter, limits);
        self.note_arrival(limits, is_idle, now);
    }

    fn note_arrival(&mut self, limits: Limits, is_idle: bool, now: Seconds) {
        if let RobotsRole::Page(delay) = limits.role {
            self.crawl_delay.latest = delay;
        }
        self.set_limits(self.queue.strictest().unwrap_or(limits));
        let idle_for = now - self.admissions.last().max(self.pause.until());
        if is_idle && idle_for.is_finite() && idle_for > LONG_IDLE.max(LONG_IDLE_GAPS / self.rate()) {
            self.recall(self.learned().unwrap_or_default(), now - self.learned_at, now);
        }
    }

    pub fn set_limits(&mut self, limits: Limits) {
        self.limits = self.remote.as_mut().map_or(limits, |remote| remote.configure(limits));
    }

    /// Sets the end of an operator's pause, or with a past moment lifts it.
    pub fn set_operator_pause(&mut self, until: Seconds) {
        self.pause.operator_pause = until;
    }

    pub fn release(&mut self, permit: PermitState) {
        self.end(permit, PermitEvent::Released);
    }

    /// Releases a permit whose attempt never touched the network, and lets the next request have its turn.
    pub fn refund(&mut self, permit: PermitState) {
        if self.admissions.last() <= permit.sent_at && self.writes.last() < permit.sent_at {
            (self.admissions, self.crawl_delay.admitted_at) = permit.pace_before;
        }
        self.end(permit, PermitEvent::Refunded);
    }

    fn end(&mut self, mut permit: PermitState, how: PermitEvent) {
        self.end_transit(&mut permit);
        self.unwritten -= u32::from(permit.number == 0);
        self.in_flight -= 1;
        if let Some(remote) = &mut self.remote {
            remote.end(permit.id, how);
        }
    }

    pub fn spend_retry(&mut self, now: Seconds) -> bool {
        self.retries.spend(now)
    }

    /// Starts afresh from what was learned `age` ago.
    pub fn recall(&mut self, learned: LearnedLimits, age: Seconds, now: Seconds) {
        self.learned_at = now - age;
        match &mut self.remote {
            Some(remote) => remote.learn(learned),
            None => self.controller = Controller::recall(learned, age, &self.limits),
        }
    }

    pub fn impose_pause(&mut self, cause: PauseCause, seconds: Seconds, now: Seconds) {
        self.pause.extend(now + seconds.min(self.limits.max_pause), cause);
    }
}
