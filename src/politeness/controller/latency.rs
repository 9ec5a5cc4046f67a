//! Notices a site that gets slower under our load. Queueing delays every page, where a mix of fast and slow pages
//! leaves some fast. So the sign is a long run without one fast page.

use crate::politeness::{PermitState, Seconds};

/// Added to every sample, so that a change of a few milliseconds is no change.
const NOISE_FLOOR: Seconds = 0.01;
/// A page is fast up to this many times the site's best mean. Whatever the mix of pages, many of them are.
const FAST_FACTOR: f64 = 1.2;
/// Pages that the mean is taken over, and the fewest that make one.
const MEAN_SPAN: f64 = 24.0;
const FEWEST_PAGES: f64 = 2.0;
/// The mean of one page may be this share too low.
const ROUGHNESS: f64 = 0.46;
/// The lowest of many means is lucky by about this share of the pages' mean deviation.
const LUCK: f64 = 0.35;
/// A page that takes this share of the mean, under this share of the mean load, has waited in no queue.
const FAR_FASTER: f64 = 0.35;
const FULL_LOAD: f64 = 0.9;
/// A run is too long at this many pages, plus a multiple of the usual run. Chance gives one in a thousand.
const SHORTEST_ALARM: f64 = 6.0;
const USUAL_RUNS: f64 = 8.0;
/// Runs that the usual length is averaged over.
const RUN_SPAN: f64 = 20.0;
/// A load that is down to this share has been halved, near enough.
const HALVED: f64 = 0.6;
/// If halving the load leaves this share of the latency, the load was not the cause.
const UNMOVED: f64 = 0.8;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Fast,
    /// Slow pages, but no more in a row than is usual here.
    Usual,
    /// With this many in flight, even the fastest page took this many times the site's best.
    Slow {
        load: f64,
        factor: f64,
    },
    /// Backing off did not help: these pages are simply slower. This was the load before.
    NotOurs {
        load: f64,
    },
}

#[derive(Debug)]
pub struct Latency {
    best: Seconds,
    /// Whether the best may still be that of the first few pages.
    is_rough: bool,
    mean: Seconds,
    deviation: Seconds,
    mean_load: f64,
    pages: f64,
    run: Run,
    usual_run: f64,
    /// The run in which the site was first found slow.
    onset: Option<Run>,
    /// Requests sent before the last verdict, or before the last fast page, say nothing about the load since.
    judged_at: Seconds,
}

/// Pages since the last fast one.
#[derive(Clone, Copy, Debug)]
struct Run {
    length: f64,
    fastest: Seconds,
    load: f64,
}

const NO_RUN: Run = Run { length: 0.0, fastest: f64::INFINITY, load: 0.0 };

impl Default for Latency {
    fn default() -> Self {
        Self {
            best: f64::INFINITY,
            is_rough: true,
            mean: 0.0,
            deviation: 0.0,
            mean_load: 0.0,
            pages: 0.0,
            run: NO_RUN,
            usual_run: 1.0,
            onset: None,
            judged_at: 0.0,
        }
    }
}

impl Latency {
    /// Takes successes only: errors are fast, and must never speed anything up.
    pub fn sample(&mut self, permit: &PermitState, now: Seconds) -> Option<Verdict> {
        let sample = now - permit.sent_at + NOISE_FLOOR;
        self.pages = (self.pages + 1.0).min(MEAN_SPAN);
        self.mean += (sample - self.mean) / self.pages;
        self.deviation += ((sample - self.mean).abs() - self.deviation) / self.pages;
        self.mean_load += (f64::from(permit.in_flight) - self.mean_load) / self.pages;
        // An early mean is rough, so it counts as higher than it is.
        let roughness = 1.0 + ROUGHNESS * (1.0 / self.pages - 1.0 / MEAN_SPAN);
        self.best = if self.pages >= FEWEST_PAGES {
            self.best.min(self.mean * roughness + self.deviation * LUCK)
        } else {
            self.best
        };
        // Fast pages are the first to come back, so the best mean may be theirs alone. One at full load shows no queue.
        let is_at_full_load = f64::from(permit.in_flight) >= self.mean_load * FULL_LOAD;
        let is_fast = sample <= self.best * FAST_FACTOR;
        let is_too_low = self.is_rough && sample < self.mean * FAR_FASTER && self.mean > self.best * FAST_FACTOR;
        if is_fast && is_at_full_load && is_too_low {
            self.is_rough = self.pages < MEAN_SPAN;
            (self.best, self.run, self.onset) = (self.mean, NO_RUN, None);
            return Some(Verdict::NotOurs { load: self.mean_load });
        }
        if permit.sent_at < self.judged_at {
            return self.onset.is_none().then_some(Verdict::Usual);
        }
        if is_fast {
            self.usual_run += (self.run.length - self.usual_run) / RUN_SPAN;
            (self.run, self.onset, self.judged_at) = (NO_RUN, None, permit.sent_at);
            return Some(Verdict::Fast);
        }
        let length = self.run.length + 1.0;
        let load = self.run.load + (f64::from(permit.in_flight) - self.run.load) / length;
        self.run = Run { length, fastest: self.run.fastest.min(sample), load };
        if length < SHORTEST_ALARM + USUAL_RUNS * self.usual_run {
            return (self.onset.is_none() && length <= 2.0 * (1.0 + self.usual_run)).then_some(Verdict::Usual);
        }
        let run = std::mem::replace(&mut self.run, NO_RUN);
        let onset = *self.onset.get_or_insert(run);
        self.judged_at = now;
        if run.load <= 1.0 || run.load <= onset.load * HALVED && run.fastest > onset.fastest * UNMOVED {
            (self.best, self.onset, self.usual_run) = (self.mean.max(run.fastest), None, self.usual_run + 1.0);
            self.mean = self.best;
            return Some(Verdict::NotOurs { load: onset.load });
        }
        Some(Verdict::Slow { load, factor: run.fastest / self.best })
    }
}
