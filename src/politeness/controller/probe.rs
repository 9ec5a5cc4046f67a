//! The rate between refusals: it holds just under the estimate, and then climbs ever faster to see if more is allowed.

use super::estimate::Estimate;
use crate::politeness::Seconds;

/// Held this far under the estimate, for jitter in timers and on the network.
const MARGIN: f64 = 0.011;
/// No estimate is trusted to be closer than this share.
const LEAST_DOUBT: f64 = 0.02;
/// A refusal costs the time that it loses, at least this much, and is priced at so many requests besides.
const LEAST_LOSS: Seconds = 0.34;
const REFUSAL_PRICE: f64 = 7.1;
/// The hold is about as long as an estimate that is too low would take to cost as much as a refusal. These bend
/// that rule: the hold is `PATIENCE` times the cost, over the doubt to the power of `DOUBT_POWER`...
const PATIENCE: f64 = 1.2;
const DOUBT_POWER: f64 = 1.5;
/// ...plus `APPROACH` times the doubt times the cost to the power of `COST_POWER`: a slow approach measures better.
const APPROACH: Seconds = 7.6;
const COST_POWER: f64 = 0.4;
/// The longest hold, and the time in which the excess then doubles, in costs of a refusal.
const LONGEST_HOLD: f64 = 38.0;
const DOUBLING: f64 = 3.4;
/// The same while a limit that has fallen is expected back.
const HOPEFUL_HOLD: f64 = 4.1;
const HOPEFUL_DOUBLING: f64 = 0.64;
/// The excess starts from the doubt, or from this share if that is less.
const FIRST_EXCESS: f64 = 0.11;
/// At this many times its upper bound, the estimate is dropped.
const DISPROVED_AT: f64 = 20.0;

#[derive(Clone, Copy, Debug)]
pub struct Probe {
    pub floor: f64,
    /// The logarithm of how many times the floor the limit might be.
    doubt: f64,
    hold: Seconds,
    doubling: Seconds,
    /// Time spent at this pace with requests waiting. An idle host earns nothing.
    age: Seconds,
}

impl Probe {
    pub fn new(estimate: Estimate, is_hopeful: bool) -> Self {
        let floor = estimate.rate * (1.0 - MARGIN);
        let doubt = (estimate.at_most / floor).ln().max(LEAST_DOUBT);
        let cost = estimate.loss.max(LEAST_LOSS) + REFUSAL_PRICE / floor;
        let hold = PATIENCE * cost / doubt.exp_m1().powf(DOUBT_POWER) + APPROACH * doubt * cost.powf(COST_POWER);
        let (longest, doubling) = if is_hopeful { (HOPEFUL_HOLD, HOPEFUL_DOUBLING) } else { (LONGEST_HOLD, DOUBLING) };
        Self { floor, doubt, hold: hold.min(longest * cost), doubling: doubling * cost, age: 0.0 }
    }

    pub fn advance(&mut self, by: Seconds) {
        self.age += by;
    }

    /// It has crossed the doubt by the end of the hold.
    pub fn rate(&self) -> f64 {
        let climb = (self.age / self.hold).min(1.0);
        self.floor * (self.doubt * climb).exp() * (1.0 + self.excess())
    }

    pub fn is_disproved(&self) -> bool {
        self.excess() > DISPROVED_AT
    }

    /// The share by which the rate is above the estimate's upper bound.
    fn excess(&self) -> f64 {
        let doublings = (self.age - self.hold).max(0.0) / self.doubling;
        (doublings.exp2() - 1.0) * self.doubt.min(FIRST_EXCESS)
    }
}
