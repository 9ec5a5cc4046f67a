//! What is remembered of each budget across restarts.

pub mod ledger;
pub mod record;
pub mod store;
