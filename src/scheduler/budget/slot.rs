//! Most hosts of a broad crawl have nothing to remember between visits, and need no limiter meanwhile.

use parking_lot::{MappedMutexGuard, MutexGuard};

use super::{Budget, State};
use crate::politeness::Limits;

pub(super) enum BudgetSlot {
    Awake(Box<State>),
    Dormant(Box<Limits>),
}

impl Budget {
    /// Wakes the budget if it is dormant, and shares it if another daemon has come.
    pub(in crate::scheduler) fn lock(&self) -> MappedMutexGuard<'_, State> {
        MutexGuard::map(self.slot.lock(), |slot| {
            if let BudgetSlot::Dormant(limits) = slot {
                let state = State::new(&self.key, **limits, &self.environment, &self.sinks, self.clock.now());
                *slot = BudgetSlot::Awake(Box::new(state));
            }
            match slot {
                BudgetSlot::Awake(state) => {
                    if let Some(fleet) = self.sinks.shared_fleet().filter(|_| state.election.is_none()) {
                        self.begin_sharing(fleet, state);
                    }
                    &mut **state
                }
                BudgetSlot::Dormant(_) => unreachable!("it has just been woken"),
            }
        })
    }

    /// False if the limiter knows something that must not be lost.
    pub(in crate::scheduler) fn make_dormant(&self) -> bool {
        let is_dormant = self.make_limiter_dormant();
        if is_dormant {
            self.make_layout_dormant();
        }
        is_dormant
    }

    fn make_limiter_dormant(&self) -> bool {
        let slot = &mut *self.slot.lock();
        if let BudgetSlot::Awake(state) = slot {
            let now = self.clock.now();
            // With Redis, a budget's shares must outlast an outage, so it stays awake.
            let is_needed_by_fleet =
                (state.election.as_ref().zip(self.sinks.fleet.as_ref())).is_some_and(|(election, fleet)| {
                    !fleet.is_local || !election.has_nothing_to_keep(fleet.members().me, now)
                });
            if state.has_timer || state.is_closed || is_needed_by_fleet || !state.limiter.has_nothing_to_keep(now) {
                return false;
            }
            *slot = BudgetSlot::Dormant(Box::new(state.limiter.limits()));
        }
        true
    }
}
