//! The quotas that settings declare. A request is counted just before it is written, so one that
//! only waits takes nothing.

mod book;
mod declared;

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use book::MAX_ACCOUNTS;
pub use book::QuotaBook;
pub use declared::{DeclaredQuota, account};

use crate::politeness::QueuePosition;
use crate::settings::{BudgetKey, QuotaSpec};
use crate::state::ledger::Account;

#[derive(Default)]
pub struct Quotas {
    pub book: QuotaBook,
    /// Those that requests have met, by their host's budget.
    in_use: Mutex<HashMap<BudgetKey, Vec<Arc<DeclaredQuota>>>>,
}

impl Quotas {
    pub fn new(book: QuotaBook) -> Self {
        Self {
            book,
            in_use: Mutex::default(),
        }
    }

    pub(super) fn enter(&self, host: &BudgetKey, specs: &[QuotaSpec]) -> Vec<Arc<DeclaredQuota>> {
        if specs.is_empty() {
            return Vec::new();
        }
        let mut in_use = self.in_use.lock();
        let known = in_use.entry(host.clone()).or_default();
        let find = |spec: &QuotaSpec| {
            let found = known.iter().find(|quota| quota.spec == *spec).cloned();
            found.unwrap_or_else(|| {
                let new = Arc::new(DeclaredQuota::new(host, spec));
                known.push(new.clone());
                new
            })
        };
        specs.iter().map(find).collect()
    }

    pub(super) fn of(&self, host: &BudgetKey) -> Vec<Arc<DeclaredQuota>> {
        self.in_use.lock().get(host).cloned().unwrap_or_default()
    }

    /// Keeps those of the budgets that `is_known`. The book has their counts.
    pub fn retain(&self, is_known: impl Fn(&BudgetKey) -> bool) {
        let hosts: Vec<BudgetKey> = self.in_use.lock().keys().cloned().collect();
        for host in hosts.iter().filter(|host| !is_known(host)) {
            self.in_use.lock().remove(host);
        }
    }

    pub async fn wait_for(&self, quotas: &[Arc<DeclaredQuota>], position: QueuePosition) {
        for quota in quotas {
            if quota.must_be_waited_for() {
                quota.wait_in_line(&self.book, position).await;
            }
        }
    }

    /// Counts one request against all of them. False if it may not be sent.
    pub async fn take(&self, quotas: &[Arc<DeclaredQuota>]) -> bool {
        let outcome = self.book.take(accounts(quotas)).await;
        let is_taken = matches!(outcome, Ok((true, _)));
        for (index, quota) in quotas.iter().enumerate() {
            let heard = outcome.as_ref().map(|(_, all)| all[index]);
            quota.note(heard, is_taken);
        }
        is_taken
    }

    /// Reads every count again, since time and other daemons change them.
    pub async fn refresh(&self) {
        let all: Vec<_> = self.in_use.lock().values().flatten().cloned().collect();
        for quotas in all.chunks(MAX_ACCOUNTS) {
            let Ok(balances) = self.book.balances(accounts(quotas)).await else {
                return;
            };
            for (quota, balance) in quotas.iter().zip(balances) {
                quota.note(Ok(balance), false);
            }
        }
    }
}

fn accounts(quotas: &[Arc<DeclaredQuota>]) -> Vec<Account> {
    quotas.iter().map(|quota| quota.account.clone()).collect()
}
