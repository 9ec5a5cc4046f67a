//! A request's body: replayable if it is small, and otherwise streamed once.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::read_ahead::{Memory, ReadAhead, Stop};
use crate::error::{Failure, Reason};
use crate::net::stream::{Body, BoxError, Stall};

const MAX_REPLAYABLE_BYTES: usize = 1 << 20;
/// A body of unknown or great length that takes longer than this is a stream, and is sent on as it
/// comes.
const STREAM_AFTER: Duration = Duration::from_secs(1);
/// More than the socket buffers at both ends can hold.
const BYTES_IN_TRANSIT: usize = 16 << 20;
/// Time for a closed socket's last packet to follow its data.
const CLOSE_LAG: Duration = Duration::from_millis(20);

pub enum Upload {
    Empty,
    Whole(Box<ReadAhead>),
    Streamed(Option<Body>, Arc<Mutex<UploadProgress>>),
}

/// Tells a site that is slow to answer from a client that is slow to send.
#[derive(Clone, Copy, PartialEq)]
pub enum UploadProgress {
    AwaitingClient,
    AwaitingSiteSince(Instant),
    ClientFailed,
}

impl Upload {
    /// Reading before queueing also lets the server notice a client that hangs up.
    pub async fn prepare(
        body: Body,
        client_timeout: Duration,
        memory: &Memory,
    ) -> Result<Self, Failure> {
        if body.is_end_stream() {
            return Ok(Self::Empty);
        }
        let is_small = body
            .size_hint()
            .exact()
            .is_some_and(|length| length <= MAX_REPLAYABLE_BYTES as u64);
        let deadline = Instant::now()
            + if is_small {
                client_timeout
            } else {
                STREAM_AFTER
            };
        match Box::pin(ReadAhead::read(
            body,
            MAX_REPLAYABLE_BYTES,
            deadline,
            memory,
        ))
        .await
        {
            (whole, Stop::End) => Ok(Self::Whole(Box::new(whole))),
            (_, Stop::Broken) => Err(unfinished()),
            (_, Stop::TooSlow) if is_small => Err(unfinished()),
            (_, Stop::OutOfMemory) => {
                let message = "Too many request bodies are waiting in memory; send fewer at once.";
                Err(Failure::new(Reason::Overloaded, message).retry_after(Duration::from_secs(5)))
            }
            (body, Stop::TooLong | Stop::TooSlow) => {
                let progress = Arc::new(Mutex::new(UploadProgress::AwaitingSiteSince(
                    Instant::now(),
                )));
                let watched = Watched {
                    body,
                    progress: progress.clone(),
                    stall: Stall::new(client_timeout),
                };
                Ok(Self::Streamed(Some(watched.boxed_unsync()), progress))
            }
        }
    }

    /// Reads the bytes that the client has sent so far, because a hang-up is seen only after them.
    pub async fn catch_up(&mut self, memory: &Memory) {
        if let Self::Streamed(slot, progress) = self
            && let Some(body) = slot.take()
        {
            *slot = Some(
                ReadAhead::read(
                    body,
                    BYTES_IN_TRANSIT,
                    Instant::now() + STREAM_AFTER,
                    memory,
                )
                .await
                .0
                .boxed_unsync(),
            );
            // What was read is now for the site to take, and a site that takes none must time out.
            if let awaiting @ UploadProgress::AwaitingClient = &mut *progress.lock() {
                *awaiting = UploadProgress::AwaitingSiteSince(Instant::now());
            }
            tokio::time::sleep(CLOSE_LAG).await;
        }
    }

    pub fn is_replayable(&self) -> bool {
        !matches!(self, Self::Streamed(..))
    }

    /// `None` if it is streamed.
    pub fn contents(&self) -> Option<&[u8]> {
        match self {
            Self::Empty => Some(&[]),
            Self::Whole(whole) => Some(whole.beginning()),
            Self::Streamed(..) => None,
        }
    }

    pub fn take(&mut self) -> Body {
        match self {
            Self::Empty => None,
            Self::Whole(whole) => whole.replay().map(BodyExt::boxed_unsync),
            Self::Streamed(body, _) => body.take(),
        }
        .unwrap_or_default()
    }

    /// Takes back a body that never left.
    pub fn restore(&mut self, unsent: Body) {
        if let Self::Streamed(body, _) = self {
            *body = Some(unsent);
        }
    }

    pub fn progress(&self) -> Option<Arc<Mutex<UploadProgress>>> {
        if let Self::Streamed(_, progress) = self {
            Some(progress.clone())
        } else {
            None
        }
    }
}

pub fn unfinished() -> Failure {
    Failure::new(
        Reason::BadRequest,
        "The request's body broke off, stalled or is badly chunked; send it again, whole.",
    )
}

struct Watched {
    body: ReadAhead,
    progress: Arc<Mutex<UploadProgress>>,
    stall: Stall,
}

impl hyper::body::Body for Watched {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let poll = Pin::new(&mut self.body).poll_frame(cx);
        let poll = self
            .stall
            .watch(cx, poll)
            .map(|frame| frame.unwrap_or_else(|| Some(Err(unfinished().into()))));
        *self.progress.lock() = match poll {
            Poll::Pending => UploadProgress::AwaitingClient,
            Poll::Ready(Some(Err(_))) => UploadProgress::ClientFailed,
            Poll::Ready(_) => UploadProgress::AwaitingSiteSince(Instant::now()),
        };
        poll
    }
}
