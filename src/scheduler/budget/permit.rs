//! The right to make one attempt, in every budget that the request draws on.

use std::sync::Arc;

use smallvec::SmallVec;
use tokio::time::sleep_until;

use super::{AcquireOptions, Budget};
use crate::error::Failure;
use crate::politeness::{BlockSignal, Cause, Clearance, Limits, PermitState, RetryAdvice, Target};
use crate::signal::{Kind, Signal};

/// A budget, and the limits that a request's rules set for it.
#[derive(Clone)]
pub struct BudgetRef {
    pub budget: Arc<Budget>,
    pub limits: Limits,
}

/// Counts against each budget's window until it is dropped. The default one, for a host that is not paced, is empty.
#[derive(Default)]
pub struct Permit(SmallVec<[(Arc<Budget>, PermitState); 1]>);

impl Permit {
    /// `budgets` come narrowest first. All requests keep to that order, so none waits for another in a circle.
    pub async fn acquire(budgets: &[BudgetRef], options: &AcquireOptions) -> Result<Self, Failure> {
        // If a later budget refuses, or the client leaves, the earlier budgets get their turns back.
        let mut permit = scopeguard::guard(Self::default(), Self::refund);
        for BudgetRef { budget, limits } in budgets {
            let state = budget.acquire(*limits, options).await?;
            permit.0.push((budget.clone(), state));
        }
        Ok(scopeguard::ScopeGuard::into_inner(permit))
    }

    pub fn set_target(&mut self, target: Option<Target>) {
        self.0.iter_mut().for_each(|(_, state)| state.target = target);
    }

    /// What the narrowest budget advises for a request that has just failed in this way.
    pub fn retry_advice(&self, kind: Kind) -> RetryAdvice {
        let Some((budget, state)) = self.0.first().filter(|_| kind != Kind::Served) else { return RetryAdvice::None };
        budget.read(|limiter, now| limiter.retry_advice(state, kind, now))
    }

    /// Waits until the request may be written. False if a budget was paused meanwhile, and it must queue again.
    pub async fn wait_to_write(&mut self) -> bool {
        loop {
            match commit_write(&mut self.0) {
                Clearance::AskAgainAt(moment) => Box::pin(sleep_until(self.0[0].0.clock.instant_of(moment))).await,
                clearance => return clearance == Clearance::Go,
            }
        }
    }

    /// A refusal teaches only the narrowest budget, but its wait pauses all of them.
    pub fn report(&self, signal: &Signal, block_signal: Option<BlockSignal>) {
        for (index, (budget, state)) in self.0.iter().enumerate() {
            budget.update(|limiter, now| {
                if index == 0 || signal.kind == Kind::Served {
                    limiter.report(state, signal, now, &mut rand::rng());
                } else if let Some(wait) = signal.wait.filter(|_| signal.kind != Kind::Deferred) {
                    limiter.impose_pause(Cause::RetryAfter, wait, now);
                }
                block_signal.into_iter().for_each(|seen| limiter.watch(state, seen, now));
            });
        }
    }

    pub fn watch(&self, block_signal: BlockSignal) {
        for (budget, state) in &self.0 {
            budget.update(|limiter, now| limiter.watch(state, block_signal, now));
        }
    }

    pub fn report_tunnel(&self) {
        for (budget, state) in &self.0 {
            budget.update(|limiter, now| {
                limiter.report_tunnel(state, now);
                limiter.watch(state, BlockSignal::Served, now);
            });
        }
    }

    /// For an attempt that never touched the network: the next request need not wait for its gap.
    pub fn refund(mut self) {
        self.0.drain(..).for_each(|(budget, state)| budget.update(|limiter, _| limiter.refund(state)));
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.drain(..).for_each(|(budget, state)| budget.update(|limiter, _| limiter.release(state)));
    }
}

/// Records the write in every budget if all of them allow it, and otherwise in none. Each stays locked meanwhile.
fn commit_write(held: &mut [(Arc<Budget>, PermitState)]) -> Clearance {
    let Some(((budget, state), wider)) = held.split_first_mut() else { return Clearance::Go };
    let (locked, now) = (&mut *budget.lock(), budget.clock.now());
    let clearance = match locked.limiter.check_write(state, now) {
        Clearance::Go => commit_write(wider),
        not_yet => not_yet,
    };
    if clearance == Clearance::Go {
        locked.limiter.commit_write(state, now);
        // A write lets no other request go, so only a fleet needs to hear of it.
        if budget.sinks.fleet.is_some() {
            budget.dispatch(locked, now);
        }
    }
    clearance
}
