//! Most hosts of a broad crawl have nothing to remember between visits, and need no gate meanwhile.

use parking_lot::{MappedMutexGuard, MutexGuard};

use super::{Budget, State};
use crate::politeness::Limits;

pub(super) enum Slot {
    Awake(Box<State>),
    Dormant(Box<Limits>),
}

impl Budget {
    /// Wakes the budget if it is dormant.
    pub(super) fn lock(&self) -> MappedMutexGuard<'_, State> {
        MutexGuard::map(self.slot.lock(), |slot| {
            if let Slot::Dormant(limits) = slot {
                *slot = Slot::Awake(Box::new(State::new(&self.key, **limits, &self.outside, self.clock.now())));
            }
            match slot {
                Slot::Awake(state) => &mut **state,
                Slot::Dormant(_) => unreachable!("it has just been woken"),
            }
        })
    }

    /// False if the gate knows something that must not be lost.
    pub(in crate::scheduler) fn doze(&self) -> bool {
        let slot = &mut *self.slot.lock();
        if let Slot::Awake(state) = slot {
            if state.has_timer || state.is_closed || !state.gate.has_nothing_to_keep(self.clock.now()) {
                return false;
            }
            *slot = Slot::Dormant(Box::new(state.gate.limits()));
        }
        true
    }
}
