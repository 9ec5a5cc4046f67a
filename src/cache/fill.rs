//! Copies a body into the store as it passes. It is read at the site's pace, so a slow client delays no waiter.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::{SharedFetch, release_waiters};
use crate::net::stream::{Body, BoxError};

/// The overhead charged for each piece, so that a body that comes a byte at a time is bounded too.
const BYTES_PER_PIECE: usize = 64;

pub struct CacheFill {
    pub shared: Option<SharedFetch>,
    pub max_bytes: usize,
    /// Shared by every body on its way into the store.
    pub memory: Arc<Semaphore>,
}

enum Piece {
    Data(Bytes),
    /// The copying has stopped, and the client reads on by itself.
    Rest(Body),
    Last(Option<Result<Frame<Bytes>, BoxError>>),
}

impl CacheFill {
    /// Gives the body for the client. `store` is called only with a whole one.
    pub fn start(self, body: Body, store: impl FnOnce(Bytes) + Send + 'static) -> Body {
        if body.is_end_stream() {
            store(Bytes::new());
            release_waiters(self.shared);
            return body;
        }
        let (sender, pieces) = mpsc::unbounded_channel();
        tokio::spawn(self.pump(body, sender, store));
        Relayed { pieces, rest: None, has_ended: false }.boxed_unsync()
    }

    async fn pump(self, mut body: Body, client: PieceSender, store: impl FnOnce(Bytes)) {
        let (mut copy, mut reserved) = (Vec::new(), self.memory.clone().try_acquire_many_owned(0).ok());
        let mut held_back = None;
        let last = loop {
            let data = match body.frame().await.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => data,
                Some(Ok(Err(trailers))) => break Piece::Last(Some(Ok(trailers))),
                Some(Err(error)) => break Piece::Last(Some(Err(error))),
                None => break Piece::Last(None),
            };
            let more = self.memory.clone().try_acquire_many_owned((data.len() + BYTES_PER_PIECE) as u32).ok();
            let has_room = reserved.as_mut().zip(more).map(|(reserved, more)| reserved.merge(more)).is_some();
            copy.extend_from_slice(&data);
            let fits = has_room && copy.len() <= self.max_bytes;
            // The last bytes wait until the page is stored, so that the client's next request finds it.
            if fits && body.is_end_stream() {
                held_back = Some(data);
                break Piece::Last(None);
            }
            let is_wanted = client.send((Piece::Data(data), None)).is_ok()
                || self.shared.as_ref().is_some_and(SharedFetch::has_waiters);
            if !fits || !is_wanted {
                break Piece::Rest(body);
            }
        };
        if let Piece::Last(None) = last {
            copy.shrink_to_fit();
            store(copy.into());
        }
        release_waiters(self.shared);
        _ = held_back.map(|data| client.send((Piece::Data(data), None)));
        // The memory stays reserved until the client has taken everything.
        _ = client.send((last, reserved));
    }
}

type PieceSender = mpsc::UnboundedSender<(Piece, Option<OwnedSemaphorePermit>)>;

struct Relayed {
    pieces: mpsc::UnboundedReceiver<(Piece, Option<OwnedSemaphorePermit>)>,
    rest: Option<Body>,
    has_ended: bool,
}

impl hyper::body::Body for Relayed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        while self.rest.is_none() && !self.has_ended {
            match ready!(self.pieces.poll_recv(cx)) {
                Some((Piece::Data(data), _)) => return Poll::Ready(Some(Ok(Frame::data(data)))),
                Some((Piece::Rest(body), _)) => self.rest = Some(body),
                Some((Piece::Last(frame), _)) => {
                    self.has_ended = true;
                    return Poll::Ready(frame);
                }
                None => return Poll::Ready(Some(Err("the proxy stopped in the middle of a response".into()))),
            }
        }
        self.rest.as_mut().map_or(Poll::Ready(None), |rest| Pin::new(rest).poll_frame(cx))
    }
}
