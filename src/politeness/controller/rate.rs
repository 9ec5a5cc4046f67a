//! Learns a host's rate: slow start until the first refusal, and from then on estimate, hold and probe.

use super::LearnedLimits;
use super::estimate::{Cycle, Estimate, Evidence, Refusal};
use super::probe::{Outlook, Probe};
use super::trail::Trail;
use crate::politeness::{PermitState, Seconds};

/// Added to the rate by each page served in slow start. This much about doubles it every second.
const SLOW_START_STEP: f64 = 0.67;
/// One request a day.
const MIN_RATE: f64 = 1.0 / 86_400.0;
/// A rate within this share of the estimate is not yet a probe.
const HOLDING: f64 = 0.015;
/// The rate that was refused is at most this many times the rate measured before it, which is coarse.
const MEASURING_SLACK: f64 = 1.5;
/// A higher limit that the site had earlier is remembered at this share for each refusal since...
const HIGH_KEPT: f64 = 0.95;
/// ...and is expected back while it is this many times the estimate.
const FAR_BELOW: f64 = 1.2;
/// A limiter does not refuse at this share of what it has yielded.
const IN_VAIN: f64 = 0.95;
/// What was sent before a longer pause than this no longer counts against us.
const CLEAN_SLATE: Seconds = 2.8;

#[derive(Debug)]
pub struct Rate {
    now: f64,
    trail: Trail,
    /// The number and time of the first request since the last pause.
    cycle_start: Option<(u64, Seconds)>,
    /// The number of the first request since the last long pause.
    history_start: u64,
    search: Option<Box<Search>>,
}

/// What a host keeps once it has been refused.
#[derive(Debug)]
struct Search {
    probe: Probe,
    learned: LearnedLimits,
    /// `None` while the lesson is only remembered.
    evidence: Option<Evidence>,
    resumed_at: Seconds,
    earlier_high: f64,
}

impl Rate {
    pub fn new(start: f64) -> Self {
        Self { now: start, trail: Trail::default(), cycle_start: None, history_start: 0, search: None }
    }

    /// With full trust this holds the remembered rate. With less it starts lower, and expects more to be allowed.
    pub fn recall(&mut self, learned: &LearnedLimits, trust: f64) {
        let Some(known) = learned.rate else { return };
        let rate = (known.powf(trust) * self.now.min(known).powf(1.0 - trust)).max(MIN_RATE);
        let at_most = known.max(self.now.powf(1.0 - trust) * known.powf(trust)) / trust;
        let probe = Probe::new(Estimate { rate, at_most, loss: learned.loss * trust }, Outlook::Settled);
        self.now = probe.floor;
        self.search =
            Some(Box::new(Search { probe, learned: *learned, evidence: None, resumed_at: 0.0, earlier_high: 0.0 }));
    }

    pub fn learned(&self) -> LearnedLimits {
        self.search.as_ref().map(|search| search.learned).unwrap_or_default()
    }

    pub fn get(&self) -> f64 {
        self.now
    }

    pub fn is_starting(&self) -> bool {
        self.search.is_none()
    }

    /// The share by which the rate is above what is thought safe. In slow start, nothing is.
    pub fn excess(&self) -> f64 {
        self.search.as_ref().map_or(1.0, |search| self.now / search.probe.floor - 1.0)
    }

    /// Whether refusals keep coming at a rate that the site has served before.
    pub fn is_cutting_in_vain(&self) -> bool {
        let evidence = self.search.as_ref().and_then(|search| search.evidence.as_ref());
        evidence.is_some_and(|evidence| evidence.misses >= 2 && self.now < IN_VAIN * evidence.best_yield)
    }

    pub fn sent(&mut self, permit: &PermitState) {
        self.trail.mark(permit.number, permit.sent_at);
        self.cycle_start.get_or_insert((permit.number, permit.sent_at));
    }

    /// For a page that was served while this rate was what held requests back.
    pub fn grow(&mut self, ceiling: f64) {
        let fastest = (self.now + SLOW_START_STEP.min(self.now)).min(ceiling);
        self.now = self.search.as_mut().map_or(fastest, |search| {
            search.probe.advance(1.0 / self.now);
            search.probe.rate().min(fastest)
        });
        // Far beyond the estimate and still served: the limit has gone, or risen out of sight.
        self.search.take_if(|search| search.probe.is_disproved());
    }

    /// The refusals so far were not about the rate.
    pub fn start_over(&mut self) {
        self.search = None;
    }

    /// `lost` earlier requests of this cycle were not served. The host is paused until `resume_at`.
    pub fn refused(&mut self, permit: &PermitState, lost: u32, resume_at: Seconds) {
        let was_probing = self.excess() > HOLDING;
        let (refusal, cycle) = self.close_cycle(permit, lost, resume_at);
        // A refusal of the very first request says nothing of a rate: the pause is all the answer it needs.
        if cycle.served == 0.0 && self.search.as_ref().is_none_or(|search| search.evidence.is_none()) {
            return;
        }
        let (evidence, earlier_high) = match self.search.take().map(|search| *search) {
            Some(Search { evidence: Some(mut evidence), resumed_at, earlier_high, .. }) if cycle.served == 0.0 => {
                evidence.lengthen_silence(resume_at - resumed_at);
                (evidence, earlier_high)
            }
            Some(Search { evidence: Some(mut evidence), earlier_high, probe, .. }) => {
                evidence.add(refusal, cycle, probe.floor, was_probing);
                let high = (earlier_high * HIGH_KEPT).max(evidence.proven_rate());
                (evidence, high)
            }
            recalled => (Evidence::new(refusal, cycle, recalled.map(|search| search.learned.burst)), 0.0),
        };
        let mut estimate = evidence.estimate();
        estimate.rate = estimate.rate.max(MIN_RATE);
        let outlook = match evidence.refusals {
            1 => Outlook::Unconfirmed,
            _ if earlier_high > estimate.rate * FAR_BELOW => Outlook::Hopeful,
            _ => Outlook::Settled,
        };
        let probe = Probe::new(estimate, outlook);
        let (loss, burst) = (estimate.loss.max(0.0), evidence.burst_size);
        let learned = LearnedLimits { rate: Some(estimate.rate), loss, burst, concurrency: None };
        self.now = probe.floor;
        self.search =
            Some(Box::new(Search { probe, learned, evidence: Some(evidence), resumed_at: resume_at, earlier_high }));
    }

    fn close_cycle(&mut self, permit: &PermitState, lost: u32, resume_at: Seconds) -> (Refusal, Cycle) {
        let (first, began) = self.cycle_start.take().unwrap_or((permit.number, permit.sent_at));
        let served = permit.number.saturating_sub(first).saturating_sub(lost.into()) as f64;
        let run_up = |first| self.trail.run_up(first, permit.number, permit.sent_at);
        let (cycle, history) = (run_up(first), run_up(self.history_start.min(first)));
        // Cut from what was sent, which may be far less than what was allowed.
        let measured = cycle.rate_of_last(4.0).map(|recent| recent.max(served / (permit.sent_at - began)));
        let pace = measured.map_or(self.now, |measured| self.now.min(MEASURING_SLACK * measured));
        let silence = resume_at - permit.sent_at;
        if silence > CLEAN_SLATE {
            self.history_start = permit.number + 1;
        }
        (Refusal { pace, cycle, history, silence }, Cycle { served, seconds: (resume_at - began).max(1e-6) })
    }
}

/// How long slow start takes to send `requests`, from `rate` on.
pub fn slow_start_time(requests: f64, rate: f64, ceiling: f64) -> Seconds {
    let climbing = requests.min((ceiling - rate) / SLOW_START_STEP);
    (climbing * SLOW_START_STEP / rate).ln_1p() / SLOW_START_STEP + (requests - climbing) / ceiling
}
