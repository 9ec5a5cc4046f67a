//! A pause is saved under the name that one run's rules gave its budget. This makes it hold for
//! runs with other rules.

use super::Budget;
use crate::net::origin::Host;
use crate::politeness::{HostRequest, LaneId, Limits, PermitState};
use crate::settings::BudgetKey;
use crate::state::record::Record;

impl Budget {
    /// Saves the pauses of a budget that hosts share under the name of `member` too.
    pub(super) fn save_pauses_for(&self, member: &Host, permit: &PermitState) {
        let sinks = &self.context.sinks;
        let pause_of = |name: &str| sinks.store.get(name)?.pause;
        for (lane, _) in permit.turns().filter(|(lane, _)| !lane.is_learned()) {
            if self.read(|host, now| host.lanes[lane].pause(now).is_none()) {
                continue;
            }
            let name = BudgetKey::Host(member.clone()).of_lane(lane);
            let pause = pause_of(&self.key.of_lane(lane));
            if pause != pause_of(&name) {
                let record = Record {
                    pause,
                    ..Record::default()
                };
                sinks.note(&name, record);
            }
        }
    }

    /// The paused lanes that a request falls in, though its own rules do not give it them.
    pub(super) fn others_paused_paths(&self, request: &HostRequest) -> Vec<(LaneId, Limits)> {
        let Some(path) = &request.asked.path else {
            return Vec::new();
        };
        let unix_now = || self.context.environment.unix_now();
        let paused = &self.context.sinks.paused_paths;
        let lanes = paused.lanes(self.key.as_str(), path.as_str(), unix_now);
        lanes
            .into_iter()
            .filter(|lane| !request.paths.iter().any(|(own, _)| own == lane))
            .map(|lane| (lane, request.limits.for_a_lane()))
            .collect()
    }
}
