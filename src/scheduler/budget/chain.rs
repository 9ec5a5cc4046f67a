//! The budgets of one request, and how it gets a permit from each without holding up requests that need only some.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::uri::PathAndQuery;
use scopeguard::ScopeGuard;
use smallvec::SmallVec;
use tokio::time::{Instant, timeout};

use super::layout::{Asked, LearnedBudgets};
use super::{AcquireOptions, Budget, Permit};
use crate::error::{Failure, Reason};
use crate::history::HeldBy;
use crate::politeness::routes::BudgetKind;
use crate::politeness::{Constraint, Limits, QueuePosition, RobotsRole};
use crate::scheduler::clock::duration;
use crate::settings::BudgetSpec;

/// A request that waits longer in one sub-budget gives back its turns in the others. The time doubles whenever it
/// does, so that it gets all of them together in the end.
const FIRST_PATIENCE: Duration = Duration::from_millis(250);

/// A budget, and the limits that a request's rules set for it.
#[derive(Clone)]
pub struct BudgetRef {
    pub budget: Arc<Budget>,
    pub limits: Limits,
}

/// The budgets that rules give a request. The learned ones are looked up for each attempt, since they can change.
#[derive(Clone)]
pub struct RequestBudgets {
    pub host: BudgetRef,
    /// Each with whether it yields to a quota.
    paths: Vec<(BudgetRef, bool)>,
    pub asked: Asked,
}

impl RequestBudgets {
    pub fn of(host: Arc<Budget>, limits: Limits, paths: &[BudgetSpec], asked: Asked) -> Self {
        let path = |spec: &BudgetSpec| {
            (BudgetRef { budget: host.path_budget(spec), limits: spec.limits }, spec.yields_to_quota)
        };
        let paths = paths.iter().map(path).collect();
        Self { host: BudgetRef { budget: host, limits }, paths, asked }
    }

    /// robots.txt is fetched with no credential, and outside the budget of the path that needed it.
    pub fn for_robots_txt(&self) -> Self {
        let asked = Asked { path: Some(PathAndQuery::from_static("/robots.txt")), credential: None };
        Self { host: self.host.clone(), paths: Vec::new(), asked }
    }

    /// The budget that would hold a new request longest.
    pub fn slowest(&self) -> Arc<Budget> {
        let budgets = self.all().into_iter().map(|one| one.budget);
        budgets.max_by_key(|budget| budget.expected_wait()).unwrap_or_else(|| self.host.budget.clone())
    }

    /// How long a request for any path or key of the host would wait, behind those that are queued.
    pub fn hosts_wait(&self) -> Duration {
        let all = self.all();
        let (inner, outer) = all.split_at(all.partition_point(|one| one.budget.kind.is_sub_budget()));
        // Requests wait for their host in the queues of its sub-budgets too.
        let is_held_by_host = |one: &&BudgetRef| one.budget.read(|limiter, _| limiter.is_transit_full());
        let within = inner.iter().filter(is_held_by_host).map(|one| one.budget.status().queued).max().unwrap_or(0);
        outer.iter().map(|one| one.budget.wait_behind_queue(within)).max().unwrap_or_default()
    }

    /// How long a new request would wait, what for, and in which budget.
    pub fn forecast(&self) -> (Duration, Constraint, Arc<Budget>) {
        let waits = self.all().into_iter().map(|one| (one.budget.wait_behind_queue(0), one.budget));
        let (wait, budget) = waits.max_by_key(|(wait, _)| *wait).expect("there is the host's");
        let constraint = match budget.status() {
            status if status.blocked.is_some() => Constraint::Blocked,
            _ if wait.is_zero() => Constraint::None,
            _ => budget.read(|limiter, now| limiter.next_constraint(now)),
        };
        (wait.max(self.hosts_wait()), constraint, budget)
    }

    /// The longest pause or block that holds the request now, and the seconds that are left of it.
    pub fn stop(&self) -> Option<(HeldBy, f64)> {
        let statuses = self.all().into_iter().map(|one| one.budget.status());
        let status = statuses.max_by(|a, b| a.stopped_for().total_cmp(&b.stopped_for()))?;
        let cause =
            status.blocked.map(|_| Constraint::Blocked).or(status.pause.map(|(cause, _)| Constraint::Paused(cause)));
        Some((HeldBy::Budget(cause?), status.stopped_for()))
    }

    /// For a request that holds no permit and is not queued.
    pub fn has_other_requests(&self) -> bool {
        self.all()[0].budget.has_other_requests()
    }

    /// Waits for a permit in every budget. Dropping the future gives back those that it has.
    pub async fn acquire(&self, options: &AcquireOptions<'_>) -> Result<Permit, Failure> {
        let BudgetRef { budget: host, limits } = &self.host;
        if self.paths.is_empty() && host.layout_version() == 0 {
            let mut permit = Permit::new(self.asked.clone(), options.role, 0);
            if permit.add(host, host.acquire(*limits, options, None).await?) && permit.is_current() {
                return Ok(permit);
            }
            permit.refund();
        }
        Box::pin(self.acquire_several(*options)).await
    }

    async fn acquire_several(&self, mut options: AcquireOptions<'_>) -> Result<Permit, Failure> {
        let inner_role = if options.role == RobotsRole::Robots { options.role } else { RobotsRole::Exempt };
        loop {
            let (version, budgets) = (self.host.budget.layout_version(), self.all());
            let mut permit = scopeguard::guard(Permit::new(self.asked.clone(), options.role, version), Permit::refund);
            let (inner, outer) = budgets.split_at(budgets.partition_point(|one| one.budget.kind.is_sub_budget()));
            if let Some((failure, _)) =
                (options.fail_fast.then(|| outer_refusal(inner, outer, options.position)).flatten())
                    .filter(|(_, wait)| Instant::now() + *wait > options.deadline.max(Instant::now()))
            {
                return Err(failure);
            }
            // Crawl-delay is the host's to keep.
            let inner_options = AcquireOptions { role: inner_role, ..options };
            let mut is_whole =
                acquire_inner(&mut permit, inner, &self.host.budget, &inner_options).await.map_err(|own| {
                    let outer = outer_refusal(inner, outer, options.position.as_newest());
                    let is_the_cause = |(_, wait): &(Failure, Duration)| {
                        own.reason == Reason::QueueTimeout && Some(*wait) > own.retry_after
                    };
                    outer.filter(is_the_cause).map_or(own, |(failure, _)| failure)
                })?;
            for (BudgetRef { budget, limits }, role) in outer.iter().zip([options.role, inner_role]) {
                is_whole = is_whole
                    && permit.add(budget, budget.acquire(*limits, &AcquireOptions { role, ..options }, None).await?);
            }
            if is_whole && permit.is_current() && permit.pass_on() {
                return Ok(ScopeGuard::into_inner(permit));
            }
            options.max_queue = u32::MAX;
        }
    }

    /// Narrowest first. All requests lock their budgets in this order.
    fn all(&self) -> SmallVec<[BudgetRef; 4]> {
        let has_path_rule = self.paths.iter().any(|(one, _)| one.budget.kind == BudgetKind::Path);
        let LearnedBudgets { quota, part, group } = self.host.budget.learned_budgets(&self.asked, has_path_rule);
        let paths = self.paths.iter().filter(|(_, yields)| !(*yields && self.host.budget.counts_a_quota()));
        let limits = self.host.limits;
        let inner = quota.into_iter().chain(part).map(|budget| BudgetRef { budget, limits: limits.for_a_sub_budget() });
        let group = group.map(|budget| BudgetRef { budget, limits: limits.for_a_group() });
        paths.map(|(one, _)| one.clone()).chain(inner).chain([self.host.clone()]).chain(group).collect()
    }
}

/// Requests wait for their host in the queues of its sub-budgets, so those alone would promise too short a wait.
/// Gives the longest wait for an outer budget, and what to tell a request that cannot wait so long.
fn outer_refusal(inner: &[BudgetRef], outer: &[BudgetRef], position: QueuePosition) -> Option<(Failure, Duration)> {
    let within = inner.iter().map(|one| one.budget.ahead_of(position)).max()?;
    let wait = |budget: &Budget| {
        duration(budget.read(|limiter, now| limiter.expected_wait(within + limiter.queue.ahead_of(position), now)))
    };
    let (budget, wait) = outer.iter().map(|one| (&one.budget, wait(&one.budget))).max_by_key(|(_, wait)| *wait)?;
    let failure = budget.refusal(position);
    Some((if failure.reason == Reason::QueueTimeout { failure.retry_after(wait) } else { failure }, wait))
}

/// False if the request was sent back to look its budgets up again.
async fn acquire_inner(
    permit: &mut Permit,
    inner: &[BudgetRef],
    host: &Budget,
    options: &AcquireOptions<'_>,
) -> Result<bool, Failure> {
    let mut patience = FIRST_PATIENCE;
    while let Some(BudgetRef { budget, limits }) = inner.iter().find(|one| !permit.holds(&one.budget)) {
        let mut waiting = pin!(budget.acquire(*limits, options, Some(host)));
        let early = match permit.is_empty() || budget.expected_wait() > patience {
            true => None,
            false => timeout(patience, &mut waiting).await.ok(),
        };
        let state = match early {
            Some(outcome) => outcome?,
            None => {
                patience = patience.saturating_mul(if permit.is_empty() { 1 } else { 2 });
                permit.give_back();
                waiting.await?
            }
        };
        if !permit.add(budget, state) {
            return Ok(false);
        }
    }
    permit.held.sort_by_key(|(budget, _)| inner.iter().position(|one| Arc::ptr_eq(&one.budget, budget)));
    Ok(true)
}
