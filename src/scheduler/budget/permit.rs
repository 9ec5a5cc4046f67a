//! The right to make one attempt, and the way from the attempt's outcome to the budgets that gave
//! it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::{sleep, sleep_until};

use super::{Budget, BudgetContext, State};
use crate::fleet::Fleet;
use crate::history::Trace;
use crate::net::origin::Host;
use crate::politeness::routes::BudgetKind;
use crate::politeness::{
    Asked, AttemptTarget, Cause, Clearance, Next, Outcome, PermitState, Seconds, Setback,
    ShareRole, Tries,
};
use crate::scheduler::effects::{Allowance, Causes};
use crate::settings::SlowRest;
use crate::signal::Scope;

/// Counts against each budget's window until it is dropped. The default one, for a host that is not
/// paced, is empty.
#[derive(Default)]
pub struct Permit {
    /// On the heap, since a permit is moved many times on its way through an attempt.
    held: Vec<Held>,
    /// Where the host is, if the request does not go through a pool.
    address: Option<SocketAddr>,
    /// Set if a rule has put the host in a budget of another name.
    pub(super) member: Option<Host>,
    /// Pauses, cuts and blocks that the attempt causes are noted here.
    pub trace: Option<Arc<Trace>>,
}

struct Held {
    budget: Arc<Budget>,
    state: PermitState,
    slow_rest: Option<SlowRest>,
    /// How long the place in the window stays taken once the permit is dropped.
    rest: Duration,
}

impl Permit {
    pub(super) fn add(
        &mut self,
        budget: &Arc<Budget>,
        state: PermitState,
        slow_rest: Option<SlowRest>,
    ) {
        self.held.reserve_exact(1);
        self.held.push(Held {
            budget: budget.clone(),
            state,
            slow_rest,
            rest: Duration::ZERO,
        });
    }

    pub fn describe(&mut self, target: AttemptTarget, address: Option<SocketAddr>) {
        self.address = address;
        for held in &mut self.held {
            held.state.target = Some(target);
        }
    }

    /// For a permit that another request has handed on.
    pub fn reassign(&mut self, asked: &Asked) {
        for held in &mut self.held {
            if held.budget.kind == BudgetKind::Host {
                held.state.request.asked = asked.clone();
            }
        }
    }

    /// Whether the host's circuit breaker wants this attempt to be its check.
    pub fn is_check(&self) -> bool {
        self.of_the_host().is_some_and(|own| own.state.is_check)
    }

    /// What the host has made of the outcome that was reported.
    pub fn cause(&self) -> Option<Cause> {
        Some(self.of_the_host()?.state.cause)
    }

    pub(super) fn may_be_on_a_server(&self) -> bool {
        self.of_the_host()
            .is_some_and(|own| own.state.charge.claim.role != ShareRole::Host)
    }

    /// Corrects the time that a served page has taken at its site, which until then is the time to
    /// its report.
    pub fn add_site_time(&mut self, seconds: Seconds) {
        for timing in self.held.iter_mut().flat_map(|held| &mut held.state.timing) {
            timing.took = (timing.took + seconds).max(0.0);
        }
    }

    /// For an attempt whose time says nothing of the site.
    pub fn forget_site_time(&mut self) {
        for held in &mut self.held {
            held.state.timing = None;
        }
    }

    fn of_the_host(&self) -> Option<&Held> {
        self.held
            .iter()
            .find(|held| held.budget.kind == BudgetKind::Host)
    }

    /// Waits until the request may be written. False if its budgets were paused or changed, and it
    /// must queue again.
    pub async fn wait_to_write(&mut self) -> bool {
        loop {
            if let Some(fleet) = self.fleet_that_has_moved_on() {
                Box::pin(fleet.presence.regained()).await;
                return false;
            }
            match self.clear() {
                Clearance::AskAgainAt(moment) => {
                    Box::pin(sleep_until(
                        self.held[0].budget.context.clock.instant_of(moment),
                    ))
                    .await;
                }
                clearance => return clearance == Clearance::Go,
            }
        }
    }

    /// Set if this daemon has been away since the permit was given.
    fn fleet_that_has_moved_on(&self) -> Option<Arc<Fleet>> {
        let Held { budget, state, .. } = self.held.first()?;
        let BudgetContext { sinks, clock, .. } = &*budget.context;
        let fleet = sinks.fleet.as_ref()?;
        let is_valid = fleet.presence.since().is_ok_and(|since| {
            since.is_none_or(|since| clock.reading_at(since) <= state.sent_at())
        });
        (!is_valid).then(|| fleet.clone())
    }

    /// Records the write in every budget, once all of them allow it.
    fn clear(&mut self) -> Clearance {
        let meets_a_paused_path = |own: &Held| {
            own.budget
                .lacks_a_paused_path(&own.state.request, self.member.as_ref())
        };
        if self.of_the_host().is_some_and(meets_a_paused_path) {
            return Clearance::Requeue;
        }
        let unwritten = |held: &Held| !held.state.is_written();
        for Held { budget, state, .. } in self.held.iter().filter(|held| unwritten(held)).skip(1) {
            match budget.read(|host, now| host.check_write(state, now)) {
                Clearance::Go => {}
                not_yet => return not_yet,
            }
        }
        for Held { budget, state, .. } in self.held.iter_mut().filter(|held| unwritten(held)) {
            let mut locked = budget.lock();
            let now = budget.now();
            match locked.host.clear(state, now) {
                Clearance::Go => budget.save_send(&locked, state, now),
                not_yet => return not_yet,
            }
            // A write lets no other request go, so only a fleet needs to hear of it.
            if locked.election.is_some() {
                budget.dispatch(&mut locked, now);
            }
        }
        Clearance::Go
    }

    /// The host judges the outcome, and its group and its services hear what it makes of it.
    pub fn report(&mut self, outcome: &Outcome, scope: &Scope) {
        let trace = self.trace.as_ref();
        let Some(own) = self
            .held
            .iter_mut()
            .find(|held| held.budget.kind == BudgetKind::Host)
        else {
            return;
        };
        let budget = own.budget.clone();
        let was_in_group = own.state.in_group;
        let (attributions, changes) = own.react(outcome, trace, |state, permit, now| {
            let attributions =
                state
                    .host
                    .on_outcome(permit, outcome, scope, now, &mut state.random);
            state.kinship.address = self.address.or(state.kinship.address);
            let changes =
                budget.show_to_groups(state, permit, outcome, attributions.group_evidence);
            (attributions, changes)
        });
        if let Some(member) = &self.member {
            budget.save_pauses_for(member, &own.state);
        }
        let timing = own.state.timing;
        for held in &mut self.held {
            let attribution = match held.budget.kind {
                BudgetKind::Server => {
                    held.state.timing = timing;
                    continue;
                }
                BudgetKind::Group => &attributions.group,
                BudgetKind::Service => &attributions.service,
                _ => continue,
            };
            held.note_time_taken();
            held.react(outcome, trace, |state, permit, now| {
                state
                    .host
                    .hear(permit, outcome, attribution, now, &mut state.random);
            });
        }
        budget.change_groups(changes);
        // The request left before its host joined, but the refusal is the group's all the same.
        if !was_in_group && attributions.group_evidence.is_some() {
            budget.share_pause_with_group();
        }
    }

    /// What the request does after `setback`. Call it once the outcome has been reported.
    pub fn next(&self, setback: Setback<'_>, tries: &Tries) -> Next {
        let Some(own) = self.of_the_host().filter(|_| !setback.is_a_page()) else {
            return Next::without_a_host(setback, tries, &mut rand::rng());
        };
        let State { host, random, .. } = &mut *own.budget.lock();
        host.next(&own.state, setback, tries, own.budget.now(), random)
    }

    /// For an attempt that never touched the network: the next request need not wait for its gap.
    pub fn refund(mut self) {
        for Held { budget, state, .. } in self.held.drain(..) {
            budget.update(|host, _| host.refund(state));
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        for Held {
            budget,
            state,
            rest,
            ..
        } in self.held.drain(..)
        {
            let release = move || budget.release(state);
            if rest.is_zero() {
                release();
            } else {
                tokio::spawn(async move {
                    sleep(rest).await;
                    release();
                });
            }
        }
    }
}

impl Held {
    fn note_time_taken(&mut self) {
        let taken = self.budget.now() - self.state.sent_at();
        if let Some(slow) = self.slow_rest
            && self.state.is_written()
            && taken > slow.slower_than.as_secs_f64()
        {
            self.rest = slow.rest;
        }
    }

    /// Applies an outcome, and notes in its request's trace what that does to each of its lanes.
    fn react<T>(
        &mut self,
        outcome: &Outcome,
        trace: Option<&Arc<Trace>>,
        apply: impl FnOnce(&mut State, &mut PermitState, Seconds) -> T,
    ) -> T {
        let state = &mut *self.budget.lock();
        let now = self.budget.now();
        let allowances = self
            .state
            .turns()
            .map(|(id, _)| (id.clone(), Allowance::of(&state.host, id)));
        let before: SmallVec<[_; 2]> = allowances.collect();
        let result = apply(state, &mut self.state, now);
        state
            .books
            .open_new(&self.budget.key, &mut state.host, &self.budget.context, now);
        if let Some(trace) = trace {
            for (id, _) in self.state.turns() {
                let after = Allowance::of(&state.host, id);
                let before = before
                    .iter()
                    .find(|(known, _)| known == id)
                    .map_or(after.unstopped(), |known| known.1);
                let book = state.books.of(id);
                Causes::note(&mut book.causes, &book.name, trace, before, after, now);
                if outcome.is_trouble() && state.election.is_some() {
                    book.causes
                        .get_or_insert_default()
                        .await_leader(trace, after, now);
                }
            }
        }
        self.budget.dispatch(state, now);
        result
    }
}
