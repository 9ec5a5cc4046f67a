//! Accepts connections, and turns away those that are too many.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use super::socket::Socket;
use super::{Proxy, local_reply, serve};
use crate::error::{Failure, Reason};
use crate::net::http1::{ReplyMode, Server};
use crate::net::peer::Peer;
use crate::scheduler::HostEvent;

/// Beyond `max_connections`, this many more connections are answered with an error. The rest are
/// closed unanswered.
const MAX_BEING_TURNED_AWAY: usize = 256;

const TURN_AWAY_TIME: Duration = Duration::from_secs(2);

/// The wait after a failed accept, which nearly always means that file descriptors have run out.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(250);

impl Proxy {
    /// Serves until a drain begins, and then until the last connection has ended.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let served = TaskTracker::new();
        let turned_away = TaskTracker::new();
        while let Some((stream, peer)) = self
            .fetcher
            .scheduler
            .draining
            .run_until_cancelled(accept(&listener))
            .await
        {
            if served.len() < self.settings().max_connections as usize {
                let peer = Peer::of_client(&stream, peer);
                served.spawn(serve::serve(
                    self.clone(),
                    Socket::new(stream, self.settings().client_timeout),
                    peer,
                ));
                continue;
            }
            self.hints.too_many_connections();
            self.fetcher
                .scheduler
                .other_hosts()
                .count(HostEvent::Refusal(Reason::Overloaded));
            if turned_away.len() < MAX_BEING_TURNED_AWAY {
                turned_away.spawn(turn_away(self.clone(), stream));
            }
        }
        drop(listener);
        served.close();
        served.wait().await;
    }
}

pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    let mut has_warned = false;
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(
                        "cannot accept connections for now ({error}); check the limit on open files"
                    );
                }
                sleep(ACCEPT_BACKOFF).await;
            }
        }
    }
}

async fn turn_away(proxy: Arc<Proxy>, stream: TcpStream) {
    let message = "The proxy has too many connections; open fewer, or raise `max_connections`.";
    let failure = Failure::new(Reason::Overloaded, message).retry_after(Duration::from_secs(1));
    refuse_connection(stream, &failure, Some(&proxy)).await;
}

/// Answers a connection's first request with `failure`, and closes it.
pub async fn refuse_connection(stream: TcpStream, failure: &Failure, proxy: Option<&Proxy>) {
    let mut server = Server::new(Box::new(stream));
    if let Some(Ok((_, mode))) = server.next(TURN_AWAY_TIME).await {
        let refusal = match proxy {
            Some(proxy) => local_reply::early_refusal(failure, proxy),
            None => local_reply::refusal(failure),
        };
        _ = timeout(
            TURN_AWAY_TIME,
            server.respond(
                refusal,
                &ReplyMode {
                    keeps_alive: false,
                    ..mode
                },
            ),
        )
        .await;
    }
}
