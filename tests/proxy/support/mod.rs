pub mod certificates;
mod daemon;
mod exits;
pub mod http2;
mod run;
mod site;
mod wire;

use std::time::{Duration, Instant};

pub use daemon::{Daemon, FAST, UNPACED, command};
pub use exits::{SocksExit, tunnelling_exit};
pub use run::{Run, outcome};
pub use site::{OK, Site, SiteCa, page, reply};
pub use wire::{Message, Wire};

pub const PATIENCE: Duration = Duration::from_secs(30);

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "the condition never came true");
        pause(0.02);
    }
}

pub fn pause(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds));
}

/// An address that refuses connections for as long as the socket is kept.
pub fn closed_port() -> (socket2::Socket, std::net::SocketAddr) {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket
        .bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into())
        .unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

/// Runs `check` over HTTP and over HTTPS, with a fresh daemon and a site that `script` answers for.
/// It is given the request and how many came before it. More keys of `[defaults]` go in `settings`.
pub fn over_both_schemes(
    settings: &str,
    script: fn(&Message, usize) -> String,
    check: impl Fn(&Daemon, &Site),
) {
    let ca = SiteCa::new();
    for tls in [None, ca.certify("127.0.0.1")] {
        let turn = std::sync::atomic::AtomicUsize::new(0);
        let site = Site::scripted_on("127.0.0.1", tls, move |request, wire| {
            let response = script(
                request,
                turn.fetch_add(1, std::sync::atomic::Ordering::SeqCst),
            );
            wire.send(&response) && !response.contains("Connection: close")
        });
        check(
            &Daemon::start(&format!("{UNPACED}{settings}\n{}", ca.trusted())),
            &site,
        );
    }
}
