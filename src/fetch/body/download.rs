//! A site's response body on its way to the client.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;

use crate::fetch::send::SiteBody;
use crate::net::stream::{self, BoxError, Stall, Stream};
use crate::scheduler::{HostStats, Permit};
use crate::upstream::{Connection, Sender};

/// Holds the connection until the body ends or is dropped.
pub struct Download {
    stream: SiteBody,
    connection: Option<Connection>,
    stats: Arc<HostStats>,
    stall: Stall,
}

impl Download {
    pub fn start(
        stream: SiteBody,
        connection: Connection,
        stats: Arc<HostStats>,
        max_silence: Duration,
    ) -> stream::Body {
        let mut download = Self { stream, connection: Some(connection), stats, stall: Stall::new(max_silence) };
        if download.is_end_stream() {
            download.finish();
            return stream::Body::default();
        }
        download.boxed_unsync()
    }

    fn finish(&mut self) {
        self.stream = None;
        self.connection.take().into_iter().for_each(Connection::put_back);
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let poll = match &mut *self {
            Self { stream: Some(stream), .. } => Pin::new(stream).poll_frame(cx),
            Self { connection: Some(Connection { sender: Sender::Http1(client), .. }), .. } => {
                client.poll_frame(cx).map_err(BoxError::from)
            }
            _ => return Poll::Ready(None),
        };
        let Some(frame) = ready!(self.stall.watch(cx, poll)) else {
            self.stats.count_cut_short();
            self.connection.iter().for_each(Connection::retire);
            return Poll::Ready(Some(Err("the site went silent in the middle of a response".into())));
        };
        match &frame {
            Some(Err(_)) => self.stats.count_cut_short(),
            // A reader stops polling once it has the promised length, or the trailers.
            Some(Ok(frame)) if !frame.is_trailers() && !self.is_end_stream() => {}
            _ => self.finish(),
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.stream.as_ref().map_or_else(|| self.size_hint().exact() == Some(0), Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        match (&self.stream, &self.connection) {
            (Some(stream), _) => stream.size_hint(),
            (None, Some(Connection { sender: Sender::Http1(client), .. })) => client.size_hint(),
            _ => SizeHint::with_exact(0),
        }
    }
}

/// A body that is all here already needs neither its connection nor its permit.
pub fn take_whole(connection: &mut Connection) -> Option<Bytes> {
    if let Sender::Http1(client) = &mut connection.sender { client.take_whole() } else { None }
}

/// In the extensions of a 101: the connection, which now speaks another protocol.
#[derive(Clone)]
pub struct Upgraded(Arc<Mutex<Option<Stream>>>);

impl Upgraded {
    pub fn of(connection: Connection) -> Self {
        let stream = if let Sender::Http1(client) = connection.sender { Some(client.into_stream()) } else { None };
        Self(Arc::new(Mutex::new(stream)))
    }

    pub fn take(&self) -> Option<Stream> {
        self.0.lock().take()
    }
}

/// Keeps a response's place in its host's window until its body ends or is dropped.
pub fn holding(body: stream::Body, permit: Option<Permit>) -> stream::Body {
    match permit {
        Some(permit) if !body.is_end_stream() => Holding { body, permit: Some(permit) }.boxed_unsync(),
        _ => body,
    }
}

struct Holding {
    body: stream::Body,
    permit: Option<Permit>,
}

impl Body for Holding {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if !matches!(frame, Some(Ok(_))) || self.body.is_end_stream() {
            self.permit = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
