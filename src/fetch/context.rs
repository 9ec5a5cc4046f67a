//! A request's destination, policy, budgets and deadline.

use std::hash::BuildHasher;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::poll_immediate;
use http::{Response, Uri};
use scopeguard::ScopeGuard;
use tokio::time::{Instant, timeout};

use super::{FetchStats, Fetcher, Hold};
use crate::error::{Failure, Reason};
use crate::history::{Ending, Finding, HeldBy, OpenTrace, RunId, Subject, Target, Trace, WaitSource};
use crate::net::origin::{Host, Origin};
use crate::politeness::{QueuePosition, RobotsRole};
use crate::scheduler::{HostEvent, HostHandle, WaitRecorder};
use crate::settings::Policy;
use crate::tls::OwnCertificate;
use crate::upstream::{Login, Pool};

/// The server cannot see a hang-up behind bytes that it has not read, so a waiting request checks this often.
const HANG_UP_CHECK: Duration = Duration::from_secs(1);

/// Counts a request against `max_requests` until the last clone is dropped, since its work can outlive its client.
pub type Counted = Arc<dyn Send + Sync>;

/// Who is asking, as far as the cache must know.
#[derive(Clone)]
pub struct Client {
    /// A hash of the proxy user name, or else the address.
    pub id: u64,
    pub has_named_session: bool,
    /// `None` for a client that no `politeproxy run` started.
    pub run: Option<RunId>,
    /// A number for another user of this machine, or for a name in `access.users`. `None` for the daemon's own user,
    /// and for anonymous clients elsewhere.
    pub user: Option<u64>,
}

/// Where a request's answer may come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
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
    pub origin: Origin,
    pub server_name: Option<Host>,
    pub own_certificate: OwnCertificate,
    pub policy: Arc<Policy>,
    pub source: Source,
    pub host: HostHandle,
    pub pool: Option<Arc<Pool>>,
    pub session: Option<Arc<str>>,
    pub login: Option<Arc<Login>>,
    /// Only for a client that is kept waiting with interim responses.
    pub hold: Option<Arc<Hold>>,
    pub counted: Option<Counted>,
    pub position: QueuePosition,
    pub role: RobotsRole,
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

    /// Whether a site that asks for a certificate must get the client's own, and so cannot be sent this request.
    pub fn defers_to_own_certificate(&self) -> bool {
        self.own_certificate.may_be_present() && self.policy.client_cert.is_none()
    }

    /// A hash of the URL, or `None` for the proxy's own request for robots.txt, which says nothing about pages.
    pub(super) fn page(&self, uri: &Uri) -> Option<u64> {
        let url = (&self.origin, uri.path(), uri.query());
        (self.role != RobotsRole::Robots).then(|| foldhash::fast::FixedState::default().hash_one(url))
    }

    pub(super) fn recorder(&self) -> WaitRecorder<'_> {
        WaitRecorder { trace: &self.trace, stats: &self.host.stats }
    }

    /// For a GET that the proxy makes for itself. Its response can pause the host, so it needs a trace of its own.
    pub fn begin_own_trace(&mut self, fetcher: &Fetcher, uri: &Uri) -> OpenTrace {
        let target = Target::own(self.origin.clone(), uri);
        let open = fetcher.history.begin(fetcher.history.next_id(), target);
        self.trace = open.trace.clone();
        open
    }

    pub fn finish_own_trace<B>(
        &self,
        fetcher: &Fetcher,
        open: &OpenTrace,
        result: Result<&Response<B>, &Failure>,
        stats: FetchStats,
    ) {
        let ending = match result {
            Ok(response) => Ending::of_response(response.status(), stats.kind),
            Err(_) if (self.has_hung_up)() => Ending::GAVE_UP,
            Err(failure) => Ending::of_refusal(failure, None),
        };
        fetcher.history.finish(open, ending);
    }

    pub(super) fn note_finding(&self, finding: Finding) {
        let findings = &mut self.trace.steps().findings;
        if !findings.contains(&finding) {
            findings.push(finding);
            self.host.stats.count(HostEvent::Observed(finding));
        }
    }

    /// Waits outside the host's queue. The wait shows in the metrics as a queued request, and a drain ends it.
    pub async fn wait_outside_queue<T>(
        &self,
        fetcher: &Fetcher,
        cause: HeldBy,
        future: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        let _waiting = self.host.stats.wait_outside_queue();
        let future = pin!(fetcher.scheduler.draining.run_until_cancelled(future));
        self.wait(fetcher, Some(cause), &mut Duration::default(), future).await?.ok_or_else(Failure::shutting_down)
    }

    /// Awaits `future` unless the client hangs up first, and adds any time that this takes to `waited`. A wait in a
    /// queue has no `cause` here, because the queue records its own.
    pub(super) async fn wait<T>(
        &self,
        fetcher: &Fetcher,
        cause: Option<HeldBy>,
        waited: &mut Duration,
        mut future: Pin<&mut impl Future<Output = T>>,
    ) -> Result<T, Failure> {
        if let Some(output) = poll_immediate(&mut future).await {
            return Ok(output);
        }
        let began = Instant::now();
        let _timer = cause.map(|cause| self.recorder().begin(WaitSource::Known(cause)));
        // The server may notice the hang-up first, and drop this future.
        let on_hang_up = scopeguard::guard((), |()| {
            if self.subject() != Subject::Own {
                fetcher.timeout_warning.note(&self.origin.host, self.waited + began.elapsed());
            }
        });
        let output = loop {
            match Box::pin(timeout(HANG_UP_CHECK, &mut future)).await {
                Ok(output) => break Some(output),
                Err(_) if (self.has_hung_up)() => break None,
                Err(_) => {}
            }
        };
        *waited += began.elapsed();
        output.inspect(|_| ScopeGuard::into_inner(on_hang_up)).ok_or_else(hung_up)
    }
}

pub fn hung_up() -> Failure {
    Failure::new(Reason::BadRequest, "The client closed its connection; keep it open until the answer comes.")
}
