//! Which user of this machine is at the other end of a connection.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::{TcpSocket, TcpStream};

use crate::system::{Owner, SocketEntry, SocketTable};

const ACCEPT_POLL: Duration = Duration::from_millis(1);

/// It is opened once, so that running out of descriptors cannot pass for a system that has no such
/// table.
static TABLE: LazyLock<io::Result<Mutex<SocketTable>>> = LazyLock::new(open_table);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum User {
    /// This process's user, or root, from whom nothing can be kept. On a system that cannot tell,
    /// any user.
    Own,
    Other(u32),
    /// Someone on this machine who has hung up, or who comes through a proxy.
    Unknown,
    /// Someone on another machine, or in a container.
    Remote,
}

#[derive(Clone, Copy)]
pub struct Peer {
    pub address: SocketAddr,
    pub user: User,
}

impl Peer {
    /// The client of a connection that has just been accepted.
    pub fn of_client(stream: &TcpStream, address: SocketAddr) -> Self {
        let user = match far_end(stream) {
            Ok(FarEnd::Held(user)) => user,
            _ => User::Unknown,
        };
        Self { address, user }
    }
}

/// The user who accepts a connection that has just been made. The caller bounds the wait.
pub async fn server_user(stream: &TcpStream) -> io::Result<User> {
    loop {
        match far_end(stream)? {
            FarEnd::Held(user) | FarEnd::Listening(user) => return Ok(user),
            FarEnd::Unheld => tokio::time::sleep(ACCEPT_POLL).await,
            // Only root can make the kernel forward a port, as to a container.
            FarEnd::Missing => return Ok(User::Remote),
        }
    }
}

/// Why users cannot be told apart here, if they cannot.
pub fn blindness() -> Option<&'static io::Error> {
    TABLE.as_ref().err()
}

/// Connects so that this machine does not take the connection for the proxy's own user's, as
/// another daemon's admin port would. The mark is set first, since the other end looks as soon as
/// it accepts.
pub async fn connect_on_behalf(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    let ip = address.ip().to_canonical();
    if ip.is_loopback() || ip.is_unspecified() {
        SocketTable::mark_as_proxied(&socket, address)?;
    }
    socket.connect(address).await
}

/// All but the first are of addresses within this machine.
enum FarEnd {
    Held(User),
    Listening(User),
    Unheld,
    Missing,
}

fn far_end(stream: &TcpStream) -> io::Result<FarEnd> {
    let near = stream.local_addr()?;
    let far = stream.peer_addr()?;
    let is_local = far.ip().to_canonical().is_loopback() || far.ip() == near.ip();
    let Ok(table) = &*TABLE else {
        return Ok(FarEnd::Held(if is_local {
            User::Own
        } else {
            User::Remote
        }));
    };
    Ok(match table.lock().find(far, near)? {
        SocketEntry::Proxied => FarEnd::Held(User::Unknown),
        SocketEntry::Open(owner) => FarEnd::Held(user_of(owner)),
        _ if !is_local => FarEnd::Held(User::Remote),
        SocketEntry::Listening(owner) => FarEnd::Listening(user_of(owner)),
        SocketEntry::Unheld => FarEnd::Unheld,
        SocketEntry::Missing => FarEnd::Missing,
    })
}

fn user_of(owner: Owner) -> User {
    match owner {
        Owner::Own => User::Own,
        Owner::Other(number) => User::Other(number),
    }
}

/// A kernel without the module for TCP answers that every socket is missing, so one that exists is
/// looked up.
fn open_table() -> io::Result<Mutex<SocketTable>> {
    let mut table = SocketTable::open()?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    match table.find(listener.local_addr()?, (Ipv4Addr::UNSPECIFIED, 0).into())? {
        SocketEntry::Listening(Owner::Own) => Ok(Mutex::new(table)),
        _ => Err(io::Error::other(
            "the system does not say whose a socket is; Linux needs the module tcp_diag",
        )),
    }
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use socket2::SockRef;
    use tokio::net::TcpListener;

    use super::*;

    async fn connection(ip: &str) -> (TcpStream, TcpStream, SocketAddr) {
        let listener = TcpListener::bind((ip, 0)).await.unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap())
            .await
            .unwrap();
        let (server, address) = listener.accept().await.unwrap();
        (client, server, address)
    }

    #[tokio::test]
    async fn both_ends_of_our_own_connection_are_ours() {
        for ip in ["127.0.0.1", "127.0.0.9"] {
            let (client, server, address) = connection(ip).await;
            assert_eq!(Peer::of_client(&server, address).user, User::Own);
            assert_eq!(server_user(&client).await.unwrap(), User::Own);
        }
    }

    #[tokio::test]
    async fn a_server_is_found_though_it_is_tied_to_a_device() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        SockRef::from(&listener).bind_device(Some(b"lo")).unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap())
            .await
            .unwrap();
        let _server = listener.accept().await.unwrap();
        assert_eq!(server_user(&client).await.unwrap(), User::Own);
    }

    #[tokio::test]
    async fn a_client_that_has_hung_up_does_not_pass_for_root() {
        let (client, server, address) = connection("127.0.0.1").await;
        drop(client);
        // A child process of another test may hold the socket for a moment.
        while Peer::of_client(&server, address).user == User::Own {
            tokio::time::sleep(ACCEPT_POLL).await;
        }
        assert_eq!(Peer::of_client(&server, address).user, User::Unknown);
    }

    #[tokio::test]
    async fn a_connection_that_a_proxy_makes_is_not_its_users() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let _client = connect_on_behalf(listener.local_addr().unwrap())
            .await
            .unwrap();
        let (server, address) = listener.accept().await.unwrap();
        assert_eq!(Peer::of_client(&server, address).user, User::Unknown);
    }
}
