//! Processes and their TCP sockets, from /proc.

use procfs::net::{TcpNetEntry, TcpState, tcp, tcp6};
use procfs::process::{FDTarget, Process};

use crate::system::{ListedSocket, SocketHolders};

const MAX_PROCESSES: usize = 1024;

pub fn parent() -> i32 {
    std::os::unix::process::parent_id() as i32
}

pub fn name_of(pid: i32) -> Option<String> {
    let name = std::fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
    Some(name.trim_end().escape_debug().to_string())
}

pub fn sockets() -> Vec<ListedSocket> {
    let socket = |entry: TcpNetEntry| ListedSocket {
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

/// Of the process `root` and its descendants.
pub fn holders(root: i32) -> SocketHolders {
    let own_name = name_of(std::process::id() as i32);
    let mut holders = SocketHolders::new();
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
