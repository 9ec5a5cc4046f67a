//! Asks the kernel about one TCP socket of this machine (`sock_diag`). Only Linux answers.

use std::io;
use std::net::SocketAddr;

#[derive(Debug, PartialEq)]
pub enum Entry {
    Open {
        uid: u32,
        /// Its type of service, or its traffic class.
        service: u8,
    },
    /// No process holds it: it has been closed, or is yet to be accepted. The kernel gives such a
    /// socket root's uid.
    Unheld,
    /// There is no such connection, but a socket listens at that address.
    Listening {
        uid: u32,
    },
    Missing,
}

#[cfg(not(target_os = "linux"))]
pub struct SocketTable;

#[cfg(not(target_os = "linux"))]
impl SocketTable {
    pub fn open() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn find(&mut self, _: SocketAddr, _: SocketAddr) -> io::Result<Entry> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(target_os = "linux")]
pub struct SocketTable(netlink_sys::Socket);

#[cfg(target_os = "linux")]
impl SocketTable {
    pub fn open() -> io::Result<Self> {
        let socket = netlink_sys::Socket::new(netlink_sys::protocols::NETLINK_SOCK_DIAG)?;
        // The kernel has answered by the time that the question is sent, so there is never cause to
        // wait.
        socket.set_non_blocking(true)?;
        Ok(Self(socket))
    }

    /// The socket at `near` that is connected to `far`.
    pub fn find(&mut self, near: SocketAddr, far: SocketAddr) -> io::Result<Entry> {
        use netlink_packet_core::{NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
        use netlink_packet_sock_diag::inet::nlas::Nla;
        use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, SocketId, StateFlags};
        use netlink_packet_sock_diag::{
            AF_INET, AF_INET6, IPPROTO_TCP, SockDiagMessage, TCP_LISTEN,
        };

        const ANY_COOKIE: [u8; 8] = [0xff; 8];
        /// Any user may tie a socket to this device, and it is then found only by naming that.
        const LOOPBACK_DEVICE: u32 = 1;
        const MAX_ANSWER_BYTES: usize = 1024;

        let source_address = near.ip().to_canonical();
        let request = InetRequest {
            family: if source_address.is_ipv4() {
                AF_INET
            } else {
                AF_INET6
            },
            protocol: IPPROTO_TCP,
            extensions: ExtensionFlags::TOS | ExtensionFlags::TCLASS,
            states: StateFlags::all(),
            socket_id: SocketId {
                source_address,
                source_port: near.port(),
                destination_address: far.ip().to_canonical(),
                destination_port: far.port(),
                interface_id: LOOPBACK_DEVICE,
                cookie: ANY_COOKIE,
            },
        };
        let mut message = NetlinkMessage::from(SockDiagMessage::InetRequest(request));
        message.header.flags = NLM_F_REQUEST;
        message.finalize();
        let mut question = vec![0; message.buffer_len()];
        message.serialize(&mut question);
        self.0.send(&question, 0)?;

        let mut answer = Vec::with_capacity(MAX_ANSWER_BYTES);
        self.0.recv(&mut answer, 0)?;
        let found = match NetlinkMessage::deserialize(&answer)
            .map_err(io::Error::other)?
            .payload
        {
            NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(found)) => found,
            NetlinkPayload::Error(error) if error.to_io().kind() == io::ErrorKind::NotFound => {
                return Ok(Entry::Missing);
            }
            _ => return Err(io::Error::other("the kernel did not describe the socket")),
        };
        if found.header.inode == 0 {
            return Ok(Entry::Unheld);
        }
        if found.header.state == TCP_LISTEN {
            return Ok(Entry::Listening {
                uid: found.header.uid,
            });
        }
        let mut service = 0;
        for attribute in &found.nlas {
            if let Nla::Tos(bits) | Nla::Tc(bits) = attribute {
                service |= bits;
            }
        }
        Ok(Entry::Open {
            uid: found.header.uid,
            service,
        })
    }
}
