//! One client connection: its HTTP requests, and then whatever a CONNECT or an upgrade turns it into.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::{HeaderMap, HeaderValue, Request, Response, Version, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::head::MAX_HEADERS;
use super::screen::{LastRequest, Screen};
use super::socket::Socket;
use super::{Proxy, http2, intercept, own, pipeline, splice};
use crate::failure::{Failure, Reason};
use crate::stream::{Body, Stream};
use crate::target::{Host, Origin, Scheme};

/// Bounds what is buffered for a slow client, and from a fast one.
const MAX_BUFFER_BYTES: usize = 128 << 10;
/// Node checks a certificate after the handshake, and rejects it by hanging up at once.
const HASTY_CLOSE: Duration = Duration::from_secs(1);

/// A run of HTTP requests on one stream.
pub struct Session {
    pub proxy: Arc<Proxy>,
    pub peer: SocketAddr,
    pub has_hung_up: Arc<dyn Fn() -> bool + Send + Sync>,
    /// The intercepted CONNECT that these requests come through.
    pub tunnel: Option<Tunnel>,
    last_request: Arc<OnceLock<LastRequest>>,
    requests: AtomicU64,
    socket: Socket,
    is_http_10: AtomicBool,
    takeover: Mutex<Option<(OnUpgrade, Takeover)>>,
}

pub struct Tunnel {
    pub origin: Origin,
    pub server_name: Option<Host>,
    pub is_http2: bool,
    /// Those of the CONNECT that say who is asking, and with what options.
    pub fields: HeaderMap,
}

pub enum Takeover {
    Splice { site: Stream, max_silence: Duration },
    Intercept(Tunnel),
}

/// Tunnels run in this same task, so that a drain waits for them too.
pub async fn serve(proxy: Arc<Proxy>, socket: Socket, peer: SocketAddr) {
    let (mut stream, mut tunnel): (Stream, Option<Tunnel>) = (Box::new(socket.io()), None);
    loop {
        let session = Session::new(&proxy, &socket, peer, tunnel);
        let began = Instant::now();
        let result = session.run(stream).await;
        if session.is_http_10.load(Relaxed) {
            if result.is_err() {
                return;
            }
            socket.reset_on_close(false);
        }
        if session.tunnel.as_ref().is_some_and(|tunnel| tunnel.origin.scheme == Scheme::Https) {
            match session.requests.load(Relaxed) {
                0 if began.elapsed() < HASTY_CLOSE && !proxy.is_draining() => {
                    proxy.hints.maybe_untrusted(peer.ip(), &proxy.leaves)
                }
                0 => {}
                _ => proxy.hints.trusted(peer.ip()),
            }
        }
        let Some((upgrade, takeover)) = session.takeover.into_inner() else { break };
        let Ok(client) = upgrade.await.map(TokioIo::new) else { break };
        match takeover {
            Takeover::Splice { site, max_silence } => {
                if splice::splice(Box::new(client), site, max_silence, &proxy.fetcher.scheduler.draining).await.is_err()
                {
                    socket.reset_on_close(true);
                }
                return;
            }
            Takeover::Intercept(outer) => {
                let Some(inner) = Box::pin(intercept::open(&proxy, Box::new(client), outer, peer.ip())).await else {
                    break;
                };
                (stream, tunnel) = (inner.0, Some(inner.1));
            }
        }
    }
    if !proxy.is_draining() {
        socket.close().await;
    }
}

impl Session {
    fn new(proxy: &Arc<Proxy>, socket: &Socket, peer: SocketAddr, tunnel: Option<Tunnel>) -> Self {
        let watched = socket.clone();
        Self {
            proxy: proxy.clone(),
            peer,
            has_hung_up: Arc::new(move || watched.has_hung_up()),
            socket: socket.clone(),
            tunnel,
            last_request: Arc::default(),
            requests: AtomicU64::new(0),
            is_http_10: AtomicBool::new(false),
            takeover: Mutex::new(None),
        }
    }

    /// Gives the stream to `takeover` once the current response has been written.
    pub fn hand_over(&self, client: OnUpgrade, takeover: Takeover) {
        *self.takeover.lock() = Some((client, takeover));
    }

    /// Gives the number of requests that came before.
    pub fn count_request(&self) -> u64 {
        self.requests.fetch_add(1, Relaxed)
    }

    async fn run(&self, stream: Stream) -> hyper::Result<()> {
        if self.tunnel.as_ref().is_some_and(|tunnel| tunnel.is_http2) {
            // Boxed, so that HTTP/1 connections do not carry its size.
            Box::pin(http2::serve(self, stream)).await;
            return Ok(());
        }
        let io = TokioIo::new(Screen::new(stream, self.last_request.clone()));
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.proxy.settings().client_timeout)
            .preserve_header_case(true)
            .title_case_headers(true)
            .auto_date_header(false)
            .max_headers(MAX_HEADERS)
            .max_buf_size(MAX_BUFFER_BYTES)
            .serve_connection(io, service_fn(|request| Box::pin(self.respond(request))))
            .with_upgrades();
        let mut connection = std::pin::pin!(connection);
        if let Some(result) = self.proxy.fetcher.scheduler.draining.run_until_cancelled(connection.as_mut()).await {
            return result;
        }
        connection.as_mut().graceful_shutdown();
        connection.await
    }

    async fn respond(&self, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        let number = self.count_request();
        let last = self.last_request.get().filter(|last| last.number == number);
        if request.version() == Version::HTTP_10 && !self.is_http_10.swap(true, Relaxed) {
            // Set beforehand, so that it holds even if the process ends in mid-response.
            self.socket.reset_on_close(true);
        }
        let mut response = match last.and_then(|last| last.complaint) {
            Some(complaint) => own::refusal(&Failure::new(Reason::BadRequest, complaint)),
            None => pipeline::answer(self, request).await,
        };
        if last.is_some() && self.takeover.lock().is_none() {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }
}
