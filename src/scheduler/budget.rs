//! Drives one gate with real time: one short lock, and one timer while anything is due.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::clock::{Clock, duration};
use super::journal::Journal;
use super::permit::Permit;
use super::records::{Record, Stop, unix_now};
use super::refusals;
use super::scribe::Scribe;
use super::store::Store;
use crate::failure::Failure;
use crate::politeness::{Cause, Constraint, Gate, Lesson, Limits, Place, Seconds, Step, Ticket};
use crate::settings::BudgetKey;

/// One request's terms for waiting.
#[derive(Clone, Copy)]
pub struct Terms {
    pub place: Place,
    pub limits: Limits,
    pub max_queue: u32,
    pub deadline: Instant,
    pub fail_fast: bool,
}

pub struct Budget {
    pub key: BudgetKey,
    pub(super) clock: Clock,
    store: Arc<Store>,
    state: Mutex<State>,
    wake_sooner: Notify,
}

struct State {
    gate: Gate<Waiter>,
    wake_at: Option<Seconds>,
    has_timer: bool,
    journal: Journal,
    scribe: Scribe,
    is_closed: bool,
}

pub struct Waiter {
    grant: oneshot::Sender<Result<Ticket, Failure>>,
    /// With `fail_fast`, the moment after which the request would rather be refused now.
    gives_up_at: Seconds,
}

/// A budget as it stands.
pub struct Status {
    pub rate: f64,
    pub window: u32,
    pub in_flight: u32,
    pub queued: usize,
    pub pause: Option<(Cause, Seconds)>,
    /// Seconds until a probe may go, if the host is blocked.
    pub blocked: Option<Seconds>,
    pub constraint: Constraint,
    pub last_constraint: Constraint,
    pub limits: Limits,
    pub lesson: Lesson,
}

impl Status {
    /// What is left of a pause, or of a block's cool-down.
    pub fn stopped_for(&self) -> Seconds {
        self.pause.map_or(0.0, |(_, seconds)| seconds).max(self.blocked.unwrap_or(0.0))
    }
}

impl Budget {
    pub fn new(key: BudgetKey, limits: Limits, clock: Clock, store: Arc<Store>) -> Self {
        let (gate, journal, scribe) = (Gate::new(limits, clock.now()), Journal::default(), Scribe::default());
        let state = State { gate, wake_at: None, has_timer: false, journal, scribe, is_closed: false };
        let budget = Self { key, clock, store, state: Mutex::new(state), wake_sooner: Notify::new() };
        budget.restore(budget.key.as_str());
        budget
    }

    /// Takes up what was saved under `name`. A host's pause holds even if it has since been put in a shared budget.
    pub(super) fn restore(&self, name: &str) {
        if let Some(record) = self.store.get(name) {
            let State { gate, scribe, .. } = &mut *self.state.lock();
            scribe.restore(gate, record, self.clock.now());
        }
    }

    /// An operator's pause, which replaces any earlier one.
    pub fn pause(self: &Arc<Self>, span: Duration) {
        let (at, seconds) = (unix_now(), span.as_secs_f64());
        self.store.note(
            self.key.as_str(),
            Record { brake: Some(Stop { at, until: at + seconds, trips: 1 }), ..Record::default() },
        );
        self.update(|gate, now| gate.brake(now + seconds));
        self.turn_away_outlasted(&mut self.state.lock().gate, self.clock.now());
    }

    /// Lifts an operator's pause and a block, under `host`'s own name too. A wait that the site asked for stands.
    pub fn resume(self: &Arc<Self>, host: &str) {
        let lifted = Some(Stop { at: unix_now(), until: unix_now(), trips: 0 });
        [self.key.as_str(), host]
            .into_iter()
            .for_each(|name| self.store.note(name, Record { brake: lifted, block: lifted, ..Record::default() }));
        self.state.lock().wake_at = None;
        self.wake_sooner.notify_one();
        self.update(|gate, now| {
            gate.brake(f64::NEG_INFINITY);
            gate.breaker.set(None, now);
        });
    }

    /// A page from the cache is a good one too, so the forbidden ones around it make no run.
    pub fn note_cached_page(&self) {
        self.state.lock().gate.breaker.end_run();
    }

    /// When a block last began or ended.
    pub fn breaker_changed_at(&self) -> Instant {
        self.clock.instant_of(self.read(|gate, _| gate.breaker.changed_at))
    }

    /// Why a request at `place` would get no turn now.
    pub fn refusal(&self, place: Place) -> Failure {
        self.read(|gate, now| refusals::come_back_later(self.key.as_str(), gate, place, now))
    }

    /// Waits for a permit. Dropping the future leaves the queue.
    pub async fn acquire(self: &Arc<Self>, terms: &Terms) -> Result<Permit, Failure> {
        let mut waiting = self.join(terms)?;
        let outcome = match waiting.grant.try_recv() {
            Ok(outcome) => Some(outcome),
            Err(_) if terms.deadline <= Instant::now() => None,
            Err(_) => timeout_at(terms.deadline, &mut waiting.grant).await.ok().and_then(Result::ok),
        };
        waiting.is_settled = outcome.is_some();
        drop(waiting);
        match outcome {
            Some(granted) => Ok(Permit::new(self.clone(), granted?)),
            None => Err(self.refusal(terms.place)),
        }
    }

    fn join(self: &Arc<Self>, terms: &Terms) -> Result<Waiting<'_>, Failure> {
        let (state, now) = (&mut *self.state.lock(), self.clock.now());
        let gate = &mut state.gate;
        if state.is_closed {
            return Err(Failure::shutting_down());
        }
        if gate.queue.len() >= terms.max_queue as usize {
            return Err(refusals::queue_full(self.key.as_str(), gate, now));
        }
        if let Some(failure) =
            refusals::blocked(self.key.as_str(), gate, now).filter(|_| terms.limits.cooldown.is_some())
        {
            return Err(failure);
        }
        let gives_up_at = if terms.fail_fast { self.clock.reading_at(terms.deadline).max(now) } else { f64::INFINITY };
        if terms.fail_fast && now + gate.expected_wait(gate.queue.ahead_of(terms.place), now) > gives_up_at {
            return Err(refusals::come_back_later(self.key.as_str(), gate, terms.place, now));
        }
        let (sender, grant) = oneshot::channel();
        gate.enqueue(terms.place, Waiter { grant: sender, gives_up_at }, terms.limits, now);
        self.dispatch(state, now);
        Ok(Waiting { budget: self, place: terms.place, grant, is_settled: false })
    }

    /// Changes the gate, then does whatever has become due.
    pub(super) fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut Gate<Waiter>, Seconds) -> T) -> T {
        let (state, now) = (&mut *self.state.lock(), self.clock.now());
        let result = change(&mut state.gate, now);
        self.dispatch(state, now);
        result
    }

    pub(super) fn read<T>(&self, look: impl FnOnce(&Gate<Waiter>, Seconds) -> T) -> T {
        look(&self.state.lock().gate, self.clock.now())
    }

    pub fn spend_retry(self: &Arc<Self>) -> bool {
        self.update(|gate, now| gate.spend_retry(now))
    }

    pub fn status(&self) -> Status {
        self.read(|gate, now| Status {
            rate: gate.allowed_rate(),
            window: gate.window(),
            in_flight: gate.in_flight(),
            queued: gate.queue.len(),
            pause: gate.pause(now),
            blocked: gate.block().map(|block| (block.until - now).max(0.0)),
            constraint: gate.constraint(now),
            last_constraint: gate.last_constraint(),
            limits: gate.limits(),
            lesson: gate.lesson().unwrap_or_default(),
        })
    }

    /// How long a request that came now would wait, if nothing were queued.
    pub fn wait_for_a_turn(&self) -> Duration {
        duration(self.read(|gate, now| gate.expected_wait(0, now)))
    }

    /// Whether forgetting this budget would let a request go too soon.
    pub(super) fn owes_a_wait(&self) -> bool {
        !self.wait_for_a_turn().is_zero()
            || self.read(|gate, now| gate.in_flight() > 0 || gate.block().is_some_and(|block| now < block.until))
    }

    /// Refuses everything that waits, now and from now on.
    pub(super) fn close(&self) {
        let state = &mut *self.state.lock();
        state.is_closed = true;
        while let Some(waiter) = state.gate.queue.pop() {
            _ = waiter.grant.send(Err(Failure::shutting_down()));
        }
    }

    fn dispatch(self: &Arc<Self>, state: &mut State, now: Seconds) {
        self.follow_changes(state, now);
        let wake_at = loop {
            match state.gate.step(now, &mut rand::rng()) {
                Step::Admit(waiter, ticket) => {
                    if let Err(Ok(ticket)) = waiter.grant.send(Ok(ticket)) {
                        state.gate.release(ticket);
                    }
                }
                Step::WakeAt(moment) => break moment,
                Step::Rest => return,
            }
        };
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

    async fn run_timer(self: Arc<Self>) {
        loop {
            let moment = {
                let (state, now) = (&mut *self.state.lock(), self.clock.now());
                if state.wake_at.take_if(|moment| *moment <= now).is_some() {
                    self.dispatch(state, now);
                }
                state.has_timer = state.wake_at.is_some();
                let Some(moment) = state.wake_at else { return };
                moment
            };
            tokio::select! {
                () = sleep_until(self.clock.instant_of(moment)) => {}
                () = self.wake_sooner.notified() => {}
            }
        }
    }

    fn follow_changes(&self, state: &mut State, now: Seconds) {
        state.journal.follow(self.key.as_str(), &state.gate, now);
        if let Some(record) = state.scribe.news(&state.gate, now) {
            self.store.note(self.key.as_str(), record);
            self.turn_away_outlasted(&mut state.gate, now);
        }
    }

    /// A block answers all that wait, and a pause the `fail_fast` requests that it outlasts.
    fn turn_away_outlasted(&self, gate: &mut Gate<Waiter>, now: Seconds) {
        let name = self.key.as_str();
        let (failure, end) =
            match (refusals::blocked(name, gate, now), refusals::paused(name, gate, now).zip(gate.pause(now))) {
                (Some(failure), _) => (failure, None),
                (None, Some((failure, (_, seconds)))) => (failure, Some(now + seconds)),
                (None, None) => return,
            };
        let leaves =
            |waiter: &Waiter, limits: &Limits| end.map_or(limits.cooldown.is_some(), |end| waiter.gives_up_at < end);
        gate.queue.remove_where(leaves).into_iter().for_each(|waiter| _ = waiter.grant.send(Err(failure.clone())));
    }
}

/// A place in the queue, given up on drop.
struct Waiting<'a> {
    budget: &'a Arc<Budget>,
    place: Place,
    grant: oneshot::Receiver<Result<Ticket, Failure>>,
    is_settled: bool,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if self.is_settled {
            return;
        }
        // Tickets are sent under the lock, so the request is either still queued or holds its ticket.
        self.budget.update(|gate, _| {
            if gate.queue.remove(self.place).is_none()
                && let Ok(Ok(ticket)) = self.grant.try_recv()
            {
                gate.release(ticket);
            }
        });
    }
}
