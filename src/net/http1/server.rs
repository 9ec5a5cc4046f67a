//! One connection from a client, a request at a time.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, Version, header};
use http_body_util::BodyExt;
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use tokio::time::Instant;

use super::decoder::Decoder;
use super::encoder::Encoder;
use super::input::Input;
use super::{Fault, Framing, request, response};
use crate::net::batching::yield_before_write;
use crate::net::stream::{Body, BoxError, Deadline, Stream};

const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";

pub struct Server {
    /// Shared with the request's body.
    line: Arc<Mutex<Line>>,
    timer: Deadline,
}

struct Line {
    input: Input,
    body: Decoder,
    /// What is still to be written of a `100 Continue`. One for `Expect` goes when the body is
    /// first waited for.
    invitation: Option<&'static [u8]>,
    is_body_wanted: bool,
    /// Wakes the server, which waits for the body to be read.
    watcher: Option<Waker>,
}

/// What a response must know of its request.
pub struct ReplyMode {
    pub method: Method,
    pub version: Version,
    pub keeps_alive: bool,
}

impl ReplyMode {
    /// For a request that could not be read.
    pub const UNKNOWN: Self = Self {
        method: Method::GET,
        version: Version::HTTP_11,
        keeps_alive: false,
    };
}

impl Server {
    pub fn new(stream: Stream) -> Self {
        let line = Line {
            input: Input::new(stream),
            body: Decoder::Done,
            invitation: None,
            is_body_wanted: false,
            watcher: None,
        };
        Self {
            line: Arc::new(Mutex::new(line)),
            timer: Deadline::default(),
        }
    }

    /// `None` if the client leaves, or sends no whole head within `limit`. An error is a sentence
    /// for the client.
    pub async fn next(
        &mut self,
        limit: Duration,
    ) -> Option<Result<(Request<Body>, ReplyMode), &'static str>> {
        let deadline = Instant::now() + limit;
        poll_fn(|cx| {
            let mut line = self.line.lock();
            let request::RequestHead {
                parts,
                framing,
                keeps_alive,
            } = match line
                .input
                .poll_head(cx, request::MAX_HEAD_BYTES, request::parse)
            {
                Poll::Ready(Ok(head)) => head,
                Poll::Ready(Err(Fault::Invalid(complaint))) => {
                    return Poll::Ready(Some(Err(complaint)));
                }
                Poll::Ready(Err(_)) => return Poll::Ready(None),
                Poll::Pending => return self.timer.poll(cx, deadline).map(|()| None),
            };
            line.body = framing.into();
            let mode = ReplyMode {
                method: parts.method.clone(),
                version: parts.version,
                keeps_alive,
            };
            if line.body == Decoder::Done {
                return Poll::Ready(Some(Ok((
                    Request::from_parts(parts, Body::default()),
                    mode,
                ))));
            }
            let expects = parts
                .headers
                .get(header::EXPECT)
                .is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue"));
            line.invitation = (expects && parts.version == Version::HTTP_11).then_some(CONTINUE);
            line.is_body_wanted = true;
            let body = RequestBody {
                line: self.line.clone(),
                state: line.body,
            }
            .boxed_unsync();
            Poll::Ready(Some(Ok((Request::from_parts(parts, body), mode))))
        })
        .await
    }

    /// Runs `work`, and drops it if the client hangs up. A hang-up cannot be seen while bytes
    /// before it are unread. A `100 Continue` is sent each time that `poll_interim` is ready,
    /// unless the client is still sending.
    pub async fn attend<T>(
        &self,
        mut work: Pin<&mut impl Future<Output = T>>,
        poll_interim: impl Fn(&mut Context<'_>) -> Poll<()>,
    ) -> Option<T> {
        poll_fn(|cx| {
            if let Poll::Ready(outcome) = work.as_mut().poll(cx) {
                return Poll::Ready(Some(outcome));
            }
            let line = &mut *self.line.lock();
            if line.body == Decoder::Done {
                while poll_interim(cx).is_ready() {
                    line.invitation.get_or_insert(CONTINUE);
                }
                if let Poll::Ready(Err(_)) = line.poll_invite(cx) {
                    return Poll::Ready(None);
                }
            }
            line.poll_hang_up(cx).map(|()| None)
        })
        .await
    }

    /// Says whether another request may follow.
    pub async fn respond(
        &mut self,
        response: Response<Body>,
        mode: &ReplyMode,
    ) -> Result<bool, Fault> {
        let (is_settled, half_written) = self.settle_request();
        let mut keeps_alive = is_settled && mode.keeps_alive;
        let (head, body) = response.into_parts();
        let mut encoder = Encoder::new(body, |out, length| {
            out.extend_from_slice(half_written);
            let framing = response::write(out, &head, &mode.method, mode.version, length);
            keeps_alive &= framing != Some(Framing::UntilClose);
            let hands_over = head.status.is_informational()
                || mode.method == Method::CONNECT && head.status.is_success();
            out.extend_from_slice(match (keeps_alive, mode.version) {
                _ if hands_over => b"\r\n",
                (false, _) => b"Connection: close\r\n\r\n",
                (true, Version::HTTP_10) => b"Connection: keep-alive\r\n\r\n",
                (true, _) => b"\r\n",
            });
            framing
        });
        drop(head);
        yield_before_write().await;
        // The response's body may be reading the request's, so the line is locked only for each
        // write.
        let mut writer = Writer(&self.line);
        poll_fn(|cx| match encoder.poll_send(cx, &mut writer) {
            Poll::Ready(outcome) => Poll::Ready(outcome.map(|()| keeps_alive)),
            Poll::Pending => self
                .line
                .lock()
                .poll_hang_up(cx)
                .map(|()| Err(Fault::Closed)),
        })
        .await
    }

    /// Nothing more of the request's body is passed on: the socket is about to be read by others.
    pub fn abandon(self) {
        self.line.lock().body = Decoder::Failed;
    }

    /// Waits for an upload that has outlived its response. Then ends TLS properly, so that a body
    /// with no length is seen to be whole.
    pub async fn close(self) {
        poll_fn(|cx| {
            let line = &mut *self.line.lock();
            line.watcher = Some(cx.waker().clone());
            if line.is_body_wanted && line.body != Decoder::Done {
                Poll::Pending
            } else {
                Poll::Ready(())
            }
        })
        .await;
        _ = poll_fn(|cx| Pin::new(&mut Writer(&self.line)).poll_shutdown(cx)).await;
    }

    /// For whatever protocol follows. `None` if the request's body is still being read.
    pub fn into_stream(self) -> Option<Stream> {
        Some(Arc::into_inner(self.line)?.into_inner().input.into_stream())
    }

    /// Discards what has come of a body that nobody wants. Says whether the next byte begins
    /// another request, and gives the rest of a `100 Continue` that has been begun.
    fn settle_request(&mut self) -> (bool, &'static [u8]) {
        let line = &mut *self.line.lock();
        let half_written = line
            .invitation
            .take()
            .filter(|&rest| rest != CONTINUE)
            .unwrap_or_default();
        while !line.is_body_wanted && !line.input.buffer.is_empty() {
            let frame = line
                .body
                .poll_frame(&mut Context::from_waker(Waker::noop()), &mut line.input);
            if !matches!(frame, Poll::Ready(Some(Ok(_)))) {
                break;
            }
        }
        (line.body == Decoder::Done, half_written)
    }
}

impl Line {
    fn poll_hang_up(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.body != Decoder::Done {
            self.watcher = Some(cx.waker().clone());
        } else if self.input.buffer.is_empty()
            && !matches!(ready!(self.input.poll_fill(cx)), Ok(true))
        {
            return Poll::Ready(());
        }
        Poll::Pending
    }

    fn poll_invite(&mut self, cx: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        while let Some(rest) = self.invitation {
            let stream = Pin::new(&mut self.input.stream);
            self.invitation = match rest {
                [] => ready!(stream.poll_flush(cx)).map(|()| None)?,
                _ => Some(&rest[ready!(stream.poll_write(cx, rest))?.max(1)..]),
            };
        }
        Poll::Ready(Ok(()))
    }
}

struct Writer<'a>(&'a Mutex<Line>);

impl AsyncWrite for Writer<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<std::io::Result<usize>> {
        Pin::new(&mut self.0.lock().input.stream).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[std::io::IoSlice<'_>],
    ) -> Poll<std::io::Result<usize>> {
        Pin::new(&mut self.0.lock().input.stream).poll_write_vectored(cx, bufs)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        Pin::new(&mut self.0.lock().input.stream).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        Pin::new(&mut self.0.lock().input.stream).poll_shutdown(cx)
    }
}

struct RequestBody {
    line: Arc<Mutex<Line>>,
    /// A copy of `Line::body`, which belongs to the next request once this body has ended.
    state: Decoder,
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        if self.state != Decoder::Done {
            let line = &mut *self.line.lock();
            line.is_body_wanted = false;
            if let Some(waker) = line.watcher.take() {
                waker.wake();
            }
        }
    }
}

impl hyper::body::Body for RequestBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { line, state } = &mut *self;
        if *state == Decoder::Done {
            return Poll::Ready(None);
        }
        let line = &mut *line.lock();
        ready!(line.poll_invite(cx))?;
        let frame = ready!(line.body.poll_frame(cx, &mut line.input));
        *state = line.body;
        if let Some(waker) = line.watcher.take_if(|_| *state == Decoder::Done) {
            waker.wake();
        }
        Poll::Ready(frame.map(|frame| frame.map_err(BoxError::from)))
    }

    fn is_end_stream(&self) -> bool {
        self.state == Decoder::Done
    }

    fn size_hint(&self) -> SizeHint {
        self.state.size_hint()
    }
}
