//! A site's response body on its way to the client.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use crate::scheduler::{Permit, Tally};
use crate::stream::{BoxError, Stall};
use crate::upstream::Connection;

/// Holds the connection and the permit until the body ends or is dropped.
pub struct Download {
    body: Incoming,
    connection: Option<Connection>,
    permit: Option<Permit>,
    tally: Arc<Tally>,
    stall: Stall,
}

impl Download {
    pub fn new(
        body: Incoming,
        connection: Connection,
        permit: Option<Permit>,
        tally: Arc<Tally>,
        max_silence: Duration,
    ) -> Self {
        let mut download = Self { body, connection: Some(connection), permit, tally, stall: Stall::new(max_silence) };
        if download.body.is_end_stream() {
            download.finish();
        }
        download
    }

    /// The connection goes back first, so that the request which gets the permit can use it.
    fn finish(&mut self) {
        if let Some(connection) = self.connection.take() {
            connection.put_back();
        }
        self.permit = None;
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let poll = Pin::new(&mut self.body).poll_frame(cx);
        let Some(frame) = ready!(self.stall.watch(cx, poll)) else {
            self.tally.count_cut_short();
            return Poll::Ready(Some(Err("the site went silent in the middle of a response".into())));
        };
        // A server stops polling once it has the promised length, or the trailers.
        let is_last = match &frame {
            Some(Ok(frame)) => frame.is_trailers() || self.body.is_end_stream(),
            Some(Err(_)) => {
                self.tally.count_cut_short();
                false
            }
            None => true,
        };
        if is_last {
            self.finish();
        }
        Poll::Ready(frame.map(|frame| frame.map_err(BoxError::from)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
