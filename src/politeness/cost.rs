//! Turns a quota of tokens or bytes into one of requests, by what recent requests have cost.

use std::borrow::Cow;

use crate::signal::{Kind, Quota, Signal};

/// Two falls in a row show a cost if they are within this factor. A lone fall may be another client's doing, or a
/// different account's quota.
const ALIKE: f64 = 10.0;
/// The weight of the latest request in the mean cost.
const WEIGHT: f64 = 0.3;

#[derive(Clone, Debug, Default)]
pub struct CostTracker {
    /// A request's number, and the units left after it.
    last: Option<(u64, u64)>,
    /// The fall per request that led there.
    last_fall: Option<f64>,
    cost: Option<f64>,
}

impl CostTracker {
    /// `signal`, the response to request `number`, with its quota of units in place of a looser one of requests.
    pub fn in_requests<'a>(&mut self, number: u64, signal: &'a Signal) -> Cow<'a, Signal> {
        let Some(units) = signal.units else { return Cow::Borrowed(signal) };
        if signal.kind == Kind::Served {
            self.observe(number, units.remaining);
        }
        let remaining = self.cost.map(|cost| (units.remaining as f64 / cost) as u64);
        let Some(remaining) = remaining.filter(|&left| signal.quota.is_none_or(|quota| left < quota.remaining)) else {
            return Cow::Borrowed(signal);
        };
        let mut signal = Signal { quota: Some(Quota { remaining, ..units }), ..signal.clone() };
        if remaining == 0 && signal.wait.is_none() {
            signal.wait = units.reset.filter(|&reset| reset > 0.0);
            signal.is_reset = signal.wait.is_some();
        }
        Cow::Owned(signal)
    }

    fn observe(&mut self, number: u64, left: u64) {
        let fall = match self.last {
            Some((earlier, _)) if earlier >= number => return,
            Some((earlier, before)) if before > left => Some((before - left) as f64 / (number - earlier) as f64),
            _ => None,
        };
        if let Some((fall, _)) = fall.zip(self.last_fall).filter(|&(a, b)| a < b * ALIKE && b < a * ALIKE) {
            self.cost = Some(self.cost.map_or(fall, |cost| cost + WEIGHT * (fall - cost)));
        }
        (self.last, self.last_fall) = (Some((number, left)), fall);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The requests left and the wait, after responses that show these units left.
    fn after(units_left: &[u64]) -> (Option<u64>, Option<f64>) {
        let (mut tracker, mut last) = (CostTracker::default(), (None, None));
        for (number, &remaining) in (1..).zip(units_left) {
            let told = Signal { units: Some(Quota { remaining, reset: Some(9.0) }), ..Signal::bare(Kind::Served) };
            let signal = tracker.in_requests(number, &told);
            last = (signal.quota.map(|quota| quota.remaining), signal.wait);
        }
        last
    }

    #[test]
    fn units_become_requests_once_their_cost_is_seen() {
        assert_eq!(after(&[950, 850]), (None, None));
        assert_eq!(after(&[950, 850, 750]), (Some(7), None));
        assert_eq!(after(&[250, 150, 50]), (Some(0), Some(9.0)));
        assert_eq!(after(&[250, 150, 50, 900]), (Some(9), None));
    }

    #[test]
    fn two_quotas_in_turn_show_no_cost() {
        assert_eq!(after(&[90_000, 500, 89_900, 400, 89_800, 300]), (None, None));
    }
}
