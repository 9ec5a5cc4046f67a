//! The TCP connections of a process and its descendants. Only Linux lists them.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;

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

struct Socket {
    inode: u64,
    port: u16,
    /// `None` if it listens.
    far: Option<SocketAddr>,
}

/// The inode of each socket, and its process. That is `None` for a proxy like this one, whose job it
/// is to reach sites.
type Holders = HashMap<u64, Option<i32>>;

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
        let mut sockets = all_sockets();
        let listening = sockets.iter().filter(|socket| socket.far.is_none());
        let served: HashSet<u16> = listening.map(|socket| socket.port).collect();
        sockets.retain(|socket| !seen.contains(&socket.inode) && !served.contains(&socket.port));
        let connection = |socket: &Socket| {
            Some(Connection {
                pid: (*holders.get(&socket.inode)?)?,
                far: socket.far?,
            })
        };
        sockets.iter().filter_map(connection).collect()
    }

    /// Whether a process outside the family listens on this port of this machine.
    pub fn has_neighbour_at(&self, port: u16) -> bool {
        let mut listeners = all_sockets();
        listeners.retain(|socket| socket.far.is_none() && socket.port == port);
        let holders = holders(self.root);
        // One that has closed since may have been the family's.
        let is_open = |inode| all_sockets().iter().any(|socket| socket.inode == inode);
        let is_neighbours =
            |socket: &Socket| !holders.contains_key(&socket.inode) && is_open(socket.inode);
        listeners.iter().any(is_neighbours)
    }
}

pub fn name_of(pid: i32) -> Option<String> {
    let name = std::fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
    Some(name.trim_end().escape_debug().to_string())
}

#[cfg(target_os = "linux")]
fn all_sockets() -> Vec<Socket> {
    use procfs::net::{TcpNetEntry, TcpState, tcp, tcp6};

    let socket = |entry: TcpNetEntry| Socket {
        inode: entry.inode,
        port: entry.local_address.port(),
        far: (entry.state != TcpState::Listen).then_some(entry.remote_address),
    };
    tcp()
        .into_iter()
        .chain(tcp6())
        .flatten()
        .map(socket)
        .collect()
}

#[cfg(target_os = "linux")]
fn holders(root: i32) -> Holders {
    use procfs::process::{FDTarget, Process};

    const MAX_PROCESSES: usize = 1024;
    let own_name = name_of(std::process::id() as i32);
    let mut holders = HashMap::new();
    let mut waiting = vec![root];
    for _ in 0..MAX_PROCESSES {
        let Some(pid) = waiting.pop() else { break };
        let Ok(process) = Process::new(pid) else {
            continue;
        };
        for task in process.tasks().into_iter().flatten().flatten() {
            let children = task.children().unwrap_or_default();
            waiting.extend(children.into_iter().map(|child| child as i32));
        }
        let holder = (name_of(pid) != own_name).then_some(pid);
        for file in process.fd().into_iter().flatten().flatten() {
            if let FDTarget::Socket(inode) = file.target {
                holders.insert(inode, holder);
            }
        }
    }
    holders
}

#[cfg(not(target_os = "linux"))]
fn all_sockets() -> Vec<Socket> {
    Vec::new()
}

#[cfg(not(target_os = "linux"))]
fn holders(_: i32) -> Holders {
    Holders::new()
}
