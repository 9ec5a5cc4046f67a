//! The right to make one attempt, in every budget that the request draws on.

use std::net::SocketAddr;
use std::sync::Arc;

use smallvec::SmallVec;
use tokio::time::sleep_until;

use super::layout::{Asked, LearnedBudgets};
use super::{Budget, BudgetKind};
use crate::history::Trace;
use crate::politeness::{BlockSignal, Clearance, PermitState, RobotsRole, Target};

/// Counts against each budget's window until it is dropped. The default one, for a host that is not paced, is empty.
#[derive(smart_default::SmartDefault)]
pub struct Permit {
    /// Narrowest first.
    pub(super) held: SmallVec<[(Arc<Budget>, PermitState); 1]>,
    pub(super) asked: Asked,
    #[default(RobotsRole::Exempt)]
    pub(super) role: RobotsRole,
    pub(super) is_retry: bool,
    /// Where the host is, if the request does not go through a pool.
    pub(super) address: Option<SocketAddr>,
    /// Pauses, cuts and blocks that the attempt causes are noted here.
    pub trace: Option<Arc<Trace>>,
    /// That of the host's layout, when the budgets were last found to be the right ones.
    layout_version: u32,
}

impl Permit {
    pub(super) fn new(asked: Asked, role: RobotsRole, layout_version: u32) -> Self {
        Self { held: SmallVec::new(), asked, role, is_retry: false, address: None, trace: None, layout_version }
    }

    /// False if there is no permit to add.
    pub(super) fn add(&mut self, budget: &Arc<Budget>, state: Option<PermitState>) -> bool {
        state.map(|state| self.held.push((budget.clone(), state))).is_some()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub(super) fn holds(&self, budget: &Arc<Budget>) -> bool {
        self.held.iter().any(|(held, _)| Arc::ptr_eq(held, budget))
    }

    /// The narrowest budget of this kind.
    pub(super) fn of(&self, kind: BudgetKind) -> Option<&(Arc<Budget>, PermitState)> {
        self.held.iter().find(|(budget, _)| budget.kind == kind)
    }

    /// False if responses have meanwhile shown that the request belongs in other budgets.
    pub(super) fn is_current(&mut self) -> bool {
        let Some((host, _)) = self.of(BudgetKind::Host) else { return true };
        let version = host.layout_version();
        if version == self.layout_version {
            return true;
        }
        let LearnedBudgets { quota, part, group } =
            host.learned_budgets(&self.asked, self.of(BudgetKind::Path).is_some());
        let is_held = |(kind, budget): &(BudgetKind, Option<Arc<Budget>>)| {
            self.of(*kind).map(|(held, _)| Arc::as_ptr(held)) == budget.as_ref().map(Arc::as_ptr)
        };
        let is_current =
            [(BudgetKind::Quota, quota), (BudgetKind::Part, part), (BudgetKind::Group, group)].iter().all(is_held);
        if is_current {
            self.layout_version = version;
        }
        is_current
    }

    /// Lets each sub-budget admit its next request. False if this one has waited through a pause and must queue again,
    /// because a fleet's instances would each have one ready, and send them together.
    pub(super) fn pass_on(&mut self) -> bool {
        let pause_end = |(budget, _): &(Arc<Budget>, PermitState)| budget.read(|limiter, _| limiter.pause_end());
        let is_in_a_fleet = self.held.iter().any(|(budget, _)| budget.sinks.shared_fleet().is_some());
        let last_pause = self.held.iter().filter(|_| is_in_a_fleet).map(pause_end).fold(f64::NEG_INFINITY, f64::max);
        let mut inner = self.held.iter_mut().filter(|(budget, _)| budget.kind.is_sub_budget());
        inner.all(|(budget, state)| {
            state.sent_at() >= last_pause && budget.update(|limiter, now| limiter.pass_on(state, now))
        })
    }

    /// `url` is a hash of what is asked for, where the URL says that.
    pub fn describe(&mut self, url: Option<u64>, is_retry: bool, address: Option<SocketAddr>) {
        self.held.iter_mut().for_each(|(_, state)| state.target = url.map(|url| Target { url, is_retry }));
        (self.is_retry, self.address) = (is_retry, address);
    }

    /// Waits until the request may be written. False if its budgets were paused or changed, and it must queue again.
    pub async fn wait_to_write(&mut self) -> bool {
        while self.is_current() {
            match commit_write(&mut self.held) {
                Clearance::AskAgainAt(moment) => Box::pin(sleep_until(self.held[0].0.clock.instant_of(moment))).await,
                clearance => return clearance == Clearance::Go,
            }
        }
        false
    }

    /// Only a host has a circuit breaker.
    pub fn watch(&self, block_signal: BlockSignal) {
        if let Some((host, state)) = self.of(BudgetKind::Host) {
            let is_trouble = block_signal != BlockSignal::Served;
            host.react(self.trace.as_ref(), is_trouble, |host, now| host.limiter.watch(state, block_signal, now));
        }
    }

    pub fn report_tunnel(&self) {
        for (budget, state) in &self.held {
            budget.update(|limiter, now| {
                limiter.report_tunnel(state, now);
                limiter.watch(state, BlockSignal::Served, now);
            });
        }
    }

    /// For an attempt that never touched the network: the next request need not wait for its gap.
    pub fn refund(mut self) {
        self.give_back();
    }

    pub(super) fn give_back(&mut self) {
        self.held.drain(..).for_each(|(budget, state)| budget.update(|limiter, _| limiter.refund(state)));
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.held.drain(..).for_each(|(budget, state)| budget.update(|limiter, _| limiter.release(state)));
    }
}

/// Records the write in every budget if all of them allow it, and otherwise in none. Each stays locked meanwhile.
fn commit_write(held: &mut [(Arc<Budget>, PermitState)]) -> Clearance {
    let Some(((budget, state), wider)) = held.split_first_mut() else { return Clearance::Go };
    let (locked, now) = (&mut *budget.lock(), budget.clock.now());
    let clearance = match locked.limiter.check_write(state, now) {
        Clearance::Go => commit_write(wider),
        not_yet => not_yet,
    };
    if clearance == Clearance::Go {
        locked.limiter.commit_write(state, now);
        // A write lets no other request go, so only a fleet needs to hear of it.
        if locked.election.is_some() {
            budget.dispatch(locked, now);
        }
    }
    clearance
}
