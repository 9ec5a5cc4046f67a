//! Shares one host among a fleet. One instance, the host's leader, runs the state machine that
//! decides for all; the others ask it for permits and report what came of them. So one incident
//! causes one cut, and the fleet learns as one proxy would. A follower finds each request's lanes
//! itself, and says which of them a response concerns.
//!
//! On a fast host, a message for each permit would load Redis, so the leader leases out the rate
//! and window instead. Messages give ages and never times, so instances' clocks need not agree.

mod election;
mod follower;
mod follower_state;
mod leader;
mod leases;
mod message;
mod shares;

pub use election::{Election, FleetCommand, LeaderTerm, NextPoll};
pub use message::Message;
pub use shares::Shares;

use crate::politeness::Seconds;

/// The version of what instances say to each other. Those of different versions elect their leaders
/// apart, and count each other as cut off, so each leaves the others their shares. They have in
/// common only what is stored of a budget.
pub const PROTOCOL: u32 = 4;

/// Names an instance for as long as it runs.
pub type InstanceId = u64;

/// The fleet, as one instance last saw it.
#[derive(Clone, Debug, PartialEq)]
pub struct Members {
    pub me: InstanceId,
    pub redis: RedisState,
    pub here: Vec<InstanceId>,
    /// Instances that cannot use Redis or speak another protocol, and may still be sending their
    /// shares.
    pub cut_off: Vec<InstanceId>,
    /// The number of instances that share each budget, at least one.
    pub size: usize,
    /// Increases whenever this instance may have missed a message, or Redis has lost its data.
    pub epoch: u64,
    /// When the list was read, on Redis's clock.
    pub as_of: Seconds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RedisState {
    /// The first try at reaching Redis has not ended.
    Joining,
    Connected,
    Degraded,
}
