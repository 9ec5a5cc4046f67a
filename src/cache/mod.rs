//! A shared cache (RFC 9111), in memory or on disk, with single-flight for identical GETs.
//!
//! It may change when a page is fetched, but never which page a scraper gets.

mod arrival;
mod body;
mod bounds;
mod cookies;
mod directives;
pub mod disk;
mod entry;
mod fill;
mod holder;
mod keys;
mod memory;
mod miss;
mod offline;
mod redirects;
mod reply;
mod request;
mod reuse;
mod robots_txt;
mod roles;
mod runs;
mod sessions;
mod shared_fetch;
mod status;
mod stores;
mod validators;
mod write;

#[cfg(any(test, fuzzing))]
pub mod parsers {
    pub use super::cookies::{make_replayable, starts_session};
    pub use super::directives::Directives;
    pub use super::reply::wanted_range;
}

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Uri, header};
use hyper::body::Body as _;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use bounds::LARGEST_PART;
use directives::Directives;
use disk::DiskStore;
use entry::CacheEntry;
use keys::{CacheKey, Keys};
use memory::MemoryStore;
use miss::CacheMiss;
use request::{CacheRequest, since_1970};
use runs::{FollowedRun, FollowedRuns, Past};
use shared_fetch::Waiters;
use status::CacheOutcome;
pub use status::{not_stored, tell};
use stores::Store;
use write::Write;

use crate::error::{Failure, Reason};
use crate::fetch::{AnswerSource, FetchStats, Fetcher, RequestContext};
use crate::history::{HeldBy, RunId};
use crate::net::stream::Body;
use crate::scheduler::CacheResult;
use crate::settings::{CacheMode, Policy, Settings};
use crate::util::detach_on_drop::DetachOnDrop;
use crate::util::disk_io;
use crate::util::secret::HashSecret;
use crate::util::single_flight::{Joined, SingleFlight};

/// A request that waited for another's fetch gets up to this much of the time back, for a fetch of
/// its own.
const TIME_TO_GO_ALONE: Duration = Duration::from_secs(10);

/// After a response that could not be shared, identical requests do not wait for each other for
/// this long.
const UNSHARED_FOR: Duration = Duration::from_secs(600);
const MAX_UNSHARED: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();

#[derive(Clone)]
pub struct Cache {
    memory_store: Arc<Mutex<MemoryStore>>,
    disk_store: Arc<DiskStore>,
    runs: Arc<Mutex<FollowedRuns>>,
    secret: HashSecret,
    has_room: bool,
    fetches: SingleFlight<CacheKey, Waiters>,
    unshared: Arc<Mutex<LruCache<CacheKey, Instant>>>,
    /// Bounds the memory of bodies that are still being read into a store, to `cache_size`.
    memory: Arc<Semaphore>,
}

impl Cache {
    pub fn new(settings: &Settings, secret: HashSecret) -> Self {
        Self {
            memory_store: Arc::new(Mutex::new(MemoryStore::new(settings.cache_size))),
            disk_store: Arc::new(DiskStore::new(settings)),
            runs: Arc::new(Mutex::new(FollowedRuns::new())),
            secret,
            has_room: settings.cache_disk_size.max(settings.cache_size as u64) >= LARGEST_PART,
            fetches: SingleFlight::default(),
            unshared: Arc::new(Mutex::new(LruCache::sparse(MAX_UNSHARED))),
            memory: Arc::new(Semaphore::new(settings.cache_size)),
        }
    }

    /// Those in memory.
    pub fn bytes(&self) -> usize {
        self.memory_store.lock().bytes
    }

    /// Gives up the sessions that a run has held.
    pub async fn end_run(&self, run: RunId) {
        let ended = self.runs.lock().end(run);
        release(Vec::from_iter(ended)).await;
    }

    pub async fn sweep(&self) {
        let ended = self.runs.lock().end_silent();
        release(ended).await;
    }

    pub async fn fetch(
        &self,
        fetcher: &Arc<Fetcher>,
        context: &mut RequestContext,
        request: Request<Body>,
    ) -> CacheOutcome {
        if request.method().is_safe() && !may_be_answered(context, &request) {
            return fetcher.fetch(context, request).await;
        }
        // These futures are boxed, so that they do not enlarge those of requests that bypass the
        // cache.
        if request.method().is_safe() {
            Box::pin(self.read(fetcher, context, request.into_parts().0)).await
        } else {
            Box::pin(self.write(fetcher, context, request)).await
        }
    }

    pub fn is_on(&self, policy: &Policy) -> bool {
        policy.cache != CacheMode::Off && self.has_room
    }

    /// Memory stands in for a disk that cannot be used.
    async fn store(&self, context: &RequestContext) -> Store {
        let is_wanted = match context.source {
            AnswerSource::Site => false,
            AnswerSource::Cache => context.policy.caches_on_disk(),
            AnswerSource::Store => true,
        };
        Store {
            memory: self.memory_store.clone(),
            disk: if is_wanted { self.disk().await } else { None },
        }
    }

    async fn disk(&self) -> Option<Arc<DiskStore>> {
        let disk = &self.disk_store;
        let is_usable = disk.max_body_bytes > 0 && disk.connections.is_usable().await;
        is_usable.then(|| disk.clone())
    }

    fn run(&self, context: &RequestContext) -> Option<FollowedRun> {
        let is_followed = matches!(context.policy.cache, CacheMode::Keep(_));
        is_followed.then(|| self.runs.lock().of(&context.client))
    }

    fn request(
        &self,
        context: &RequestContext,
        path: &str,
        headers: HeaderMap,
        run: Option<FollowedRun>,
    ) -> CacheRequest {
        let url = context.origin.url(path);
        CacheRequest {
            keys: Keys::of_request(self.secret, context, &url, &headers),
            url,
            headers,
            client: context.client.clone(),
            policy: context.policy.clone(),
            is_offline: false,
            run,
            past: Past::default(),
            at: Instant::now(),
            since_1970: since_1970(),
        }
    }

    /// The request, which from now on is part of its run's past.
    fn note_read(
        &self,
        context: &RequestContext,
        head: &Parts,
        run: Option<FollowedRun>,
    ) -> CacheRequest {
        let mut asked = self.request(
            context,
            path_and_query(&head.uri),
            head.headers.clone(),
            run,
        );
        if let Some(run) = &asked.run {
            // To ask for a page's head, or for its next part, is not to ask again.
            let range = head
                .headers
                .get(header::RANGE)
                .map(HeaderValue::as_bytes)
                .unwrap_or_default();
            let request = keys::within(asked.keys.request(), head.method.as_str(), range);
            asked.past = self.runs.lock().note_read(run, asked.keys.site, request);
        }
        asked
    }

    async fn write(
        &self,
        fetcher: &Fetcher,
        context: &RequestContext,
        request: Request<Body>,
    ) -> CacheOutcome {
        let asked = self.request(
            context,
            path_and_query(request.uri()),
            request.headers().clone(),
            self.run(context),
        );
        let (mut write, request) =
            Write::begin(self.store(context).await, &self.runs, asked, request);
        let (result, stats) = fetcher.fetch(context, request).await;
        match &result {
            Ok(response) => write.answered(response, &context.origin),
            Err(_) if !stats.was_sent => write.cancel(),
            Err(_) => {}
        }
        write.finish().await;
        (result, stats)
    }

    async fn read(
        &self,
        fetcher: &Arc<Fetcher>,
        context: &mut RequestContext,
        head: Parts,
    ) -> CacheOutcome {
        let directives = Directives::read(&head.headers);
        let store = self.store(context).await;
        let asked = Arc::new(self.note_read(context, &head, self.run(context)));
        let may_store = head.method == Method::GET
            && !directives.no_store
            && !head.headers.contains_key(header::RANGE);
        let mut result = CacheResult::Hit;
        // With no lifetime, another's answer would be stale as it came.
        let mut may_share = may_store && asked.kept_for() != Some(Duration::ZERO);
        let (stored, shared) = loop {
            let stored = store.get(&asked).await;
            let now = Instant::now();
            if let Some(entry) = stored
                .as_ref()
                .filter(|entry| entry.satisfies(&directives, now))
            {
                return hit(context, entry, &head.headers, result);
            }
            if directives.only_if_cached {
                let message =
                    "The cache has no fresh copy; leave out `only-if-cached` to ask the site.";
                return (
                    Err(Failure::new(Reason::Timeout, message)),
                    FetchStats::default(),
                );
            }
            let key = keys::chain(asked.keys.request(), asked.past.writes);
            let is_usable = |entry: &&Arc<CacheEntry>| {
                may_store && entry.may_serve_while_revalidating(&directives, now)
            };
            if let Some(entry) = stored.as_ref().filter(is_usable) {
                let outcome = hit(context, entry, &head.headers, CacheResult::Stale);
                if let Joined::Run(shared) = self.fetches.join(key, Waiters::TakeOver) {
                    let miss = CacheMiss {
                        unshared: self.unshared.clone(),
                        memory: self.memory.clone(),
                        store,
                        asked,
                        stored,
                        may_store,
                        shared: Some(shared),
                    };
                    tokio::spawn(miss.make_for_nobody(fetcher.clone(), context.clone(), head));
                }
                return outcome;
            }
            match may_share.then(|| self.join(key)).flatten() {
                Some(Joined::Run(shared)) => break (stored, Some(shared)),
                Some(Joined::Wait(mut next))
                    if !directives.no_cache && directives.max_age != Some(0) =>
                {
                    let waiting = context
                        .wait_outside_queue(
                            fetcher,
                            HeldBy::SharedFetch,
                            timeout_at(context.deadline, next.changed()),
                        )
                        .await;
                    context.waited += now.elapsed();
                    context.deadline = context
                        .deadline
                        .max(Instant::now() + now.elapsed().min(TIME_TO_GO_ALONE));
                    match waiting {
                        Ok(ended) => {
                            may_share = ended.is_ok() && *next.borrow() == Waiters::TakeOver
                        }
                        Err(failure) => return (Err(failure), FetchStats::default()),
                    }
                    result = CacheResult::Collapsed;
                }
                _ => break (stored, None),
            }
        };
        // If this client leaves, the fetch goes on for the requests that wait for it.
        let fetches = self.fetches.clone();
        let key = shared.as_ref().map(|shared| shared.key);
        let has_waiters = move || key.is_some_and(|key| fetches.waiters(&key) > 0);
        let has_hung_up = context.has_hung_up.clone();
        let is_wanted = has_waiters.clone();
        let mut context = context.clone();
        context.has_hung_up = Arc::new(move || has_hung_up() && !has_waiters());
        let stored = stored.filter(|_| may_store);
        let miss = CacheMiss {
            unshared: self.unshared.clone(),
            memory: self.memory.clone(),
            store,
            asked,
            stored,
            may_store,
            shared,
        };
        DetachOnDrop::when(miss.make(fetcher.clone(), context, head), is_wanted).await
    }

    /// `None` if a recent response to this request could not be shared.
    fn join(&self, key: CacheKey) -> Option<Joined<CacheKey, Waiters>> {
        let unshared = self.unshared.lock();
        let may_share = unshared
            .peek(&key)
            .is_none_or(|at| at.elapsed() >= UNSHARED_FOR);
        may_share.then(|| self.fetches.join(key, Waiters::TakeOver))
    }
}

fn may_be_answered(context: &RequestContext, request: &Request<Body>) -> bool {
    const UNANSWERABLE: [header::HeaderName; 3] = [
        header::IF_MATCH,
        header::IF_UNMODIFIED_SINCE,
        header::UPGRADE,
    ];
    let headers = request.headers();
    // A logged-in connection's requests look like anyone's, and its pages are not.
    context.login.is_none()
        && matches!(*request.method(), Method::GET | Method::HEAD)
        && request.body().is_end_stream()
        && !UNANSWERABLE.iter().any(|name| headers.contains_key(name))
        && (!headers.contains_key(header::RANGE)
            || request.method() == Method::GET && reply::wanted_range(headers, 0).is_some())
}

fn path_and_query(uri: &Uri) -> &str {
    uri.path_and_query().map_or("/", |path| path.as_str())
}

/// Lets others have the sessions that these runs held.
async fn release(ended: Vec<FollowedRun>) {
    if ended.is_empty() {
        return;
    }
    let releasing = disk_io::run(0, move || {
        for run in ended {
            run.holder.release();
        }
        std::io::Result::Ok(())
    });
    _ = releasing.await;
}

fn hit(
    context: &RequestContext,
    entry: &CacheEntry,
    request: &HeaderMap,
    result: CacheResult,
) -> CacheOutcome {
    let now = Instant::now();
    context.host.budget().note_cached_page();
    let mut response = entry.response(request, now);
    let detail = if result == CacheResult::Collapsed {
        "fwd=uri-miss; collapsed"
    } else {
        "hit"
    };
    tell(
        context,
        &mut response,
        result,
        &format!("{detail}; ttl={}", entry.ttl(now)),
    );
    (
        Ok(response),
        FetchStats {
            waited: context.waited,
            ..FetchStats::default()
        },
    )
}
