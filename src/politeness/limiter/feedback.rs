//! Applies a response to the limiter: its quota, its wait, and what the controller learns from it.

use rand::Rng;

use super::Limiter;
use crate::politeness::controller::Diagnosis;
use crate::politeness::quota::QuotaTracker;
use crate::politeness::remote::PermitEvent;
use crate::politeness::retry::FIRST_PAUSE;
use crate::politeness::url_failures::Blame;
use crate::politeness::{BlockSignal, PauseCause, PermitState, RobotsRole, Seconds};
use crate::signal::{Kind, Signal};

/// After a backoff one request goes ahead, by this many times a refusal's latency, in case the site still refuses.
const PROBE_LEAD: f64 = 1.5;

impl<W> Limiter<W> {
    pub fn report(&mut self, permit: &PermitState, signal: &Signal, now: Seconds, random: &mut impl Rng) {
        let is_page = signal.kind == Kind::Served && permit.role != RobotsRole::Robots;
        if is_page {
            self.retries.earn();
        }
        let failure = self.assign_blame(permit, signal, now);
        if self.forward_to_leader(permit, now, || PermitEvent::answered(signal)) {
            // The leader does the learning, and knows a quota's reset more exactly. Any other wait is obeyed at once.
            if !(signal.is_reset && signal.kind == Kind::Served) {
                self.obey_wait(signal, now, random);
            }
            return;
        }
        if signal.retests_limit {
            self.controller.retest();
            // An earlier refusal must not teach the same limit again when its retry is served.
            self.last_incident = self.last_incident.max(permit.sent_at);
        }
        let signal = &*self.cost.in_requests(permit.number, signal);
        self.published_pace.update(permit.number, signal, self.limits.max_pause, now);
        let has_outrun_quota = self.track_quota(permit, signal, now);
        let has_wait = self.obey_wait(signal, now, random);
        // One incident, one reaction: a request sent before the last one says nothing new.
        let is_news = permit.sent_at > self.last_incident;
        if is_page && is_news && has_outrun_quota {
            self.note_incident(Diagnosis::RateLimit, permit, !has_wait, now, random);
        } else if is_page {
            if is_news {
                self.pause.reset_backoff();
            }
            self.controller.served(permit, is_news, &self.limits, now);
        }
        if let Some((failure, blame)) = failure.filter(|_| permit.sent_at > self.last_incident) {
            self.count_failure(permit, &failure, blame == Blame::Host && !has_wait, now, random);
        }
        self.undo_mistaken_cuts(now);
    }

    /// Returns whether the quota ran out in a way that says the rate is too high.
    fn track_quota(&mut self, permit: &PermitState, signal: &Signal, now: Seconds) -> bool {
        if let Some(quota) = &signal.quota {
            let tracker = QuotaTracker::update(self.quota_tracker, permit, quota, self.limits.max_pause, now);
            let is_shared = std::mem::take(&mut self.is_successor) || self.remote.is_some();
            self.quota_tracker = Some(if is_shared { tracker.with_nothing_up_front() } else { tracker });
        } else if signal.kind == Kind::Served {
            self.quota_tracker.take_if(|tracker| tracker.has_lapsed(permit));
        }
        self.quota_tracker.zip(signal.quota).is_some_and(|(known, told)| known.is_outrun(&told))
    }

    /// Returns whether the response named a wait for the host.
    fn obey_wait(&mut self, signal: &Signal, now: Seconds, random: &mut impl Rng) -> bool {
        let wait = signal.wait.filter(|_| signal.kind != Kind::Deferred);
        // Many responses have narrowed the reset down, where this one gives a whole number.
        match (wait, self.quota_tracker.and_then(|tracker| tracker.resets_at)) {
            (Some(_), Some(reset)) if signal.is_reset && signal.kind == Kind::Served => {
                self.pause.extend(reset, PauseCause::Quota)
            }
            (Some(wait), _) => {
                let cause = if signal.is_reset { PauseCause::Quota } else { PauseCause::RetryAfter };
                self.pause.obey(wait.min(self.limits.max_pause), cause, now, random);
            }
            (None, _) => {}
        }
        if signal.kind == Kind::Throttled {
            self.impose_pause(PauseCause::Backoff, self.limits.min_pause, now);
        }
        wait.is_some()
    }

    fn count_failure(
        &mut self,
        permit: &PermitState,
        failure: &Signal,
        may_pause: bool,
        now: Seconds,
        random: &mut impl Rng,
    ) {
        let controller_before = self.controller.clone();
        let diagnosis = self.controller.diagnose(permit, failure);
        if diagnosis == Diagnosis::Chance {
            return;
        }
        self.note_cut(permit, controller_before, now);
        if diagnosis == Diagnosis::RateLimit {
            self.impose_pause(PauseCause::Backoff, self.limits.min_pause, now);
        }
        // A smaller window is all that a site with no free slot asks for.
        let is_only_busy = diagnosis == Diagnosis::ConcurrencyLimit && failure.kind != Kind::Throttled;
        self.note_incident(diagnosis, permit, may_pause && !is_only_busy, now, random);
    }

    fn note_incident(
        &mut self,
        diagnosis: Diagnosis,
        permit: &PermitState,
        pauses: bool,
        now: Seconds,
        random: &mut impl Rng,
    ) {
        if pauses {
            self.pause.back_off(FIRST_PAUSE, self.limits.max_pause, now, random);
            self.probe_lead = Some(((now - permit.sent_at) * PROBE_LEAD).min(FIRST_PAUSE));
        }
        (self.last_incident, self.learned_at) = (now, now);
        if diagnosis == Diagnosis::RateLimit {
            self.controller.cut_rate(permit, self.pause.owed().1.max(now));
        }
    }

    /// Tells the circuit breaker of a response.
    pub fn watch(&mut self, permit: &PermitState, block_signal: BlockSignal, now: Seconds) {
        let Some(cooldown) = permit.cooldown else { return };
        let is_follower = self.forward_to_leader(permit, now, || PermitEvent::Seen(block_signal));
        if let BlockSignal::Forbidden(_) = block_signal {
            // Only the leader sees all of a run.
            if is_follower && self.breaker.block().is_none() {
                return;
            }
            if !self.breaker.is_in_a_run() {
                self.evidence.get_or_insert_default().run_start = (permit.number, permit.sent_at);
            }
        }
        self.breaker.expects_lockout = self.limits_with_403();
        if let Some(rest) = self.breaker.watch(block_signal, permit.sent_at, cooldown, now) {
            self.rest(permit, rest, now);
        }
    }

    /// Treats a run of 403s as one refusal of its first request.
    fn rest(&mut self, permit: &PermitState, rest: Seconds, now: Seconds) {
        let (number, sent_at) = self.evidence.get_or_insert_default().run_start;
        self.note_cut(permit, self.controller.clone(), now);
        self.impose_pause(PauseCause::Backoff, rest.max(self.limits.min_pause), now);
        (self.last_incident, self.learned_at) = (now, now);
        self.controller.cut_rate_for_lockout(&PermitState { number, sent_at, ..*permit }, self.pause.owed().1.max(now));
    }

    /// A tunnel shows that the site is up, and nothing of its limits.
    pub fn report_tunnel(&mut self, permit: &PermitState, now: Seconds) {
        self.forward_to_leader(permit, now, || PermitEvent::Tunnelled);
        self.pause.reset_backoff();
        self.controller.recover();
    }
}
