//! Splits a wait by what caused it. A queue adds up the time that each cause holds it, and a
//! request's wait is the difference between two readings, so no change of cause has to visit the
//! requests that wait.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{HeldBy, RequestId};

/// The part of a wait that had one cause.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub cause: HeldBy,
    pub seconds: f64,
    pub budget: Option<Arc<str>>,
    /// The request whose response began the pause or block.
    pub caused_by: Option<RequestId>,
}

/// The total of each cause, the most recent cause first.
type Reading = Vec<Span>;

#[derive(Default)]
pub struct QueueLog(Mutex<Totals>);

#[derive(Default)]
struct Totals {
    past: Reading,
    current: Option<(Span, Instant)>,
}

/// One request's wait, which goes on if the request is moved to another queue.
#[derive(Default)]
pub struct QueueWait(Mutex<Stay>);

#[derive(Default)]
struct Stay {
    /// The log of its queue, and the reading when it came there.
    queue: Option<(Arc<QueueLog>, Reading)>,
    earlier: Vec<Span>,
}

/// What explains a wait that has begun.
pub enum WaitSource {
    Known(HeldBy),
    Queue(Arc<QueueWait>),
}

impl Span {
    fn is_like(&self, other: &Self) -> bool {
        self.cause == other.cause && self.budget == other.budget
    }
}

impl QueueLog {
    /// `span` says what holds the queue from now on. It is `None` once nothing waits.
    pub fn note(&self, span: Option<Span>) {
        let totals = &mut *self.0.lock();
        if span.as_ref() != totals.current.as_ref().map(|(current, _)| current) {
            let now = Instant::now();
            totals.past = totals.read(now);
            totals.current = span.map(|span| (span, now));
        }
    }

    fn read(&self) -> Reading {
        self.0.lock().read(Instant::now())
    }
}

impl Totals {
    fn read(&self, now: Instant) -> Reading {
        let mut reading = self.past.clone();
        if let Some((current, since)) = &self.current {
            let known = reading.iter().position(|known| known.is_like(current));
            let earlier = known.map_or(0.0, |index| reading.remove(index).seconds);
            reading.insert(
                0,
                Span {
                    seconds: earlier + (now - *since).as_secs_f64(),
                    ..current.clone()
                },
            );
        }
        reading
    }
}

impl QueueWait {
    pub fn follow(&self, log: Arc<QueueLog>) {
        let stay = &mut *self.0.lock();
        if stay
            .queue
            .as_ref()
            .is_none_or(|(own, _)| !Arc::ptr_eq(own, &log))
        {
            stay.earlier = stay.spans();
            let start = log.read();
            stay.queue = Some((log, start));
        }
    }
}

impl Stay {
    fn spans(&self) -> Vec<Span> {
        let Some((log, start)) = &self.queue else {
            return Vec::new();
        };
        let mut spans = log.read();
        for span in &mut spans {
            span.seconds -= start
                .iter()
                .find(|known| known.is_like(span))
                .map_or(0.0, |known| known.seconds);
        }
        spans.retain(|span| span.seconds > 0.0);
        for earlier in &self.earlier {
            match spans.iter_mut().find(|span| span.is_like(earlier)) {
                Some(span) => span.seconds += earlier.seconds,
                None => spans.push(earlier.clone()),
            }
        }
        spans
    }
}

impl WaitSource {
    /// Splits a wait that has lasted `seconds`. The most recent cause comes first.
    pub fn spans(&self, seconds: f64) -> Vec<Span> {
        match self {
            &Self::Known(cause) => vec![Span {
                cause,
                seconds,
                budget: None,
                caused_by: None,
            }],
            Self::Queue(wait) => wait.0.lock().spans(),
        }
    }
}
