//! Waits in one budget's queue for a permit.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::hurry::{Hurry, TimeLimit};
use super::{Budget, State, Waiter};
use crate::error::Failure;
use crate::history::{QueueWait, WaitSource};
use crate::politeness::{Haste, HostRequest, PermitState, QueuePosition, RobotsRole};
use crate::scheduler::wait_timer::WaitRecorder;

/// In a fleet even a request that may go at once has to ask the leader, so `max_wait` is never less
/// than this.
const ASKING_TIME: Duration = Duration::from_millis(300);

/// How one request waits for a permit.
#[derive(Clone, Copy)]
pub struct AcquireOptions<'a> {
    pub position: QueuePosition,
    pub role: RobotsRole,
    pub max_queue: u32,
    pub deadline: Instant,
    pub time_limit: TimeLimit,
    pub fail_fast: bool,
    pub recorder: Option<WaitRecorder<'a>>,
}

impl Budget {
    /// Waits for a permit. Dropping the future leaves the queue.
    pub(super) async fn acquire(
        self: &Arc<Self>,
        request: &HostRequest,
        options: &AcquireOptions<'_>,
    ) -> Result<PermitState, Failure> {
        let mut waiting = match self.join(request, options)? {
            Break(permit) => return Ok(permit),
            Continue(waiting) => waiting,
        };
        let mut outcome = waiting.grant.try_recv().ok();
        if outcome.is_none() && Instant::now() < waiting.deadline {
            let recording = options.recorder.zip(waiting.wait.clone());
            let _timer = recording.map(|(recorder, wait)| recorder.begin(WaitSource::Queue(wait)));
            outcome = Box::pin(waiting.wait(request, options.time_limit)).await;
        }
        waiting.is_settled = outcome.is_some();
        drop(waiting);
        outcome.unwrap_or_else(|| {
            let forecast = self
                .read(|host, now| host.forecast(request, Some(options.position.as_newest()), now));
            Err(self.named(forecast).refusal())
        })
    }

    fn join(
        self: &Arc<Self>,
        request: &HostRequest,
        options: &AcquireOptions,
    ) -> Result<ControlFlow<PermitState, Waiting<'_>>, Failure> {
        let state = &mut *self.lock();
        let now = self.now();
        if state.is_closed {
            return Err(Failure::shutting_down());
        }
        self.open_paths(state, &request.paths, now);
        let State { host, random, .. } = state;
        if let Some(permit) = host.admit_at_once(request, now, random) {
            return Ok(Break(permit));
        }
        let next_turn = host.next_turn(request, now);
        if host.queued_with(request) >= options.max_queue as usize {
            return Err(self.named(next_turn).queue_full());
        }
        let (sender, grant) = oneshot::channel();
        let wait = options.recorder.map(|_| Arc::<QueueWait>::default());
        let waiter = Waiter {
            grant: sender,
            deadline: self.context.clock.reading_at(options.deadline).max(now),
            fail_fast: options.fail_fast,
            wait: wait.clone(),
        };
        let is_stopped = next_turn
            .stop
            .as_ref()
            .is_some_and(|stop| waiter.cannot_outlast(stop, now));
        let is_too_far_back = options.fail_fast
            && now + host.forecast(request, Some(options.position), now).wait > waiter.deadline;
        if is_stopped || is_too_far_back {
            return Err(self
                .named(host.forecast(request, Some(options.position.as_newest()), now))
                .refusal());
        }
        let must_ask = host.following.is_some() && next_turn.wait == 0.0;
        let deadline = if must_ask {
            options.deadline.max(Instant::now() + ASKING_TIME)
        } else {
            options.deadline
        };
        let queue = host.enqueue(options.position, waiter, request.clone(), now);
        if let Some(wait) = &wait {
            wait.follow(state.queue_logs.of(queue));
        }
        self.dispatch(state, now);
        Ok(Continue(Waiting {
            budget: self,
            position: options.position,
            grant,
            deadline,
            wait,
            is_settled: false,
        }))
    }
}

/// Takes its request out of the queue when it is dropped.
struct Waiting<'a> {
    budget: &'a Arc<Budget>,
    position: QueuePosition,
    grant: oneshot::Receiver<Result<PermitState, Failure>>,
    deadline: Instant,
    wait: Option<Arc<QueueWait>>,
    is_settled: bool,
}

impl Waiting<'_> {
    /// `None` if the deadline came first.
    async fn wait(
        &mut self,
        request: &HostRequest,
        limit: TimeLimit,
    ) -> Option<Result<PermitState, Failure>> {
        let mut hurry = Hurry {
            budget: self.budget,
            request,
            position: self.position,
            wait: self.wait.clone(),
            limit,
            deadline: self.deadline,
            haste: Haste::None,
            is_scout: false,
        };
        let joined_at = Instant::now();
        loop {
            let next_look = Instant::now() + hurry.look_after(joined_at.elapsed());
            let until = next_look.min(self.deadline);
            match timeout_at(until, &mut self.grant).await {
                Ok(outcome) => return outcome.ok(),
                Err(_) if until == self.deadline => return None,
                Err(_) => hurry.look(),
            }
        }
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if self.is_settled {
            return;
        }
        // Permits are sent under the lock, so the request is either still queued or holds its
        // permit.
        self.budget.update(|host, _| {
            if host.queues.remove(self.position).is_none()
                && let Ok(Ok(permit)) = self.grant.try_recv()
            {
                host.release(permit);
            }
        });
    }
}
