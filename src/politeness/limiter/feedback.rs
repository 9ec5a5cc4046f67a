//! What a response causes.

use rand::Rng;

use super::Limiter;
use crate::politeness::controller::Diagnosis;
use crate::politeness::quota::QuotaTracker;
use crate::politeness::remote::PermitEvent;
use crate::politeness::{BlockSignal, Cause, PermitState, RobotsRole, Seconds};
use crate::signal::{Kind, Signal};

/// The pause after a refusal that names no wait. Most limiters have room again by then.
const FIRST_BACKOFF: Seconds = 0.6;
/// After a backoff one request goes ahead, by this many times a refusal's latency, in case the site still refuses.
const PROBE_LEAD: f64 = 1.5;

impl<W> Limiter<W> {
    pub fn report(&mut self, permit: &PermitState, signal: &Signal, now: Seconds, random: &mut impl Rng) {
        if self.forward_to_leader(permit, now, || PermitEvent::answered(signal)) {
            return self.react_as_follower(permit, signal, now, random);
        }
        if let Some(quota) = &signal.quota {
            let quota_tracker = QuotaTracker::update(self.quota_tracker, permit, quota, self.limits.max_pause, now);
            let is_shared = std::mem::take(&mut self.is_successor) || self.remote.is_some();
            self.quota_tracker = Some(if is_shared { quota_tracker.with_nothing_up_front() } else { quota_tracker });
        } else if signal.kind == Kind::Served {
            self.quota_tracker.take_if(|quota_tracker| quota_tracker.has_lapsed(permit));
        }
        let has_outrun_quota = self.quota_tracker.zip(signal.quota).is_some_and(|(known, told)| known.is_outrun(&told));
        // One incident, one reaction: a request sent before the last one says nothing new.
        let is_news = permit.sent_at > self.last_incident;
        let diagnosis = match signal.kind {
            Kind::Served if permit.role == RobotsRole::Robots => Diagnosis::Chance,
            Kind::Served if is_news && has_outrun_quota => Diagnosis::RateLimit,
            Kind::Served => {
                self.retries.earn();
                if is_news {
                    self.pause.reset_backoff();
                }
                self.controller.served(permit, is_news, &self.limits, now);
                Diagnosis::Chance
            }
            Kind::Throttled | Kind::Unavailable | Kind::Failed if is_news => self.controller.diagnose(permit, signal),
            _ => Diagnosis::Chance,
        };
        self.pause_for(permit, signal, diagnosis, now, random);
        if diagnosis != Diagnosis::Chance {
            (self.last_incident, self.learned_at) = (now, now);
        }
        if diagnosis == Diagnosis::RateLimit {
            self.controller.cut_rate(permit, self.pause.owed().1.max(now));
        }
    }

    /// The leader does the learning. A wait that the site names is obeyed at once, whatever becomes of the report.
    fn react_as_follower(&mut self, permit: &PermitState, signal: &Signal, now: Seconds, random: &mut impl Rng) {
        if signal.kind == Kind::Served {
            self.retries.earn();
        }
        // The leader knows a quota's reset more exactly than one response tells it.
        if !(signal.is_reset && signal.kind == Kind::Served) {
            self.pause_for(permit, signal, Diagnosis::Chance, now, random);
        }
    }

    fn pause_for(
        &mut self,
        permit: &PermitState,
        signal: &Signal,
        diagnosis: Diagnosis,
        now: Seconds,
        random: &mut impl Rng,
    ) {
        let longest = self.limits.max_pause;
        // Many responses have narrowed this down, where this one's is a whole number.
        let known_reset = self.quota_tracker.and_then(|quota_tracker| quota_tracker.resets_at);
        match (signal.wait.filter(|_| signal.kind != Kind::Deferred), known_reset) {
            (Some(_), Some(reset)) if signal.is_reset && signal.kind == Kind::Served => {
                self.pause.extend(reset, Cause::Quota)
            }
            (Some(wait), _) => {
                let cause = if signal.is_reset { Cause::Quota } else { Cause::RetryAfter };
                self.pause.obey(wait.min(longest), cause, now, random);
            }
            // A smaller window is all that a busy slot asks for.
            _ if diagnosis == Diagnosis::Chance
                || diagnosis == Diagnosis::ConcurrencyLimit && signal.kind == Kind::Unavailable => {}
            _ => {
                self.pause.back_off(FIRST_BACKOFF, longest, now, random);
                self.probe_lead = Some(((now - permit.sent_at) * PROBE_LEAD).min(FIRST_BACKOFF));
            }
        }
    }

    pub fn watch(&mut self, permit: &PermitState, block_signal: BlockSignal, now: Seconds) {
        if let Some(cooldown) = permit.cooldown {
            self.forward_to_leader(permit, now, || PermitEvent::Seen(block_signal));
            self.breaker.watch(block_signal, permit.sent_at, cooldown, now);
        }
    }

    /// A tunnel shows that the site is up, and nothing of its limits.
    pub fn report_tunnel(&mut self, permit: &PermitState, now: Seconds) {
        self.forward_to_leader(permit, now, || PermitEvent::Tunnelled);
        self.pause.reset_backoff();
        self.controller.recover();
    }
}
