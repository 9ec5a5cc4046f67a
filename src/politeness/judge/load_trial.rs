//! Finds out whether our load causes a site's failures, such as closed connections and 502s. A
//! limiter fails nothing below the rate that it has been serving, whereas chance fails the same
//! share at any rate. So a trial slows down until the next failure, which on a site that fails by
//! chance is soon.

use std::ops::Range;

use super::noise::USUAL_SPAN;
use crate::politeness::Seconds;
use crate::politeness::controller::TRIAL_PAGES;

/// Failures. This many, after the run that came first, start a trial. Each acquittal doubles it, so
/// trials become rare.
const FIRST_TRIAL_AT: f64 = 3.0;
/// The share of the served rate that a trial runs at. It allows for that rate being measured from a
/// few pages.
const TRIAL_SHARE: f64 = 0.75;
/// Failures. A trial convicts once chance would have caused this many, and there has been none.
const PROOF: f64 = 8.0;

#[derive(Clone, Debug)]
pub struct LoadTrial {
    stage: Stage,
    /// The failures that start the next trial.
    due_at: f64,
    /// The pages since the last failure.
    clean_run: f64,
    /// The pages since a failure last ended a clean run that was long enough to count as safe.
    since_onset: f64,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    Calm,
    Counting(Counts),
    /// The trial begins with the first page that is served at `rate`, since a window may have to
    /// end first.
    Slowed {
        counts: Counts,
        rate: f64,
        since: Seconds,
        clean_pages: f64,
    },
    /// The site served every request at this rate.
    Convicted(f64),
    /// The site stopped serving all at once. That is a spent quota, unless it proves to have been
    /// an outage.
    Presumed,
}

/// The answers since a first failure. The run of failures that it began is left out, as that may be
/// an outage.
#[derive(Clone, Copy, Debug)]
struct Counts {
    began: Seconds,
    has_recovered: bool,
    pages: f64,
    failures: f64,
}

impl Default for LoadTrial {
    fn default() -> Self {
        Self {
            stage: Stage::Calm,
            due_at: FIRST_TRIAL_AT,
            clean_run: 0.0,
            since_onset: f64::INFINITY,
        }
    }
}

impl LoadTrial {
    /// The rate of a trial that is under way.
    pub fn rate(&self) -> Option<f64> {
        if let Stage::Slowed { rate, .. } = self.stage {
            Some(rate)
        } else {
            None
        }
    }

    /// Whether failures are taken for refusals.
    pub fn blames_load(&self) -> bool {
        matches!(self.stage, Stage::Convicted(_) | Stage::Presumed)
    }

    pub fn is_presumed(&self) -> bool {
        matches!(self.stage, Stage::Presumed)
    }

    /// If this page completes the proof, returns the range in which the limit is likely to lie.
    pub fn served(&mut self, sent_at: Seconds) -> Option<Range<f64>> {
        self.clean_run += 1.0;
        self.since_onset += 1.0;
        match &mut self.stage {
            Stage::Counting(counts) => {
                counts.pages += 1.0;
                counts.has_recovered |= sent_at > counts.began;
                // Failures this rare cost less than a trial would.
                if counts.pages > USUAL_SPAN * (counts.failures + 1.0) {
                    self.stage = Stage::Calm;
                }
            }
            Stage::Slowed {
                counts,
                rate,
                since,
                clean_pages,
            } if sent_at > *since => {
                *since = if *clean_pages == 0.0 { sent_at } else { *since };
                *clean_pages += 1.0;
                if *clean_pages * counts.share() >= PROOF {
                    let served_rate = *rate / TRIAL_SHARE;
                    self.stage = Stage::Convicted(*rate);
                    return Some(served_rate..served_rate / TRIAL_SHARE);
                }
            }
            _ => {}
        }
        None
    }

    pub fn failed(&mut self, sent_at: Seconds) {
        if std::mem::take(&mut self.clean_run) >= TRIAL_PAGES {
            self.since_onset = 0.0;
        }
        match &mut self.stage {
            Stage::Calm => self.stage = Stage::Counting(Counts::new(sent_at)),
            Stage::Counting(counts) if counts.has_recovered && sent_at > counts.began => {
                counts.failures += 1.0;
                if counts.failures >= self.due_at {
                    let rate = TRIAL_SHARE * counts.pages / (sent_at - counts.began);
                    self.stage = Stage::Slowed {
                        counts: *counts,
                        rate,
                        since: sent_at,
                        clean_pages: 0.0,
                    };
                }
            }
            Stage::Slowed {
                counts,
                since,
                clean_pages: 0.0,
                ..
            } => {
                counts.failures += 1.0;
                *since = since.max(sent_at);
            }
            Stage::Slowed { counts, since, .. } if sent_at > *since => {
                // A site that fails most requests is worth another trial as soon.
                if counts.failures < counts.pages {
                    self.due_at = (2.0 * self.due_at).min(USUAL_SPAN);
                }
                self.stage = Stage::Counting(Counts::new(sent_at));
            }
            _ => {}
        }
    }

    /// Call this when failures are as dense as in an outage. If they came suddenly they are now
    /// taken for refusals.
    pub fn presume_lockout(&mut self) -> bool {
        if self.since_onset <= TRIAL_PAGES {
            self.stage = Stage::Presumed;
        }
        self.is_presumed()
    }

    /// Whether a failure at this rate contradicts the trial that convicted the site.
    pub fn is_contradicted_at(&self, rate: f64) -> bool {
        matches!(self.stage, Stage::Convicted(clean) if rate < clean * TRIAL_SHARE)
    }

    pub fn acquit(&mut self) {
        if self.blames_load() {
            self.stage = Stage::Calm;
        }
    }
}

impl Counts {
    fn new(began: Seconds) -> Self {
        Self {
            began,
            has_recovered: false,
            pages: 0.0,
            failures: 0.0,
        }
    }

    fn share(&self) -> f64 {
        self.failures / (self.failures + self.pages)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Answers requests a second apart: `.` is a page and `x` a failure.
    #[derive(Default)]
    struct Host {
        trial: LoadTrial,
        now: Seconds,
    }

    impl Host {
        fn answer(&mut self, answers: &str) -> &mut LoadTrial {
            for answer in answers.chars() {
                self.now += 1.0;
                if answer == 'x' {
                    self.trial.failed(self.now)
                } else {
                    _ = self.trial.served(self.now)
                }
            }
            &mut self.trial
        }
    }

    #[test]
    fn failures_that_stop_below_the_served_rate_are_the_loads() {
        let mut host = Host::default();
        assert_eq!(host.answer("x.x.x.x").rate(), Some(0.5 * TRIAL_SHARE));
        assert!(!host.answer(&".".repeat(15)).blames_load());
        assert!(host.answer(".").blames_load() && host.trial.rate().is_none());
        assert!(host.trial.is_contradicted_at(0.2) && !host.trial.is_contradicted_at(0.5));
    }

    #[test]
    fn a_failure_ends_a_trial_and_the_next_comes_later() {
        let mut host = Host::default();
        assert!(host.answer(&"...x".repeat(4)).rate().is_some());
        assert!(host.answer("...x").rate().is_none());
        assert!(host.answer(&"...x".repeat(5)).rate().is_none());
        assert!(host.answer("...x").rate().is_some());
    }

    #[test]
    fn neither_one_run_of_failures_nor_rare_ones_start_a_trial() {
        let mut host = Host::default();
        host.answer(&"x".repeat(50));
        for _ in 0..20 {
            assert!(host.answer(&(".".repeat(500) + "x")).rate().is_none());
        }
    }

    #[test]
    fn only_a_run_that_follows_clean_service_is_presumed_to_be_a_lockout() {
        assert!(
            Host::default()
                .answer("............x..xxxx")
                .presume_lockout()
        );
        assert!(!Host::default().answer("xxxx").presume_lockout());
        assert!(!Host::default().answer("..x...x....xxxx").presume_lockout());
    }
}
