//! A request's trace as the API shows it. `docs/diagnosis.md` describes the fields.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::history::{AttemptRecord, Change, Effect, Span, Steps, Subject, Target, Trace};
use crate::net::{redact, url_path};
use crate::scheduler::rounded;

const MAX_URL_CHARS: usize = 2048;

#[derive(Serialize, Deserialize)]
pub struct RequestReport {
    pub id: String,
    pub time: String,
    pub method: String,
    pub host: String,
    pub url: String,
    /// Whether the proxy asked for itself.
    pub own: bool,
    /// `waiting`, `sending` or `done`.
    pub state: String,
    pub status: Option<u16>,
    pub reason: Option<String>,
    pub explanation: Option<String>,
    pub cache: Option<String>,
    pub seconds: f64,
    pub waited_seconds: f64,
    pub waits: Vec<WaitReport>,
    pub attempts: Vec<AttemptReport>,
    pub findings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct WaitReport {
    pub before_attempt: u32,
    pub cause: String,
    pub seconds: f64,
    pub budget: Option<String>,
    pub caused_by: Option<String>,
    pub ongoing: bool,
}

#[derive(Serialize, Deserialize)]
pub struct AttemptReport {
    pub number: u32,
    pub time: String,
    pub exit: Option<String>,
    pub status: Option<u16>,
    /// How the response was read, or the reason that there was none. Null while it is awaited.
    pub kind: Option<String>,
    pub error: Option<String>,
    pub seconds: f64,
    pub headers: BTreeMap<String, String>,
    pub effects: Vec<EffectReport>,
}

#[derive(Serialize, Deserialize)]
pub struct EffectReport {
    pub kind: String,
    pub budget: String,
    pub text: String,
}

/// What `tail` reads.
#[derive(Serialize, Deserialize)]
pub struct TailReport {
    pub cursor: u64,
    pub is_complete: bool,
    pub requests: Vec<RequestReport>,
}

pub fn shown_url(Target { origin, path, .. }: &Target) -> String {
    origin.url(&redact::url(path))
}

impl RequestReport {
    pub fn of(trace: &Trace) -> Self {
        let url = shown_url(&trace.target)
            .chars()
            .take(MAX_URL_CHARS)
            .collect();
        let steps = trace.steps();
        let open = steps.open_spans();
        let ending = steps.ending.as_ref();
        let state = match ending {
            Some(_) => "done",
            None if open.is_empty() => "sending",
            None => "waiting",
        };
        let loss = ending
            .map(|(ending, _)| ending)
            .filter(|_| steps.has_failed);
        Self {
            id: trace.id.to_string(),
            time: time_of(trace.began),
            method: trace.target.method.to_string(),
            host: trace.target.origin.host.to_string(),
            url,
            own: trace.target.subject == Subject::Own,
            state: state.into(),
            status: ending.and_then(|(ending, _)| ending.status),
            reason: loss.map(|ending| ending.outcome.as_str().into()),
            explanation: loss.map(|ending| url_path::printable(ending.explanation())),
            cache: steps.cache.map(String::from),
            seconds: rounded(
                (ending.map_or_else(Instant::now, |(_, at)| *at) - trace.began).as_secs_f64(),
            ),
            waited_seconds: rounded(steps.waited_seconds()),
            waits: waits(&steps, &open),
            attempts: steps.attempts.iter().map(AttemptReport::of).collect(),
            findings: steps
                .findings
                .iter()
                .map(|finding| <&str>::from(finding).into())
                .collect(),
        }
    }
}

fn waits(steps: &Steps, open: &[Span]) -> Vec<WaitReport> {
    let report = |before_attempt, span: &Span, ongoing| WaitReport {
        before_attempt,
        cause: span.cause.as_str().into(),
        seconds: rounded(span.seconds),
        budget: span.budget.as_deref().map(String::from),
        caused_by: span.caused_by.map(|id| id.to_string()),
        ongoing,
    };
    let open = open
        .iter()
        .enumerate()
        .rev()
        .map(|(age, span)| report(steps.next_attempt(), span, age == 0));
    steps
        .waits
        .iter()
        .map(|(before, span)| report(*before, span, false))
        .chain(open)
        .collect()
}

impl AttemptReport {
    fn of(attempt: &AttemptRecord) -> Self {
        let mut headers = BTreeMap::<String, String>::new();
        for (name, value) in &attempt.headers.0 {
            let known = headers
                .entry(name.to_string())
                .and_modify(|known| known.push_str(", "))
                .or_default();
            known.push_str(value);
        }
        let AttemptRecord {
            response, error, ..
        } = attempt;
        let kind = error
            .as_ref()
            .map(|error| error.reason.as_str())
            .or(response.map(|(_, kind)| kind.as_str()));
        Self {
            number: attempt.number,
            time: time_of(attempt.began),
            exit: attempt.exit.as_deref().map(String::from),
            status: response.map(|(status, _)| status),
            kind: kind.map(String::from),
            error: error
                .as_ref()
                .map(|error| url_path::printable(&error.message)),
            seconds: rounded(
                attempt
                    .seconds
                    .map_or_else(|| attempt.began.elapsed().as_secs_f64(), f64::from),
            ),
            headers,
            effects: attempt.effects.iter().map(EffectReport::of).collect(),
        }
    }
}

impl EffectReport {
    fn of(Effect { budget, change }: &Effect) -> Self {
        let (kind, text) = match *change {
            Change::Pause { cause, seconds } => (
                "pause",
                format!("paused {budget} for {seconds:.1} s ({})", cause.as_str()),
            ),
            Change::Block { seconds } => ("block", format!("blocked {budget} for {seconds:.0} s")),
            Change::RateCut { from, to } => (
                "cut",
                format!(
                    "cut the rate of {budget} from {} to {} a second",
                    rounded(from),
                    rounded(to)
                ),
            ),
            Change::ConcurrencyCut { from, to } => (
                "cut",
                format!("cut the concurrency of {budget} from {from} to {to}"),
            ),
        };
        Self {
            kind: kind.into(),
            budget: budget.to_string(),
            text,
        }
    }
}

fn time_of(moment: Instant) -> String {
    let time = SystemTime::now()
        .checked_sub(moment.elapsed())
        .unwrap_or(SystemTime::UNIX_EPOCH);
    format!("{:.3}", jiff::Timestamp::try_from(time).unwrap_or_default())
}
