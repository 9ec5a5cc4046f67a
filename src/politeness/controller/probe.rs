//! The rate between refusals: it holds just under the estimate, and then climbs ever faster to see if more is allowed.

use super::estimate::Estimate;
use crate::politeness::Seconds;

/// Held this far under the estimate, for jitter in timers and on the network.
const MARGIN: f64 = 0.011;
/// No estimate is trusted to be closer than this share.
const LEAST_DOUBT: f64 = 0.021;
/// A refusal costs the time that it loses, at least this much, and is priced at so many requests besides.
const LEAST_LOSS: Seconds = 0.46;
const REFUSAL_PRICE: f64 = 7.5;
/// The hold is about as long as an estimate that is too low would take to cost as much as a refusal. These bend
/// that rule: the hold is `PATIENCE` times the cost, over the doubt to the power of `DOUBT_POWER`...
const PATIENCE: f64 = 1.3;
const DOUBT_POWER: f64 = 1.6;
/// ...plus `APPROACH` times the doubt times the cost to the power of `COST_POWER`: a slow approach measures better.
const APPROACH: Seconds = 7.6;
const COST_POWER: f64 = 0.4;
/// The longest hold, and the time in which the excess then doubles, in costs of a refusal.
const LONGEST_HOLD: f64 = 36.0;
const DOUBLING: f64 = 3.3;
/// The same while a limit that has fallen is expected back.
const HOPEFUL_HOLD: f64 = 3.9;
const HOPEFUL_DOUBLING: f64 = 0.55;
/// The same after one refusal, which may have been a stray. Another is then priced at this many requests.
const UNCONFIRMED_HOLD: f64 = 7.4;
const UNCONFIRMED_DOUBLING: f64 = 0.67;
const UNCONFIRMED_PRICE: f64 = 1.5;
/// The excess starts from the doubt, or from this share if that is less.
const UNCONFIRMED_EXCESS: f64 = 0.32;
const FIRST_EXCESS: f64 = 0.15;
/// With this much excess, the estimate is dropped.
const DISPROVED_AT: f64 = 4.0;

#[derive(Clone, Copy)]
pub enum Outlook {
    Unconfirmed,
    Hopeful,
    Settled,
}

#[derive(Clone, Copy, Debug)]
pub struct Probe {
    pub floor: f64,
    /// The logarithm of how many times the floor the limit might be.
    doubt: f64,
    hold: Seconds,
    first_excess: f64,
    doubling: Seconds,
    /// Time spent at this pace with requests waiting. An idle host earns nothing.
    age: Seconds,
}

impl Probe {
    pub fn new(estimate: Estimate, outlook: Outlook) -> Self {
        let floor = estimate.rate * (1.0 - MARGIN);
        let doubt = (estimate.at_most / floor).ln().max(LEAST_DOUBT);
        let (longest, doubling, price) = match outlook {
            Outlook::Unconfirmed => (UNCONFIRMED_HOLD, UNCONFIRMED_DOUBLING, UNCONFIRMED_PRICE),
            Outlook::Hopeful => (HOPEFUL_HOLD, HOPEFUL_DOUBLING, REFUSAL_PRICE),
            Outlook::Settled => (LONGEST_HOLD, DOUBLING, REFUSAL_PRICE),
        };
        let cost = estimate.loss.max(LEAST_LOSS) + price / floor;
        let hold = PATIENCE * cost / doubt.exp_m1().powf(DOUBT_POWER) + APPROACH * doubt * cost.powf(COST_POWER);

        let first_excess =
            doubt.min(if let Outlook::Unconfirmed = outlook { UNCONFIRMED_EXCESS } else { FIRST_EXCESS });
        Self { floor, doubt, first_excess, hold: hold.min(longest * cost), doubling: doubling * cost, age: 0.0 }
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
        (doublings.exp2() - 1.0) * self.first_excess
    }
}
