//! One request's course through its attempts: waiting for permits, backing off, and knowing when to stop.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::attempt::record_error;
use super::context::hung_up;
use super::{FetchStats, Fetcher, RequestContext};
use crate::error::{AttemptError, Failure, Reason, Retryability};
use crate::net::origin::Scheme;
use crate::politeness::{BlockSignal, Clearance, Limits, backoff};
use crate::scheduler::{self, AcquireOptions, HostEvent, Permit, RetryReason};
use crate::signal::{Kind, Signal};
use crate::upstream::{ExitFailover, ExitWait, Route};

/// How long a refused connection is retried: a restart fits in it, and a dead site is soon reported.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(3);
const LONGEST_REFUSAL_BACKOFF: Duration = Duration::from_secs(1);
const STEP_ASIDE: Duration = Duration::from_millis(100);

pub struct RetryState<'a> {
    pub fetcher: &'a Fetcher,
    pub context: &'a RequestContext,
    pub stats: FetchStats,
    pub failover: ExitFailover,
    options: AcquireOptions,
    first_refused: Option<Instant>,
    /// Why the next attempt would be a retry.
    retry_reason: Option<RetryReason>,
}

/// What comes after an attempt that did not succeed.
pub enum Next {
    RetryAfter(Duration),
    GiveUp,
}

impl<'a> RetryState<'a> {
    pub fn begin(fetcher: &'a Fetcher, context: &'a RequestContext, is_raw: bool) -> Self {
        let options = AcquireOptions {
            position: context.position,
            limits: Limits { role: context.role, ..context.policy.limits() },
            max_queue: context.policy.max_queue,
            deadline: context.deadline,
            fail_fast: context.policy.fail_fast,
        };
        let offers_http2 = context.policy.http2 && context.origin.scheme == Scheme::Https && !is_raw;
        let route = Route {
            origin: context.origin.clone(),
            server_name: context.server_name.clone(),
            hop: None,
            is_raw,
            offers_http2,
        };
        let patience = ExitWait {
            deadline: options.deadline,
            fail_fast: options.fail_fast,
            draining: context.pool.as_ref().map(|_| fetcher.scheduler.draining.clone()),
        };
        let failover = ExitFailover::new(route, context.pool.clone(), context.session.clone(), patience);
        Self {
            fetcher,
            context,
            stats: FetchStats { waited: context.waited, ..FetchStats::default() },
            failover,
            options,
            first_refused: None,
            retry_reason: None,
        }
    }

    /// What `permit` would give, where that takes no waiting.
    pub fn permit_at_once(&mut self) -> Option<Permit> {
        let is_simple = self.context.policy.polite && self.context.session.is_none();
        let permit = is_simple.then(|| self.context.host.budget.acquire_at_once(self.options.limits))??;
        self.options.max_queue = u32::MAX;
        Some(permit)
    }

    /// False if `may_send` has to be asked.
    pub fn may_send_at_once(&self, permit: &mut Permit) -> bool {
        self.stats.waited.is_zero() && permit.clear() == Clearance::Go
    }

    pub async fn permit(&mut self) -> Result<Permit, Failure> {
        if !self.context.policy.polite {
            return Ok(Permit::default());
        }
        // A session waits for its own exit out here, where it takes up none of the host's window.
        if let Some(end) = self.failover.session_paused_until() {
            self.back_off(end - Instant::now()).await?;
        }
        let (context, options) = (self.context, self.options);
        // A request that has been let in keeps its place, however full the queue is when it retries.
        self.options.max_queue = u32::MAX;
        self.hold(context.host.budget.acquire(&options)).await?
    }

    /// The last look before writing. False if the request must queue again.
    pub async fn may_send(&mut self, permit: &mut Permit) -> Result<bool, Failure> {
        let is_good = self.hold(permit.is_still_good()).await?;
        if (self.context.has_hung_up)() { Err(hung_up()) } else { Ok(is_good) }
    }

    /// False if the time ran out instead.
    pub async fn back_off(&mut self, wait: Duration) -> Result<bool, Failure> {
        let (end, deadline) = (Instant::now() + wait, self.options.deadline);
        if wait.is_zero() || end > deadline && self.options.fail_fast {
            return Ok(wait.is_zero());
        }
        let began = Instant::now();
        self.context.wait_aside(self.fetcher, sleep_until(end.min(deadline))).await?;
        self.stats.waited += began.elapsed();
        Ok(end <= deadline)
    }

    pub fn count_attempt(&mut self) {
        self.stats.attempts += 1;
        if let Some(reason) = self.retry_reason.take() {
            self.context.host.stats.count(HostEvent::Retry(reason));
        }
    }

    /// For a response that is worth retrying, to a request that may be sent again.
    pub fn after_refusal(&mut self, signal: &Signal) -> Next {
        let is_throttle = signal.kind != Kind::Failed;
        self.retry_reason = Some(if is_throttle { RetryReason::Throttled } else { RetryReason::ServerError });
        match (signal.kind, signal.wait) {
            _ if !self.has_attempts_left() => Next::GiveUp,
            (Kind::Deferred, Some(wait)) => {
                Next::RetryAfter(scheduler::duration(wait).min(self.context.policy.max_pause))
            }
            // The host is paused, and the request waits that out in its old place.
            (_, Some(_)) => Next::RetryAfter(self.step_aside()),
            (Kind::Throttled, None) => Next::RetryAfter(self.backoff().max(self.step_aside())),
            (_, None) => self.retry_from_budget(),
        }
    }

    /// For a page that broke off on its way through an exit.
    pub fn may_fetch_again(&mut self, error: AttemptError) -> bool {
        self.retry_reason = Some(RetryReason::NoResponse(Reason::BadResponse));
        self.has_attempts_left() && self.fetcher.upstream.fail_over(&mut self.failover, error).is_ok()
    }

    pub fn after_failed_dial(&mut self, error: &AttemptError, permit: Permit) -> Next {
        record_error(error, &permit, &self.context.host.stats);
        if error.failure.reason == Reason::Blocked {
            permit.watch(BlockSignal::Challenge);
        }
        // `upstream` limits how often a dead end is tried, so the queue need not wait to be told of it.
        if matches!(error.retryability, Retryability::Permanent | Retryability::Refused) {
            permit.refund();
        }
        self.after_error(error, true)
    }

    /// For a request that was written to an exit, and failed there.
    pub fn after_exit_fault(&mut self, error: AttemptError, may_resend: bool) -> (Next, Failure) {
        let (failure, was_sent) = (error.failure.clone(), error.was_sent);
        // The exit's own answer cost the site nothing that we know of. A broken connection may have.
        self.stats.was_sent = was_sent;
        let is_attempt = was_sent && matches!(failure.reason, Reason::BadResponse | Reason::Timeout);
        match self.fetcher.upstream.fail_over(&mut self.failover, error) {
            Ok(()) => {
                if is_attempt {
                    self.count_attempt();
                    self.retry_reason = Some(RetryReason::NoResponse(Reason::UpstreamProxy));
                }
                let may_go_on = (may_resend || !was_sent) && self.stats.attempts < self.context.policy.max_attempts;
                if !may_go_on {
                    self.failover.leave_suspects();
                }
                (if may_go_on { Next::RetryAfter(Duration::ZERO) } else { Next::GiveUp }, failure)
            }
            Err(error) => {
                record_error(&error, &Permit::default(), &self.context.host.stats);
                (self.after_error(&error, may_resend), error.failure)
            }
        }
    }

    /// For an attempt that got no response.
    pub fn after_error(&mut self, error: &AttemptError, may_resend: bool) -> Next {
        let reason = error.failure.reason;
        self.stats.was_sent = error.was_sent;
        if !error.is_free() {
            self.count_attempt();
            self.retry_reason = Some(RetryReason::NoResponse(reason));
            tracing::debug!(site = %self.context.origin, reason = reason.as_str(), "attempt failed: {}", error.failure);
        }
        match error.retryability {
            _ if error.was_sent && !may_resend => Next::GiveUp,
            // Reusing the connection was our choice, so this retry is owed even where time is up or none are made.
            Retryability::Stale if self.stats.attempts < self.context.policy.max_attempts => {
                Next::RetryAfter(Duration::ZERO)
            }
            _ if !self.has_attempts_left() => Next::GiveUp,
            Retryability::Permanent | Retryability::Stale => Next::GiveUp,
            Retryability::Transient => self.retry_from_budget(),
            Retryability::Refused
                if self.first_refused.get_or_insert_with(Instant::now).elapsed() >= REFUSAL_PATIENCE =>
            {
                Next::GiveUp
            }
            Retryability::Refused => Next::RetryAfter(self.backoff().min(LONGEST_REFUSAL_BACKOFF)),
        }
    }

    fn has_attempts_left(&self) -> bool {
        self.context.policy.polite
            && self.stats.attempts < self.context.policy.max_attempts
            && Instant::now() < self.options.deadline
    }

    fn retry_from_budget(&self) -> Next {
        if self.context.host.budget.spend_retry() {
            Next::RetryAfter(self.backoff().max(self.step_aside()))
        } else {
            Next::GiveUp
        }
    }

    /// The first request out of each pause tests the site. In a long lock-out, one must not spend all its attempts so.
    fn step_aside(&self) -> Duration {
        let is_worn = self.stats.attempts >= self.context.policy.max_attempts.div_ceil(2);
        let budget = &self.context.host.budget;
        if is_worn && budget.status().queued > 0 {
            budget.wait_for_a_turn() + STEP_ASIDE + self.backoff()
        } else {
            Duration::ZERO
        }
    }

    fn backoff(&self) -> Duration {
        scheduler::duration(backoff(self.stats.attempts, &mut rand::rng()))
    }

    pub fn conclude(&self) -> FetchStats {
        FetchStats { waited: self.stats.waited + self.failover.waited, ..self.stats }
    }

    async fn hold<T>(&mut self, wait: impl Future<Output = T>) -> Result<T, Failure> {
        let began = Instant::now();
        let outcome = self.context.hold(self.fetcher, wait).await;
        self.stats.waited += began.elapsed();
        outcome
    }
}
