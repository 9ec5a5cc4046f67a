//! Splits a wait by what caused it. A budget adds up the time that each cause holds its queue, and a request's wait is
//! the difference between two readings, so no change of cause has to visit the requests that wait.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{HeldBy, RequestId};

/// Seconds for each cause, the most recent cause first.
type Reading = Vec<(HeldBy, f64)>;

pub struct QueueLog {
    pub budget: Arc<str>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    past: Reading,
    current: Option<(HeldBy, Instant)>,
    stopped_by: Option<RequestId>,
}

/// The part of a wait that had one cause.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub cause: HeldBy,
    pub seconds: f64,
    pub budget: Option<Arc<str>>,
    /// The request whose response began the pause or block.
    pub caused_by: Option<RequestId>,
}

/// What explains a wait that has begun.
pub enum WaitSource {
    Known(HeldBy),
    /// The readings at its start: of its own queue, and for a sub-budget of its host's.
    Queue(Vec<(Arc<QueueLog>, Reading)>),
}

impl QueueLog {
    pub fn new(budget: Arc<str>) -> Self {
        Self { budget, state: Mutex::default() }
    }

    /// `cause` is `None` while nothing waits.
    pub fn note(&self, cause: Option<HeldBy>, stopped_by: Option<RequestId>) {
        let state = &mut *self.state.lock();
        if cause.is_some_and(HeldBy::is_a_stop) {
            state.stopped_by = stopped_by;
        }
        if cause != state.current.map(|(current, _)| current) {
            let now = Instant::now();
            add_current(&mut state.past, state.current, now);
            state.current = cause.map(|cause| (cause, now));
        }
    }

    fn read(&self) -> (Reading, Option<RequestId>) {
        let state = self.state.lock();
        let mut reading = state.past.clone();
        add_current(&mut reading, state.current, Instant::now());
        (reading, state.stopped_by)
    }

    fn spans_since(&self, start: &Reading) -> Vec<Span> {
        let (reading, stopped_by) = self.read();
        let span = |(cause, total): (HeldBy, f64)| Span {
            cause,
            seconds: total - start.iter().find(|(known, _)| *known == cause).map_or(0.0, |(_, seconds)| *seconds),
            budget: Some(self.budget.clone()),
            caused_by: stopped_by.filter(|_| cause.is_a_stop()),
        };
        reading.into_iter().map(span).filter(|span| span.seconds > 0.0).collect()
    }
}

fn add_current(reading: &mut Reading, current: Option<(HeldBy, Instant)>, now: Instant) {
    let Some((cause, since)) = current else { return };
    let earlier = reading.iter().position(|(known, _)| *known == cause).map_or(0.0, |at| reading.remove(at).1);
    reading.insert(0, (cause, earlier + (now - since).as_secs_f64()));
}

impl WaitSource {
    pub fn queue(own: Arc<QueueLog>, hosts: Option<Arc<QueueLog>>) -> Self {
        Self::Queue([own].into_iter().chain(hosts).map(|log| (log.clone(), log.read().0)).collect())
    }

    /// Splits a wait that has lasted `seconds`. The most recent cause comes first.
    pub fn spans(&self, seconds: f64) -> Vec<Span> {
        let logs = match self {
            &Self::Known(cause) => return vec![Span { cause, seconds, budget: None, caused_by: None }],
            Self::Queue(logs) => logs,
        };
        let mut logs = logs.iter().map(|(log, start)| log.spans_since(start));
        let mut own = logs.next().unwrap_or_default();
        let mut hosts = logs.next().unwrap_or_default();
        // Time behind a request that waited for the host is put down to what held the host.
        let held = hosts.iter().map(|span| span.seconds).sum::<f64>();
        if let Some(at) = own.iter().position(|span| span.cause == HeldBy::Queue).filter(|_| held > 0.0) {
            for span in &mut hosts {
                span.seconds *= own[at].seconds / held;
            }
            own.splice(at..=at, hosts);
        }
        own
    }
}
