//! An attempt that has been cleared to go. It is seen through even if its client leaves: the site is still working
//! on it, and its answer may be a 429.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::{Request, Response};
use parking_lot::Mutex;
use prometheus::Histogram;
use tokio::time::Instant;

use super::send::{Miss, Sign, SiteBody, send};
use super::upload::Progress;
use super::{SeenThrough, markers};
use crate::failure::{ExitFault, Outlook, Reason, Setback};
use crate::politeness::Sighting;
use crate::scheduler::{Event, Permit, Tally};
use crate::settings::Policy;
use crate::signal::{Kind, Signal};
use crate::stream::Body;
use crate::upstream::{Connection, is_sites_ban};

pub struct Flight {
    pub connection: Connection,
    pub permit: Permit,
    pub tally: Arc<Tally>,
    pub latency: Histogram,
    pub progress: Option<Arc<Mutex<Progress>>>,
    pub policy: Arc<Policy>,
    /// A hash of the URL, or `None` for robots.txt.
    pub page: Option<u64>,
    /// Whether a broken or silent connection is first put down to the exit.
    pub doubts_exit: bool,
}

/// In a response's extensions: the time from writing its request to reading its head.
#[derive(Clone, Copy)]
pub struct Latency(pub Duration);

pub struct Answer {
    pub response: Response<SiteBody>,
    pub signal: Signal,
    pub connection: Connection,
}

impl Flight {
    pub fn launch(self, request: Request<Body>) -> impl Future<Output = (Result<Answer, Miss>, Permit)> {
        SeenThrough::when(self.fly(request), || true)
    }

    async fn fly(mut self, request: Request<Body>) -> (Result<Answer, Miss>, Permit) {
        let sent_at = Instant::now();
        let mut response = match send(&mut self.connection, request, self.progress, self.policy.response_timeout).await
        {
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
        self.latency.observe(sent_at.elapsed().as_secs_f64());
        response.extensions_mut().insert(Latency(sent_at.elapsed()));
        let mut signal = Signal::read(response.status(), response.headers(), SystemTime::now());
        let is_banned = self.connection.route.passage.is_some() && is_sites_ban(response.status(), response.headers());
        if is_banned || markers::marks_head(&self.policy, &response) {
            signal.kind = Kind::Blocked;
        }
        self.permit.report(&signal);
        let awaits_body = !self.policy.block_text.is_empty() && matches!(signal.kind, Kind::Served | Kind::Forbidden);
        if !awaits_body {
            watch(&self.permit, signal.kind, self.page);
        }
        let is_error = !matches!(signal.kind, Kind::Served | Kind::Forbidden);
        self.tally.count_attempt(Event::SiteResponse(response.status().as_u16()), is_error);
        (Ok(Answer { response, signal, connection: self.connection }), self.permit)
    }
}

/// Shows a response to the breaker. A site that blocks its pages often serves robots.txt, and the other way round.
pub fn watch(permit: &Permit, kind: Kind, page: Option<u64>) {
    permit.watch(match (kind, page) {
        (Kind::Served | Kind::Forbidden, None) => return,
        (Kind::Served, _) => Sighting::Served,
        (Kind::Forbidden, Some(url)) => Sighting::Forbidden(url),
        (Kind::Blocked, Some(_)) => Sighting::Challenge,
        _ => Sighting::Unserved,
    });
}

pub fn record_setback(setback: &Setback, permit: &Permit, tally: &Tally) {
    if setback.concerns_the_site() && !setback.is_free() {
        tally.count_attempt(Event::SiteError(setback.failure.reason), setback.outlook != Outlook::Stale);
        if setback.outlook == Outlook::Passing {
            permit.report(&Signal::bare(Kind::Failed));
        }
    }
}
