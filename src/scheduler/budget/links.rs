//! Links a host to the budgets that span hosts, saves and shares its layout, and drops what it no
//! longer needs.

use std::sync::Arc;

use super::{Budget, State};
use crate::politeness::routes::{BudgetKind, Layout, Membership, Server};
use crate::politeness::{HALF_LIFE, LaneId, Limits, Seconds};
use crate::settings::BudgetKey;
use crate::state::record::{Record, SavedLayout};

#[derive(Default)]
pub struct Links {
    pub group: Option<(Membership, Arc<Budget>)>,
    pub server: Option<(Server, Arc<Budget>)>,
    /// Those that the host's requests have lately drawn on.
    pub services: Vec<Arc<Budget>>,
    /// The learned lanes that have been logged.
    lanes: Vec<LaneId>,
    /// When the layout was last saved, in Unix time.
    saved_at: Seconds,
}

impl Budget {
    pub(super) fn group(&self) -> Option<Arc<Budget>> {
        self.state
            .lock()
            .links
            .group
            .as_ref()
            .map(|(_, group)| group.clone())
    }

    pub(super) fn server(&self) -> Option<Arc<Budget>> {
        let state = self.state.lock();
        state.links.server.as_ref().map(|(_, own)| own.clone())
    }

    /// Makes the budgets that the settings give a request known to its host, for its status and its
    /// forecasts.
    pub(super) fn link<'a>(
        &self,
        paths: &[(LaneId, Limits)],
        services: impl Iterator<Item = &'a Arc<Budget>>,
    ) {
        let state = &mut *self.lock();
        self.open_paths(state, paths, self.now());
        for service in services {
            if !state
                .links
                .services
                .iter()
                .any(|known| Arc::ptr_eq(known, service))
            {
                state.links.services.push(service.clone());
            }
        }
    }

    /// A lane must have its saved pause before it admits a request.
    pub(super) fn open_paths(&self, state: &mut State, paths: &[(LaneId, Limits)], now: Seconds) {
        state.host.open_lanes(paths, now);
        state
            .books
            .open_new(&self.key, &mut state.host, &self.context, now);
    }

    /// Takes over a layout from the store or the fleet.
    pub(in crate::scheduler) fn adopt_layout(self: &Arc<Self>, saved: SavedLayout) {
        if self.kind != BudgetKind::Host {
            return;
        }
        let state = &mut *self.lock();
        let now = self.now();
        state.links.saved_at = saved.at;
        if state.host.layout() != Some(&saved.budgets) {
            state.host.adopt_layout(saved.budgets, now);
            self.follow_layout(state);
            self.dispatch(state, now);
        }
    }

    /// Call when the layout has changed.
    pub(super) fn follow_layout(&self, state: &mut State) {
        if state.host.counts_a_quota() {
            self.quota_found.notify_waiters();
        }
        let host = self.key.as_str();
        let learned = state.host.layout().map(Layout::budgets).unwrap_or_default();
        let logged = std::mem::replace(
            &mut state.links.lanes,
            learned.iter().map(|one| one.lane.clone()).collect(),
        );
        for lane in logged
            .iter()
            .filter(|lane| matches!(lane, LaneId::Part(_)) && !state.links.lanes.contains(lane))
        {
            tracing::info!(host, budget = self.key.of_lane(lane), "budget dropped");
        }
        for new in learned.iter().filter(|one| !logged.contains(&one.lane)) {
            tracing::info!(
                host,
                budget = self.key.of_lane(&new.lane),
                evidence = new.evidence,
                "budget added"
            );
        }
        self.follow_membership(state);
        self.follow_server(state);
    }

    fn follow_membership(&self, state: &mut State) {
        let host = self.key.as_str();
        let membership = state.host.membership();
        let has_left =
            |(old, _): &mut (Membership, _)| membership.is_none_or(|new| new.family != old.family);
        if let Some((old, group)) = state.links.group.take_if(has_left) {
            self.context.groups.lock().note_left(&old.family, host);
            tracing::info!(host, budget = group.key.as_str(), "budget dropped");
        }
        if let Some(new) = membership.filter(|_| state.links.group.is_none()) {
            let limits = state.host.lanes.main.configured().for_a_group();
            let group = self.add_link(new.name(), BudgetKind::Group, limits, new.evidence());
            state.links.group = Some((new.clone(), group));
        }
    }

    fn follow_server(&self, state: &mut State) {
        let server = state.host.server();
        if let Some((_, old)) = state.links.server.take_if(|(old, _)| Some(&*old) != server) {
            let host = self.key.as_str();
            tracing::info!(host, budget = old.key.as_str(), "budget dropped");
        }
        if let Some(new) = server.filter(|_| state.links.server.is_none()) {
            let limits = state.host.lanes.main.configured().for_a_server();
            let budget = self.add_link(new.name(), BudgetKind::Server, limits, new.evidence());
            state.links.server = Some((new.clone(), budget));
        }
    }

    fn add_link(
        &self,
        name: String,
        kind: BudgetKind,
        limits: Limits,
        evidence: String,
    ) -> Arc<Self> {
        let host = self.key.as_str();
        tracing::info!(host, budget = name, evidence, "budget added");
        self.context
            .budget(&BudgetKey::Shared(name.into()), kind, limits)
    }

    pub(super) fn save_layout(&self, state: &mut State) {
        // The newest layout wins, so this one must be newer than the last even if the clock was set
        // back.
        let at = self
            .context
            .environment
            .unix_now()
            .max(state.links.saved_at + 1e-4);
        state.links.saved_at = at;
        let budgets = state.host.layout().cloned().unwrap_or_default();
        let layout = Some(Box::new(SavedLayout { at, budgets }));
        self.context.sinks.note(
            self.key.as_str(),
            Record {
                layout,
                ..Record::default()
            },
        );
    }

    /// Drops the lanes and the links that are no longer needed.
    pub(super) fn review(self: &Arc<Self>) {
        let is_needless = |linked: Arc<Self>| {
            let main = &mut linked.state.lock().host.lanes.main;
            main.note_need(false, self.now());
            main.is_needless(self.now())
        };
        let is_group_needless = self.group().is_some_and(is_needless);
        let is_server_needless = self.server().is_some_and(is_needless);
        let mut idle = self.state.lock().links.services.clone();
        idle.retain(|service| service.read(|service, now| service.lanes.main.is_idle(now)));

        let state = &mut *self.state.lock();
        let now = self.now();
        state
            .links
            .services
            .retain(|service| !idle.iter().any(|idle| Arc::ptr_eq(idle, service)));
        if is_group_needless {
            state.host.set_membership(None, now);
        }
        if is_server_needless {
            state.host.set_server(None, now);
        }
        state.host.tidy(now);
        if state.host.is_stuck_on_trial(now) {
            state.host.set_trial_role(None, now);
            self.dispatch(state, now);
        }
        state.books.drop_closed(&state.host);
        if let Some(election) = &mut state.election {
            election.tidy(&state.host, now);
        }
        let Links {
            group,
            server,
            lanes,
            ..
        } = &state.links;
        if group.is_some() || server.is_some() || !lanes.is_empty() {
            self.dispatch(state, now);
            // A layout that is in use must not expire.
            if self.context.environment.unix_now() - state.links.saved_at > HALF_LIFE {
                self.save_layout(state);
            }
        }
    }
}
