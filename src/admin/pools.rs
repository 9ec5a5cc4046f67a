//! A pool as the API and the metrics show it. These types hold no credentials.

use std::sync::atomic::{AtomicU64, Ordering};

use serde::Serialize;
use tokio::time::Instant;

use crate::upstream::{Backend, ExitState, Pool, Traffic};

#[derive(Serialize)]
pub struct PoolReport {
    pub name: String,
    pub up: usize,
    pub paused: usize,
    pub ejected: usize,
    pub in_flight: u32,
    #[serde(flatten)]
    pub traffic: TrafficReport,
    pub exits: Vec<ExitReport>,
}

#[derive(Serialize)]
pub struct ExitReport {
    pub exit: String,
    pub state: &'static str,
    /// Until its pause ends, or its next trial is due.
    pub rest_seconds: f64,
    pub weight: u32,
    pub in_flight: u32,
    #[serde(flatten)]
    pub traffic: TrafficReport,
    pub last_error: Option<String>,
}

#[derive(Serialize)]
pub struct TrafficReport {
    pub requests: u64,
    pub errors: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
}

impl PoolReport {
    /// The counts cover every exit, and the list the first `listed`.
    pub fn of(pool: &Pool, listed: usize) -> Self {
        let exits = pool.exits();
        let now = Instant::now();
        let count = |state| {
            exits
                .iter()
                .filter(|exit| exit.health.state(now) == state)
                .count()
        };
        let report = |backend: Backend| ExitReport {
            exit: backend.exit.label.clone(),
            state: backend.health.state(now).into(),
            rest_seconds: backend
                .health
                .usable_at(false)
                .map_or(0.0, |at| (at - now).as_secs_f64().ceil()),
            weight: backend.weight,
            in_flight: backend.in_flight,
            traffic: TrafficReport::of(&backend.exit.traffic),
            last_error: backend.last_error,
        };
        Self {
            name: pool.name.clone(),
            up: count(ExitState::Up),
            paused: count(ExitState::Paused),
            ejected: count(ExitState::Ejected),
            in_flight: exits.iter().map(|exit| exit.in_flight).sum(),
            traffic: TrafficReport::of(&pool.traffic),
            exits: exits.into_iter().take(listed).map(report).collect(),
        }
    }
}

impl TrafficReport {
    fn of(traffic: &Traffic) -> Self {
        let read = |counter: &AtomicU64| counter.load(Ordering::Relaxed);
        Self {
            requests: read(&traffic.requests),
            errors: read(&traffic.errors),
            bytes_sent: read(&traffic.bytes_sent),
            bytes_received: read(&traffic.bytes_received),
        }
    }
}
