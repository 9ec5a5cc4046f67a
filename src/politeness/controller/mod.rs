//! Learns a host's rate and concurrency. It never sees a response: the judge tells it what each one
//! has shown.
//!
//! The rate is in slow start until the first refusal (`rate`). Each refusal then gives a lower and
//! an upper bound on the limit (`estimate`), and between refusals the rate climbs from just under
//! the estimate (`probe`). `window` learns the concurrency. To score a change, see `simulation`.

mod estimate;
mod learned;
mod probe;
mod rate;
mod send_history;
mod turn;
mod window;

use std::ops::Range;

pub use estimate::LONG_PAUSE;
pub use learned::LearnedLimits;
pub use rate::{CutKind, slow_start_time};
use rate::{RateControl, slow_start_step};
pub use turn::Turn;
use window::WindowControl;
pub use window::{CapFinding, TRIAL_PAGES};

use super::{Constraint, Limits, Seconds};

/// The share of the rate that is left in the worst outage, so that the site's recovery is noticed.
const MIN_OUTAGE_FACTOR: f64 = 0.05;
/// Seconds. Learned limits count for half as much after this long, because sites change theirs
/// through the day.
pub const HALF_LIFE: Seconds = 6.0 * 3600.0;
/// Seconds. By this age learned limits count for under 1%, and are not worth keeping.
pub const FORGOTTEN_AFTER: Seconds = 8.0 * HALF_LIFE;

#[derive(Clone, Debug)]
pub struct Controller {
    rate: RateControl,
    window: WindowControl,
    /// The rate of a load trial that is under way.
    trial_rate: Option<f64>,
    /// What the rate is multiplied by. It is below 1 during an outage and just after one.
    outage_factor: f64,
}

/// What the judge has drawn from the outcome of one request.
#[derive(Debug)]
pub enum Lesson {
    /// A page was served, and its request was sent after the last cut.
    Served,
    /// The site is up.
    Reachable,
    /// A failure that calls for no cut. It must not pass for a served page either.
    Unserved,
    /// The rate was too high.
    Limit(CutKind),
    /// A trial has shown that the limit lies in this range.
    Assume(Range<f64>),
    /// The refusals so far were not about this lane's rate.
    Spurious,
    /// The cut that followed this checkpoint was mistaken.
    Retract(Box<Checkpoint>),
    Cap(CapFinding),
    NoCap,
    Outage,
    NoOutage,
    /// A load trial holds the rate to this, or has ended.
    Trial(Option<f64>),
}

/// What was known of the rate before a cut. The window is no part of it, so to go back takes no
/// other cut back.
#[derive(Debug)]
pub struct Checkpoint(RateControl);

impl Controller {
    pub fn new(limits: &Limits) -> Self {
        Self {
            rate: RateControl::new(limits.start_rate),
            window: WindowControl::new(limits.start_concurrency),
            trial_rate: None,
            outage_factor: 1.0,
        }
    }

    /// The older the learned limits are, the nearer to the start values this begins, and the sooner
    /// it probes.
    pub fn recall(learned: LearnedLimits, age: Seconds, limits: &Limits) -> Self {
        let mut controller = Self::new(limits);
        if age < FORGOTTEN_AFTER {
            let trust = (-age.max(0.0) / HALF_LIFE).exp2();
            controller.rate.recall(learned, trust);
            if let Some(slots) = learned.concurrency {
                controller.window.recall(slots, trust);
            }
        }
        controller
    }

    pub fn learned(&self) -> LearnedLimits {
        LearnedLimits {
            concurrency: self.window.confirmed_cap(),
            ..self.rate.learned()
        }
    }

    pub fn rate(&self, limits: &Limits) -> f64 {
        let rate = self.rate.get().min(limits.max_rate) * self.outage_factor;
        if limits.adaptive {
            self.trial_rate.map_or(rate, |trial| trial.min(rate))
        } else {
            limits.start_rate
        }
    }

    pub fn window(&self, limits: &Limits) -> u32 {
        if limits.adaptive {
            self.window.get().min(limits.max_concurrency)
        } else {
            limits.start_concurrency
        }
    }

    pub fn rate_constraint(&self, limits: &Limits) -> Constraint {
        match limits.adaptive {
            _ if self.rate(limits) >= limits.max_rate => Constraint::MaxRate,
            false => Constraint::Fixed,
            true => Constraint::LearnedRate,
        }
    }

    pub fn window_constraint(&self, limits: &Limits) -> Constraint {
        match limits.adaptive {
            _ if self.window(limits) >= limits.max_concurrency => Constraint::MaxConcurrency,
            false => Constraint::Fixed,
            true => Constraint::Window,
        }
    }

    /// How long `requests` take to send if all are served.
    pub fn time_for(&self, requests: f64, limits: &Limits) -> Seconds {
        let rate = self.rate(limits);
        if limits.adaptive && self.rate.is_in_slow_start() && self.outage_factor == 1.0 {
            slow_start_time(requests, rate, limits.max_rate)
        } else {
            requests / rate
        }
    }

    pub fn on_sent(&mut self, turn: &mut Turn) {
        self.window.sent(turn);
        self.rate.sent(turn);
    }

    /// `resume_at` is the end of the lane's pause, if it has one, and otherwise the present.
    pub fn learn(&mut self, lesson: Lesson, turn: &Turn, limits: &Limits, resume_at: Seconds) {
        match lesson {
            Lesson::Served => self.grow(turn, limits),
            Lesson::Reachable => self.recover(),
            Lesson::Unserved => self.rate.count_error(),
            Lesson::Limit(kind) => self.rate.cut(turn, resume_at, kind),
            Lesson::Assume(rates) => self.rate.assume(rates),
            Lesson::Spurious => self.rate.forget_limit(),
            Lesson::Retract(checkpoint) => self.rate.go_back_to(checkpoint.0),
            Lesson::Cap(finding) => self.window.refused(turn, finding),
            Lesson::NoCap => self.window.forget_cap(),
            Lesson::Outage => {
                self.outage_factor = (self.outage_factor / 2.0).max(MIN_OUTAGE_FACTOR);
                self.window.halve();
            }
            Lesson::NoOutage => self.outage_factor = 1.0,
            Lesson::Trial(rate) => self.trial_rate = rate,
        }
    }

    /// A limit grows only while it holds requests back.
    fn grow(&mut self, turn: &Turn, limits: &Limits) {
        self.window.served(turn, limits.max_concurrency);
        // In slow start the rate also grows with the window, or the two would take turns to hold
        // each other back.
        let window_grows = turn.filled_window
            && self.window.grows_freely()
            && self.window.get() < limits.max_concurrency;
        let is_slowed = self.is_in_an_outage() || self.trial_rate.is_some();
        if (turn.waited_for_pace || self.rate.is_in_slow_start() && window_grows) && !is_slowed {
            self.rate.grow(limits.max_rate);
        }
        self.recover();
    }

    /// Gives back some of the rate that an outage took, as fast as in slow start.
    fn recover(&mut self) {
        let restarted = slow_start_step(self.rate.get() * self.outage_factor) / self.rate.get();
        self.outage_factor = restarted.min(1.0);
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint(self.rate.clone())
    }

    /// What is known of the rate, for the judge to read.
    pub fn rate_control(&self) -> &RateControl {
        &self.rate
    }

    /// The same for the window.
    pub fn window_control(&self) -> &WindowControl {
        &self.window
    }

    pub fn trial_rate(&self) -> Option<f64> {
        self.trial_rate
    }

    pub fn is_in_an_outage(&self) -> bool {
        self.outage_factor < 1.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::politeness::tests::FIXED;

    #[test]
    fn retracting_a_cut_of_the_rate_leaves_a_later_cut_of_the_window() {
        let limits = Limits {
            adaptive: true,
            ..FIXED
        };
        let mut controller = Controller::new(&limits);
        let mut turn = Turn::default();
        for number in 1..=20 {
            turn = Turn::written(number, number as f64 / 10.0, 4);
            controller.on_sent(&mut turn);
        }
        let before = Box::new(controller.checkpoint());
        controller.learn(Lesson::Limit(CutKind::Refusal), &turn, &limits, 3.0);
        controller.learn(Lesson::Cap(CapFinding::Confirmed), &turn, &limits, 4.0);
        assert!(controller.rate(&limits) < 10.0);
        controller.learn(Lesson::Retract(before), &turn, &limits, 5.0);
        assert_eq!(
            (controller.rate(&limits), controller.window(&limits)),
            (10.0, 3)
        );
    }
}
