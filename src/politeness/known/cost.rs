//! Turns a quota of tokens or bytes into one of requests, by what recent requests have cost.

use crate::signal::Quota;

/// Two falls in a row show a cost if they are within this factor. A lone fall may be another
/// client's doing, or a different account's quota.
const ALIKE: f64 = 10.0;

#[derive(Clone, Debug, Default)]
pub struct Cost {
    /// A request's number, and the units left after it.
    last: Option<(u64, u64)>,
    /// The fall per request that led there.
    last_fall: Option<f64>,
    units: Option<f64>,
}

impl Cost {
    /// Notes the units that are `left` after the page of request `number`.
    pub fn observe(&mut self, number: u64, left: u64) {
        let fall = match self.last {
            Some((earlier, _)) if earlier >= number => return,
            Some((earlier, before)) if before > left => {
                Some((before - left) as f64 / (number - earlier) as f64)
            }
            _ => None,
        };
        if let Some((new, old)) = fall.zip(self.last_fall)
            && new.max(old) < ALIKE * new.min(old)
        {
            self.units = Some(new.midpoint(self.units.unwrap_or(old)));
        }
        self.last = Some((number, left));
        self.last_fall = fall;
    }

    /// `None` until the cost of a request is known.
    pub fn in_requests(&self, units: Quota) -> Option<Quota> {
        let remaining = (units.remaining as f64 / self.units?) as u64;
        Some(Quota { remaining, ..units })
    }
}
