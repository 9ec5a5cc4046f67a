//! Plumbing that knows nothing of proxies.

pub mod bounded;
pub mod detach_on_drop;
pub mod disk_io;
pub mod disk_space;
pub mod file_lock;
pub mod files;
pub mod hash;
pub mod secret;
pub mod single_flight;
pub mod spool;
