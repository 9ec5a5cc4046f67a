//! What an attempt does about declared quotas: it waits while one is spent, and is counted.

use std::pin::pin;
use std::sync::Arc;

use tokio::sync::MutexGuard;
use tokio::time::{Instant, timeout_at};

use super::attempt_loop::AttemptLoop;
use crate::error::{Failure, Reason};
use crate::history::HeldBy;
use crate::politeness::RobotsRole;
use crate::scheduler::{DeclaredQuota, duration};

impl<'a> AttemptLoop<'a> {
    /// The proxy's own request for robots.txt takes nothing of them.
    fn quotas(&self) -> &'a [Arc<DeclaredQuota>] {
        if self.tries.is_polite && self.context.role != RobotsRole::Robots {
            &self.context.host.budgets.quotas
        } else {
            &[]
        }
    }

    pub(super) fn has_a_spent_quota(&self) -> bool {
        self.quotas().iter().any(|quota| quota.is_spent())
    }

    pub(super) fn must_wait_for_quotas(&self) -> bool {
        self.quotas().iter().any(|quota| quota.must_be_waited_for())
    }

    /// As in any pause, a request is held until its deadline unless it has `fail_fast`.
    pub(super) async fn wait_for_quotas(&mut self) -> Result<(), Failure> {
        let Self {
            fetcher, context, ..
        } = *self;
        let deadline = self.options.deadline;
        if self.options.fail_fast && Instant::now() + context.forecast().wait > deadline {
            return Err(self.refusal());
        }
        let max_queue = std::mem::replace(&mut self.options.max_queue, u32::MAX) as usize;
        if self
            .quotas()
            .iter()
            .any(|quota| quota.status().waiting >= max_queue)
        {
            return Err(context.forecast().queue_full());
        }
        let scheduler = &fetcher.scheduler;
        let quotas = &scheduler.sinks.quotas;
        let waiting = timeout_at(
            deadline,
            quotas.wait_for(self.quotas(), self.options.position),
        );
        let waiting = pin!(scheduler.draining.run_until_cancelled(waiting));
        let cause = Some(HeldBy::SPENT_QUOTA);
        context
            .wait(fetcher, cause, &mut self.stats.waited, waiting)
            .await?
            .ok_or_else(Failure::shutting_down)?
            .map_err(|_| self.refusal())
    }

    /// Keep it from before `may_send` until after `take_from_quotas`.
    pub(super) async fn turn_to_be_counted(&self) -> Option<MutexGuard<'a, ()>> {
        Some(Box::pin(self.quotas().first()?.counter.lock()).await)
    }

    /// Call last before the write. False if the request must wait after all.
    pub(super) async fn take_from_quotas(&self) -> bool {
        let quotas = self.quotas();
        if quotas.is_empty() {
            return true;
        }
        let taking = self.fetcher.scheduler.sinks.quotas.take(quotas);
        // A pause may begin while the request is counted.
        !self.has_a_spent_quota()
            && Box::pin(taking).await
            && !self.context.host.budgets.is_host_paused()
    }

    fn refusal(&self) -> Failure {
        let statuses = self.quotas().iter().map(|quota| (quota, quota.status()));
        let longest =
            statuses.max_by_key(|(_, status)| (status.spent_for().map(duration), status.waiting));
        let Some((quota, status)) = longest else {
            return self.context.forecast().refusal();
        };
        let name = &quota.name;
        let wait = self.context.forecast().wait;
        let message = match status.trouble {
            Some(trouble) => format!("Nothing is sent under {name}, since {trouble}."),
            None => format!(
                "{name} is spent; try again in {:.0} s.",
                wait.as_secs_f64().ceil().max(1.0)
            ),
        };
        Failure::new(Reason::Paused, message).retry_after(wait)
    }
}
