//! What the requests of one client connection share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::{HeaderMap, request};
use parking_lot::Mutex;

use super::caller::Caller;
use super::distrust::{self, Reception};
use super::socket::Socket;
use super::tunnel_grants::ConnectId;
use super::{Proxy, Run, own_services};
use crate::net::http1::Library;
use crate::net::origin::{Host, Origin, Scheme};
use crate::net::peer::Peer;
use crate::net::stream::Stream;
use crate::tls::OwnCertificate;
use crate::upstream::Logins;
use crate::util::hash::hash;

/// A client's TCP connection, or the TLS stream inside its intercepted CONNECT.
pub struct ClientConnection {
    pub proxy: Arc<Proxy>,
    pub peer: Peer,
    pub run: Option<Arc<Run>>,
    pub has_hung_up: Arc<dyn Fn() -> bool + Send + Sync>,
    /// The intercepted CONNECT that these requests come through.
    pub tunnel: Option<Tunnel>,
    pub socket: Socket,
    pub has_had_a_request: AtomicBool,
    pub logins: Logins,
    pub takeover: Mutex<Option<Takeover>>,
}

pub struct Tunnel {
    pub origin: Origin,
    pub server_name: Option<Host>,
    pub is_http2: bool,
    pub own_certificate: OwnCertificate,
    /// The CONNECT's header fields that say who is asking, and with what options.
    pub fields: HeaderMap,
    pub library: Option<Library>,
    pub may_be_grpc: bool,
}

impl Tunnel {
    /// Before any handshake in it.
    pub fn new(origin: Origin, connect: &request::Parts) -> Self {
        Self {
            origin,
            server_name: None,
            is_http2: false,
            own_certificate: OwnCertificate::Absent,
            fields: Caller::fields_of(&connect.headers),
            library: connect.extensions.get().copied(),
            may_be_grpc: own_services::may_be_grpc(&connect.headers),
        }
    }
}

/// Marks a response after which the client must open a new connection.
#[derive(Clone)]
pub struct EndsConnection;

/// What the stream is used for once the current response has been written.
pub enum Takeover {
    Splice {
        site: Stream,
        max_silence: Duration,
    },
    Intercept(Tunnel),
    /// It goes on as a connection of this run.
    Join(Arc<Run>),
    /// It keeps this run open.
    Hold(Arc<Run>),
}

impl ClientConnection {
    pub fn new(
        proxy: &Arc<Proxy>,
        socket: &Socket,
        peer: Peer,
        run: Option<Arc<Run>>,
        tunnel: Option<Tunnel>,
    ) -> Self {
        let watched = socket.clone();
        Self {
            proxy: proxy.clone(),
            peer,
            run,
            has_hung_up: Arc::new(move || watched.has_hung_up()),
            socket: socket.clone(),
            tunnel,
            has_had_a_request: AtomicBool::new(false),
            logins: Logins::default(),
            takeover: Mutex::new(None),
        }
    }

    /// Gives the stream to `takeover` once the current response has been written.
    pub fn hand_over(&self, takeover: Takeover) {
        *self.takeover.lock() = Some(takeover);
    }

    pub fn connect_id(&self, caller: &Caller, origin: &Origin, fields: &HeaderMap) -> ConnectId {
        let run = self.run.as_ref().map(|run| run.id);
        let fields: Vec<_> = fields.iter().collect();
        ConnectId(hash((
            origin,
            self.peer.address.ip(),
            caller.user,
            run,
            fields,
        )))
    }

    pub fn note_request(&self) {
        if !self.has_had_a_request.swap(true, Relaxed) {
            self.note_reception(Reception::Trusted);
        }
    }

    /// Only a connection inside intercepted TLS has been shown a certificate.
    pub fn note_reception(&self, reception: Reception) {
        if let Some(Tunnel { origin, .. }) = &self.tunnel
            && origin.scheme == Scheme::Https
        {
            let run = self.run.as_deref();
            let client = self.peer.address.ip();
            distrust::note(&self.proxy, run, client, &origin.host, reception);
        }
    }
}
