//! An attempt that has been cleared to go. It is seen through even if its client leaves: the site is still working
//! on it, and its answer may be a 429.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::Response;
use prometheus::Histogram;
use tokio::time::Instant;

use super::block_detection;
use super::send::{Sending, SiteBody};
use super::send_error::{SendError, StreamSignal};
use crate::error::{AttemptError, ExitFault, Reason, Retryability};
use crate::politeness::BlockSignal;
use crate::scheduler::{HostEvent, HostStats, Permit};
use crate::settings::Policy;
use crate::signal::{Kind, Signal};
use crate::util::detach_on_drop::DetachOnDrop;

use crate::net::stream::yield_before_write;
use crate::upstream::{Connection, is_sites_ban};

pub struct Attempt {
    pub connection: Connection,
    pub permit: Permit,
    pub stats: Arc<HostStats>,
    pub latency: Histogram,
    pub sending: Sending,
    pub policy: Arc<Policy>,
    /// A hash of the URL, or `None` for robots.txt.
    pub page: Option<u64>,
    /// Whether a broken or silent connection is first put down to the exit.
    pub doubts_exit: bool,
}

pub struct SiteResponse {
    pub response: Response<SiteBody>,
    pub signal: Signal,
    pub latency: Duration,
    pub connection: Connection,
}

impl Attempt {
    pub fn launch(self) -> impl Future<Output = (Result<SiteResponse, SendError>, Permit)> {
        DetachOnDrop::when(self.fly(), || true)
    }

    async fn fly(mut self) -> (Result<SiteResponse, SendError>, Permit) {
        yield_before_write().await;
        let sent_at = Instant::now();
        let response = match self.sending.answer(&mut self.connection, sent_at).await {
            Ok(response) => response,
            Err(mut send_error) => {
                if send_error.error.failure.reason == Reason::Timeout {
                    self.connection.retire();
                }
                if self.doubts_exit
                    && send_error.sign == StreamSignal::None
                    && matches!(send_error.error.failure.reason, Reason::BadResponse | Reason::Timeout)
                    && send_error.error.exit_fault.is_none()
                {
                    send_error.error.exit_fault = Some(ExitFault::Unclear);
                }
                record_error(&send_error.error, &self.permit, &self.stats);
                if send_error.error.was_sent && send_error.error.retryability != Retryability::Stale {
                    self.permit.watch(BlockSignal::Unserved);
                }
                return (Err(send_error), self.permit);
            }
        };
        let latency = sent_at.elapsed();
        self.latency.observe(latency.as_secs_f64());
        let mut signal = Signal::read_lazily(response.status(), response.headers(), SystemTime::now);
        let is_banned = self.connection.route.hop.is_some() && is_sites_ban(response.status(), response.headers());
        if is_banned || block_detection::marks_head(&self.policy, &response) {
            signal.kind = Kind::Blocked;
        }
        self.permit
            .report(&signal, block_signal(signal.kind, self.page).filter(|_| !awaits_body(&self.policy, signal.kind)));
        let is_error = !matches!(signal.kind, Kind::Served | Kind::Forbidden);
        self.stats.count_attempt(HostEvent::SiteResponse(response.status().as_u16()), is_error);
        (Ok(SiteResponse { response, signal, latency, connection: self.connection }), self.permit)
    }
}

/// Whether the breaker is shown a response only once its body has been searched.
pub fn awaits_body(policy: &Policy, kind: Kind) -> bool {
    !policy.block_text.is_empty() && matches!(kind, Kind::Served | Kind::Forbidden)
}

/// What the breaker is shown. A site that blocks its pages often serves robots.txt, and the other way round.
pub fn block_signal(kind: Kind, page: Option<u64>) -> Option<BlockSignal> {
    Some(match (kind, page) {
        (Kind::Served | Kind::Forbidden, None) => return None,
        (Kind::Served, _) => BlockSignal::Served,
        (Kind::Forbidden, Some(url)) => BlockSignal::Forbidden(url),
        (Kind::Blocked, Some(_)) => BlockSignal::Challenge,
        _ => BlockSignal::Unserved,
    })
}

pub fn record_error(error: &AttemptError, permit: &Permit, stats: &HostStats) {
    if error.concerns_the_site() && !error.is_free() {
        stats.count_attempt(HostEvent::SiteError(error.failure.reason), error.retryability != Retryability::Stale);
        if error.retryability == Retryability::Transient {
            permit.report(&Signal::bare(Kind::Failed), None);
        }
    }
}
