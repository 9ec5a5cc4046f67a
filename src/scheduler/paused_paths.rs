//! The path rules whose budgets are paused. Such a pause holds for a run that lacks the rule, and
//! after the rule has been edited.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::RwLock;

use crate::politeness::{LaneId, Seconds};
use crate::settings::{BudgetKey, Paths};
use crate::state::record::Record;

/// It is bounded by the store, whose records it lists.
#[derive(Default)]
pub struct PausedPaths {
    /// By the name of the host's budget.
    hosts: RwLock<HashMap<String, Vec<PausedPath>>>,
    /// Spares requests the lock.
    has_any: AtomicBool,
}

struct PausedPath {
    lane: LaneId,
    paths: Paths,
    /// In Unix time.
    until: Seconds,
}

impl PausedPaths {
    /// `name` may be that of any budget or lane.
    pub fn note(&self, name: &str, record: &Record) {
        let Some(pause) = record.pause else { return };
        let key = BudgetKey::named(name);
        let (host, Some(lane)) = key.split() else {
            return;
        };
        let Some(patterns) = lane.strip_prefix("path:") else {
            return;
        };
        let lane = LaneId::Path(lane.into());
        let mut hosts = self.hosts.write();
        let paused = hosts.entry(host.into()).or_default();
        match paused.iter_mut().find(|known| known.lane == lane) {
            Some(known) => known.until = known.until.max(pause.until),
            None => paused.push(PausedPath {
                lane,
                paths: Paths::of_text(patterns),
                until: pause.until,
            }),
        }
        self.has_any.store(true, Relaxed);
    }

    /// The paused lanes of the budget `host` that a request for `path` falls in.
    pub fn lanes(&self, host: &str, path: &str, unix_now: impl Fn() -> Seconds) -> Vec<LaneId> {
        if !self.has_any.load(Relaxed) {
            return Vec::new();
        }
        let hosts = self.hosts.read();
        let paused = hosts.get(host).into_iter().flatten();
        paused
            .filter(|paused| unix_now() < paused.until && paused.paths.matches(path))
            .map(|paused| paused.lane.clone())
            .collect()
    }

    pub fn sweep(&self, unix_now: Seconds) {
        let mut hosts = self.hosts.write();
        hosts.retain(|_, paused| {
            paused.retain(|paused| unix_now < paused.until);
            !paused.is_empty()
        });
        self.has_any.store(!hosts.is_empty(), Relaxed);
    }
}
