//! Waits in one budget's queue for a permit.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot::{self, error::TryRecvError};
use tokio::time::{Instant, timeout_at};

use super::{Budget, Waiter};
use crate::error::Failure;
use crate::history::WaitSource;
use crate::politeness::{Limits, PermitState, QueuePosition, RobotsRole};
use crate::scheduler::{WaitRecorder, refusals};

/// In a fleet even a request that may go at once has to ask the leader, so `max_wait` is never less than this.
const ASKING_TIME: Duration = Duration::from_millis(300);

/// How one request waits for a permit.
#[derive(Clone, Copy)]
pub struct AcquireOptions<'a> {
    pub position: QueuePosition,
    pub role: RobotsRole,
    pub max_queue: u32,
    pub deadline: Instant,
    pub fail_fast: bool,
    pub recorder: Option<WaitRecorder<'a>>,
}

impl Budget {
    /// Waits for a permit. Dropping the future leaves the queue. `None` if the request was sent back. `host` is
    /// given for a sub-budget.
    pub(super) async fn acquire(
        self: &Arc<Self>,
        limits: Limits,
        options: &AcquireOptions<'_>,
        host: Option<&Self>,
    ) -> Result<Option<PermitState>, Failure> {
        let mut waiting = match self.join(Limits { role: options.role, ..limits }, options)? {
            Break(permit) => return Ok(Some(permit)),
            Continue(waiting) => waiting,
        };
        let outcome = match waiting.grant.try_recv() {
            Ok(outcome) => Some(outcome.map(Some)),
            Err(TryRecvError::Closed) => Some(Ok(None)),
            Err(TryRecvError::Empty) => match self.deadline(options) {
                deadline if deadline <= Instant::now() => None,
                deadline => {
                    let source = || WaitSource::queue(self.queue_log(), host.map(Self::queue_log));
                    let _timer = options.recorder.map(|recorder| recorder.begin(source()));
                    Box::pin(timeout_at(deadline, &mut waiting.grant)).await.ok().map(|sent| sent.ok().transpose())
                }
            },
        };
        waiting.is_settled = outcome.is_some();
        drop(waiting);
        outcome.unwrap_or_else(|| Err(self.refusal(options.position)))
    }

    fn deadline(&self, options: &AcquireOptions) -> Instant {
        let must_ask = self.read(|limiter, _| limiter.remote.is_some()) && self.expected_wait().is_zero();
        if must_ask { options.deadline.max(Instant::now() + ASKING_TIME) } else { options.deadline }
    }

    fn join(
        self: &Arc<Self>,
        limits: Limits,
        options: &AcquireOptions,
    ) -> Result<ControlFlow<PermitState, Waiting<'_>>, Failure> {
        let (state, now) = (&mut *self.lock(), self.clock.now());
        let limiter = &mut state.limiter;
        let name = self.key.as_str();
        if state.is_closed {
            return Err(Failure::shutting_down());
        }
        if let Some(permit) = limiter.bypass_queue(limits, now, &mut state.random) {
            return Ok(Break(permit));
        }
        if limiter.queue.len() >= options.max_queue as usize {
            return Err(refusals::queue_full(name, limiter, now));
        }
        if let Some(failure) = refusals::blocked(name, limiter, now).filter(|_| limits.cooldown.is_some()) {
            return Err(failure);
        }
        let fail_fast_at =
            if options.fail_fast { self.clock.reading_at(options.deadline).max(now) } else { f64::INFINITY };
        if options.fail_fast
            && now + limiter.expected_wait(limiter.queue.ahead_of(options.position), now) > fail_fast_at
        {
            return Err(refusals::no_permit(name, limiter, options.position, now));
        }
        let (sender, grant) = oneshot::channel();
        limiter.enqueue(options.position, Waiter { grant: sender, fail_fast_at }, limits, now);
        self.dispatch(state, now);
        Ok(Continue(Waiting { budget: self, position: options.position, grant, is_settled: false }))
    }
}

/// Takes its request out of the queue when it is dropped.
struct Waiting<'a> {
    budget: &'a Arc<Budget>,
    position: QueuePosition,
    grant: oneshot::Receiver<Result<PermitState, Failure>>,
    is_settled: bool,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if self.is_settled {
            return;
        }
        // Permits are sent under the lock, so the request is either still queued or holds its permit.
        self.budget.update(|limiter, _| {
            if limiter.queue.remove(self.position).is_none()
                && let Ok(Ok(permit)) = self.grant.try_recv()
            {
                limiter.release(permit);
            }
        });
    }
}
