//! The right to one attempt on a host.

use std::sync::Arc;

use super::Budget;
use crate::politeness::{BlockSignal, Clearance, PermitState};
use crate::signal::Signal;

/// Holds a place in the host's window until it is dropped. The default one, for a host that is not paced, holds nothing.
#[derive(Default)]
pub struct Permit(Option<(Arc<Budget>, PermitState)>);

impl Permit {
    pub(super) fn new(budget: Arc<Budget>, permit: PermitState) -> Self {
        Self(Some((budget, permit)))
    }

    /// The last look before writing.
    pub fn clear(&mut self) -> Clearance {
        self.0.as_mut().map_or(Clearance::Go, |(budget, permit)| budget.clear(permit))
    }

    /// Waits until the request may be written. False if the host was paused meanwhile, and it must queue again.
    pub async fn is_still_good(&mut self) -> bool {
        loop {
            match (self.clear(), &self.0) {
                (Clearance::AskAgainAt(moment), Some((budget, _))) => {
                    tokio::time::sleep_until(budget.clock.instant_of(moment)).await
                }
                (clearance, _) => return clearance == Clearance::Go,
            }
        }
    }

    pub fn report(&self, signal: &Signal, block_signal: Option<BlockSignal>) {
        if let Some((budget, permit)) = &self.0 {
            budget.update(|limiter, now| {
                limiter.report(permit, signal, now, &mut rand::rng());
                block_signal.into_iter().for_each(|block_signal| limiter.watch(permit, block_signal, now));
            });
        }
    }

    pub fn watch(&self, block_signal: BlockSignal) {
        if let Some((budget, permit)) = &self.0 {
            budget.update(|limiter, now| limiter.watch(permit, block_signal, now));
        }
    }

    pub fn report_tunnel(&self) {
        if let Some((budget, permit)) = &self.0 {
            budget.update(|limiter, now| {
                limiter.report_tunnel(permit, now);
                limiter.watch(permit, BlockSignal::Served, now);
            });
        }
    }

    /// For an attempt that never touched the network: the next request need not wait out its gap.
    pub fn refund(mut self) {
        if let Some((budget, permit)) = self.0.take() {
            budget.update(|limiter, _| limiter.refund(permit));
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some((budget, permit)) = self.0.take() {
            budget.update(|limiter, _| limiter.release(permit));
        }
    }
}
