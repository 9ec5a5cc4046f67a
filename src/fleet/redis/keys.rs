//! The keys and channels that a fleet uses.

use crate::fleet::protocol::Id;

#[derive(Clone)]
pub struct Names {
    pub prefix: String,
    /// Channels are common to all of a server's databases, so their names hold its number.
    pub database: i64,
}

impl Names {
    pub fn roll(&self) -> String {
        format!("{}roll", self.prefix)
    }

    /// The braces keep all that concerns a budget in one hash slot.
    pub fn entry(&self, budget: &str) -> String {
        format!("{}budget:{{{budget}}}", self.prefix)
    }

    pub fn news(&self) -> String {
        format!("{}{}:news", self.prefix, self.database)
    }

    /// What an instance's id is added to.
    pub fn letterboxes(&self) -> String {
        format!("{}{}:to:", self.prefix, self.database)
    }

    pub fn letterbox(&self, id: Id) -> String {
        format!("{}{id}", self.letterboxes())
    }
}
