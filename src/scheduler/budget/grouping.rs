//! Shows a host's outcomes to the finder of groups, and moves hosts into and out of groups as it
//! says.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::{Budget, State};
use crate::net::origin::Host;
use crate::politeness::routes::{
    GroupChange, GroupFinder, Membership, Refusal, Relation, Sighting, Trend,
};
use crate::politeness::{LaneId, Outcome, PROPAGATION_TIME, PauseCause, PermitState, Seconds};
use crate::settings::BudgetKey;
use crate::state::record::{Record, SavedPause};

/// That a new host shares its domain's pause is a guess, which must not outlast the usual
/// `max_wait`. After a longer pause, its first request finds out.
const LONGEST_GUESSED_PAUSE: Seconds = 120.0;

/// What relates a host to others.
#[derive(Default)]
pub struct Kinship {
    pub address: Option<SocketAddr>,
    /// Found when it is first needed.
    domain: Option<Option<Relation>>,
    pages: u32,
    pub trend: Trend,
}

impl Budget {
    /// `refusal` is set if the outcome may show that several hosts have one limit.
    pub(super) fn show_to_groups(
        &self,
        state: &mut State,
        permit: &PermitState,
        outcome: &Outcome,
        refusal: Option<Refusal>,
    ) -> Vec<GroupChange> {
        if let Some(refusal) = refusal.filter(|_| outcome.is_evidence() && !permit.is_retry()) {
            return self.show(state, |finder, seen, now| {
                finder.refused(seen, refusal.is_plain, permit.sent_at(), now)
            });
        }
        if outcome.is_served() {
            if self.context.has_families.load(Relaxed) || state.host.membership().is_some() {
                self.show(state, |finder, seen, now| {
                    finder.served(seen, self.instances(), now)
                });
            }
            state.kinship.pages = state.kinship.pages.saturating_add(1);
        }
        Vec::new()
    }

    /// For a host that nothing is known of. It starts in its domain's group if that is a platform's,
    /// and otherwise only waits for the end of the group's pause.
    pub(super) fn meet_relatives(self: &Arc<Self>) {
        let state = &mut *self.lock();
        let Some((host, domain)) = self.domain(state) else {
            return;
        };
        let now = self.now();
        let membership = self.context.groups.lock().welcome(host, &domain);
        if membership.is_some() {
            state.host.set_membership(membership, now);
            self.dispatch(state, now);
        } else if let Some(group) = self.context.sinks.store.get(&Membership::name_of(&domain)) {
            let unix_now = self.context.environment.unix_now();
            let is_brief = |pause: &SavedPause| pause.left(unix_now) <= LONGEST_GUESSED_PAUSE;
            let record = Record {
                pause: group.pause.filter(is_brief),
                ..Record::default()
            };
            let sync = &mut state.books.of(&LaneId::Main).sync;
            sync.apply(&mut state.host, &LaneId::Main, record, now, unix_now);
        }
    }

    /// For a pause that another instance began `age` seconds ago. Call it once the pause has been
    /// applied.
    pub(in crate::scheduler) fn note_remote_pause(&self, cause: PauseCause, age: Seconds) {
        // An older pause has been read from an entry, and is no new refusal.
        if is_for_a_refusal(cause) && age < PROPAGATION_TIME {
            let changes = self.show(&mut self.lock(), |finder, seen, now| {
                finder.refused(seen, true, now - PROPAGATION_TIME, now)
            });
            self.change_groups(changes);
        }
    }

    /// Call it with no budget locked.
    pub(super) fn change_groups(&self, changes: Vec<GroupChange>) {
        for change in changes {
            let (name, membership) = match change {
                GroupChange::Join(name, membership) => (name, Some(membership)),
                GroupChange::Leave(name) => (name, None),
            };
            let Some(host) = self.context.find(&BudgetKey::Host(name)) else {
                continue;
            };
            match membership {
                Some(membership) => host.join_group(membership),
                None => host.leave_group(),
            }
        }
    }

    /// One limiter has asked for the pause, whichever of its hosts it said that to.
    pub(super) fn share_pause_with_group(&self) {
        let (cause, until) = self.read(|host, _| host.lanes.main.owed_pause());
        if let Some(group) = self.group().filter(|_| is_for_a_refusal(cause)) {
            group.update(|group, _| group.lanes.main.pause_until(cause, until));
        }
    }

    fn join_group(self: &Arc<Self>, membership: Membership) {
        self.update(|host, now| {
            // What it had learned was the group's limit.
            host.note_misled(&LaneId::Main);
            host.set_membership(Some(membership), now);
        });
        self.share_pause_with_group();
        let Some(group) = self.group() else { return };
        group.update(|group, now| {
            group.lanes.main.note_need(true, now);
            // A group that was refused while this host took some of the limit from outside has
            // learned too low a rate.
            group.note_misled(&LaneId::Main);
        });
    }

    fn leave_group(self: &Arc<Self>) {
        // What the group had learned may have been this host's limit.
        if let Some(group) = self.group() {
            group.update(|group, _| group.note_misled(&LaneId::Main));
        }
        self.update(|host, now| host.set_membership(None, now));
    }

    /// Hosts that a rule has put together, or whose pace is fixed, are left as the user set them.
    fn host_that_may_be_grouped(&self, state: &State) -> Option<&Host> {
        let BudgetKey::Host(host) = &self.key else {
            return None;
        };
        (host.ip().is_none() && state.host.lanes.main.limits().adaptive).then_some(host)
    }

    fn domain(&self, state: &mut State) -> Option<(&Host, Relation)> {
        let host = self.host_that_may_be_grouped(state)?;
        let domain = &mut state.kinship.domain;
        let domain = domain.get_or_insert_with(|| Relation::by_domain(host.as_str()));
        Some((host, domain.clone()?))
    }

    fn show<T: Default>(
        &self,
        state: &mut State,
        see: impl FnOnce(&mut GroupFinder, &Sighting<'_>, Seconds) -> T,
    ) -> T {
        let Some(host) = self.host_that_may_be_grouped(state) else {
            return T::default();
        };
        let domain = self.domain(state).map(|(_, domain)| domain);
        let Kinship { address, pages, .. } = &state.kinship;
        let relations: SmallVec<[Relation; 2]> = domain
            .into_iter()
            .chain(address.map(Relation::Address))
            .collect();
        let earlier_pages = f64::from(*pages) * self.instances();
        let seen = Sighting {
            host,
            relations: &relations,
            membership: state.host.membership(),
            earlier_pages,
        };
        let mut finder = self.context.groups.lock();
        let changes = see(&mut finder, &seen, self.now());
        self.context.has_families.store(!finder.is_empty(), Relaxed);
        changes
    }

    /// An instance sees only its own pages, but hears of every instance's pauses.
    fn instances(&self) -> f64 {
        self.context
            .sinks
            .fleet
            .as_ref()
            .map_or(1, |fleet| fleet.members().here.len().max(1)) as f64
    }
}

fn is_for_a_refusal(cause: PauseCause) -> bool {
    matches!(cause, PauseCause::RetryAfter | PauseCause::Backoff)
}
