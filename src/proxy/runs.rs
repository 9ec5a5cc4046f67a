//! The runs that use this daemon, and what is kept apart for each.
//!
//! `politeproxy run` gives its scraper a port of its own. It carries each connection from there to
//! a shared daemon, behind a CONNECT that names the run, so this works for clients that can send no
//! option. One more connection holds the run open, and ends with the command however that ends. So
//! `max_connections` bounds the number of runs.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use http::HeaderMap;
use parking_lot::Mutex;

use super::distrust::Distrust;
use crate::cache::Cache;
use crate::error::{Failure, Reason};
use crate::history::{LostQuery, RunId, SettledUrls};
use crate::net::origin::Host;
use crate::scheduler::{HostStats, Scheduler};

/// After a CONNECT to this name, the connection is one of the run's scraper.
pub const JOIN_HOST: &str = "join.politeproxy.invalid";
/// After a CONNECT to this name, the connection only keeps the run open.
pub const HOLD_HOST: &str = "hold.politeproxy.invalid";
pub const RUN_HEADER: &str = "politeproxy-run";

/// How many runs may be inside one another.
const MAX_DEPTH: usize = 8;

type Shares = HashMap<Host, Arc<HostStats>>;

pub struct Run {
    pub id: RunId,
    /// The run whose scraper started this one. Our requests are its requests too.
    outer: Option<Arc<Run>>,
    /// The count of all requests when it began.
    since: u64,
    pub requests: AtomicU64,
    pub distrust: Distrust,
    /// Kept only once the run has asked for it.
    pub settled: Mutex<Option<SettledUrls>>,
    /// Its share of each host's totals. A private daemon's run has none, since all is its own.
    shares: Option<Mutex<Shares>>,
    cache: Cache,
}

pub struct Runs {
    private: Option<Arc<Run>>,
    open: Mutex<HashMap<RunId, Weak<Run>>>,
    cache: Cache,
}

impl Runs {
    pub fn new(private: Option<RunId>, cache: Cache) -> Self {
        let private = private.map(|id| Arc::new(Run::new(id, None, 0, None, &cache)));
        let open = private
            .iter()
            .map(|run| (run.id, Arc::downgrade(run)))
            .collect();
        Self {
            private,
            open: Mutex::new(open),
            cache,
        }
    }

    /// The run that a connection belongs to until it names another.
    pub fn private(&self) -> Option<Arc<Run>> {
        self.private.clone()
    }

    pub fn find(&self, id: RunId) -> Option<Arc<Run>> {
        self.open.lock().get(&id)?.upgrade()
    }

    /// The run that a CONNECT names. It begins here, also after a restart.
    pub fn enter(
        &self,
        headers: &HeaderMap,
        outer: Option<&Arc<Run>>,
        since: u64,
    ) -> Result<Arc<Run>, Failure> {
        let id = headers
            .get(RUN_HEADER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        let id = id.ok_or_else(|| {
            Failure::new(
                Reason::BadRequest,
                "That name is for `politeproxy run`; ask for a site.",
            )
        })?;
        let mut open = self.open.lock();
        if let Some(run) = open.get(&id).and_then(Weak::upgrade) {
            return Ok(run);
        }
        if outer.is_some_and(|outer| outer.lineage().count() >= MAX_DEPTH) {
            return Err(Failure::new(
                Reason::Loop,
                "Too many runs are inside one another; start the scraper directly.",
            ));
        }
        open.retain(|_, run| run.strong_count() > 0);
        let run = Arc::new(Run::new(
            id,
            outer.cloned(),
            since,
            Some(Mutex::default()),
            &self.cache,
        ));
        open.insert(id, Arc::downgrade(&run));
        Ok(run)
    }

    /// A run forgets the hosts that the daemon has forgotten.
    pub fn sweep(&self, scheduler: &Scheduler) {
        let runs: Vec<Arc<Run>> = self
            .open
            .lock()
            .values()
            .filter_map(Weak::upgrade)
            .collect();
        for shares in runs.iter().filter_map(|run| run.shares.as_ref()) {
            shares
                .lock()
                .retain(|host, _| scheduler.row(host).is_some());
        }
    }
}

impl Run {
    fn new(
        id: RunId,
        outer: Option<Arc<Run>>,
        since: u64,
        shares: Option<Mutex<Shares>>,
        cache: &Cache,
    ) -> Self {
        Self {
            id,
            outer,
            since,
            requests: AtomicU64::new(0),
            distrust: Distrust::default(),
            settled: Mutex::default(),
            shares,
            cache: cache.clone(),
        }
    }

    /// This run, and those around it.
    pub fn lineage(&self) -> impl Iterator<Item = &Run> {
        std::iter::successors(Some(self), |run| run.outer.as_deref())
    }

    pub fn lost_urls(&self) -> LostQuery {
        LostQuery::Run(self.id, self.since)
    }

    pub fn count_request(&self) {
        for run in self.lineage() {
            run.requests.fetch_add(1, Relaxed);
        }
    }

    /// The totals for `host` that a request of this run adds to, besides the `whole`.
    pub fn shares_of(&self, host: &Host, whole: &HostStats) -> Vec<Arc<HostStats>> {
        let mut found = Vec::new();
        for shares in self.lineage().filter_map(|run| run.shares.as_ref()) {
            found.push(
                shares
                    .lock()
                    .entry(host.clone())
                    .or_insert_with(|| Arc::new(whole.new_share()))
                    .clone(),
            );
        }
        found
    }

    /// `None` if all of the daemon's totals are this run's.
    pub fn shares(&self) -> Option<Shares> {
        Some(self.shares.as_ref()?.lock().clone())
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let id = self.id;
        let cache = self.cache.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { cache.end_run(id).await });
        }
    }
}
