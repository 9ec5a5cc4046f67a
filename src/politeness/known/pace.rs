//! Keeps to a limit that the site publishes with a window, but with no count of what is left.

use super::count::{LONG_GRANT, SMALL_JOB};
use crate::politeness::Seconds;
use crate::signal::RateLimit;

/// Requests do not arrive as evenly as they leave, so each gap is this much longer than the limit
/// needs.
const MARGIN: f64 = 1.03;
/// Pages of one host may name different limits. The strictest holds until no page has named it for
/// this long.
const MEMORY: Seconds = 60.0;

#[derive(Clone, Debug, Default)]
pub struct PublishedPace {
    short: Option<Gap>,
    long: Option<Gap>,
    /// Requests up to this number need not keep the long window's gap, and when that is granted
    /// again.
    up_front: Option<(u64, Seconds)>,
}

#[derive(Clone, Copy, Debug)]
struct Gap {
    seconds: Seconds,
    named_at: Seconds,
}

impl PublishedPace {
    /// For the response to request `number`.
    pub fn update(
        &mut self,
        number: u64,
        limits: &[RateLimit],
        is_page: bool,
        longest: Seconds,
        now: Seconds,
    ) {
        if is_page {
            self.short.take_if(|gap| now > gap.named_at + MEMORY);
            self.long.take_if(|gap| now > gap.named_at + MEMORY);
        }
        for limit in limits.iter().filter(|limit| limit.is_sound()) {
            let is_long = limit.window >= LONG_GRANT;
            // A small job need not crawl under a long window, so half of its limit is not spread.
            let up_front = if is_long {
                (limit.requests / 2.0).min(SMALL_JOB).floor()
            } else {
                0.0
            };
            let spread = RateLimit {
                requests: limit.requests - up_front,
                ..*limit
            };
            let seconds = (spread.gap() * MARGIN).min(longest);
            let known = if is_long {
                &mut self.long
            } else {
                &mut self.short
            };
            if known.is_none_or(|known| seconds >= known.seconds) {
                *known = Some(Gap {
                    seconds,
                    named_at: now,
                });
            }
            if is_long && self.up_front.is_none_or(|(_, renewal)| now >= renewal) {
                self.up_front = Some((number.saturating_add(up_front as u64), now + limit.window));
            }
        }
    }

    /// The least gap before request number `next`.
    pub fn gap(&self, next: u64) -> Seconds {
        let long = self
            .long
            .filter(|_| self.up_front.is_none_or(|(last, _)| next >= last));
        self.short
            .into_iter()
            .chain(long)
            .map(|gap| gap.seconds)
            .fold(0.0, f64::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn naming(limits: &[(f64, f64)]) -> Vec<RateLimit> {
        limits
            .iter()
            .map(|&(requests, window)| RateLimit { requests, window })
            .collect()
    }

    #[test]
    fn the_strictest_recent_limit_holds() {
        let mut pace = PublishedPace::default();
        let mut gap_after = |limits: &[_], now| {
            pace.update(1, &naming(limits), true, 1e5, now);
            pace.gap(2)
        };
        assert_eq!(gap_after(&[(1.0, 1.0)], 0.0), MARGIN);
        assert_eq!(gap_after(&[(4.0, 1.0)], 30.0), MARGIN);
        assert_eq!(gap_after(&[(4.0, 1.0)], 61.0), MARGIN / 4.0);
        assert_eq!(gap_after(&[], 122.0), 0.0);
    }

    #[test]
    fn a_small_job_keeps_only_to_the_short_window() {
        let mut pace = PublishedPace::default();
        for number in 1..50 {
            pace.update(
                number,
                &naming(&[(1000.0, 3600.0), (2.0, 1.0)]),
                true,
                1e5,
                number as f64,
            );
        }
        assert_eq!(
            [100, 101].map(|next| pace.gap(next)),
            [MARGIN / 2.0, MARGIN * 4.0]
        );
    }
}
