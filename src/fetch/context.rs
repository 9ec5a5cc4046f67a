//! A request's destination, policy, budgets and deadline.

use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use tokio::time::Instant;

use super::hold::HoldTime;
use crate::history::{Finding, RunId, Subject, Trace};
use crate::net::origin::{Host, Origin};
use crate::politeness::{QueuePosition, RobotsRole};
use crate::scheduler::{Asker, BudgetForecast, HostEvent, HostHandle, WaitRecorder};
use crate::settings::Policy;
use crate::tls::OwnCertificate;
use crate::upstream::{Login, Pool};

/// Counts a request against `max_requests` until the last clone is dropped, since its work can
/// outlive its client.
pub type Counted = Arc<dyn Send + Sync>;

/// Who is asking, and how.
#[derive(Clone)]
pub struct Client {
    /// A hash of the proxy user name, or else the address.
    pub id: u64,
    pub has_named_session: bool,
    /// `None` for a client that no `politeproxy run` started.
    pub run: Option<RunId>,
    /// A number for another user of this machine, or for a name in `access.users`. `None` for the
    /// daemon's own user, and for anonymous clients elsewhere.
    pub user: Option<u64>,
    pub speaks_http2: bool,
}

/// Where a request's answer may come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AnswerSource {
    Site,
    /// The cache, which asks the site for what it lacks.
    Cache,
    /// What is stored on disk, and nothing else: the proxy is offline.
    Store,
}

#[derive(Clone)]
pub struct RequestContext {
    pub trace: Arc<Trace>,
    pub client: Client,
    pub scraper: u64,
    pub origin: Origin,
    pub server_name: Option<Host>,
    pub own_certificate: OwnCertificate,
    pub policy: Arc<Policy>,
    pub source: AnswerSource,
    pub host: HostHandle,
    pub pool: Option<Arc<Pool>>,
    pub session: Option<Arc<str>>,
    pub login: Option<Arc<Login>>,
    /// Only for a client that is kept waiting with interim responses.
    pub hold: Option<Arc<HoldTime>>,
    pub counted: Option<Counted>,
    pub position: QueuePosition,
    pub role: RobotsRole,
    /// The policy's, unless the request names its own.
    pub max_wait: Duration,
    /// No attempt starts later.
    pub deadline: Instant,
    /// Time spent before the host's queue was joined.
    pub waited: Duration,
    pub client_timeout: Duration,
    pub has_hung_up: Arc<dyn Fn() -> bool + Send + Sync>,
}

impl RequestContext {
    pub fn subject(&self) -> Subject {
        self.trace.target.subject
    }

    /// Whether a site that asks for a certificate must get the client's own, and so cannot be sent
    /// this request.
    pub fn defers_to_own_certificate(&self) -> bool {
        self.own_certificate.may_be_present() && self.policy.client_cert.is_none()
    }

    /// A hash of the URL, or `None` for the proxy's own request for robots.txt, which says nothing
    /// about pages.
    pub(super) fn page(&self, uri: &Uri) -> Option<u64> {
        (self.role != RobotsRole::Robots).then(|| self.origin.hash_url(uri.path(), uri.query()))
    }

    /// What the same request would wait if it were sent again now.
    pub fn forecast(&self) -> BudgetForecast {
        self.host.budgets.forecast(Some(self.position.as_newest()))
    }

    pub(super) fn asker(&self) -> Option<Asker> {
        (self.subject() != Subject::Own).then(|| Asker {
            scraper: self.scraper,
            began: self.trace.began,
        })
    }

    pub(super) fn recorder(&self) -> WaitRecorder<'_> {
        WaitRecorder {
            trace: &self.trace,
            stats: &self.host.stats,
        }
    }

    pub(super) fn note_finding(&self, finding: Finding) {
        let findings = &mut self.trace.steps().findings;
        if !findings.contains(&finding) {
            findings.push(finding);
            self.host.stats.count(HostEvent::Observed(finding));
        }
    }
}
