//! The keys and channels that a fleet uses. Every key expires. After the prefix, they are:
//!
//! - `roll`: each instance's status and last heartbeat. It expires 5 minutes after the last one.
//! - `budget:{NAME}`: a budget's pause, block and learned limits, and a host's leader, shares and
//!   layout. A bare entry lasts 10 idle minutes. Any other lasts 48 hours beyond its last change
//!   or its pause, and 32 days at most.
//! - `quota:{SCOPE}:SECONDS`: the requests that count against a declared quota with that period,
//!   until the last of them ceases to count.
//! - `secret`: what credentials are hashed with, unless `hash_secret` is set. It lasts 48 hours
//!   after the last instance stops.
//! - `DB:news` and `DB:to:ID`: the channels to all instances and to one.

use crate::fleet::protocol::InstanceId;
use crate::state::ledger::Account;

#[derive(Clone)]
pub struct RedisKeys {
    pub prefix: String,
    /// Channels are common to all of a server's databases, so their names hold its number.
    pub database: i64,
}

impl RedisKeys {
    pub fn members(&self) -> String {
        format!("{}roll", self.prefix)
    }

    pub fn secret(&self) -> String {
        format!("{}secret", self.prefix)
    }

    /// The braces keep all that concerns a budget in one hash slot.
    pub fn entry(&self, budget: &str) -> String {
        format!("{}budget:{{{budget}}}", self.prefix)
    }

    pub fn quota(&self, account: &Account) -> String {
        let seconds = account.period / 1000;
        format!("{}quota:{{{}}}:{seconds}", self.prefix, account.scope)
    }

    pub fn news_channel(&self) -> String {
        format!("{}{}:news", self.prefix, self.database)
    }

    /// An instance's own channel is this prefix followed by its id.
    pub fn inbox_prefix(&self) -> String {
        format!("{}{}:to:", self.prefix, self.database)
    }

    pub fn inbox_channel(&self, id: InstanceId) -> String {
        format!("{}{id}", self.inbox_prefix())
    }
}
