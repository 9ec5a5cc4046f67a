//! Drives one `HostState` with real time: one short lock, and one timer while anything is due.

mod acquire;
mod bandwidth;
mod books;
mod context;
mod dispatch;
mod forecast;
mod grouping;
mod hurry;
mod last_sends;
mod links;
mod other_rules;
mod permit;
mod queue_logs;
mod request_budgets;
mod serving;
mod status;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rand::rngs::SmallRng;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

pub use acquire::AcquireOptions;
pub use bandwidth::BandwidthLimits;
use books::Books;
pub use context::BudgetContext;
pub(super) use dispatch::admit_all;
pub use forecast::BudgetForecast;
use grouping::Kinship;
pub use hurry::TimeLimit;
use links::Links;
pub use permit::Permit;
use queue_logs::QueueLogs;
pub use request_budgets::RequestBudgets;
pub use status::{BudgetStatus, LinkedStatus};

use crate::error::Failure;
use crate::fleet::protocol::Election;
use crate::history::QueueWait;
use crate::politeness::routes::BudgetKind;
use crate::politeness::{Constraint, HostState, LaneId, Limits, PermitState, Seconds, Stoppage};
use crate::settings::BudgetKey;
use crate::state::record::{Record, SavedStop};

/// A host with all its lanes, or a budget that spans hosts: a known service's, or a group's. No
/// budget is locked while another is. The host table may be locked before one, and the context's
/// locks are taken last.
pub struct Budget {
    pub key: BudgetKey,
    pub kind: BudgetKind,
    pub(super) context: Arc<BudgetContext>,
    state: Mutex<State>,
    wake_sooner: Notify,
    /// Tells those who wait for a known service that the site has begun to count a quota.
    quota_found: Notify,
}

pub(super) struct State {
    pub host: HostState<Waiter>,
    pub election: Option<Box<Election>>,
    pub random: SmallRng,
    pub books: Books,
    queue_logs: QueueLogs,
    links: Links,
    kinship: Kinship,
    wake_at: Option<Seconds>,
    has_timer: bool,
    is_closed: bool,
}

pub struct Waiter {
    grant: oneshot::Sender<Result<PermitState, Failure>>,
    deadline: Seconds,
    fail_fast: bool,
    wait: Option<Arc<QueueWait>>,
}

impl Waiter {
    /// A request is held through a pause even if that is too long for it, unless it has
    /// `fail_fast`. A block may never end, so it holds only those that can outlast its cool-down.
    fn cannot_outlast(&self, stop: &Stoppage, now: Seconds) -> bool {
        (self.fail_fast || stop.by == Constraint::Blocked) && self.deadline < now + stop.seconds
    }
}

impl Budget {
    pub(super) fn new(
        key: BudgetKey,
        kind: BudgetKind,
        limits: Limits,
        context: Arc<BudgetContext>,
    ) -> Self {
        let now = context.clock.now();
        let mut host = HostState::new(limits, context.sinks.secret(), now);
        let election = context
            .sinks
            .shared_fleet()
            .map(|fleet| Box::new(Election::new(fleet.shares(key.as_str()))));
        if election.is_some() {
            host.join_fleet();
        }
        let mut state = State {
            host,
            election,
            random: context.environment.random_for(&key, now),
            books: Books::default(),
            queue_logs: QueueLogs::default(),
            links: Links::default(),
            kinship: Kinship::default(),
            wake_at: None,
            has_timer: false,
            is_closed: false,
        };
        state.books.open_new(&key, &mut state.host, &context, now);
        Self {
            key,
            kind,
            context,
            state: Mutex::new(state),
            wake_sooner: Notify::new(),
            quota_found: Notify::new(),
        }
    }

    /// Shares the budget first, if another daemon has come.
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        if let Some(fleet) = self.context.sinks.shared_fleet() {
            state.host.secret = fleet.secret();
            if state.election.is_none() {
                self.begin_sharing(fleet, &mut state);
            }
        }
        state
    }

    pub(super) fn now(&self) -> Seconds {
        self.context.clock.now()
    }

    /// Changes the host, and then does whatever has become due.
    pub(crate) fn update<T>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut HostState<Waiter>, Seconds) -> T,
    ) -> T {
        let mut state = self.lock();
        let now = self.now();
        let result = change(&mut state.host, now);
        self.dispatch(&mut state, now);
        result
    }

    pub(crate) fn read<T>(&self, look: impl FnOnce(&HostState<Waiter>, Seconds) -> T) -> T {
        look(&self.state.lock().host, self.now())
    }

    /// Applies what was saved under `name`. A host's pause holds even if it has since been put in a
    /// shared budget.
    pub(super) fn restore(&self, name: &str) {
        let State { host, books, .. } = &mut *self.lock();
        books
            .of(&LaneId::Main)
            .restore(name, host, &self.context, self.now());
    }

    /// An operator's pause, which replaces any earlier one.
    pub fn pause(self: &Arc<Self>, span: Duration) {
        let at = self.context.environment.unix_now();
        let seconds = span.as_secs_f64();
        let operator_pause = Some(SavedStop {
            at,
            until: at + seconds,
            trips: 1,
        });
        self.context.sinks.note(
            self.key.as_str(),
            Record {
                operator_pause,
                ..Record::default()
            },
        );
        self.update(|host, now| {
            host.lanes.main.set_operator_pause(now + seconds);
            self.refuse_waiters(host, now);
        });
    }

    /// Lifts an operator's pause and a block, under `host`'s own name too. A wait that the site
    /// asked for stands.
    pub fn resume(self: &Arc<Self>, host: &str) {
        let at = self.context.environment.unix_now();
        let lifted = Some(SavedStop {
            at,
            until: at,
            trips: 0,
        });
        for name in [self.key.as_str(), host] {
            self.context.sinks.note(
                name,
                Record {
                    operator_pause: lifted,
                    block: lifted,
                    ..Record::default()
                },
            );
        }
        self.cancel_timer(&mut self.lock());
        self.update(|host, now| {
            host.lanes.main.set_operator_pause(f64::NEG_INFINITY);
            host.set_block(None, now);
        });
    }

    pub fn note_cached_page(&self) {
        self.lock().host.note_cached_page();
    }

    /// When a block last began or ended.
    pub fn block_changed_at(&self) -> Instant {
        self.context
            .clock
            .instant_of(self.read(|host, _| host.block_changed_at()))
    }

    /// For a request that the judge has had wait.
    pub fn was_throttled_after_all(&self, url: u64) -> bool {
        self.read(|host, now| host.was_throttled_after_all(url, now))
    }

    /// Whether forgetting this budget would let a request go too soon.
    pub(super) fn owes_a_wait(&self) -> bool {
        let state = self.state.lock();
        let now = self.now();
        state.host.owes_a_wait(now)
            || state
                .election
                .as_ref()
                .is_some_and(|election| election.is_leader(now))
    }

    /// Whether a new budget would differ only in starting slowly again.
    pub(super) fn has_nothing_to_keep(&self) -> bool {
        let state = self.state.lock();
        let now = self.now();
        // With Redis, a budget's shares must outlast an outage.
        let is_needed_by_fleet = match (&state.election, &self.context.sinks.fleet) {
            (Some(election), Some(fleet)) => {
                !fleet.is_local || !election.has_nothing_to_keep(fleet.members().me, now)
            }
            _ => false,
        };
        !state.is_closed && !is_needed_by_fleet && state.host.has_nothing_to_keep(now)
    }

    /// Refuses everything that waits, now and from now on.
    fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        for (_, waiter, _) in state.host.queues.take_where(|_, _, _| true) {
            _ = waiter.grant.send(Err(Failure::shutting_down()));
        }
    }
}
