//! What a leader needs of the limiter that it runs for a whole fleet.

use rand::Rng;

use super::Limiter;
use crate::politeness::controller::Controller;
use crate::politeness::quota::Hold;
use crate::politeness::remote::PermitEvent;
use crate::politeness::{Constraint, Limits, PermitState, RobotsRole, Seconds};

/// Followers take up to this long to hear of a pause. Requests that they send meanwhile belong to the same incident.
const PROPAGATION_TIME: Seconds = 0.25;

impl<InstanceId> Limiter<InstanceId> {
    /// Makes a new leader's limiter from what `own`, this instance's limiter, knows of the fleet's pace.
    pub fn succeeding<W>(own: &Limiter<W>, now: Seconds) -> Self {
        let (limits, view) = own.remote.as_ref().map_or((own.limits, None), |remote| (remote.configured, remote.view));
        let mut limiter = Self::new(limits, now);
        match (own.learned(), view) {
            (Some(learned), _) => limiter.recall(learned, now - own.learned_at, now),
            (None, Some(view)) => {
                limiter.controller =
                    Controller::new(&Limits { start_rate: view.rate, start_concurrency: view.window, ..limits })
            }
            (None, None) => {}
        }
        if let Some(known) = own.remote.as_ref().and_then(|remote| remote.from_before.as_deref()).cloned() {
            (limiter.quota_tracker, limiter.written) = (known.quota_tracker, known.written);
            (limiter.cost, limiter.published_pace) = (known.cost, known.pace);
        }
        if own.admissions.last().is_finite() {
            limiter.assume_sent(own.admissions.last());
        }
        limiter
    }

    /// Counts a request as sent at `moment`, because the last leader may have granted one then.
    pub fn assume_sent(&mut self, moment: Seconds) {
        self.is_successor = true;
        self.admissions.mark(moment, 0.0);
        self.crawl_delay.admitted(RobotsRole::Page(0.0), moment);
    }

    pub fn hold_off(&mut self, until: Seconds) {
        self.held_until = self.held_until.max(until);
    }

    /// Exchanges pauses, blocks and learned limits with `own`, through which they reach the fleet and come from it.
    pub fn sync_with<W>(&mut self, own: &mut Limiter<W>) {
        let (ours, theirs) = (self.pause.owed(), own.pause.owed());
        self.pause.extend(theirs.1, theirs.0);
        own.pause.extend(ours.1, ours.0);
        self.pause.operator_pause = own.pause.operator_pause;
        match (self.breaker.block(), own.breaker.block()) {
            (ours, theirs) if ours == theirs => {}
            (ours, _) if self.breaker.changed_at > own.breaker.changed_at => {
                own.breaker.set(ours, self.breaker.changed_at)
            }
            (_, theirs) => self.breaker.set(theirs, own.breaker.changed_at),
        }
        if let Some(remote) = &mut own.remote {
            (remote.learned, own.learned_at) = (self.learned(), self.learned_at);
            remote.from_before = None;
        }
    }

    /// Issues a permit for a request that this leader did not grant, such as one sent on a lease.
    pub fn adopt(&mut self, limits: &Limits, at: Seconds) -> PermitState {
        self.issue(limits.role, limits.cooldown, at)
    }

    /// Applies an event that happened at a follower at time `at`. Returns the permit unless the event ended it.
    pub fn replay(
        &mut self,
        mut permit: PermitState,
        event: PermitEvent,
        (at, now): (Seconds, Seconds),
        random: &mut impl Rng,
    ) -> Option<PermitState> {
        match event {
            PermitEvent::Sent { .. } if permit.number > 0 => {}
            PermitEvent::Sent { .. } => {
                self.writes.mark(at.max(self.writes.last()), 0.0);
                self.count_write(&mut permit, at);
            }
            PermitEvent::Answered(signal) => {
                let earlier = self.last_incident;
                self.report(&permit, &signal, at, random);
                if self.last_incident != earlier {
                    self.last_incident =
                        now.max((now + PROPAGATION_TIME).min(self.pause.until() - PROPAGATION_TIME / 10.0));
                }
            }
            PermitEvent::Seen(block_signal) => self.watch(&permit, block_signal, at),
            PermitEvent::Tunnelled => self.report_tunnel(&permit, at),
            PermitEvent::Released => {
                self.release(permit);
                return None;
            }
            PermitEvent::Refunded => {
                self.refund(permit);
                return None;
            }
        }
        Some(permit)
    }

    /// The rate that may be leased for the next `span`. `None` if a block, Crawl-delay or quota needs single grants.
    pub fn leasable_rate(&self, span: Seconds, now: Seconds) -> Option<f64> {
        if self.block().is_some() || self.is_resting() || self.crawl_delay.latest > 0.0 {
            return None;
        }
        let last = self.written.saturating_add((self.rate() * span) as u64);
        let rate = self.rate().min(1.0 / self.published_pace.gap(last));
        let Some(quota) = self.quota_tracker else { return Some(rate) };
        match quota.hold(last, self.in_flight.max(1), now, now) {
            Hold::Gap(gap) => Some(rate.min(1.0 / gap)),
            Hold::Until(_) => None,
        }
    }

    /// Marks the budget as in use while requests go on leases, and returns the constraint that limits them.
    pub fn note_leased(&mut self, by_window: bool, now: Seconds) -> Constraint {
        self.admissions.mark(now, 0.0);
        if by_window {
            self.controller.window_constraint(&self.limits)
        } else {
            self.controller.rate_constraint(&self.limits)
        }
    }
}
