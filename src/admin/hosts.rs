//! A host as the API shows it.

use serde::{Deserialize, Serialize};

use crate::scheduler::{HostRow, Status, rounded};

/// `docs/operation.md` describes the fields.
#[derive(Debug, Serialize, Deserialize)]
pub struct HostReport {
    pub host: String,
    pub budget: String,
    pub state: String,
    pub constraint: String,
    pub explanation: String,
    pub rate_limit: f64,
    pub concurrency_limit: u32,
    pub learned_rate: Option<f64>,
    pub learned_concurrency: Option<u32>,
    pub max_rate: f64,
    pub max_concurrency: u32,
    pub rate: f64,
    pub rate_last_minute: f64,
    pub error_ratio: f64,
    pub in_flight: u32,
    pub queued: usize,
    pub pause_seconds: f64,
}

impl HostReport {
    pub fn of(row: &HostRow) -> Self {
        let (status, minute, just_now) = (row.budget.status(), row.tally.last_minute(), row.tally.just_now());
        let Status { rate, window, in_flight, pause, constraint, limits, lesson, .. } = status;
        let queued = status.queued + row.tally.backing_off();
        let state = match pause {
            Some(_) => "paused",
            None if in_flight > 0 || queued > 0 || just_now.attempts > 0 => "active",
            None => "idle",
        };
        Self {
            host: row.host.to_string(),
            budget: row.budget.key.as_str().into(),
            state: state.into(),
            constraint: constraint.as_str().into(),
            explanation: constraint.explanation().into(),
            rate_limit: rounded(rate),
            concurrency_limit: window,
            learned_rate: lesson.rate.map(rounded),
            learned_concurrency: lesson.concurrency,
            max_rate: rounded(limits.max_rate),
            max_concurrency: limits.max_concurrency,
            rate: rounded(just_now.rate()),
            rate_last_minute: rounded(minute.rate()),
            error_ratio: rounded(minute.error_ratio()),
            in_flight,
            queued,
            pause_seconds: pause.map_or(0.0, |(_, seconds)| (seconds * 10.0).ceil() / 10.0),
        }
    }
}
