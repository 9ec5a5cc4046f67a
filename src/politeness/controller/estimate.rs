//! What refusals say about a site's rate limit. No one formula fits every limiter, so three bracket it.

use std::collections::VecDeque;

use super::trail::RunUp;
use crate::politeness::Seconds;

const MAX_CYCLES: usize = 6;
/// A cycle that served this many times the first burst kept to a rate that the site really allows.
const PROVEN_AFTER: f64 = 2.4;
/// A first refusal is taken to be about a window at least this long, and is answered with this share of its rate.
const SHORTEST_WINDOW: Seconds = 0.9;
const FIRST_SHARE: f64 = 0.82;
/// Where the estimate sits between its bounds at first, from 0 to 1. A rate that holds moves it up, and one that
/// fails moves it down, until this share of the way is left.
const FIRST_LEAN: f64 = 0.59;
const LEAN_UP: f64 = 0.45;
const LEAN_DOWN: f64 = 0.46;
/// The least that a refusal takes off. It is multiplied each time that the result is refused too, five times at most.
const MIN_CUT: f64 = 0.019;
const ESCALATION: f64 = 1.7;
/// One refusal takes the estimate no lower than this share of its upper bound.
const DEEPEST_FALL: f64 = 0.29;
/// An emptied bucket has a token again soon, so a longer silence means a window or a penalty.
const LONG_SILENCE: Seconds = 1.5;
/// Being wrong costs more then, so the estimate stays this far under its upper bound, and more after a steep climb.
const COSTLY_CUT: f64 = 0.083;
const STEEP_CUT: f64 = 0.21;
/// The yield of fewer pages than this says little.
const TELLING_CYCLE: f64 = 5.8;
/// What was sent longer than this before the first refusal, and than its pause, was no burst.
const LONGEST_BURST: Seconds = 20.0;

/// From the end of one pause to the end of the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cycle {
    pub served: f64,
    pub seconds: Seconds,
}

#[derive(Debug)]
pub struct Refusal {
    /// The rate that was refused.
    pub pace: f64,
    /// Since the last pause, and since the last long one.
    pub cycle: RunUp,
    pub history: RunUp,
    /// From the refusal to the end of its pause.
    pub silence: Seconds,
}

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub rate: f64,
    pub at_most: f64,
    /// The seconds of crawling that such a refusal loses.
    pub loss: Seconds,
}

#[derive(Debug)]
pub struct Evidence {
    /// The run-up to the first refusal. It is the steepest, so it shows the burst that the site allows.
    burst: RunUp,
    pub burst_size: f64,
    latest: Refusal,
    /// Newest first.
    cycles: VecDeque<Cycle>,
    /// The last estimate, if it held.
    held: f64,
    /// The most that later cycles have yielded, and those that are still too short to count.
    pub best_yield: f64,
    untold: Cycle,
    lean: f64,
    /// Estimates in a row that were refused.
    pub misses: u32,
    pub refusals: u32,
}

impl Evidence {
    pub fn new(refusal: Refusal, cycle: Cycle, known_burst: Option<f64>) -> Self {
        let span = refusal.silence.max(LONGEST_BURST);
        let burst_size = (refusal.cycle.rate_over(span) * span).min(known_burst.unwrap_or(f64::INFINITY));
        let (burst, cycles) = (refusal.cycle.clone(), [cycle].into());
        Self {
            burst,
            burst_size,
            latest: refusal,
            cycles,
            held: 0.0,
            best_yield: 0.0,
            untold: Cycle::default(),
            lean: FIRST_LEAN,
            misses: 0,
            refusals: 1,
        }
    }

    /// `floor` was the last estimate, and `was_probing` says whether the rate had climbed from it.
    pub fn add(&mut self, refusal: Refusal, cycle: Cycle, floor: f64, was_probing: bool) {
        // After a long calm, a quick refusal means that the limit has changed, and older cycles would mislead.
        if self.cycles.front().is_some_and(|last| self.proves(last)) {
            self.cycles.clear();
        }
        // A cycle that served less than the first burst began too fast, whatever it then climbed to.
        let was_probing = was_probing && cycle.served > self.burst_size;
        let has_held = was_probing && self.proves(&cycle);
        self.held = if has_held { floor } else { 0.0 };
        self.misses = if was_probing { 0 } else { self.misses + 1 };
        if self.refusals > 1 && has_held {
            self.lean = 1.0 - (1.0 - self.lean) * LEAN_UP;
        } else if self.refusals > 1 && !was_probing {
            self.lean *= LEAN_DOWN;
        }
        self.untold = Cycle { served: self.untold.served + cycle.served, seconds: self.untold.seconds + cycle.seconds };
        if self.untold.served >= TELLING_CYCLE {
            let Cycle { served, seconds } = std::mem::take(&mut self.untold);
            self.best_yield = self.best_yield.max(served / seconds);
        }
        self.cycles.truncate(MAX_CYCLES - 1);
        self.cycles.push_front(cycle);
        (self.latest, self.refusals) = (refusal, self.refusals.saturating_add(1));
    }

    /// The site was still refusing when the pause ended.
    pub fn lengthen_silence(&mut self, by: Seconds) {
        self.latest.silence += by;
        self.cycles[0].seconds += by;
    }

    /// What the last cycle yielded, if it was long enough to show a sustainable rate.
    pub fn proven_rate(&self) -> f64 {
        let last = &self.cycles[0];
        if self.proves(last) { last.served / last.seconds } else { 0.0 }
    }

    pub fn estimate(&self) -> Estimate {
        let Refusal { pace, cycle, history, silence } = &self.latest;
        let yielded = self.yielded();
        let escalation = ESCALATION.powi(self.misses.min(5) as i32);
        if self.refusals == 1 {
            // A wait hints at the window: a full one has to pass before the next request.
            let hinted = FIRST_SHARE * cycle.rate_over(silence.max(SHORTEST_WINDOW));
            return Estimate { rate: hinted.max(yielded).min(pace * (1.0 - MIN_CUT)), at_most: *pace, loss: *silence };
        }
        // A window that the first burst filled is full again wherever this run was as dense. High for a bucket.
        let at_most = history.rate_where_it_matches(&self.burst).unwrap_or(*pace).min(*pace).max(yielded);
        let at_least = yielded.max(self.as_bucket(at_most)).max(self.held.min(at_most));
        let (rate, loss) = if *silence > LONG_SILENCE.max(2.0 / at_least) {
            let cut = (COSTLY_CUT + STEEP_CUT * (pace / at_most).ln().max(0.0)) * escalation;
            (at_least.max(at_most * (1.0 - cut).max(DEEPEST_FALL)), *silence)
        } else {
            // A bucket fills during the pause, and gives that time back.
            let loss = silence - cycle.depth_at(at_least) / at_least;
            ((at_least + self.lean * (at_most - at_least)).max(at_most * DEEPEST_FALL), loss)
        };
        let cut = pace * (1.0 - MIN_CUT * escalation);
        Estimate { rate: rate.min(cut.max(yielded)).min(pace * (1.0 - MIN_CUT)), at_most, loss }
    }

    fn proves(&self, cycle: &Cycle) -> bool {
        cycle.served > PROVEN_AFTER * self.burst_size
    }

    /// Pages served over whole cycles. Exact for a fixed window and for a bucket that never overflowed; else low.
    fn yielded(&self) -> f64 {
        let totals = self.cycles.iter().scan((0.0, 0.0), |(served, seconds), cycle| {
            (*served, *seconds) = (*served + cycle.served, *seconds + cycle.seconds);
            Some(*served / *seconds)
        });
        totals.fold(0.0, f64::max)
    }

    /// The rate at which this run and the first would have emptied a bucket of the same depth. Low for a window.
    fn as_bucket(&self, at_most: f64) -> f64 {
        let (mut low, mut high) = (0.0, at_most);
        for _ in 0..12 {
            let middle = (low + high) / 2.0;
            if self.latest.cycle.depth_at(middle) >= self.burst.depth_at(middle) { low = middle } else { high = middle }
        }
        low
    }
}
