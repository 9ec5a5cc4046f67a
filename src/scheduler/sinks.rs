//! Where a budget's changes are sent: to the state directory, and to the fleet if there is one.

use std::sync::Arc;

use crate::fleet::Fleet;
use crate::state::record::Record;
use crate::state::secret::HashSecret;
use crate::state::store::StateStore;

#[derive(Default)]
pub struct StateSinks {
    pub store: Arc<StateStore>,
    pub fleet: Option<Arc<Fleet>>,
}

impl StateSinks {
    pub(super) fn note(&self, name: &str, record: Record) {
        self.store.note(name, record.clone());
        self.fleet.iter().for_each(|fleet| fleet.publish(name, record.clone()));
    }

    /// What credentials are hashed with, alike in all that will read the names.
    pub(super) fn secret(&self) -> HashSecret {
        self.fleet.as_ref().map_or(self.store.secret, |fleet| fleet.secret())
    }
}
