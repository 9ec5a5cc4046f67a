//! A sub-budget's requests go on to wait in their host's queue. If many did so at once, they would leave it bunched.

use super::Limiter;
use crate::politeness::{PermitState, RobotsRole, Seconds, Target};

/// As many requests may be in transit as the sub-budget admits in this time: at least one, and at most this many.
const TRANSIT_SPAN: Seconds = 0.1;
const MAX_IN_TRANSIT: u32 = 4;
/// A request may leave this share of a gap late without delaying the next.
const LATENESS: f64 = 0.1;

#[derive(Clone, Copy, Default)]
pub struct Transit {
    count: u32,
    /// The gap that the last request was admitted after.
    gap: Seconds,
}

impl<W> Limiter<W> {
    pub fn within_a_host(self) -> Self {
        Self { transit: Some(Transit::default()), ..self }
    }

    /// Call when the request has the permits of its wider budgets too. The next gap counts from then.
    /// False if this budget has paused meanwhile, and the request must queue again.
    pub fn pass_on(&mut self, permit: &mut PermitState, now: Seconds) -> bool {
        if permit.sent_at < self.pause.until() {
            return false;
        }
        let left_at = now - LATENESS / self.rate();
        if permit.is_in_transit && permit.sent_at < left_at && self.admissions.last() < left_at {
            self.admissions.mark(left_at, 0.0);
            // A refund must still give the turn back.
            permit.sent_at = left_at;
        }
        self.end_transit(permit);
        true
    }

    /// Counts a request that was written at `sent_at` with no permit from this budget, which only its response named.
    pub fn adopt_written(&mut self, role: RobotsRole, target: Option<Target>, sent_at: Seconds) -> PermitState {
        let mut permit = PermitState { target, ..self.issue(role, None, sent_at) };
        self.count_write(&mut permit, sent_at);
        permit
    }

    pub fn is_transit_full(&self) -> bool {
        self.transit.is_some_and(|Transit { count, gap }| {
            count >= ((TRANSIT_SPAN / gap.max(1.0 / self.rate())) as u32).clamp(1, MAX_IN_TRANSIT)
        })
    }

    pub(super) fn begin_transit(&mut self, permit: &mut PermitState, gap: Seconds) {
        if let Some(transit) = &mut self.transit {
            (*transit, permit.is_in_transit) = (Transit { count: transit.count + 1, gap }, true);
        }
    }

    pub(super) fn end_transit(&mut self, permit: &mut PermitState) {
        if let Some(transit) = self.transit.as_mut().filter(|_| std::mem::take(&mut permit.is_in_transit)) {
            transit.count -= 1;
        }
    }
}
