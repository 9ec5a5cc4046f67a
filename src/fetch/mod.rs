//! Gets one request to its site, politely, however many attempts that takes.

mod attempt;
mod attempt_loop;
mod body;
mod check;
mod classify;
mod context;
mod cursors;
mod exits;
mod fetcher;
mod good_pages;
mod hold;
mod hooks;
mod http2;
mod meter;
mod observer;
mod own_trace;
mod quotas;
mod remember;
mod request;
mod resend;
mod send;
mod send_error;
mod stats;
mod timeout_warning;
mod tunnel;
mod url_waits;
mod waiting;

use std::net::SocketAddr;
use std::time::Duration;

use http::{Request, Response, Uri};
use tokio::time::Instant;

use attempt_loop::AttemptLoop;
pub use body::download::{Upgraded, is_endless};
use body::upload::Upload;
pub use context::{AnswerSource, Client, Counted, RequestContext};
pub use fetcher::Fetcher;
pub use hold::HoldTime;
pub use observer::ObservedHost;
use request::HttpFetch;
pub use send::UNATTENDED_TIMEOUT;
pub use stats::FetchStats;
pub use waiting::retry_after_value;

use crate::error::{Failure, Reason};
use crate::net::origin::Origin;
use crate::net::stream::{Body, Stream};
use crate::politeness::Class;
use crate::scheduler::HostEvent;
use crate::util::hash::hash;

impl Fetcher {
    /// `request` is ready for the site: an origin-form URI, a `Host` field, and no hop-by-hop
    /// fields.
    pub async fn fetch(
        &self,
        context: &RequestContext,
        request: Request<Body>,
    ) -> (Result<Response<Body>, Failure>, FetchStats) {
        let (mut head, body) = request.into_parts();
        let (upload, address) = match self.prepare(context, body).await {
            Ok(prepared) => prepared,
            Err(failure) => {
                return (
                    Err(failure),
                    FetchStats {
                        waited: context.waited,
                        ..FetchStats::default()
                    },
                );
            }
        };
        let page = context.page(&head.uri);
        let mut fetch = HttpFetch::new(self, context, &mut head, upload, address, page);
        // Every page waits for robots.txt, so another site's redirect must not be able to hold
        // that.
        if page.is_some()
            && fetch.attempts.tries.is_polite
            && let Some(until) = self.url_waits.until(&context.origin, &fetch.head.uri)
            && let Err(failure) = Box::pin(waiting::hold_for_url(
                self,
                context,
                until,
                &mut fetch.attempts.stats.waited,
            ))
            .await
        {
            return (Err(failure), fetch.attempts.stats());
        }
        let result = fetch.run().await;
        if let (Ok(response), Some(Class::Page)) = (&result, fetch.attempts.stats.class) {
            self.url_waits.note(context, &fetch.head.uri, response);
        }
        (result, fetch.attempts.stats())
    }

    /// What is left of a wait that a site named for this one URL.
    pub fn url_wait(&self, origin: &Origin, uri: &Uri) -> Duration {
        self.url_waits
            .until(origin, uri)
            .map_or(Duration::ZERO, |end| end - Instant::now())
    }

    async fn prepare(
        &self,
        context: &RequestContext,
        body: Body,
    ) -> Result<(Upload, Option<SocketAddr>), Failure> {
        let address = self.check_destination(context).await?;
        let upload = Upload::prepare(body, context.client_timeout, &self.memory).await?;
        if let Some(body) = upload.contents().filter(|body| !body.is_empty()) {
            context.trace.steps().body = hash(body);
        }
        Ok((upload, address))
    }

    pub async fn tunnel(&self, context: &RequestContext) -> (Result<Stream, Failure>, FetchStats) {
        let mut attempts = AttemptLoop::new(self, context, true, true);
        let opening = async {
            self.check_destination(context).await?;
            tunnel::open(&mut attempts).await
        };
        (opening.await, attempts.stats())
    }

    async fn check_destination(
        &self,
        context: &RequestContext,
    ) -> Result<Option<SocketAddr>, Failure> {
        self.upstream
            .check_destination(&context.origin, context.pool.as_deref())
            .await
            .inspect_err(|failure| {
                if failure.reason == Reason::Dns {
                    context
                        .host
                        .stats
                        .count_attempt(HostEvent::SiteError(Reason::Dns), true);
                }
            })
    }
}
