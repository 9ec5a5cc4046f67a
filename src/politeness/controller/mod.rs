//! Learns a host's rate and concurrency from nothing but its responses. `docs/controller.md` explains how.

mod estimate;
mod latency;
mod noise;
mod probe;
mod rate;
mod trail;
mod window;

use serde::{Deserialize, Serialize};

use latency::Latency;
use noise::Noise;
use rate::Rate;
pub use rate::slow_start_time;
use window::{Cap, Window};

use super::{Constraint, Limits, PermitState, Seconds};
use crate::signal::{Kind, Signal};

/// A longer wait is about a window of time, and not about a busy slot.
const LONGEST_CAP_WAIT: Seconds = 2.0;
/// About what a refusal with no wait costs.
const BARE_WAIT: Seconds = 0.5;
/// While a site is failing its rate is halved, down to this share. Each page then multiplies it.
const DEEPEST_CAUTION: f64 = 0.05;
const RECOVERY: f64 = 1.1;
/// A lesson counts for half as much after this long, and for nothing after eight times that.
const HALF_LIFE: Seconds = 6.0 * 3600.0;
pub const FORGOTTEN_AFTER: Seconds = 8.0 * HALF_LIFE;

#[derive(Debug)]
pub struct Controller {
    rate: Rate,
    window: Window,
    latency: Latency,
    noise: Noise,
    caution: f64,
    /// Requests since the last cut of the rate that the site did not serve.
    lost: u32,
}

/// What an error is put down to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blame {
    Chance,
    Concurrency,
    Rate,
    /// The site is failing.
    Trouble,
}

/// The limits that a site has shown. It is saved as it stands, so a change to it is a change of format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LearnedLimits {
    pub rate: Option<f64>,
    /// The seconds of crawling that a refusal loses.
    pub loss: Seconds,
    /// The requests that the site takes in a rush.
    pub burst: f64,
    pub concurrency: Option<u32>,
}

impl Controller {
    pub fn new(limits: &Limits) -> Self {
        let (rate, window) = (Rate::new(limits.start_rate), Window::new(limits.start_concurrency));
        Self { rate, window, latency: Latency::default(), noise: Noise::default(), caution: 1.0, lost: 0 }
    }

    /// The older the lesson, the nearer to the start values this begins, and the sooner it probes.
    pub fn recall(learned: LearnedLimits, age: Seconds, limits: &Limits) -> Self {
        let mut controller = Self::new(limits);
        if age < FORGOTTEN_AFTER {
            let trust = (-age.max(0.0) / HALF_LIFE).exp2();
            controller.rate.recall(&learned, trust);
            learned.concurrency.into_iter().for_each(|slots| controller.window.recall(slots, trust));
        }
        controller
    }

    pub fn learned(&self) -> LearnedLimits {
        LearnedLimits { concurrency: self.window.confirmed_cap(), ..self.rate.learned() }
    }

    pub fn rate(&self, limits: &Limits) -> f64 {
        if limits.adaptive { self.rate.get().min(limits.max_rate) * self.caution } else { limits.start_rate }
    }

    pub fn window(&self, limits: &Limits) -> u32 {
        if limits.adaptive { self.window.get().min(limits.max_concurrency) } else { limits.start_concurrency }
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
            true if self.window.is_held_by_latency() => Constraint::Latency,
            true => Constraint::Window,
        }
    }

    /// How long `requests` take to send if all are served.
    pub fn time_for(&self, requests: f64, limits: &Limits) -> Seconds {
        let rate = self.rate(limits);
        if limits.adaptive && self.rate.is_starting() && self.caution == 1.0 {
            slow_start_time(requests, rate, limits.max_rate)
        } else {
            requests / rate
        }
    }

    pub fn sent(&mut self, permit: &mut PermitState) {
        permit.is_new_high = self.window.note_level(permit.in_flight);
        self.rate.sent(permit);
    }

    /// A limit grows only while it is the one that binds. At the start, the two grow together.
    pub fn served(&mut self, permit: &PermitState, is_news: bool, limits: &Limits, now: Seconds) {
        self.noise.served(self.rate.excess(), self.caution < 1.0);
        if !is_news {
            return;
        }
        self.window.served(permit, self.latency.sample(permit, now), limits.max_concurrency);
        let opens_window = permit.filled_window && self.window.is_free() && self.window.get() < limits.max_concurrency;
        if (permit.waited_for_pace || self.rate.is_starting() && opens_window) && self.caution == 1.0 {
            self.rate.grow(limits.max_rate);
        }
        self.recover();
    }

    pub fn recover(&mut self) {
        self.caution = (self.caution * RECOVERY).min(1.0);
    }

    /// For a response that was not served. All but a blamed rate are dealt with here.
    pub fn blame(&mut self, permit: &PermitState, signal: &Signal) -> Blame {
        let is_throttle = signal.kind == Kind::Throttled;
        self.noise.throttles_openly |= is_throttle;
        if !is_throttle && (signal.kind == Kind::Failed || self.noise.throttles_openly) {
            return self.blame_failure();
        }
        let is_sure = is_throttle || self.noise.is_refusal();
        let wait = signal.wait.unwrap_or(if is_throttle { BARE_WAIT } else { 0.0 });
        let may_be_a_cap = wait <= LONGEST_CAP_WAIT && (is_sure || !self.noise.is_loud());
        let cap = if may_be_a_cap { self.window.refused(permit, wait, is_sure) } else { Cap::No };
        match cap {
            Cap::Found => self.rate.start_over(),
            Cap::Known => {}
            _ if !is_sure => {
                self.lost += 1;
                if !self.rate.is_starting() && self.noise.proves_random() {
                    self.rate.start_over();
                }
                return Blame::Chance;
            }
            // Slowing down has not stopped these 503s, and they are few: the site makes them anyway.
            _ if !is_throttle && self.rate.is_cutting_in_vain() && self.noise.accept_if_sparse() => {
                self.rate.start_over();
                return Blame::Chance;
            }
            Cap::Suspected => return Blame::Rate,
            Cap::No => {
                self.window.lift_cap();
                return Blame::Rate;
            }
        }
        Blame::Concurrency
    }

    fn blame_failure(&mut self) -> Blame {
        if !self.noise.is_trouble(self.caution < 1.0) {
            return Blame::Chance;
        }
        self.caution = (self.caution / 2.0).max(DEEPEST_CAUTION);
        self.window.halve();
        Blame::Trouble
    }

    pub fn cut_rate(&mut self, permit: &PermitState, resume_at: Seconds) {
        self.rate.refused(permit, std::mem::take(&mut self.lost), resume_at);
    }
}
