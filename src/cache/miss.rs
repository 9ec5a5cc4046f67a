//! Fetches a request that the store could not answer, and stores the response.

use std::sync::Arc;
use std::time::SystemTime;

use http::{Request, Response, StatusCode, header, request};
use hyper::body::Body as _;
use tokio::time::Instant;

use super::entry::{self, CacheEntry, CacheRequest};
use super::fill::CacheFill;
use super::keys::CacheKey;
use super::{Cache, Outcome, SharedFetch, Waiters, release_waiters, tell};
use crate::error::Reason;
use crate::fetch::{FetchStats, Fetcher, RequestContext, is_endless};
use crate::net::stream::Body;
use crate::scheduler::CacheResult;
use crate::signal::{self, Kind};

pub struct CacheMiss {
    pub cache: Cache,
    pub url: CacheKey,
    pub asked: CacheRequest,
    /// The stale response, if there is one.
    pub stored: Option<Arc<CacheEntry>>,
    pub may_store: bool,
    pub shared: Option<SharedFetch>,
}

impl CacheMiss {
    pub async fn make(mut self, fetcher: Arc<Fetcher>, mut context: RequestContext, head: request::Parts) -> Outcome {
        let began = Instant::now();
        let (mut result, mut stats) = fetcher.fetch(&context, self.request(&head)).await;
        if let (Ok(response), Some(stored)) = (&result, &self.stored)
            && response.status() == StatusCode::NOT_MODIFIED
            && !stored.is_confirmed_by(response.headers())
        {
            // The site has another version, and has not sent it.
            self.cache.store.lock().put(self.url, (self.asked.identity, &self.asked.headers), None, began);
            let attempts = stats.attempts;
            (self.stored, context.waited) = (None, stats.waited);
            (result, stats) = Box::pin(fetcher.fetch(&context, self.request(&head))).await;
            stats.attempts += attempts;
        }
        let result = match result {
            Ok(response) => Ok(self.receive(&context, (response, stats), began)),
            Err(failure) => {
                // If this request failed for reasons of its own, a waiter takes over. Otherwise each fetches alone.
                let is_its_own = matches!(failure.reason, Reason::Paused | Reason::QueueTimeout | Reason::BadRequest);
                release_waiters(self.shared.take_if(|_| !is_its_own));
                Err(failure)
            }
        };
        (result, stats)
    }

    /// The client's request, with the stored response's conditions in place of its own.
    fn request(&self, head: &request::Parts) -> Request<Body> {
        let (mut head, conditions) = (head.clone(), self.stored.as_ref().map(|entry| entry.conditions()));
        if let Some(conditions) = conditions.filter(|conditions| !conditions.is_empty()) {
            head.headers.remove(header::IF_NONE_MATCH);
            head.headers.remove(header::IF_MODIFIED_SINCE);
            head.headers.extend(conditions);
        }
        Request::from_parts(head, Body::default())
    }

    fn receive(
        self,
        context: &RequestContext,
        (response, stats): (Response<Body>, FetchStats),
        began: Instant,
    ) -> Response<Body> {
        let Self { cache, url, asked, stored, may_store, mut shared } = self;
        let (mut head, body) = response.into_parts();
        let was_conditional = stored.as_ref().is_some_and(|entry| !entry.conditions().is_empty());
        let is_served = stats.kind == Some(Kind::Served)
            && !signal::means_its_retry_after(head.status, &head.headers, SystemTime::now());

        let cause = match &stored {
            Some(entry) if entry.time_left(began).is_some() => "request",
            Some(_) => "stale",
            None => "uri-miss",
        };
        let mut detail = format!("fwd={cause}; fwd-status={}", head.status.as_u16());
        let mut renewed_body = None;
        if let Some(stored) = stored.as_ref().filter(|_| was_conditional && head.status == StatusCode::NOT_MODIFIED) {
            let (renewed, body) = stored.renewed(&head.headers);
            (head, renewed_body) = (renewed, Some(body));
        }
        // A body that ends when its connection closes is not stored, because it might have been cut short.
        let is_framed = body.is_end_stream()
            || head.version == http::Version::HTTP_2
            || [header::CONTENT_LENGTH, header::TRANSFER_ENCODING].iter().any(|name| head.headers.contains_key(name));
        let fits = is_framed && body.size_hint().lower() <= cache.max_body_bytes as u64 && !is_endless(&head.headers);
        let entry = (may_store && is_served && fits)
            .then(|| CacheEntry::new(&asked, &head, stats.latency, (Instant::now(), SystemTime::now())))
            .flatten();
        let is_about_the_page = is_served && head.status != StatusCode::NOT_MODIFIED;
        let is_fresh = entry.as_ref().is_some_and(|entry| entry.time_left(Instant::now()).is_some());
        if let Some(shared) = shared.take_if(|_| !is_fresh) {
            if is_about_the_page {
                cache.unshared.lock().put(shared.key, Instant::now());
            }
            shared.finish(Waiters::FetchAlone);
        }
        detail += if entry.is_some() { "; stored" } else { "" };
        let result = if renewed_body.is_some() { CacheResult::Revalidated } else { CacheResult::Miss };
        let store = cache.store.clone();
        let put =
            move |asked: &CacheRequest, entry| store.lock().put(url, (asked.identity, &asked.headers), entry, began);
        let mut response = match (renewed_body, entry) {
            (Some(body), entry) => {
                put(&asked, entry.map(|entry| entry.with_body(body.clone())));
                release_waiters(shared);
                entry::respond(head, body, &asked.headers)
            }
            (None, Some(entry)) => {
                let filling = CacheFill { shared, max_bytes: cache.max_body_bytes, memory: cache.memory };
                Response::from_parts(head, filling.start(body, move |body| put(&asked, Some(entry.with_body(body)))))
            }
            (None, None) => {
                if stored.is_some() && is_about_the_page {
                    put(&asked, None);
                }
                Response::from_parts(head, body)
            }
        };
        tell(context, &mut response, result, &detail);
        response
    }
}
