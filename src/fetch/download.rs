//! A site's response body on its way to the client.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use crate::scheduler::{Permit, Tally};
use crate::stream::{self, BoxError, Stall};
use crate::upstream::Connection;

/// Holds the connection until the body ends or is dropped.
pub struct Download {
    body: Incoming,
    connection: Option<Connection>,
    tally: Arc<Tally>,
    stall: Stall,
    /// Told one poll late: on an error hyper drops what it has not yet written, which may be the head.
    breakage: Option<hyper::Error>,
}

impl Download {
    pub fn new(body: Incoming, connection: Connection, tally: Arc<Tally>, max_silence: Duration) -> Self {
        let mut download =
            Self { body, connection: Some(connection), tally, stall: Stall::new(max_silence), breakage: None };
        if download.body.is_end_stream() {
            download.finish();
        }
        download
    }

    fn finish(&mut self) {
        if let Some(connection) = self.connection.take() {
            connection.put_back();
        }
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(error) = self.breakage.take() {
            return Poll::Ready(Some(Err(error.into())));
        }
        let poll = Pin::new(&mut self.body).poll_frame(cx);
        let Some(frame) = ready!(self.stall.watch(cx, poll)) else {
            self.tally.count_cut_short();
            return Poll::Ready(Some(Err("the site went silent in the middle of a response".into())));
        };
        // A server stops polling once it has the promised length, or the trailers.
        let is_last = match frame {
            Some(Ok(ref frame)) => frame.is_trailers() || self.body.is_end_stream(),
            Some(Err(error)) => {
                self.tally.count_cut_short();
                self.breakage = Some(error);
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            None => true,
        };
        if is_last {
            self.finish();
        }
        Poll::Ready(frame.map(|frame| frame.map_err(BoxError::from)))
    }

    fn is_end_stream(&self) -> bool {
        self.breakage.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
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
