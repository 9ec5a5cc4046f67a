//! Connections to sites and exits, and the store of idle HTTP/1 ones.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::lenient::Lenient;
use super::pool::Lease;
use super::{Route, Seat};
use crate::stream::{Body, BoxError, Stream};

const MAX_RESPONSE_HEADERS: usize = 1000;
/// Bounds a response head, and what a connection reads ahead of a slow client.
pub const MAX_BUFFER_BYTES: usize = 256 << 10;
const MAX_IDLE: usize = 2048;
pub const MAX_IDLE_TIME: Duration = Duration::from_secs(60);
/// A connection is put back as its response ends, a moment before its own task has seen that.
const SETTLING_TIME: Duration = Duration::from_millis(100);

pub async fn handshake<B>(stream: Stream) -> hyper::Result<SendRequest<B>>
where
    B: hyper::body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let (sender, connection) = Builder::new()
        .preserve_header_case(true)
        .title_case_headers(true)
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .ignore_invalid_headers_in_responses(true)
        .max_headers(MAX_RESPONSE_HEADERS)
        .max_buf_size(MAX_BUFFER_BYTES)
        .handshake(TokioIo::new(Lenient::new(stream)))
        .await?;
    // Its errors reach whoever holds the sender or the body. It ends when they are dropped.
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

pub enum Sender {
    Http1(SendRequest<Body>),
    Http2(Arc<Seat>),
}

pub struct Connection {
    pub sender: Sender,
    pub route: Route,
    pub is_reused: bool,
    pub(super) lease: Option<Lease>,
    home: Arc<IdleConnections>,
    generation: u64,
}

impl Connection {
    /// Offers the connection for reuse. Dropping it closes it instead, unless it is shared.
    pub fn put_back(self) {
        let Sender::Http1(sender) = self.sender else { return };
        let mut idle = self.home.0.lock();
        if idle.generation == self.generation
            && idle.count < MAX_IDLE
            && !sender.is_closed()
            && self.route.may_be_reused()
        {
            idle.count += 1;
            idle.by_route.entry(self.route).or_default().push((sender, Instant::now()));
        }
    }

    /// For a connection that has gone silent, and may be dead: no new request is to share it.
    pub fn retire(&self) {
        if let Sender::Http2(seat) = &self.sender {
            seat.retire();
        }
    }
}

#[derive(Default)]
pub struct IdleConnections(Mutex<Idle>);

#[derive(Default)]
struct Idle {
    /// Oldest first.
    by_route: HashMap<Route, Vec<(SendRequest<Body>, Instant)>>,
    count: usize,
    generation: u64,
}

impl IdleConnections {
    pub fn adopt(self: &Arc<Self>, sender: Sender, route: Route) -> Connection {
        Connection {
            sender,
            route,
            is_reused: false,
            lease: None,
            home: self.clone(),
            generation: self.0.lock().generation,
        }
    }

    /// The most recently used live connection that has been idle for less than `max_idle`.
    pub async fn take(self: &Arc<Self>, route: &Route, max_idle: Duration) -> Option<Connection> {
        loop {
            let mut sender = self.pop(route, max_idle)?;
            if sender.is_ready() || matches!(timeout(SETTLING_TIME, sender.ready()).await, Ok(Ok(()))) {
                return Some(Connection { is_reused: true, ..self.adopt(Sender::Http1(sender), route.clone()) });
            }
        }
    }

    fn pop(&self, route: &Route, max_idle: Duration) -> Option<SendRequest<Body>> {
        let mut idle = self.0.lock();
        let (sender, since) = idle.by_route.get_mut(route)?.pop()?;
        idle.count -= 1;
        (since.elapsed() < max_idle).then_some(sender)
    }

    /// Those that are in use now will not be taken back either.
    pub fn clear(&self) {
        let mut idle = self.0.lock();
        *idle = Idle { generation: idle.generation + 1, ..Idle::default() };
    }

    pub fn sweep(&self) {
        let mut idle = self.0.lock();
        idle.by_route.retain(|_, senders| {
            senders.retain(|(sender, since)| !sender.is_closed() && since.elapsed() < MAX_IDLE_TIME);
            !senders.is_empty()
        });
        idle.count = idle.by_route.values().map(Vec::len).sum();
    }
}
