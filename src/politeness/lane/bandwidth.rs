//! Keeps the responses of a lane, all together, to a number of bytes a second.

use super::{Lane, Lanes};
use crate::politeness::Seconds;

/// A lane that has rested may take this much of its bandwidth at once, which also makes up for
/// late timers.
const BURST: Seconds = 0.1;

/// A lane counts as reading for this long after its last bytes.
const LINGER: Seconds = 0.5;

#[derive(smart_default::SmartDefault)]
pub struct Bucket {
    #[default(f64::NEG_INFINITY)]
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

impl Lanes {
    /// Whether bytes are passing under any `max_bandwidth`, which a fleet must then divide.
    pub fn use_bandwidth(&self, now: Seconds) -> bool {
        self.iter()
            .any(|(_, lane)| now < lane.bucket.paid_until + LINGER)
    }
}
