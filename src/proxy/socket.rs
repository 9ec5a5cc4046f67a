//! A client's TCP socket, still within reach after TLS and HTTP have been stacked on it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Interest, ReadBuf};
use tokio::net::TcpStream;

use crate::net::stream::{Stall, write_slices};

/// How long a closing connection keeps reading: closing on unread bytes would reset it, and lose
/// our last response.
const LINGER: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Socket {
    stream: Arc<Mutex<TcpStream>>,
    write_timeout: Duration,
}

impl Socket {
    pub fn new(stream: TcpStream, write_timeout: Duration) -> Self {
        _ = stream.set_nodelay(true);
        Self {
            stream: Arc::new(Mutex::new(stream)),
            write_timeout,
        }
    }

    pub fn io(&self) -> SocketIo {
        SocketIo {
            stream: self.stream.clone(),
            stall: Stall::new(self.write_timeout),
        }
    }

    /// True even while bytes are still unread.
    pub fn has_hung_up(&self) -> bool {
        let readiness = self.stream.lock().ready(Interest::READABLE).now_or_never();
        readiness
            .is_some_and(|ready| ready.is_err() || ready.is_ok_and(|ready| ready.is_read_closed()))
    }

    /// Makes the close a reset, for a client that would take a plain close as the end of a whole
    /// response.
    pub fn reset_on_close(&self, reset: bool) {
        _ = socket2::SockRef::from(&*self.stream.lock())
            .set_linger(reset.then_some(Duration::ZERO));
    }

    pub async fn close(&self) {
        let mut io = self.io();
        _ = io.shutdown().await;
        let discard = async {
            let mut scrap = vec![0; 4096];
            while io.read(&mut scrap).await.is_ok_and(|count| count > 0) {}
        };
        _ = tokio::time::timeout(LINGER, discard).await;
    }
}

/// Fails a write that makes no progress, so that a client which stops reading cannot hold a permit
/// for ever.
pub struct SocketIo {
    stream: Arc<Mutex<TcpStream>>,
    stall: Stall,
}

impl SocketIo {
    fn write(
        &mut self,
        cx: &mut Context<'_>,
        write: impl FnOnce(Pin<&mut TcpStream>, &mut Context<'_>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let poll = write(Pin::new(&mut *self.stream.lock()), cx);
        self.stall
            .watch(cx, poll)
            .map(|written| written.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into())))
    }
}

impl AsyncRead for SocketIo {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream.lock()).poll_read(cx, buf)
    }
}

impl AsyncWrite for SocketIo {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut()
            .write(cx, |stream, cx| stream.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.get_mut()
            .write(cx, |stream, cx| write_slices(stream, cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream.lock()).poll_shutdown(cx)
    }
}
