//! Only Linux lists the connections of other processes cheaply, so here none is seen.

use super::{ListedSocket, SocketHolders};

/// No process is looked into, so any number will do.
pub fn parent() -> i32 {
    0
}

pub fn name_of(_pid: i32) -> Option<String> {
    None
}

pub fn sockets() -> Vec<ListedSocket> {
    Vec::new()
}

pub fn holders(_root: i32) -> SocketHolders {
    SocketHolders::new()
}
