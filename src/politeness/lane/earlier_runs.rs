//! The gap that a lane owes to a request which another daemon sent.

use super::Lane;
use crate::politeness::Seconds;

impl Lane {
    /// The gap that the settings or the site have asked for. That of slow start is only this
    /// daemon's caution, and is owed to no other's request.
    pub(in crate::politeness) fn lasting_gap(&self) -> Seconds {
        let limits = self.configured();
        let rate = match limits.adaptive {
            true => self.learned().and_then(|learned| learned.rate),
            false => Some(limits.start_rate),
        };
        1.0 / rate.map_or(limits.max_rate, |rate| {
            rate.max(self.rate()).min(limits.max_rate)
        })
    }

    pub(in crate::politeness) fn recall_send(&mut self, moment: Seconds) {
        self.gaps.sent_elsewhere = self.gaps.sent_elsewhere.max(moment);
    }

    pub(in crate::politeness) fn sent_elsewhere(&self) -> Seconds {
        self.gaps.sent_elsewhere
    }

    /// When a request may follow the last one that another daemon sent.
    pub(super) fn due_after_others(&self) -> Seconds {
        if self.sent_elsewhere() > self.last_admission() {
            self.sent_elsewhere() + self.lasting_gap()
        } else {
            f64::NEG_INFINITY
        }
    }

    pub fn last_write(&self) -> Seconds {
        self.gaps.last_write()
    }
}
