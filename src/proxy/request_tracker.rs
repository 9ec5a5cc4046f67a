//! Counts requests, and those of them that are unanswered.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use crate::fetch::Counted;

#[derive(Default)]
pub struct RequestTracker {
    requests: AtomicU64,
    unanswered: Arc<AtomicU32>,
}

impl RequestTracker {
    /// Gives a guard that counts the request as unanswered, unless `most` requests are already.
    pub fn begin_request(&self, most: u32) -> Option<Counted> {
        self.requests.fetch_add(1, Ordering::Relaxed);
        let others = self.unanswered.fetch_add(1, Ordering::Relaxed);
        let counted = scopeguard::guard(self.unanswered.clone(), |count| {
            _ = count.fetch_sub(1, Ordering::Relaxed)
        });
        (others < most).then(|| Arc::new(counted) as Counted)
    }

    pub fn requests(&self) -> u64 {
        self.requests.load(Ordering::Relaxed)
    }
}
