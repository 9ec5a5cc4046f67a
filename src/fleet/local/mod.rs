//! A fleet of the daemons that use one state directory. The one that holds a lock there is the
//! *hub*, which does the work of Redis for all, over a local socket. When it ends, another takes the
//! lock, and when it falls silent, they break the lock.
//!
//! A daemon that speaks another protocol than the hub is its *guest*. It counts as cut off, and
//! keeps to an even share.

mod connection;
mod guest;
mod hub;
mod socket;
mod wire;

pub use connection::LocalConnection;
