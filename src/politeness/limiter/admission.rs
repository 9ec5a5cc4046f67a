//! Issues permits, and checks them again just before a request is written.

use rand::{Rng, RngExt};

use super::{Limiter, Pace};
use crate::politeness::quota::Hold;
use crate::politeness::remote::PermitEvent;
use crate::politeness::{Constraint, Limits, PermitState, RobotsRole, Seconds};

/// Each gap between requests is lengthened by up to this share.
const PACE_JITTER: f64 = 0.04;
/// Requests that a handshake delayed are still written at least this share of a gap apart.
const WRITE_SPACING: f64 = 0.9;
/// In slow start the first page follows robots.txt this soon, if `max_rate` allows.
const AFTER_ROBOTS: Seconds = 0.25;

pub enum Step<W> {
    Admit(W, PermitState),
    WakeAt(Seconds),
    /// Nothing changes until the next event.
    Idle,
}

#[derive(Debug, PartialEq)]
pub enum Clearance {
    Go,
    AskAgainAt(Seconds),
    /// A pause began after the permit was given: release it and queue again.
    Paused,
}

impl<W> Limiter<W> {
    /// Call after every event, until it answers something other than `Admit`.
    pub fn step(&mut self, now: Seconds, random: &mut impl Rng) -> Step<W> {
        if let Some(cause) = self.pause.cause(now) {
            self.held_by = (Constraint::Paused(cause), now);
            return Step::WakeAt(self.pause.until());
        }
        let Some((limits, own)) = self.queue.strictest().zip(self.queue.next_limits()) else {
            return Step::Idle;
        };
        self.set_limits(limits);
        match self.try_admit(own, now, random) {
            Ok(permit) => Step::Admit(self.queue.pop().expect("it has a next request"), permit),
            Err(until) => until.map_or(Step::Idle, Step::WakeAt),
        }
    }

    /// Admits a request without queueing it, if nothing is ahead of it. In a fleet the leader must hear of it first.
    pub fn bypass_queue(&mut self, limits: Limits, now: Seconds, random: &mut impl Rng) -> Option<PermitState> {
        if !self.queue.is_empty() || now < self.pause.until() || self.remote.is_some() {
            return None;
        }
        self.note_arrival(limits, self.in_flight == 0, now);
        self.try_admit(limits, now, random).ok()
    }

    /// The error is the time to try again, or `None` if the request waits for an event instead.
    fn try_admit(
        &mut self,
        mut own: Limits,
        now: Seconds,
        random: &mut impl Rng,
    ) -> Result<PermitState, Option<Seconds>> {
        // After its cool-down, one request at a time probes a block.
        if let Some(block) = self.block().filter(|block| now < block.until || self.in_flight > 0) {
            return self.hold(Constraint::Blocked, Some(block.until).filter(|&until| now < until), now);
        }
        // The first request after a rest goes alone. A download from before the rest does not hold it back.
        if self.is_resting() && self.in_flight > 0 && self.admissions.last() > self.breaker.rested_at {
            return self.hold(Constraint::LearnedRate, None, now);
        }
        if self.is_transit_full() {
            return Err(None);
        }
        match &self.remote {
            Some(remote) if remote.pace == Pace::Granted && remote.has_grant_for(own.role) => {
                return Ok(self.admit(own, 0.0, now, random));
            }
            Some(remote) if remote.pace == Pace::Granted => return self.hold(Constraint::None, None, now),
            Some(remote) => own = remote.bound(own),
            None => {}
        }
        if self.in_flight >= self.window() {
            return self.hold(self.controller.window_constraint(&self.limits), None, now);
        }
        let next = self.written + u64::from(self.unwritten) + 1;
        let share = self.remote.as_ref().map_or(1.0, |remote| remote.share());
        let quota_gap =
            match self.quota_tracker.map(|quota| quota.hold(next, self.in_flight, self.admissions.last(), now)) {
                Some(Hold::Until(moment)) => return self.hold(Constraint::Quota, moment, now),
                Some(Hold::Gap(gap)) => gap / share,
                None => 0.0,
            };
        let quota_gap = quota_gap.max(self.published_pace.gap(next) / share);
        let own_gap = self.jitter / self.rate();
        let gap = own_gap.max(quota_gap);
        let due = self.admissions.due(gap).max(self.held_until);
        let delayed_until = self.crawl_delay.admission_due(own.role);
        if now < delayed_until && due < delayed_until {
            return self.hold(Constraint::CrawlDelay, Some(delayed_until), now);
        }
        if now < due {
            self.waited_for_pace = own_gap >= quota_gap;
            let pace = self.controller.rate_constraint(&self.limits);
            return self.hold(if self.waited_for_pace { pace } else { Constraint::Quota }, Some(due), now);
        }
        Ok(self.admit(own, gap, now, random))
    }

    fn hold(&mut self, by: Constraint, until: Option<Seconds>, now: Seconds) -> Result<PermitState, Option<Seconds>> {
        let by = self.remote.as_ref().map_or(by, |remote| remote.explain(by));
        (self.held_by, self.admitted_since_held) = ((by, until.unwrap_or(now)), 0);
        Err(until)
    }

    fn admit(
        &mut self,
        Limits { role, cooldown, .. }: Limits,
        gap: Seconds,
        now: Seconds,
        random: &mut impl Rng,
    ) -> PermitState {
        let mut permit = self.issue(role, cooldown, now);
        self.begin_transit(&mut permit, gap);
        self.admissions.mark(now, gap);
        self.admitted_since_held = self.admitted_since_held.saturating_add(1);
        self.held_until = self.probe_lead.take().map_or(0.0, |lead| now + lead);
        self.crawl_delay.admitted(role, now);
        self.jitter = match role {
            RobotsRole::Robots if self.limits.adaptive && self.learned().is_none() => {
                (AFTER_ROBOTS.max(1.0 / self.limits.max_rate) * self.rate()).min(1.0)
            }
            _ => 1.0 + PACE_JITTER * random.random::<f64>(),
        };
        permit
    }

    pub(super) fn issue(&mut self, role: RobotsRole, cooldown: Option<Seconds>, now: Seconds) -> PermitState {
        (self.in_flight, self.unwritten) = (self.in_flight + 1, self.unwritten + 1);
        PermitState {
            number: 0,
            id: self.remote.as_mut().map_or(0, |remote| remote.begin()),
            sent_at: now,
            in_flight: self.in_flight,
            filled_window: self.in_flight >= self.window(),
            is_new_high: false,
            waited_for_pace: std::mem::take(&mut self.waited_for_pace),
            is_in_transit: false,
            pace_before: (self.admissions, self.crawl_delay.admitted_at),
            role,
            cooldown,
            target: None,
        }
    }

    /// The last check before writing: a handshake can bunch requests, or last into a new pause.
    pub fn check_write(&self, permit: &PermitState, now: Seconds) -> Clearance {
        let is_blocked =
            self.breaker.block().is_some_and(|block| permit.cooldown.is_some() && permit.sent_at < block.until);
        if now < self.pause.until() || is_blocked {
            return Clearance::Paused;
        }
        let due = self.writes.due(self.write_gap()).max(self.crawl_delay.write_due(permit.role));
        if now < due { Clearance::AskAgainAt(due) } else { Clearance::Go }
    }

    /// Records a write that `check_write` has allowed, in this budget and in the request's others.
    pub fn commit_write(&mut self, permit: &mut PermitState, now: Seconds) {
        self.writes.mark(now, self.write_gap());
        self.write_share = if permit.role == RobotsRole::Robots { self.jitter.min(1.0) } else { 1.0 };
        self.count_write(permit, now);
    }

    /// Both steps, for a request with one budget.
    #[cfg(test)]
    pub fn clear(&mut self, permit: &mut PermitState, now: Seconds) -> Clearance {
        let clearance = self.check_write(permit, now);
        if clearance == Clearance::Go {
            self.commit_write(permit, now);
        }
        clearance
    }

    fn write_gap(&self) -> Seconds {
        WRITE_SPACING * self.write_share / self.rate()
    }

    pub(super) fn count_write(&mut self, permit: &mut PermitState, now: Seconds) {
        self.crawl_delay.written(permit.role, now);
        (self.written, self.unwritten) = (self.written + 1, self.unwritten - 1);
        (permit.number, permit.sent_at) = (self.written, now);
        let sent =
            PermitEvent::Sent { waited: permit.waited_for_pace, filled: permit.filled_window, target: permit.target };
        // A leader hears late of requests from before an incident. They must not start the controller's next cycle.
        if !self.forward_to_leader(permit, now, || sent)
            && permit.role != RobotsRole::Robots
            && now >= self.last_incident
        {
            self.controller.sent(permit);
        }
    }
}
