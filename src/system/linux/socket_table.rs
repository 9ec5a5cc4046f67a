//! Asks the kernel about one TCP socket of this machine (`sock_diag`).

use std::io;
use std::net::SocketAddr;

use netlink_packet_core::{NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::inet::nlas::Nla;
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, SocketId, StateFlags};
use netlink_packet_sock_diag::{AF_INET, AF_INET6, IPPROTO_TCP, SockDiagMessage, TCP_LISTEN};
use socket2::SockRef;
use tokio::net::TcpSocket;

use crate::system::{Owner, SocketEntry};

const ROOT: u32 = 0;
const ANY_COOKIE: [u8; 8] = [0xff; 8];
/// Any user may tie a socket to this device, and it is then found only by naming that.
const LOOPBACK_DEVICE: u32 = 1;
const MAX_ANSWER_BYTES: usize = 1024;
/// The type of service "lower effort" (RFC 8622). It marks a connection that a proxy makes for its
/// clients.
const PROXIED: u8 = 0x04;
/// The kernel sets these in the type of service by itself (RFC 3168).
const CONGESTION_BITS: u8 = 0x03;

pub struct SocketTable(netlink_sys::Socket);

impl SocketTable {
    pub fn open() -> io::Result<Self> {
        let socket = netlink_sys::Socket::new(netlink_sys::protocols::NETLINK_SOCK_DIAG)?;
        // The kernel has answered by the time that the question is sent, so there is never cause to
        // wait.
        socket.set_non_blocking(true)?;
        Ok(Self(socket))
    }

    /// The socket at `near` that is connected to `far`.
    pub fn find(&mut self, near: SocketAddr, far: SocketAddr) -> io::Result<SocketEntry> {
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
                return Ok(SocketEntry::Missing);
            }
            _ => return Err(io::Error::other("the kernel did not describe the socket")),
        };
        // The kernel gives such a socket root's uid.
        if found.header.inode == 0 {
            return Ok(SocketEntry::Unheld);
        }
        let owner = owner_of(found.header.uid);
        if found.header.state == TCP_LISTEN {
            return Ok(SocketEntry::Listening(owner));
        }
        let mut service = 0;
        for attribute in &found.nlas {
            if let Nla::Tos(bits) | Nla::Tc(bits) = attribute {
                service |= bits;
            }
        }
        if service & !CONGESTION_BITS == PROXIED {
            return Ok(SocketEntry::Proxied);
        }
        Ok(SocketEntry::Open(owner))
    }

    /// For a socket that is about to connect to `far`.
    pub fn mark_as_proxied(socket: &TcpSocket, far: SocketAddr) -> io::Result<()> {
        match far {
            SocketAddr::V4(_) => SockRef::from(socket).set_tos_v4(PROXIED.into()),
            SocketAddr::V6(_) => SockRef::from(socket).set_tclass_v6(PROXIED.into()),
        }
    }
}

fn owner_of(uid: u32) -> Owner {
    if uid == ROOT || uid == rustix::process::geteuid().as_raw() {
        Owner::Own
    } else {
        Owner::Other(uid)
    }
}
