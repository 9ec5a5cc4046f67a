//! HTTP/2 connections to sites, each shared by the requests of one route.

use std::collections::HashMap;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use h2::client::{Builder, SendRequest};
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use super::Route;
use super::dial::Dialled;
use super::route::MAX_IDLE_TIME;
use crate::net::http1::response::MAX_HEAD_BYTES;
use crate::net::http2::SEND_BUFFER_BYTES;
use crate::net::origin::Origin;
use crate::util::single_flight::{Joined, RunGuard, SingleFlight};

/// Beyond this or the site's own limit, another connection is opened: a request with a permit must
/// not wait.
const MAX_STREAMS: usize = 100;
/// What a response reads ahead of a slow client. The connection has room for every stream's, so
/// none starves another.
const STREAM_WINDOW_BYTES: u32 = 256 << 10;
/// Connections beyond this serve one request each.
const MAX_SHARED: usize = 1024;
/// How long a request waits to share a connection that another is opening, before it opens its own.
const MAX_WAIT_TO_SHARE: Duration = Duration::from_secs(1);
/// How long a connection that is no longer wanted has to close cleanly.
const CLOSING_TIME: Duration = Duration::from_secs(2);
const MAX_HTTP1_SITES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const REMEMBER_HTTP1: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct H2Connections {
    state: Mutex<State>,
    dials: SingleFlight<Route, ()>,
}

#[derive(smart_default::SmartDefault)]
struct State {
    by_route: HashMap<Route, Vec<Arc<H2Connection>>>,
    count: usize,
    #[default(LruCache::sparse(MAX_HTTP1_SITES))]
    http1_sites: LruCache<Origin, (Http1Reason, Instant)>,
}

/// Why a site is spoken to in HTTP/1.1.
#[derive(Clone, Copy, PartialEq)]
pub enum Http1Reason {
    /// It turned HTTP/2 down in the handshake, so there will be no connection to share.
    Chosen,
    /// The site accepted HTTP/2 and then failed to serve over it, so HTTP/2 is not offered again.
    Required,
}

/// One connection. It closes once the store and every slot have let go of it.
struct H2Connection {
    sender: SendRequest<Bytes>,
    site_ip: Option<IpAddr>,
    /// The slots taken, and when one was last given up.
    usage: Mutex<(usize, Instant)>,
    is_retired: AtomicBool,
    _keep_open: oneshot::Sender<()>,
}

/// The right to one stream of a connection.
pub struct StreamSlot {
    connection: Arc<H2Connection>,
    connections: Arc<H2Connections>,
}

impl H2Connections {
    /// A slot on a connection that is in use, or has been idle for less than `max_idle`.
    pub fn take(self: &Arc<Self>, route: &Route, max_idle: Duration) -> Option<StreamSlot> {
        if !route.offers_http2 {
            return None;
        }
        let state = &mut *self.state.lock();
        let connections = state.by_route.get_mut(route)?;
        state.count -= connections
            .extract_if(.., |connection| !connection.is_usable(max_idle))
            .count();
        connections
            .iter()
            .find(|connection| connection.has_room())
            .map(|connection| self.slot(connection.clone()))
    }

    /// Makes other requests for `route` wait until the guard is dropped, or else waits for the dial
    /// that is under way.
    pub async fn begin_opening(&self, route: &Route) -> Option<RunGuard<Route, ()>> {
        if !route.offers_http2
            || !route.may_be_reused()
            || self.http1_reason(&route.origin).is_some()
        {
            return None;
        }
        match self.dials.join(route.clone(), ()) {
            Joined::Run(dial) => return Some(dial),
            Joined::Wait(mut dial) => _ = timeout(MAX_WAIT_TO_SHARE, dial.changed()).await,
        }
        None
    }

    /// Starts HTTP/2 on `stream`, for one request unless it is then offered for sharing.
    pub async fn handshake(
        self: &Arc<Self>,
        Dialled { stream, site_ip }: Dialled,
    ) -> Result<StreamSlot, h2::Error> {
        let (sender, connection) = Builder::new()
            .enable_push(false)
            .initial_max_send_streams(MAX_STREAMS)
            .initial_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(STREAM_WINDOW_BYTES * MAX_STREAMS as u32)
            .max_header_list_size(MAX_HEAD_BYTES as u32)
            .max_send_buffer_size(SEND_BUFFER_BYTES)
            .handshake(stream)
            .await?;
        let (_keep_open, unwanted) = oneshot::channel();
        // The connection's error is dropped here, because each of its streams reports it.
        tokio::spawn(async move {
            tokio::select! {
                _ = connection => {}
                () = async { _ = unwanted.await; sleep(CLOSING_TIME).await } => {}
            }
        });
        let usage = Mutex::new((0, Instant::now()));
        Ok(self.slot(Arc::new(H2Connection {
            sender,
            site_ip,
            usage,
            is_retired: AtomicBool::new(false),
            _keep_open,
        })))
    }

    pub fn share(&self, route: &Route, slot: &StreamSlot) {
        let state = &mut *self.state.lock();
        if route.may_be_reused() && state.count < MAX_SHARED {
            state.count += 1;
            state
                .by_route
                .entry(route.clone())
                .or_default()
                .push(slot.connection.clone());
        }
    }

    pub fn http1_reason(&self, site: &Origin) -> Option<Http1Reason> {
        let known = self.state.lock().http1_sites.get(site).copied();
        known
            .filter(|(_, since)| since.elapsed() < REMEMBER_HTTP1)
            .map(|(reason, _)| reason)
    }

    pub fn note_http1(&self, site: &Origin, reason: Http1Reason) {
        self.state
            .lock()
            .http1_sites
            .put(site.clone(), (reason, Instant::now()));
    }

    /// Forgets every connection. Requests that are under way on them finish.
    pub fn clear(&self) {
        let state = &mut *self.state.lock();
        state.by_route = HashMap::new();
        state.count = 0;
        state.http1_sites.clear();
    }

    pub fn sweep(&self) {
        let state = &mut *self.state.lock();
        state.by_route.retain(|_, connections| {
            connections.retain(|connection| connection.is_usable(MAX_IDLE_TIME));
            !connections.is_empty()
        });
        state.count = state.by_route.values().map(Vec::len).sum();
    }

    fn slot(self: &Arc<Self>, connection: Arc<H2Connection>) -> StreamSlot {
        connection.usage.lock().0 += 1;
        StreamSlot {
            connection,
            connections: self.clone(),
        }
    }
}

impl H2Connection {
    fn is_usable(&self, max_idle: Duration) -> bool {
        let (slots, last_used) = *self.usage.lock();
        // A new handle is always ready, unless the connection has failed or had a GOAWAY.
        let readiness = self
            .sender
            .clone()
            .poll_ready(&mut Context::from_waker(Waker::noop()));
        matches!(readiness, Poll::Ready(Ok(())))
            && !self.is_retired.load(Relaxed)
            && (slots > 0 || last_used.elapsed() < max_idle)
    }

    fn has_room(&self) -> bool {
        self.usage.lock().0 < self.sender.current_max_send_streams().min(MAX_STREAMS)
    }
}

impl StreamSlot {
    pub fn sender(&self) -> SendRequest<Bytes> {
        self.connection.sender.clone()
    }

    pub fn site_ip(&self) -> Option<IpAddr> {
        self.connection.site_ip
    }

    /// No new request joins the connection. Those that are on it finish. False if it was retired
    /// already.
    pub fn retire(&self) -> bool {
        !self.connection.is_retired.swap(true, Relaxed)
    }

    pub fn fall_back_to_http1(&self, site: &Origin) {
        self.retire();
        self.connections.note_http1(site, Http1Reason::Required);
    }
}

impl Drop for StreamSlot {
    fn drop(&mut self) {
        let mut usage = self.connection.usage.lock();
        *usage = (usage.0 - 1, Instant::now());
    }
}
