//! Drives one limiter with real time: one short lock, and one timer while anything is due.

mod acquire;
mod chain;
mod directory;
mod dispatch;
mod feedback;
mod grouping;
mod layout;
mod permit;
mod slot;
mod status;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use parking_lot::Mutex;
use rand::rngs::SmallRng;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

pub use acquire::AcquireOptions;
pub use chain::RequestBudgets;
pub use directory::Directory;
pub(super) use dispatch::admit_all;
pub use layout::Asked;
use layout::HostLayout;
pub use permit::Permit;
use slot::BudgetSlot;
pub use status::{BudgetStatus, LinkedStatus};

use super::clock::{Clock, duration};
use super::effects::Causes;
use super::environment::Environment;
use super::refusals;
use super::sinks::StateSinks;
use super::state_sync::StateSync;
use super::transition_log::TransitionLog;
use crate::error::Failure;
use crate::fleet::protocol::Election;
use crate::history::{QueueLog, RequestId};
use crate::politeness::routes::BudgetKind;
use crate::politeness::{Limiter, Limits, PermitState, QueuePosition, Seconds};
use crate::settings::BudgetKey;
use crate::state::record::{Record, Stop};

/// Locks are taken in this order: the host table, a host's `layout`, the directory or its `groups`, and then each `slot` from the
/// narrowest budget to the widest.
pub struct Budget {
    pub key: BudgetKey,
    pub kind: BudgetKind,
    pub(super) clock: Clock,
    pub(super) environment: Arc<Environment>,
    pub(super) sinks: Arc<StateSinks>,
    directory: Arc<Directory>,
    slot: Mutex<BudgetSlot>,
    wake_sooner: Notify,
    /// Only a host has one, from its first response on.
    layout: Mutex<Option<Box<HostLayout>>>,
    layout_version: AtomicU32,
    /// Whether to tell the limiter, with the next response, that its past refusals were another budget's.
    wants_retest: AtomicBool,
}

pub(super) struct State {
    pub limiter: Limiter<Waiter>,
    pub election: Option<Box<Election>>,
    pub random: SmallRng,
    wake_at: Option<Seconds>,
    has_timer: bool,
    log: TransitionLog,
    pub sync: StateSync,
    is_closed: bool,
    /// The throttles that were put down to this budget.
    refusals: u64,
    causes: Option<Box<Causes>>,
    /// `None` until a request has had to wait.
    queue_log: Option<Arc<QueueLog>>,
}

impl State {
    fn new(key: &BudgetKey, limits: Limits, environment: &Environment, sinks: &StateSinks, now: Seconds) -> Self {
        let election = sinks.shared_fleet().map(|fleet| Box::new(Election::new(fleet.shares(key.as_str()))));
        let limiter =
            if election.is_some() { Limiter::new(limits, now).in_a_fleet() } else { Limiter::new(limits, now) };
        let limiter = if matches!(key, BudgetKey::Within(_)) { limiter.within_a_host() } else { limiter };
        let (log, sync) = (TransitionLog::default(), StateSync::default());
        Self {
            limiter,
            election,
            random: environment.random_for(key, now),
            wake_at: None,
            has_timer: false,
            log,
            sync,
            is_closed: false,
            refusals: 0,
            causes: None,
            queue_log: None,
        }
    }

    /// The request whose response began the present pause or block.
    fn stopped_by(&self, now: Seconds) -> Option<RequestId> {
        let (causes, blocked_until) = (self.causes.as_ref()?, self.limiter.block().map(|block| block.until));
        let paused_until = Some(self.limiter.pause_end()).filter(|&end| now < end);
        causes.of_stop(paused_until.into_iter().chain(blocked_until).reduce(f64::max)?)
    }
}

pub struct Waiter {
    grant: oneshot::Sender<Result<PermitState, Failure>>,
    /// With `fail_fast`, the moment after which the request would rather be refused now.
    fail_fast_at: Seconds,
}

impl Budget {
    pub fn new(
        key: BudgetKey,
        limits: Limits,
        clock: Clock,
        environment: Arc<Environment>,
        sinks: Arc<StateSinks>,
        directory: Arc<Directory>,
    ) -> Self {
        let budget = Self {
            slot: Mutex::new(BudgetSlot::Awake(Box::new(State::new(&key, limits, &environment, &sinks, clock.now())))),
            kind: BudgetKind::named(key.split().1.unwrap_or(key.as_str())),
            key,
            clock,
            environment,
            sinks,
            directory,
            wake_sooner: Notify::new(),
            layout: Mutex::default(),
            layout_version: AtomicU32::new(0),
            wants_retest: AtomicBool::new(false),
        };
        budget.restore(budget.key.as_str());
        budget
    }

    /// Applies what was saved under `name`. A host's pause holds even if it has since been put in a shared budget.
    pub(super) fn restore(&self, name: &str) {
        if let Some(record) = self.sinks.store.get(name) {
            let State { limiter, sync, .. } = &mut *self.lock();
            sync.restore(limiter, record, self.clock.now(), self.environment.unix_now());
        }
    }

    /// An operator's pause, which replaces any earlier one.
    pub fn pause(self: &Arc<Self>, span: Duration) {
        let at = self.environment.unix_now();
        let seconds = span.as_secs_f64();
        let operator_pause = Some(Stop { at, until: at + seconds, trips: 1 });
        self.sinks.note(self.key.as_str(), Record { operator_pause, ..Record::default() });
        self.update(|limiter, now| limiter.set_operator_pause(now + seconds));
        self.refuse_waiters(&mut self.lock().limiter, self.clock.now());
    }

    /// Lifts an operator's pause and a block, under `host`'s own name too. A wait that the site asked for stands.
    pub fn resume(self: &Arc<Self>, host: &str) {
        let at = self.environment.unix_now();
        let lifted = Some(Stop { at, until: at, trips: 0 });
        for name in [self.key.as_str(), host] {
            self.sinks.note(name, Record { operator_pause: lifted, block: lifted, ..Record::default() });
        }
        self.cancel_timer(&mut self.lock());
        self.update(|limiter, now| {
            limiter.set_operator_pause(f64::NEG_INFINITY);
            limiter.breaker.set(None, now);
        });
    }

    /// A page from the cache counts as served, so that the 403s around it are not taken for a block.
    pub fn note_cached_page(&self) {
        self.lock().limiter.breaker.end_run();
    }

    /// When a block last began or ended.
    pub fn breaker_changed_at(&self) -> Instant {
        self.clock.instant_of(self.read(|limiter, _| limiter.breaker.changed_at))
    }

    /// Why a request at `position` would get no permit now.
    pub fn refusal(&self, position: QueuePosition) -> Failure {
        self.read(|limiter, now| refusals::no_permit(self.key.as_str(), limiter, position, now))
    }

    /// Changes the limiter, then does whatever has become due.
    pub(super) fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut Limiter<Waiter>, Seconds) -> T) -> T {
        let (state, now) = (&mut *self.lock(), self.clock.now());
        let result = change(&mut state.limiter, now);
        self.dispatch(state, now);
        result
    }

    pub(super) fn read<T>(&self, look: impl FnOnce(&Limiter<Waiter>, Seconds) -> T) -> T {
        match &*self.slot.lock() {
            BudgetSlot::Awake(state) => look(&state.limiter, self.clock.now()),
            BudgetSlot::Dormant(limits) => look(&Limiter::new(**limits, self.clock.now()), self.clock.now()),
        }
    }

    pub(super) fn limits(&self) -> Limits {
        match &*self.slot.lock() {
            BudgetSlot::Awake(state) => state.limiter.limits(),
            BudgetSlot::Dormant(limits) => **limits,
        }
    }

    fn is_leader(&self) -> bool {
        let BudgetSlot::Awake(state) = &*self.slot.lock() else { return false };
        state.election.as_ref().is_some_and(|election| election.is_leader(self.clock.now()))
    }

    fn has_other_requests(&self) -> bool {
        self.read(|limiter, _| !limiter.queue.is_empty() || limiter.in_flight() > 0)
    }

    pub fn suspects_403(&self, url: u64) -> bool {
        self.read(|limiter, now| limiter.suspects_403(url, now))
    }

    pub fn spend_retry(self: &Arc<Self>) -> bool {
        self.update(|limiter, now| limiter.spend_retry(now))
    }

    fn refusals(&self) -> u64 {
        if let BudgetSlot::Awake(state) = &*self.slot.lock() { state.refusals } else { 0 }
    }

    pub fn is_stopped(&self) -> bool {
        self.status().stopped_for() > 0.0
    }

    /// How long a request that came now would wait, if nothing were queued.
    pub fn expected_wait(&self) -> Duration {
        duration(self.read(|limiter, now| limiter.expected_wait(0, now)))
    }

    /// The same behind its queue and `more` requests, or until a block's cool-down is over.
    fn wait_behind_queue(&self, more: usize) -> Duration {
        let in_queue = self.read(|limiter, now| limiter.expected_wait(limiter.queue.len() + more, now));
        duration(in_queue.max(self.status().stopped_for()))
    }

    fn ahead_of(&self, position: QueuePosition) -> usize {
        self.read(|limiter, _| limiter.queue.ahead_of(position))
    }

    /// Whether forgetting this budget would let a request go too soon.
    pub(super) fn owes_a_wait(&self) -> bool {
        !self.expected_wait().is_zero()
            || self.is_leader()
            || self
                .read(|limiter, now| limiter.in_flight() > 0 || limiter.block().is_some_and(|block| now < block.until))
            || self.any_sub_budget(Self::owes_a_wait)
    }

    /// Has every queued request look its budgets up again.
    fn send_waiters_back(&self) {
        if let BudgetSlot::Awake(state) = &mut *self.slot.lock() {
            while state.limiter.queue.pop().is_some() {}
        }
    }

    /// Refuses everything that waits, now and from now on.
    pub(super) fn close(&self) {
        // Nobody holds a dormant budget, and nobody can get one any more.
        let BudgetSlot::Awake(state) = &mut *self.slot.lock() else { return };
        state.is_closed = true;
        while let Some(waiter) = state.limiter.queue.pop() {
            _ = waiter.grant.send(Err(Failure::shutting_down()));
        }
    }
}
