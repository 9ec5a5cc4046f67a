//! Serves one client connection: its HTTP requests, and then whatever a CONNECT or an upgrade turns
//! it into.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::{Method, Version};
use tokio::io::AsyncReadExt;
use tokio::time::Instant;

use super::connection::{ClientConnection, EndsConnection, Takeover, Tunnel};
use super::distrust::Reception;
use super::intercept::Inside;
use super::keep_waiting::Interims;
use super::socket::Socket;
use super::{Proxy, headers, http2, intercept, local_reply, pipeline, splice};
use crate::error::{Failure, Reason};
use crate::net::http1::{Fault, ReplyMode, Server};
use crate::net::peer::Peer;
use crate::net::stream::Stream;
use crate::tls::client_hello;

/// Node checks a certificate after the handshake, and rejects it by hanging up at once.
const HASTY_CLOSE: Duration = Duration::from_secs(1);

/// What becomes of a stream after its last request.
enum Ending {
    Close,
    Reset,
    HandOver(Stream),
}

/// Tunnels run in this same task, so that a drain waits for them too.
pub async fn serve(proxy: Arc<Proxy>, socket: Socket, peer: Peer) {
    let (mut stream, mut tunnel): (Stream, Option<Tunnel>) = (Box::new(socket.io()), None);
    let mut run = proxy.runs.private();
    loop {
        let connection = ClientConnection::new(&proxy, &socket, peer, run.clone(), tunnel.take());
        let began = Instant::now();
        let rest = connection.run(stream).await;
        if !connection.has_had_a_request.load(Relaxed)
            && began.elapsed() < HASTY_CLOSE
            && !proxy.is_draining()
        {
            connection.note_reception(Reception::HungUp);
        }
        let (client, takeover) = match (rest, connection.takeover.into_inner()) {
            (Ending::HandOver(client), Some(takeover)) => (client, takeover),
            (Ending::Reset, _) => return,
            _ => break,
        };
        match takeover {
            Takeover::Splice { site, max_silence } => {
                return Box::pin(pass_through(&proxy, &socket, client, site, max_silence)).await;
            }
            Takeover::Join(joined) => {
                stream = client;
                run = Some(joined);
            }
            Takeover::Hold(_run) => {
                let mut client = client;
                proxy
                    .fetcher
                    .scheduler
                    .draining
                    .run_until_cancelled(client.read_u8())
                    .await;
                return;
            }
            Takeover::Intercept(outer) => {
                let ip = peer.address.ip();
                let opening = intercept::open(&proxy, client, outer, ip, run.as_deref());
                match Box::pin(opening).await {
                    Some(Inside::Http(inner, opened)) => {
                        stream = inner;
                        tunnel = Some(opened);
                    }
                    Some(Inside::PlainGrpc(client, opened)) => {
                        let connection =
                            ClientConnection::new(&proxy, &socket, peer, run, Some(opened));
                        return Box::pin(carry_grpc(connection, client)).await;
                    }
                    Some(Inside::UnservedTls(client, opened)) => {
                        let connection =
                            ClientConnection::new(&proxy, &socket, peer, run, Some(opened));
                        return Box::pin(carry_tls(connection, client)).await;
                    }
                    None => break,
                }
            }
        }
    }
    if !proxy.is_draining() {
        socket.close().await;
    }
}

async fn carry_grpc(connection: ClientConnection, client: Stream) {
    match pipeline::open_for_grpc(&connection).await {
        Ok((site, max_silence)) => {
            let ClientConnection { proxy, socket, .. } = &connection;
            pass_through(proxy, socket, client, site, max_silence).await;
        }
        Err(failure) => tracing::debug!("cannot carry gRPC: {}", failure.message),
    }
}

async fn carry_tls(connection: ClientConnection, client: Stream) {
    let ClientConnection { proxy, socket, .. } = &connection;
    match pipeline::open_for_tls(&connection).await {
        Some((site, max_silence)) => pass_through(proxy, socket, client, site, max_silence).await,
        None => client_hello::refuse(client).await,
    }
}

async fn pass_through(
    proxy: &Proxy,
    socket: &Socket,
    client: Stream,
    site: Stream,
    max_silence: Duration,
) {
    let draining = &proxy.fetcher.scheduler.draining;
    let spliced = splice::splice(client, site, max_silence, draining).await;
    if spliced.is_err() {
        socket.reset_on_close(true);
    }
}

impl ClientConnection {
    async fn run(&self, stream: Stream) -> Ending {
        if self.tunnel.as_ref().is_some_and(|tunnel| tunnel.is_http2) {
            // Boxed, so that HTTP/1 connections do not carry its size.
            Box::pin(http2::serve(self, stream)).await;
            return Ending::Close;
        }
        let mut server = Server::new(stream);
        let mut resets = false;
        match self.answer_all(&mut server, &mut resets).await {
            Err(_) => {
                server.abandon();
                return if resets { Ending::Reset } else { Ending::Close };
            }
            Ok(()) if resets => self.socket.reset_on_close(false),
            Ok(()) => {}
        }
        if self.takeover.lock().is_some() {
            return server.into_stream().map_or(Ending::Close, Ending::HandOver);
        }
        server.close().await;
        Ending::Close
    }

    /// `resets` is set once the socket has been made to close with a reset.
    async fn answer_all(&self, server: &mut Server, resets: &mut bool) -> Result<(), Fault> {
        let patience = self.proxy.settings().client_timeout;
        let mut drain = pin!(self.proxy.fetcher.scheduler.draining.cancelled());
        loop {
            let next = tokio::select! {
                biased;
                next = server.next(patience) => next,
                () = &mut drain => None,
            };
            let Some(next) = next else { return Ok(()) };
            self.note_request();
            let (request, mut mode) = match next {
                Ok(accepted) => accepted,
                Err(complaint) => {
                    let refusal = local_reply::early_refusal(
                        &Failure::new(Reason::BadRequest, complaint),
                        &self.proxy,
                    );
                    return server.respond(refusal, &ReplyMode::UNKNOWN).await.map(drop);
                }
            };
            if mode.version == Version::HTTP_10 && !std::mem::replace(resets, true) {
                // It takes a plain close for the end of a body. Set now, this holds even if the
                // process dies.
                self.socket.reset_on_close(true);
            }
            // What follows such a request is another protocol, even if the request is refused.
            mode.keeps_alive &=
                mode.method != Method::CONNECT && !headers::asks_for_websocket(request.headers());
            let interims = Interims::default();
            let response = server
                .attend(pin!(pipeline::answer(self, request, &interims)), |cx| {
                    interims.poll_due(cx)
                })
                .await;
            let response = response.ok_or(Fault::Closed)?;
            mode.keeps_alive &= !self.proxy.is_draining()
                && response.extensions().get::<EndsConnection>().is_none();
            if !server.respond(response, &mode).await? {
                return Ok(());
            }
        }
    }
}
