//! Where a budget's changes are sent: to the state directory, and to the fleet if there is one.

use std::sync::Arc;

use crate::fleet::Fleet;
use crate::state::record::Record;
use crate::state::store::StateStore;

#[derive(Default)]
pub struct StateSinks {
    pub store: Arc<StateStore>,
    pub fleet: Option<Arc<Fleet>>,
}

impl StateSinks {
    pub(super) fn note(&self, name: &str, record: Record) {
        self.store.note(name, record);
        self.fleet.iter().for_each(|fleet| fleet.publish(name, record));
    }
}
