//! Drives one gate with real time: one short lock, and one timer while anything is due.

mod dispatch;
mod membership;
mod permit;
mod slot;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

pub use permit::Permit;
use slot::Slot;

use super::clock::{Clock, duration};
use super::refusals;
use super::sinks::Outside;
use super::state_sync::Scribe;
use super::transition_log::Journal;
use crate::error::Failure;
use crate::fleet::protocol::Seat;
use crate::politeness::{Cause, Clearance, Constraint, Gate, Lesson, Limits, Place, Seconds, Ticket};
use crate::settings::BudgetKey;
use crate::state::record::{Record, Stop, unix_now};

/// In a fleet even a request that may go at once has to ask, so `max_wait` is never less than this.
const ASKING_TIME: Duration = Duration::from_millis(300);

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
    outside: Arc<Outside>,
    slot: Mutex<Slot>,
    wake_sooner: Notify,
}

struct State {
    gate: Gate<Waiter>,
    seat: Option<Box<Seat>>,
    wake_at: Option<Seconds>,
    has_timer: bool,
    journal: Journal,
    scribe: Scribe,
    is_closed: bool,
}

impl State {
    fn new(key: &BudgetKey, limits: Limits, outside: &Outside, now: Seconds) -> Self {
        let seat = outside.fleet.as_ref().map(|fleet| Box::new(Seat::new(fleet.division(key.as_str()))));
        let gate = if seat.is_some() { Gate::new(limits, now).in_a_fleet() } else { Gate::new(limits, now) };
        let (journal, scribe) = (Journal::default(), Scribe::default());
        Self { gate, seat, wake_at: None, has_timer: false, journal, scribe, is_closed: false }
    }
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
    pub fn new(key: BudgetKey, limits: Limits, clock: Clock, outside: Arc<Outside>) -> Self {
        let slot = Mutex::new(Slot::Awake(Box::new(State::new(&key, limits, &outside, clock.now()))));
        let budget = Self { key, clock, outside, slot, wake_sooner: Notify::new() };
        budget.restore(budget.key.as_str());
        budget
    }

    /// Takes up what was saved under `name`. A host's pause holds even if it has since been put in a shared budget.
    pub(super) fn restore(&self, name: &str) {
        if let Some(record) = self.outside.store.get(name) {
            let State { gate, scribe, .. } = &mut *self.lock();
            scribe.restore(gate, record, self.clock.now());
        }
    }

    /// An operator's pause, which replaces any earlier one.
    pub fn pause(self: &Arc<Self>, span: Duration) {
        let (at, seconds) = (unix_now(), span.as_secs_f64());
        self.outside.note(
            self.key.as_str(),
            Record { brake: Some(Stop { at, until: at + seconds, trips: 1 }), ..Record::default() },
        );
        self.update(|gate, now| gate.brake(now + seconds));
        self.turn_away_outlasted(&mut self.lock().gate, self.clock.now());
    }

    /// Lifts an operator's pause and a block, under `host`'s own name too. A wait that the site asked for stands.
    pub fn resume(self: &Arc<Self>, host: &str) {
        let lifted = Some(Stop { at: unix_now(), until: unix_now(), trips: 0 });
        [self.key.as_str(), host]
            .into_iter()
            .for_each(|name| self.outside.note(name, Record { brake: lifted, block: lifted, ..Record::default() }));
        self.disarm(&mut self.lock());
        self.update(|gate, now| {
            gate.brake(f64::NEG_INFINITY);
            gate.breaker.set(None, now);
        });
    }

    /// A page from the cache is a good one too, so the forbidden ones around it make no run.
    pub fn note_cached_page(&self) {
        self.lock().gate.breaker.end_run();
    }

    /// When a block last began or ended.
    pub fn breaker_changed_at(&self) -> Instant {
        self.clock.instant_of(self.read(|gate, _| gate.breaker.changed_at))
    }

    /// Why a request at `place` would get no turn now.
    pub fn refusal(&self, place: Place) -> Failure {
        self.read(|gate, now| refusals::come_back_later(self.key.as_str(), gate, place, now))
    }

    /// A permit for a request that has nothing to wait for.
    pub fn acquire_at_once(self: &Arc<Self>, limits: Limits) -> Option<Permit> {
        let state = &mut *self.lock();
        let ticket =
            (!state.is_closed).then(|| state.gate.admit_at_once(limits, self.clock.now(), &mut rand::rng()))??;
        Some(Permit::new(self.clone(), ticket))
    }

    /// A write lets no other request go, so only a fleet need hear of it at once.
    pub(super) fn clear(self: &Arc<Self>, ticket: &mut Ticket) -> Clearance {
        match self.outside.fleet {
            Some(_) => self.update(|gate, now| gate.clear(ticket, now)),
            None => self.lock().gate.clear(ticket, self.clock.now()),
        }
    }

    /// Waits for a permit. Dropping the future leaves the queue.
    pub async fn acquire(self: &Arc<Self>, terms: &Terms) -> Result<Permit, Failure> {
        let mut waiting = self.join(terms)?;
        let outcome = match waiting.grant.try_recv() {
            Ok(outcome) => Some(outcome),
            Err(_) => match self.deadline(terms) {
                deadline if deadline <= Instant::now() => None,
                deadline => timeout_at(deadline, &mut waiting.grant).await.ok().and_then(Result::ok),
            },
        };
        waiting.is_settled = outcome.is_some();
        drop(waiting);
        match outcome {
            Some(granted) => Ok(Permit::new(self.clone(), granted?)),
            None => Err(self.refusal(terms.place)),
        }
    }

    fn deadline(&self, terms: &Terms) -> Instant {
        let must_ask = self.outside.fleet.is_some() && self.wait_for_a_turn().is_zero();
        if must_ask { terms.deadline.max(Instant::now() + ASKING_TIME) } else { terms.deadline }
    }

    fn join(self: &Arc<Self>, terms: &Terms) -> Result<Waiting<'_>, Failure> {
        let (state, now) = (&mut *self.lock(), self.clock.now());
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
        let (state, now) = (&mut *self.lock(), self.clock.now());
        let result = change(&mut state.gate, now);
        self.dispatch(state, now);
        result
    }

    pub(super) fn read<T>(&self, look: impl FnOnce(&Gate<Waiter>, Seconds) -> T) -> T {
        match &*self.slot.lock() {
            Slot::Awake(state) => look(&state.gate, self.clock.now()),
            Slot::Dormant(limits) => look(&Gate::new(**limits, self.clock.now()), self.clock.now()),
        }
    }

    pub fn spend_retry(self: &Arc<Self>) -> bool {
        self.update(|gate, now| gate.spend_retry(now))
    }

    pub fn status(&self) -> Status {
        self.read(|gate, now| Status {
            rate: gate.allowed().0,
            window: gate.allowed().1,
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
            || self.is_steward()
            || self.read(|gate, now| gate.in_flight() > 0 || gate.block().is_some_and(|block| now < block.until))
    }

    /// Refuses everything that waits, now and from now on.
    pub(super) fn close(&self) {
        // Nobody holds a dormant budget, and nobody can get one any more.
        let Slot::Awake(state) = &mut *self.slot.lock() else { return };
        state.is_closed = true;
        while let Some(waiter) = state.gate.queue.pop() {
            _ = waiter.grant.send(Err(Failure::shutting_down()));
        }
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
