//! Fetches a request that the store could not answer, and stores the response.

use std::sync::Arc;
use std::time::SystemTime;

use http::{Request, Response, StatusCode, header, request, response};
use http_body_util::{BodyExt, Limited};
use hyper::body::Body as _;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::directives::Directives;
use super::entry::CacheEntry;
use super::fill::CacheFill;
use super::keys::CacheKey;
use super::reply;
use super::request::CacheRequest;
use super::shared_fetch::{SharedFetch, Waiters, release_waiters};
use super::status::{CacheOutcome, tell};
use super::stores::{Store, StoreUpdate};
use crate::error::{Failure, Reason};
use crate::fetch::{FetchStats, Fetcher, RequestContext, is_endless};
use crate::net::stream::Body;
use crate::politeness::Class;
use crate::scheduler::CacheResult;
use crate::settings::Policy;
use crate::signal;
use crate::util::hash::hash;

pub struct CacheMiss {
    /// The requests whose responses could not be shared, and when that was found.
    pub unshared: Arc<Mutex<LruCache<CacheKey, Instant>>>,
    pub memory: Arc<Semaphore>,
    pub store: Store,
    pub asked: Arc<CacheRequest>,
    /// The stale response, if there is one.
    pub stored: Option<Arc<CacheEntry>>,
    pub may_store: bool,
    pub shared: Option<SharedFetch>,
}

impl CacheMiss {
    pub async fn make(
        self,
        fetcher: Arc<Fetcher>,
        mut context: RequestContext,
        head: request::Parts,
    ) -> CacheOutcome {
        let may_stand_in = |entry: &Arc<CacheEntry>| {
            entry.may_serve_on_error(&Directives::read(&head.headers), Instant::now())
        };
        let stand_in = self.stored.clone().filter(may_stand_in);
        if stand_in.is_some() {
            // With a page at hand, a site in trouble is spared the retries.
            context.policy = Arc::new(Policy {
                max_attempts: 1,
                fail_fast: true,
                ..(*context.policy).clone()
            });
        }
        let (result, stats) = self.fetch(&fetcher, &mut context, &head).await;
        let (mut response, result, detail, stats) = match (result, stand_in) {
            (result, Some(entry)) if is_error(&result, &stats) => {
                let now = Instant::now();
                let status = result.map(|(response, ..)| response.status().as_u16());
                let status =
                    status.map_or(String::new(), |status| format!("; fwd-status={status}"));
                let detail = format!("fwd=stale{status}; ttl={}", entry.ttl(now));
                (
                    entry.response(&head.headers, now),
                    CacheResult::Stale,
                    detail,
                    FetchStats {
                        class: None,
                        ..stats
                    },
                )
            }
            (Ok((response, result, detail)), _) => (response, result, detail, stats),
            (Err(failure), _) => return (Err(failure), stats),
        };
        tell(&context, &mut response, result, &detail);
        (Ok(response), stats)
    }

    /// Revalidates a stale page that its client has been given already.
    pub async fn make_for_nobody(
        self,
        fetcher: Arc<Fetcher>,
        context: RequestContext,
        head: request::Parts,
    ) {
        let mut context = RequestContext {
            hold: None,
            has_hung_up: Arc::new(|| false),
            ..context
        };
        let most = self.store.max_body_bytes() as usize;
        let trace = context.begin_own_trace(&fetcher, &head.uri);
        let (result, stats) = self.fetch(&fetcher, &mut context, &head).await;
        context.finish_own_trace(
            &fetcher,
            &trace,
            result.as_ref().map(|(response, ..)| response),
            stats,
        );
        if let Ok((response, CacheResult::Miss, _)) = result
            && !is_endless(response.headers())
        {
            let mut body = Limited::new(response.into_body(), most);
            while let Some(Ok(_)) = body.frame().await {}
        }
    }

    async fn fetch(
        mut self,
        fetcher: &Fetcher,
        context: &mut RequestContext,
        head: &request::Parts,
    ) -> (Result<Received, Failure>, FetchStats) {
        let update = StoreUpdate {
            store: self.store.clone(),
            asked: self.asked.clone(),
            asked_at: Instant::now(),
            replaced: self.stored.as_ref().and_then(|entry| entry.row),
            holder: None,
        };
        let (mut result, mut stats) = fetcher.fetch(context, self.request(head)).await;
        if let (Ok(response), Some(stored)) = (&result, &self.stored)
            && response.status() == StatusCode::NOT_MODIFIED
            && !stored.is_confirmed_by(response.headers())
        {
            // The site has another version, and has not sent it.
            update.remove().await;
            let attempts = stats.attempts;
            self.stored = None;
            context.waited = stats.waited;
            (result, stats) = Box::pin(fetcher.fetch(context, self.request(head))).await;
            stats.attempts += attempts;
        }
        let place = context.trace.steps().redirect;
        if let Some(place) = place {
            self.note_redirect(place, stats.class).await;
        }
        let result = match result {
            Ok(response) => Ok(self.receive(response, stats, update).await),
            Err(failure) => {
                // If this request failed for reasons of its own, a waiter takes over. Otherwise
                // each fetches alone.
                let is_its_own = matches!(
                    failure.reason,
                    Reason::Paused | Reason::QueueTimeout | Reason::BadRequest
                );
                release_waiters(self.shared.take_if(|_| !is_its_own));
                Err(failure)
            }
        };
        (result, stats)
    }

    /// The first redirects to a wall are stored before it is known for one. They must not be
    /// replayed to the run that is to fetch those pages again.
    async fn note_redirect(&self, place: u64, class: Option<Class>) {
        let url = self.asked.keys.url;
        let urls = {
            let memory = &mut *self.store.memory.lock();
            memory.redirects.remove(hash(url));
            if class != Some(Class::Wall) {
                return memory.redirects.push(hash(url), place, url);
            }
            let earlier = memory.redirects.take(place).into_iter();
            let urls: Vec<CacheKey> = earlier.map(|(_, url)| url).collect();
            memory.invalidate(&urls, &[]);
            urls
        };
        if let Some(disk) = self.store.disk.as_ref().filter(|_| !urls.is_empty()) {
            disk.invalidate(urls, Vec::new()).await;
        }
    }

    /// The client's request, with the stored response's conditions in place of its own.
    fn request(&self, head: &request::Parts) -> Request<Body> {
        let mut head = head.clone();
        let conditions = self.stored.as_ref().map(|entry| entry.conditions());
        if let Some(conditions) = conditions.filter(|conditions| !conditions.is_empty()) {
            head.headers.remove(header::IF_NONE_MATCH);
            head.headers.remove(header::IF_MODIFIED_SINCE);
            head.headers.extend(conditions);
        }
        Request::from_parts(head, Body::default())
    }

    async fn receive(
        mut self,
        response: Response<Body>,
        stats: FetchStats,
        mut update: StoreUpdate,
    ) -> Received {
        let (mut head, body) = response.into_parts();
        // Some APIs send `Retry-After` with every page. If their quota headers show requests left,
        // it is no throttle, and the page is stored without it.
        let is_served = stats.class == Some(Class::Page)
            && !signal::means_its_retry_after(head.status, &head.headers, SystemTime::now());
        let cause = match &self.stored {
            Some(entry) if entry.time_left(update.asked_at).is_some() => "request",
            Some(_) => "stale",
            None => "uri-miss",
        };
        let mut detail = format!("fwd={cause}; fwd-status={}", head.status.as_u16());
        let renewed = self
            .stored
            .clone()
            .filter(|old| head.status == StatusCode::NOT_MODIFIED && !old.conditions().is_empty());
        for old in renewed.iter() {
            head = old.renewed(&head.headers);
        }
        let now = (Instant::now(), SystemTime::now());
        let mut entry = (self.may_store && is_served && self.fits(&head, &body))
            .then(|| CacheEntry::new(&self.asked, &head, stats.latency, now))
            .flatten();
        if entry
            .as_ref()
            .is_some_and(|entry| entry.terms.starts_session)
        {
            // Only the disk keeps track of who holds a session.
            if let Some(disk) = &self.store.disk {
                update.holder = disk.holder(&self.asked).await;
            }
            entry.take_if(|_| update.holder.is_none());
        }
        let is_about_the_page = is_served && !matches!(head.status.as_u16(), 206 | 304);
        let is_for_others = entry
            .as_ref()
            .is_some_and(|entry| entry.time_left(now.0).is_some() && !entry.terms.starts_session);
        if let Some(shared) = self.shared.take_if(|_| !is_for_others) {
            if is_about_the_page {
                self.unshared.lock().put(shared.key, now.0);
            }
            shared.finish(Waiters::FetchAlone);
        }
        detail += if entry.is_some() { "; stored" } else { "" };
        let response = match (&renewed, entry) {
            (Some(old), entry) => {
                match entry {
                    Some(entry) => {
                        update
                            .renew(CacheEntry {
                                body: old.body.clone(),
                                ..entry
                            })
                            .await
                    }
                    None => update.remove().await,
                }
                release_waiters(self.shared);
                reply::respond(head, &old.body, &self.asked.headers)
            }
            (None, Some(entry)) => {
                let filling = CacheFill {
                    shared: self.shared,
                    memory: self.memory,
                    update,
                    entry,
                };
                Response::from_parts(head, filling.start(body).await)
            }
            (None, None) => {
                if self.stored.is_some() && is_about_the_page {
                    update.remove().await;
                }
                Response::from_parts(head, body)
            }
        };
        (
            response,
            if renewed.is_some() {
                CacheResult::Revalidated
            } else {
                CacheResult::Miss
            },
            detail,
        )
    }

    fn fits(&self, head: &response::Parts, body: &Body) -> bool {
        // A body that ends when its connection closes is not stored, because it might have been cut
        // short.
        let is_framed = body.is_end_stream()
            || head.version == http::Version::HTTP_2
            || [header::CONTENT_LENGTH, header::TRANSFER_ENCODING]
                .iter()
                .any(|name| head.headers.contains_key(name));
        let most = self.store.max_body_bytes();
        is_framed && most > 0 && body.size_hint().lower() <= most && !is_endless(&head.headers)
    }
}

/// A response, and what the cache did, as a metric and in `Cache-Status`.
type Received = (Response<Body>, CacheResult, String);

/// What RFC 5861 calls an error, or a throttle. The proxy's refusal of a wrong or forbidden request
/// is neither.
fn is_error(result: &Result<Received, Failure>, stats: &FetchStats) -> bool {
    match result {
        Ok((response, ..)) => {
            matches!(response.status().as_u16(), 500 | 502..=504)
                || stats.class.is_some_and(Class::is_worth_retrying)
        }
        Err(failure) => !matches!(
            failure.reason,
            Reason::BadRequest | Reason::DestinationDenied | Reason::Loop
        ),
    }
}
