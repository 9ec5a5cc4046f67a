//! Learns a host's rate and concurrency from nothing but its responses. `docs/internals.md` explains how.

mod estimate;
mod latency;
mod load_trial;
mod noise;
mod probe;
mod rate;
mod send_history;
mod window;

use serde::{Deserialize, Serialize};

use latency::LatencyMonitor;
use load_trial::LoadTrial;
use noise::NoiseFilter;
pub use rate::slow_start_time;
use rate::{CutKind, RateControl, slow_start_step};
use window::{CapFinding, WindowControl};

use super::{Constraint, Limits, PermitState, Seconds};
use crate::signal::{Kind, Signal};

/// Seconds. A slot is soon free again, so a refusal that asks for a longer wait is not about concurrency.
const LONGEST_CAP_WAIT: Seconds = 2.0;
/// The share of the rate that is left in the worst outage, so that the site's recovery is noticed.
const MIN_OUTAGE_FACTOR: f64 = 0.05;
/// After an outage each page multiplies the rate by this, so that about 30 pages restore it.
const RECOVERY: f64 = 1.1;
/// Seconds. Learned limits count for half as much after this long, because sites change theirs through the day.
const HALF_LIFE: Seconds = 6.0 * 3600.0;
/// Seconds. By this age learned limits count for under 1%, and are not worth keeping.
pub const FORGOTTEN_AFTER: Seconds = 8.0 * HALF_LIFE;

#[derive(Clone, Debug)]
pub struct Controller {
    rate: RateControl,
    window: WindowControl,
    latency: LatencyMonitor,
    noise: NoiseFilter,
    trial: LoadTrial,
    /// A site that has refused openly, as with a 429, is taken not to refuse with bare 503s.
    refuses_openly: bool,
    /// What the rate is multiplied by. It is below 1 during an outage and just after one.
    outage_factor: f64,
}

/// Why a request was not served, as far as the controller can tell.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Diagnosis {
    /// Nothing needs to change.
    Chance,
    ConcurrencyLimit,
    RateLimit,
    Outage,
}

/// The limits that a site has shown. It is saved as it stands, so a new field must be optional.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LearnedLimits {
    pub rate: Option<f64>,
    /// The seconds of crawling that a refusal loses.
    pub loss: Seconds,
    /// The requests that the site takes in a burst.
    pub burst: f64,
    pub concurrency: Option<u32>,
    /// Set while the rate rests on one long wait, which may have been a stray: the rate to retest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retest_up_to: Option<f32>,
}

impl Controller {
    pub fn new(limits: &Limits) -> Self {
        Self {
            rate: RateControl::new(limits.start_rate),
            window: WindowControl::new(limits.start_concurrency),
            latency: LatencyMonitor::default(),
            noise: NoiseFilter::default(),
            trial: LoadTrial::default(),
            refuses_openly: false,
            outage_factor: 1.0,
        }
    }

    /// The older the learned limits are, the nearer to the start values this begins, and the sooner it probes.
    pub fn recall(learned: LearnedLimits, age: Seconds, limits: &Limits) -> Self {
        let mut controller = Self::new(limits);
        if age < FORGOTTEN_AFTER {
            let trust = (-age.max(0.0) / HALF_LIFE).exp2();
            controller.rate.recall(learned, trust);
            learned.concurrency.into_iter().for_each(|slots| controller.window.recall(slots, trust));
        }
        controller
    }

    pub fn learned(&self) -> LearnedLimits {
        // One run of failures may have been an outage, which must not be remembered as a limit.
        let is_unproven = self.trial.blames_load() && self.rate.is_first_estimate();
        let rate = if is_unproven { LearnedLimits::default() } else { self.rate.learned() };
        LearnedLimits { concurrency: self.window.confirmed_cap(), ..rate }
    }

    pub fn rate(&self, limits: &Limits) -> f64 {
        let rate = self.rate.get().min(limits.max_rate) * self.outage_factor;
        if limits.adaptive { self.trial.rate().map_or(rate, |trial| trial.min(rate)) } else { limits.start_rate }
    }

    /// Whether closed connections and 502s are known to be the host's doing: its way to refuse, or an outage.
    pub fn blames_host_for_failures(&self) -> bool {
        self.trial.blames_load() || self.outage_factor < 1.0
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
            true if self.window.is_limited_by_latency() => Constraint::Latency,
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

    pub fn sent(&mut self, permit: &mut PermitState) {
        self.window.sent(permit);
        self.rate.sent(permit);
    }

    /// A limit grows only while it holds requests back. `is_news` is false for a request from before the last cut.
    pub fn served(&mut self, permit: &PermitState, is_news: bool, limits: &Limits, now: Seconds) {
        self.noise.served(self.rate.excess());
        if let Some(limit) = self.trial.served(permit.sent_at) {
            self.rate.assume(limit);
            (self.noise, self.outage_factor) = (NoiseFilter::default(), 1.0);
        }
        if !is_news {
            return;
        }
        let latency = self.latency.sample(permit.sent_at, permit.in_flight, now);
        self.window.served(permit, latency, limits.max_concurrency);
        // In slow start the rate also grows with the window, or the two would take turns to hold each other back.
        let window_grows =
            permit.filled_window && self.window.grows_freely() && self.window.get() < limits.max_concurrency;
        let is_slowed = self.outage_factor < 1.0 || self.trial.rate().is_some();
        if (permit.waited_for_pace || self.rate.is_in_slow_start() && window_grows) && !is_slowed {
            let is_disproved = self.rate.grow(limits.max_rate);
            if is_disproved && self.trial.is_presumed() {
                self.trial.acquit();
            }
        }
        self.recover();
    }

    /// Gives back some of the rate that an outage took.
    pub fn recover(&mut self) {
        // At a low rate 30 pages would take minutes, so the rate comes back at least as fast as in slow start.
        let restarted = slow_start_step(self.rate.get() * self.outage_factor) / self.rate.get();
        self.outage_factor = (self.outage_factor * RECOVERY).max(restarted).min(1.0);
    }

    /// Decides why a request was not served, and reacts. For a rate limit the caller sets the pause, and then calls
    /// [`Self::cut_rate`].
    pub fn diagnose(&mut self, permit: &PermitState, signal: &Signal) -> Diagnosis {
        match signal.kind {
            Kind::Throttled => {
                (self.refuses_openly, self.trial) = (true, LoadTrial::default());
                self.open_refusal(permit, signal)
            }
            _ if self.refuses_openly => self.failure(),
            _ if self.trial.is_contradicted_at(self.rate.get()) => {
                self.trial.acquit();
                self.rate.forget_limit();
                self.failure()
            }
            Kind::Failed if !self.trial.blames_load() => self.untried_failure(permit, signal),
            _ => self.ambiguous_error(permit, signal),
        }
    }

    /// Notes a failure that is not held against the host, so that it is not taken for a served page either.
    pub fn count_unserved(&mut self) {
        self.rate.count_error();
    }

    /// Returns to slow start, because the refusals behind the learned limit have been put down to another budget.
    pub fn retest(&mut self) {
        self.rate.forget_limit();
    }

    pub fn cut_rate(&mut self, permit: &PermitState, resume_at: Seconds) {
        let kind = if self.trial.is_presumed() { CutKind::MayBeOutage } else { CutKind::Refusal };
        self.rate.cut(permit, resume_at, kind);
    }

    /// The same for a lock-out that began with this request, and from which the host now rests.
    pub fn cut_rate_for_lockout(&mut self, permit: &PermitState, resume_at: Seconds) {
        self.rate.cut(permit, resume_at, CutKind::Lockout);
    }

    /// Goes back to what was known before a cut that has proved mistaken.
    pub fn undo_cut(&mut self, before: Self) {
        let mistaken = std::mem::replace(self, before);
        self.rate.resume_after(mistaken.rate);
    }

    fn open_refusal(&mut self, permit: &PermitState, signal: &Signal) -> Diagnosis {
        let cap = self.check_for_cap(permit, signal, true);
        self.limit_behind(cap)
    }

    /// Handles an error that may be either a refusal or one that the site makes anyway.
    fn ambiguous_error(&mut self, permit: &PermitState, signal: &Signal) -> Diagnosis {
        let is_scattered = !self.noise.is_in_a_run() && self.rate.has_chance_errors();
        // A site that refuses by failing is expected to do so above the estimate, so there one failure is enough.
        let is_expected = self.trial.blames_load() && self.rate.excess() > 0.0;
        let is_refusal = self.noise.ambiguous_error() || is_expected;
        let cap = self.check_for_cap(permit, signal, is_refusal);
        if let CapFinding::Unrelated | CapFinding::Suspected = cap {
            if !is_refusal {
                self.rate.count_error();
                return Diagnosis::Chance;
            }
            // Slowing down has not stopped the errors. If they are few, the site makes them at any rate.
            if is_scattered
                && self.rate.is_far_below_best()
                && self.noise.accept_as_usual(self.rate.error_share(permit))
            {
                self.rate.forget_limit();
                self.trial.acquit();
                return Diagnosis::Chance;
            }
        }
        self.limit_behind(cap)
    }

    /// Handles a closed connection or a 502 from a site that is not known to refuse that way.
    fn untried_failure(&mut self, permit: &PermitState, signal: &Signal) -> Diagnosis {
        // One failure alone raises no suspicion of a cap, since most sites fail now and then.
        if permit.filled_window
            && (self.noise.has_just_failed() || !self.window.grows_freely())
            && let CapFinding::Confirmed | CapFinding::AlreadyKnown = self.check_for_cap(permit, signal, false)
        {
            return Diagnosis::ConcurrencyLimit;
        }
        self.trial.failed(permit.sent_at);
        if !self.noise.failure() {
            return Diagnosis::Chance;
        }
        if !self.trial.presume_lockout() {
            return self.outage();
        }
        // The failures so far are taken for refusals, and so is this one.
        (self.noise, self.outage_factor) = (NoiseFilter::default(), 1.0);
        self.noise.ambiguous_error();
        self.ambiguous_error(permit, signal)
    }

    /// Handles an error that is no refusal.
    fn failure(&mut self) -> Diagnosis {
        if self.noise.failure() { self.outage() } else { Diagnosis::Chance }
    }

    fn outage(&mut self) -> Diagnosis {
        self.outage_factor = (self.outage_factor / 2.0).max(MIN_OUTAGE_FACTOR);
        self.window.halve();
        Diagnosis::Outage
    }

    fn check_for_cap(&mut self, permit: &PermitState, signal: &Signal, is_certain: bool) -> CapFinding {
        let may_be_cap =
            signal.wait.is_none_or(|wait| wait <= LONGEST_CAP_WAIT) && (is_certain || !self.noise.is_noisy());
        if may_be_cap { self.window.refused(permit, is_certain) } else { CapFinding::Unrelated }
    }

    /// Names the limit that caused a refusal, and forgets the other one if the refusal rules it out.
    fn limit_behind(&mut self, cap: CapFinding) -> Diagnosis {
        match cap {
            CapFinding::Unrelated => {
                self.window.forget_cap();
                Diagnosis::RateLimit
            }
            CapFinding::Suspected => Diagnosis::RateLimit,
            CapFinding::Confirmed => {
                self.rate.forget_limit();
                Diagnosis::ConcurrencyLimit
            }
            CapFinding::AlreadyKnown => Diagnosis::ConcurrencyLimit,
        }
    }
}

/// A request that has been written, and that filled the window.
#[cfg(test)]
fn test_permit(number: u64, sent_at: Seconds, in_flight: u32) -> PermitState {
    PermitState {
        number,
        id: 0,
        sent_at,
        in_flight,
        filled_window: true,
        is_new_high: false,
        waited_for_pace: true,
        is_in_transit: false,
        pace_before: Default::default(),
        role: super::RobotsRole::Exempt,
        cooldown: None,
        target: None,
    }
}
