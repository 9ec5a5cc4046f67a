//! Shows a host's page times to the finder of servers, and moves hosts onto and off servers as it
//! says.

use std::sync::Arc;

use super::{Budget, State};
use crate::politeness::routes::{ServerChange, Symptom};
use crate::politeness::{PermitState, RobotsRole, Seconds, ShareRole};
use crate::settings::BudgetKey;

impl Budget {
    pub(super) fn release(self: &Arc<Self>, permit: PermitState) {
        let mut state = self.lock();
        let now = self.now();
        let changes = self.show_to_servers(&mut state, &permit, now);
        state.host.release(permit);
        self.dispatch(&mut state, now);
        drop(state);
        for change in changes {
            self.change_server(change);
        }
    }

    /// Hosts that a rule has put together, or whose pace is fixed, are left as the user set them.
    fn show_to_servers(
        &self,
        state: &mut State,
        permit: &PermitState,
        now: Seconds,
    ) -> Vec<ServerChange> {
        let (BudgetKey::Host(host), Some(address)) = (&self.key, state.kinship.address) else {
            return Vec::new();
        };
        let is_page = permit.is_written() && permit.role() != RobotsRole::Robots;
        if !is_page || !permit.request.limits.adaptive {
            return Vec::new();
        }
        let role = permit.charge.claim.role;
        let trend = &mut state.kinship.trend;
        let symptom = (permit.timing).and_then(|timing| trend.note(timing.took, role, now));
        let has_more_to_show =
            permit.timing.is_some() && matches!(symptom, None | Some(Symptom::Slowed));
        if role == ShareRole::Witness && !has_more_to_show {
            state.host.set_witness(false, now);
        }
        let Some(symptom) = symptom else {
            return Vec::new();
        };
        let is_member = state.host.server().is_some();
        let mut finder = self.context.servers.lock();
        finder.note(address, host, is_member, symptom, now)
    }

    /// Call it with no budget locked.
    fn change_server(&self, change: ServerChange) {
        let find = |name| self.context.find(&BudgetKey::Host(name));
        let (host, server) = match change {
            ServerChange::Witness(name) => {
                if let Some(host) = find(name) {
                    host.update(|host, now| host.set_witness(true, now));
                }
                return;
            }
            ServerChange::Join(name, server) => (find(name), Some(server)),
            ServerChange::Leave(name) => (find(name), None),
        };
        let Some(host) = host else { return };
        host.update(|host, now| host.set_server(server, now));
        if let Some(server) = host.server() {
            server.update(|server, now| server.lanes.main.note_need(true, now));
        }
    }
}
