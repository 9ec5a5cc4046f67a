//! The other end of a client's connection.

use std::net::SocketAddr;

pub struct Peer {
    pub address: SocketAddr,
}
