//! Keeps the responses of a lane, all together, to a number of bytes a second.

use super::Lane;
use crate::politeness::Seconds;

/// A lane that has rested may take this much of its bandwidth at once, which also makes up for
/// late timers.
const BURST: Seconds = 0.1;

#[derive(Default)]
pub struct Bucket {
    paid_until: Seconds,
    /// Whether the last bytes had to wait.
    pub is_holding: bool,
}

impl Lane {
    /// When bytes that take `cost` at the lane's bandwidth may pass. Each caller waits behind the
    /// last, so responses take turns.
    pub fn pay_for_bytes(&mut self, cost: Seconds, now: Seconds) -> Seconds {
        let bucket = &mut self.bucket;
        bucket.paid_until = bucket.paid_until.max(now - BURST) + cost;
        bucket.is_holding = bucket.paid_until > now;
        bucket.paid_until
    }

    /// The fraction of a host's bandwidth that this instance may use.
    pub fn share_of_bandwidth(&self) -> f64 {
        let busy = self.leaders_view().map_or(1, |view| view.busy.max(1));
        self.share() / f64::from(busy)
    }
}
