//! An attempt that has been cleared to go. It is seen through even if its client leaves: the site is still working
//! on it, and its answer may be a 429.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::Response;
use prometheus::Histogram;
use tokio::time::Instant;

use super::block_detection;
use super::send::{Miss, Sending, Sign, SiteBody};
use crate::error::{ExitFault, Outlook, Reason, Setback};
use crate::politeness::Sighting;
use crate::scheduler::{Event, Permit, Tally};
use crate::settings::Policy;
use crate::signal::{Kind, Signal};
use crate::util::detach_on_drop::SeenThrough;

use crate::net::stream::let_others_go;
use crate::upstream::{Connection, is_sites_ban};

pub struct Flight {
    pub connection: Connection,
    pub permit: Permit,
    pub tally: Arc<Tally>,
    pub latency: Histogram,
    pub sending: Sending,
    pub policy: Arc<Policy>,
    /// A hash of the URL, or `None` for robots.txt.
    pub page: Option<u64>,
    /// Whether a broken or silent connection is first put down to the exit.
    pub doubts_exit: bool,
}

pub struct Answer {
    pub response: Response<SiteBody>,
    pub signal: Signal,
    pub latency: Duration,
    pub connection: Connection,
}

impl Flight {
    pub fn launch(self) -> impl Future<Output = (Result<Answer, Miss>, Permit)> {
        SeenThrough::when(self.fly(), || true)
    }

    async fn fly(mut self) -> (Result<Answer, Miss>, Permit) {
        let_others_go().await;
        let sent_at = Instant::now();
        let response = match self.sending.answer(&mut self.connection, sent_at).await {
            Ok(response) => response,
            Err(mut miss) => {
                if miss.setback.failure.reason == Reason::Timeout {
                    self.connection.retire();
                }
                if self.doubts_exit
                    && miss.sign == Sign::None
                    && matches!(miss.setback.failure.reason, Reason::BadResponse | Reason::Timeout)
                    && miss.setback.exit_fault.is_none()
                {
                    miss.setback.exit_fault = Some(ExitFault::Unclear);
                }
                record_setback(&miss.setback, &self.permit, &self.tally);
                if miss.setback.was_sent && miss.setback.outlook != Outlook::Stale {
                    self.permit.watch(Sighting::Unserved);
                }
                return (Err(miss), self.permit);
            }
        };
        let latency = sent_at.elapsed();
        self.latency.observe(latency.as_secs_f64());
        let mut signal = Signal::read_lazily(response.status(), response.headers(), SystemTime::now);
        let is_banned = self.connection.route.passage.is_some() && is_sites_ban(response.status(), response.headers());
        if is_banned || block_detection::marks_head(&self.policy, &response) {
            signal.kind = Kind::Blocked;
        }
        self.permit
            .report(&signal, sighting(signal.kind, self.page).filter(|_| !awaits_body(&self.policy, signal.kind)));
        let is_error = !matches!(signal.kind, Kind::Served | Kind::Forbidden);
        self.tally.count_attempt(Event::SiteResponse(response.status().as_u16()), is_error);
        (Ok(Answer { response, signal, latency, connection: self.connection }), self.permit)
    }
}

/// Whether the breaker is shown a response only once its body has been searched.
pub fn awaits_body(policy: &Policy, kind: Kind) -> bool {
    !policy.block_text.is_empty() && matches!(kind, Kind::Served | Kind::Forbidden)
}

/// What the breaker is shown. A site that blocks its pages often serves robots.txt, and the other way round.
pub fn sighting(kind: Kind, page: Option<u64>) -> Option<Sighting> {
    Some(match (kind, page) {
        (Kind::Served | Kind::Forbidden, None) => return None,
        (Kind::Served, _) => Sighting::Served,
        (Kind::Forbidden, Some(url)) => Sighting::Forbidden(url),
        (Kind::Blocked, Some(_)) => Sighting::Challenge,
        _ => Sighting::Unserved,
    })
}

pub fn record_setback(setback: &Setback, permit: &Permit, tally: &Tally) {
    if setback.concerns_the_site() && !setback.is_free() {
        tally.count_attempt(Event::SiteError(setback.failure.reason), setback.outlook != Outlook::Stale);
        if setback.outlook == Outlook::Passing {
            permit.report(&Signal::bare(Kind::Failed), None);
        }
    }
}
