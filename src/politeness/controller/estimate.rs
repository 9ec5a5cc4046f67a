//! Estimates a site's rate limit from its refusals. No one formula fits every limiter, so the
//! estimate lies between a lower and an upper bound.
//!
//! The lower is the throughput from the end of one pause to the end of the next, which is exact for
//! a fixed window. The upper is the rate at which this run became as dense as the first burst,
//! which is exact for a sliding window. The estimate moves up when it holds, and down, ever faster,
//! when it is refused.
//!
//! A first long pause may be a stray, so the refused rate is soon retested. One as long as the last
//! is a penalty, and the rate stays further under the upper bound. One whose length varies is the
//! wait for a window's end, and the rate goes towards the throughput, which spreads the quota.

use super::send_history::RecentSends;
use super::window::TRIAL_PAGES;
use crate::politeness::Seconds;

/// The share taken off the rate before a first refusal. It is large because slow start overshoots.
const FIRST_CUT: f64 = 0.2;
/// The share taken off the upper bound after a long pause, when a second refusal would cost much.
const COSTLY_CUT: f64 = 0.1;
/// The largest share taken off the upper bound, because a long pause makes the lower bound far too
/// low.
const DEEPEST_CUT: f64 = 0.7;
/// Seconds. An empty token bucket soon has a token again, so a longer pause means a window or a
/// penalty.
pub const LONG_PAUSE: Seconds = 2.0;
/// Where the estimate starts between its bounds, from 0 to 1. The upper bound is usually the nearer
/// one.
const FIRST_POSITION: f64 = 0.7;
/// The share of the best throughput that is remembered at each refusal, so that a lower limit is
/// accepted in the end.
const BEST_KEPT: f64 = 0.95;
/// A rate or a count is far below another that is this many times as large. Errors of measurement
/// are smaller.
const FAR_BELOW: f64 = 1.2;
/// Pages. A refusal after fewer shows that the rate was far too high, so the estimate moves towards
/// its lower bound.
const AMPLE_PAGES: f64 = 25.0;
/// Seconds. A limit that rests on one long wait is retested over this time, which is all that a
/// stray wait then costs.
pub const RETEST: Seconds = 18.0;

/// The time from the end of one pause, through a refusal, to the end of the next pause.
#[derive(Clone, Debug)]
pub struct Cycle {
    pub served: f64,
    pub seconds: Seconds,
    /// The requests that the site refused before it served again.
    pub refusals: f64,
    /// The part of `seconds` that came after the refused request.
    pub pause: Seconds,
    /// Whether the pause is a rest of our own choosing, which says nothing of the site's window.
    pub is_lockout: bool,
    pub refused_rate: f64,
    /// The requests before the refused one, back to the last long pause.
    pub sends: RecentSends,
}

impl Cycle {
    /// This equals the limit for a fixed window, and for a bucket that never overflowed. Otherwise
    /// it is lower.
    fn throughput(&self) -> f64 {
        self.served / self.seconds
    }
}

#[derive(Clone, Copy, Debug)]
pub struct RateEstimate {
    pub rate: f64,
    pub at_most: f64,
    /// The seconds of crawling that a refusal loses.
    pub loss: Seconds,
    /// The requests that are refused each time the limit is met. Without a named wait there are
    /// several.
    pub refusals: f64,
    /// Whether the limit may well be much higher: the one refusal may be a stray, or the site
    /// served more before.
    pub is_tentative: bool,
    /// Whether it rests on one long wait, which may have had nothing to do with our load.
    pub may_be_stray: bool,
}

impl RateEstimate {
    /// An estimate that comes from no refusal.
    pub fn given(rate: f64, at_most: f64, loss: Seconds) -> Self {
        Self {
            rate,
            at_most,
            loss,
            refusals: 1.0,
            is_tentative: false,
            may_be_stray: false,
        }
    }
}

#[derive(Clone, Debug)]
pub struct RateEstimator {
    /// The requests before the first refusal. They were the densest, so they show what the site
    /// takes in a burst.
    first_sends: RecentSends,
    latest: Cycle,
    is_first_cycle: bool,
    /// The last long pause before the latest cycle.
    earlier_long_pause: Option<Seconds>,
    /// Whether the site refused again after a long pause in the latest cycle, as it does until a
    /// real window ends.
    has_insisted: bool,
    /// Whether the limit was known before this estimator began.
    is_recalled: bool,
    best_throughput: f64,
    /// Where the estimate lies between its bounds, from 0 to 1. It is found by bisection.
    position: f64,
    /// Estimates in a row that were refused.
    misses: u32,
}

impl RateEstimator {
    pub fn new(first: Cycle, is_recalled: bool) -> Self {
        Self {
            first_sends: first.sends.clone(),
            latest: first,
            is_first_cycle: true,
            earlier_long_pause: None,
            has_insisted: false,
            is_recalled,
            best_throughput: 0.0,
            position: FIRST_POSITION,
            misses: 0,
        }
    }

    /// `was_probing` says whether the rate had climbed above the last estimate before it was
    /// refused.
    pub fn add(&mut self, cycle: Cycle, was_probing: bool) {
        let has_held = was_probing && cycle.served >= AMPLE_PAGES;
        self.misses = if has_held {
            0
        } else {
            self.misses.saturating_add(1)
        };
        // The first estimate did not use the position, so its outcome does not move it.
        if !self.is_first_cycle {
            self.position = self.position.midpoint(if has_held { 1.0 } else { 0.0 });
        }
        // The throughput of a short cycle is too much a matter of luck to count as the best.
        let throughput = if cycle.served >= TRIAL_PAGES {
            cycle.throughput()
        } else {
            0.0
        };
        self.best_throughput = (self.best_throughput * BEST_KEPT).max(throughput);
        if self.latest.pause > LONG_PAUSE {
            self.earlier_long_pause = Some(self.latest.pause);
        }
        self.latest = cycle;
        self.is_first_cycle = false;
        self.has_insisted = false;
    }

    /// The site was still refusing when the pause ended.
    pub fn extend_pause(&mut self, by: Seconds) {
        self.has_insisted = self.latest.pause > LONG_PAUSE;
        self.latest.pause += by;
        self.latest.seconds += by;
        self.latest.refusals += 1.0;
    }

    /// Puts the site's insistence down to an outage, so that the estimate is retested as after a
    /// stray wait.
    pub fn allow_for_outage(&mut self) {
        self.has_insisted = false;
    }

    /// The pause was lengthened to a rest of our own choosing.
    pub fn note_lockout(&mut self) {
        self.latest.is_lockout = true;
    }

    pub fn is_first_cycle(&self) -> bool {
        self.is_first_cycle
    }

    /// Whether the site has lately kept up a much higher rate than this one.
    pub fn has_served_far_more_than(&self, rate: f64) -> bool {
        self.best_throughput > rate * FAR_BELOW
    }

    pub fn estimate(&self) -> RateEstimate {
        let Cycle {
            served,
            refused_rate,
            pause,
            refusals,
            ..
        } = self.latest;
        let may_be_stray = pause > LONG_PAUSE
            && self.earlier_long_pause.is_none()
            && !self.has_insisted
            && !self.is_recalled;
        let (rate, at_most) = if self.is_first_cycle || may_be_stray && served >= TRIAL_PAGES {
            (self.first_guess(may_be_stray), refused_rate)
        } else {
            self.between_bounds()
        };
        let rate = rate.min(refused_rate);
        let is_tentative = self.is_first_cycle || self.has_served_far_more_than(rate);
        RateEstimate {
            rate,
            at_most,
            loss: pause,
            refusals,
            is_tentative,
            may_be_stray,
        }
    }

    /// The pause hints at the length of the site's window.
    fn first_guess(&self, may_be_stray: bool) -> f64 {
        let Cycle {
            ref sends, pause, ..
        } = self.latest;
        let window = if may_be_stray {
            pause.min(RETEST)
        } else {
            pause.max(LONG_PAUSE)
        };
        (sends.count_within(window) / window * (1.0 - FIRST_CUT)).max(self.latest.throughput())
    }

    /// Returns the estimate and its upper bound.
    fn between_bounds(&self) -> (f64, f64) {
        let Cycle {
            served,
            refused_rate,
            ref sends,
            pause,
            ..
        } = self.latest;
        let at_least = self.latest.throughput();
        // A window that the first burst filled is full again where this run is as dense. For a
        // bucket it is high.
        let matched = sends
            .rate_where_as_dense_as(&self.first_sends)
            .unwrap_or(refused_rate);
        let at_most = matched.min(refused_rate).max(at_least);
        let cut = if pause <= LONG_PAUSE {
            (1.0 - self.position * (served / AMPLE_PAGES).min(1.0)) * (1.0 - at_least / at_most)
        } else if self.is_penalty() {
            COSTLY_CUT * f64::from(self.misses).exp2()
        } else {
            // The pause lasted to the end of a window, so the throughput is the limit.
            1.0
        };
        (
            (at_most * (1.0 - cut.min(DEEPEST_CUT))).max(at_least),
            at_most,
        )
    }

    /// A penalty is the same each time, where the wait for a window's end depends on how early its
    /// quota was spent.
    fn is_penalty(&self) -> bool {
        let pause = self.latest.pause;
        let is_alike = |earlier: Seconds| (earlier - pause).abs() <= LONG_PAUSE;
        self.latest.is_lockout || self.earlier_long_pause.is_none_or(is_alike)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `served` pages at a steady `rate`, then a refusal.
    fn cycle(served: u32, rate: f64, pause: Seconds) -> Cycle {
        let sends = RecentSends::evenly(served, rate);
        let served = f64::from(served);
        Cycle {
            served,
            seconds: served / rate + pause,
            refusals: 1.0,
            is_lockout: false,
            pause,
            refused_rate: rate,
            sends,
        }
    }

    fn after_a_burst() -> RateEstimator {
        RateEstimator::new(cycle(20, 40.0, 1.0), false)
    }

    #[test]
    fn a_first_refusal_gives_a_tentative_estimate_that_is_lower_after_a_longer_pause() {
        let short = after_a_burst().estimate();
        let long = RateEstimator::new(cycle(20, 40.0, 10.0), false).estimate();
        assert!(
            short.is_tentative && (13.0..20.0).contains(&short.rate),
            "{short:?}"
        );
        assert!(
            long.is_tentative && (1.9..2.0).contains(&long.rate),
            "{long:?}"
        );
    }

    #[test]
    fn a_later_estimate_lies_between_the_throughput_and_the_refused_rate() {
        let mut estimator = after_a_burst();
        estimator.add(cycle(90, 10.0, 1.0), true);
        let estimate = estimator.estimate();
        assert!(
            !estimate.is_tentative && 9.0 < estimate.rate && estimate.rate < 10.0,
            "{estimate:?}"
        );
    }

    #[test]
    fn estimates_that_are_refused_in_a_row_are_cut_ever_deeper_but_never_to_nothing() {
        for pause in [1.0, 30.0] {
            let mut estimator = after_a_burst();
            let mut miss = || {
                estimator.add(cycle(5, 10.0, pause), false);
                estimator.estimate().rate
            };
            let rates: Vec<f64> = (0..2000).map(|_| miss()).collect();
            assert!(
                rates[0] > rates[1] && rates[1] > rates[2] && rates[1999] > 2.9,
                "{:?}",
                &rates[..3]
            );
        }
    }

    #[test]
    fn estimates_that_hold_move_towards_the_upper_bound() {
        let mut estimator = after_a_burst();
        let mut hold = || {
            estimator.add(cycle(60, 10.0, 1.0), true);
            estimator.estimate().rate
        };
        assert!(hold() < hold());
    }

    #[test]
    fn a_site_that_still_refuses_after_the_pause_gets_a_lower_estimate() {
        let mut estimator = after_a_burst();
        estimator.extend_pause(9.0);
        assert!(estimator.estimate().rate < 2.0 && estimator.estimate().loss == 10.0);
    }

    #[test]
    fn one_long_wait_may_be_a_stray_but_not_a_second_or_one_that_the_site_insists_on() {
        let first = || RateEstimator::new(cycle(20, 40.0, 60.0), false);
        let mut repeated = first();
        let mut insisted = first();
        repeated.add(cycle(20, 2.0, 50.0), true);
        insisted.extend_pause(10.0);
        assert_eq!(
            [first(), repeated, insisted].map(|it| it.estimate().may_be_stray),
            [true, false, false]
        );
    }

    #[test]
    fn a_pause_that_varies_ends_a_window_and_one_that_does_not_is_a_penalty() {
        let after = |first_pause| {
            let mut estimator = RateEstimator::new(cycle(30, 30.0, first_pause), false);
            estimator.add(cycle(30, 2.0, 15.0), true);
            estimator.estimate().rate
        };
        assert!(
            (0.95..=1.0).contains(&after(29.0)) && after(15.0) > 1.5,
            "{} {}",
            after(29.0),
            after(15.0)
        );
    }

    #[test]
    fn a_limit_that_has_fallen_is_tentative_until_many_refusals_confirm_it() {
        let mut estimator = after_a_burst();
        estimator.add(cycle(600, 20.0, 1.0), true);
        let mut refuse = || {
            estimator.add(cycle(100, 5.0, 1.0), true);
            estimator.estimate().is_tentative
        };
        assert!(refuse());
        assert!((0..50).any(|_| !refuse()));
    }
}
