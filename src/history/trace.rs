//! One request's waits, attempts and ending, written as they happen.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use http::{Method, Uri};
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use tokio::time::Instant;

use super::{Ending, LimitHeaders, RequestId, RequestOutcome, Span, WaitSource};
use crate::error::{Failure, Reason};
use crate::net::origin::Origin;
use crate::politeness::Class;
use crate::politeness::PauseCause;
use crate::signal::Kind;

/// Beyond these, attempts and waits are dropped from the middle.
const MAX_ATTEMPTS: usize = 32;
const MAX_WAITS: usize = 64;
const MAX_EFFECTS: usize = 16;
/// A wait of this length is worth showing before it ends. One under the second is only the cost of
/// asking.
const LONG_WAIT: Duration = Duration::from_secs(2);
const SHORTEST_SECONDS: f64 = 0.0005;

/// Numbers the changes that are worth showing, across all traces, so that a reader can ask for the
/// new ones.
static CHANGES: AtomicU64 = AtomicU64::new(0);

pub fn latest_change() -> u64 {
    CHANGES.load(SeqCst)
}

/// What was asked for. The path holds the query, unmasked.
#[derive(Clone)]
pub struct Target {
    pub method: Method,
    pub origin: Origin,
    pub path: Box<str>,
    pub subject: Subject,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    /// Whatever a client asks for, other than robots.txt.
    Page,
    /// A client asks for robots.txt.
    RobotsTxt,
    /// The proxy asks for itself: for robots.txt, or to refresh a stale page.
    Own,
}

impl Target {
    pub fn of_client(method: Method, origin: Origin, path: &str) -> Self {
        let subject = if path == "/robots.txt" {
            Subject::RobotsTxt
        } else {
            Subject::Page
        };
        Self {
            method,
            origin,
            path: path.into(),
            subject,
        }
    }

    /// What it holds beyond its own size. A client chooses the length of each part.
    pub fn bytes(&self) -> usize {
        self.method.as_str().len() + self.origin.host.as_str().len() + self.path.len()
    }

    pub fn own(origin: Origin, uri: &Uri) -> Self {
        Self {
            method: Method::GET,
            origin,
            path: uri.to_string().into(),
            subject: Subject::Own,
        }
    }

    /// To have no robots.txt is an answer, and no loss. Nor is one that a client did not wait for.
    pub fn is_lost_by(&self, ending: &Ending) -> bool {
        match ending.outcome {
            RequestOutcome::Ok | RequestOutcome::Refused(Reason::Denied) => false,
            RequestOutcome::NotFound | RequestOutcome::Forbidden => self.subject == Subject::Page,
            RequestOutcome::Refused(Reason::Paused | Reason::QueueTimeout) => {
                self.subject != Subject::RobotsTxt
            }
            _ => true,
        }
    }
}

pub struct Trace {
    pub id: RequestId,
    pub target: Target,
    pub began: Instant,
    steps: Mutex<Steps>,
}

#[derive(Default)]
pub struct Steps {
    pub attempts: SmallVec<[AttemptRecord; 1]>,
    /// Each with the number of the attempt that it came before.
    pub waits: Vec<(u32, Span)>,
    open_wait: Option<Box<OpenWait>>,
    /// A hash of the request's body, or 0 if it has none, or that has not been read.
    pub body: u64,
    /// A hash of the place that the site redirected it to.
    pub redirect: Option<u64>,
    /// Set if it has shown that the host's recent 403s were no answers, to what they then were.
    pub lockout: Option<RequestOutcome>,
    pub cache: Option<&'static str>,
    pub findings: SmallVec<[Finding; 3]>,
    pub ending: Option<(Ending, Instant)>,
    pub has_failed: bool,
    pub(super) change: u64,
}

struct OpenWait {
    source: WaitSource,
    began: Instant,
    was_shown: bool,
}

pub struct AttemptRecord {
    pub number: u32,
    pub began: Instant,
    pub exit: Option<Box<str>>,
    /// From `began`, which includes any connecting, to the response's head or the error.
    pub seconds: Option<f32>,
    pub response: Option<(u16, Kind)>,
    pub headers: LimitHeaders,
    pub error: Option<Box<Failure>>,
    pub effects: Vec<Effect>,
}

/// What an attempt did to a budget.
#[derive(Clone, Debug, PartialEq)]
pub struct Effect {
    pub budget: Arc<str>,
    pub change: Change,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Pause { cause: PauseCause, seconds: f64 },
    Block { seconds: f64 },
    RateCut { from: f64, to: f64 },
    ConcurrencyCut { from: u32, to: u32 },
}

/// What the proxy noticed of a request that it only observed.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    serde::Deserialize,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Finding {
    Throttled,
    Blocked,
    /// Sent before a wait that the site asked for was over.
    Early,
    /// robots.txt forbids it.
    Disallowed,
    /// The same page had been fetched before.
    Repeated,
}

impl Trace {
    pub fn new(id: RequestId, target: Target) -> Self {
        Self {
            id,
            target,
            began: Instant::now(),
            steps: Mutex::default(),
        }
    }

    pub fn steps(&self) -> MutexGuard<'_, Steps> {
        self.steps.lock()
    }

    pub fn begin_wait(&self, source: WaitSource) {
        self.steps().open_wait = Some(Box::new(OpenWait {
            source,
            began: Instant::now(),
            was_shown: false,
        }));
    }

    /// Returns the wait's spans, the most recent first.
    pub fn end_wait(&self) -> Vec<Span> {
        let steps = &mut *self.steps();
        let spans = steps.open_spans();
        let before = steps.next_attempt();
        steps.open_wait = None;
        for span in spans
            .iter()
            .rev()
            .filter(|span| span.seconds >= SHORTEST_SECONDS)
        {
            let is_same = |(at, known): &&mut (u32, Span)| {
                (*at, known.cause, &known.budget, known.caused_by)
                    == (before, span.cause, &span.budget, span.caused_by)
            };
            match steps.waits.iter_mut().find(is_same) {
                Some((_, known)) => known.seconds += span.seconds,
                None => steps.waits.push((before, span.clone())),
            }
            if steps.waits.len() > MAX_WAITS {
                steps.waits.remove(MAX_WAITS / 2);
            }
        }
        spans
    }

    pub fn begin_attempt(&self, began: Instant, exit: Option<&str>) {
        let steps = &mut *self.steps();
        let number = steps.next_attempt();
        if steps.attempts.len() >= MAX_ATTEMPTS {
            steps.attempts.remove(MAX_ATTEMPTS / 2);
        }
        steps.attempts.push(AttemptRecord {
            number,
            began,
            exit: exit.map(Box::from),
            seconds: None,
            response: None,
            headers: LimitHeaders::default(),
            error: None,
            effects: Vec::new(),
        });
    }

    pub fn note_response(&self, at: Instant, status: u16, kind: Kind, headers: LimitHeaders) {
        self.change_attempt(Class::of(kind) != Class::Page, |attempt| {
            attempt.seconds = Some((at - attempt.began).as_secs_f32());
            attempt.response = Some((status, kind));
            attempt.headers = headers;
        });
    }

    pub fn note_error(&self, at: Instant, failure: &Failure) {
        self.change_attempt(true, |attempt| {
            attempt
                .seconds
                .get_or_insert((at - attempt.began).as_secs_f32());
            attempt.error = Some(Box::new(failure.clone()));
        });
    }

    pub fn note_effect(&self, effect: Effect) {
        self.change_attempt(true, |attempt| {
            attempt
                .effects
                .extend(Some(effect).filter(|_| attempt.effects.len() < MAX_EFFECTS))
        });
    }

    fn change_attempt(&self, is_worth_showing: bool, change: impl FnOnce(&mut AttemptRecord)) {
        let steps = &mut *self.steps();
        if let Some(attempt) = steps.attempts.last_mut() {
            change(attempt);
        }
        if is_worth_showing && steps.ending.is_none() {
            steps.mark_changed();
        }
    }

    pub(super) fn end<T>(&self, ending: Ending, read: impl FnOnce(&Steps) -> T) -> T {
        let steps = &mut *self.steps();
        steps.has_failed = self.target.is_lost_by(&ending);
        steps.ending = Some((ending, Instant::now()));
        steps.mark_changed();
        read(steps)
    }

    /// The number of its latest change. A wait that has grown long counts as one now, so that no
    /// timer is needed.
    pub(super) fn poll_change(&self) -> u64 {
        let steps = &mut *self.steps();
        if let Some(wait) = steps
            .open_wait
            .as_mut()
            .filter(|wait| !wait.was_shown && wait.began.elapsed() >= LONG_WAIT)
            && steps.ending.is_none()
        {
            wait.was_shown = true;
            steps.mark_changed();
        }
        steps.change
    }
}

impl Steps {
    pub fn next_attempt(&self) -> u32 {
        self.attempts.last().map_or(1, |last| last.number + 1)
    }

    /// The wait that is going on, the most recent cause first.
    pub fn open_spans(&self) -> Vec<Span> {
        self.open_wait.as_ref().map_or(Vec::new(), |wait| {
            wait.source.spans(wait.began.elapsed().as_secs_f64())
        })
    }

    pub fn waited_seconds(&self) -> f64 {
        self.waits
            .iter()
            .map(|(_, span)| span)
            .chain(&self.open_spans())
            .fold(0.0, |sum, span| sum + span.seconds)
    }

    pub fn is_troubled(&self) -> bool {
        self.has_failed || self.attempts.len() > 1 || !self.findings.is_empty()
    }

    pub fn has_effects(&self) -> bool {
        self.attempts
            .iter()
            .any(|attempt| !attempt.effects.is_empty())
    }

    /// What it holds on the heap.
    pub(super) fn bytes(&self) -> usize {
        let of_attempt = |attempt: &AttemptRecord| {
            attempt.headers.bytes()
                + attempt.exit.as_ref().map_or(0, |exit| exit.len())
                + attempt
                    .error
                    .as_ref()
                    .map_or(0, |error| size_of::<Failure>() + error.message.len())
                + attempt.effects.capacity() * size_of::<Effect>()
        };
        self.attempts.iter().map(of_attempt).sum::<usize>()
            + (self.attempts.capacity() - 1) * size_of::<AttemptRecord>()
            + self.waits.capacity() * size_of::<(u32, Span)>()
            + self.ending.as_ref().map_or(0, |(ending, _)| ending.bytes())
    }

    fn mark_changed(&mut self) {
        self.change = CHANGES.fetch_add(1, SeqCst) + 1;
    }
}
