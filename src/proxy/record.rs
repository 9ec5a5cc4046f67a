//! Records how a request ends: in its response's headers, the metrics, the access log, the history
//! and the lost URLs. What a hang-up would skip is done on being dropped.

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, Response, Uri, header};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, SizeHint};
use tokio::time::Instant;

use super::come_back::ComeBack;
use super::connection::ClientConnection;
use super::{Proxy, Run};
use crate::error::{Failure, Reason};
use crate::fetch::FetchStats;
use crate::history::{Ending, OpenTrace, RequestId, RequestOutcome, Subject, Target, Trace};
use crate::net::redact;
use crate::net::stream::{Body, BoxError};
use crate::scheduler::{Asker, CacheResult, HostEvent, RequestStats};
use crate::settings::{RequestFacts, Settings};
use crate::signal::is_redirect;
use crate::util::hash::hash;

const ATTEMPTS: HeaderName = HeaderName::from_static("politeproxy-attempts");
const THROTTLES: HeaderName = HeaderName::from_static("politeproxy-throttles");
const WAITED: HeaderName = HeaderName::from_static("politeproxy-waited-ms");

pub struct RequestRecord {
    proxy: Arc<Proxy>,
    run: Option<Arc<Run>>,
    pub id: RequestId,
    /// Not its login, which some scrapers change with each request.
    pub scraper: u64,
    open: Option<OpenTrace>,
    pub host_stats: Option<RequestStats>,
    pub stats: Option<FetchStats>,
    pub come_back: Option<ComeBack>,
    /// Taken when its line is written.
    access: Option<Box<AccessEntry>>,
    ending: Ending,
    /// Where the response sends the client on to.
    location: Option<HeaderValue>,
    is_streamed: bool,
}

/// What the access log needs of a request.
pub struct AccessEntry {
    client: IpAddr,
    method: Method,
    uri: Uri,
    began: Instant,
}

impl AccessEntry {
    /// `None` while the access log is off.
    pub fn new(
        settings: &Settings,
        connection: &ClientConnection,
        method: &Method,
        uri: &Uri,
    ) -> Option<Box<Self>> {
        settings.log.access.then(|| {
            Box::new(Self {
                client: connection.peer.address.ip(),
                method: method.clone(),
                uri: uri.clone(),
                began: Instant::now(),
            })
        })
    }
}

impl RequestRecord {
    pub fn new(connection: &ClientConnection, access: Option<Box<AccessEntry>>) -> Self {
        let run = connection.run.as_ref().map(|run| run.id);
        Self {
            proxy: connection.proxy.clone(),
            run: connection.run.clone(),
            id: connection.proxy.fetcher.history.next_id(),
            scraper: hash((connection.peer.address.ip(), run)),
            open: None,
            host_stats: None,
            stats: None,
            come_back: None,
            access,
            ending: Ending::GAVE_UP,
            location: None,
            is_streamed: false,
        }
    }

    /// Call once it is known where the request is going.
    pub fn begin_trace(&mut self, method: &Method, facts: &RequestFacts<'_>) -> Arc<Trace> {
        let history = &self.proxy.fetcher.history;
        let open = history.begin(self.id, target(method, facts));
        self.open.insert(open).trace.clone()
    }

    /// In its place, for a request that is no part of the crawl. Nothing keeps this trace.
    pub fn leave_out(&mut self, method: &Method, facts: &RequestFacts<'_>) -> Arc<Trace> {
        self.run = None;
        Arc::new(Trace::new(self.id, target(method, facts)))
    }

    /// `refusal` is set if the proxy made the response.
    pub fn answered(
        mut self,
        mut response: Response<Body>,
        refusal: Option<&Failure>,
    ) -> Response<Body> {
        let scheduler = &self.proxy.fetcher.scheduler;
        let status = response.status();
        if let Some(stats) = self.stats.filter(|_| self.open.is_some()) {
            scheduler.queue_wait.observe(stats.waited.as_secs_f64());
            response
                .headers_mut()
                .insert(ATTEMPTS, number(stats.attempts.into()));
            response
                .headers_mut()
                .insert(WAITED, number(stats.waited.as_millis() as u64));
            if stats.throttles > 0 {
                response
                    .headers_mut()
                    .insert(THROTTLES, stats.throttles.into());
            }
        }
        if let Some(advice) = self.come_back {
            advice.add_to(response.headers_mut());
        }
        self.id.add_to(response.headers_mut());
        let stats = self.stats.unwrap_or_default();
        let reason = refusal.map(|failure| failure.reason);
        if reason.is_some() {
            self.host_stats
                .get_or_insert_with(|| scheduler.other_hosts().into());
        }
        self.ending = match refusal {
            // A refusal that redirects the client into a tunnel loses nothing.
            Some(failure) if !status.is_redirection() => Ending::of_refusal(failure, Some(status)),
            _ => Ending::of_response(status, stats.class.filter(|_| refusal.is_none())),
        };
        if status.is_redirection() {
            self.location = response.headers().get(header::LOCATION).cloned();
        }
        self.log(
            reason.map(Reason::as_str),
            stats.attempts,
            stats.waited.as_millis() as u64,
        );
        self.is_streamed = stats.is_streamed
            && self.ending.outcome == RequestOutcome::Ok
            && !response.body().is_end_stream();
        if let Some(host_stats) = &self.host_stats {
            let is_no_page = status.as_u16() < 400 && (self.is_streamed || !self.is_page());
            host_stats.absorb(
                &[
                    (HostEvent::ClientResponse(status.as_u16()), 1),
                    (HostEvent::Waited, stats.waited.as_millis() as u64),
                    (HostEvent::NotAPage, 1),
                ][..2 + usize::from(is_no_page)],
            );
            if let Some(reason) = reason {
                host_stats.count(HostEvent::Refusal(reason));
            }
        }
        if !self.is_streamed {
            return response;
        }
        self.ending.outcome = RequestOutcome::ClientGaveUp;
        let left = response
            .headers()
            .get(header::CONTENT_LENGTH)
            .and_then(|length| length.to_str().ok()?.parse().ok());
        response.map(|body| {
            RecordedBody {
                left,
                body,
                record: self,
            }
            .boxed_unsync()
        })
    }

    fn log(&mut self, reason: Option<&str>, attempts: u32, waited_ms: u64) {
        let Some(access) = self
            .access
            .take()
            .filter(|_| self.open.is_some() || reason.is_some())
        else {
            return;
        };
        let target = redact::url(access.uri.path_and_query().map_or("", |path| path.as_str()));
        let (path, query) = target
            .split_once('?')
            .map_or((&*target, None), |(path, query)| (path, Some(query)));
        tracing::info!(
            id = %self.id,
            client = %access.client,
            method = access.method.as_str(),
            site = self.open.as_ref().map(|open| open.trace.target.origin.to_string()),
            path,
            query,
            status = self.ending.status,
            reason,
            attempts,
            waited_ms,
            total_ms = access.began.elapsed().as_millis() as u64,
            "access"
        );
    }

    fn note_in_lists(&self, run: &Run, trace: &Trace, count: u64) {
        let location = self
            .location
            .as_ref()
            .map(|value| String::from_utf8_lossy(value.as_bytes()));
        for run in run.lineage() {
            self.proxy
                .lost
                .note(trace, &self.ending, Some(run.id), count);
            if let Some(settled) = &mut *run.settled.lock() {
                settled.note(&trace.target, &self.ending, location.as_deref());
            }
        }
    }

    fn is_page(&self) -> bool {
        self.ending.outcome == RequestOutcome::Ok
            && !self.stats.is_some_and(|stats| stats.is_landing)
            && !self.ending.status.is_some_and(is_redirect)
            && self
                .open
                .as_ref()
                .is_some_and(|open| open.trace.target.subject == Subject::Page)
    }

    fn count(&self, trace: &Trace, host_stats: &RequestStats) {
        let is_page = self.is_page();
        if is_page && self.is_streamed {
            host_stats.count(HostEvent::StreamedPage);
        }
        let cache = trace.steps().cache.filter(|_| is_page);
        if cache.is_some_and(|result| result != CacheResult::Miss.as_str()) {
            host_stats.count(HostEvent::CachedPage);
        }
        if cache == Some(CacheResult::Revalidated.as_str()) {
            host_stats.count(HostEvent::UnchangedPage);
        }
        if self.ending.outcome == RequestOutcome::ClientGaveUp {
            host_stats.count(HostEvent::GaveUp);
        }
    }
}

impl Drop for RequestRecord {
    fn drop(&mut self) {
        if let Some(run) = &self.run {
            run.count_request();
        }
        let Some(open) = &self.open else { return };
        if self.ending.status.is_none() {
            let steps = open.trace.steps();
            let attempts = steps.next_attempt() - 1;
            let waited_ms = (steps.waited_seconds() * 1000.0) as u64;
            drop(steps);
            let asker = Asker {
                scraper: self.scraper,
                began: open.trace.began,
            };
            let scrapers = self.proxy.fetcher.scheduler.scrapers();
            scrapers.note_hang_up(asker, Duration::from_millis(waited_ms));
            if let Some(stats) = &self.host_stats {
                stats.absorb(&[(HostEvent::Waited, waited_ms), (HostEvent::Unanswered, 1)]);
            }
            self.log(
                Some(RequestOutcome::ClientGaveUp.as_str()),
                attempts,
                waited_ms,
            );
        }
        let Some(open) = &self.open else { return };
        if let Some(stats) = &self.host_stats {
            self.count(&open.trace, stats);
        }
        let count = self.proxy.tracker.requests();
        match &self.run {
            Some(run) => self.note_in_lists(run, &open.trace, count),
            None => self.proxy.lost.note(&open.trace, &self.ending, None, count),
        }
        self.proxy.fetcher.history.finish(open, self.ending.clone());
    }
}

fn target(method: &Method, facts: &RequestFacts<'_>) -> Target {
    let path = facts.path.unwrap_or_default();
    Target::of_client(method.clone(), facts.origin.clone(), path)
}

fn number(value: u64) -> HeaderValue {
    match value {
        0 => const { HeaderValue::from_static("0") },
        1 => const { HeaderValue::from_static("1") },
        _ => value.into(),
    }
}

/// A request has ended well only when all of its body has come.
struct RecordedBody {
    body: Body,
    /// A client may leave once it has the promised length, while the cache still stores the page.
    left: Option<u64>,
    record: RequestRecord,
}

impl hyper::body::Body for RecordedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        let data = frame
            .as_ref()
            .and_then(|frame| frame.as_ref().ok()?.data_ref());
        self.left = self
            .left
            .map(|left| left.saturating_sub(data.map_or(0, |data| data.len() as u64)));
        if matches!(frame, Some(Err(_))) {
            self.record.ending.outcome = RequestOutcome::CutShort;
        } else if self.record.ending.outcome != RequestOutcome::CutShort
            && (data.is_none() || self.left == Some(0) || self.body.is_end_stream())
        {
            self.record.ending.outcome = RequestOutcome::Ok;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
