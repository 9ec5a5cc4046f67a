//! A site's response body on its way to the client.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;

use crate::fetch::meter::Meter;
use crate::fetch::send::SiteBody;
use crate::net::stream::{self, BoxError, Stall, Stream};
use crate::scheduler::{AtSite, RequestStats};
use crate::settings::Policy;
use crate::upstream::{Connection, Sender};

/// How a response's body arrives.
pub enum Transfer {
    /// All of it came with the head.
    Complete(Bytes),
    InProgress,
    /// An event stream or an upgrade, which may never end.
    Endless,
}

impl Transfer {
    pub fn has_an_end(&self) -> bool {
        !matches!(self, Self::Endless)
    }

    /// Whether the body has an end that is still to come.
    pub fn takes_time(&self, is_shaped: bool) -> bool {
        match self {
            Self::Complete(_) => is_shaped,
            Self::InProgress => true,
            Self::Endless => false,
        }
    }
}

/// Gives `response` a body that reads from `connection`.
pub fn start(
    response: Response<SiteBody>,
    mut connection: Connection,
    mut meter: Meter,
    stats: &RequestStats,
    policy: &Policy,
) -> (Response<stream::Body>, Transfer) {
    let (mut head, stream) = response.into_parts();
    let (body, transfer) = if head.status == StatusCode::SWITCHING_PROTOCOLS {
        head.extensions.insert(Upgraded::of(connection));
        (stream::Body::default(), Transfer::Endless)
    } else if let Sender::Http1(client) = &mut connection.sender
        && let Some(whole) = client.take_whole()
    {
        connection.put_back();
        meter.add(&whole);
        meter.finish();
        (stream::full(whole.clone()), Transfer::Complete(whole))
    } else {
        let (transfer, max_silence) = match is_endless(&head.headers) {
            true => (Transfer::Endless, policy.stream_timeout),
            false => (Transfer::InProgress, policy.response_timeout),
        };
        let mut download = Download {
            stream,
            connection: Some(connection),
            meter: Some(meter),
            stats: stats.clone(),
            stall: Stall::new(max_silence),
            at_site: None,
            has_an_end: transfer.has_an_end(),
        };
        if download.is_end_stream() {
            download.finish();
        }
        (download.boxed_unsync(), transfer)
    };
    (Response::from_parts(head, body), transfer)
}

pub fn is_endless(headers: &HeaderMap) -> bool {
    let media_type = headers
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.to_str().ok()?.split(';').next());
    media_type.is_some_and(|media_type| {
        [
            "text/event-stream",
            "multipart/x-mixed-replace",
            "application/x-ndjson",
        ]
        .iter()
        .any(|endless| media_type.trim().eq_ignore_ascii_case(endless))
    })
}

/// Holds the connection until the body ends or is dropped.
struct Download {
    stream: SiteBody,
    connection: Option<Connection>,
    meter: Option<Meter>,
    stats: RequestStats,
    stall: Stall,
    /// Set while more of the body is awaited. The time in which the client does not read is the
    /// client's.
    at_site: Option<AtSite<RequestStats>>,
    has_an_end: bool,
}

impl Download {
    fn finish(&mut self) {
        self.stream = None;
        if let Some(meter) = self.meter.take() {
            meter.finish();
        }
        if let Some(connection) = self.connection.take() {
            connection.put_back();
        }
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let poll = match &mut *self {
            Self {
                stream: Some(stream),
                ..
            } => Pin::new(stream).poll_frame(cx),
            Self {
                connection:
                    Some(Connection {
                        sender: Sender::Http1(client),
                        ..
                    }),
                ..
            } => client.poll_frame(cx).map_err(BoxError::from),
            _ => return Poll::Ready(None),
        };
        if poll.is_ready() {
            self.at_site = None;
        } else if self.has_an_end && self.at_site.is_none() {
            self.at_site = Some(AtSite::begin(self.stats.clone()));
        }
        let Some(frame) = ready!(self.stall.watch(cx, poll)) else {
            self.stats.count_cut_short();
            if let Some(connection) = &self.connection {
                connection.retire();
            }
            return Poll::Ready(Some(Err(
                "the site went silent in the middle of a response".into(),
            )));
        };
        if let (Some(meter), Some(Ok(frame))) = (&mut self.meter, &frame) {
            meter.add(frame.data_ref().map_or(&[], |data| data));
        }
        match &frame {
            Some(Err(_)) => self.stats.count_cut_short(),
            // A reader stops polling once it has the promised length, or the trailers.
            Some(Ok(frame)) if !frame.is_trailers() && !self.is_end_stream() => {}
            _ => self.finish(),
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.stream
            .as_ref()
            .map_or_else(|| self.size_hint().exact() == Some(0), Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        match (&self.stream, &self.connection) {
            (Some(stream), _) => stream.size_hint(),
            (
                None,
                Some(Connection {
                    sender: Sender::Http1(client),
                    ..
                }),
            ) => client.size_hint(),
            _ => SizeHint::with_exact(0),
        }
    }
}

/// In the extensions of a 101: the connection, which now speaks another protocol.
#[derive(Clone)]
pub struct Upgraded(Arc<Mutex<Option<Stream>>>);

impl Upgraded {
    fn of(connection: Connection) -> Self {
        let stream = if let Sender::Http1(client) = connection.sender {
            Some(client.into_stream())
        } else {
            None
        };
        Self(Arc::new(Mutex::new(stream)))
    }

    pub fn take(&self) -> Option<Stream> {
        self.0.lock().take()
    }
}
