//! An exit, and the count of what passes through it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::ExitSlot;
use crate::settings::ExitAddress;

const PLACEHOLDER: &str = "{session}";

pub struct Exit {
    pub id: u64,
    pub address: ExitAddress,
    /// Its address without credentials, and a number where exits differ in those alone.
    pub label: String,
    pub traffic: Traffic,
    /// The pool's totals outlive its exits.
    pub pool_traffic: Arc<Traffic>,
}

#[derive(Default)]
pub struct Traffic {
    pub requests: AtomicU64,
    pub errors: AtomicU64,
    pub bytes_sent: AtomicU64,
    pub bytes_received: AtomicU64,
}

impl Exit {
    pub fn count(&self, counter: fn(&Traffic) -> &AtomicU64, amount: usize) {
        counter(&self.traffic).fetch_add(amount as u64, Relaxed);
        counter(&self.pool_traffic).fetch_add(amount as u64, Relaxed);
    }

    pub fn carries_sessions(&self) -> bool {
        let pair = self.address.credentials.as_ref();
        pair.is_some_and(|pair| [&pair.user, &pair.password].iter().any(|half| half.expose().contains(PLACEHOLDER)))
    }

    /// The user name and password, for `session`.
    pub fn credentials(&self, session: &str) -> Option<[String; 2]> {
        let pair = self.address.credentials.as_ref()?;
        Some([&pair.user, &pair.password].map(|half| half.expose().replace(PLACEHOLDER, session)))
    }
}

/// The socket to an exit. Every byte counts, handshakes too, as it does on the provider's bill.
pub struct MeteredStream {
    pub stream: TcpStream,
    pub exit: Arc<Exit>,
    /// A tunnel or a WebSocket takes up its exit for as long as it is open.
    pub _exit_slot: Option<ExitSlot>,
}

impl AsyncRead for MeteredStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        self.exit.count(|traffic| &traffic.bytes_received, buf.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for MeteredStream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, bufs))?;
        self.exit.count(|traffic| &traffic.bytes_sent, written);
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
