//! The keys and channels that a fleet uses.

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
