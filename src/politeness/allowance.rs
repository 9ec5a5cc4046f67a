//! Spends a published quota so that the site never has to refuse.

use super::{Seconds, Ticket};
use crate::signal::Quota;

/// Resets come in whole seconds. Aiming to finish this early leaves nothing unspent, and costs nothing: a late
/// start on the next grant is made up within it.
const ROUNDING: Seconds = 1.0;
/// Within that last second, what is left is spread over this share of the time.
const LEAST_SPREAD: f64 = 0.21;
/// A reset this near says too little to pace by. The rate is then learned, with "none left" taken as a refusal.
const SHORT_RESET: Seconds = 2.0;
/// A small job need not crawl under a long quota. Of a grant that lasts this long, nearly all may go at once...
const LONG_GRANT: Seconds = 600.0;
const MOST_UP_FRONT: f64 = 0.9;
/// ...up to this many requests, or this share if that is more. The rest is spread, so that a big job never stalls.
const SMALL_JOB: f64 = 100.0;
const SHARE_UP_FRONT: f64 = 0.1;

/// A trickle is averaged over this long, and this share of it is counted on while responses are on their way.
const REFILL_SPAN: Seconds = 1.8;
const REFILL_TRUST: f64 = 0.9;

#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    /// The request whose response told us this.
    told_by: u64,
    /// The number of the last request that the quota covers.
    last_covered: u64,
    /// Requests up to this number need not be spread.
    last_up_front: u64,
    pub resets_at: Option<Seconds>,
    /// Responses in a row that showed no refill.
    steady: u32,
    rounding: Rounding,
    refill: Refill,
}

/// Which way the site rounds its reset. Until that is known, one request is kept back to find out safely.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Rounding {
    Unknown,
    Up,
    Down,
}

/// How fast a quota that comes in a trickle has been seen to come.
#[derive(Clone, Copy, Debug)]
struct Refill {
    rate: f64,
    /// When the request that told us last was sent.
    as_of: Seconds,
}

/// What a quota asks of the next request.
pub enum Hold {
    Gap(Seconds),
    /// Until the next response, or this moment if that comes first.
    Until(Option<Seconds>),
}

impl Allowance {
    pub fn update(known: Option<Self>, ticket: &Ticket, quota: &Quota, longest: Seconds, now: Seconds) -> Self {
        let (latency, remaining) = (now - ticket.sent_at, quota.remaining as f64);
        let last_covered = ticket.number.saturating_add(quota.remaining);
        let rounding = known.map_or(Rounding::Unknown, |known| known.rounding_after(ticket, last_covered));
        let reset = quota.reset.map(|reset| if rounding == Rounding::Down { reset + ROUNDING } else { reset });
        let resets_at = reset.map(|reset| if latency > reset { now } else { now + reset.min(longest) });
        let share = reset.map_or(0.0, |reset| (reset / LONG_GRANT).min(MOST_UP_FRONT));
        let up_front = (remaining * share).min(SMALL_JOB.max(remaining * SHARE_UP_FRONT));
        let refill =
            Refill { rate: known.map_or(0.0, |known| known.refill_after(ticket, last_covered)), as_of: ticket.sent_at };
        let last_up_front = ticket.number.saturating_add(up_front as u64);
        let fresh =
            Self { told_by: ticket.number, last_covered, last_up_front, resets_at, steady: 0, rounding, refill };
        let Some(known) = known else { return fresh };
        let is_same_grant = known.last_covered == last_covered;
        match known.resets_at.zip(resets_at) {
            _ if known.told_by > ticket.number => known,
            // Both name one reset. Each is rounded up, so the earlier is nearer the truth.
            Some((old, new)) if is_same_grant && now < old && new < old + ROUNDING + latency => Self {
                told_by: ticket.number,
                resets_at: Some(old.min(new)),
                steady: known.steady + 1,
                refill,
                ..known
            },
            _ if rounding != known.rounding && is_same_grant => Self { steady: known.steady, ..fresh },
            Some((old, _)) if now < old => Self { last_up_front: known.last_up_front, ..fresh },
            _ => fresh,
        }
    }

    /// For request number `next`.
    pub fn hold(&self, next: u64, in_flight: u32, last_sent: Seconds, now: Seconds) -> Hold {
        let is_testing = self.is_window() && self.rounding == Rounding::Unknown;
        let refilled = if self.is_window() { 0.0 } else { REFILL_TRUST * self.refill.rate * (now - self.refill.as_of) };
        let left = self.last_covered.saturating_add(1 + refilled.min(1e6) as u64).saturating_sub(next);
        match self.resets_at {
            Some(reset) if now >= reset && is_testing && in_flight > 0 && now < reset + ROUNDING => {
                Hold::Until(Some(reset + ROUNDING))
            }
            Some(reset) if now >= reset => Hold::Gap(0.0),
            reset if left <= u64::from(is_testing) && (in_flight > 0 || self.is_window()) => Hold::Until(reset),
            Some(reset) if next > self.last_up_front => {
                let time_left = reset - last_sent;
                Hold::Gap((time_left - ROUNDING).max(time_left * LEAST_SPREAD) / (left as f64 + 1.0))
            }
            _ => Hold::Gap(0.0),
        }
    }

    /// Whether running out of `quota` says that the rate is too high, as a refusal would.
    pub fn is_outrun(&self, quota: &Quota) -> bool {
        !self.is_window() && quota.remaining == 0 && quota.reset.is_none_or(|reset| reset <= SHORT_RESET)
    }

    /// Whether the quota comes in grants, rather than in a trickle.
    fn is_window(&self) -> bool {
        self.steady >= 2
    }

    fn refill_after(&self, ticket: &Ticket, last_covered: u64) -> f64 {
        let (granted, seconds) =
            (last_covered.saturating_sub(self.last_covered), (ticket.sent_at - self.refill.as_of).max(0.0));
        // A grant is no trickle.
        let granted = granted.min(2 * ticket.number.saturating_sub(self.told_by)) as f64;
        (self.refill.rate * REFILL_SPAN + granted) / (REFILL_SPAN + seconds)
    }

    /// The first request after a reset shows whether the reset had really come.
    fn rounding_after(&self, ticket: &Ticket, last_covered: u64) -> Rounding {
        match self.resets_at.map(|reset| ticket.sent_at - reset).filter(|_| self.is_window()) {
            Some(late) if (0.0..ROUNDING).contains(&late) && last_covered <= self.last_covered + 1 => Rounding::Down,
            Some(late) if (0.0..ROUNDING).contains(&late) && self.rounding == Rounding::Unknown => Rounding::Up,
            _ => self.rounding,
        }
    }
}
