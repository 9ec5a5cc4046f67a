//! The attempt loop of an HTTP request: permit, connect, send, classify, report, retry.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, Response, StatusCode, header, request};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::Instant;

use super::course::{Course, Next};
use super::download::Download;
use super::read_ahead::ReadAhead;
use super::send::send;
use super::upload::Upload;
use crate::failure::{Failure, Reason, Setback};
use crate::scheduler::{Event, Permit};
use crate::signal::{Kind, Signal};
use crate::stream::Body;
use crate::upstream::Connection;

/// A refusal is kept in case it turns out to be the last word. This much of it is read, which frees its connection.
const KEPT_BYTES: usize = 256 << 10;
const KEEP_TIME: Duration = Duration::from_secs(2);
/// A request that cannot be sent twice avoids connections old enough for the site to be closing them.
const FRESH_ENOUGH: Duration = Duration::from_secs(1);

pub struct Exchange<'a, 'b> {
    course: &'b mut Course<'a>,
    head: request::Parts,
    upload: Upload,
    may_resend: bool,
    last_response: Option<Response<Body>>,
    last_failure: Option<Failure>,
    /// When the site said that this request, rather than its host, may come back.
    deferred_until: Instant,
}

enum Attempt {
    Answered(Response<Incoming>, Connection),
    HostPaused,
}

impl<'a, 'b> Exchange<'a, 'b> {
    pub fn new(course: &'b mut Course<'a>, head: request::Parts, upload: Upload) -> Self {
        let may_resend = upload.is_replayable() && course.job.policy.retry_methods.contains(&head.method);
        Self {
            course,
            head,
            upload,
            may_resend,
            last_response: None,
            last_failure: None,
            deferred_until: Instant::now(),
        }
    }

    pub async fn run(mut self) -> Result<Response<Body>, Failure> {
        loop {
            let mut permit = match self.course.permit().await {
                Ok(permit) => permit,
                Err(refusal) => return self.give_up(Some(refusal)),
            };
            let next = match self.attempt(&mut permit).await {
                Ok(Attempt::HostPaused) => continue,
                Ok(Attempt::Answered(response, connection)) => {
                    let signal = self.observe(&response, &permit);
                    if !(signal.kind.is_worth_retrying() && self.may_resend && self.course.job.policy.polite) {
                        return Ok(self.deliver(response, connection, Some(permit)));
                    }
                    let next = self.course.after_refusal(&signal);
                    if let (Kind::Deferred, Some(wait)) = (signal.kind, signal.wait) {
                        self.deferred_until = Instant::now() + crate::scheduler::duration(wait);
                    }
                    self.keep(response, connection).await;
                    drop(permit);
                    next
                }
                Err(setback) if setback.failure.reason == Reason::BadRequest => return Err(setback.failure),
                Err(setback) => {
                    let next = self.course.after_setback(&setback, permit, self.may_resend);
                    self.last_failure = Some(setback.failure);
                    next
                }
            };
            match next {
                Next::RetryAfter(wait) if self.course.back_off(wait).await? => {}
                _ => return self.give_up(None),
            }
        }
    }

    async fn attempt(&mut self, permit: &mut Permit) -> Result<Attempt, Setback> {
        let (fetcher, job) = (self.course.fetcher, self.course.job);
        let route = job.route(self.head.headers.contains_key(header::UPGRADE));
        let max_idle = if self.may_resend { Duration::MAX } else { FRESH_ENOUGH };
        let mut connection = fetcher.upstream.connect(&route, max_idle, job.policy.connect_timeout).await?;
        if !self.course.may_send(permit).await? {
            connection.put_back();
            return Ok(Attempt::HostPaused);
        }
        let sent_at = Instant::now();
        let response = send(&mut connection, &self.head, &mut self.upload, job.policy.response_timeout).await?;
        fetcher.scheduler.site_latency.observe(sent_at.elapsed().as_secs_f64());
        Ok(Attempt::Answered(response, connection))
    }

    fn observe(&mut self, response: &Response<Incoming>, permit: &Permit) -> Signal {
        let signal = Signal::read(response.status(), response.headers(), SystemTime::now());
        permit.report(&signal);
        self.course.count_attempt();
        let is_error = !matches!(signal.kind, Kind::Served | Kind::Forbidden);
        self.course.job.host.tally.count_attempt(Event::SiteResponse(response.status().as_u16()), is_error);
        signal
    }

    fn deliver(&self, response: Response<Incoming>, connection: Connection, permit: Option<Permit>) -> Response<Body> {
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return response.map(|_| Body::default());
        }
        let policy = &self.course.job.policy;
        // An endless response would keep its place in the window for ever, and starve its host.
        let (permit, max_silence) = if is_endless(response.headers()) {
            (None, policy.stream_timeout)
        } else {
            (permit, policy.response_timeout)
        };
        response.map(|body| Download::new(body, connection, permit, max_silence).boxed_unsync())
    }

    async fn keep(&mut self, response: Response<Incoming>, connection: Connection) {
        let (head, body) = self.deliver(response, connection, None).into_parts();
        let enough = Instant::now() + KEEP_TIME;
        let (body, _) = ReadAhead::read(body, KEPT_BYTES, || enough, &self.course.fetcher.memory).await;
        self.last_response = Some(Response::from_parts(head, body.boxed_unsync()));
    }

    /// The site's last response if there is one, else the last failure, else why the request never got a turn.
    fn give_up(self, refusal: Option<Failure>) -> Result<Response<Body>, Failure> {
        let is_out_of_time = refusal.as_ref().is_none_or(|refusal| refusal.reason != Reason::ShuttingDown);
        let Some(mut response) = self.last_response.filter(|_| is_out_of_time) else {
            let failure = self.last_failure.filter(|_| is_out_of_time).or(refusal);
            return Err(failure.expect("a request is given up only after a response, a failure or a refusal"));
        };
        let wait = self.course.job.host.budget.wait_for_a_turn().max(self.deferred_until - Instant::now());
        response.headers_mut().insert(header::RETRY_AFTER, super::retry_after_value(wait));
        Ok(response)
    }
}

fn is_endless(headers: &HeaderMap) -> bool {
    let media_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    media_type.is_some_and(|media_type| {
        ["text/event-stream", "multipart/x-mixed-replace"]
            .iter()
            .any(|endless| media_type.trim().eq_ignore_ascii_case(endless))
    })
}
