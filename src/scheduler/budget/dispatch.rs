//! Runs after each change to a budget: it records the change, issues the permits that are due, and sets the timer.

use std::sync::Arc;

use rand::Rng;
use tokio::time::sleep_until;

use super::{Budget, State, Waiter};
use crate::history::{HeldBy, QueueLog};
use crate::politeness::routes::BudgetKind;
use crate::politeness::{Constraint, Limiter, Limits, Seconds, Step};
use crate::scheduler::effects::Causes;
use crate::scheduler::refusals;

impl Budget {
    pub(in crate::scheduler) fn dispatch(self: &Arc<Self>, state: &mut State, now: Seconds) {
        self.record_changes(state, now);
        let wake_at = match self.sinks.fleet.as_ref().filter(|_| state.election.is_some()) {
            Some(fleet) => self.admit_with_fleet(fleet, state, now),
            None => admit_all(&mut state.limiter, now, &mut state.random),
        };
        self.note_queue(state, now);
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

    pub(super) fn queue_log(&self) -> Arc<QueueLog> {
        let state = &mut *self.lock();
        let log = state.queue_log.get_or_insert_with(|| Arc::new(QueueLog::new(self.key.as_str().into()))).clone();
        self.note_queue(state, self.clock.now());
        log
    }

    fn note_queue(&self, state: &State, now: Seconds) {
        let State { limiter, queue_log: Some(log), .. } = state else { return };
        let cause = || match limiter.constraint(now) {
            stop @ (Constraint::Paused(_) | Constraint::Blocked) => HeldBy::Budget(stop),
            _ if limiter.is_transit_full() => HeldBy::Queue,
            Constraint::None => HeldBy::Queue,
            // The ceilings of a learned budget are not the user's to raise.
            Constraint::MaxRate | Constraint::MaxConcurrency | Constraint::Fixed
                if self.kind != BudgetKind::Host && !self.kind.is_from_a_rule() =>
            {
                HeldBy::Queue
            }
            Constraint::LearnedRate | Constraint::Window if limiter.learned().is_none() => HeldBy::SlowStart,
            constraint => HeldBy::Budget(constraint),
        };
        log.note((!limiter.queue.is_empty()).then(cause), state.stopped_by(now));
    }

    /// Call when a wait is cut short. Its timer would otherwise keep the budget in memory until the old end.
    pub(in crate::scheduler) fn cancel_timer(&self, state: &mut State) {
        state.wake_at = None;
        self.wake_sooner.notify_one();
    }

    async fn run_timer(self: Arc<Self>) {
        loop {
            let moment = {
                let (state, now) = (&mut *self.lock(), self.clock.now());
                if state.wake_at.take_if(|moment| *moment <= now).is_some() {
                    self.dispatch(state, now);
                }
                state.has_timer = state.wake_at.is_some();
                let Some(moment) = state.wake_at else { return };
                moment
            };
            tokio::select! {
                biased;
                () = sleep_until(self.clock.instant_of(moment)) => {}
                () = self.wake_sooner.notified() => {}
            }
        }
    }

    pub(in crate::scheduler) fn record_changes(&self, state: &mut State, now: Seconds) {
        Causes::note_leaders_answer(&mut state.causes, self.key.as_str(), &state.limiter, now);
        state.log.record((&self.key, self.kind), &state.limiter, state.stopped_by(now), now);
        if let Some(record) = state.sync.changes(&state.limiter, now, || self.environment.unix_now()) {
            self.sinks.note(self.key.as_str(), record);
            self.refuse_waiters(&mut state.limiter, now);
        }
    }

    /// A block refuses every queued request. A pause refuses the `fail_fast` requests whose deadline it passes.
    pub(in crate::scheduler) fn refuse_waiters(&self, limiter: &mut Limiter<Waiter>, now: Seconds) {
        let name = self.key.as_str();
        let (failure, end) = match refusals::blocked(name, limiter, now) {
            Some(failure) => (Some(failure), None),
            None => (refusals::paused(name, limiter, now), limiter.pause(now).map(|(_, seconds)| now + seconds)),
        };
        let Some(failure) = failure else { return };
        let leaves =
            |waiter: &Waiter, limits: &Limits| end.map_or(limits.cooldown.is_some(), |end| waiter.fail_fast_at < end);
        limiter.queue.remove_where(leaves).into_iter().for_each(|waiter| _ = waiter.grant.send(Err(failure.clone())));
    }
}

/// Issues every permit that is due, and returns when the next may be.
pub(in crate::scheduler) fn admit_all(
    limiter: &mut Limiter<Waiter>,
    now: Seconds,
    random: &mut impl Rng,
) -> Option<Seconds> {
    loop {
        match limiter.step(now, random) {
            Step::Admit(waiter, permit) => {
                if let Err(Ok(permit)) = waiter.grant.send(Ok(permit)) {
                    limiter.release(permit);
                }
            }
            Step::WakeAt(moment) => return Some(moment),
            Step::Idle => return None,
        }
    }
}
