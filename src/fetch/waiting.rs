//! A request's waits, which end early if its client hangs up.

use std::pin::{Pin, pin};
use std::time::Duration;

use futures_util::future::poll_immediate;
use http::HeaderValue;
use scopeguard::ScopeGuard;
use tokio::time::{Instant, sleep_until, timeout};

use super::{Fetcher, RequestContext};
use crate::error::{Failure, Reason};
use crate::history::{HeldBy, Subject, WaitSource};
use crate::politeness::{Constraint, PauseCause};

/// The server cannot see a hang-up behind bytes that it has not read, so a waiting request checks
/// this often.
const HANG_UP_CHECK: Duration = Duration::from_secs(1);

impl RequestContext {
    /// Waits outside the host's queue. The wait shows in the metrics as a queued request, and a
    /// drain ends it.
    pub async fn wait_outside_queue<T>(
        &self,
        fetcher: &Fetcher,
        cause: HeldBy,
        future: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        let _waiting = self.host.stats.wait_outside_queue();
        let future = pin!(fetcher.scheduler.draining.run_until_cancelled(future));
        self.wait(fetcher, Some(cause), &mut Duration::default(), future)
            .await?
            .ok_or_else(Failure::shutting_down)
    }

    /// Awaits `future` unless the client hangs up first, and adds any time that this takes to
    /// `waited`. A wait in a queue has no `cause` here, because the queue records its own.
    pub(super) async fn wait<T>(
        &self,
        fetcher: &Fetcher,
        cause: Option<HeldBy>,
        waited: &mut Duration,
        mut future: Pin<&mut impl Future<Output = T>>,
    ) -> Result<T, Failure> {
        if let Some(output) = poll_immediate(&mut future).await {
            return Ok(output);
        }
        let began = Instant::now();
        let _timer = cause.map(|cause| self.recorder().begin(WaitSource::Known(cause)));
        // The server may notice the hang-up first, and drop this future.
        let on_hang_up = scopeguard::guard((), |()| {
            if self.subject() != Subject::Own {
                fetcher
                    .timeout_warning
                    .note(&self.origin.host, self.waited + began.elapsed());
            }
        });
        let output = loop {
            match Box::pin(timeout(HANG_UP_CHECK, &mut future)).await {
                Ok(output) => break Some(output),
                Err(_) if (self.has_hung_up)() => break None,
                Err(_) => {}
            }
        };
        *waited += began.elapsed();
        output
            .inspect(|_| ScopeGuard::into_inner(on_hang_up))
            .ok_or_else(hung_up)
    }
}

pub fn hung_up() -> Failure {
    Failure::new(
        Reason::BadRequest,
        "The client closed its connection; keep it open until the answer comes.",
    )
}

/// Holds a request until `end`, outside its host's queue, so that other URLs go on. Fails if
/// `max_wait` is too short.
pub async fn hold_for_url(
    fetcher: &Fetcher,
    context: &RequestContext,
    end: Instant,
    waited: &mut Duration,
) -> Result<(), Failure> {
    let began = Instant::now();
    let fits = end <= context.deadline;
    if fits || !context.policy.fail_fast {
        let cause = HeldBy::Budget(Constraint::Paused(PauseCause::RetryAfter));
        context
            .wait_outside_queue(fetcher, cause, sleep_until(end.min(context.deadline)))
            .await?;
        *waited += began.elapsed();
    }
    if fits {
        return Ok(());
    }
    let left = (end - Instant::now()).max(context.forecast().wait);
    let message = format!(
        "This URL is not to be asked for another {:.0} s; try again then.",
        left.as_secs_f64().ceil()
    );
    Err(Failure::new(Reason::Paused, message).retry_after(left))
}

/// Whole seconds, rounded up so that a client who obeys is never early, and never zero, which would
/// make it spin.
pub fn retry_after_value(wait: Duration) -> HeaderValue {
    (wait.as_secs_f64().ceil() as u64).max(1).into()
}
