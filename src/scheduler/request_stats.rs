//! The totals that one request adds to.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::timeline::Activity;
use super::{HostEvent, HostStats};
use crate::history::HeldBy;

/// It reads as its host's totals. What a summary shows is also written to its runs' shares of them.
#[derive(Clone)]
pub struct RequestStats {
    host: Arc<HostStats>,
    pub shares: Vec<Arc<HostStats>>,
}

impl From<Arc<HostStats>> for RequestStats {
    fn from(host: Arc<HostStats>) -> Self {
        Self {
            host,
            shares: Vec::new(),
        }
    }
}

impl Deref for RequestStats {
    type Target = Arc<HostStats>;

    fn deref(&self) -> &Arc<HostStats> {
        &self.host
    }
}

impl RequestStats {
    pub fn count(&self, event: HostEvent) {
        self.absorb(&[(event, 1)]);
    }

    pub fn absorb(&self, totals: &[(HostEvent, u64)]) {
        for stats in self.all() {
            stats.absorb(totals);
        }
    }

    /// A client has been told of a pause, a block or a gap that lasts this long.
    pub fn note_stop(&self, cause: HeldBy, seconds: f64) {
        self.note(Activity::Stopped(cause, seconds));
    }

    /// Counts the request as waiting outside its host's queue, until the result is dropped.
    pub fn wait_outside_queue(&self) -> impl Drop + '_ {
        for stats in self.all() {
            stats.waiting_outside_queue.fetch_add(1, Relaxed);
        }
        scopeguard::guard(self, |this| {
            for stats in this.all() {
                stats.waiting_outside_queue.fetch_sub(1, Relaxed);
            }
        })
    }

    pub(super) fn note(&self, activity: Activity<'_>) {
        for stats in self.all() {
            stats.note(activity);
        }
    }

    fn all(&self) -> impl Iterator<Item = &Arc<HostStats>> {
        std::iter::once(&self.host).chain(&self.shares)
    }
}
