//! The connection to Redis, its scripts, and the JSON that passes through it. The scripts
//! run on Redis's clock, and only store, compare and count. `tests/data/released` has samples of
//! the stored format, which every release must read.

mod advice;
mod client;
mod commands;
mod connection;
mod heartbeat;
mod keys;
mod wire;

pub use connection::RedisConnection;
