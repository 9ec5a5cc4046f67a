//! Gets one request to its site, politely, however many attempts that takes.

mod attempt;
mod attempt_loop;
mod block_detection;
mod body;
mod context;
mod http2;
mod retry;
mod send;
mod send_error;
mod timeout_warning;

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Request, Response};
use hyper::body::Body as _;

use attempt_loop::AttemptLoop;
pub use attempt_loop::is_endless;
pub use body::download::Upgraded;
use body::read_ahead::Memory;
use body::upload::Upload;
pub use context::RequestContext;
use retry::{Next, RetryState};
use timeout_warning::TimeoutWarning;

use crate::error::{Failure, Reason};
use crate::net::stream::{Body, Stream};
use crate::scheduler::{HostEvent, Scheduler};
use crate::signal::Kind;
use crate::upstream::Upstream;

pub struct Fetcher {
    pub scheduler: Arc<Scheduler>,
    pub upstream: Upstream,
    memory: Memory,
    timeout_warning: TimeoutWarning,
}

#[derive(Clone, Copy, Default)]
pub struct FetchStats {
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
        Self { scheduler, upstream, memory: Memory::default(), timeout_warning: TimeoutWarning::default() }
    }

    /// `request` is ready for the site: an origin-form URI, a `Host` field, and no hop-by-hop fields.
    pub async fn fetch(
        &self,
        context: &RequestContext,
        request: Request<Body>,
    ) -> (Result<Response<Body>, Failure>, FetchStats) {
        let (head, body) = request.into_parts();
        let upload = if body.is_end_stream() && self.upstream.is_known_to_be_permitted(&context.origin) {
            Upload::Empty
        } else {
            let prepared = async {
                self.check_destination(context).await?;
                Upload::prepare(body, context.client_timeout, &self.memory).await
            };
            match Box::pin(prepared).await {
                Ok(upload) => upload,
                Err(failure) => return (Err(failure), FetchStats { waited: context.waited, ..FetchStats::default() }),
            }
        };
        let mut course = RetryState::begin(self, context, head.headers.contains_key(http::header::UPGRADE));
        let result = AttemptLoop::new(&mut course, head, upload).run().await;
        (result, course.conclude())
    }

    /// Opening a tunnel takes a turn like a request. What passes through it cannot be seen, so teaches nothing.
    pub async fn tunnel(&self, context: &RequestContext) -> (Result<Stream, Failure>, FetchStats) {
        let mut course = RetryState::begin(self, context, true);
        let opening = async {
            self.check_destination(context).await?;
            loop {
                let mut permit = course.permit().await?;
                match self.upstream.tunnel(&mut course.failover, context.policy.connect_timeout).await {
                    Ok(stream) => {
                        if course.may_send(&mut permit).await? {
                            course.count_attempt();
                            context.host.stats.count_attempt(HostEvent::TunnelOpened, false);
                            permit.report_tunnel();
                            return Ok(stream);
                        }
                    }
                    Err(error) => match course.after_failed_dial(&error, permit) {
                        Next::RetryAfter(wait) if course.back_off(wait).await? => {}
                        _ => return Err(error.failure),
                    },
                }
            }
        };
        (opening.await, course.conclude())
    }

    async fn check_destination(&self, context: &RequestContext) -> Result<(), Failure> {
        self.upstream.check_destination(&context.origin, context.pool.as_deref()).await.inspect_err(|failure| {
            if failure.reason == Reason::Dns {
                context.host.stats.count_attempt(HostEvent::SiteError(Reason::Dns), true);
            }
        })
    }
}

/// Whole seconds, rounded up so that a client who obeys is never early, and never zero, which would make it spin.
pub fn retry_after_value(wait: Duration) -> HeaderValue {
    (wait.as_secs_f64().ceil() as u64).max(1).into()
}
