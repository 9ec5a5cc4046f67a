//! When a page arrived. That may be before the machine started, which on Windows no `Instant` can
//! name.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    seen_at: Instant,
    age_then: Duration,
}

impl Arrival {
    pub fn at(moment: Instant) -> Self {
        Self {
            seen_at: moment,
            age_then: Duration::ZERO,
        }
    }

    pub fn ago(age: Duration) -> Self {
        Self {
            seen_at: Instant::now(),
            age_then: age,
        }
    }

    /// `None` is before every instant, and compares so.
    pub fn instant(self) -> Option<Instant> {
        self.seen_at.checked_sub(self.age_then)
    }

    pub fn age(self, now: Instant) -> Duration {
        (self.age_then + (now - self.seen_at)).saturating_sub(self.seen_at - now)
    }

    pub fn elapsed(self) -> Duration {
        self.age(Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_page_that_is_older_than_the_clock_keeps_its_age() {
        let age = Duration::from_secs(u64::MAX / 4 * 3);
        let received = Arrival::ago(age);
        tokio::time::advance(Duration::from_secs(5)).await;
        assert_eq!(received.instant(), None);
        assert_eq!(received.elapsed(), age + Duration::from_secs(5));
    }
}
