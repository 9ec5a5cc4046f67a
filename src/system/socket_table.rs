//! macOS has no public call that says whose a socket is.

use std::io;
use std::net::SocketAddr;

use tokio::net::TcpSocket;

use super::SocketEntry;

pub struct SocketTable;

impl SocketTable {
    pub fn open() -> io::Result<Self> {
        Err(io::Error::other("this system does not tell"))
    }

    pub fn find(&mut self, _near: SocketAddr, _far: SocketAddr) -> io::Result<SocketEntry> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn mark_as_proxied(_socket: &TcpSocket, _far: SocketAddr) -> io::Result<()> {
        Ok(())
    }
}
