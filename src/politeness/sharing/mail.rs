//! What instances say to each other about a budget. Times are ages, so no two clocks are ever compared.
//! Instances of different releases read it: a field may be added with a default, and any other change is a new format.

use serde::{Deserialize, Serialize};

use crate::politeness::{Constraint, Limits, Role, Seconds, Sighting};
use crate::signal::{Kind, Signal};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Mail {
    Report(Report),
    Orders(Orders),
    /// The answer to a report that came to an instance which is not the steward.
    Resigned,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// The serial number of the last orders that were read.
    pub(super) seen: u64,
    pub(super) limits: Limits,
    /// Requests that wait.
    pub(super) wants: usize,
    pub(super) lease: Option<Lease>,
    /// A ticket's id, what happened to it, and how many microseconds ago.
    pub(super) events: Vec<(u64, Event, u32)>,
    /// Now and then, the ids of all tickets in hand, which mends whatever was lost on the way.
    pub(super) holding: Option<Vec<u64>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    /// With whether the sender's pace had held the request back, and whether it filled the sender's window.
    Sent {
        waited: bool,
        filled: bool,
    },
    Answered(Signal),
    Seen(Sighting),
    Tunnelled,
    Released,
    Refunded,
}

impl Event {
    /// JSON has no infinity.
    pub fn answered(signal: &Signal) -> Self {
        let mut signal = signal.clone();
        let spans = signal.wait.iter_mut().chain(signal.quota.iter_mut().flat_map(|quota| &mut quota.reset));
        spans.for_each(|seconds: &mut Seconds| *seconds = seconds.min(f64::MAX));
        Self::Answered(signal)
    }

    /// Whether it may call for a pause, a cut or a block.
    pub(super) fn is_alarming(&self) -> bool {
        match self {
            Self::Answered(signal) => signal.kind != Kind::Served || signal.wait.is_some(),
            Self::Seen(sighting) => *sighting != Sighting::Served,
            _ => false,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Orders {
    pub(super) serial: u64,
    pub(super) grants: Vec<Grant>,
    pub(super) lease: Option<Lease>,
    pub(super) view: View,
}

impl Orders {
    pub(super) fn are_sound(&self) -> bool {
        self.view.rate > 0.0 && self.view.window > 0 && self.lease.is_none_or(|lease| lease.rate > 0.0)
    }
}

/// Leave for one request to go now.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub id: u64,
    pub role: Role,
}

/// Leave for requests to go at this pace, for as long as their reports keep coming.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub rate: f64,
    pub window: u32,
}

/// How the fleet's gate stands.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct View {
    pub rate: f64,
    pub window: u32,
    pub constraint: Constraint,
    /// Instances that are using the budget.
    pub busy: u32,
}
