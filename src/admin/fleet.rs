//! The fleet as the API and the metrics show it.

use serde::{Deserialize, Serialize};

use crate::fleet::protocol::RedisState;
use crate::proxy::Proxy;

#[derive(Serialize, Deserialize)]
pub struct FleetReport {
    pub degraded: bool,
    pub problem: Option<String>,
    /// Instances, this one included, as Redis last listed them.
    pub connected: usize,
    pub cut_off: usize,
    pub redis_operations: u64,
}

impl FleetReport {
    pub fn of(proxy: &Proxy) -> Option<Self> {
        let fleet = proxy
            .fetcher
            .scheduler
            .sinks
            .fleet
            .as_ref()
            .filter(|fleet| !fleet.is_local)?;
        let members = fleet.members();
        let connected = if members.redis == RedisState::Connected {
            members.here.len()
        } else {
            0
        };
        Some(Self {
            degraded: members.redis == RedisState::Degraded,
            problem: fleet.problem(),
            connected,
            cut_off: members.here.len() + members.cut_off.len() - connected,
            redis_operations: fleet.operations(),
        })
    }
}
