//! What is remembered of each budget across restarts.

pub mod record;
pub mod secret;
pub mod store;
