//! The copies of robots.txt, in bounded memory, and the one fetch of each that all waiting requests share.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::download::{self, Miss};
use super::file::Copy;
use crate::error::Failure;
use crate::fetch::{Fetcher, Job};
use crate::net::origin::{Host, Origin};
use crate::politeness::Role;
use crate::settings::Settings;

const MAX_BYTES: usize = 48 << 20;
const BYTES_PER_ENTRY: usize = 256;
/// The wait between tries doubles from the first of these to the second.
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// An older copy that stands in is looked at again after this long.
const STAND_IN_TIME: Duration = Duration::from_secs(600);
/// Failures of exits after which the waiting clients are told of the pool.
const EXIT_FAILURES: u32 = 4;

/// An origin, and the name asked for in TLS where that differs.
type Key = (Origin, Option<Host>);

#[derive(Clone, Default)]
pub struct Shelf(Arc<Mutex<State>>);

struct State {
    entries: LruCache<Key, Entry, foldhash::fast::RandomState>,
    bytes: usize,
    /// By pool too: one that is down must not hold up the clients of another.
    fetches: HashMap<(Key, Option<String>), watch::Sender<News>>,
}

#[derive(Clone)]
struct Entry {
    copy: Option<Arc<Copy>>,
    /// When the site may be asked again.
    due: Instant,
    failures: u32,
    problem: Option<String>,
}

#[derive(Clone)]
pub enum News {
    /// With what went wrong on the last try, and when the next is due.
    Waiting(Option<(String, Instant)>),
    Ready(Arc<Copy>),
    Failed(Failure),
}

pub enum Lookup {
    Found(Arc<Copy>),
    /// With the number of requests that wait already.
    Pending(watch::Receiver<News>, usize),
}

impl Default for State {
    fn default() -> Self {
        Self { entries: LruCache::unbounded_with_hasher(Default::default()), bytes: 0, fetches: HashMap::new() }
    }
}

impl Entry {
    fn bytes(&self) -> usize {
        BYTES_PER_ENTRY + self.copy.as_ref().map_or(0, |copy| copy.bytes())
    }

    fn news(&self) -> News {
        match &self.copy {
            Some(copy) if Instant::now() < self.due => News::Ready(copy.clone()),
            _ => News::Waiting(self.problem.clone().filter(|_| self.copy.is_none()).map(|problem| (problem, self.due))),
        }
    }

    /// What follows a try that brought no file.
    fn after_failure(old: Option<Self>, problem: String) -> Self {
        let (copy, failures) = old.map_or((None, 0), |old| (old.copy, old.failures));
        let rest =
            if copy.is_some() { STAND_IN_TIME } else { (FIRST_RETRY * (1 << failures.min(10))).min(LONGEST_RETRY) };
        Self { copy, due: Instant::now() + rest, failures: failures + 1, problem: Some(problem) }
    }
}

impl Shelf {
    pub fn look_up(
        &self,
        fetcher: &Arc<Fetcher>,
        settings: &Arc<Settings>,
        job: &Job,
        user_agent: Option<&HeaderValue>,
    ) -> Lookup {
        let (key, mut state) = ((job.origin.clone(), job.server_name.clone()), self.0.lock());
        if let Some(Entry { copy: Some(copy), due, .. }) = state.entries.get(&key)
            && !copy.is_guess
            && Instant::now() < *due
        {
            return Lookup::Found(copy.clone());
        }
        let budget = &job.host.budget;
        let news = state.entries.get_mut(&key).map_or(News::Waiting(None), |entry| {
            match (entry.news(), entry.copy.clone()) {
                (_, Some(copy)) if copy.is_guess && copy.fetched_at < budget.breaker_changed_at() => {
                    entry.due = copy.fetched_at;
                    entry.news()
                }
                // A refresh would wait out the pause, and with it requests that the cache can answer.
                (News::Waiting(_), Some(copy)) if !copy.is_guess && budget.status().stopped_for() > 0.0 => {
                    News::Ready(copy)
                }
                (news, _) => news,
            }
        });
        if let News::Ready(copy) = news {
            return Lookup::Found(copy);
        }
        let name = (key, job.pool.as_ref().map(|pool| pool.name.clone()));
        let sender = state.fetches.entry(name.clone()).or_insert_with(|| {
            let sender = watch::Sender::new(news);
            let watched = sender.clone();
            let job = Job {
                role: Role::Robots,
                place: fetcher.scheduler.next_place(0, i32::MAX),
                has_hung_up: Arc::new(move || watched.receiver_count() == 0),
                ..job.clone()
            };
            tokio::spawn(self.clone().fetch(name, fetcher.clone(), settings.clone(), job, user_agent.cloned()));
            sender
        });
        Lookup::Pending(sender.subscribe(), sender.receiver_count() - 1)
    }

    /// Tries until there is an outcome, or nobody waits for one.
    async fn fetch(
        self,
        name: (Key, Option<String>),
        fetcher: Arc<Fetcher>,
        settings: Arc<Settings>,
        job: Job,
        user_agent: Option<HeaderValue>,
    ) {
        let (key, mut exit_failures) = (&name.0, 0);
        loop {
            let old = self.0.lock().entries.peek(key).cloned();
            // A guess is no older copy.
            let old = old
                .map(|old| Entry { copy: old.copy.filter(|copy| !copy.is_guess || Instant::now() < old.due), ..old });
            let has_older_copy = old.as_ref().is_some_and(|old| old.copy.is_some());
            let news = match old.as_ref().map(|old| (old.news(), old.due - Instant::now())) {
                Some((ready @ News::Ready(_), _)) => ready,
                Some((waiting, rest)) if !rest.is_zero() => {
                    sleep(rest.min(FIRST_RETRY)).await;
                    waiting
                }
                _ => match download::fetch(&fetcher, &settings, &job, user_agent.as_ref()).await {
                    Ok(copy) if copy.is_guess && has_older_copy => {
                        self.put(key, Entry::after_failure(old, String::new()))
                    }
                    Ok(copy) => self.put(
                        key,
                        Entry {
                            due: Instant::now() + copy.lifetime,
                            copy: Some(Arc::new(copy)),
                            failures: 0,
                            problem: None,
                        },
                    ),
                    Err(Miss::NotYet(problem)) => self.put(key, Entry::after_failure(old, problem)),
                    Err(_) if has_older_copy => self.put(key, Entry::after_failure(old, String::new())),
                    Err(Miss::Exit(_)) if exit_failures < EXIT_FAILURES => {
                        exit_failures += 1;
                        News::Waiting(None)
                    }
                    Err(Miss::Exit(failure) | Miss::Final(failure)) => News::Failed(failure),
                    Err(Miss::NoTurn) => old.map_or(News::Waiting(None), |old| old.news()),
                },
            };
            let fetches = &mut self.0.lock().fetches;
            let is_over = !matches!(news, News::Waiting(_)) || fetches[&name].receiver_count() == 0;
            fetches[&name].send_replace(news);
            if is_over {
                fetches.remove(&name);
                return;
            }
        }
    }

    fn put(&self, key: &Key, entry: Entry) -> News {
        let (news, state) = (entry.news(), &mut *self.0.lock());
        state.bytes += entry.bytes();
        state.bytes -= state.entries.put(key.clone(), entry).map_or(0, |old| old.bytes());
        while state.bytes > MAX_BYTES
            && let Some((_, oldest)) = state.entries.pop_lru()
        {
            state.bytes -= oldest.bytes();
        }
        news
    }
}
