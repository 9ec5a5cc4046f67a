//! Puts up with the ways in which sites close connections, as scrapers' own libraries do.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::stream::Stream;

/// Two allowances:
/// - TLS may end without `close_notify`. A body with a length or chunks is still seen to be cut short.
/// - A site may refuse an upload and close without reading it. The failed write waits until its answer has been read.
pub struct Lenient {
    stream: Stream,
    write_error: Option<io::ErrorKind>,
    has_read_all: bool,
}

impl Lenient {
    pub fn new(stream: Stream) -> Self {
        Self { stream, write_error: None, has_read_all: false }
    }

    fn write<T>(&mut self, write: impl FnOnce(Pin<&mut Stream>) -> Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        let error = match self.write_error {
            Some(error) => error,
            None => match ready!(write(Pin::new(&mut self.stream))) {
                Ok(done) => return Poll::Ready(Ok(done)),
                Err(error) => *self.write_error.insert(error.kind()),
            },
        };
        // Reading and writing share a task, which the end of reading wakes.
        if self.has_read_all { Poll::Ready(Err(error.into())) } else { Poll::Pending }
    }
}

impl AsyncRead for Lenient {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        let result = ready!(Pin::new(&mut self.stream).poll_read(cx, buf));
        if buf.filled().len() == before
            && !std::mem::replace(&mut self.has_read_all, true)
            && self.write_error.is_some()
        {
            cx.waker().wake_by_ref();
        }
        Poll::Ready(
            result.or_else(|error| if error.kind() == io::ErrorKind::UnexpectedEof { Ok(()) } else { Err(error) }),
        )
    }
}

impl AsyncWrite for Lenient {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.write(|stream| stream.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.write(|stream| stream.poll_write_vectored(cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write(|stream| stream.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
