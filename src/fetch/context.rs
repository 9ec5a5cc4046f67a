//! Where a request goes, for whom, and on what terms.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Fetcher;
use crate::error::{Failure, Reason};
use crate::net::origin::{Host, Origin};
use crate::politeness::{QueuePosition, RobotsRole};
use crate::scheduler::HostHandle;
use crate::settings::Policy;
use crate::upstream::Pool;

/// The server cannot see a hang-up behind bytes that it has not read, so a waiting request looks for itself.
const PRESENCE_CHECK: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct RequestContext {
    pub origin: Origin,
    pub server_name: Option<Host>,
    pub policy: Arc<Policy>,
    pub host: HostHandle,
    pub pool: Option<Arc<Pool>>,
    pub session: Option<Arc<str>>,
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
    /// For a wait outside the queue. It is counted and shown as one inside it would be, and ends with a drain.
    pub async fn wait_aside<T>(&self, fetcher: &Fetcher, wait: impl Future<Output = T>) -> Result<T, Failure> {
        let aside = &self.host.stats.waiting_aside;
        aside.fetch_add(1, Ordering::Relaxed);
        let _uncount = OnDrop(Some(|| _ = aside.fetch_sub(1, Ordering::Relaxed)));
        self.hold(fetcher, fetcher.scheduler.draining.run_until_cancelled(wait))
            .await?
            .ok_or_else(Failure::shutting_down)
    }

    /// Ends the wait if the client leaves.
    pub(super) async fn hold<T>(&self, fetcher: &Fetcher, wait: impl Future<Output = T>) -> Result<T, Failure> {
        let began = Instant::now();
        let note = || fetcher.timeout_warning.note(&self.origin.host, self.waited + began.elapsed());
        let mut abandoned = OnDrop(Some(note).filter(|_| self.role != RobotsRole::Robots));
        let departure = async {
            loop {
                sleep(PRESENCE_CHECK).await;
                if (self.has_hung_up)() {
                    return;
                }
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = wait => outcome,
            () = departure => return Err(hung_up()),
        };
        abandoned.0 = None;
        Ok(outcome)
    }
}

pub fn hung_up() -> Failure {
    Failure::new(Reason::BadRequest, "The client closed its connection; keep it open until the answer comes.")
}

struct OnDrop<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        if let Some(action) = self.0.take() {
            action();
        }
    }
}
