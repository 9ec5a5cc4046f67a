//! Where a budget's changes are sent: to the state directory, and to the fleet if there is one.

use std::path::Path;
use std::sync::Arc;

use super::paused_paths::PausedPaths;
use super::quotas::{QuotaBook, Quotas};
use crate::fleet::Fleet;
use crate::state::record::Record;
use crate::state::store::StateStore;
use crate::util::secret::HashSecret;

#[derive(Default)]
pub struct StateSinks {
    pub store: Arc<StateStore>,
    pub fleet: Option<Arc<Fleet>>,
    pub(super) paused_paths: PausedPaths,
    pub quotas: Quotas,
}

impl StateSinks {
    pub fn new(store: Arc<StateStore>, fleet: Option<Arc<Fleet>>) -> Self {
        let paused_paths = PausedPaths::default();
        for (name, record) in store.stops() {
            paused_paths.note(&name, &record);
        }
        Self {
            store,
            fleet,
            paused_paths,
            quotas: Quotas::default(),
        }
    }

    pub fn with_quotas_in(self, state_dir: &Path) -> Self {
        let book = QuotaBook::new(state_dir.into(), self.store.secret, self.fleet.as_ref());
        Self {
            quotas: Quotas::new(book),
            ..self
        }
    }

    /// Tells no other daemon. Returns the parts of `record` that were kept.
    pub(super) fn keep(&self, name: &str, record: Record) -> Record {
        let kept = self.store.note(name, record);
        self.paused_paths.note(name, &kept);
        kept
    }

    pub(super) fn note(&self, name: &str, record: Record) {
        self.keep(name, record.clone());
        self.shared_fleet()
            .inspect(|fleet| fleet.publish(name, record));
    }

    /// The fleet, unless this daemon is alone on its state directory.
    pub fn shared_fleet(&self) -> Option<&Arc<Fleet>> {
        self.fleet.as_ref().filter(|fleet| fleet.is_shared())
    }

    /// What credentials are hashed with, alike in all that will read the names.
    pub fn secret(&self) -> HashSecret {
        self.fleet
            .as_ref()
            .map_or(self.store.secret, |fleet| fleet.secret())
    }
}
