//! Brings what comes from the fleet to the budgets that it concerns.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::Scheduler;
use crate::fleet::protocol::{Dispatch, Mail};
use crate::fleet::{Fleet, Incoming};
use crate::settings::BudgetKey;
use crate::state::record::Record;

/// Budgets that are woken before other tasks get a turn.
const WOKEN_AT_ONCE: usize = 256;

impl Scheduler {
    pub async fn follow_fleet(self: Arc<Self>, fleet: Arc<Fleet>, mut inbox: mpsc::Receiver<Incoming>) {
        let find = |name: &str| self.table.lock().budgets.get(&BudgetKey::named(name)).cloned();
        while let Some(incoming) = inbox.recv().await {
            match incoming {
                Incoming::Roster { is_new_epoch } => {
                    if is_new_epoch {
                        self.outside
                            .store
                            .stops()
                            .into_iter()
                            .for_each(|(name, record)| fleet.tell_again(&name, record));
                    }
                    self.wake_all().await;
                }
                Incoming::Mail { budget: name, from, mail } => {
                    let answer = match (find(&name), mail) {
                        (Some(budget), mail) => budget.read_mail(from, mail),
                        (None, Mail::Report(_)) => Some(Mail::Resigned),
                        (None, _) => None,
                    };
                    answer
                        .into_iter()
                        .for_each(|mail| fleet.dispatch(&name, Dispatch::Mail(from, mail), Record::default));
                }
                Incoming::Entry { budget: name, record, appointment, division } => {
                    // Noted first, so that a budget which is made meanwhile finds it.
                    let news =
                        if record == Record::default() { record } else { self.outside.store.note(&name, record) };
                    find(&name).into_iter().for_each(|budget| budget.read_entry(news, appointment, division.clone()));
                }
                Incoming::Foreign { budget: name } => find(&name).into_iter().for_each(|budget| budget.stand_aside()),
            }
        }
    }

    async fn wake_all(&self) {
        let budgets: Vec<_> = self.table.lock().budgets.values().cloned().collect();
        for some in budgets.chunks(WOKEN_AT_ONCE) {
            some.iter().for_each(|budget| budget.update(|_, _| ()));
            tokio::task::yield_now().await;
        }
    }
}
