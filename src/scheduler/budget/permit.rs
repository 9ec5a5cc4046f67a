//! The right to one attempt on a host.

use std::sync::Arc;

use super::Budget;
use crate::politeness::{Clearance, Sighting, Ticket};
use crate::signal::Signal;

/// Holds a place in the host's window until it is dropped. The default one, for a host that is not paced, holds nothing.
#[derive(Default)]
pub struct Permit(Option<(Arc<Budget>, Ticket)>);

impl Permit {
    pub(super) fn new(budget: Arc<Budget>, ticket: Ticket) -> Self {
        Self(Some((budget, ticket)))
    }

    /// The last look before writing.
    pub fn clear(&mut self) -> Clearance {
        self.0.as_mut().map_or(Clearance::Go, |(budget, ticket)| budget.clear(ticket))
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

    pub fn report(&self, signal: &Signal, sighting: Option<Sighting>) {
        if let Some((budget, ticket)) = &self.0 {
            budget.update(|gate, now| {
                gate.report(ticket, signal, now, &mut rand::rng());
                sighting.into_iter().for_each(|sighting| gate.watch(ticket, sighting, now));
            });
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
