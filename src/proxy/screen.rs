//! Sits between a client and hyper, and lets a request through only once its head has been judged.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::head::{MAX_HEAD_BYTES, Verdict, judge};
use crate::stream::Stream;

/// What hyper reads in place of a refused head, so that the refusal goes out in its turn like any response.
const STAND_IN: &[u8] = b"GET / HTTP/1.1\r\n\r\n";

/// The request after which the connection must close.
pub struct LastRequest {
    /// Counted from zero.
    pub number: u64,
    pub complaint: Option<&'static str>,
}

pub struct Screen {
    client: Stream,
    /// Read from the client, and not yet passed on.
    held: BytesMut,
    /// Bytes that may pass before the next head begins.
    cleared: u64,
    requests: u64,
    last: Arc<OnceLock<LastRequest>>,
}

impl Screen {
    pub fn new(client: Stream, last: Arc<OnceLock<LastRequest>>) -> Self {
        Self { client, held: BytesMut::new(), cleared: 0, requests: 0, last }
    }

    fn judge_held(&mut self) {
        let complaint = match judge(&self.held) {
            Verdict::Incomplete => return,
            Verdict::Sized(length) => {
                (self.cleared, self.requests) = (length, self.requests + 1);
                return;
            }
            Verdict::Respelled(bytes) => {
                self.held = bytes[..].into();
                return self.judge_held();
            }
            Verdict::Last => None,
            Verdict::Refused(complaint) => {
                self.held = STAND_IN.into();
                Some(complaint)
            }
        };
        self.cleared = u64::MAX;
        _ = self.last.set(LastRequest { number: self.requests, complaint });
    }
}

impl AsyncRead for Screen {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = &mut *self;
        let start = buf.filled().len();
        if this.cleared == 0 && !this.held.is_empty() {
            this.judge_held();
        }
        while this.cleared == 0 || this.held.is_empty() {
            ready!(Pin::new(&mut this.client).poll_read(cx, buf))?;
            let arrived = &buf.filled()[start..];
            if arrived.len() as u64 <= this.cleared {
                this.cleared -= arrived.len() as u64;
                return Poll::Ready(Ok(()));
            }
            // Judging a dribbled head at every byte would take quadratic time.
            let is_worth_judging = this.held.is_empty() || arrived.contains(&b'\n') || this.held.len() > MAX_HEAD_BYTES;
            this.held.extend_from_slice(arrived);
            buf.set_filled(start);
            if this.cleared == 0 && is_worth_judging {
                this.judge_held();
            }
        }
        let count = this.held.len().min(buf.remaining()).min(usize::try_from(this.cleared).unwrap_or(usize::MAX));
        buf.put_slice(&this.held[..count]);
        this.held.advance(count);
        this.cleared -= count as u64;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Screen {
    crate::stream::forward_writes!(client);
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_bad_head_is_found_behind_good_requests_however_the_bytes_are_split() {
        let decoy = "Transfer-Encoding: chunked\r\n\r\n";
        let good =
            format!("POST / HTTP/1.1\r\nContent-Length: {}\r\n\r\n{decoy}GET / HTTP/1.1\r\nA: b\r\n\r\n", decoy.len());
        let sent = format!("{good}POST / HTTP/1.1\r\nContent-Length: 1\r\n{decoy}");
        for piece in [1, 2, 7, 50, 1000] {
            let (mut client, server) = tokio::io::duplex(piece);
            let last = Arc::default();
            let mut screen = Screen::new(Box::new(server), Arc::clone(&last));
            let mut passed = Vec::new();
            let bytes = sent.as_bytes();
            let write = async move { client.write_all(bytes).await };
            tokio::try_join!(write, screen.read_to_end(&mut passed)).unwrap();
            assert_eq!(passed, [good.as_bytes(), STAND_IN].concat());
            assert!(matches!(last.get(), Some(LastRequest { number: 2, complaint: Some(_) })));
        }
    }
}
