//! The connection to Redis, its two scripts, and the JSON that passes through it.

mod advice;
mod client;
mod commands;
mod connection;
mod heartbeat;
mod keys;
mod wire;

pub use connection::RedisConnection;
