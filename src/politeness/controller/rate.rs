//! Learns a host's rate. It uses slow start until the first refusal, and then estimates the limit
//! and probes above it.

use std::ops::Range;

use super::estimate::{Cycle, LONG_PAUSE, RateEstimate, RateEstimator};
use super::learned::LearnedLimits;
use super::probe::RateProbe;
use super::send_history::{SHORTEST_SPAN, SendHistory};
use super::turn::Turn;
use crate::politeness::Seconds;

/// Requests a second, added by each page served in slow start. This much about doubles the rate
/// every second.
const SLOW_START_STEP: f64 = 0.7;
/// Requests a second. One a day is the lowest rate, so that a host is always tried again.
const MIN_RATE: f64 = 1.0 / 86_400.0;

#[derive(Clone, Debug)]
pub struct RateControl {
    rate: f64,
    history: SendHistory,
    /// The number of the first request since the last long pause. The site no longer counts earlier
    /// ones.
    history_start: u64,
    /// The number and time of the first request since the last pause.
    cycle_start: Option<(u64, Seconds)>,
    /// The errors since the last pause that were put down to chance.
    cycle_errors: u64,
    /// `None` in slow start.
    limit: Option<Box<KnownLimit>>,
}

/// What is known of the refusal behind a cut.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CutKind {
    Refusal,
    /// A failure that a load trial has put down to the load.
    Unproven,
    /// A sudden run of failures.
    MayBeOutage,
    /// The site shut us out, and the pause is our own guess of how long for.
    Lockout,
}

#[derive(Clone, Debug)]
struct KnownLimit {
    learned: LearnedLimits,
    /// One run of failures may have been an outage, which must not be remembered as a limit.
    is_proven: bool,
    probe: RateProbe,
    /// `None` if the limit was recalled, and the site has not refused since.
    estimator: Option<RateEstimator>,
    resumed_at: Seconds,
}

impl RateControl {
    pub fn new(rate: f64) -> Self {
        Self {
            rate,
            history: SendHistory::default(),
            history_start: 0,
            cycle_start: None,
            cycle_errors: 0,
            limit: None,
        }
    }

    /// With full trust this starts at the learned rate. With less it starts lower, and expects more
    /// to be allowed.
    pub fn recall(&mut self, learned: LearnedLimits, trust: f64) {
        let Some(limit) = learned.rate else { return };
        let blended = limit.powf(trust) * self.rate.powf(1.0 - trust);
        let rate = blended.min(limit).max(MIN_RATE);
        let at_most = blended.max(limit) / trust;
        let mut estimate = RateEstimate::given(rate, at_most, learned.loss.max(0.0) * trust);
        if let Some(refused_rate) = learned.retest_up_to.filter(|rate| rate.is_finite()) {
            let at_most = at_most.max(refused_rate.into());
            estimate = RateEstimate {
                at_most,
                is_tentative: true,
                may_be_stray: true,
                ..estimate
            };
        }
        let probe = RateProbe::new(estimate);
        self.set_limit(KnownLimit {
            learned,
            is_proven: true,
            probe,
            estimator: None,
            resumed_at: 0.0,
        });
    }

    /// Starts from a rate that a trial has shown to be safe. It is not saved until a refusal
    /// confirms a limit.
    pub fn assume(&mut self, rates: Range<f64>) {
        let estimate = RateEstimate::given(
            rates.start.clamp(MIN_RATE, self.rate.max(MIN_RATE)),
            rates.end,
            0.0,
        );
        let probe = RateProbe::new(RateEstimate {
            is_tentative: true,
            ..estimate
        });
        self.cycle_start = None;
        self.cycle_errors = 0;
        self.set_limit(KnownLimit {
            learned: LearnedLimits::default(),
            is_proven: false,
            probe,
            estimator: None,
            resumed_at: 0.0,
        });
    }

    pub fn learned(&self) -> LearnedLimits {
        let proven = self.limit.as_ref().filter(|limit| limit.is_proven);
        proven.map(|limit| limit.learned).unwrap_or_default()
    }

    pub fn get(&self) -> f64 {
        self.rate
    }

    pub fn is_in_slow_start(&self) -> bool {
        self.limit.is_none()
    }

    /// Whether an error since the last pause was put down to chance.
    pub fn has_chance_errors(&self) -> bool {
        self.cycle_errors > 0
    }

    /// The share by which the rate is above the estimate, from 0 to 1. It is 1 in slow start.
    pub fn excess(&self) -> f64 {
        self.limit.as_ref().map_or(1.0, |limit| {
            (self.rate / limit.probe.estimate() - 1.0).clamp(0.0, 1.0)
        })
    }

    /// Whether cuts have taken the rate far below one that the site kept up.
    pub fn is_far_below_best(&self) -> bool {
        let estimator = self
            .limit
            .as_ref()
            .and_then(|limit| limit.estimator.as_ref());
        estimator.is_some_and(|estimator| estimator.has_served_far_more_than(self.rate))
    }

    /// The share of errors among the requests since the last pause, up to one that has just failed.
    pub fn error_share(&self, failed: &Turn) -> f64 {
        let earlier = self
            .cycle_start
            .map_or(0, |(first, _)| failed.number.saturating_sub(first));
        (self.cycle_errors + 1) as f64 / (earlier + 1) as f64
    }

    pub fn sent(&mut self, turn: &Turn) {
        self.history.record(turn.number, turn.sent_at);
        self.cycle_start.get_or_insert((turn.number, turn.sent_at));
    }

    /// Notes a request that was not served, and that caused no cut.
    pub fn count_error(&mut self) {
        self.cycle_errors += 1;
    }

    /// Call this for a page that was served while the rate held requests back.
    pub fn grow(&mut self, ceiling: f64) {
        let fastest = slow_start_step(self.rate).min(ceiling);
        self.rate = self.limit.as_mut().map_or(fastest, |limit| {
            limit.probe.advance(1.0 / self.rate);
            limit.probe.rate().min(fastest)
        });
        self.limit.take_if(|limit| limit.probe.is_disproved());
    }

    /// Returns to slow start from the present rate, because the refusals so far were not about the
    /// rate.
    pub fn forget_limit(&mut self) {
        self.limit = None;
    }

    /// Undoes the cuts since `before`. The rate was too low meanwhile and a bucket has overflowed,
    /// so the throughput over that time would understate its limit. A window, with its long pauses,
    /// has counted on.
    pub fn go_back_to(&mut self, before: Self) {
        let mistaken = std::mem::replace(self, before);
        self.history = mistaken.history;
        if self.learned().loss <= LONG_PAUSE {
            self.cycle_start = None;
            self.cycle_errors = 0;
        }
    }

    /// Lowers the rate after a refusal that pauses the host until `resume_at`.
    pub fn cut(&mut self, refused: &Turn, resume_at: Seconds, kind: CutKind) {
        let was_probing = self.excess() > 0.0;
        let cycle = Cycle {
            is_lockout: kind == CutKind::Lockout,
            ..self.end_cycle(refused, resume_at)
        };
        let known = self
            .limit
            .as_mut()
            .and_then(|limit| Some((limit.estimator.take()?, limit.resumed_at)));
        let estimator = match known {
            Some((mut estimator, resumed_at)) if cycle.served == 0.0 => {
                estimator.extend_pause(resume_at - resumed_at);
                match kind {
                    CutKind::MayBeOutage if estimator.is_first_cycle() => {
                        estimator.allow_for_outage()
                    }
                    CutKind::Lockout => estimator.note_lockout(),
                    _ => {}
                }
                estimator
            }
            Some((mut estimator, _)) => {
                estimator.add(cycle, was_probing);
                estimator
            }
            // A refusal of the very first request says nothing about a rate, so the pause is
            // enough.
            None if cycle.served == 0.0 => return,
            None => RateEstimator::new(cycle, self.learned().rate.is_some()),
        };
        let mut estimate = estimator.estimate();
        estimate.rate = estimate.rate.max(MIN_RATE);
        estimate.loss = estimate.loss.max(0.0);
        let learned = LearnedLimits {
            rate: Some(estimate.rate),
            loss: estimate.loss,
            burst: 0.0,
            concurrency: None,
            spare: None,
            retest_up_to: estimate.may_be_stray.then_some(estimate.at_most as f32),
        };
        self.set_limit(KnownLimit {
            learned,
            is_proven: matches!(kind, CutKind::Refusal | CutKind::Lockout)
                || !estimator.is_first_cycle(),
            probe: RateProbe::new(estimate),
            estimator: Some(estimator),
            resumed_at: resume_at,
        });
    }

    fn set_limit(&mut self, limit: KnownLimit) {
        self.rate = limit.probe.rate();
        self.limit = Some(Box::new(limit));
    }

    fn end_cycle(&mut self, refused: &Turn, resume_at: Seconds) -> Cycle {
        let &Turn {
            number, sent_at, ..
        } = refused;
        let (first, began) = self.cycle_start.take().unwrap_or((number, sent_at));
        let served = number.saturating_sub(first + std::mem::take(&mut self.cycle_errors)) as f64;
        let sends = self
            .history
            .before(number, sent_at, self.history_start.min(first));
        // The cut is made from the rate that was sent, which may be far less than the rate that was
        // allowed.
        let measured = sends
            .latest_rate()
            .map(|latest| latest.max(served / (sent_at - began)));
        let refused_rate = measured.map_or(self.rate, |measured| self.rate.min(measured));
        let pause = resume_at - sent_at;
        if pause > LONG_PAUSE {
            self.history_start = number + 1;
        }
        Cycle {
            served,
            seconds: (resume_at - began).max(SHORTEST_SPAN),
            refusals: 1.0,
            is_lockout: false,
            pause,
            refused_rate,
            sends,
        }
    }
}

/// The rate that follows `rate` in slow start, once a page is served.
pub fn slow_start_step(rate: f64) -> f64 {
    rate + SLOW_START_STEP.min(rate)
}

/// How long slow start takes to send `requests`, from `rate` on.
pub fn slow_start_time(requests: f64, rate: f64, ceiling: f64) -> Seconds {
    let climbing = requests.min((ceiling - rate) / SLOW_START_STEP);
    (climbing * SLOW_START_STEP / rate).ln_1p() / SLOW_START_STEP + (requests - climbing) / ceiling
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends `count` requests at `sent_rate`, of which the last is refused with a pause of a
    /// second.
    fn refused_after(count: u64, sent_rate: f64, allowed_rate: f64) -> RateControl {
        let mut control = RateControl::new(allowed_rate);
        let turn = |number| Turn::written(number, number as f64 / sent_rate, 1);
        for number in 1..=count {
            control.sent(&turn(number));
        }
        control.cut(&turn(count), turn(count).sent_at + 1.0, CutKind::Refusal);
        control
    }

    #[test]
    fn a_refusal_of_the_very_first_request_teaches_no_rate() {
        assert!(refused_after(1, 5.0, 5.0).is_in_slow_start());
    }

    #[test]
    fn the_cut_is_made_from_the_rate_that_was_sent() {
        assert!((4.0..5.0).contains(&refused_after(50, 5.0, 500.0).get()));
    }

    #[test]
    fn a_limit_that_the_site_no_longer_enforces_is_forgotten() {
        let mut control = refused_after(50, 5.0, 5.0);
        for _ in 0..10_000 {
            control.grow(10.0);
        }
        assert_eq!(
            (control.get(), control.learned()),
            (10.0, LearnedLimits::default())
        );
    }
}
