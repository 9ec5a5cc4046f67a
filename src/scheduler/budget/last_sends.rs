//! Saves when each lane last sent a request, so that the next run keeps the gap.

use super::{Budget, State};
use crate::politeness::{LaneId, PermitState, Seconds};
use crate::state::record::{Record, SavedSend};

/// A shorter gap is over by the time that a killed daemon has been started again, so its last send
/// is saved only at the daemon's end.
const LONG_GAP: Seconds = 1.0;
/// A send is remembered at least this long, since the next run may have slower rules.
const LEAST_MEMORY: Seconds = 60.0;

impl Budget {
    /// For a request that is about to be written.
    pub(super) fn save_send(&self, state: &State, permit: &PermitState, now: Seconds) {
        for (lane, _) in permit.turns() {
            if state.host.lasting_gap(lane) >= LONG_GAP {
                self.save_last_send(state, lane, now);
            }
        }
    }

    pub(in crate::scheduler) fn save_last_sends(&self) {
        let state = &*self.state.lock();
        for (lane, _) in state.host.lanes.iter() {
            self.save_last_send(state, lane, self.now());
        }
    }

    fn save_last_send(&self, state: &State, lane: &LaneId, now: Seconds) {
        let age = now - state.host.lanes[lane].last_write();
        let memory = state.host.lasting_gap(lane).max(LEAST_MEMORY);
        if age >= memory {
            return;
        }
        let unix_now = self.context.environment.unix_now();
        let at = unix_now - age;
        let page_at = unix_now - (now - state.host.last_page());
        let record = Record {
            sent: Some(SavedSend {
                at,
                page_at: page_at.is_finite().then_some(page_at),
                until: at + memory,
            }),
            ..Record::default()
        };
        self.context.sinks.note(&self.key.of_lane(lane), record);
    }
}
