//! Takes one HTTP request through its attempts: permit, connect, send, and then deliver or retry.

use std::net::SocketAddr;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::pin;
use std::time::Duration;

use http::{Response, header, request};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use tokio::time::Instant;
use tracing::Instrument;

use super::attempt::{Attempt, SiteResponse, count_error, report_silence};
use super::attempt_loop::AttemptLoop;
use super::body::download::Transfer;
use super::body::holding::holding;
use super::body::read_ahead::{READ_AHEAD_TIME, ReadAhead, Stop};
use super::body::shaping::Shaper;
use super::body::upload::Upload;
use super::hooks::Hooks;
use super::meter::{Sent, offers_compression};
use super::remember::may_be_a_cursor;
use super::resend::Resend;
use super::send::{Sending, UNATTENDED_TIMEOUT};
use super::send_error::{SendError, StreamSignal};
use super::{Fetcher, RequestContext};
use crate::error::{AttemptError, ExitFault, Failure, Reason, Retryability};
use crate::history::RequestOutcome;
use crate::net::origin::Scheme;
use crate::net::stream::Body;
use crate::politeness::{AttemptTarget, Cause, Class, Seconds, Setback, Then, Wait};
use crate::scheduler::{self, AtSite, Permit, RetryReason};
use crate::upstream::Connection;

/// A refusal is kept in case no better response comes. This much of it is read, which frees its
/// connection.
const KEPT_BYTES: usize = 256 << 10;
/// Through a pool, this much of a page is read before it is passed on. One with no length may be a
/// stream, and gets only this long.
const BUFFERED_BYTES: usize = 1 << 20;
const UNKNOWN_LENGTH_TIME: Duration = Duration::from_millis(250);
/// A request that cannot be sent twice avoids connections old enough for the site to be closing
/// them.
const FRESH_ENOUGH: Duration = Duration::from_secs(1);
/// A client is unlikely to have given up on a shorter wait.
const TIME_TO_HANG_UP: Duration = Duration::from_millis(200);
/// A request that the site turns away unread is sent again this often for free. More is a sign of
/// overload.
const MAX_UNPROCESSED: u8 = 10;
const MAX_REDIALS: u8 = 2;

/// An attempt ends with the request's result, or with a decision on the next attempt.
type Step = ControlFlow<Result<Response<Body>, Failure>, Then>;

pub struct HttpFetch<'a> {
    pub attempts: AttemptLoop<'a>,
    pub head: &'a mut request::Parts,
    pub(super) upload: Upload,
    hooks: Hooks<'a>,
    /// Where the host is, if the request does not go through a pool.
    pub(super) address: Option<SocketAddr>,
    /// A hash of the URL, or `None` for robots.txt.
    pub(super) page: Option<u64>,
    resend: Resend,
    has_made_a_check: bool,
    /// Whether the response that is kept is a 403, which has been taken for a rate limit.
    is_locked_out: bool,
    times_unprocessed: u8,
    redials: u8,
    last_response: Option<Box<(Response<Body>, Class)>>,
    last_failure: Option<Failure>,
    /// When the site last said that this request may come back.
    deferred_until: Option<Instant>,
}

impl<'a> HttpFetch<'a> {
    pub fn new(
        fetcher: &'a Fetcher,
        context: &'a RequestContext,
        head: &'a mut request::Parts,
        upload: Upload,
        address: Option<SocketAddr>,
        page: Option<u64>,
    ) -> Self {
        let allowed = &context.policy.retry_methods;
        let resend = Resend::of(&head.method, upload.is_replayable(), allowed);
        Self {
            hooks: Hooks::choose(fetcher, context, head, page),
            attempts: AttemptLoop::new(
                fetcher,
                context,
                head.headers.contains_key(header::UPGRADE),
                resend.after_a_failure,
            ),
            head,
            upload,
            address,
            page,
            resend,
            has_made_a_check: false,
            is_locked_out: false,
            times_unprocessed: 0,
            redials: 0,
            last_response: None,
            last_failure: None,
            deferred_until: None,
        }
    }

    /// Waits that the usual request does not meet are boxed, here and below, which keeps every
    /// request's future small.
    pub async fn run(&mut self) -> Result<Response<Body>, Failure> {
        loop {
            let mut permit = match self.attempts.acquire().await {
                Ok(permit) => permit,
                Err(refusal) => {
                    self.attempts.stats.ran_out_of_time = true;
                    return self.give_up(Some(refusal));
                }
            };
            if permit.is_check() && !std::mem::replace(&mut self.has_made_a_check, true) {
                match Box::pin(self.check(permit)).await {
                    Some(unused) => permit = unused,
                    None if self.is_locked_out && !self.looks_locked_out() => {
                        return Ok(self.last_response.take().expect("a 403 is kept").0);
                    }
                    None => continue,
                }
            }
            let span = tracing::debug_span!("attempt", number = self.attempts.tries.attempts + 1);
            let step = pin!(self.attempt(permit)).instrument(span).await;
            match step {
                Break(result) => return result,
                Continue(Then::AskAgain(seconds)) => {
                    if let Some(response) = self.hold_response(seconds).await? {
                        return Ok(response);
                    }
                }
                Continue(Then::Retry(seconds, wait))
                    if self.attempts.wait_to_retry(seconds, wait).await? => {}
                Continue(_) => return self.give_up(None),
            }
        }
    }

    /// For the check, which has its permit and gets no other.
    pub(super) async fn run_once(&mut self, permit: Permit) -> Result<Response<Body>, Failure> {
        match self.attempt(permit).await {
            Break(result) => result,
            Continue(_) => {
                let message = "The host was paused before this request could be written.";
                self.give_up(Some(Failure::new(Reason::Paused, message)))
            }
        }
    }

    async fn attempt(&mut self, mut permit: Permit) -> Step {
        let fetcher = self.attempts.fetcher;
        let context = self.attempts.context;
        let target = AttemptTarget {
            url: self.page.unwrap_or_default(),
            has_body: !matches!(self.upload, Upload::Empty),
            is_retry: self.attempts.tries.attempts > 0,
        };
        permit.describe(target, self.address);
        if self.attempts.stats.waited > TIME_TO_HANG_UP {
            Box::pin(self.upload.catch_up(&fetcher.memory)).await;
        }
        let is_cursor = || may_be_a_cursor(fetcher, self.page, self.head);
        let max_idle = if self.resend.after_a_failure && !is_cursor() {
            Duration::MAX
        } else {
            FRESH_ENOUGH
        };
        let began = Instant::now();
        let _at_site = AtSite::begin(&context.host.stats);
        let connecting = fetcher.upstream.connect(
            &mut self.attempts.failover,
            max_idle,
            context.policy.connect_timeout,
        );
        let connected = connecting.await;
        let began = self.attempts.trace_dials(began, connected.as_ref().err());
        let mut connection = match connected {
            Ok(connection) => connection,
            Err(error) => {
                let then = self.attempts.dial_failed(&error, permit);
                self.last_failure = Some(error.failure);
                return Continue(then);
            }
        };
        let turn = self.attempts.turn_to_be_counted().await;
        let may_send = match self.attempts.may_send(&mut permit).await {
            Ok(is_cleared) => {
                is_cleared
                    && self.is_still_open(&mut connection)
                    && self.attempts.take_from_quotas().await
            }
            Err(failure) => return Break(Err(failure)),
        };
        drop(turn);
        if !may_send {
            connection.put_back();
            return Continue(Then::Retry(0.0, Wait::Backoff));
        }
        if permit.is_check() {
            permit.reassign(&context.host.budgets.request.asked);
        }
        context
            .trace
            .begin_attempt(began, self.attempts.failover.exit());
        let suspended = context.hold.as_ref().map(|hold| hold.suspend());
        let sent_at = Instant::now();
        let (outcome, permit) = self.prepare(connection, permit).start().await;
        drop(suspended);
        match outcome {
            Ok(response) => self.handle_response(response, permit).await,
            Err(send_error) => self.handle_error(send_error, permit, sent_at.elapsed()),
        }
    }

    /// A site may close a connection while a request waits to be written. One that always does is
    /// asked in the end.
    fn is_still_open(&mut self, connection: &mut Connection) -> bool {
        let is_open = self.attempts.stats.waited.is_zero()
            || self.redials >= MAX_REDIALS
            || connection.is_open();
        self.redials += u8::from(!is_open);
        is_open
    }

    fn prepare(&mut self, mut connection: Connection, permit: Permit) -> Box<Attempt> {
        let fetcher = self.attempts.fetcher;
        let context = self.attempts.context;
        let after_response =
            self.hooks
                .before_send(self.head, self.upload.contents(), &mut connection);
        let body = self.upload.take();
        let blames_exit = self.attempts.failover.blames_exit();
        let mut patience = context.policy.response_timeout;
        // With no handshake to show that the exit leads anywhere, silence may be its death.
        if blames_exit && context.origin.scheme == Scheme::Http && self.resend.after_a_failure {
            patience = patience.min(UNATTENDED_TIMEOUT);
        }
        Box::new(Attempt {
            after_response,
            trace: context.trace.clone(),
            sent: Sent {
                footprints: (!context.policy.is_left_alone).then(|| fetcher.footprints.clone()),
                offers_compression: offers_compression(&self.head.headers),
            },
            credential: context.host.budgets.request.asked.credential,
            sending: Sending::begin(
                &mut connection,
                self.head,
                body,
                self.upload.progress(),
                patience,
            ),
            connection,
            permit,
            stats: context.host.stats.clone(),
            latency: fetcher.scheduler.site_latency.clone(),
            memory: fetcher.memory.clone(),
            policy: context.policy.clone(),
            page: self.page,
            blames_exit,
            has_hung_up: context.has_hung_up.clone(),
            _counted: context.counted.clone(),
        })
    }

    async fn handle_response(&mut self, received: SiteResponse, permit: Permit) -> Step {
        let SiteResponse {
            response,
            signal,
            latency,
            transfer,
        } = received;
        let class = match permit.cause() {
            Some(Cause::Wall) => Class::Wall,
            _ => Class::of(signal.kind),
        };
        let is_cursor = || may_be_a_cursor(self.attempts.fetcher, self.page, self.head);
        self.attempts.tries.may_resend =
            self.resend
                .after_response(response.status(), class, latency, is_cursor);
        self.attempts.stats.is_landing = permit.cause() == Some(Cause::Landing);
        let trace = &self.attempts.context.trace;
        if let Some(redirect) = signal.redirect {
            trace.steps().redirect = Some(redirect.place);
        }
        if std::mem::take(&mut self.is_locked_out) && class == Class::Page {
            trace.steps().lockout = Some(RequestOutcome::Throttled);
        }
        let attempts = &mut self.attempts;
        attempts.count_attempt();
        attempts.stats.throttles += u32::from(class == Class::Throttle);
        attempts.stats.class = Some(class);
        attempts.stats.latency = latency;
        let then = attempts.next(Setback::Response(&signal), &permit);
        if then == Then::Deliver {
            let whole = match &transfer {
                Transfer::Complete(bytes) => Some(&bytes[..]),
                _ => None,
            };
            let shaper = Shaper::of(attempts.context);
            attempts.stats.is_streamed = transfer.takes_time(shaper.is_some());
            let response =
                response.map(|body| holding(body, permit, &transfer, shaper, attempts.context));
            let may_break_off =
                attempts.context.pool.is_some() && class != Class::Block && transfer.has_an_end();
            let step = match may_break_off && attempts.tries.may_resend && attempts.tries.is_polite
            {
                true => Box::pin(self.buffer(response)).await,
                false => Break(Ok(response)),
            };
            if let Break(Ok(response)) = &step {
                self.attempts.failover.got_through();
                self.remember(response, class, whole);
            }
            return step;
        }
        self.remember(&response, class, None);
        let attempts = &mut self.attempts;
        attempts.failover.got_through();
        drop(permit);
        attempts.retry_reason = Some(if class == Class::Fault {
            RetryReason::ServerError
        } else {
            RetryReason::Throttled
        });
        if let Some(wait) = signal.wait {
            self.deferred_until = Some(
                Instant::now() + scheduler::duration(wait).min(attempts.context.policy.max_pause),
            );
        }
        let (head, body) = response.into_parts();
        let reading = ReadAhead::read(
            body,
            KEPT_BYTES,
            Instant::now() + READ_AHEAD_TIME,
            &attempts.fetcher.memory,
        );
        let body = Box::pin(reading).await.0.boxed_unsync();
        self.last_response = Some(Box::new((Response::from_parts(head, body), class)));
        Continue(then)
    }

    fn handle_error(
        &mut self,
        SendError {
            mut error,
            unsent,
            stream_signal,
        }: SendError,
        mut permit: Permit,
        took: Duration,
    ) -> Step {
        if error.failure.reason == Reason::BadRequest {
            return Break(Err(error.failure));
        }
        if stream_signal == StreamSignal::Unprocessed {
            self.times_unprocessed = self.times_unprocessed.saturating_add(1);
            if self.times_unprocessed > MAX_UNPROCESSED {
                error.retryability = Retryability::Transient;
                report_silence(
                    &mut permit,
                    count_error(&error, &self.attempts.context.host.stats),
                    false,
                );
            }
        }
        // A streamed body that has been read from cannot be sent again, whoever turned it away.
        error.was_sent |= unsent.is_none() && !self.upload.is_replayable();
        if let Some(body) = unsent {
            self.upload.restore(body);
        }
        let is_cursor = || may_be_a_cursor(self.attempts.fetcher, self.page, self.head);
        // A request has cost the site nothing while an exit kept it.
        let took = if error.exit_fault.is_some() {
            Duration::ZERO
        } else {
            took
        };
        self.attempts.tries.may_resend = self.resend.after_failure(took, is_cursor);
        let (then, failure) = self.attempts.send_failed(error, &permit);
        self.last_failure = Some(failure);
        Continue(then)
    }

    /// Returns the response that was kept, unless the host's other answers meanwhile make it look
    /// like a rate limit.
    async fn hold_response(&mut self, seconds: Seconds) -> Result<Option<Response<Body>>, Failure> {
        let host = &self.attempts.context.host;
        let has_waited = self.attempts.wait_to_retry(seconds, Wait::Backoff).await?;
        self.is_locked_out = has_waited && self.looks_locked_out();
        if !self.is_locked_out {
            return Ok(self.last_response.take().map(|last| last.0));
        }
        host.stats.count_late_error();
        if let Some((_, class)) = self.last_response.as_deref_mut() {
            *class = Class::Throttle;
        }
        Ok(None)
    }

    fn looks_locked_out(&self) -> bool {
        let budget = self.attempts.context.host.budget();
        self.page
            .is_some_and(|url| budget.was_throttled_after_all(url))
    }

    /// Exits often die in the middle of a page. A page that is read before it is passed on can be
    /// fetched again.
    async fn buffer(&mut self, response: Response<Body>) -> Step {
        let time = match response.body().size_hint().exact() {
            Some(length) if length == 0 || length > BUFFERED_BYTES as u64 => {
                return Break(Ok(response));
            }
            Some(_) => READ_AHEAD_TIME,
            None => UNKNOWN_LENGTH_TIME,
        };
        let (head, body) = response.into_parts();
        let attempts = &mut self.attempts;
        let (body, stop) = ReadAhead::read(
            body,
            BUFFERED_BYTES,
            Instant::now() + time,
            &attempts.fetcher.memory,
        )
        .await;
        if stop == Stop::Broken {
            let message = format!(
                "The response of {} broke off; try again.",
                attempts.context.origin
            );
            let error = AttemptError::sent(Reason::BadResponse, Retryability::Transient, message);
            attempts
                .context
                .trace
                .note_error(Instant::now(), &error.failure);
            self.last_failure = Some(error.failure.clone());
            attempts.retry_reason = Some(RetryReason::NoResponse(Reason::BadResponse));
            attempts.tries.may_resend &= !may_be_a_cursor(attempts.fetcher, self.page, self.head);
            if let retry @ Then::Retry(..) =
                attempts.next(Setback::BodyBrokeOff, &Permit::default())
                && attempts
                    .fail_over(error.blaming(ExitFault::Unclear))
                    .is_ok()
            {
                return Continue(retry);
            }
        }
        Break(Ok(Response::from_parts(head, body.boxed_unsync())))
    }

    /// Gives the site's last response if there is one, else the last failure, else why the request
    /// got no permit.
    fn give_up(&mut self, refusal: Option<Failure>) -> Result<Response<Body>, Failure> {
        let is_out_of_time = refusal
            .as_ref()
            .is_none_or(|refusal| refusal.reason != Reason::ShuttingDown);
        let Some(last) = self.last_response.take().filter(|_| is_out_of_time) else {
            let failure = self
                .last_failure
                .take()
                .filter(|_| is_out_of_time)
                .or(refusal);
            return Err(failure
                .expect("a request is given up only after a response, a failure or a refusal"));
        };
        let (mut response, class) = *last;
        self.attempts.stats.class = Some(class);
        if self.is_locked_out {
            self.attempts.context.trace.steps().lockout = Some(RequestOutcome::Throttled);
        }
        let deferral = self
            .deferred_until
            .map_or(Duration::ZERO, |moment| moment - Instant::now());
        let refused_for = refusal
            .and_then(|refusal| refusal.retry_after)
            .unwrap_or_default();
        let wait = self
            .attempts
            .context
            .forecast()
            .wait
            .max(deferral)
            .max(refused_for);
        response
            .headers_mut()
            .insert(header::RETRY_AFTER, super::retry_after_value(wait));
        Ok(response)
    }
}
