//! What all budgets have in common, and the directory that finds each by name.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use parking_lot::Mutex;

use super::Budget;
use crate::politeness::Limits;
use crate::politeness::routes::{BudgetKind, GroupFinder, ServerFinder};
use crate::scheduler::clock::Clock;
use crate::scheduler::environment::Environment;
use crate::scheduler::patience::Scrapers;
use crate::scheduler::sinks::StateSinks;
use crate::settings::BudgetKey;

pub struct BudgetContext {
    pub clock: Clock,
    pub environment: Environment,
    pub sinks: Arc<StateSinks>,
    pub scrapers: Scrapers,
    /// In an order that no hasher's seed decides, since that is the order in which they are
    /// reviewed.
    budgets: Mutex<IndexMap<BudgetKey, Arc<Budget>, RandomState>>,
    pub(super) groups: Mutex<GroupFinder>,
    pub(super) servers: Mutex<ServerFinder>,
    /// Spares responses the lock on `groups` while no host has been refused.
    pub(super) has_families: AtomicBool,
    is_closed: AtomicBool,
}

impl BudgetContext {
    pub fn new(environment: Environment, sinks: Arc<StateSinks>) -> Self {
        Self {
            clock: Clock::start(),
            environment,
            sinks,
            scrapers: Scrapers::default(),
            budgets: Mutex::default(),
            groups: Mutex::default(),
            servers: Mutex::default(),
            has_families: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
        }
    }

    pub fn find(&self, key: &BudgetKey) -> Option<Arc<Budget>> {
        self.budgets.lock().get(key).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Budget>> {
        self.budgets.lock().values().cloned().collect()
    }

    /// Makes the budget, from what was saved of it, if there is none.
    pub fn budget(
        self: &Arc<Self>,
        key: &BudgetKey,
        kind: BudgetKind,
        limits: Limits,
    ) -> Arc<Budget> {
        let mut budgets = self.budgets.lock();
        if let Some(known) = budgets.get(key) {
            return known.clone();
        }
        let mut budget = Budget::new(key.clone(), kind, limits, self.clone());
        budget.state.get_mut().is_closed = self.is_closed.load(Relaxed);
        let budget = Arc::new(budget);
        budgets.insert(key.clone(), budget.clone());
        drop(budgets);
        if let Some(layout) = self
            .sinks
            .store
            .get(key.as_str())
            .and_then(|record| record.layout)
        {
            budget.adopt_layout(*layout);
        } else if kind == BudgetKind::Host {
            budget.meet_relatives();
        }
        budget
    }

    /// Drops `budget` if only the caller and the directory hold it, and it has nothing to keep.
    /// Says whether it did.
    pub fn retire(&self, budget: &Arc<Budget>) -> bool {
        let mut budgets = self.budgets.lock();
        // Nobody else can be holding the lock of a budget that nobody else holds.
        let is_retired = Arc::strong_count(budget) == 2 && budget.has_nothing_to_keep();
        if is_retired {
            budgets.swap_remove(&budget.key);
        }
        is_retired
    }

    pub fn sweep(&self) {
        self.budgets
            .lock()
            .retain(|_, budget| Arc::strong_count(budget) > 1 || budget.owes_a_wait());
        for budget in self.all() {
            budget.review();
        }
        let unix_now = self.environment.unix_now();
        self.sinks.paused_paths.sweep(unix_now);
        let mut groups = self.groups.lock();
        groups.sweep(self.clock.now());
        self.has_families.store(!groups.is_empty(), Relaxed);
    }

    /// Refuses everything that waits in these budgets, and in any that are made later.
    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
        for budget in self.all() {
            budget.close();
        }
    }

    /// Each budget holds the context, so neither is freed until this is called.
    pub fn clear(&self) {
        self.budgets.lock().clear();
    }
}
