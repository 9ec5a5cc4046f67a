//! The other end of a client's connection.

use std::net::SocketAddr;
use std::sync::OnceLock;

use rustix::process::Pid;

pub struct Peer {
    pub address: SocketAddr,
    proxy_port: u16,
    process: OnceLock<Option<Pid>>,
}

impl Peer {
    pub fn new(address: SocketAddr, proxy_port: u16) -> Self {
        Self { address, proxy_port, process: OnceLock::new() }
    }

    /// The process that lasts as long as the client's crawl, if Linux shows it to us. The first call blocks.
    pub fn scraper_process(&self) -> Option<Pid> {
        *self.process.get_or_init(|| Pid::from_raw(find_scraper(self.address, self.proxy_port)?))
    }
}

#[cfg(not(target_os = "linux"))]
fn find_scraper(_: SocketAddr, _: u16) -> Option<i32> {
    None
}

#[cfg(target_os = "linux")]
fn find_scraper(client: SocketAddr, proxy_port: u16) -> Option<i32> {
    use procfs::process::{FDTarget, Process, Stat, all_processes};

    /// These make one visit and end. The script that calls them is the scraper.
    const ONE_VISIT: [&str; 2] = ["curl", "wget"];
    const MAX_ANCESTORS: usize = 32;

    let plain = |address: SocketAddr| (address.ip().to_canonical(), address.port());
    let mut sockets = [procfs::net::tcp, procfs::net::tcp6].into_iter().flat_map(|table| table().unwrap_or_default());
    let socket = sockets.find(|socket| {
        plain(socket.local_address) == plain(client) && socket.remote_address.port() == proxy_port && socket.inode != 0
    })?;
    let has_socket = |process: &Process| {
        process.fd().is_ok_and(|mut open| open.any(|fd| fd.is_ok_and(|fd| fd.target == FDTarget::Socket(socket.inode))))
    };
    // A scraper is usually among the newest.
    let ids: Vec<i32> = all_processes().ok()?.flatten().map(|process| process.pid).collect();
    let owner = ids.into_iter().rev().filter_map(|id| Process::new(id).ok()).find(has_socket)?.stat().ok()?;
    let own_name = Process::myself().ok()?.stat().ok()?.comm;
    let parent = |child: &Stat| Process::new(child.ppid).ok()?.stat().ok();
    let run = std::iter::successors(parent(&owner), parent).take(MAX_ANCESTORS).find(|above| above.comm == own_name);
    Some(run.map_or(if ONE_VISIT.contains(&owner.comm.as_str()) { owner.ppid } else { owner.pid }, |run| run.pid))
}
