//! Sets the rate between refusals. It starts just under the estimate, rises slowly to the
//! estimate's upper bound, and then rises ever faster to find out whether the site allows more.

use super::estimate::{RETEST, RateEstimate};
use crate::politeness::Seconds;

/// The share by which the rate starts under the estimate, to allow for jitter in timers and on the
/// network.
const MARGIN: f64 = 0.01;
/// Requests. A refusal costs its pause plus the time for this many, which keeps refusals rare on
/// slow sites.
const REFUSAL_PRICE: f64 = 8.0;
/// In costs of a refusal. The approach lasts until an estimate that is too low would have lost this
/// much.
const PATIENCE: f64 = 3.0;
/// Square roots of a second. It lengthens the approach across a wide uncertainty, since a slow one
/// overshoots less.
const APPROACH: f64 = 7.0;
/// In costs of a refusal. The longest approach, so that a limit that has risen is found.
const LONGEST_APPROACH: f64 = 40.0;
/// For a tentative estimate the price and the longest approach are divided by this, as too low is
/// the greater risk.
const BOLDNESS: f64 = 5.0;
/// A share of the longest approach. After the approach the excess doubles this often, to reach a
/// far higher limit.
const DOUBLING: f64 = 0.1;
/// In upper bounds. A site that serves this much more has dropped the limit, or raised it beyond
/// comparison.
const DISPROVED_AT: f64 = 4.0;

#[derive(Clone, Copy, Debug)]
pub struct RateProbe {
    estimate: f64,
    /// The logarithm of the upper bound over the starting rate.
    uncertainty: f64,
    /// The time taken to reach the upper bound.
    approach: Seconds,
    doubling: Seconds,
    /// The time for which this rate has held requests back. Idle time does not count.
    age: Seconds,
}

impl RateProbe {
    pub fn new(estimate: RateEstimate) -> Self {
        let start = estimate.rate * (1.0 - MARGIN);
        let uncertainty = (estimate.at_most.max(estimate.rate) / start).ln();
        let boldness = if estimate.is_tentative { BOLDNESS } else { 1.0 };
        let price = REFUSAL_PRICE / boldness;
        // A slow site serves few pages for each refusal, so there a settled estimate is probed more
        // rarely still.
        let gap = 1.0 / start;
        let surcharge = if estimate.is_tentative {
            1.0
        } else {
            (2.0 * gap.sqrt()).max(1.0)
        };
        let cost =
            estimate.loss + (price + (estimate.refusals - 1.0) * REFUSAL_PRICE) * gap * surcharge;
        let approach =
            PATIENCE * cost / uncertainty.exp_m1() + APPROACH * uncertainty * cost.sqrt();
        let longest = if estimate.may_be_stray {
            RETEST
        } else {
            LONGEST_APPROACH / boldness * cost
        };
        Self {
            estimate: estimate.rate,
            uncertainty,
            approach: approach.min(longest),
            doubling: DOUBLING * longest,
            age: 0.0,
        }
    }

    pub fn advance(&mut self, by: Seconds) {
        self.age += by;
    }

    pub fn estimate(&self) -> f64 {
        self.estimate
    }

    pub fn rate(&self) -> f64 {
        let progress = (self.age / self.approach).min(1.0);
        self.estimate * (1.0 - MARGIN) * (self.uncertainty * progress).exp() * (1.0 + self.excess())
    }

    pub fn is_disproved(&self) -> bool {
        self.excess() > DISPROVED_AT
    }

    /// The share by which the rate is above the upper bound.
    fn excess(&self) -> f64 {
        let doublings = (self.age - self.approach).max(0.0) / self.doubling;
        (doublings.exp2() - 1.0) * self.uncertainty
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SETTLED: RateEstimate = RateEstimate {
        rate: 10.0,
        at_most: 11.0,
        loss: 1.0,
        refusals: 1.0,
        is_tentative: false,
        may_be_stray: false,
    };

    fn seconds_until(estimate: RateEstimate, is_done: impl Fn(&RateProbe) -> bool) -> Seconds {
        let mut probe = RateProbe::new(estimate);
        while !is_done(&probe) {
            assert!(probe.age < 86_400.0);
            probe.advance(0.1);
        }
        probe.age
    }

    fn seconds_to_reach(rate: f64, estimate: RateEstimate) -> Seconds {
        seconds_until(estimate, |probe| probe.rate() >= rate)
    }

    #[test]
    fn the_rate_starts_just_under_the_estimate() {
        assert!((9.8..10.0).contains(&RateProbe::new(SETTLED).rate()));
    }

    #[test]
    fn the_rate_rises_slowly_to_the_upper_bound_and_then_ever_faster() {
        let [bound, above, far_above] =
            [11.0, 12.0, 13.0].map(|rate| seconds_to_reach(rate, SETTLED));
        assert!(
            bound > 30.0 && above - bound < bound && far_above - above < above - bound,
            "{bound} {above} {far_above}"
        );
    }

    #[test]
    fn a_costly_refusal_is_risked_later_and_a_tentative_estimate_is_tested_sooner() {
        let usual = seconds_to_reach(11.0, SETTLED);
        assert!(
            seconds_to_reach(
                11.0,
                RateEstimate {
                    loss: 30.0,
                    ..SETTLED
                }
            ) > 10.0 * usual
        );
        assert!(
            seconds_to_reach(
                11.0,
                RateEstimate {
                    is_tentative: true,
                    ..SETTLED
                }
            ) < usual / 4.0
        );
    }

    #[test]
    fn an_estimate_with_no_uncertainty_is_still_probed() {
        assert!(
            seconds_to_reach(
                20.0,
                RateEstimate {
                    at_most: 10.0,
                    ..SETTLED
                }
            ) < 300.0
        );
    }

    #[test]
    fn an_estimate_is_disproved_only_far_above_its_upper_bound() {
        assert!(seconds_until(SETTLED, RateProbe::is_disproved) > seconds_to_reach(40.0, SETTLED));
    }
}
