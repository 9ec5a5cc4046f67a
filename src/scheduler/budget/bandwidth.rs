//! The budgets whose `max_bandwidth` a response's bytes count against.

use std::sync::Arc;

use tokio::time::Instant;

use super::Budget;
use crate::politeness::{Constraint, LaneId, Seconds};
use crate::settings::Bandwidth;

/// Bytes pass in slices of this much time, so that no client meets a long silence.
const SLICE: Seconds = 0.05;

/// Empty if there is no limit.
#[derive(Clone, Default)]
pub struct BandwidthLimits(Vec<(Arc<Budget>, LaneId, Bandwidth)>);

impl BandwidthLimits {
    pub(super) fn add(&mut self, budget: &Arc<Budget>, lane: LaneId, most: Option<Bandwidth>) {
        self.0.extend(most.map(|most| (budget.clone(), lane, most)));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The most bytes to pay for at once.
    pub fn slice(&self) -> usize {
        let slices = self.0.iter().map(|(.., most)| (most.0 * SLICE) as usize);
        slices.min().unwrap_or(usize::MAX)
    }

    /// When `bytes` may pass.
    pub fn pay(&self, bytes: usize) -> Instant {
        let due = self.0.iter().map(|(budget, lane, most)| {
            let state = &mut *budget.lock();
            let lanes = &mut state.host.lanes;
            let cost = bytes as f64 / (most.0 * lanes.main.share_of_bandwidth());
            let now = budget.now();
            let is_news = state.election.is_some() && !lanes.use_bandwidth(now);
            // A stream can outlast its lane.
            let Some(lane) = lanes.get_mut(lane) else {
                return budget.context.clock.instant_of(now + cost);
            };
            let due = lane.pay_for_bytes(cost, now);
            if due > now {
                lane.usage.note_held(Constraint::Bandwidth, due);
            }
            if is_news {
                budget.dispatch(state, now);
            }
            budget.context.clock.instant_of(due)
        });
        due.max().unwrap_or_else(Instant::now)
    }
}
