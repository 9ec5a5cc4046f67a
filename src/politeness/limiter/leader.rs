//! What a steward needs of the gate that it runs for a whole fleet.

use rand::Rng;

use super::Gate;
use crate::politeness::controller::Controller;
use crate::politeness::quota::Hold;
use crate::politeness::remote::Event;
use crate::politeness::{Constraint, Limits, Role, Seconds, Ticket};

/// Requests that were sent this soon after an incident, and within its pause, had not yet heard of it.
const NEWS_TIME: Seconds = 0.25;

impl<Id> Gate<Id> {
    /// Starts from what `own`, this instance's gate, knows of the fleet's pace.
    pub fn succeeding<W>(own: &Gate<W>, now: Seconds) -> Self {
        let (limits, view) = own.ration.as_ref().map_or((own.limits, None), |ration| (ration.configured, ration.view));
        let mut gate = Self::new(limits, now);
        match (own.lesson(), view) {
            (Some(lesson), _) => gate.recall(lesson, now - own.learned_at, now),
            (None, Some(view)) => {
                gate.controller =
                    Controller::new(&Limits { start_rate: view.rate, start_concurrency: view.window, ..limits })
            }
            (None, None) => {}
        }
        gate
    }

    /// The last steward may have let a page go at `moment`.
    pub fn assume_sent(&mut self, moment: Seconds) {
        self.is_successor = true;
        self.admissions.mark(moment, 0.0);
        self.crawl_delay.admitted(Role::Page(0.0), moment);
    }

    pub fn hold_off(&mut self, until: Seconds) {
        self.scouting_until = self.scouting_until.max(until);
    }

    /// Pauses, blocks and lessons reach the rest of the fleet, and come from it, through this instance's own gate.
    pub fn agree_with<W>(&mut self, own: &mut Gate<W>) {
        let (ours, theirs) = (self.pause.owed(), own.pause.owed());
        self.pause.extend(theirs.1, theirs.0);
        own.pause.extend(ours.1, ours.0);
        self.pause.brake = own.pause.brake;
        match (self.breaker.block(), own.breaker.block()) {
            (ours, theirs) if ours == theirs => {}
            (ours, _) if self.breaker.changed_at > own.breaker.changed_at => {
                own.breaker.set(ours, self.breaker.changed_at)
            }
            (_, theirs) => self.breaker.set(theirs, own.breaker.changed_at),
        }
        if let Some(ration) = &mut own.ration {
            (ration.lesson, own.learned_at) = (self.lesson(), self.learned_at);
        }
    }

    /// A ticket for a request that went without a grant of ours.
    pub fn adopt(&mut self, limits: &Limits, at: Seconds) -> Ticket {
        self.issue(limits.role, limits.cooldown, at)
    }

    /// Does here what another gate did `at` a past moment. Gives the ticket back unless that ended it.
    pub fn replay(
        &mut self,
        mut ticket: Ticket,
        event: Event,
        (at, now): (Seconds, Seconds),
        random: &mut impl Rng,
    ) -> Option<Ticket> {
        match event {
            Event::Sent { .. } if ticket.number > 0 => {}
            Event::Sent { .. } => {
                self.writes.mark(at.max(self.writes.last()), 0.0);
                self.count_write(&mut ticket, at);
            }
            Event::Answered(signal) => {
                let earlier = self.last_incident;
                self.report(&ticket, &signal, at, random);
                if self.last_incident != earlier {
                    self.last_incident = now.max((now + NEWS_TIME).min(self.pause.until() - NEWS_TIME / 10.0));
                }
            }
            Event::Seen(sighting) => self.watch(&ticket, sighting, at),
            Event::Tunnelled => self.report_tunnel(&ticket, at),
            Event::Released => {
                self.release(ticket);
                return None;
            }
            Event::Refunded => {
                self.refund(ticket);
                return None;
            }
        }
        Some(ticket)
    }

    /// The rate that may be handed out for the next `span`, unless something needs a look at each request.
    pub fn leasable_rate(&self, span: Seconds, now: Seconds) -> Option<f64> {
        if self.block().is_some() || self.crawl_delay.latest > 0.0 {
            return None;
        }
        let Some(quota) = self.allowance else { return Some(self.rate()) };
        let last = self.written.saturating_add((self.rate() * span) as u64);
        match quota.hold(last, self.in_flight.max(1), now, now) {
            Hold::Gap(gap) => Some(self.rate().min(1.0 / gap)),
            Hold::Until(_) => None,
        }
    }

    /// Keeps the pace's clock going while requests go on leases.
    pub fn note_leased(&mut self, by_window: bool, now: Seconds) -> Constraint {
        self.admissions.mark(now, 0.0);
        if by_window {
            self.controller.window_constraint(&self.limits)
        } else {
            self.controller.rate_constraint(&self.limits)
        }
    }
}
