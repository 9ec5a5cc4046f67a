//! The right to one attempt on a host.

use std::sync::Arc;

use super::budget::Budget;
use crate::politeness::{Clearance, Sighting, Ticket};
use crate::signal::Signal;

/// Holds a place in the host's window until it is dropped. The default one, for a host that is not paced, holds nothing.
#[derive(Default)]
pub struct Permit(Option<(Arc<Budget>, Ticket)>);

impl Permit {
    pub(super) fn new(budget: Arc<Budget>, ticket: Ticket) -> Self {
        Self(Some((budget, ticket)))
    }

    /// Await this just before writing. False if the host was paused meanwhile, and the request must queue again.
    pub async fn is_still_good(&mut self) -> bool {
        let Some((budget, ticket)) = &mut self.0 else { return true };
        loop {
            match budget.update(|gate, now| gate.clear(ticket, now)) {
                Clearance::Go => return true,
                Clearance::Paused => return false,
                Clearance::AskAgainAt(moment) => tokio::time::sleep_until(budget.clock.instant_of(moment)).await,
            }
        }
    }

    pub fn report(&self, signal: &Signal) {
        if let Some((budget, ticket)) = &self.0 {
            budget.update(|gate, now| gate.report(ticket, signal, now, &mut rand::rng()));
        }
    }

    pub fn watch(&self, sighting: Sighting) {
        if let Some((budget, ticket)) = &self.0 {
            budget.update(|gate, now| gate.watch(ticket, sighting, now));
        }
    }

    pub fn report_tunnel(&self) {
        if let Some((budget, ticket)) = &self.0 {
            budget.update(|gate, now| {
                gate.report_tunnel(ticket, now);
                gate.watch(ticket, Sighting::Served, now);
            });
        }
    }

    /// For an attempt that never touched the network: the next request need not wait out its gap.
    pub fn refund(mut self) {
        if let Some((budget, ticket)) = self.0.take() {
            budget.update(|gate, _| gate.refund(ticket));
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some((budget, ticket)) = self.0.take() {
            budget.update(|gate, _| gate.release(ticket));
        }
    }
}
