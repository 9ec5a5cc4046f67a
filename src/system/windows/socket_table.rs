//! Finds one TCP socket in the system's table, and the user of its process.

use std::io;
use std::net::{IpAddr, SocketAddr};

use netstat2::{AddressFamilyFlags, ProtocolFlags, ProtocolSocketInfo, TcpState};
use tokio::net::TcpSocket;

use super::access;
use crate::system::{Owner, SocketEntry};

pub struct SocketTable {
    own_user: String,
}

impl SocketTable {
    pub fn open() -> io::Result<Self> {
        let own_user = access::own_user()?;
        Ok(Self { own_user })
    }

    pub fn find(&mut self, near: SocketAddr, far: SocketAddr) -> io::Result<SocketEntry> {
        let is = |address: SocketAddr, ip: IpAddr, port: u16| {
            address.port() == port && address.ip().to_canonical() == ip.to_canonical()
        };
        // A socket of both families may be listed under either. The second table is read only if
        // the first lacks it.
        let mut families = [AddressFamilyFlags::IPV4, AddressFamilyFlags::IPV6];
        if near.ip().to_canonical().is_ipv6() {
            families.reverse();
        }
        let tables = families
            .into_iter()
            .flat_map(|family| netstat2::iterate_sockets_info(family, ProtocolFlags::TCP));
        let mut found = SocketEntry::Missing;
        for socket in tables.flatten().flatten() {
            let ProtocolSocketInfo::Tcp(tcp) = &socket.protocol_socket_info else {
                continue;
            };
            let pid = socket.associated_pids.first().copied().unwrap_or(0);
            let is_near = is(near, tcp.local_addr, tcp.local_port);
            if tcp.state == TcpState::Listen {
                if is_near || tcp.local_addr.is_unspecified() && tcp.local_port == near.port() {
                    found = SocketEntry::Listening(self.owner_of(pid));
                }
            } else if is_near && is(far, tcp.remote_addr, tcp.remote_port) && pid != 0 {
                return Ok(SocketEntry::Open(self.owner_of(pid)));
            }
        }
        Ok(found)
    }

    /// The table shows no mark that a socket could be given.
    pub fn mark_as_proxied(_socket: &TcpSocket, _far: SocketAddr) -> io::Result<()> {
        Ok(())
    }

    /// Another user's name can seldom be read, so each of their processes counts as a user.
    fn owner_of(&self, pid: u32) -> Owner {
        match access::user_of_process(pid) {
            Ok(user) if user == self.own_user || user == access::SYSTEM => Owner::Own,
            _ => Owner::Other(pid),
        }
    }
}
