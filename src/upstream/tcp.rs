//! Opening a TCP connection to a name with several addresses, and writing to it.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::net::stream::write_slices;

/// RFC 8305's delay before the next address is tried beside the last.
const HEAD_START: Duration = Duration::from_millis(250);

/// The first connection to open wins, so that one dead address family costs a moment and not a
/// timeout.
pub async fn connect<F>(
    addresses: &[SocketAddr],
    dial: impl Fn(SocketAddr) -> F,
) -> io::Result<TcpStream>
where
    F: Future<Output = io::Result<TcpStream>>,
{
    let mut untried = alternating_families(addresses).into_iter();
    let mut racing = FuturesUnordered::new();
    let mut first_error = None;
    loop {
        racing.extend(untried.next().map(&dial));
        match tokio::time::timeout(HEAD_START, racing.next()).await {
            Ok(Some(Ok(stream))) => return stream.set_nodelay(true).map(|()| stream),
            Ok(Some(Err(error))) => _ = first_error.get_or_insert(error),
            Ok(None) => {
                return Err(first_error.unwrap_or_else(|| io::ErrorKind::AddrNotAvailable.into()));
            }
            Err(_) => {}
        }
    }
}

/// A connection that is written to with [`write_slices`].
pub struct SiteSocket(pub TcpStream);

impl AsyncRead for SiteSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buf)
    }
}

impl AsyncWrite for SiteSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        write_slices(Pin::new(&mut self.0), cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

fn alternating_families(addresses: &[SocketAddr]) -> Vec<SocketAddr> {
    let rank_in_family = |index: usize| {
        addresses[..index]
            .iter()
            .filter(|a| a.is_ipv4() == addresses[index].is_ipv4())
            .count()
    };
    let mut order: Vec<usize> = (0..addresses.len()).collect();
    order.sort_by_key(|&index| rank_in_family(index));
    order.into_iter().map(|index| addresses[index]).collect()
}
