//! Shares one budget among a fleet. One instance, the budget's steward, runs the gate that decides for all; the
//! others ask it for permits and report what came of them. `docs/fleet.md` explains why.

mod election;
mod follower;
mod leader;
mod leases;
mod member;
mod message;
mod shares;

pub use election::{Appointment, Dispatch, Seat, Turn};
pub use message::Mail;
pub use shares::Division;

use crate::politeness::Seconds;

/// Names an instance for as long as it runs.
pub type Id = u64;

/// The fleet, as one instance last saw it.
#[derive(Clone, Debug, PartialEq)]
pub struct Roster {
    pub me: Id,
    pub touch: Touch,
    pub here: Vec<Id>,
    /// Instances that are out of touch, and may still be sending their shares.
    pub cut_off: Vec<Id>,
    /// How many the budget is shared among, at least one.
    pub size: usize,
    /// Grows whenever news may have been missed, or Redis has lost what it held.
    pub epoch: u64,
    /// When it was read, on Redis's clock.
    pub as_of: Seconds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Touch {
    /// The first try at reaching Redis has not ended.
    Joining,
    Connected,
    Degraded,
}

#[cfg(test)]
mod scenarios;
#[cfg(test)]
mod simulation;
