//! Read-only queries of a limiter's state.

use super::Limiter;
use crate::politeness::quota::Hold;
use crate::politeness::{Block, Constraint, LearnedLimits, Limits, PauseCause, RobotsRole, Seconds};

/// A constraint is still reported for this long after it last held a request, since one worker often leaves the queue empty.
const CONSTRAINT_LINGER: Seconds = 2.0;
/// It is no longer reported once more requests than this have gone without being held.
const CONSTRAINT_LINGER_REQUESTS: u32 = 3;

impl<W> Limiter<W> {
    /// The wait of a request with `ahead` others before it, if the site goes on serving.
    pub fn expected_wait(&self, ahead: usize, now: Seconds) -> Seconds {
        let next = self.written + u64::from(self.unwritten) + 1;
        let (quota_gap, held_until) =
            match self.quota_tracker.map(|quota| quota.hold(next, 0, self.admissions.last(), now)) {
                Some(Hold::Gap(gap)) if gap.is_finite() => (gap, None),
                Some(Hold::Until(moment)) => (0.0, moment),
                _ => (0.0, None),
            };
        let quota_gap = quota_gap.max(self.published_pace.gap(next));
        let first = self.admissions.due(quota_gap.max(1.0 / self.rate())).max(self.pause.until());
        let first = first.max(self.crawl_delay.admission_due(RobotsRole::Page(self.crawl_delay.latest)));
        let paced = match self.remote.as_ref().and_then(|remote| remote.time_for(ahead as f64)) {
            Some(seconds) => seconds,
            None => self.controller.time_for(ahead as f64, &self.limits),
        };
        let rest = paced.max(ahead as f64 * quota_gap.max(self.crawl_delay.latest));
        first.max(held_until.unwrap_or(now)).max(now) - now + rest
    }

    pub fn constraint(&self, now: Seconds) -> Constraint {
        if self.block().is_some() {
            return Constraint::Blocked;
        }
        let (held_by, until) = self.held_by;
        let binds = !self.queue.is_empty()
            || now < until + CONSTRAINT_LINGER && self.admitted_since_held <= CONSTRAINT_LINGER_REQUESTS;
        match (self.pause.cause(now), held_by) {
            (Some(cause), _) => Constraint::Paused(cause),
            (None, Constraint::Paused(_)) => Constraint::None,
            _ if binds => held_by,
            _ => Constraint::None,
        }
    }

    /// What would hold a request that came now, given that something would.
    pub fn next_constraint(&self, now: Seconds) -> Constraint {
        let own_gap = 1.0 / self.rate();
        match self.constraint(now) {
            Constraint::None if self.crawl_delay.latest > own_gap => Constraint::CrawlDelay,
            Constraint::None if self.quota_tracker.is_some() && self.expected_wait(0, now) > own_gap => {
                Constraint::Quota
            }
            Constraint::None => self.controller.rate_constraint(&self.limits),
            holding => holding,
        }
    }

    /// Whether a new limiter would differ only in starting slowly again.
    pub fn has_nothing_to_keep(&self, now: Seconds) -> bool {
        let is_idle = self.queue.is_empty() && self.in_flight == 0 && self.expected_wait(0, now) == 0.0;
        let is_untroubled =
            self.last_incident.is_infinite() && self.breaker.is_untouched() && self.quota_tracker.is_none();
        let has_told_all = self.remote.as_ref().is_none_or(|remote| remote.follows() && remote.events.is_empty());
        is_idle && is_untroubled && has_told_all && self.learned().is_none()
    }

    /// What last held a request back, however long ago, and until when.
    pub fn last_constraint(&self) -> (Constraint, Seconds) {
        self.held_by
    }

    pub fn pause(&self, now: Seconds) -> Option<(PauseCause, Seconds)> {
        Some((self.pause.cause(now)?, self.pause.until() - now))
    }

    /// When the last pause ends or ended.
    pub fn pause_end(&self) -> Seconds {
        self.pause.until()
    }

    pub fn owed_pause(&self) -> (PauseCause, Seconds) {
        self.pause.owed()
    }

    /// The block, unless the waiting requests have the circuit breaker turned off.
    pub fn block(&self) -> Option<Block> {
        self.breaker.block().filter(|_| self.limits.cooldown.is_some())
    }

    /// Whether a run of 403s has stopped the host, and no request has been answered since.
    pub(super) fn is_resting(&self) -> bool {
        self.breaker.is_resting() && self.limits.cooldown.is_some()
    }

    /// What is worth remembering of the site's limits, if it has shown any.
    pub fn learned(&self) -> Option<LearnedLimits> {
        match &self.remote {
            Some(remote) => remote.learned,
            None => Some(self.controller.learned()).filter(|learned| *learned != LearnedLimits::default()),
        }
    }

    /// The rate, or what Crawl-delay leaves of it, and the window. In a fleet, they are the leader's.
    pub fn allowed(&self) -> (f64, u32) {
        let view = self.remote.as_ref().and_then(|remote| remote.current_view());
        let (rate, window) = view.map_or((self.rate(), self.window()), |view| (view.rate, view.window));
        (rate.min(1.0 / self.crawl_delay.latest), window)
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// The limits that the settings give, before any cut to this instance's share.
    pub fn configured(&self) -> Limits {
        self.remote.as_ref().map_or(self.limits, |remote| remote.configured)
    }

    pub fn rate(&self) -> f64 {
        self.lease().map_or_else(|| self.controller.rate(&self.limits), |lease| lease.rate)
    }

    pub fn window(&self) -> u32 {
        self.lease().map_or_else(|| self.controller.window(&self.limits), |lease| lease.window)
    }

    pub fn in_flight(&self) -> u32 {
        self.in_flight
    }

    /// The requests in flight that have not been written yet.
    pub fn unwritten(&self) -> u32 {
        self.unwritten
    }

    pub fn written(&self) -> u64 {
        self.written
    }
}
