//! The TCP connections of a process and its descendants. Only Linux lists them.

use std::collections::HashSet;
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
    /// The ports on which it has listened.
    pub ports: HashSet<u16>,
}

impl Family {
    pub fn of(root: i32) -> Self {
        Self {
            root,
            seen: HashSet::new(),
            ports: HashSet::new(),
        }
    }

    /// Those that it has opened since the last call. A brief one may be missed.
    #[cfg(target_os = "linux")]
    pub fn new_connections(&mut self) -> Vec<Connection> {
        use procfs::net::{TcpState, tcp, tcp6};

        let holders = self.sockets();
        let is_new = |inode: &u64| holders.contains_key(inode) && !self.seen.contains(inode);
        if !holders.keys().any(is_new) {
            return Vec::new();
        }
        let mut sockets: Vec<_> = tcp().into_iter().chain(tcp6()).flatten().collect();
        sockets.retain(|socket| is_new(&socket.inode));
        self.seen = holders.keys().copied().collect();
        let (listening, connected): (Vec<_>, Vec<_>) = sockets
            .into_iter()
            .partition(|socket| socket.state == TcpState::Listen);
        let ports = listening.iter().map(|socket| socket.local_address.port());
        self.ports.extend(ports);
        connected
            .into_iter()
            .filter(|socket| !self.ports.contains(&socket.local_address.port()))
            .filter_map(|socket| {
                Some(Connection {
                    pid: holders[&socket.inode]?,
                    far: socket.remote_address,
                })
            })
            .collect()
    }

    #[cfg(not(target_os = "linux"))]
    pub fn new_connections(&mut self) -> Vec<Connection> {
        Vec::new()
    }

    /// The inode of each socket, and its process. That is `None` for a proxy like this one, whose
    /// job it is to reach sites.
    #[cfg(target_os = "linux")]
    fn sockets(&self) -> std::collections::HashMap<u64, Option<i32>> {
        use procfs::process::{FDTarget, Process};

        const MAX_PROCESSES: usize = 1024;
        let own_name = name_of(std::process::id() as i32);
        let mut sockets = std::collections::HashMap::new();
        let mut waiting = vec![self.root];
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
                    sockets.insert(inode, holder);
                }
            }
        }
        sockets
    }
}

pub fn name_of(pid: i32) -> Option<String> {
    let name = std::fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
    Some(name.trim_end().escape_debug().to_string())
}
