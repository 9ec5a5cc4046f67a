//! Sends a request once, classifies the response, and reports it to the host's budget and stats.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::Response;
use prometheus::Histogram;
use tokio::time::Instant;

use super::body::download::{self, Transfer};
use super::body::read_ahead::Memory;
use super::classify::{self, BodyCheck};
use super::context::Counted;
use super::hooks::AfterResponse;
use super::send::Sending;
use super::send_error::{SendError, StreamSignal};
use crate::error::{AttemptError, ExitFault, Reason, Retryability};
use crate::history::{LimitHeaders, Trace};
use crate::net::batching::yield_before_write;
use crate::net::credential::Credential;
use crate::net::stream::Body;
use crate::politeness::BlockSignal;
use crate::scheduler::{HostEvent, HostStats, Permit, RequestStats};
use crate::settings::Policy;
use crate::signal::{Kind, Scope, Signal};
use crate::upstream::{Connection, is_sites_ban};
use crate::util::detach_on_drop::DetachOnDrop;

pub struct Attempt {
    pub connection: Connection,
    pub permit: Permit,
    pub trace: Arc<Trace>,
    pub credential: Option<Credential>,
    pub stats: RequestStats,
    pub latency: Histogram,
    pub memory: Memory,
    pub sending: Sending,
    pub policy: Arc<Policy>,
    /// A hash of the URL, or `None` for robots.txt.
    pub page: Option<u64>,
    /// Whether a broken or silent connection is first blamed on the exit.
    pub blames_exit: bool,
    pub after_response: Option<Box<AfterResponse>>,
    pub _counted: Option<Counted>,
}

pub struct SiteResponse {
    pub response: Response<Body>,
    pub signal: Signal,
    pub latency: Duration,
    pub transfer: Transfer,
}

impl Attempt {
    /// The attempt runs to its end even if the client leaves: the site is still working on it, and may answer 429.
    /// It is boxed because a future holds two copies of its arguments, and is itself copied as it starts.
    pub fn start(self: Box<Self>) -> impl Future<Output = (Result<SiteResponse, SendError>, Permit)> {
        DetachOnDrop::when(self.run(), || true)
    }

    async fn run(mut self: Box<Self>) -> (Result<SiteResponse, SendError>, Permit) {
        yield_before_write().await;
        let sent_at = Instant::now();
        let response = match self.sending.answer(&mut self.connection, sent_at).await {
            Ok(response) => response,
            Err(mut send_error) => {
                self.trace.note_error(Instant::now(), &send_error.error.failure);
                self.report_error(&mut send_error);
                return (Err(send_error), self.permit);
            }
        };
        let Self { connection, ref permit, ref stats, ref policy, page, ref trace, credential, .. } = *self;
        let latency = sent_at.elapsed();
        if connection.is_reused {
            stats.reuses_connections.store(true, Relaxed);
        }
        self.latency.observe(latency.as_secs_f64());
        let is_banned = connection.route.hop.is_some() && is_sites_ban(response.status(), response.headers());
        let mut signal = classify::by_head(policy, &response, is_banned);
        let (mut response, transfer) = download::start(response, connection, stats, policy);
        let check = BodyCheck::plan(policy, &response, &signal, &transfer, page.is_some());
        // Other requests must not go on to a site that has plainly refused while this body is on its way.
        let reports_first = check.as_ref().is_some_and(|check| check.is_after_report);
        let note_response = |response: &Response<Body>, kind: Kind| {
            let is_marker =
                |name: &_| policy.block_headers.iter().chain(&policy.throttle_headers).any(|(known, _)| known == name);
            let headers = LimitHeaders::of(response.headers(), kind != Kind::Served, is_marker, credential);
            let status = response.status().as_u16();
            tracing::debug!(status, kind = kind.as_str(), latency_ms = latency.as_millis() as u64, %headers, "attempt answered");
            trace.note_response(sent_at + latency, status, kind, headers);
        };
        let heads_kind = signal.kind;
        if reports_first {
            note_response(&response, signal.kind);
            permit.report(&signal, &scope(&response, &signal), None);
        }
        if let Some(check) = check {
            Box::pin(check.run(&mut response, &mut signal, &self.memory)).await;
        }
        if !reports_first || signal.kind != heads_kind {
            note_response(&response, signal.kind);
        }
        if reports_first {
            if let Some(seen) = block_signal(signal.kind, page) {
                permit.watch(seen);
            }
        } else {
            permit.report(&signal, &scope(&response, &signal), block_signal(signal.kind, page));
        }
        let is_error = !matches!(signal.kind, Kind::Served | Kind::Forbidden);
        stats.count_attempt(HostEvent::SiteResponse(response.status().as_u16()), is_error);
        // Last, so that a slow disk does not delay the report of a refusal.
        if let Some(after_response) = self.after_response {
            response = Box::pin(after_response.run(response, &signal)).await;
        }
        (Ok(SiteResponse { response, signal, latency, transfer }), self.permit)
    }

    fn report_error(&mut self, SendError { error, stream_signal, .. }: &mut SendError) {
        if error.failure.reason == Reason::Timeout {
            self.connection.retire();
        }
        let is_unexplained = matches!(error.failure.reason, Reason::BadResponse | Reason::Timeout);
        if self.blames_exit && *stream_signal == StreamSignal::None && is_unexplained {
            error.exit_fault.get_or_insert(ExitFault::Unclear);
        }
        record_error(error, &self.permit, &self.stats);
        // nginx's 444 refuses by closing whichever connection the request came on. A close counts once for all its streams.
        let was_closed = error.retryability == Retryability::Stale && error.was_sent && error.concerns_the_site();
        // A site that closes after every response, and does not say so, is not refusing.
        if was_closed && self.stats.reuses_connections.load(Relaxed) && self.connection.retire() {
            self.permit.report(&Signal::bare(Kind::Failed), &Scope::default(), None);
            self.stats.count_late_error();
        }
        if error.was_sent && error.retryability != Retryability::Stale {
            self.permit.watch(BlockSignal::Unserved);
        }
    }
}

fn scope(response: &Response<Body>, signal: &Signal) -> Scope {
    Scope::read(response.status(), response.headers(), signal)
}

/// What the circuit breaker is told. A site that blocks its pages often serves robots.txt, and the other way round.
fn block_signal(kind: Kind, page: Option<u64>) -> Option<BlockSignal> {
    Some(match (kind, page) {
        (Kind::Served | Kind::Forbidden, None) => return None,
        (Kind::Served, _) => BlockSignal::Served,
        (Kind::Forbidden, Some(url)) => BlockSignal::Forbidden(url),
        (Kind::Blocked, Some(_)) => BlockSignal::Challenge,
        _ => BlockSignal::Unserved,
    })
}

/// Counts an attempt that got no response, unless an exit was at fault or nothing was tried.
pub fn record_error(error: &AttemptError, permit: &Permit, stats: &HostStats) {
    if error.concerns_the_site() && !error.is_free() {
        stats.count_attempt(HostEvent::SiteError(error.failure.reason), error.retryability != Retryability::Stale);
        if error.retryability == Retryability::Transient {
            permit.report(&Signal::bare(Kind::Failed), &Scope::default(), None);
        }
    }
}
