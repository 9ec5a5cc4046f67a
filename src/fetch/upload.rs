//! A request's body: replayable if it is small, and otherwise streamed once.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Body as _;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::read_ahead::{Memory, ReadAhead, Stop};
use crate::failure::{Failure, Reason};
use crate::stream::Body;

const MAX_REPLAYABLE_BYTES: usize = 1 << 20;
/// How long a body of unknown or great length may be silent before it is taken for a stream and sent on.
const STREAM_SILENCE: Duration = Duration::from_secs(1);

pub enum Upload {
    Empty,
    Whole(ReadAhead),
    Streamed(Option<Body>, Arc<Mutex<Progress>>),
}

/// Tells a site that is slow to answer from a client that is slow to send.
pub struct Progress {
    pub last_chunk: Instant,
    pub client_failed: bool,
}

impl Upload {
    /// Reading before queueing also lets the server notice a client that hangs up.
    pub async fn prepare(body: Body, client_timeout: Duration, memory: &Memory) -> Result<Self, Failure> {
        if body.is_end_stream() {
            return Ok(Self::Empty);
        }
        let is_small = body.size_hint().exact().is_some_and(|length| length <= MAX_REPLAYABLE_BYTES as u64);
        let silence = if is_small { client_timeout } else { STREAM_SILENCE };
        match ReadAhead::read(body, MAX_REPLAYABLE_BYTES, || Instant::now() + silence, memory).await {
            (whole, Stop::End) => Ok(Self::Whole(whole)),
            (_, Stop::Broken) => Err(unfinished()),
            (_, Stop::TooSlow) if is_small => Err(unfinished()),
            (_, Stop::OutOfMemory) => {
                let message = "Too many request bodies are waiting in memory; send fewer at once.";
                Err(Failure::new(Reason::Overloaded, message).retry_after(Duration::from_secs(5)))
            }
            (begun, Stop::TooLong | Stop::TooSlow) => Ok(Self::streamed(begun)),
        }
    }

    fn streamed(begun: ReadAhead) -> Self {
        let progress = Arc::new(Mutex::new(Progress { last_chunk: Instant::now(), client_failed: false }));
        let (on_chunk, on_error) = (progress.clone(), progress.clone());
        let body = begun.inspect_frame(move |_| on_chunk.lock().last_chunk = Instant::now());
        Self::Streamed(Some(body.inspect_err(move |_| on_error.lock().client_failed = true).boxed_unsync()), progress)
    }

    pub fn is_replayable(&self) -> bool {
        !matches!(self, Self::Streamed(..))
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

    pub fn progress(&self) -> Option<Arc<Mutex<Progress>>> {
        if let Self::Streamed(_, progress) = self { Some(progress.clone()) } else { None }
    }
}

pub fn unfinished() -> Failure {
    Failure::new(Reason::BadRequest, "The request's body broke off, stalled or is badly chunked; send it again, whole.")
}
