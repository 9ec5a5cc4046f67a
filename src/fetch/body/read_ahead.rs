//! A body whose beginning, or all of which, is held in memory.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, SizeHint};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use crate::net::stream::{Body, BoxError};

/// All bodies held in memory, together.
const MAX_HELD_BYTES: usize = 512 << 20;

/// How long the proxy waits for a body that it reads before the client does.
pub const READ_AHEAD_TIME: Duration = Duration::from_secs(2);

/// The memory that is left for bodies.
#[derive(Clone)]
pub struct Memory(Arc<Semaphore>);

impl Default for Memory {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_HELD_BYTES)))
    }
}

pub struct ReadAhead {
    data: Bytes,
    trailers: Option<HeaderMap>,
    rest: Rest,
    /// A chunked body is not over until its last chunk has been sent, even if it is empty.
    has_known_length: bool,
    reservation: Option<OwnedSemaphorePermit>,
}

enum Rest {
    Nothing,
    Unread(Body),
    Broken(BoxError),
}

/// Why reading stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    End,
    TooLong,
    TooSlow,
    OutOfMemory,
    Broken,
}

impl ReadAhead {
    /// Reads until `body` ends, passes `max_bytes`, or `deadline` comes.
    pub async fn read(
        mut body: Body,
        max_bytes: usize,
        deadline: Instant,
        memory: &Memory,
    ) -> (Self, Stop) {
        let has_known_length = body.size_hint().exact().is_some();
        let mut data = Vec::new();
        let mut trailers = None;
        let mut reservation: Option<OwnedSemaphorePermit> = None;
        let (rest, stop) = loop {
            if body.is_end_stream() {
                break (Rest::Nothing, Stop::End);
            }
            let frame = match timeout_at(deadline, body.frame()).await {
                Ok(Some(Ok(frame))) => frame,
                Ok(Some(Err(error))) => break (Rest::Broken(error), Stop::Broken),
                Ok(None) => break (Rest::Nothing, Stop::End),
                Err(_) => break (Rest::Unread(body), Stop::TooSlow),
            };
            let chunk = match frame.into_data() {
                Ok(chunk) => chunk,
                Err(frame) => {
                    trailers = frame.into_trailers().ok();
                    break (Rest::Nothing, Stop::End);
                }
            };
            data.extend_from_slice(&chunk);
            match (
                memory.0.clone().try_acquire_many_owned(chunk.len() as u32),
                &mut reservation,
            ) {
                (Ok(more), Some(held)) => held.merge(more),
                (Ok(first), None) => reservation = Some(first),
                (Err(_), _) => break (Rest::Unread(body), Stop::OutOfMemory),
            }
            if data.len() > max_bytes {
                break (Rest::Unread(body), Stop::TooLong);
            }
        };
        data.shrink_to_fit();
        (
            Self {
                data: data.into(),
                trailers,
                rest,
                has_known_length,
                reservation,
            },
            stop,
        )
    }

    pub fn beginning(&self) -> &[u8] {
        &self.data
    }

    /// A copy to send, if the whole body is here.
    pub fn replay(&self) -> Option<Self> {
        matches!(self.rest, Rest::Nothing).then(|| Self {
            data: self.data.clone(),
            trailers: self.trailers.clone(),
            rest: Rest::Nothing,
            has_known_length: self.has_known_length,
            reservation: None,
        })
    }
}

impl hyper::body::Body for ReadAhead {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if !self.data.is_empty() {
            self.reservation = None;
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.data)))));
        }
        if let Rest::Unread(body) = &mut self.rest {
            return Pin::new(body).poll_frame(cx);
        }
        Poll::Ready(match std::mem::replace(&mut self.rest, Rest::Nothing) {
            Rest::Broken(error) => Some(Err(error)),
            _ => self
                .trailers
                .take()
                .map(|trailers| Ok(Frame::trailers(trailers))),
        })
    }

    fn is_end_stream(&self) -> bool {
        let has_no_more = match &self.rest {
            Rest::Nothing => self.trailers.is_none(),
            Rest::Unread(body) => body.is_end_stream(),
            Rest::Broken(_) => false,
        };
        self.has_known_length && self.data.is_empty() && has_no_more
    }

    fn size_hint(&self) -> SizeHint {
        let unread = match &self.rest {
            Rest::Nothing => Some(0),
            Rest::Unread(body) => body.size_hint().exact(),
            Rest::Broken(_) => None,
        };
        let length = unread
            .filter(|_| self.has_known_length)
            .map(|unread| unread.saturating_add(self.data.len() as u64));
        length.map(SizeHint::with_exact).unwrap_or_default()
    }
}
