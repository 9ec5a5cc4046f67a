//! What instances say to each other about a budget. Times are ages, so no two clocks are ever
//! compared. Any change to these types, or to those in them, makes a new `PROTOCOL`.

use serde::{Deserialize, Serialize};

use crate::politeness::remote::{Grant, LaneView, Lease, PermitEvent};
use crate::politeness::{Draw, LaneId, Limits};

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
    /// What the follower's requests wait for, and how many of them do.
    pub(super) wants: Vec<(Draw, usize)>,
    /// The lanes whose refusals the follower has put down to another.
    pub(super) misled: Vec<LaneId>,
    pub(super) lease: Option<Lease>,
    /// A permit's id, what happened to it, and how many microseconds ago.
    pub(super) events: Vec<(u64, PermitEvent, u32)>,
    /// In a full report, the ids of all permits held, so that the leader can recover from lost
    /// messages.
    pub(super) holding: Option<Vec<u64>>,
    pub(super) uses_bandwidth: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub(super) serial: u64,
    pub(super) grants: Vec<Grant>,
    pub(super) lease: Option<Lease>,
    /// Of the main lane, and of the others that the follower has asked for.
    pub(super) views: Vec<(LaneId, LaneView)>,
}

impl Report {
    pub(super) fn is_sound(&self) -> bool {
        self.limits.are_sound() && self.wants.iter().all(|(draw, _)| draw.is_sound())
    }
}

impl Assignment {
    pub(super) fn is_sound(&self) -> bool {
        let has_sound_views = self.views.iter().all(|(_, view)| view.is_sound());
        has_sound_views && self.lease.is_none_or(|lease| lease.rate > 0.0)
    }
}
