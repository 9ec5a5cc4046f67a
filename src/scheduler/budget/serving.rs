//! Shows a host's page times to the finder of servers, and moves hosts onto and off servers as it
//! says.

use std::sync::Arc;

use super::{Budget, State};
use crate::net::origin::Host;
use crate::politeness::routes::{Party, Ruling, Server, Testimony};
use crate::politeness::{PermitState, Seconds, ShareRole};
use crate::settings::BudgetKey;

impl Budget {
    pub(super) fn release(self: &Arc<Self>, permit: PermitState) {
        let mut state = self.lock();
        let now = self.now();
        let joining = self.show_to_servers(&mut state, &permit, now);
        let address = state.kinship.address;
        state.host.release(permit);
        self.dispatch(&mut state, now);
        drop(state);
        for name in joining {
            if let Some((host, address)) = self.context.find(&BudgetKey::Host(name)).zip(address) {
                host.join_server(Server { address });
            }
        }
    }

    /// Returns the hosts that are to join the server at this one's address. Hosts that a rule has
    /// put together, or whose pace is fixed, are left as the user set them.
    fn show_to_servers(&self, state: &mut State, permit: &PermitState, now: Seconds) -> Vec<Host> {
        let (BudgetKey::Host(host), Some(address)) = (&self.key, state.kinship.address) else {
            return Vec::new();
        };
        let is_page = permit.is_written() && permit.is_for_a_page();
        if !is_page || !permit.request.limits.adaptive {
            return Vec::new();
        }
        let is_member = state.host.server().is_some();
        let mut ruling = Ruling::default();
        if let Some(timing) = permit.timing {
            match state.kinship.trend.note(timing.took, is_member, now) {
                Some(symptom) if symptom.is_slowed || is_member || state.host.is_on_trial() => {
                    let party = match is_member {
                        true => Party::Members,
                        false => Party::Outsider(host.clone()),
                    };
                    let went_alone = permit.charge.claim.role == ShareRole::Witness;
                    let page = Testimony {
                        party,
                        went_alone,
                        symptom,
                    };
                    ruling = self.context.servers.lock().note(address, &page, now);
                }
                None if is_member => state.host.set_server(None, now),
                _ => {}
            }
        }
        state.host.set_trial_role(ruling.role, now);
        ruling.joining
    }

    /// Call it with no budget locked.
    fn join_server(self: &Arc<Self>, server: Server) {
        self.update(|host, now| {
            host.set_trial_role(None, now);
            host.set_server(Some(server), now);
        });
        if let Some(server) = self.server() {
            server.update(|server, now| server.lanes.main.note_need(true, now));
        }
    }
}
