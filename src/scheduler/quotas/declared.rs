//! One declared quota: what was last heard to be left of it, and the line of requests that wait
//! while it is spent.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::book::{QuotaBook, Trouble};
use crate::politeness::{FairQueue, QueuePosition, Seconds};
use crate::settings::{BudgetKey, QuotaSpec};
use crate::state::ledger::{Account, Balance, Millis};

/// A request that leaves the line has this long to spend what it was let through for. One that its
/// host holds for longer must not keep the others waiting.
const PROMISE_TIME: Duration = Duration::from_secs(1);
/// A count that cannot be kept is tried again after this time.
const RETRY_TIME: Duration = Duration::from_millis(500);
/// Trouble that passes sooner, as while a daemon joins its fleet, is not logged.
const NOTABLE_TROUBLE: Duration = Duration::from_secs(2);
/// A quota of a few seconds is spent all the time, and that is no news.
const NOTABLE_WAIT: Duration = Duration::from_secs(10);

pub struct DeclaredQuota {
    pub spec: QuotaSpec,
    pub name: String,
    pub(super) account: Account,
    known: Mutex<Known>,
    /// Held from a request's last check until it has been counted. Those that a slow count has
    /// kept would otherwise all go at once.
    pub counter: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Known {
    /// `None` until the count has been read.
    left: Option<u32>,
    rises_at: Option<Instant>,
    /// Only the one whose turn is next watches the count.
    line: FairQueue<Arc<Notify>>,
    /// When the time ends of each request that has left the line and not yet been counted.
    promises: VecDeque<Instant>,
    /// Whether the last use of the count failed.
    has_failed: bool,
    /// With when it began, until it has been logged. A count that can be read and not written is
    /// still in trouble.
    trouble: Option<(Trouble, Option<Instant>)>,
    taken: u64,
}

/// What a request in the line does next.
enum Step {
    Go,
    AwaitTurn,
    WaitUntil(Instant),
    ReadCount,
}

pub struct QuotaStatus {
    pub left: Option<u32>,
    pub rises_in: Option<Seconds>,
    pub is_spent: bool,
    pub trouble: Option<Trouble>,
    pub waiting: usize,
    /// By this daemon.
    pub taken: u64,
}

impl QuotaStatus {
    /// How long no request can go.
    pub fn spent_for(&self) -> Option<Seconds> {
        self.rises_in
            .filter(|&seconds| self.is_spent && seconds > 0.0)
    }
}

impl Known {
    fn usable(&self) -> usize {
        match self.has_failed {
            true => 0,
            false => self.left.map_or(usize::MAX, |left| left as usize),
        }
    }

    fn wake_next(&self) {
        if let Some((_, waiter)) = self.line.next() {
            waiter.notify_one();
        }
    }

    fn leave_line(&mut self, position: QueuePosition) {
        self.line.remove(position);
        self.wake_next();
    }

    fn step(&mut self, position: QueuePosition) -> Step {
        if self.line.next().is_some_and(|(next, _)| *next != position) {
            return Step::AwaitTurn;
        }
        let now = Instant::now();
        self.promises.retain(|&end| end > now);
        if self.usable() > self.promises.len() {
            self.promises.push_back(now + PROMISE_TIME);
            self.line.pop();
            return Step::Go;
        }
        let moments = self.promises.front().copied().into_iter();
        match moments.chain(self.rises_at).min() {
            Some(moment) if moment > now => Step::WaitUntil(moment),
            _ => Step::ReadCount,
        }
    }
}

impl DeclaredQuota {
    pub(super) fn new(host: &BudgetKey, spec: &QuotaSpec) -> Self {
        Self {
            spec: spec.clone(),
            name: spec.name(host),
            account: account(host, spec),
            known: Mutex::default(),
            counter: tokio::sync::Mutex::default(),
        }
    }

    pub fn is_spent(&self) -> bool {
        let known = self.known.lock();
        known.usable() == 0 && known.rises_at.is_some_and(|at| at > Instant::now())
    }

    /// A request also waits behind those that it finds waiting.
    pub fn must_be_waited_for(&self) -> bool {
        self.is_spent() || !self.known.lock().line.is_empty()
    }

    pub fn status(&self) -> QuotaStatus {
        let known = self.known.lock();
        QuotaStatus {
            left: known.left,
            is_spent: known.usable() == 0,
            rises_in: known.rises_at.map(|at| (at - Instant::now()).as_secs_f64()),
            trouble: known.trouble.clone().map(|(trouble, _)| trouble),
            waiting: known.line.len(),
            taken: known.taken,
        }
    }

    /// Waits, in the same order as in a budget's queue, until some of the quota is left for this
    /// request.
    pub(super) async fn wait_in_line(&self, book: &QuotaBook, position: QueuePosition) {
        let waiter = Arc::new(Notify::new());
        self.known.lock().line.push(position, waiter.clone());
        scopeguard::defer!(self.known.lock().leave_line(position););
        loop {
            let step = self.known.lock().step(position);
            match step {
                Step::Go => return,
                Step::AwaitTurn => waiter.notified().await,
                Step::WaitUntil(moment) => _ = timeout_at(moment, waiter.notified()).await,
                Step::ReadCount => {
                    let balances = book.balances(vec![self.account.clone()]).await;
                    self.note(balances.as_ref().map(|all| all[0]), false);
                }
            }
        }
    }

    pub(super) fn note(&self, heard: Result<Balance, &Trouble>, is_taken: bool) {
        let known = &mut *self.known.lock();
        let now = Instant::now();
        known.has_failed = heard.is_err();
        match heard {
            Ok(Balance { left, rises_in }) => {
                let wait = rises_in.map(|wait| Duration::from_millis(wait.max(1) as u64));
                if let Some(wait) = wait.filter(|&wait| wait >= NOTABLE_WAIT)
                    && left == 0
                    && known.left != Some(0)
                {
                    tracing::info!(budget = self.name, seconds = wait.as_secs(), "quota spent");
                }
                known.left = Some(left);
                known.rises_at = wait.map(|wait| now + wait);
                if is_taken || left == 0 || known.line.is_empty() {
                    known.trouble = None;
                }
            }
            Err(trouble) => {
                known.rises_at = Some(now + RETRY_TIME);
                let (told, since) = known.trouble.get_or_insert((trouble.clone(), Some(now)));
                told.clone_from(trouble);
                if since
                    .take_if(|since| now - *since >= NOTABLE_TROUBLE)
                    .is_some()
                {
                    tracing::warn!(
                        budget = self.name,
                        "requests under this quota wait, since {trouble}"
                    );
                }
            }
        }
        if is_taken {
            known.taken += 1;
            known.promises.pop_front();
        }
        known.wake_next();
    }
}

pub fn account(host: &BudgetKey, spec: &QuotaSpec) -> Account {
    Account {
        scope: spec.scope(host),
        period: spec.quota.period.as_millis() as Millis,
        limit: spec.quota.count,
    }
}
