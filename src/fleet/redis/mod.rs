//! The connection to Redis, its scripts, and the JSON that passes through it.

mod advice;
mod client;
mod commands;
mod connection;
mod heartbeat;
mod keys;
mod wire;

pub use connection::RedisConnection;
