//! Writes a head, and then a body in its framing.

use std::io::{self, IoSlice, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::{Extensions, HeaderMap, HeaderName};
use hyper::body::{Body as _, Frame};
use tokio::io::AsyncWrite;

use super::{Fault, Framing, fields};
use crate::net::stream::Body;

/// Smaller pieces are gathered into one write, up to this size. A larger one is written from where
/// it is.
const GATHERED_BYTES: usize = 16 << 10;
const USUAL_HEAD_BYTES: usize = 512;

/// The default one has nothing to send.
#[derive(Default)]
pub struct Encoder {
    gathered: Vec<u8>,
    written: usize,
    /// A large piece, which is written after the gathered bytes.
    large: Bytes,
    body: Option<(Body, Framing)>,
    owes_chunk_end: bool,
    needs_flush: bool,
    /// An error from the body. It is reported once all that came before it has been written.
    fault: Option<Fault>,
}

impl Encoder {
    /// `write_head` is given the body's length if that is known, and says how the body is framed,
    /// if it is to be sent.
    pub fn new(
        body: Body,
        write_head: impl FnOnce(&mut Vec<u8>, Option<u64>) -> Option<Framing>,
    ) -> Self {
        let length = if body.is_end_stream() {
            Some(0)
        } else {
            body.size_hint().exact()
        };
        let small = length
            .filter(|&length| length < GATHERED_BYTES as u64)
            .unwrap_or(0);
        let mut gathered = Vec::with_capacity(USUAL_HEAD_BYTES + small as usize);
        let framing =
            write_head(&mut gathered, length).filter(|&framing| framing != Framing::Length(0));
        Self {
            gathered,
            body: framing.map(|framing| (body, framing)),
            ..Self::default()
        }
    }

    pub fn is_done(&self) -> bool {
        self.body.is_none()
            && self.gathered.is_empty()
            && self.large.is_empty()
            && !self.needs_flush
    }

    pub fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<Result<(), Fault>> {
        loop {
            let awaits_body = self.poll_gather(cx).is_pending();
            ready!(self.poll_write(cx, stream))?;
            if awaits_body || self.body.is_none() {
                if self.needs_flush {
                    ready!(Pin::new(&mut *stream).poll_flush(cx))?;
                    self.needs_flush = false;
                }
                return if awaits_body {
                    Poll::Pending
                } else {
                    Poll::Ready(self.fault.take().map_or(Ok(()), Err))
                };
            }
        }
    }

    fn poll_gather(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while self.large.is_empty() && self.gathered.len() < GATHERED_BYTES {
            let Some((body, _)) = &mut self.body else {
                break;
            };
            if std::mem::take(&mut self.owes_chunk_end) {
                self.gathered.extend_from_slice(b"\r\n");
            }
            match ready!(Pin::new(body).poll_frame(cx)).map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => self.add(data),
                Some(Ok(Err(last))) => self.end(last.into_trailers().ok()),
                Some(Err(error)) => self.fail(Fault::Body(error)),
                None => self.end(None),
            }
        }
        Poll::Ready(())
    }

    fn add(&mut self, data: Bytes) {
        match self.body.as_mut().map(|(_, framing)| framing) {
            Some(Framing::Length(left)) if data.len() as u64 > *left => {
                return self.fail(Fault::Invalid("its body is longer than it said"));
            }
            Some(Framing::Length(left)) => *left -= data.len() as u64,
            Some(Framing::Chunked) if !data.is_empty() => {
                _ = write!(self.gathered, "{:X}\r\n", data.len());
                self.owes_chunk_end = true;
            }
            _ => {}
        }
        self.body
            .take_if(|(_, framing)| *framing == Framing::Length(0));
        if data.len() < GATHERED_BYTES {
            self.gathered.extend_from_slice(&data)
        } else {
            self.large = data
        }
    }

    fn end(&mut self, trailers: Option<HeaderMap>) {
        match self.body.take() {
            Some((_, Framing::Length(_))) => {
                self.fault = Some(Fault::Invalid("its body is shorter than it said"))
            }
            Some((_, Framing::Chunked)) => {
                self.gathered.extend_from_slice(b"0\r\n");
                fields::write(
                    &mut self.gathered,
                    &trailers.unwrap_or_default(),
                    &Extensions::new(),
                    may_trail,
                );
                self.gathered.extend_from_slice(b"\r\n");
            }
            _ => {}
        }
    }

    fn fail(&mut self, fault: Fault) {
        self.body = None;
        self.fault = Some(fault);
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<io::Result<()>> {
        while self.written < self.gathered.len() || !self.large.is_empty() {
            let small = &self.gathered[self.written..];
            let count = ready!(match self.large.is_empty() {
                true => Pin::new(&mut *stream).poll_write(cx, small),
                false => Pin::new(&mut *stream)
                    .poll_write_vectored(cx, &[IoSlice::new(small), IoSlice::new(&self.large)]),
            })?;
            if count == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.large.advance(count.saturating_sub(small.len()));
            self.written += count.min(small.len());
            self.needs_flush = true;
        }
        self.gathered = Vec::new();
        self.written = 0;
        self.large = Bytes::new();
        Poll::Ready(Ok(()))
    }
}

/// Trailers may not set framing, routing or proxy fields, because some peers merge trailers into
/// the head.
fn may_trail(name: &HeaderName) -> bool {
    let name = name.as_str();
    !matches!(
        name,
        "content-length"
            | "transfer-encoding"
            | "host"
            | "connection"
            | "te"
            | "trailer"
            | "upgrade"
    ) && !name.starts_with("proxy-")
        && !name.starts_with("politeproxy-")
}
