//! A stream, and what has been read from it but not yet used.

use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use memchr::memmem;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Fault;
use crate::net::stream::Stream;

/// Reads use a small stack buffer, and are kept at their exact size. Once a read fills it, they use
/// the large size.
const SMALL_READ: usize = 4000;
const LARGE_READ: usize = 64 << 10;

pub struct Input {
    pub stream: Stream,
    pub buffer: Bytes,
    /// Whether sloppy chunks are read, and whether there have been any. A client's must be
    /// well-formed.
    pub is_lenient: bool,
    pub was_sloppy: bool,
    is_flowing: bool,
    /// This much of the buffer is known to hold no whole head.
    searched: usize,
}

impl Input {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            buffer: Bytes::new(),
            is_lenient: false,
            was_sloppy: false,
            is_flowing: false,
            searched: 0,
        }
    }

    pub fn lenient(stream: Stream) -> Self {
        Self {
            is_lenient: true,
            ..Self::new(stream)
        }
    }

    /// Adds to the buffer. False at the stream's end, with or without TLS's closing alert, which
    /// many peers leave out.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        let arrived = match ready!(self.poll_piece(cx)) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Bytes::new(),
            other => other?,
        };
        let count = arrived.len();
        self.is_flowing = count >= SMALL_READ;
        self.buffer = if self.buffer.is_empty() {
            arrived
        } else {
            let mut joined = BytesMut::from(std::mem::take(&mut self.buffer));
            joined.extend_from_slice(&arrived);
            joined.freeze()
        };
        Poll::Ready(Ok(count > 0))
    }

    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Bytes>> {
        if self.is_flowing {
            let mut large = BytesMut::with_capacity(LARGE_READ);
            ready!(tokio_util::io::poll_read_buf(
                Pin::new(&mut self.stream),
                cx,
                &mut large
            ))?;
            return Poll::Ready(Ok(large.freeze()));
        }
        let mut scratch = [MaybeUninit::uninit(); SMALL_READ];
        let mut small = ReadBuf::uninit(&mut scratch);
        ready!(Pin::new(&mut self.stream).poll_read(cx, &mut small))?;
        Poll::Ready(Ok(Bytes::copy_from_slice(small.filled())))
    }

    /// Reads until `parse` has taken a head, or trailers, off the buffer. It must refuse more than
    /// `max_bytes`.
    pub fn poll_head<T>(
        &mut self,
        cx: &mut Context<'_>,
        max_bytes: usize,
        parse: impl Fn(&mut Bytes) -> Result<Option<T>, &'static str>,
    ) -> Poll<Result<T, Fault>> {
        loop {
            // Parsing after every read would take quadratic time on a head that comes a byte at a
            // time.
            let fresh = &self.buffer[self.searched.saturating_sub(2)..];
            let may_have_ended = || {
                memmem::find(fresh, b"\n\r\n")
                    .or_else(|| memmem::find(fresh, b"\n\n"))
                    .is_some()
            };
            if !fresh.is_empty()
                && (self.searched < 2 || self.buffer.len() > max_bytes || may_have_ended())
                && let Some(head) = parse(&mut self.buffer).map_err(Fault::Invalid)?
            {
                self.searched = 0;
                return Poll::Ready(Ok(head));
            }
            self.searched = self.buffer.len();
            if !ready!(self.poll_fill(cx))? {
                return Poll::Ready(Err(Fault::Closed));
            }
        }
    }

    /// The stream with any unused bytes, for the protocol that follows.
    pub fn into_stream(self) -> Stream {
        if self.buffer.is_empty() {
            self.stream
        } else {
            Box::new(self)
        }
    }
}

impl AsyncRead for Input {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.buffer.is_empty() {
            return Pin::new(&mut self.stream).poll_read(cx, buf);
        }
        let count = self.buffer.len().min(buf.remaining());
        buf.put_slice(&self.buffer[..count]);
        self.buffer.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Input {
    crate::net::stream::forward_writes!(stream);
}
