//! One budget's state machine: events in, "who may go now" and "when to wake me" out.

use rand::{Rng, RngExt};

use super::controller::Controller;
use super::pacer::Pacer;
use super::pause::{Cause, Pause};
use super::queue::{Place, Queue};
use super::retry::RetryBudget;
use super::{Limits, Seconds};
use crate::signal::{Kind, Signal};

/// Each gap between requests is lengthened by up to this share.
const PACE_JITTER: f64 = 0.04;
/// Requests that a handshake delayed are still written at least this share of a gap apart.
const WRITE_SPACING: f64 = 0.9;
/// Failures in a row that mean the site is in trouble, rather than one page or one backend.
const FAILURE_RUN: u32 = 3;
const FIRST_BACKOFF: Seconds = 1.0;

/// `W` is whatever the driver needs to wake a waiting request.
pub struct Gate<W> {
    pub queue: Queue<W>,
    limits: Limits,
    controller: Controller,
    pause: Pause,
    retries: RetryBudget,
    admissions: Pacer,
    writes: Pacer,
    /// What the next gap is multiplied by.
    jitter: f64,
    in_flight: u32,
    waited_for_pace: bool,
    failures_in_a_row: u32,
    last_incident: Seconds,
}

pub enum Step<W> {
    Admit(W, Ticket),
    WakeAt(Seconds),
    /// Nothing changes until the next event.
    Rest,
}

/// The right to one attempt. It goes back through [`Gate::release`].
#[derive(Debug)]
pub struct Ticket {
    pub(super) sent_at: Seconds,
    /// Attempts in flight when this one was admitted, itself included.
    pub(super) in_flight: u32,
    pub(super) waited_for_pace: bool,
    pace_before: Pacer,
}

#[derive(Debug, PartialEq)]
pub enum Clearance {
    Go,
    AskAgainAt(Seconds),
    /// A pause began after the ticket was given: release it and queue again.
    Paused,
}

impl<W> Gate<W> {
    pub fn new(limits: Limits, now: Seconds) -> Self {
        Self {
            queue: Queue::default(),
            limits,
            controller: Controller::new(&limits),
            pause: Pause::default(),
            retries: RetryBudget::new(now),
            admissions: Pacer::default(),
            writes: Pacer::default(),
            jitter: 1.0,
            in_flight: 0,
            waited_for_pace: false,
            failures_in_a_row: 0,
            last_incident: f64::NEG_INFINITY,
        }
    }

    /// While requests under different limits are present, the strictest hold.
    pub fn enqueue(&mut self, place: Place, waiter: W, limits: Limits) {
        let is_idle = self.queue.is_empty() && self.in_flight == 0;
        self.limits = if is_idle { limits } else { self.limits.strictest(limits) };
        self.queue.push(place, waiter);
    }

    /// Call after every event, until it answers something other than `Admit`.
    pub fn step(&mut self, now: Seconds, random: &mut impl Rng) -> Step<W> {
        if now < self.pause.until() {
            return Step::WakeAt(self.pause.until());
        }
        if self.queue.is_empty() || self.in_flight >= self.window() {
            return Step::Rest;
        }
        let gap = self.jitter / self.rate();
        if now < self.admissions.due(gap) {
            self.waited_for_pace = true;
            return Step::WakeAt(self.admissions.due(gap));
        }
        let Some(waiter) = self.queue.pop() else { return Step::Rest };
        self.in_flight += 1;
        let ticket = Ticket {
            sent_at: now,
            in_flight: self.in_flight,
            waited_for_pace: std::mem::take(&mut self.waited_for_pace),
            pace_before: self.admissions,
        };
        self.admissions.mark(now, gap);
        self.jitter = 1.0 + PACE_JITTER * random.random::<f64>();
        Step::Admit(waiter, ticket)
    }

    /// The last check before writing: a handshake can bunch requests, or cross into a new pause.
    pub fn clear(&mut self, ticket: &mut Ticket, now: Seconds) -> Clearance {
        if now < self.pause.until() {
            return Clearance::Paused;
        }
        let gap = WRITE_SPACING / self.rate();
        if now < self.writes.due(gap) {
            return Clearance::AskAgainAt(self.writes.due(gap));
        }
        self.writes.mark(now, gap);
        ticket.sent_at = now;
        Clearance::Go
    }

    pub fn report(&mut self, ticket: &Ticket, signal: &Signal, now: Seconds, random: &mut impl Rng) {
        // One incident, one reaction: a request sent before the last one says nothing new.
        let is_news = ticket.sent_at > self.last_incident;
        let is_incident = match signal.kind {
            Kind::Served => {
                if is_news {
                    self.failures_in_a_row = 0;
                    self.pause.forgive();
                    self.controller.served(ticket, &self.limits);
                }
                self.retries.earn();
                false
            }
            Kind::Throttled => is_news,
            Kind::Unavailable | Kind::Failed => {
                self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
                is_news && self.failures_in_a_row >= FAILURE_RUN
            }
            Kind::Deferred | Kind::Broken | Kind::Forbidden | Kind::Blocked => false,
        };
        if is_incident {
            self.last_incident = now;
            self.controller.refused();
        }
        match signal.wait.filter(|_| signal.kind != Kind::Deferred) {
            Some(wait) => {
                let is_reset = signal.quota.is_some_and(|quota| quota.remaining == 0 && quota.reset == Some(wait));
                let cause = if is_reset { Cause::Quota } else { Cause::RetryAfter };
                self.pause.obey(wait.min(self.limits.max_pause), cause, now, random);
            }
            None if is_incident => self.pause.back_off(FIRST_BACKOFF, self.limits.max_pause, now, random),
            None => {}
        }
    }

    /// A tunnel shows that the site is up, and nothing of its limits.
    pub fn report_tunnel(&mut self) {
        self.pause.forgive();
    }

    pub fn release(&mut self, _: Ticket) {
        self.in_flight -= 1;
    }

    /// Releases a ticket whose attempt never touched the network, and lets the next request have its turn.
    pub fn refund(&mut self, ticket: Ticket) {
        if self.admissions.due(0.0) <= ticket.sent_at && self.writes.due(0.0) < ticket.sent_at {
            self.admissions = ticket.pace_before;
        }
        self.release(ticket);
    }

    pub fn spend_retry(&mut self, now: Seconds) -> bool {
        self.retries.spend(now)
    }

    /// The wait of a request with `ahead` others before it, at today's pace.
    pub fn expected_wait(&self, ahead: usize, now: Seconds) -> Seconds {
        let gap = 1.0 / self.rate();
        (self.admissions.due(gap).max(self.pause.until()) - now).max(0.0) + ahead as f64 * gap
    }

    pub fn pause(&self, now: Seconds) -> Option<(Cause, Seconds)> {
        Some((self.pause.cause(now)?, self.pause.until() - now))
    }

    pub fn rate(&self) -> f64 {
        self.controller.rate(&self.limits)
    }

    pub fn window(&self) -> u32 {
        self.controller.window(&self.limits)
    }

    pub fn in_flight(&self) -> u32 {
        self.in_flight
    }
}
