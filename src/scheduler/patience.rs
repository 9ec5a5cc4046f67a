//! What is known of how long each scraper waits for an answer. No request states its timeout, and
//! the share must not outlast it.

use std::num::NonZeroUsize;
use std::time::Duration;

use lru::LruCache;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use smart_default::SmartDefault;
use tokio::time::Instant;

use crate::politeness::QueuePosition;

/// Any scraper is taken to wait this long, until it hangs up sooner.
const LEAST_PATIENCE: Duration = Duration::from_secs(12);
/// A hang-up may be noticed this late.
const UNCERTAINTY: Duration = Duration::from_millis(1500);
/// A request that is left sooner has been cancelled.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(900);
/// One hang-up may have been a cancel, so it is believed for only this long. Each that a later
/// request repeats is believed so many times longer.
const BELIEVED_FOR: Duration = Duration::from_secs(60);
const CONFIRMED: u32 = 30;
/// After this long with nothing waiting, the next request may be from a less patient program.
const NEW_CRAWL_AFTER: Duration = Duration::from_secs(10);
const MAX_SCRAPERS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
const FORGOTTEN_AFTER: Duration = Duration::from_secs(600);

/// Whose request it is, and when it came.
#[derive(Clone, Copy)]
pub struct Asker {
    /// A hash of the client's address and run.
    pub scraper: u64,
    pub began: Instant,
}

impl Asker {
    pub(super) fn left(self, of: Duration) -> Duration {
        of.saturating_sub(self.began.elapsed())
    }
}

/// How long a scraper waits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Limit {
    AtLeast(Duration),
    Timeout(Duration),
    /// A timeout that is due to be tested.
    Doubted(Duration),
}

#[derive(SmartDefault)]
pub struct Scrapers(
    #[default(Mutex::new(LruCache::sparse(MAX_SCRAPERS)))] Mutex<LruCache<u64, Patience>>,
);

#[derive(SmartDefault)]
struct Patience {
    /// The longest that it has been seen to wait.
    borne: Duration,
    last_hang_up: Option<HangUp>,
    /// The one request that may wait for longer than that, and when it came.
    scout: Option<(QueuePosition, Instant)>,
    #[default(Instant::now())]
    seen_at: Instant,
}

#[derive(Clone, Copy)]
struct HangUp {
    at: Instant,
    /// `None` if the scraper was stopped.
    timeout: Option<Duration>,
    believed_for: Duration,
}

impl HangUp {
    fn limit(self) -> Option<Limit> {
        let is_believed = self.at.elapsed() < self.believed_for;
        let kind = if is_believed {
            Limit::Timeout
        } else {
            Limit::Doubted
        };
        self.timeout.map(kind)
    }
}

impl Scrapers {
    fn patience(&self, asker: Asker) -> MappedMutexGuard<'_, Patience> {
        MutexGuard::map(self.0.lock(), |known| {
            let patience = known.get_or_insert_mut(asker.scraper, Patience::default);
            if patience.seen_at.elapsed() > FORGOTTEN_AFTER {
                *patience = Patience::default();
            }
            if patience.seen_at.elapsed() > NEW_CRAWL_AFTER {
                patience.borne = Duration::ZERO;
            }
            patience.seen_at = Instant::now();
            patience
        })
    }

    /// For a request that is still waiting.
    pub(super) fn note_waiting(&self, asker: Asker) -> Limit {
        let mut patience = self.patience(asker);
        let waited = asker.began.elapsed();
        patience.borne = patience.borne.max(waited);
        // An earlier request may be from a more patient program at the same address.
        patience.last_hang_up.take_if(|last| {
            let is_outlasted = |timeout| waited > timeout + UNCERTAINTY;
            asker.began > last.at && last.timeout.is_some_and(is_outlasted)
        });
        let limit = patience.last_hang_up.and_then(HangUp::limit);
        limit.unwrap_or(Limit::AtLeast(patience.borne.max(LEAST_PATIENCE)))
    }

    /// For a request that its client left unanswered, after the proxy had `held` it.
    pub fn note_hang_up(&self, asker: Asker, held: Duration) {
        let at = Instant::now();
        let waited = at - asker.began;
        // A read timeout that a silent site ran out says nothing of how long a hold may be.
        if waited < SHORTEST_TIMEOUT || held < waited / 4 {
            return;
        }
        let mut patience = self.patience(asker);
        let new = HangUp {
            at,
            timeout: Some(waited),
            believed_for: BELIEVED_FOR,
        };
        let is_alike = |other: Duration| other.abs_diff(waited) < UNCERTAINTY;
        patience.last_hang_up = Some(match patience.last_hang_up {
            Some(last) if last.timeout.is_some_and(is_alike) => {
                let is_repeated = asker.began > last.at;
                let factor = if is_repeated { CONFIRMED } else { 1 };
                HangUp {
                    believed_for: last.believed_for.saturating_mul(factor),
                    ..new
                }
            }
            // A timeout ends each request at one age. A scraper that is stopped ends them all at once.
            Some(last) if at - last.at < UNCERTAINTY => {
                patience.borne = Duration::ZERO;
                HangUp {
                    timeout: None,
                    ..last
                }
            }
            _ => new,
        });
    }

    /// Whether this request is the one to find out if its scraper waits longer still. The oldest
    /// shows the most.
    pub(super) fn may_scout(&self, asker: Asker, position: QueuePosition) -> bool {
        let mut patience = self.patience(asker);
        let is_first = |(scout, began)| scout == position || asker.began < began;
        let may_scout = patience.scout.is_none_or(is_first);
        if may_scout {
            patience.scout = Some((position, asker.began));
        }
        may_scout
    }

    pub(super) fn end_scouting(&self, asker: Asker, position: QueuePosition) {
        let mut patience = self.patience(asker);
        patience.scout.take_if(|(scout, _)| *scout == position);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::Limit::{AtLeast, Doubted, Timeout};
    use super::*;

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    fn aged(age: u64) -> Asker {
        Asker {
            scraper: 1,
            began: Instant::now() - seconds(age),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_timeout_is_told_from_a_stopped_scraper_and_from_a_slow_site() {
        advance(seconds(100)).await;
        for (ages, percent_held, limit) in [
            (&[5][..], 100, Timeout(seconds(5))),
            (&[30, 30, 30], 90, Timeout(seconds(30))),
            (&[30, 20, 4], 100, AtLeast(LEAST_PATIENCE)),
            (&[4, 20, 20], 100, AtLeast(LEAST_PATIENCE)),
            (&[5], 20, AtLeast(seconds(40))),
            (&[1], 100, Timeout(seconds(1))),
            (&[0], 100, AtLeast(seconds(40))),
        ] {
            let scrapers = Scrapers::default();
            scrapers.note_waiting(aged(40));
            for &age in ages {
                scrapers.note_hang_up(aged(age), seconds(age) * percent_held / 100);
            }
            assert_eq!(scrapers.note_waiting(aged(0)), limit, "{ages:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_timeout_is_one_scrapers_and_is_forgotten_after_a_rest() {
        advance(seconds(100)).await;
        let scrapers = Scrapers::default();
        scrapers.note_hang_up(aged(5), seconds(5));
        let other = Asker {
            scraper: 2,
            ..aged(0)
        };
        assert_eq!(scrapers.note_waiting(other), AtLeast(LEAST_PATIENCE));
        assert_eq!(scrapers.note_waiting(aged(0)), Timeout(seconds(5)));
        advance(FORGOTTEN_AFTER * 2).await;
        assert_eq!(scrapers.note_waiting(aged(0)), AtLeast(LEAST_PATIENCE));
    }

    #[tokio::test(start_paused = true)]
    async fn one_hang_up_is_soon_doubted_and_one_that_is_repeated_is_not() {
        advance(seconds(100)).await;
        let scrapers = Scrapers::default();
        for limit in [Doubted(seconds(5)), Timeout(seconds(5))] {
            // These end together, and so count as one.
            scrapers.note_hang_up(aged(5), seconds(5));
            scrapers.note_hang_up(aged(5), seconds(5));
            advance(BELIEVED_FOR * 2).await;
            assert_eq!(scrapers.note_waiting(aged(0)), limit);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_crawl_does_not_inherit_the_patience_of_the_one_before() {
        advance(seconds(100)).await;
        let scrapers = Scrapers::default();
        assert_eq!(scrapers.note_waiting(aged(40)), AtLeast(seconds(40)));
        advance(NEW_CRAWL_AFTER * 2).await;
        assert_eq!(scrapers.note_waiting(aged(0)), AtLeast(LEAST_PATIENCE));
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_later_request_shows_that_a_hang_up_was_no_timeout() {
        advance(seconds(100)).await;
        let scrapers = Scrapers::default();
        scrapers.note_hang_up(aged(3), seconds(3));
        advance(seconds(20)).await;
        assert_eq!(scrapers.note_waiting(aged(24)), Timeout(seconds(3)));
        assert_eq!(scrapers.note_waiting(aged(19)), AtLeast(seconds(24)));
    }

    #[tokio::test(start_paused = true)]
    async fn one_request_scouts_at_a_time_and_the_oldest_first() {
        advance(seconds(100)).await;
        let scrapers = Scrapers::default();
        let [old, young] = [1, 2].map(|arrival| QueuePosition::new(0, 0, arrival));
        assert!(scrapers.may_scout(aged(0), young) && scrapers.may_scout(aged(5), old));
        scrapers.end_scouting(aged(0), young);
        assert!(!scrapers.may_scout(aged(0), young) && scrapers.may_scout(aged(5), old));
        scrapers.end_scouting(aged(5), old);
        assert!(scrapers.may_scout(aged(0), young));
    }
}
