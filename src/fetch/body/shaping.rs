//! Slows what a site sends to `max_bandwidth`. What is not read fills the socket's buffer, and then
//! the site has to wait.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use crate::fetch::RequestContext;
use crate::history::HeldBy;
use crate::net::stream::{self, BoxError, Deadline, Stream, forward_writes};
use crate::politeness::{Constraint, RobotsRole, Seconds};
use crate::scheduler::{BandwidthLimits, RequestStats};
use crate::settings::Mode;

/// A wait may last this much longer than it should, and is still the bandwidth's doing.
const LATE_TIMER: Seconds = 0.05;

/// Holds bytes that have been read, and gives them out as they are paid for.
pub struct Shaper {
    limits: BandwidthLimits,
    stats: RequestStats,
    held: Bytes,
    /// How many of them have been paid for, and when those may pass.
    paid: Option<(usize, Instant)>,
    timer: Deadline,
}

impl Shaper {
    /// `None` if nothing limits the request. Every page waits for robots.txt, so that is not slowed.
    pub fn of(context: &RequestContext) -> Option<Self> {
        let limits = &context.host.budgets.bandwidth;
        let applies = !limits.is_empty()
            && context.policy.mode() == Mode::Enforce
            && context.role != RobotsRole::Robots;
        applies.then(|| Self {
            limits: limits.clone(),
            stats: context.host.stats.clone(),
            held: Bytes::new(),
            paid: None,
            timer: Deadline::default(),
        })
    }

    pub fn stream(self, site: Stream) -> Stream {
        Box::new(ShapedStream(site, self))
    }

    fn poll_slice(&mut self, cx: &mut Context<'_>, most: usize) -> Poll<Bytes> {
        let (length, due) = *self.paid.get_or_insert_with(|| {
            let length = self.held.len().min(self.limits.slice());
            let due = self.limits.pay(length);
            let wait = due.saturating_duration_since(Instant::now());
            if !wait.is_zero() {
                let cause = HeldBy::Budget(Constraint::Bandwidth);
                self.stats.note_stop(cause, wait.as_secs_f64() + LATE_TIMER);
            }
            (length, due)
        });
        if due > Instant::now() {
            ready!(self.timer.poll(cx, due));
        }
        self.paid = (length > most).then(|| (length - most, due));
        Poll::Ready(self.held.split_to(length.min(most)))
    }
}

/// With no shaper, it is the body as it comes.
pub struct ShapedBody(pub stream::Body, pub Option<Box<Shaper>>);

impl ShapedBody {
    /// The bytes that the site has sent, and that we hold back.
    pub fn held(&self) -> usize {
        self.1.as_ref().map_or(0, |shaper| shaper.held.len())
    }
}

impl Body for ShapedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self(body, shaper) = &mut *self;
        let Some(shaper) = shaper else {
            return Pin::new(body).poll_frame(cx);
        };
        if shaper.held.is_empty() {
            let frame = ready!(Pin::new(body).poll_frame(cx));
            match frame
                .as_ref()
                .and_then(|frame| frame.as_ref().ok()?.data_ref())
            {
                Some(data) => shaper.held = data.clone(),
                None => return Poll::Ready(frame),
            }
        }
        let slice = ready!(shaper.poll_slice(cx, usize::MAX));
        Poll::Ready(Some(Ok(Frame::data(slice))))
    }

    fn is_end_stream(&self) -> bool {
        self.held() == 0 && self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let unread = self.0.size_hint().exact();
        let length = unread.map(|unread| unread.saturating_add(self.held() as u64));
        length.map(SizeHint::with_exact).unwrap_or_default()
    }
}

struct ShapedStream(Stream, Shaper);

impl AsyncRead for ShapedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self(site, shaper) = &mut *self;
        if shaper.held.is_empty() {
            let filled = buf.filled().len();
            ready!(Pin::new(site).poll_read(cx, buf))?;
            shaper.held = Bytes::copy_from_slice(&buf.filled()[filled..]);
            buf.set_filled(filled);
        }
        if !shaper.held.is_empty() {
            let slice = ready!(shaper.poll_slice(cx, buf.remaining()));
            buf.put_slice(&slice);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ShapedStream {
    forward_writes!(0);
}
