//! Request and response bodies.

pub mod download;
pub mod holding;
pub mod read_ahead;
pub mod shaping;
pub mod upload;
