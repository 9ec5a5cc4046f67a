//! The monotonic clock that limiters run on, so that a jump of the wall clock changes no wait.

use std::time::Duration;

use tokio::time::Instant;

use crate::politeness::Seconds;

#[derive(Clone, Copy)]
pub struct Clock {
    origin: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self {
            origin: Instant::now(),
        }
    }

    pub fn now(self) -> Seconds {
        self.reading_at(Instant::now())
    }

    pub fn reading_at(self, instant: Instant) -> Seconds {
        instant.saturating_duration_since(self.origin).as_secs_f64()
    }

    /// Rounded up, so that a timer never fires just short of its moment.
    pub fn instant_of(self, moment: Seconds) -> Instant {
        self.origin + duration(moment) + Duration::from_micros(1)
    }
}

/// Beyond any wait that settings allow, and far from overflow.
const A_CENTURY: Seconds = 100.0 * 365.0 * 86_400.0;

pub fn duration(seconds: Seconds) -> Duration {
    Duration::try_from_secs_f64(seconds.min(A_CENTURY)).unwrap_or_default()
}
