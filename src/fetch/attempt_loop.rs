//! The attempt loop of an HTTP request: permit, connect, send, classify, report, retry.

use std::hash::BuildHasher;
use std::ops::ControlFlow;
use std::time::Duration;

use http::{HeaderMap, Response, StatusCode, header, request};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use tokio::time::Instant;

use super::attempt::{Attempt, SiteResponse, awaits_body, block_signal, record_error};
use super::body::download::{Download, Upgraded, holding, take_whole};
use super::body::read_ahead::{ReadAhead, Stop};
use super::body::upload::Upload;
use super::retry::{Next, RetryState};
use super::send::Sending;
use super::send_error::{SendError, StreamSignal};
use super::{RequestContext, block_detection};
use crate::error::{AttemptError, ExitFault, Failure, Reason, Retryability};

use crate::net::stream::{self, Body};
use crate::politeness::RobotsRole;
use crate::scheduler::{self, Permit};
use crate::signal::{Kind, Signal};
use crate::upstream::Connection;

/// A refusal is kept in case it turns out to be the last word. This much of it is read, which frees its connection.
const KEPT_BYTES: usize = 256 << 10;
const KEEP_TIME: Duration = Duration::from_secs(2);
/// Through a pool, this much of a page is read before it is passed on: for `KEEP_TIME`, or briefly if it has no length.
const SECURED_BYTES: usize = 1 << 20;
const MAYBE_A_STREAM: Duration = Duration::from_millis(250);
/// A request that cannot be sent twice avoids connections old enough for the site to be closing them.
const FRESH_ENOUGH: Duration = Duration::from_secs(1);
/// A client is unlikely to have given up on a shorter wait.
const TIME_TO_HANG_UP: Duration = Duration::from_millis(200);
/// A request that the site turns away unread is sent again this often for free. More is a sign of overload.
const MAX_UNPROCESSED: u8 = 10;
const MAX_REDIALS: u8 = 2;

pub struct AttemptLoop<'a, 'b> {
    course: &'b mut RetryState<'a>,
    head: request::Parts,
    upload: Upload,
    may_resend: bool,
    times_unprocessed: u8,
    redials: u8,
    last_response: Option<Box<(Response<Body>, Kind)>>,
    last_failure: Option<Failure>,
    /// When the site said that this request, rather than its host, may come back.
    deferred_until: Option<Instant>,
}

/// A response that may have to be searched, retried or read ahead.
struct Received {
    response: Response<Body>,
    signal: Signal,
    permit: Permit,
    is_endless: bool,
}

impl<'a, 'b> AttemptLoop<'a, 'b> {
    pub fn new(course: &'b mut RetryState<'a>, head: request::Parts, upload: Upload) -> Self {
        let may_resend = upload.is_replayable() && course.context.policy.retry_methods.contains(&head.method);
        Self {
            course,
            head,
            upload,
            may_resend,
            times_unprocessed: 0,
            redials: 0,
            last_response: None,
            last_failure: None,
            deferred_until: None,
        }
    }

    /// Every wait that the usual request does not meet is boxed, here and below, which keeps its future small.
    pub async fn run(&mut self) -> Result<Response<Body>, Failure> {
        let (fetcher, context) = (self.course.fetcher, self.course.context);
        loop {
            let mut permit = match self.course.permit_at_once() {
                Some(permit) => permit,
                None => match Box::pin(self.course.permit()).await {
                    Ok(permit) => permit,
                    Err(refusal) => return self.give_up(Some(refusal)),
                },
            };
            if self.course.stats.waited > TIME_TO_HANG_UP {
                Box::pin(self.upload.catch_up(&fetcher.memory)).await;
            }
            let max_idle = if self.may_resend { Duration::MAX } else { FRESH_ENOUGH };
            let connected = match fetcher.upstream.reuse(&self.course.failover, max_idle) {
                Some(connection) => Ok(connection),
                None => {
                    Box::pin(fetcher.upstream.connect(
                        &mut self.course.failover,
                        max_idle,
                        context.policy.connect_timeout,
                    ))
                    .await
                }
            };
            let next = match connected {
                Ok(mut connection) => {
                    let may_send = self.course.may_send_at_once(&mut permit)
                        || Box::pin(self.course.may_send(&mut permit)).await? && self.may_use(&mut connection);
                    if !may_send {
                        connection.put_back();
                        continue;
                    }
                    let attempt = self.prepare(connection, permit).launch();
                    match attempt.await {
                        (Ok(answer), permit) => match self.receive(answer, permit) {
                            ControlFlow::Break(response) => return Ok(response),
                            ControlFlow::Continue(rest) => match Box::pin(self.look_closer(rest)).await {
                                ControlFlow::Continue(next) => next,
                                ControlFlow::Break(outcome) => return outcome,
                            },
                        },
                        (Err(SendError { error, .. }), _) if error.failure.reason == Reason::BadRequest => {
                            return Err(error.failure);
                        }
                        (Err(send_error), permit) => self.after_miss(send_error, &permit),
                    }
                }
                Err(error) => {
                    self.last_failure = Some(error.failure.clone());
                    self.course.after_failed_dial(&error, permit)
                }
            };
            match next {
                Next::RetryAfter(wait) if Box::pin(self.course.back_off(wait)).await? => {}
                _ => return self.give_up(None),
            }
        }
    }

    /// A site may close a connection while a request waits to be written. One that always does is asked in the end.
    fn may_use(&mut self, connection: &mut Connection) -> bool {
        let may_use = self.redials >= MAX_REDIALS || connection.is_open();
        self.redials += u8::from(!may_use);
        may_use
    }

    fn prepare(&mut self, mut connection: Connection, permit: Permit) -> Attempt {
        let (fetcher, context) = (self.course.fetcher, self.course.context);
        let request = (&self.head, self.upload.take());
        Attempt {
            sending: Sending::begin(&mut connection, request, self.upload.progress(), context.policy.response_timeout),
            connection,
            permit,
            stats: context.host.stats.clone(),
            latency: fetcher.scheduler.site_latency.clone(),
            policy: context.policy.clone(),
            page: self.page(),
            doubts_exit: self.course.failover.doubts_its_exit(),
        }
    }

    /// Breaks with a response that can go to the client as it is.
    fn receive(&mut self, answer: SiteResponse, permit: Permit) -> ControlFlow<Response<Body>, Received> {
        let (SiteResponse { response, signal, latency, mut connection }, context) = (answer, self.course.context);
        self.course.count_attempt();
        (self.course.stats.kind, self.course.stats.latency) = (Some(signal.kind), latency);
        let (mut head, site_body) = response.into_parts();
        let is_plain = signal.kind == Kind::Served && context.pool.is_none() && context.policy.block_text.is_empty();
        if is_plain && let Some(whole) = take_whole(&mut connection) {
            connection.put_back();
            return ControlFlow::Break(Response::from_parts(head, stream::full(whole)));
        }
        let is_upgrade = head.status == StatusCode::SWITCHING_PROTOCOLS;
        let is_endless = is_upgrade || is_endless(&head.headers);
        let body = if is_upgrade {
            head.extensions.insert(Upgraded::of(connection));
            Body::default()
        } else {
            let max_silence = if is_endless { context.policy.stream_timeout } else { context.policy.response_timeout };
            Download::start(site_body, connection, context.host.stats.clone(), max_silence)
        };
        if is_plain {
            return ControlFlow::Break(Response::from_parts(head, holding(body, Some(permit).filter(|_| !is_endless))));
        }
        ControlFlow::Continue(Received { response: Response::from_parts(head, body), signal, permit, is_endless })
    }

    async fn look_closer(&mut self, mut received: Received) -> ControlFlow<Result<Response<Body>, Failure>, Next> {
        let (fetcher, context) = (self.course.fetcher, self.course.context);
        self.search_body(&mut received).await;
        let Received { response, signal, permit, is_endless } = received;
        self.course.stats.kind = Some(signal.kind);
        // A body that never ends would keep its permit for ever.
        let permit = Some(permit).filter(|_| !is_endless);
        if !(signal.kind.is_worth_retrying() && self.may_resend && context.policy.polite) {
            let response = response.map(|body| holding(body, permit));
            let is_at_risk = context.pool.is_some() && self.may_resend && signal.kind != Kind::Blocked && !is_endless;
            let outcome = if is_at_risk { self.secure(response).await } else { ControlFlow::Break(Ok(response)) };
            if outcome.is_break() {
                self.course.failover.got_through();
            }
            return outcome;
        }
        self.course.failover.got_through();
        drop(permit);
        if let (Kind::Deferred, Some(wait)) = (signal.kind, signal.wait) {
            self.deferred_until = Some(Instant::now() + scheduler::duration(wait));
        }
        let next = self.course.after_refusal(&signal);
        let (head, body) = response.into_parts();
        let (body, _) = ReadAhead::read(body, KEPT_BYTES, Instant::now() + KEEP_TIME, &fetcher.memory).await;
        self.last_response = Some(Box::new((Response::from_parts(head, body.boxed_unsync()), signal.kind)));
        ControlFlow::Continue(next)
    }

    fn after_miss(&mut self, SendError { mut error, unsent, sign }: SendError, permit: &Permit) -> Next {
        if sign == StreamSignal::Unprocessed {
            self.times_unprocessed = self.times_unprocessed.saturating_add(1);
            if self.times_unprocessed > MAX_UNPROCESSED {
                error.retryability = Retryability::Transient;
                record_error(&error, permit, &self.course.context.host.stats);
            }
        }
        // Whoever turned it away, a stream cannot be sent twice.
        error.was_sent |= unsent.is_none() && !self.upload.is_replayable();
        unsent.into_iter().for_each(|body| self.upload.restore(body));
        let (next, failure) = match error.exit_fault {
            Some(_) => self.course.after_exit_fault(error, self.may_resend),
            None => (self.course.after_error(&error, self.may_resend), error.failure),
        };
        self.last_failure = Some(failure);
        next
    }

    /// Exits die in mid-page. A page that is read before it is passed on can then be fetched again.
    async fn secure(&mut self, response: Response<Body>) -> ControlFlow<Result<Response<Body>, Failure>, Next> {
        let time = match response.body().size_hint().exact() {
            Some(length) if length == 0 || length > SECURED_BYTES as u64 => return ControlFlow::Break(Ok(response)),
            Some(_) => KEEP_TIME,
            None => MAYBE_A_STREAM,
        };
        let (head, body) = response.into_parts();
        let (body, stop) =
            ReadAhead::read(body, SECURED_BYTES, Instant::now() + time, &self.course.fetcher.memory).await;
        if stop == Stop::Broken {
            let message = format!("The response of {} broke off; try again.", self.course.context.origin);
            let error =
                AttemptError::sent(Reason::BadResponse, Retryability::Transient, message).blaming(ExitFault::Unclear);
            self.last_failure = Some(error.failure.clone());
            if self.course.may_fetch_again(error) {
                return ControlFlow::Continue(Next::RetryAfter(Duration::ZERO));
            }
        }
        ControlFlow::Break(Ok(Response::from_parts(head, body.boxed_unsync())))
    }

    /// Looks in the body for signs of a block.
    async fn search_body(&mut self, Received { response, signal, permit, is_endless }: &mut Received) {
        let RequestContext { policy, host, .. } = self.course.context;
        let mut is_unshown = awaits_body(policy, signal.kind);
        // robots.txt may well name the very words.
        if !policy.block_text.is_empty() && !*is_endless && self.page().is_some() {
            let (body, memory) = (std::mem::take(response.body_mut()), &self.course.fetcher.memory);
            let (read, _) =
                ReadAhead::read(body, block_detection::SEARCHED_BYTES, Instant::now() + KEEP_TIME, memory).await;
            if signal.kind != Kind::Blocked && block_detection::marks_body(policy, response.headers(), read.beginning())
            {
                host.stats.count_late_error(matches!(signal.kind, Kind::Served | Kind::Forbidden));
                (signal.kind, is_unshown) = (Kind::Blocked, true);
            }
            *response.body_mut() = read.boxed_unsync();
        }
        block_signal(signal.kind, self.page()).filter(|_| is_unshown).into_iter().for_each(|seen| permit.watch(seen));
    }

    fn page(&self) -> Option<u64> {
        let RequestContext { origin, role, .. } = self.course.context;
        (*role != RobotsRole::Robots).then(|| {
            foldhash::fast::FixedState::default().hash_one((origin, self.head.uri.path(), self.head.uri.query()))
        })
    }

    /// The site's last response if there is one, else the last failure, else why the request never got a turn.
    fn give_up(&mut self, refusal: Option<Failure>) -> Result<Response<Body>, Failure> {
        let is_out_of_time = refusal.as_ref().is_none_or(|refusal| refusal.reason != Reason::ShuttingDown);
        let Some(last) = self.last_response.take().filter(|_| is_out_of_time) else {
            let failure = self.last_failure.take().filter(|_| is_out_of_time).or(refusal);
            return Err(failure.expect("a request is given up only after a response, a failure or a refusal"));
        };
        let (mut response, kind) = *last;
        self.course.stats.kind = Some(kind);
        let deferral = self.deferred_until.map_or(Duration::ZERO, |moment| moment - Instant::now());
        let wait = self.course.context.host.budget.wait_for_a_turn().max(deferral);
        response.headers_mut().insert(header::RETRY_AFTER, super::retry_after_value(wait));
        Ok(response)
    }
}

pub fn is_endless(headers: &HeaderMap) -> bool {
    let media_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    media_type.is_some_and(|media_type| {
        ["text/event-stream", "multipart/x-mixed-replace", "application/x-ndjson"]
            .iter()
            .any(|endless| media_type.trim().eq_ignore_ascii_case(endless))
    })
}
