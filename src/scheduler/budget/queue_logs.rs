//! Notes what holds each of a host's queues, so that a request's wait can be split by its causes.

use std::sync::Arc;

use super::Waiter;
use super::books::Books;
use crate::history::{HeldBy, QueueLog, Span};
use crate::politeness::routes::BudgetKind;
use crate::politeness::{Constraint, Hold, HostState, Seconds};

/// By the id of the queue.
#[derive(Default)]
pub struct QueueLogs(Vec<(u64, Arc<QueueLog>)>);

impl QueueLogs {
    pub fn of(&mut self, queue: u64) -> Arc<QueueLog> {
        if let Some((_, log)) = self.0.iter().find(|(id, _)| *id == queue) {
            return log.clone();
        }
        let log = Arc::<QueueLog>::default();
        self.0.push((queue, log.clone()));
        log
    }

    /// Call when requests have been moved to other queues.
    pub fn follow_moves(&mut self, host: &HostState<Waiter>) {
        for queue in host.queues.iter() {
            for wait in queue.waiters().filter_map(|waiter| waiter.wait.as_ref()) {
                wait.follow(self.of(queue.id));
            }
        }
    }

    pub fn update(
        &mut self,
        kind: BudgetKind,
        host: &HostState<Waiter>,
        books: &mut Books,
        now: Seconds,
    ) {
        self.0.retain(|(id, log)| {
            let queue = host.queues.iter().find(|queue| queue.id == *id);
            let span = queue.map(|queue| {
                let cause = queue
                    .hold
                    .as_ref()
                    .map_or(HeldBy::Queue, |hold| cause(hold, kind, host));
                let book = books.of(queue.held_in());
                let caused_by = book.stopped_by(host, now).filter(|_| cause.is_a_stop());
                Span {
                    cause,
                    seconds: 0.0,
                    budget: Some(book.name.clone()),
                    caused_by,
                }
            });
            log.note(span);
            queue.is_some()
        });
    }
}

fn cause(hold: &Hold, kind: BudgetKind, host: &HostState<Waiter>) -> HeldBy {
    let is_learned =
        hold.lane.is_learned() || matches!(kind, BudgetKind::Group | BudgetKind::Server);
    match hold.by {
        Constraint::None => HeldBy::Queue,
        // The ceilings of a learned budget are not the user's to raise.
        ceiling if ceiling.is_a_ceiling() && is_learned => HeldBy::Queue,
        Constraint::LearnedRate | Constraint::Window
            if host.lanes[&hold.lane].learned().is_none() =>
        {
            HeldBy::SlowStart
        }
        constraint => HeldBy::Budget(constraint),
    }
}
