//! Keeps a response's place in its host's window while the site is sending it, but not while its
//! client dawdles. Only the wait for the site counts towards the page's cost.

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

use super::download::Transfer;
use super::shaping::{ShapedBody, Shaper};
use crate::fetch::RequestContext;
use crate::net::stream::{self, BoxError};
use crate::scheduler::{HostStats, Permit};

/// A client is slow if a response has waited for it for most of this time.
const PERIOD: Duration = Duration::from_secs(1);
/// Each slow reader still has a connection to the site, so only this many of a host's are outside
/// its window.
const MAX_SLOW_READERS: u16 = 16;

/// Keeps `permit` until `body` ends or is dropped. An endless body would keep it for ever, and so
/// does not keep it.
pub fn holding(
    body: stream::Body,
    permit: Permit,
    transfer: &Transfer,
    shaper: Option<Shaper>,
    context: &RequestContext,
) -> stream::Body {
    if body.is_end_stream() {
        return body;
    }
    let stats = &context.host.stats;
    match (transfer.takes_time(shaper.is_some()), shaper.map(Box::new)) {
        (false, None) => body,
        (false, shaper) => ShapedBody(body, shaper).boxed_unsync(),
        (true, shaper) => {
            Holding::new(ShapedBody(body, shaper), permit, Arc::clone(stats)).boxed_unsync()
        }
    }
}

trait Timed {
    fn add_wait(&mut self, wait: Duration);
}

impl Timed for Permit {
    fn add_wait(&mut self, wait: Duration) {
        self.add_site_time(wait.as_secs_f64());
    }
}

struct Holding<P> {
    body: ShapedBody,
    /// Since when the site has been asked for more.
    awaited_since: Option<Instant>,
    progress: Option<Arc<Mutex<Progress<P>>>>,
    watcher: AbortHandle,
}

struct Progress<P> {
    permit: Option<P>,
    /// Since when the client has not asked for more, and how long it has not in this period before
    /// that.
    unread_since: Option<Instant>,
    unread_for: Duration,
}

impl<P: Send + 'static> Holding<P> {
    fn new(body: ShapedBody, permit: P, stats: Arc<HostStats>) -> Self {
        let progress = Progress {
            permit: Some(permit),
            unread_since: Some(Instant::now()),
            unread_for: Duration::ZERO,
        };
        let progress = Arc::new(Mutex::new(progress));
        // A body that is not read is not polled, so it cannot keep the time itself.
        let watcher = tokio::spawn(watch(Arc::downgrade(&progress), stats)).abort_handle();
        Self {
            body,
            awaited_since: None,
            progress: Some(progress),
            watcher,
        }
    }
}

impl<P> Holding<P> {
    fn finish(&mut self) {
        self.progress = None;
        self.watcher.abort();
    }
}

impl<P> Drop for Holding<P> {
    fn drop(&mut self) {
        self.finish();
    }
}

async fn watch<P>(progress: Weak<Mutex<Progress<P>>>, stats: Arc<HostStats>) {
    loop {
        sleep(PERIOD).await;
        let Some(progress) = progress.upgrade() else {
            return;
        };
        let Progress {
            permit,
            unread_since,
            unread_for,
        } = &mut *progress.lock();
        let ongoing = unread_since
            .as_mut()
            .map(|since| std::mem::replace(since, Instant::now()).elapsed());
        let is_slow = std::mem::take(unread_for) + ongoing.unwrap_or_default() > PERIOD * 3 / 4;
        let one_more = |count| (count < MAX_SLOW_READERS).then_some(count + 1);
        if is_slow
            && stats
                .slow_readers
                .fetch_update(Relaxed, Relaxed, one_more)
                .is_ok()
        {
            *permit = None;
            break;
        }
    }
    scopeguard::defer!(stats.slow_readers.fetch_sub(1, Relaxed););
    std::future::pending().await
}

impl<P: Timed> Body for Holding<P> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let poll = Pin::new(&mut self.body).poll_frame(cx);
        let now = Instant::now();
        let is_awaited = poll.is_pending() && self.body.held() == 0;
        let awaited_since = std::mem::replace(&mut self.awaited_since, is_awaited.then_some(now));
        if let Some(progress) = &self.progress {
            let progress = &mut *progress.lock();
            if let Some((permit, since)) = progress.permit.as_mut().zip(awaited_since) {
                permit.add_wait(now - since);
            }
            let since =
                std::mem::replace(&mut progress.unread_since, poll.is_ready().then_some(now));
            progress.unread_for += since.map_or(Duration::ZERO, |since| now - since);
        }
        let frame = ready!(poll);
        if !matches!(frame, Some(Ok(_))) || self.body.is_end_stream() {
            self.finish();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::StreamBody;

    use super::*;
    use crate::scheduler::Scheduler;

    impl Timed for Arc<Mutex<Duration>> {
        fn add_wait(&mut self, wait: Duration) {
            *self.lock() += wait;
        }
    }

    /// A site that sends a byte each `gap`, for ever.
    fn site(gap: Duration) -> ShapedBody {
        let next = move |()| async move {
            sleep(gap).await;
            Some((Ok(Frame::data(Bytes::from_static(b"a"))), ()))
        };
        ShapedBody(
            StreamBody::new(futures_util::stream::unfold((), next)).boxed_unsync(),
            None,
        )
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_client_gives_its_place_back_and_a_slow_site_does_not() {
        let stats = Scheduler::new(Arc::default()).other_hosts();
        for (site_gap, client_gap, is_held) in [
            (3000, 0, true),
            (100, 100, true),
            (1, 50, false),
            (1, 9000, false),
        ] {
            let permit = Arc::<Mutex<Duration>>::default();
            let began = Instant::now();
            let mut body = Holding::new(
                site(Duration::from_millis(site_gap)),
                permit.clone(),
                stats.clone(),
            );
            while began.elapsed() < 5 * PERIOD {
                body.frame().await;
                sleep(Duration::from_millis(client_gap)).await;
            }
            assert_eq!(
                Arc::strong_count(&permit) > 1,
                is_held,
                "{site_gap} {client_gap}"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_wait_for_the_site_counts_as_its_time() {
        let stats = Scheduler::new(Arc::default()).other_hosts();
        let waited = Arc::<Mutex<Duration>>::default();
        let mut body = Holding::new(site(Duration::from_millis(30)), waited.clone(), stats);
        for _ in 0..4 {
            body.frame().await;
            sleep(Duration::from_millis(50)).await;
        }
        assert_eq!(*waited.lock(), Duration::from_millis(120));
    }

    #[tokio::test(start_paused = true)]
    async fn only_so_many_are_outside_the_window_at_once() {
        let stats = Scheduler::new(Arc::default()).other_hosts();
        let permit = Arc::<Mutex<Duration>>::default();
        let unread = || Holding::new(site(PERIOD), permit.clone(), stats.clone());
        let mut first: Vec<_> = (0..MAX_SLOW_READERS).map(|_| unread()).collect();
        sleep(2 * PERIOD).await;
        let _late = [unread(), unread()];
        sleep(2 * PERIOD).await;
        assert_eq!(Arc::strong_count(&permit) - 1, 2);
        first.pop();
        sleep(2 * PERIOD).await;
        assert_eq!(Arc::strong_count(&permit) - 1, 1);
    }
}
