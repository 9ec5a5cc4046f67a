//! What instances say to each other about a budget. Times are ages, so no two clocks are ever compared.
//! Any change to these types, or to those in them, makes a new `PROTOCOL`.

use serde::{Deserialize, Serialize};

use crate::politeness::Limits;
use crate::politeness::remote::{Grant, LeaderView, Lease, PermitEvent};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    Report(Report),
    Assignment(Assignment),
    /// The answer to a report that came to an instance which is not the leader.
    Resigned,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// The serial number of the last assignment that the follower has read.
    pub(super) seen: u64,
    pub(super) limits: Limits,
    /// The number of requests in the follower's queue.
    pub(super) wants: usize,
    pub(super) lease: Option<Lease>,
    /// A permit's id, what happened to it, and how many microseconds ago.
    pub(super) events: Vec<(u64, PermitEvent, u32)>,
    /// In a full report, the ids of all permits held, so that the leader can recover from lost messages.
    pub(super) holding: Option<Vec<u64>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub(super) serial: u64,
    pub(super) grants: Vec<Grant>,
    pub(super) lease: Option<Lease>,
    pub(super) view: LeaderView,
}

impl Assignment {
    pub(super) fn is_sound(&self) -> bool {
        self.view.rate > 0.0 && self.view.window > 0 && self.lease.is_none_or(|lease| lease.rate > 0.0)
    }
}
