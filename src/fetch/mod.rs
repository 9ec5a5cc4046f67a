//! Gets one request to its site, politely, however many attempts that takes.

mod attempt;
mod attempt_loop;
mod block_detection;
mod body;
mod context;
mod http2;
mod retry;
mod send;
mod timeout_warning;

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Request, Response};
use hyper::body::Body as _;

use attempt_loop::Exchange;
pub use attempt_loop::is_endless;
pub use body::download::Upgraded;
use body::read_ahead::Memory;
use body::upload::Upload;
pub use context::Job;
use retry::{Course, Next};
use timeout_warning::Impatience;

use crate::error::{Failure, Reason};
use crate::net::stream::{Body, Stream};
use crate::scheduler::{Event, Scheduler};
use crate::signal::Kind;
use crate::upstream::Upstream;

pub struct Fetcher {
    pub scheduler: Arc<Scheduler>,
    pub upstream: Upstream,
    memory: Memory,
    impatience: Impatience,
}

#[derive(Clone, Copy, Default)]
pub struct Effort {
    pub attempts: u32,
    /// Queueing and backoff together.
    pub waited: Duration,
    /// Whether the last attempt, if it failed, had been written.
    pub was_sent: bool,
    /// What the response was, if one came from the site, and the time from writing its request to reading its head.
    pub kind: Option<Kind>,
    pub latency: Duration,
}

impl Fetcher {
    pub fn new(scheduler: Arc<Scheduler>, upstream: Upstream) -> Self {
        Self { scheduler, upstream, memory: Memory::default(), impatience: Impatience::default() }
    }

    /// `request` is ready for the site: an origin-form URI, a `Host` field, and no hop-by-hop fields.
    pub async fn fetch(&self, job: &Job, request: Request<Body>) -> (Result<Response<Body>, Failure>, Effort) {
        let (head, body) = request.into_parts();
        let upload = if body.is_end_stream() && self.upstream.is_known_to_be_permitted(&job.origin) {
            Upload::Empty
        } else {
            let prepared = async {
                self.check_destination(job).await?;
                Upload::prepare(body, job.client_timeout, &self.memory).await
            };
            match Box::pin(prepared).await {
                Ok(upload) => upload,
                Err(failure) => return (Err(failure), Effort { waited: job.waited, ..Effort::default() }),
            }
        };
        let mut course = Course::begin(self, job, head.headers.contains_key(http::header::UPGRADE));
        let result = Exchange::new(&mut course, head, upload).run().await;
        (result, course.conclude())
    }

    /// Opening a tunnel takes a turn like a request. What passes through it cannot be seen, so teaches nothing.
    pub async fn tunnel(&self, job: &Job) -> (Result<Stream, Failure>, Effort) {
        let mut course = Course::begin(self, job, true);
        let opening = async {
            self.check_destination(job).await?;
            loop {
                let mut permit = course.permit().await?;
                match self.upstream.tunnel(&mut course.errand, job.policy.connect_timeout).await {
                    Ok(stream) => {
                        if course.may_send(&mut permit).await? {
                            course.count_attempt();
                            job.host.tally.count_attempt(Event::TunnelOpened, false);
                            permit.report_tunnel();
                            return Ok(stream);
                        }
                    }
                    Err(setback) => match course.after_failed_dial(&setback, permit) {
                        Next::RetryAfter(wait) if course.back_off(wait).await? => {}
                        _ => return Err(setback.failure),
                    },
                }
            }
        };
        (opening.await, course.conclude())
    }

    async fn check_destination(&self, job: &Job) -> Result<(), Failure> {
        self.upstream.check_destination(&job.origin, job.pool.as_deref()).await.inspect_err(|failure| {
            if failure.reason == Reason::Dns {
                job.host.tally.count_attempt(Event::SiteError(Reason::Dns), true);
            }
        })
    }
}

/// Whole seconds, rounded up so that a client who obeys is never early, and never zero, which would make it spin.
pub fn retry_after_value(wait: Duration) -> HeaderValue {
    (wait.as_secs_f64().ceil() as u64).max(1).into()
}
