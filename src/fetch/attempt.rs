//! Sends a request once, classifies the response, and reports it to the host's budget and stats.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::Response;
use prometheus::Histogram;
use tokio::time::Instant;

use super::body::download::{self, Transfer};
use super::body::read_ahead::Memory;
use super::classify::{self, BodyCheck};
use super::context::Counted;
use super::hooks::AfterResponse;
use super::meter::{Meter, Sent};
use super::send::Sending;
use super::send_error::{SendError, StreamSignal};
use crate::error::{AttemptError, ExitFault, Reason, Retryability};
use crate::history::{LimitHeaders, Target, Trace};
use crate::net::batching::yield_before_write;
use crate::net::credential::Credential;
use crate::net::stream::Body;
use crate::politeness::{Class, NOISE_FLOOR, Outcome};
use crate::scheduler::{HostEvent, HostStats, Permit, RequestStats};
use crate::settings::Policy;
use crate::signal::{Redirect, Scope, Signal};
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
    pub sent: Sent,
    pub policy: Arc<Policy>,
    /// A hash of the URL, or `None` for robots.txt.
    pub page: Option<u64>,
    /// Whether a broken or silent connection is first blamed on the exit.
    pub blames_exit: bool,
    pub after_response: Option<Box<AfterResponse>>,
    pub has_hung_up: Arc<dyn Fn() -> bool + Send + Sync>,
    pub _counted: Option<Counted>,
}

pub struct SiteResponse {
    pub response: Response<Body>,
    pub signal: Signal,
    pub latency: Duration,
    pub transfer: Transfer,
}

impl Attempt {
    /// The attempt runs to its end even if the client leaves: the site is still working on it, and
    /// may answer 429. It is boxed because a future holds two copies of its arguments, and is
    /// itself copied as it starts.
    pub fn start(
        self: Box<Self>,
    ) -> impl Future<Output = (Result<SiteResponse, SendError>, Permit)> {
        let is_detached = Arc::new(AtomicBool::new(false));
        DetachOnDrop::when(self.run(is_detached.clone()), move || {
            is_detached.store(true, Relaxed);
            true
        })
    }

    async fn run(
        mut self: Box<Self>,
        is_detached: Arc<AtomicBool>,
    ) -> (Result<SiteResponse, SendError>, Permit) {
        yield_before_write().await;
        let sent_at = Instant::now();
        let is_awaited = || !is_detached.load(Relaxed) && !(self.has_hung_up)();
        let answer = self
            .sending
            .answer(&mut self.connection, sent_at, is_awaited);
        let response = match answer.await {
            Ok(response) => response,
            Err(mut send_error) => {
                self.trace
                    .note_error(Instant::now(), &send_error.error.failure);
                if send_error.error.was_sent {
                    drop(Meter::new(&self.stats, sent_at));
                }
                self.report_error(&mut send_error);
                return (Err(send_error), self.permit);
            }
        };
        let Self {
            connection,
            ref mut permit,
            ref mut sent,
            ref stats,
            ref policy,
            page,
            ref trace,
            credential,
            ..
        } = *self;
        let latency = sent_at.elapsed();
        if connection.is_reused {
            stats.reuses_connections.store(true, Relaxed);
        }
        self.latency.observe(latency.as_secs_f64());
        let is_banned =
            connection.route.hop.is_some() && is_sites_ban(response.status(), response.headers());
        let mut signal = classify::by_head(policy, &response, is_banned);
        let meter = Meter::new(stats, sent_at).examining(sent, trace, &response);
        let (mut response, transfer) = download::start(response, connection, meter, stats, policy);
        let check = BodyCheck::plan(policy, &response, &signal, &transfer, page.is_some());
        let note_response = |response: &Response<Body>, signal: &Signal| {
            let is_marker = |name: &_| {
                policy
                    .block_headers
                    .iter()
                    .chain(&policy.throttle_headers)
                    .any(|(known, _)| known == name)
            };
            let is_trouble = Class::of(signal.kind) != Class::Page;
            let headers = LimitHeaders::of(response.headers(), is_trouble, is_marker, credential);
            let status = response.status().as_u16();
            let latency_ms = latency.as_millis() as u64;
            tracing::debug!(status, kind = signal.kind.as_str(), latency_ms, %headers, "attempt answered");
            trace.note_response(sent_at + latency, status, signal.kind, headers);
        };
        if let Some(check) = check {
            // Other requests must not go on to a site that has plainly refused while this body is
            // on its way.
            if check.is_after_report {
                note_response(&response, &signal);
                permit.report(&Outcome::Head(signal.clone()), &scope(&response, &signal));
            }
            Box::pin(check.run(&mut response, &mut signal, &self.memory)).await;
        }
        let Target {
            method,
            origin,
            path,
            ..
        } = &trace.target;
        if method.is_safe() {
            signal.redirect = Redirect::read(origin, path, response.status(), response.headers());
        }
        note_response(&response, &signal);
        permit.report(
            &Outcome::Response(signal.clone()),
            &scope(&response, &signal),
        );
        stats.count_attempt(
            HostEvent::SiteResponse(response.status().as_u16()),
            Class::of(signal.kind).is_error(),
        );
        if self.sending.has_waited_for_client() {
            permit.forget_site_time();
        } else if latency.as_secs_f64() > NOISE_FLOOR {
            permit.add_site_time(-own_delay().await.as_secs_f64());
        }
        // Last, so that a slow disk does not delay the report of a refusal.
        if let Some(after_response) = self.after_response {
            response = Box::pin(after_response.run(response, &signal)).await;
        }
        (
            Ok(SiteResponse {
                response,
                signal,
                latency,
                transfer,
            }),
            self.permit,
        )
    }

    fn report_error(
        &mut self,
        SendError {
            error,
            stream_signal,
            ..
        }: &mut SendError,
    ) {
        if error.failure.reason == Reason::Timeout {
            self.connection.retire();
        }
        let is_unexplained = matches!(error.failure.reason, Reason::BadResponse | Reason::Timeout);
        if self.blames_exit && *stream_signal == StreamSignal::None && is_unexplained {
            error.exit_fault.get_or_insert(ExitFault::Unclear);
        }
        let mut is_failure = count_error(error, &self.stats);
        let is_stale = error.retryability == Retryability::Stale;
        // nginx's 444 refuses by closing whichever connection the request came on. A close counts
        // once for all its streams.
        let was_closed = is_stale && error.was_sent && error.concerns_the_site();
        // A site that closes after every response, and does not say so, is not refusing.
        if was_closed && self.stats.reuses_connections.load(Relaxed) && self.connection.retire() {
            is_failure = true;
            self.stats.count_late_error();
        }
        report_silence(&mut self.permit, is_failure, error.was_sent && !is_stale);
    }
}

/// What a busy proxy adds to an attempt's time. The request and its response each wait their turn
/// among the other tasks, as this does.
async fn own_delay() -> Duration {
    let began = Instant::now();
    tokio::task::yield_now().await;
    began.elapsed() * 2
}

fn scope(response: &Response<Body>, signal: &Signal) -> Scope {
    Scope::read(response.status(), response.headers(), signal)
}

/// Counts an attempt that got no response, unless an exit was at fault or nothing was tried. Says
/// whether it is a failure of the site's.
pub fn count_error(error: &AttemptError, stats: &HostStats) -> bool {
    let counts = error.concerns_the_site() && !error.is_free();
    if counts {
        stats.count_attempt(
            HostEvent::SiteError(error.failure.reason),
            error.retryability != Retryability::Stale,
        );
    }
    counts && error.retryability == Retryability::Transient
}

/// `was_read` is whether the site is known to have had the request.
pub fn report_silence(permit: &mut Permit, is_failure: bool, was_read: bool) {
    if is_failure || was_read {
        permit.report(
            &Outcome::Silence {
                is_failure,
                was_read,
            },
            &Scope::default(),
        );
    }
}
