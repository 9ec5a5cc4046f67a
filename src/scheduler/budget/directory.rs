//! Finds budgets by name without the host table, whose lock a response must not need.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use parking_lot::Mutex;

use super::Budget;
use crate::politeness::routes::GroupFinder;
use crate::settings::BudgetKey;

/// Lists sub-budgets, groups, and the hosts that have either or have been refused. It keeps none of them alive.
#[derive(Default)]
pub struct Directory {
    /// In the order of their coming, so that no hasher's seed decides which is reviewed first.
    budgets: Mutex<IndexMap<BudgetKey, Weak<Budget>, RandomState>>,
    pub(super) groups: Mutex<GroupFinder>,
    /// Spares responses the lock on `groups` while no host has been refused.
    pub(super) has_families: AtomicBool,
    /// The path budgets that were paused when the settings were last read, which may have renamed them.
    pub(in crate::scheduler) paused_paths: Mutex<Vec<BudgetKey>>,
    is_closed: AtomicBool,
}

impl Directory {
    pub fn get(&self, key: &BudgetKey) -> Option<Arc<Budget>> {
        self.budgets.lock().get(key)?.upgrade()
    }

    pub fn all(&self) -> Vec<Arc<Budget>> {
        self.budgets.lock().values().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn insert(&self, budget: &Arc<Budget>) {
        self.budgets.lock().insert(budget.key.clone(), Arc::downgrade(budget));
    }

    pub(super) fn get_or_insert(&self, key: &BudgetKey, new: impl FnOnce() -> Budget) -> Arc<Budget> {
        let mut budgets = self.budgets.lock();
        budgets.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let budget = Arc::new(new());
            if self.is_closed.load(Relaxed) {
                budget.close();
            }
            budgets.insert(key.clone(), Arc::downgrade(&budget));
            budget
        })
    }

    pub fn sweep(&self, now: f64) {
        self.budgets.lock().retain(|_, budget| budget.strong_count() > 0);
        self.all().iter().for_each(Budget::review_layout);
        let mut groups = self.groups.lock();
        groups.sweep(now);
        self.has_families.store(!groups.is_empty(), Relaxed);
    }

    /// Refuses everything that waits in these budgets, and in any that are made later.
    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
        self.all().iter().for_each(|budget| budget.close());
    }
}
