//! Runs after each change to a budget: it records the change, issues the permits that are due, and
//! sets the timer.

use std::sync::Arc;

use rand::Rng;
use tokio::time::sleep_until;

use super::{Budget, State, Waiter};
use crate::politeness::{HostState, Seconds, Step};
use crate::scheduler::effects::{Allowance, Causes};

impl Budget {
    pub(in crate::scheduler) fn dispatch(self: &Arc<Self>, state: &mut State, now: Seconds) {
        self.record_changes(state, now);
        let wake_at = match self
            .context
            .sinks
            .fleet
            .as_ref()
            .filter(|_| state.election.is_some())
        {
            Some(fleet) => self.admit_with_fleet(fleet, state, now),
            None => admit_all(&mut state.host, now, &mut state.random),
        };
        state
            .queue_logs
            .update(self.kind, &state.host, &mut state.books, now);
        let Some(wake_at) = wake_at else { return };
        if state.wake_at.is_some_and(|armed| armed <= wake_at) {
            return;
        }
        state.wake_at = Some(wake_at);
        if std::mem::replace(&mut state.has_timer, true) {
            self.wake_sooner.notify_one();
        } else {
            tokio::spawn(self.clone().run_timer());
        }
    }

    /// Call when a wait is cut short. Its timer would otherwise keep the budget in memory until the
    /// old end.
    pub(in crate::scheduler) fn cancel_timer(&self, state: &mut State) {
        state.wake_at = None;
        self.wake_sooner.notify_one();
    }

    async fn run_timer(self: Arc<Self>) {
        while let Some(moment) = self.run_what_is_due() {
            tokio::select! {
                biased;
                () = sleep_until(self.context.clock.instant_of(moment)) => {}
                () = self.wake_sooner.notified() => {}
            }
        }
    }

    /// Returns when to run again.
    fn run_what_is_due(self: &Arc<Self>) -> Option<Seconds> {
        let mut state = self.lock();
        let now = self.now();
        if state.wake_at.take_if(|moment| *moment <= now).is_some() {
            self.dispatch(&mut state, now);
        }
        state.has_timer = state.wake_at.is_some();
        state.wake_at
    }

    /// Logs and saves what has changed, and tells the fleet.
    pub(in crate::scheduler) fn record_changes(&self, state: &mut State, now: Seconds) {
        let State { host, books, .. } = state;
        books.open_new(&self.key, host, &self.context, now);
        let mut has_changed = false;
        for book in books.iter_mut() {
            Causes::note_leaders_answer(
                &mut book.causes,
                &book.name,
                || Allowance::of(host, &book.lane),
                now,
            );
            let stopped_by = book.stopped_by(host, now);
            book.log
                .record(&self.key, self.kind, host, &book.lane, stopped_by, now);
            if let Some(record) = book.sync.changes(host, &book.lane, now, || {
                self.context.environment.unix_now()
            }) {
                self.context.sinks.note(&book.name, record);
                has_changed = true;
            }
        }
        if has_changed {
            self.refuse_waiters(host, now);
        }
        // Last, so that other instances know that a quota is spent before they send it a request.
        if host.take_layout_change() {
            self.follow_layout(state);
            self.save_layout(state);
        }
        state.host.follow_dear_sections(now);
        if state.host.take_moves() {
            state.queue_logs.follow_moves(&state.host);
        }
    }

    /// Refuses the queued requests that will not wait for a pause or a block to end.
    pub(in crate::scheduler) fn refuse_waiters(&self, host: &mut HostState<Waiter>, now: Seconds) {
        let stopped = host
            .queues
            .iter()
            .filter_map(|queue| Some((queue.draw.clone(), host.longest_stop(&queue.draw, now)?)));
        for (draw, stop) in stopped.collect::<Vec<_>>() {
            for (position, waiter, request) in host
                .queues
                .take_where(|waiter, _, own| *own == draw && waiter.cannot_outlast(&stop, now))
            {
                let forecast = host.forecast(&request, Some(position.as_newest()), now);
                _ = waiter.grant.send(Err(self.named(forecast).refusal()));
            }
        }
    }
}

/// Issues every permit that is due, and returns when the next may be.
pub(in crate::scheduler) fn admit_all(
    host: &mut HostState<Waiter>,
    now: Seconds,
    random: &mut impl Rng,
) -> Option<Seconds> {
    loop {
        match host.poll(now, random) {
            Step::Admit(waiter, permit) => {
                if let Err(Ok(permit)) = waiter.grant.send(Ok(permit)) {
                    host.release(permit);
                }
            }
            Step::WakeAt(moment) => return Some(moment),
            Step::Idle => return None,
        }
    }
}
