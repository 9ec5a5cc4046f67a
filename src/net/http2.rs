//! Bodies on HTTP/2 streams, for clients and sites alike. These use h2 itself: through hyper, a
//! stream that is not read has no timeout, and a request that a site never processed cannot always
//! be told from one that it did.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::{Reason, RecvStream, SendStream};
use http::{HeaderMap, HeaderName, header};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, SizeHint};
use tokio::time::timeout;

use crate::net::stream::{Body, BoxError};

/// What one stream may have waiting for the socket.
pub const SEND_BUFFER_BYTES: usize = 64 << 10;

/// Ends in an error unless the peer ended the stream, at the length that it promised.
pub struct Received {
    stream: RecvStream,
    bytes_left: Option<u64>,
}

impl Received {
    pub fn new(stream: RecvStream, headers: &HeaderMap) -> Self {
        let length = headers
            .get(header::CONTENT_LENGTH)
            .and_then(|length| length.to_str().ok()?.parse().ok());
        Self {
            stream,
            bytes_left: length,
        }
    }
}

impl hyper::body::Body for Received {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Some(data) = ready!(self.stream.poll_data(cx)?) else {
            return Poll::Ready(
                ready!(self.stream.poll_trailers(cx)?)
                    .map(Frame::trailers)
                    .map(Ok),
            );
        };
        _ = self.stream.flow_control().release_capacity(data.len());
        self.bytes_left = self
            .bytes_left
            .map(|left| left.saturating_sub(data.len() as u64));
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.bytes_left
            .map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}

/// Resets the stream if the body breaks off, or if the peer takes none of it for `max_stall`.
pub async fn send_body(body: Body, mut stream: SendStream<Bytes>, max_stall: Duration) {
    if copy(body, &mut stream, max_stall).await.is_none() {
        stream.send_reset(Reason::INTERNAL_ERROR);
    }
}

async fn copy(mut body: Body, stream: &mut SendStream<Bytes>, max_stall: Duration) -> Option<()> {
    loop {
        let frame = tokio::select! {
            biased;
            frame = body.frame() => frame,
            _ = poll_fn(|cx| stream.poll_reset(cx)) => return None,
        };
        let mut data = match frame.transpose().ok()?.map(Frame::into_data) {
            Some(Ok(data)) => data,
            Some(Err(last)) => {
                return stream
                    .send_trailers(without(
                        &last.into_trailers().ok()?,
                        is_about_the_connection,
                    ))
                    .ok();
            }
            None => return stream.send_data(Bytes::new(), true).ok(),
        };
        while !data.is_empty() {
            // Room is claimed only for bytes in hand, so that a quiet stream holds none of the
            // connection's window.
            stream.reserve_capacity(data.len().min(SEND_BUFFER_BYTES));
            while stream.capacity() == 0 {
                timeout(max_stall, poll_fn(|cx| stream.poll_capacity(cx)))
                    .await
                    .ok()??
                    .ok()?;
            }
            let piece = data.split_to(stream.capacity().min(data.len()));
            let is_last = data.is_empty() && body.is_end_stream();
            stream.send_data(piece, is_last).ok()?;
            if is_last {
                return Some(());
            }
        }
    }
}

/// The fields that HTTP/2 forbids (RFC 9113, section 8.2.2).
pub fn is_about_the_connection(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection" | "keep-alive" | "proxy-connection" | "te" | "transfer-encoding" | "upgrade"
    )
}

/// Keeps the order, which `HeaderMap::remove` would not.
pub fn without(headers: &HeaderMap, goes: impl Fn(&HeaderName) -> bool) -> HeaderMap {
    let mut kept = HeaderMap::with_capacity(headers.keys_len());
    kept.extend(
        headers
            .iter()
            .filter(|(name, _)| !goes(name))
            .map(|(name, value)| (name.clone(), value.clone())),
    );
    kept
}
