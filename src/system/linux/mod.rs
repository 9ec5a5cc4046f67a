//! What Linux tells of other processes.

pub mod processes;
pub mod socket_table;
