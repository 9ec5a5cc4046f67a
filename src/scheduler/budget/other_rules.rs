//! A pause is saved under the name that one run's rules gave its budget. This makes it hold for
//! runs with other rules.

use super::Budget;
use crate::net::origin::Host;
use crate::politeness::{HostRequest, LaneId, PermitState};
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

    /// The paused path lanes that a request falls in, each with the name of its record.
    fn paused_paths(&self, request: &HostRequest, member: Option<&Host>) -> Vec<(LaneId, String)> {
        let Some(path) = &request.asked.path else {
            return Vec::new();
        };
        let unix_now = || self.context.environment.unix_now();
        let paused = &self.context.sinks.paused_paths;
        let mut found = Vec::new();
        for host in member
            .map(Host::as_str)
            .into_iter()
            .chain([self.key.as_str()])
        {
            for lane in paused.lanes(host, path.as_str(), unix_now) {
                let name = BudgetKey::named(host).of_lane(&lane);
                found.push((lane, name));
            }
        }
        found
    }

    /// Gives a request the paused lanes that it falls in, though its own rules may not name them.
    pub(super) fn add_paused_paths(&self, request: &mut HostRequest, member: Option<&Host>) {
        for (lane, name) in self.paused_paths(request, member) {
            if !has_lane(request, &lane) {
                request
                    .paths
                    .push((lane.clone(), request.limits.for_a_lane()));
            }
            let state = &mut *self.lock();
            let now = self.now();
            self.open_paths(state, &request.paths, now);
            if state.host.lanes[&lane].pause(now).is_none() {
                let book = state.books.of(&lane);
                book.restore(&name, &mut state.host, &self.context, now);
            }
        }
    }

    /// Whether such a pause has begun since the request was given its lanes.
    pub(super) fn lacks_a_paused_path(&self, request: &HostRequest, member: Option<&Host>) -> bool {
        let paused = self.paused_paths(request, member);
        paused.iter().any(|(lane, _)| !has_lane(request, lane))
    }
}

fn has_lane(request: &HostRequest, lane: &LaneId) -> bool {
    request.paths.iter().any(|(own, _)| own == lane)
}
