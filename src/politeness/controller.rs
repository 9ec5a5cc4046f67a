//! A host's rate and concurrency window, each by additive increase and multiplicative decrease.

use super::{Limits, Ticket};

const DECREASE: f64 = 0.7;
/// Share of the rate added per served request once a limit has been met.
const CAUTIOUS_GROWTH: f64 = 0.005;
/// One request an hour.
const MIN_RATE: f64 = 1.0 / 3600.0;

#[derive(Debug)]
pub struct Controller {
    rate: f64,
    window: f64,
    has_met_a_limit: bool,
}

impl Controller {
    pub fn new(limits: &Limits) -> Self {
        Self { rate: limits.start_rate, window: limits.start_concurrency.into(), has_met_a_limit: false }
    }

    pub fn rate(&self, limits: &Limits) -> f64 {
        if limits.adaptive { self.rate.min(limits.max_rate) } else { limits.start_rate }
    }

    pub fn window(&self, limits: &Limits) -> u32 {
        if limits.adaptive { (self.window as u32).min(limits.max_concurrency) } else { limits.start_concurrency }
    }

    /// A limit grows only while it is the one that binds.
    pub fn served(&mut self, ticket: &Ticket, limits: &Limits) {
        if ticket.waited_for_pace {
            let step = if self.has_met_a_limit { self.rate * CAUTIOUS_GROWTH } else { self.rate.min(0.7) };
            self.rate = (self.rate + step).min(limits.max_rate);
        }
        if ticket.in_flight >= self.window(limits) {
            self.window = (self.window + 1.0 / self.window).min(limits.max_concurrency.into());
        }
    }

    pub fn refused(&mut self) {
        self.has_met_a_limit = true;
        self.rate = (self.rate * DECREASE).max(MIN_RATE);
        self.window = (self.window * DECREASE).max(1.0);
    }
}
