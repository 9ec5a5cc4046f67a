//! All that differs between Linux, macOS and Windows. Each item has one name and one meaning on
//! every system, so no other module asks which it runs on.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(not(target_os = "linux"))]
pub mod processes;
#[cfg(all(unix, not(target_os = "linux")))]
mod socket_table;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::collections::HashMap;
use std::net::SocketAddr;

#[cfg(target_os = "linux")]
pub use linux::{processes, socket_table::SocketTable};
#[cfg(target_os = "macos")]
pub use macos::proxy_settings;
#[cfg(all(unix, not(target_os = "linux")))]
pub use socket_table::SocketTable;
#[cfg(unix)]
pub use unix::*;
#[cfg(windows)]
pub use windows::*;

/// Who may read a file.
#[derive(Clone, Copy)]
pub enum Readers {
    Owner,
    Everyone,
    /// And they may run it.
    EveryoneAsProgram,
}

/// The system's own proxy, in the notation of Windows.
pub struct ProxySettings {
    /// Each is `scheme=host:port`, or `host:port` for every scheme.
    pub servers: Vec<String>,
    /// Globs, networks, and `<local>` for names with no dot.
    pub exceptions: Vec<String>,
}

/// What a [`SocketTable`] says of one TCP socket of this machine.
#[derive(Debug, PartialEq)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub enum SocketEntry {
    Open(Owner),
    /// It is open, and has the mark of [`SocketTable::mark_as_proxied`].
    Proxied,
    /// No process holds it: it has been closed, or is yet to be accepted.
    Unheld,
    /// There is no such connection, but a socket listens at that address.
    Listening(Owner),
    Missing,
}

#[derive(Debug, PartialEq)]
#[cfg_attr(all(unix, not(target_os = "linux")), allow(dead_code))]
pub enum Owner {
    /// This process's user, or the system itself, from which nothing can be kept.
    Own,
    /// No two users have the same number.
    Other(u32),
}

/// A TCP socket, as [`processes::sockets`] lists it.
pub struct ListedSocket {
    pub inode: u64,
    pub port: u16,
    /// `None` if it listens.
    pub far: Option<SocketAddr>,
}

/// The inode of each socket, and its process. That is `None` for a proxy like this one, whose job it
/// is to reach sites.
pub type SocketHolders = HashMap<u64, Option<i32>>;
