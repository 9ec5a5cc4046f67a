//! Each origin's robots.txt, in bounded memory. Requests that wait for the same file share one
//! download.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::download::{self, DownloadError};
use super::file::RobotsFile;
use super::texts::TextStore;
use crate::cache::Cache;
use crate::error::Failure;
use crate::fetch::{Fetcher, RequestContext};
use crate::net::origin::{Host, Origin};
use crate::politeness::RobotsRole;
use crate::settings::Settings;
use crate::tls::OwnCertificate;
use crate::util::single_flight::{Joined, RunGuard, SingleFlight};

const MAX_BYTES: usize = 48 << 20;
const BYTES_PER_ENTRY: usize = 160;
/// The wait between tries doubles from the first of these to the second.
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// When a refresh fails, the older file is used for this long before the next try.
const STALE_FILE_TIME: Duration = Duration::from_secs(600);
/// After this many exit failures, the waiting requests fail with the pool's error.
const EXIT_FAILURES: u32 = 4;

/// An origin, and the name asked for in TLS where that differs.
type Key = (Origin, Option<Host>);
/// Each pool downloads for itself, so that a pool that is down does not hold up the clients of
/// another.
type FetchKey = (Key, Option<String>);

#[derive(Clone)]
pub struct RobotsCache {
    pages: Cache,
    state: Arc<Mutex<State>>,
    texts: Arc<TextStore>,
    fetches: SingleFlight<FetchKey, FetchStatus>,
}

#[derive(smart_default::SmartDefault)]
struct State {
    #[default(LruCache::unbounded_with_hasher(Default::default()))]
    entries: LruCache<Key, Entry, foldhash::fast::RandomState>,
    bytes: usize,
}

#[derive(Clone)]
struct Entry {
    file: Option<Arc<RobotsFile>>,
    /// When the site may be asked again.
    due: Instant,
    /// The downloads in a row that have failed, and why the last did.
    failures: Option<Box<(u32, String)>>,
}

#[derive(Clone)]
pub enum FetchStatus {
    /// Holds what went wrong on the last try, and when the next is due.
    Waiting(Option<(String, Instant)>),
    Ready(Arc<RobotsFile>),
    Failed(Failure),
}

pub enum Lookup {
    Found(Arc<RobotsFile>),
    /// Holds the download's status, and the number of requests that already wait for it.
    Pending(watch::Receiver<FetchStatus>, usize),
}

impl Entry {
    fn bytes(&self) -> usize {
        BYTES_PER_ENTRY + self.file.as_ref().map_or(0, |file| file.bytes())
    }

    fn status(&self) -> FetchStatus {
        match &self.file {
            Some(file) if Instant::now() < self.due => FetchStatus::Ready(file.clone()),
            Some(_) => FetchStatus::Waiting(None),
            None => FetchStatus::Waiting(
                self.failures
                    .as_ref()
                    .map(|last| (last.1.clone(), self.due)),
            ),
        }
    }

    /// The entry after a failed download: any older file, and when to try again.
    fn after_failure(old: Option<Self>, problem: String) -> Self {
        let (file, failures) = old.map_or((None, 0), |old| {
            (old.file, old.failures.map_or(0, |last| last.0))
        });
        let rest = if file.is_some() {
            STALE_FILE_TIME
        } else {
            (FIRST_RETRY * (1 << failures.min(10))).min(LONGEST_RETRY)
        };
        Self {
            file,
            due: Instant::now() + rest,
            failures: Some(Box::new((failures + 1, problem))),
        }
    }
}

impl RobotsCache {
    pub fn new(pages: Cache) -> Self {
        Self {
            pages,
            state: Arc::default(),
            texts: Arc::default(),
            fetches: SingleFlight::default(),
        }
    }

    /// The file that is at hand, however old.
    pub fn known(&self, context: &RequestContext) -> Option<Arc<RobotsFile>> {
        self.state
            .lock()
            .entries
            .get(&(context.origin.clone(), context.server_name.clone()))?
            .file
            .clone()
    }

    pub fn look_up(
        &self,
        fetcher: &Arc<Fetcher>,
        settings: &Arc<Settings>,
        context: &RequestContext,
        user_agent: Option<&HeaderValue>,
    ) -> Lookup {
        let key = (context.origin.clone(), context.server_name.clone());
        let mut state = self.state.lock();
        if let Some(Entry {
            file: Some(file),
            due,
            ..
        }) = state.entries.get(&key)
            && !file.is_guess
            && Instant::now() < *due
        {
            return Lookup::Found(file.clone());
        }
        let budget = context.host.budget();
        let budgets = context.host.budgets.for_robots_txt();
        let status = state
            .entries
            .get_mut(&key)
            .map_or(FetchStatus::Waiting(None), |entry| {
                match (entry.status(), entry.file.clone()) {
                    (_, Some(file))
                        if file.is_guess && file.fetched_at < budget.block_changed_at() =>
                    {
                        entry.due = file.fetched_at;
                        entry.status()
                    }
                    // During a pause the stale file is used. A refresh would delay requests that
                    // the cache can answer.
                    (FetchStatus::Waiting(_), Some(file))
                        if !file.is_guess && budgets.next_turn().stop.is_some() =>
                    {
                        FetchStatus::Ready(file)
                    }
                    (status, _) => status,
                }
            });
        if let FetchStatus::Ready(file) = status {
            return Lookup::Found(file);
        }
        let key = (key, context.pool.as_ref().map(|pool| pool.name.clone()));
        let waiters = self.fetches.waiters(&key);
        let running = match self.fetches.join(key.clone(), status) {
            Joined::Run(running) => running,
            Joined::Wait(status) => return Lookup::Pending(status, waiters),
        };
        let status = running.subscribe();
        let fetches = self.fetches.clone();
        let context = RequestContext {
            role: RobotsRole::Robots,
            own_certificate: OwnCertificate::Absent,
            login: None,
            hold: None,
            position: fetcher.scheduler.next_position(0, i32::MAX),
            has_hung_up: Arc::new(move || fetches.waiters(&key) == 0),
            ..context.clone()
        };
        tokio::spawn(self.clone().fetch(
            running,
            fetcher.clone(),
            settings.clone(),
            context,
            user_agent.cloned(),
        ));
        Lookup::Pending(status, 0)
    }

    /// Retries the download until it has an outcome, or no request waits for it.
    async fn fetch(
        self,
        running: RunGuard<FetchKey, FetchStatus>,
        fetcher: Arc<Fetcher>,
        settings: Arc<Settings>,
        context: RequestContext,
        user_agent: Option<HeaderValue>,
    ) {
        let key = &running.key.0;
        let mut exit_failures = 0;
        loop {
            let old = self.state.lock().entries.peek(key).cloned();
            // An expired guess is dropped, because only a real file may be used when a refresh
            // fails.
            let old = old.map(|old| Entry {
                file: old
                    .file
                    .filter(|file| !file.is_guess || Instant::now() < old.due),
                ..old
            });
            let has_older_file = old.as_ref().is_some_and(|old| old.file.is_some());
            let status = match old
                .as_ref()
                .map(|old| (old.status(), old.due - Instant::now()))
            {
                Some((ready @ FetchStatus::Ready(_), _)) => ready,
                Some((waiting, rest)) if !rest.is_zero() => {
                    sleep(rest.min(FIRST_RETRY)).await;
                    waiting
                }
                _ => {
                    match download::fetch(
                        &fetcher,
                        &settings,
                        &context,
                        user_agent.as_ref(),
                        &self.texts,
                        &self.pages,
                    )
                    .await
                    {
                        Ok(file) if file.is_guess && has_older_file => {
                            self.put(key, Entry::after_failure(old, String::new()))
                        }
                        Ok(file) => {
                            let due = Instant::now() + file.lifetime();
                            self.put(
                                key,
                                Entry {
                                    due,
                                    file: Some(Arc::new(file)),
                                    failures: None,
                                },
                            )
                        }
                        Err(DownloadError::NotYet(problem)) => {
                            self.put(key, Entry::after_failure(old, problem))
                        }
                        Err(_) if has_older_file => {
                            self.put(key, Entry::after_failure(old, String::new()))
                        }
                        Err(DownloadError::Exit(_)) if exit_failures < EXIT_FAILURES => {
                            exit_failures += 1;
                            FetchStatus::Waiting(None)
                        }
                        Err(DownloadError::Exit(failure) | DownloadError::Final(failure)) => {
                            FetchStatus::Failed(failure)
                        }
                        Err(DownloadError::NoPermit) => {
                            old.map_or(FetchStatus::Waiting(None), |old| old.status())
                        }
                    }
                }
            };
            // `look_up` joins under this lock, so no request can join between the count and the end
            // of the fetch.
            let _state = self.state.lock();
            if !matches!(status, FetchStatus::Waiting(_)) || !running.has_waiters() {
                return running.finish(status);
            }
            running.publish(status);
        }
    }

    fn put(&self, key: &Key, entry: Entry) -> FetchStatus {
        let status = entry.status();
        let state = &mut *self.state.lock();
        state.bytes += entry.bytes();
        state.bytes -= state
            .entries
            .put(key.clone(), entry)
            .map_or(0, |old| old.bytes());
        while state.bytes + self.texts.bytes() > MAX_BYTES
            && let Some((_, oldest)) = state.entries.pop_lru()
        {
            state.bytes -= oldest.bytes();
        }
        status
    }
}
