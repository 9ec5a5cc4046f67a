//! Keeps a minimum gap between events. Idle time earns no burst.

use crate::politeness::Seconds;

/// Timers fire up to a tick or two late. Making up that much, and no more, lets a host go faster
/// than one request a tick.
pub const TIMER_SLACK: Seconds = 0.002;

#[derive(Clone, Copy, Debug)]
pub struct Pacer {
    last: Seconds,
}

impl Default for Pacer {
    fn default() -> Self {
        Self {
            last: f64::NEG_INFINITY,
        }
    }
}

impl Pacer {
    /// The gap is given afresh each time, so that a change of rate applies to the very next event.
    pub fn due(&self, gap: Seconds) -> Seconds {
        self.last + gap
    }

    pub fn last(&self) -> Seconds {
        self.last
    }

    pub fn mark(&mut self, now: Seconds, gap: Seconds) {
        let late = now - self.due(gap);
        // Far later than any timer means a pause or an idle spell, which is not made up.
        self.last = if late > 10.0 * TIMER_SLACK {
            now
        } else {
            now - late.clamp(0.0, TIMER_SLACK)
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_with_ticks_of_a_millisecond(
        pacer: &mut Pacer,
        ticks: std::ops::Range<u32>,
        gap: Seconds,
    ) -> u32 {
        let mut count = 0;
        for now in ticks.map(|tick| f64::from(tick) / 1000.0) {
            while pacer.due(gap) <= now {
                pacer.mark(now, gap);
                count += 1;
            }
        }
        count
    }

    #[test]
    fn a_coarse_timer_still_reaches_thousands_a_second() {
        let count = count_with_ticks_of_a_millisecond(&mut Pacer::default(), 0..1000, 1.0 / 5000.0);
        assert!((4990..=5011).contains(&count), "{count}");
    }

    #[test]
    fn a_long_idle_earns_no_burst() {
        let mut pacer = Pacer::default();
        pacer.mark(0.0, 0.1);
        assert_eq!(
            count_with_ticks_of_a_millisecond(&mut pacer, 60_000..60_099, 0.1),
            1
        );
    }
}
