//! A shared cache (RFC 9111), with single-flight for identical GETs.

mod directives;
mod entry;
mod fill;
mod invalidation;
mod keys;
mod miss;
mod store;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Method, Request, Response, header, request};
use hyper::body::Body as _;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use directives::Directives;
use entry::{CacheEntry, CacheRequest};
use invalidation::Invalidation;
use keys::CacheKey;
use miss::CacheMiss;
use store::CacheStore;

use crate::error::{Failure, Reason};
use crate::fetch::{FetchStats, Fetcher, RequestContext};
use crate::net::stream::Body;
use crate::scheduler::{CacheResult, HostEvent};
use crate::settings::CacheMode;
use crate::util::detach_on_drop::DetachOnDrop;
use crate::util::single_flight::{Joined, RunGuard, SingleFlight};

/// One response may take the store's size divided by this. A larger one is passed on and not stored.
const LARGEST_PART: usize = 8;

/// A request that waited for another's fetch gets up to this much of the time back, for a fetch of its own.
const TIME_TO_GO_ALONE: Duration = Duration::from_secs(10);

/// After a response that could not be shared, identical requests do not wait for each other for this long.
const UNSHARED_FOR: Duration = Duration::from_secs(600);
const MAX_UNSHARED: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();

type Outcome = (Result<Response<Body>, Failure>, FetchStats);
type SharedFetch = RunGuard<CacheKey, Waiters>;

/// What the requests that waited for a shared fetch do if it leaves them nothing in the store.
#[derive(Clone, Copy, PartialEq)]
enum Waiters {
    /// The fetch was abandoned, so one of them fetches for the rest.
    TakeOver,
    FetchAlone,
}

#[derive(Clone)]
pub struct Cache {
    store: Arc<Mutex<CacheStore>>,
    fetches: SingleFlight<CacheKey, Waiters>,
    unshared: Arc<Mutex<LruCache<CacheKey, Instant>>>,
    /// Bounds the bodies that are still being read into the store, to the size of the store itself.
    memory: Arc<Semaphore>,
    max_body_bytes: usize,
}

impl Cache {
    pub fn new(max_bytes: usize) -> Self {
        let (store, memory) = (Arc::new(Mutex::new(CacheStore::new(max_bytes))), Arc::new(Semaphore::new(max_bytes)));
        let unshared = Arc::new(Mutex::new(LruCache::sparse(MAX_UNSHARED)));
        Self { store, fetches: SingleFlight::default(), unshared, memory, max_body_bytes: max_bytes / LARGEST_PART }
    }

    pub fn bytes(&self) -> usize {
        self.store.lock().bytes
    }

    pub async fn fetch(&self, fetcher: &Arc<Fetcher>, context: &mut RequestContext, request: Request<Body>) -> Outcome {
        const UNANSWERABLE: [header::HeaderName; 5] =
            [header::RANGE, header::IF_RANGE, header::IF_MATCH, header::IF_UNMODIFIED_SINCE, header::UPGRADE];
        let is_on = context.policy.cache != CacheMode::Off && context.policy.polite && self.max_body_bytes > 0;
        // A logged-in connection's requests look like anyone's, and its pages are not.
        let is_plain = is_on
            && context.login.is_none()
            && request.body().is_end_stream()
            && !UNANSWERABLE.iter().any(|name| request.headers().contains_key(name));
        if is_plain && matches!(*request.method(), Method::GET | Method::HEAD) {
            // This future is boxed, so that it does not enlarge those of requests that bypass the cache.
            return Box::pin(self.read(fetcher, context, request.into_parts().0)).await;
        }
        let path = (is_on && !request.method().is_safe()).then(|| request.uri().to_string());
        let mut invalidation = path.map(|path| Invalidation { store: &self.store, context, paths: vec![path] });
        let outcome = fetcher.fetch(context, request).await;
        if let (Some(invalidation), Ok(response)) = (&mut invalidation, &outcome.0) {
            invalidation.answered(response);
        }
        outcome
    }

    async fn read(&self, fetcher: &Arc<Fetcher>, context: &mut RequestContext, head: request::Parts) -> Outcome {
        let directives = Directives::read(&head.headers);
        let url = keys::url(context, head.uri.path_and_query().map_or("/", |path| path.as_str()));
        let identity = keys::identity(context, &head.headers);
        let key = keys::shared_fetch(url, identity, &head.headers);
        let may_store = head.method == Method::GET && !directives.no_store;
        let (mut result, mut may_share) = (CacheResult::Hit, may_store);
        let (stored, shared) = loop {
            let (stored, now) = (self.store.lock().get(url, identity, &head.headers), Instant::now());
            if let Some(entry) =
                stored.as_ref().filter(|entry| !directives.no_store && entry.satisfies(&directives, now))
            {
                return hit(context, entry, &head, result);
            }
            if directives.only_if_cached {
                let message = "The cache has no fresh copy; leave out `only-if-cached` to ask the site.";
                return (Err(Failure::new(Reason::Timeout, message)), FetchStats::default());
            }
            match may_share.then(|| self.join(key)).flatten() {
                Some(Joined::Run(shared)) => break (stored, Some(shared)),
                Some(Joined::Wait(mut next)) if !directives.no_cache && directives.max_age != Some(0) => {
                    let waiting =
                        context.wait_outside_queue(fetcher, timeout_at(context.deadline, next.changed())).await;
                    context.waited += now.elapsed();
                    context.deadline = context.deadline.max(Instant::now() + now.elapsed().min(TIME_TO_GO_ALONE));
                    match waiting {
                        Ok(ended) => may_share = ended.is_ok() && *next.borrow() == Waiters::TakeOver,
                        Err(failure) => return (Err(failure), FetchStats::default()),
                    }
                    result = CacheResult::Collapsed;
                }
                _ => break (stored, None),
            }
        };
        // If this client leaves, the fetch goes on for the requests that wait for it.
        let (fetches, is_shared) = (self.fetches.clone(), shared.is_some());
        let has_waiters = move || is_shared && fetches.waiters(&key) > 0;
        let (has_hung_up, is_wanted, mut context) = (context.has_hung_up.clone(), has_waiters.clone(), context.clone());
        context.has_hung_up = Arc::new(move || has_hung_up() && !has_waiters());
        let asked = CacheRequest { headers: head.headers.clone(), identity, mode: context.policy.cache };
        let miss =
            CacheMiss { cache: self.clone(), url, asked, stored: stored.filter(|_| may_store), may_store, shared };
        DetachOnDrop::when(miss.make(fetcher.clone(), context, head), is_wanted).await
    }

    /// `None` if a recent response to this request could not be shared.
    fn join(&self, key: CacheKey) -> Option<Joined<CacheKey, Waiters>> {
        let unshared = self.unshared.lock();
        let may_share = unshared.peek(&key).is_none_or(|at| at.elapsed() >= UNSHARED_FOR);
        may_share.then(|| self.fetches.join(key, Waiters::TakeOver))
    }
}

fn release_waiters(shared: Option<SharedFetch>) {
    shared.into_iter().for_each(|shared| shared.finish(Waiters::FetchAlone));
}

fn hit(context: &RequestContext, entry: &CacheEntry, request: &request::Parts, result: CacheResult) -> Outcome {
    let now = Instant::now();
    context.host.budget().note_cached_page();
    let mut response = entry.response(&request.headers, now);
    let ttl = entry.time_left(now).unwrap_or_default().as_secs();
    let detail = if result == CacheResult::Hit { "hit" } else { "fwd=uri-miss; collapsed" };
    tell(context, &mut response, result, &format!("{detail}; ttl={ttl}"));
    (Ok(response), FetchStats { waited: context.waited, ..FetchStats::default() })
}

/// Counts what the cache did, and says it in `Cache-Status` (RFC 9211).
pub fn tell(context: &RequestContext, response: &mut Response<Body>, result: CacheResult, detail: &str) {
    context.host.stats.count(HostEvent::Cache(result));
    let status = HeaderValue::try_from(format!("politeproxy; {detail}")).expect("it is plain text of our own");
    response.headers_mut().append(header::CACHE_STATUS, status);
}
