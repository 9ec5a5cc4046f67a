//! Copies a body into a spool, at the pace at which it is read.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, SizeHint};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::stream::{Body, BoxError};
use crate::util::spool::Spool;

const LAST_FRAME_TIME: Duration = Duration::from_secs(1);

type Next = Option<Result<Frame<Bytes>, BoxError>>;

/// `finish` is told whether the body came whole. The reader gets the body's end only after that has
/// run.
pub fn tee<F: Future<Output = ()> + Send>(
    mut body: Body,
    mut spool: Spool,
    finish: impl FnOnce(Spool, bool) -> F + Send + 'static,
) -> Body {
    let (reader, frames) = mpsc::channel(1);
    let left = body.size_hint().exact();
    tokio::spawn(async move {
        let (last, is_whole) = loop {
            let next = tokio::select! {
                biased;
                () = reader.closed() => break (None, false),
                next = body.frame() => next,
            };
            let Some(data) = next
                .as_ref()
                .and_then(|frame| frame.as_ref().ok()?.data_ref())
            else {
                let is_whole = !matches!(next, Some(Err(_)));
                break (next, is_whole);
            };
            spool.push(data).await;
            if is_complete(&mut body).await {
                break (next, true);
            }
            _ = reader.send(next).await;
        };
        drop(body);
        finish(spool, is_whole).await;
        _ = reader.send(last).await;
        _ = reader.send(None).await;
    });
    Copied { frames, left }.boxed_unsync()
}

/// Whether the data that was just read is the body's last. HTTP/2 may say so only in a further
/// frame, which is read.
pub async fn is_complete(body: &mut Body) -> bool {
    let has_its_length = body.size_hint().exact() == Some(0);
    if has_its_length && !body.is_end_stream() {
        _ = timeout(LAST_FRAME_TIME, body.frame()).await;
    }
    has_its_length || body.is_end_stream()
}

struct Copied {
    frames: mpsc::Receiver<Next>,
    left: Option<u64>,
}

impl hyper::body::Body for Copied {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Next> {
        if self.is_end_stream() {
            return Poll::Ready(None);
        }
        let next = ready!(self.frames.poll_recv(cx));
        let next = next
            .unwrap_or_else(|| Some(Err("the proxy stopped in the middle of a response".into())));
        self.left = match &next {
            Some(Ok(frame)) => self
                .left
                .map(|left| left.saturating_sub(frame.data_ref().map_or(0, Bytes::len) as u64)),
            Some(Err(_)) => self.left,
            None => Some(0),
        };
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.left == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::StreamExt;
    use http_body_util::StreamBody;

    use super::*;
    use crate::util::spool::SpoolSpace;

    #[tokio::test(start_paused = true)]
    async fn the_last_bytes_wait_for_the_copy_even_if_the_end_comes_after_them() {
        /// As HTTP/2 with a length, whose stream has not ended yet.
        struct LateEnd(Body, u64);
        impl hyper::body::Body for LateEnd {
            type Data = Bytes;
            type Error = BoxError;
            fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Next> {
                self.1 = 0;
                Pin::new(&mut self.0).poll_frame(cx)
            }
            fn size_hint(&self) -> SizeHint {
                SizeHint::with_exact(self.1)
            }
        }
        let frames = futures_util::stream::iter([Ok(Frame::data("ok".into()))])
            .chain(futures_util::stream::pending());
        let body = LateEnd(BodyExt::boxed_unsync(StreamBody::new(frames)), 2).boxed_unsync();
        let (done, mut outcome) = tokio::sync::oneshot::channel();
        let spool = SpoolSpace::new("unused".as_ref(), 9, 9).spool(Vec::new());
        let mut copied = tee(body, spool, async |spool, is_whole| {
            _ = done.send((spool.len(), is_whole))
        });
        assert!(copied.frame().await.is_some() && copied.is_end_stream());
        assert_eq!(outcome.try_recv(), Ok((2, true)));
    }
}
