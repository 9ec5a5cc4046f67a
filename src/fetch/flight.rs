//! An attempt that has been cleared to go. It is seen through even if its client leaves: the site is still working
//! on it, and its answer may be a 429.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use http::{Request, Response};
use hyper::body::Incoming;
use parking_lot::Mutex;
use prometheus::Histogram;
use tokio::time::Instant;

use super::send::{Miss, send};
use super::upload::Progress;
use crate::failure::{ExitFault, Outlook, Reason, Setback};
use crate::scheduler::{Event, Permit, Tally};
use crate::signal::{Kind, Signal};
use crate::stream::Body;
use crate::upstream::{Connection, is_sites_ban};

pub struct Flight {
    pub connection: Connection,
    pub permit: Permit,
    pub tally: Arc<Tally>,
    pub latency: Histogram,
    pub progress: Option<Arc<Mutex<Progress>>>,
    pub response_timeout: Duration,
    /// Whether a broken connection is first put down to the exit.
    pub doubts_exit: bool,
}

pub struct Answer {
    pub response: Response<Incoming>,
    pub signal: Signal,
    pub connection: Connection,
}

impl Flight {
    pub fn launch(self, request: Request<Body>) -> impl Future<Output = (Result<Answer, Miss>, Permit)> {
        SeenThrough(Some(Box::pin(self.fly(request))))
    }

    async fn fly(mut self, request: Request<Body>) -> (Result<Answer, Miss>, Permit) {
        let sent_at = Instant::now();
        let response = match send(&mut self.connection, request, self.progress, self.response_timeout).await {
            Ok(response) => response,
            Err(mut miss) => {
                if self.doubts_exit
                    && miss.setback.failure.reason == Reason::BadResponse
                    && miss.setback.exit_fault.is_none()
                {
                    miss.setback.exit_fault = Some(ExitFault::Unclear);
                }
                record_setback(&miss.setback, &self.permit, &self.tally);
                return (Err(miss), self.permit);
            }
        };
        self.latency.observe(sent_at.elapsed().as_secs_f64());
        let mut signal = Signal::read(response.status(), response.headers(), SystemTime::now());
        if self.connection.route.passage.is_some() && is_sites_ban(response.status(), response.headers()) {
            signal.kind = Kind::Blocked;
        }
        self.permit.report(&signal);
        let is_error = !matches!(signal.kind, Kind::Served | Kind::Forbidden);
        self.tally.count_attempt(Event::SiteResponse(response.status().as_u16()), is_error);
        (Ok(Answer { response, signal, connection: self.connection }), self.permit)
    }
}

pub fn record_setback(setback: &Setback, permit: &Permit, tally: &Tally) {
    if setback.concerns_the_site() && !setback.is_free() {
        tally.count_attempt(Event::SiteError(setback.failure.reason), setback.outlook != Outlook::Stale);
        if setback.outlook == Outlook::Passing {
            permit.report(&Signal::bare(Kind::Failed));
        }
    }
}

/// Runs in its owner's task, and moves to a task of its own only if it is dropped unfinished.
struct SeenThrough<F: Future<Output: Send> + Send + 'static>(Option<Pin<Box<F>>>);

impl<F: Future<Output: Send> + Send> Future for SeenThrough<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let Some(future) = &mut self.0 else { return Poll::Pending };
        let output = ready!(future.as_mut().poll(cx));
        self.0 = None;
        Poll::Ready(output)
    }
}

impl<F: Future<Output: Send> + Send> Drop for SeenThrough<F> {
    fn drop(&mut self) {
        if let (Some(future), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(future);
        }
    }
}
