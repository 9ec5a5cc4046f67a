//! The TCP connections of a process and its descendants. Only Linux lists them.

use std::collections::HashSet;
use std::net::SocketAddr;

use crate::system::ListedSocket;
use crate::system::processes::{self, holders};

pub struct Connection {
    pub pid: i32,
    pub far: SocketAddr,
}

/// One family of processes, as it was last seen.
pub struct Family {
    root: i32,
    /// The inodes of the sockets that have been looked at.
    seen: HashSet<u64>,
}

impl Family {
    pub fn of(root: i32) -> Self {
        Self {
            root,
            seen: HashSet::new(),
        }
    }

    /// Those that it has opened since the last call. A brief one may be missed.
    pub fn new_connections(&mut self) -> Vec<Connection> {
        let holders = holders(self.root);
        let seen = std::mem::replace(&mut self.seen, holders.keys().copied().collect());
        if self.seen.is_subset(&seen) {
            return Vec::new();
        }
        let mut sockets = processes::sockets();
        let listening = sockets.iter().filter(|socket| socket.far.is_none());
        let served: HashSet<u16> = listening.map(|socket| socket.port).collect();
        sockets.retain(|socket| !seen.contains(&socket.inode) && !served.contains(&socket.port));
        let connection = |socket: &ListedSocket| {
            Some(Connection {
                pid: (*holders.get(&socket.inode)?)?,
                far: socket.far?,
            })
        };
        sockets.iter().filter_map(connection).collect()
    }

    /// Whether a process outside the family listens on this port of this machine.
    pub fn has_neighbour_at(&self, port: u16) -> bool {
        let mut listeners = processes::sockets();
        listeners.retain(|socket| socket.far.is_none() && socket.port == port);
        let holders = holders(self.root);
        // One that has closed since may have been the family's.
        let is_open = |inode| {
            processes::sockets()
                .iter()
                .any(|socket| socket.inode == inode)
        };
        let is_neighbours =
            |socket: &ListedSocket| !holders.contains_key(&socket.inode) && is_open(socket.inode);
        listeners.iter().any(is_neighbours)
    }
}
