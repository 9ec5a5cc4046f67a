//! Gets one request to its site, politely, however many attempts that takes.

mod attempt;
mod attempt_loop;
mod body;
mod classify;
mod context;
mod hold;
mod hooks;
mod http2;
mod markers;
mod observer;
mod request;
mod retry;
mod send;
mod send_error;
mod timeout_warning;
mod tunnel;
mod url_waits;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Request, Response, Uri};
use parking_lot::RwLock;
use tokio::time::Instant;

use attempt_loop::AttemptLoop;
pub use body::download::{Upgraded, is_endless};
use body::read_ahead::Memory;
use body::upload::Upload;
pub use context::{Client, Counted, RequestContext, Source};
pub use hold::Hold;
pub use observer::ObservedHost;
use observer::Observer;
use request::HttpFetch;
use timeout_warning::TimeoutWarning;
use url_waits::UrlWaits;

use crate::error::{Failure, Reason};
use crate::history::History;
use crate::identity::Signer;
use crate::net::origin::Origin;
use crate::net::stream::{Body, Stream};
use crate::scheduler::{HostEvent, Scheduler};
use crate::signal::Kind;
use crate::upstream::Upstream;
use crate::util::hash::hash;
use crate::warc::Archive;
use crate::wishes::Wishes;

pub struct Fetcher {
    pub scheduler: Arc<Scheduler>,
    pub upstream: Upstream,
    pub archive: Option<Arc<Archive>>,
    pub history: History,
    pub observer: Arc<Observer>,
    pub wishes: Wishes,
    pub signer: RwLock<Option<Arc<Signer>>>,
    memory: Memory,
    timeout_warning: TimeoutWarning,
    url_waits: UrlWaits,
}

#[derive(Clone, Copy, Default)]
pub struct FetchStats {
    pub attempts: u32,
    pub throttles: u32,
    /// Whether another attempt would have been made, had there been time.
    pub ran_out_of_time: bool,
    /// Queueing and backoff together.
    pub waited: Duration,
    /// Whether the last attempt, if it failed, had been written.
    pub was_sent: bool,
    /// The kind of the site's response, if one came, and the time from writing the request to reading its head.
    pub kind: Option<Kind>,
    pub latency: Duration,
    /// Whether the response's body has an end, and is still on its way from the site.
    pub is_streamed: bool,
}

impl Fetcher {
    pub fn new(scheduler: Arc<Scheduler>, upstream: Upstream, archive: Option<Archive>) -> Self {
        Self {
            scheduler,
            upstream,
            archive: archive.map(Arc::new),
            history: History::default(),
            observer: Arc::default(),
            wishes: Wishes::default(),
            signer: RwLock::default(),
            memory: Memory::default(),
            timeout_warning: TimeoutWarning::default(),
            url_waits: UrlWaits::default(),
        }
    }

    /// `request` is ready for the site: an origin-form URI, a `Host` field, and no hop-by-hop fields.
    pub async fn fetch(
        &self,
        context: &RequestContext,
        request: Request<Body>,
    ) -> (Result<Response<Body>, Failure>, FetchStats) {
        let (mut head, body) = request.into_parts();
        let (upload, address) = match self.prepare(context, body).await {
            Ok(prepared) => prepared,
            Err(failure) => return (Err(failure), FetchStats { waited: context.waited, ..FetchStats::default() }),
        };
        let page = context.page(&head.uri);
        let mut fetch = HttpFetch::new(self, context, &mut head, upload, address, page);
        // Every page waits for robots.txt, so another site's redirect must not be able to hold that.
        if page.is_some()
            && fetch.attempts.retry.is_polite
            && let Some(until) = self.url_waits.until(&context.origin, &fetch.head.uri)
            && let Err(failure) =
                Box::pin(url_waits::hold(self, context, until, &mut fetch.attempts.stats.waited)).await
        {
            return (Err(failure), fetch.attempts.stats());
        }
        let result = fetch.run().await;
        if let (Ok(response), Some(Kind::Served)) = (&result, fetch.attempts.stats.kind) {
            self.url_waits.note(context, &fetch.head.uri, response);
        }
        (result, fetch.attempts.stats())
    }

    /// What is left of a wait that a site named for this one URL.
    pub fn url_wait(&self, origin: &Origin, uri: &Uri) -> Duration {
        self.url_waits.until(origin, uri).map_or(Duration::ZERO, |end| end - Instant::now())
    }

    async fn prepare(&self, context: &RequestContext, body: Body) -> Result<(Upload, Option<SocketAddr>), Failure> {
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

    async fn check_destination(&self, context: &RequestContext) -> Result<Option<SocketAddr>, Failure> {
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
