//! Drives one gate with real time: one short lock, and one timer while anything is due.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::clock::{Clock, duration};
use super::journal::Journal;
use super::permit::Permit;
use super::records::{Learned, Record, SavedPause, unix_now};
use super::store::Store;
use crate::failure::{Failure, Reason};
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
    /// The end of the pause, and the lesson, that the store was last given.
    noted: (Option<Seconds>, Option<Lesson>),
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
    pub constraint: Constraint,
    pub limits: Limits,
    pub lesson: Lesson,
}

impl Budget {
    pub fn new(key: BudgetKey, limits: Limits, clock: Clock, store: Arc<Store>) -> Self {
        let mut gate = Gate::new(limits, clock.now());
        if let Some(learned) = store.get(key.as_str()).and_then(|record| record.learned) {
            gate.recall(learned.limits, unix_now() - learned.at, clock.now());
        }
        let noted = (None, gate.lesson());
        let state =
            State { gate, wake_at: None, has_timer: false, journal: Journal::default(), noted, is_closed: false };
        let budget = Self { key, clock, store, state: Mutex::new(state), wake_sooner: Notify::new() };
        budget.take_up_pause_of(budget.key.as_str());
        budget
    }

    /// A host's saved pause holds even if the settings have since put it in a shared budget.
    pub(super) fn take_up_pause_of(&self, name: &str) {
        if let Some(pause) = self.store.get(name).and_then(|record| record.pause) {
            self.state.lock().gate.impose_pause(pause.cause, pause.left(unix_now()), self.clock.now());
        }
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
            None => Err(self.read(|gate, now| self.come_back_later(gate, terms.place, now))),
        }
    }

    fn join(self: &Arc<Self>, terms: &Terms) -> Result<Waiting<'_>, Failure> {
        let (state, now) = (&mut *self.state.lock(), self.clock.now());
        let gate = &mut state.gate;
        if state.is_closed {
            return Err(Failure::shutting_down());
        }
        if gate.queue.len() >= terms.max_queue as usize {
            let message = format!(
                "The queue for {} is full; send fewer requests at once, or raise `max_queue`.",
                self.key.as_str()
            );
            return Err(Failure::new(Reason::QueueFull, message).retry_after(duration(gate.expected_wait(0, now))));
        }
        let gives_up_at = if terms.fail_fast { self.clock.reading_at(terms.deadline).max(now) } else { f64::INFINITY };
        if terms.fail_fast && now + gate.expected_wait(gate.queue.ahead_of(terms.place), now) > gives_up_at {
            return Err(self.come_back_later(gate, terms.place, now));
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
            rate: gate.rate(),
            window: gate.window(),
            in_flight: gate.in_flight(),
            queued: gate.queue.len(),
            pause: gate.pause(now),
            constraint: gate.constraint(now),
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
        !self.wait_for_a_turn().is_zero() || self.read(|gate, _| gate.in_flight() > 0)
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

    /// Logs and saves what has changed, and refuses the `fail_fast` requests that a new pause outlasts.
    fn follow_changes(&self, state: &mut State, now: Seconds) {
        let gate = &mut state.gate;
        state.journal.follow(self.key.as_str(), gate, now);
        let (pause, lesson) = (gate.pause(now), gate.lesson());
        let has_new_pause = pause.is_some() && state.noted.0 != Some(gate.paused_until());
        let has_new_lesson = state.noted.1 != lesson;
        if !has_new_pause && !has_new_lesson {
            return;
        }
        state.noted = (Some(gate.paused_until()), lesson);
        let at = unix_now();
        let record = Record {
            pause: pause.map(|(cause, seconds)| SavedPause { cause, at, until: at + seconds }),
            learned: has_new_lesson.then(|| Learned { at, limits: lesson.unwrap_or_default() }),
        };
        self.store.note(self.key.as_str(), record);
        let Some((_, seconds)) = pause else { return };
        for waiter in gate.queue.remove_where(|waiter| waiter.gives_up_at < now + seconds) {
            _ = waiter.grant.send(Err(self.paused(seconds)));
        }
    }

    fn come_back_later(&self, gate: &Gate<Waiter>, place: Place, now: Seconds) -> Failure {
        if let Some((_, seconds)) = gate.pause(now) {
            return self.paused(seconds);
        }
        let message = format!(
            "The queue for {} is longer than `max_wait` allows; try again later, or send fewer requests at once.",
            self.key.as_str()
        );
        let wait = gate.expected_wait(gate.queue.ahead_of(place.as_newest()), now);
        Failure::new(Reason::QueueTimeout, message).retry_after(duration(wait))
    }

    fn paused(&self, seconds: Seconds) -> Failure {
        let message = format!("{} is paused for another {:.0} s; try again then.", self.key.as_str(), seconds.ceil());
        Failure::new(Reason::Paused, message).retry_after(duration(seconds))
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
