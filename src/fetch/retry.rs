//! One request's course through its attempts: waiting for permits, backing off, and knowing when to stop.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::attempt::record_setback;
use super::context::hung_up;
use super::{Effort, Fetcher, Job};
use crate::error::{Failure, Outlook, Reason, Setback};
use crate::net::origin::Scheme;
use crate::politeness::{Clearance, Limits, Sighting, backoff};
use crate::scheduler::{self, Event, Permit, RetryReason, Terms};
use crate::signal::{Kind, Signal};
use crate::upstream::{Errand, Patience, Route};

/// How long a refused connection is retried: a restart fits in it, and a dead site is soon reported.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(3);
const LONGEST_REFUSAL_BACKOFF: Duration = Duration::from_secs(1);
const STEP_ASIDE: Duration = Duration::from_millis(100);

pub struct Course<'a> {
    pub fetcher: &'a Fetcher,
    pub job: &'a Job,
    pub effort: Effort,
    pub errand: Errand,
    terms: Terms,
    first_refused: Option<Instant>,
    /// Why the next attempt would be a retry.
    retry_reason: Option<RetryReason>,
}

/// What comes after an attempt that did not succeed.
pub enum Next {
    RetryAfter(Duration),
    GiveUp,
}

impl<'a> Course<'a> {
    pub fn begin(fetcher: &'a Fetcher, job: &'a Job, is_raw: bool) -> Self {
        let terms = Terms {
            place: job.place,
            limits: Limits { role: job.role, ..job.policy.limits() },
            max_queue: job.policy.max_queue,
            deadline: job.deadline,
            fail_fast: job.policy.fail_fast,
        };
        let offers_http2 = job.policy.http2 && job.origin.scheme == Scheme::Https && !is_raw;
        let route = Route {
            origin: job.origin.clone(),
            server_name: job.server_name.clone(),
            passage: None,
            is_raw,
            offers_http2,
        };
        let patience = Patience {
            deadline: terms.deadline,
            fail_fast: terms.fail_fast,
            draining: job.pool.as_ref().map(|_| fetcher.scheduler.draining.clone()),
        };
        let errand = Errand::new(route, job.pool.clone(), job.session.clone(), patience);
        Self {
            fetcher,
            job,
            effort: Effort { waited: job.waited, ..Effort::default() },
            errand,
            terms,
            first_refused: None,
            retry_reason: None,
        }
    }

    /// What `permit` would give, where that takes no waiting.
    pub fn permit_at_once(&mut self) -> Option<Permit> {
        let is_simple = self.job.policy.polite && self.job.session.is_none();
        let permit = is_simple.then(|| self.job.host.budget.acquire_at_once(self.terms.limits))??;
        self.terms.max_queue = u32::MAX;
        Some(permit)
    }

    /// False if `may_send` has to be asked.
    pub fn may_send_at_once(&self, permit: &mut Permit) -> bool {
        self.effort.waited.is_zero() && permit.clear() == Clearance::Go
    }

    pub async fn permit(&mut self) -> Result<Permit, Failure> {
        if !self.job.policy.polite {
            return Ok(Permit::default());
        }
        // A session waits for its own exit out here, where it takes up none of the host's window.
        if let Some(end) = self.errand.session_paused_until() {
            self.back_off(end - Instant::now()).await?;
        }
        let (job, terms) = (self.job, self.terms);
        // A request that has been let in keeps its place, however full the queue is when it retries.
        self.terms.max_queue = u32::MAX;
        self.hold(job.host.budget.acquire(&terms)).await?
    }

    /// The last look before writing. False if the request must queue again.
    pub async fn may_send(&mut self, permit: &mut Permit) -> Result<bool, Failure> {
        let is_good = self.hold(permit.is_still_good()).await?;
        if (self.job.has_hung_up)() { Err(hung_up()) } else { Ok(is_good) }
    }

    /// False if the time ran out instead.
    pub async fn back_off(&mut self, wait: Duration) -> Result<bool, Failure> {
        let (end, deadline) = (Instant::now() + wait, self.terms.deadline);
        if wait.is_zero() || end > deadline && self.terms.fail_fast {
            return Ok(wait.is_zero());
        }
        let began = Instant::now();
        self.job.wait_aside(self.fetcher, sleep_until(end.min(deadline))).await?;
        self.effort.waited += began.elapsed();
        Ok(end <= deadline)
    }

    pub fn count_attempt(&mut self) {
        self.effort.attempts += 1;
        if let Some(reason) = self.retry_reason.take() {
            self.job.host.tally.count(Event::Retry(reason));
        }
    }

    /// For a response that is worth retrying, to a request that may be sent again.
    pub fn after_refusal(&mut self, signal: &Signal) -> Next {
        let is_throttle = signal.kind != Kind::Failed;
        self.retry_reason = Some(if is_throttle { RetryReason::Throttled } else { RetryReason::ServerError });
        match (signal.kind, signal.wait) {
            _ if !self.has_attempts_left() => Next::GiveUp,
            (Kind::Deferred, Some(wait)) => Next::RetryAfter(scheduler::duration(wait).min(self.job.policy.max_pause)),
            // The host is paused, and the request waits that out in its old place.
            (_, Some(_)) => Next::RetryAfter(self.step_aside()),
            (Kind::Throttled, None) => Next::RetryAfter(self.backoff().max(self.step_aside())),
            (_, None) => self.retry_from_budget(),
        }
    }

    /// For a page that broke off on its way through an exit.
    pub fn may_fetch_again(&mut self, setback: Setback) -> bool {
        self.retry_reason = Some(RetryReason::NoResponse(Reason::BadResponse));
        self.has_attempts_left() && self.fetcher.upstream.fail_over(&mut self.errand, setback).is_ok()
    }

    pub fn after_failed_dial(&mut self, setback: &Setback, permit: Permit) -> Next {
        record_setback(setback, &permit, &self.job.host.tally);
        if setback.failure.reason == Reason::Blocked {
            permit.watch(Sighting::Challenge);
        }
        // `upstream` limits how often a dead end is tried, so the queue need not wait to be told of it.
        if matches!(setback.outlook, Outlook::Hopeless | Outlook::Refused) {
            permit.refund();
        }
        self.after_setback(setback, true)
    }

    /// For a request that was written to an exit, and failed there.
    pub fn after_exit_fault(&mut self, setback: Setback, may_resend: bool) -> (Next, Failure) {
        let (failure, was_sent) = (setback.failure.clone(), setback.was_sent);
        // The exit's own answer cost the site nothing that we know of. A broken connection may have.
        self.effort.was_sent = was_sent;
        let is_attempt = was_sent && matches!(failure.reason, Reason::BadResponse | Reason::Timeout);
        match self.fetcher.upstream.fail_over(&mut self.errand, setback) {
            Ok(()) => {
                if is_attempt {
                    self.count_attempt();
                    self.retry_reason = Some(RetryReason::NoResponse(Reason::UpstreamProxy));
                }
                let may_go_on = (may_resend || !was_sent) && self.effort.attempts < self.job.policy.max_attempts;
                if !may_go_on {
                    self.errand.leave_suspects();
                }
                (if may_go_on { Next::RetryAfter(Duration::ZERO) } else { Next::GiveUp }, failure)
            }
            Err(setback) => {
                record_setback(&setback, &Permit::default(), &self.job.host.tally);
                (self.after_setback(&setback, may_resend), setback.failure)
            }
        }
    }

    /// For an attempt that got no response.
    pub fn after_setback(&mut self, setback: &Setback, may_resend: bool) -> Next {
        let reason = setback.failure.reason;
        self.effort.was_sent = setback.was_sent;
        if !setback.is_free() {
            self.count_attempt();
            self.retry_reason = Some(RetryReason::NoResponse(reason));
            tracing::debug!(site = %self.job.origin, reason = reason.as_str(), "attempt failed: {}", setback.failure);
        }
        match setback.outlook {
            _ if setback.was_sent && !may_resend => Next::GiveUp,
            // Reusing the connection was our choice, so this retry is owed even where time is up or none are made.
            Outlook::Stale if self.effort.attempts < self.job.policy.max_attempts => Next::RetryAfter(Duration::ZERO),
            _ if !self.has_attempts_left() => Next::GiveUp,
            Outlook::Hopeless | Outlook::Stale => Next::GiveUp,
            Outlook::Passing => self.retry_from_budget(),
            Outlook::Refused if self.first_refused.get_or_insert_with(Instant::now).elapsed() >= REFUSAL_PATIENCE => {
                Next::GiveUp
            }
            Outlook::Refused => Next::RetryAfter(self.backoff().min(LONGEST_REFUSAL_BACKOFF)),
        }
    }

    fn has_attempts_left(&self) -> bool {
        self.job.policy.polite
            && self.effort.attempts < self.job.policy.max_attempts
            && Instant::now() < self.terms.deadline
    }

    fn retry_from_budget(&self) -> Next {
        if self.job.host.budget.spend_retry() {
            Next::RetryAfter(self.backoff().max(self.step_aside()))
        } else {
            Next::GiveUp
        }
    }

    /// The first request out of each pause tests the site. In a long lock-out, one must not spend all its attempts so.
    fn step_aside(&self) -> Duration {
        let is_worn = self.effort.attempts >= self.job.policy.max_attempts.div_ceil(2);
        let budget = &self.job.host.budget;
        if is_worn && budget.status().queued > 0 {
            budget.wait_for_a_turn() + STEP_ASIDE + self.backoff()
        } else {
            Duration::ZERO
        }
    }

    fn backoff(&self) -> Duration {
        scheduler::duration(backoff(self.effort.attempts, &mut rand::rng()))
    }

    pub fn conclude(&self) -> Effort {
        Effort { waited: self.effort.waited + self.errand.waited, ..self.effort }
    }

    async fn hold<T>(&mut self, wait: impl Future<Output = T>) -> Result<T, Failure> {
        let began = Instant::now();
        let outcome = self.job.hold(self.fetcher, wait).await;
        self.effort.waited += began.elapsed();
        outcome
    }
}
