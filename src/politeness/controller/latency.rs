//! Notices a site that gets slower under our load. Queueing delays every page, whereas a mix of
//! fast and slow pages leaves some fast. So the sign of queueing is a long run without one fast
//! page.

use crate::politeness::Seconds;

/// Seconds. This is added to every sample, so that a change of a few milliseconds does not count. A
/// busy proxy causes that much itself.
const NOISE_FLOOR: Seconds = 0.03;
/// A ratio of latencies. Smaller differences are ordinary variation, so a page within it of the
/// baseline is fast.
const TOLERANCE: f64 = 1.2;
/// Samples. Means are taken over this many, which smooths out a mix of pages and still follows a
/// change.
const MEAN_SPAN: f64 = 20.0;
/// Pages. A mean of fewer is too much a matter of luck to be the baseline.
const FEWEST_PAGES: f64 = 2.0;
/// A share of the mean latency. A page this fast under full load shows that the slow ones are not
/// queueing.
const FAR_FASTER: f64 = 0.35;
/// In usual gaps between fast pages. Chance makes a run this long about once in a thousand.
const LONG_RUN: f64 = 7.0;

#[derive(Clone, Debug, PartialEq)]
pub enum LatencyFinding {
    Fast,
    /// The page was slow, but there have been no more slow ones in a row than is usual here.
    Usual,
    /// It is too early to tell.
    Unclear,
    /// With `load` in flight, even the fastest page took `factor` times the baseline.
    Queueing {
        load: f64,
        factor: f64,
    },
    /// The pages are slow whatever the load, so the earlier `load` was fine.
    SlowPages {
        load: f64,
    },
}

#[derive(Clone, Debug)]
pub struct LatencyMonitor {
    /// The lowest mean latency so far.
    baseline: Seconds,
    /// Whether the baseline may still be that of the first few pages.
    is_provisional: bool,
    mean: Seconds,
    mean_load: f64,
    pages: f64,
    run: SlowRun,
    /// The mean number of pages from one fast page to the next.
    usual_gap: f64,
    /// The run that first showed queueing, if no page has been fast since.
    onset: Option<SlowRun>,
    /// Requests sent before the last finding, or before the last fast page, say nothing about the
    /// load since.
    judged_at: Seconds,
}

/// The pages since the last fast one.
#[derive(Clone, Copy, Debug)]
struct SlowRun {
    length: f64,
    fastest: Seconds,
    mean_load: f64,
}

impl Default for SlowRun {
    fn default() -> Self {
        Self {
            length: 0.0,
            fastest: f64::INFINITY,
            mean_load: 0.0,
        }
    }
}

impl Default for LatencyMonitor {
    fn default() -> Self {
        Self {
            baseline: f64::INFINITY,
            is_provisional: true,
            mean: 0.0,
            mean_load: 0.0,
            pages: 0.0,
            run: SlowRun::default(),
            usual_gap: 1.0,
            onset: None,
            judged_at: 0.0,
        }
    }
}

impl LatencyMonitor {
    /// Takes served pages only. Errors are fast, and must never speed anything up.
    pub fn sample(&mut self, sent_at: Seconds, in_flight: u32, now: Seconds) -> LatencyFinding {
        let latency = now - sent_at + NOISE_FLOOR;
        let load = f64::from(in_flight);
        self.pages = (self.pages + 1.0).min(MEAN_SPAN);
        self.mean += (latency - self.mean) / self.pages;
        self.mean_load += (load - self.mean_load) / self.pages;
        if self.pages >= FEWEST_PAGES {
            self.baseline = self.baseline.min(self.mean);
        }
        let fast = self.baseline * TOLERANCE;
        // Fast pages are the first to come back, so an early baseline may be theirs alone.
        let shows_no_queue =
            latency <= fast && latency < self.mean * FAR_FASTER && load >= self.mean_load;
        if self.is_provisional && self.mean > fast && shows_no_queue {
            self.is_provisional = self.pages < MEAN_SPAN;
            self.baseline = self.mean;
            self.run = SlowRun::default();
            self.onset = None;
            return LatencyFinding::SlowPages {
                load: self.mean_load,
            };
        }
        if sent_at < self.judged_at {
            return if self.onset.is_none() {
                LatencyFinding::Usual
            } else {
                LatencyFinding::Unclear
            };
        }
        let length = self.run.length + 1.0;
        if latency <= fast {
            self.usual_gap += (length - self.usual_gap) / MEAN_SPAN;
            self.run = SlowRun::default();
            self.onset = None;
            self.judged_at = sent_at;
            return LatencyFinding::Fast;
        }
        let mean_load = self.run.mean_load + (load - self.run.mean_load) / length;
        self.run = SlowRun {
            length,
            fastest: self.run.fastest.min(latency),
            mean_load,
        };
        if length >= LONG_RUN * self.usual_gap {
            self.judged_at = now;
            self.judge_run(load)
        } else if length <= self.usual_gap && self.onset.is_none() {
            LatencyFinding::Usual
        } else {
            LatencyFinding::Unclear
        }
    }

    /// A long run of slow pages is queueing, unless halving the load has not made them faster.
    fn judge_run(&mut self, load: f64) -> LatencyFinding {
        let run = std::mem::take(&mut self.run);
        let onset = *self.onset.get_or_insert(run);
        let is_unmoved =
            run.mean_load <= onset.mean_load / 2.0 && run.fastest * TOLERANCE > onset.fastest;
        if is_unmoved || run.mean_load <= 1.0 {
            self.mean = self.mean.max(run.fastest);
            self.baseline = self.mean;
            self.onset = None;
            self.usual_gap += 1.0;
            return LatencyFinding::SlowPages {
                load: onset.mean_load,
            };
        }
        LatencyFinding::Queueing {
            load,
            factor: run.fastest / self.baseline,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use LatencyFinding::{Fast, Queueing, SlowPages};

    #[derive(Default)]
    struct Host {
        monitor: LatencyMonitor,
        now: Seconds,
    }

    impl Host {
        fn with_baseline(latency: Seconds) -> Self {
            let mut host = Self::default();
            for _ in 0..30 {
                assert_eq!(host.page(latency, 2), Fast);
            }
            host
        }

        fn page(&mut self, latency: Seconds, in_flight: u32) -> LatencyFinding {
            let sent_at = self.now;
            self.now += latency;
            self.monitor.sample(sent_at, in_flight, self.now)
        }

        /// Serves such pages until there is a finding about their slowness.
        fn conclusion(&mut self, latency: Seconds, in_flight: u32) -> Option<LatencyFinding> {
            (0..100)
                .map(|_| self.page(latency, in_flight))
                .find(|found| matches!(found, Queueing { .. } | SlowPages { .. }))
        }
    }

    #[test]
    fn a_long_run_of_slow_pages_is_queueing() {
        let found = Host::with_baseline(0.1).conclusion(0.36, 8);
        assert!(
            matches!(
                found,
                Some(Queueing {
                    load: 8.0,
                    factor: 2.9..3.1
                })
            ),
            "{found:?}"
        );
    }

    #[test]
    fn a_change_of_a_few_milliseconds_is_not_queueing() {
        assert_eq!(Host::with_baseline(0.001).conclusion(0.003, 8), None);
    }

    #[test]
    fn slow_pages_among_fast_ones_are_not_queueing() {
        let mut host = Host::with_baseline(0.1);
        for latency in [1.0, 1.0, 1.0, 1.0, 0.1].repeat(50) {
            assert!(!matches!(host.page(latency, 8), Queueing { .. }));
        }
    }

    #[test]
    fn pages_that_stay_slow_at_half_the_load_become_the_baseline() {
        let mut host = Host::with_baseline(0.1);
        host.conclusion(0.4, 8);
        assert_eq!(host.conclusion(0.4, 4), Some(SlowPages { load: 8.0 }));
        assert_eq!(host.page(0.4, 8), Fast);
    }

    #[test]
    fn pages_that_get_faster_at_half_the_load_were_queueing() {
        let mut host = Host::with_baseline(0.1);
        host.conclusion(0.4, 8);
        assert!(matches!(host.conclusion(0.2, 4), Some(Queueing { .. })));
    }

    #[test]
    fn a_baseline_from_a_few_fast_pages_is_corrected_by_a_fast_page_under_full_load() {
        let mut host = Host::default();
        for latency in [0.1, 0.1, 1.0, 1.0, 1.0] {
            _ = host.page(latency, 4);
        }
        assert_eq!(host.page(0.1, 4), SlowPages { load: 4.0 });
    }
}
