//! Drives `politeness` with real time: the host table, timers and permits.

mod budget;
mod clock;
mod effects;
mod environment;
mod fleet;
mod host_stats;
mod patience;
mod paused_paths;
mod quotas;
mod request_stats;
mod sinks;
mod state_sync;
mod table;
mod timeline;
mod transition_log;
mod wait_timer;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use prometheus::{Histogram, HistogramOpts};
use tokio_util::sync::CancellationToken;

pub use budget::{
    AcquireOptions, BandwidthLimits, BudgetForecast, BudgetStatus, LinkedStatus, Permit, TimeLimit,
};
use budget::{Budget, BudgetContext, RequestBudgets};
pub use clock::duration;
pub use environment::Environment;
pub use host_stats::{
    CacheResult, HostEvent, HostStats, OTHER_STATUS, Recent, RetryReason, SLICE_SECONDS,
};
pub use patience::{Asker, Scrapers};
pub use quotas::{DeclaredQuota, account};
pub use request_stats::RequestStats;
pub use sinks::StateSinks;
use table::HostTable;
pub use table::{HostHandle, HostRow};
pub use transition_log::rounded;
pub use wait_timer::{AtSite, WaitRecorder};

use crate::error::{Failure, Reason};
use crate::net::origin::Host;
use crate::politeness::routes::BudgetKind;
use crate::politeness::{Asked, Limits, QueuePosition};
use crate::settings::{BudgetKey, BudgetSpec};

pub struct Scheduler {
    table: Mutex<HostTable>,
    context: Arc<BudgetContext>,
    pub sinks: Arc<StateSinks>,
    arrivals: AtomicU64,
    /// Cancelled when the daemon begins to shut down.
    pub draining: CancellationToken,
    pub queue_wait: Histogram,
    pub site_latency: Histogram,
}

impl Scheduler {
    pub fn new(sinks: Arc<StateSinks>) -> Self {
        Self::with_environment(sinks, Environment::real())
    }

    pub fn with_environment(sinks: Arc<StateSinks>, environment: Environment) -> Self {
        let latency_help = "Time from sending an attempt to the head of its response.";
        let context = Arc::new(BudgetContext::new(environment, sinks.clone()));
        Self {
            table: Mutex::new(HostTable::new(context.clone())),
            context,
            sinks,
            arrivals: AtomicU64::new(0),
            draining: CancellationToken::new(),
            queue_wait: histogram(
                "queue_wait_seconds",
                "Time that a request was held, queueing and backoff together.",
            ),
            site_latency: histogram("site_latency_seconds", latency_help),
        }
    }

    /// Looks up the budgets that the rules have given a request to `host`.
    pub fn host(
        &self,
        host: &Host,
        budgets: &[BudgetSpec],
        asked: Asked,
    ) -> Result<HostHandle, Failure> {
        let (own, others) = budgets
            .split_last()
            .expect("the rules give each request its host's budget");
        if self.draining.is_cancelled() {
            return Err(Failure::shutting_down());
        }
        let Some((stats, budget)) = self.table.lock().enter(host, own) else {
            let message = "Too many hosts are in use or paused; crawl fewer at once.";
            return Err(Failure::new(Reason::Overloaded, message).retry_after(duration(10.0)));
        };
        let budgets = RequestBudgets::of_specs(budget, own, others, asked).of_host(host);
        Ok(HostHandle {
            stats: stats.into(),
            budgets,
        })
    }

    /// For a request that is left alone. It takes no permit, and no table shows its counts.
    pub fn unlisted_host(&self, limits: Limits) -> HostHandle {
        let key = BudgetKey::Shared("left-alone:".into());
        let budget = Budget::new(key, BudgetKind::Host, limits, self.context.clone());
        HostHandle {
            stats: Arc::new(HostStats::new(self.context.clock)).into(),
            budgets: RequestBudgets::of(Arc::new(budget), limits, Asked::default()),
        }
    }

    pub fn peek(
        &self,
        host: &Host,
        budgets: &[BudgetSpec],
        asked: Asked,
    ) -> Option<RequestBudgets> {
        Some(self.table.lock().peek(budgets, asked)?.of_host(host))
    }

    pub fn scrapers(&self) -> &Scrapers {
        &self.context.scrapers
    }

    pub fn next_position(&self, client: u64, priority: i32) -> QueuePosition {
        QueuePosition::new(
            client,
            priority,
            self.arrivals.fetch_add(1, Ordering::Relaxed),
        )
    }

    /// Also gives the totals of [`Self::other_hosts`] at that same moment.
    pub fn rows(&self) -> (Vec<HostRow>, Vec<(HostEvent, u64)>) {
        let table = self.table.lock();
        (table.rows(), table.others.totals())
    }

    pub fn row(&self, host: &Host) -> Option<HostRow> {
        self.table.lock().row(host)
    }

    /// The stats of requests with no known host, and of forgotten hosts that had no metric series
    /// of their own.
    pub fn other_hosts(&self) -> Arc<HostStats> {
        self.table.lock().others.clone()
    }

    /// Call once nothing more is sent.
    pub fn save_last_sends(&self) {
        for budget in self.context.all() {
            budget.save_last_sends();
        }
    }

    pub fn sweep(&self) {
        self.table.lock().sweep();
        self.context.sweep();
        let is_known = |host: &_| self.context.find(host).is_some();
        self.sinks.quotas.retain(is_known);
    }

    /// Refuses every queued request. Those in flight go on.
    pub fn drain(&self) {
        self.draining.cancel();
        self.context.close();
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.context.clear();
    }
}

fn histogram(name: &str, help: &str) -> Histogram {
    let buckets = vec![
        0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 150.0,
    ];
    Histogram::with_opts(
        HistogramOpts::new(name, help)
            .namespace("politeproxy")
            .buckets(buckets),
    )
    .expect("the name is valid and the buckets ascend")
}

#[cfg(test)]
mod tests;
