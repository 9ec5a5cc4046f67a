//! What requests and tunnels do around each attempt: wait for a permit, count what happened, and
//! back off.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout};

use super::attempt::{count_error, report_silence};
use super::waiting::hung_up;
use super::{FetchStats, Fetcher, RequestContext};
use crate::error::{AttemptError, Failure, Reason, Retryability};
use crate::history::HeldBy;
use crate::net::origin::Scheme;
use crate::politeness::{Constraint, Outcome, PauseCause, Seconds, Setback, Then, Tries, Wait};
use crate::scheduler::{self, AcquireOptions, HostEvent, Permit, RetryReason, TimeLimit};
use crate::settings::{Mode, TlsPolicy};
use crate::signal::Scope;
use crate::upstream::{ExitFailover, ExitTurn, ExitWait, Route};

/// An exit that has come free is kept for this long while its request queues for a permit.
const RESERVATION_TIME: Duration = Duration::from_secs(1);

pub struct AttemptLoop<'a> {
    pub fetcher: &'a Fetcher,
    pub context: &'a RequestContext,
    pub stats: FetchStats,
    pub failover: ExitFailover,
    pub tries: Tries,
    /// When the site first refused a connection for this request.
    first_refused: Option<Instant>,
    /// Why the next attempt would be a retry, for the metrics.
    pub retry_reason: Option<RetryReason>,
    pub(super) options: AcquireOptions<'a>,
}

impl<'a> AttemptLoop<'a> {
    /// `is_raw` is for a tunnel or an upgrade.
    pub fn new(
        fetcher: &'a Fetcher,
        context: &'a RequestContext,
        is_raw: bool,
        may_resend: bool,
    ) -> Self {
        let &RequestContext {
            ref policy,
            position,
            role,
            deadline,
            ..
        } = context;
        let route = Route {
            origin: context.origin.clone(),
            server_name: context.server_name.clone(),
            tls: TlsPolicy {
                stops_if_asked: context.defers_to_own_certificate(),
                ..policy.tls()
            },
            hop: None,
            is_raw,
            // A site whose HTTP/2 is broken must not fail a client that would never have met it.
            offers_http2: policy.http2
                && context.client.speaks_http2
                && context.origin.scheme == Scheme::Https,
        };
        let fail_fast = policy.fail_fast;
        let max_attempts = policy.max_attempts;
        let is_polite = policy.mode() == Mode::Enforce;
        let exit_wait = ExitWait {
            deadline,
            max_wait: policy.max_wait,
            fail_fast,
        };
        Self {
            fetcher,
            context,
            stats: FetchStats {
                waited: context.waited,
                ..FetchStats::default()
            },
            failover: ExitFailover::new(
                route,
                context.pool.clone(),
                context.session.clone(),
                exit_wait,
            )
            .within(context.login.as_ref()),
            tries: Tries {
                attempts: 0,
                max_attempts,
                is_polite,
                may_resend,
                time_left: 0.0,
                refused_for: 0.0,
                host_has_answered: false,
            },
            first_refused: None,
            retry_reason: None,
            options: AcquireOptions {
                position,
                role,
                max_queue: policy.max_queue,
                deadline,
                time_limit: TimeLimit::new(context.max_wait, context.asker()),
                fail_fast,
                recorder: Some(context.recorder()),
            },
        }
    }

    /// Waits for a permit and, in a pool, an exit. Neither is held for long while the other is
    /// awaited.
    pub async fn acquire(&mut self) -> Result<Permit, Failure> {
        let permit = self.acquire_permit(&mut None).await?;
        let mut permit = if self.failover.try_to_reserve() {
            permit
        } else {
            Box::pin(self.wait_for_exit(permit)).await?
        };
        permit.trace = Some(self.context.trace.clone());
        Ok(permit)
    }

    /// Gives up a reserved exit and the `turn` for one, if the permit does not come soon.
    pub(super) async fn acquire_permit(
        &mut self,
        turn: &mut Option<ExitTurn>,
    ) -> Result<Permit, Failure> {
        if !self.tries.is_polite {
            return Ok(Permit::default());
        }
        loop {
            if self.must_wait_for_quotas() {
                self.failover.cancel_reservation();
                *turn = None;
                Box::pin(self.wait_for_quotas()).await?;
            }
            let permit = self.queue_for_permit(turn).await?;
            if !self.has_a_spent_quota() {
                return Ok(permit);
            }
            permit.refund();
        }
    }

    async fn queue_for_permit(&mut self, turn: &mut Option<ExitTurn>) -> Result<Permit, Failure> {
        // A session waits for its paused exit before it queues, so that it takes up none of the
        // host's window.
        if let Some(end) = self.failover.session_paused_until() {
            self.failover.cancel_reservation();
            self.sleep(HeldBy::Exit, end - Instant::now()).await?;
        }
        let context = self.context;
        let options = self.options;
        // A request that has queued once may queue again for a retry, however full the queue is.
        self.options.max_queue = u32::MAX;
        let mut acquiring = pin!(context.host.budgets.acquire(&options));
        if self.failover.has_reservation() || turn.is_some() {
            let briefly = Box::pin(timeout(RESERVATION_TIME, &mut acquiring));
            match context
                .wait(self.fetcher, None, &mut self.stats.waited, pin!(briefly))
                .await?
            {
                Ok(outcome) => return outcome,
                Err(_) => self.failover.cancel_reservation(),
            }
            *turn = None;
        }
        context
            .wait(self.fetcher, None, &mut self.stats.waited, acquiring)
            .await?
    }

    /// The budgets' last check before writing. False if the request must queue again.
    pub async fn may_send(&mut self, permit: &mut Permit) -> Result<bool, Failure> {
        let cleared = pin!(permit.wait_to_write());
        let may_send = self
            .context
            .wait(
                self.fetcher,
                Some(HeldBy::Queue),
                &mut self.stats.waited,
                cleared,
            )
            .await?;
        if !self.stats.waited.is_zero() && (self.context.has_hung_up)() {
            Err(hung_up())
        } else {
            Ok(may_send)
        }
    }

    pub fn count_attempt(&mut self) {
        self.tries.attempts += 1;
        if let Some(reason) = self.retry_reason.take() {
            self.context.host.stats.count(HostEvent::Retry(reason));
        }
    }

    /// Asks the judge what the request does now.
    pub fn next(&mut self, setback: Setback<'_>, permit: &Permit) -> Then {
        self.tries.time_left = (self.options.deadline - Instant::now()).as_secs_f64();
        let next = permit.next(setback, &self.tries);
        self.stats.ran_out_of_time = next.ran_out_of_time;
        next.then
    }

    /// Counts a connection that could not be opened.
    pub fn dial_failed(&mut self, error: &AttemptError, mut permit: Permit) -> Then {
        let is_failure = count_error(error, &self.context.host.stats);
        if error.failure.reason == Reason::Blocked {
            permit.report(&Outcome::Ban, &Scope::default());
        } else {
            report_silence(&mut permit, is_failure, false);
        }
        let then = self.after_error(error, &permit);
        // `upstream` limits how often it dials after such an error, so the next request need not
        // wait for its gap.
        if matches!(
            error.retryability,
            Retryability::Permanent | Retryability::Refused
        ) {
            permit.refund();
        }
        then
    }

    pub(super) fn after_error(&mut self, error: &AttemptError, permit: &Permit) -> Then {
        let reason = error.failure.reason;
        self.stats.was_sent = error.was_sent;
        if !error.is_free() {
            self.count_attempt();
            self.retry_reason = Some(RetryReason::NoResponse(reason));
            tracing::debug!(site = %self.context.origin, reason = reason.as_str(), "attempt failed: {}", error.failure);
        }
        if error.retryability == Retryability::Refused {
            self.first_refused.get_or_insert_with(Instant::now);
        }
        self.tries.refused_for = self
            .first_refused
            .map_or(0.0, |first| first.elapsed().as_secs_f64());
        self.tries.host_has_answered = self.context.host.stats.has_answered();
        self.next(Setback::Error(error), permit)
    }

    /// False if there is to be no further attempt, because the deadline comes first.
    pub async fn wait_to_retry(&mut self, seconds: Seconds, wait: Wait) -> Result<bool, Failure> {
        let cause = match wait {
            Wait::Deferral => Some(Constraint::Paused(PauseCause::RetryAfter)),
            Wait::Pause => self
                .context
                .host
                .budgets
                .next_turn()
                .stop
                .map(|stop| stop.by),
            Wait::Backoff => None,
        };
        self.sleep(
            cause.map_or(HeldBy::Retry, HeldBy::Budget),
            scheduler::duration(seconds),
        )
        .await
    }

    /// False if the deadline came first.
    async fn sleep(&mut self, cause: HeldBy, wait: Duration) -> Result<bool, Failure> {
        let began = Instant::now();
        let deadline = self.options.deadline;
        self.stats.ran_out_of_time = !wait.is_zero() && began + wait > deadline;
        if wait.is_zero() || began + wait > deadline && self.options.fail_fast {
            return Ok(wait.is_zero());
        }
        Box::pin(self.context.wait_outside_queue(
            self.fetcher,
            cause,
            sleep_until(deadline.min(began + wait)),
        ))
        .await?;
        self.stats.waited += began.elapsed();
        Ok(began + wait <= deadline)
    }

    pub fn stats(&self) -> FetchStats {
        FetchStats {
            attempts: self.tries.attempts,
            ..self.stats
        }
    }
}
