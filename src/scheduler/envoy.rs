//! Brings what comes from the fleet to the budgets that it concerns.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::Scheduler;
use crate::fleet::protocol::{FleetCommand, Message};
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
                Incoming::Members { is_new_epoch } => {
                    if is_new_epoch {
                        self.sinks.store.stops().into_iter().for_each(|(name, record)| fleet.republish(&name, record));
                    }
                    self.wake_all().await;
                }
                Incoming::Message { budget: name, from, message } => {
                    let answer = match (find(&name), message) {
                        (Some(budget), message) => budget.read_message(from, message),
                        (None, Message::Report(_)) => Some(Message::Resigned),
                        (None, _) => None,
                    };
                    answer.into_iter().for_each(|message| {
                        fleet.dispatch(&name, FleetCommand::Message(from, message), Record::default)
                    });
                }
                Incoming::Entry { budget: name, record, term, shares } => {
                    // Noted first, so that a budget which is made meanwhile finds it.
                    let news = if record == Record::default() { record } else { self.sinks.store.note(&name, record) };
                    find(&name).into_iter().for_each(|budget| budget.read_entry(news, term, shares.clone()));
                }
                Incoming::Foreign { budget: name } => {
                    find(&name).into_iter().for_each(|budget| budget.yield_to_newer_format())
                }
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
