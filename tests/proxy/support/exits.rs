//! Upstream proxies that carry tunnels to loopback sites.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::ServerConfig;

use super::{Site, Wire};

/// An HTTP exit that answers CONNECT, and then passes requests on one at a time. It leads to
/// `site`, whatever is asked.
pub fn tunnelling_exit(
    tls: Option<Arc<ServerConfig>>,
    site: impl Fn() -> Wire + Send + Sync + 'static,
    inner: Option<Arc<ServerConfig>>,
) -> Site {
    Site::scripted_on("127.0.0.1", tls, move |request, wire| {
        if !request.head.starts_with("CONNECT") {
            return wire.send(super::OK);
        }
        wire.send("HTTP/1.1 200 OK\r\n\r\n");
        let outer = std::mem::replace(wire, Wire::new(std::io::empty()));
        let mut client = outer.accept_tls(inner.clone().unwrap());
        let mut site = site();
        while let Some(request) = client.message() {
            let response = site.ask(&request.head);
            client.send([response.head.as_bytes(), &response.body].concat());
        }
        false
    })
}

/// A SOCKS5 exit that leads to `site`, whatever is asked. It keeps each `user:password@target`.
pub struct SocksExit {
    pub address: SocketAddr,
    pub asked: Arc<Mutex<Vec<String>>>,
}

impl SocksExit {
    pub fn to(site: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let exit = Self {
            address: listener.local_addr().unwrap(),
            asked: Arc::default(),
        };
        let asked = exit.asked.clone();
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let Some(request) = negotiate(&mut client) else {
                    continue;
                };
                asked.lock().unwrap().push(request);
                let site = TcpStream::connect(site).unwrap();
                for (mut from, mut to) in [
                    (client.try_clone().unwrap(), site.try_clone().unwrap()),
                    (site, client),
                ] {
                    thread::spawn(move || {
                        (
                            std::io::copy(&mut from, &mut to),
                            to.shutdown(Shutdown::Both),
                        )
                    });
                }
            }
        });
        exit
    }
}

/// It asks for a password even where none was offered.
fn negotiate(client: &mut TcpStream) -> Option<String> {
    let take = |count: u8| {
        let mut bytes = vec![0; count.into()];
        (&*client).read_exact(&mut bytes).ok().map(|()| bytes)
    };
    let text = || String::from_utf8(take(take(1)?[0])?).ok();
    let say = |bytes: &[u8]| (&*client).write_all(bytes).ok();
    take(take(2)?[1])?;
    say(&[5, 2])?;
    let _ = take(1)?;
    let user = text()?;
    let password = text()?;
    say(&[1, 0])?;
    let target = if take(4)?[3] == 3 {
        text()?
    } else {
        format!("{:?}", take(4)?)
    };
    take(2)?;
    say(&[5, 0, 0, 3, 1, b'x', 0, 0])?;
    Some(format!("{user}:{password}@{target}"))
}
