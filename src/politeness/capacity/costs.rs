//! How long each kind of page takes when the crawl is not in its way.

use std::num::NonZeroUsize;

use lru::LruCache;

use super::kind::PageKind;
use crate::politeness::Seconds;

/// Added to both sides when times are compared, so that a change of a few milliseconds does not
/// count.
pub const NOISE_FLOOR: Seconds = 0.03;
const MAX_SECTIONS: NonZeroUsize = NonZeroUsize::new(64).unwrap();
/// Pages. A mean is taken over this many.
const SPAN: f64 = 32.0;
/// Pages. What the past counts for when a site is measured afresh.
const FADED: f64 = 2.0;
/// The logarithm of a ratio. One page counts as no slower or quicker than this, since it may be of
/// a kind that is not known yet.
const OUTLIER: f64 = 1.6;
/// A section is dear if its pages cost this long, and this many times the cheapest section's.
const DEAR_COST: Seconds = 0.4;
const DEAR_FACTOR: f64 = 4.0;
/// A section's latest quickest time rises by this with each slower page, so that one 304 is forgotten.
const QUICKEST_RISE: f64 = 1.25;
/// However far away a site seems, this share of a page's time counts as its cost.
const LEAST_COST: f64 = 0.25;

#[derive(Clone, smart_default::SmartDefault)]
pub struct Costs {
    all: Times,
    #[default(LruCache::sparse(MAX_SECTIONS))]
    sections: LruCache<u16, Times>,
    /// The variance of the logarithm of a page's time, about that of its kind.
    pub scatter: f64,
    /// The round trip, if robots.txt has shown it.
    pub distance: Option<Seconds>,
}

#[derive(Clone, Copy, Default)]
struct Times {
    /// The pages that are in `usual`.
    weight: f64,
    usual: Usual,
    /// Of all its pages, whatever the load.
    seen: u32,
    quickest: Seconds,
    lately_quickest: Seconds,
}

#[derive(Clone, Copy, Default)]
pub struct Usual {
    /// The mean time, and the mean of its logarithm, which a long tail moves less.
    took: Seconds,
    level: f64,
}

/// The scale on which times are compared.
pub fn level(took: Seconds) -> f64 {
    (took + NOISE_FLOOR).ln()
}

/// The least cost of a dear page, on a site that has pages of the cost `cheap`.
pub fn dear_beside(cheap: Seconds) -> Seconds {
    DEAR_COST.max(DEAR_FACTOR * cheap)
}

impl Usual {
    fn of(took: Seconds) -> Self {
        Self {
            took,
            level: level(took),
        }
    }
}

impl Times {
    fn see(&mut self, took: Seconds) {
        if self.seen == 0 {
            self.quickest = took;
            self.lately_quickest = took;
        }
        self.quickest = took.min(self.quickest);
        self.lately_quickest = took.min(self.lately_quickest * QUICKEST_RISE);
        self.seen = self.seen.saturating_add(1);
    }

    fn learn(&mut self, page: Usual, may_move: bool) {
        if self.weight < SPAN || may_move {
            self.weight = (self.weight + 1.0).min(SPAN);
            self.usual.took += (page.took - self.usual.took) / self.weight;
            self.usual.level += (page.level - self.usual.level) / self.weight;
        }
    }

    /// Under load a section's pages may all have queued, but it takes no less than a wider one
    /// unless that has been seen.
    fn within(&self, wider: Usual) -> Usual {
        if self.weight > 0.0 {
            self.usual
        } else if self.seen > 1 && self.quickest > wider.took {
            Usual::of(self.quickest)
        } else {
            wider
        }
    }
}

impl Costs {
    /// For any page, whatever the load.
    pub fn see(&mut self, kind: PageKind, took: Seconds) {
        self.all.see(took);
        for key in kind.keys() {
            self.sections
                .get_or_insert_mut(key, Times::default)
                .see(took);
        }
    }

    /// For a page that the crawl's other requests have not delayed. Unless it `may_move`, a mean
    /// stays as it is once it is well known.
    pub fn learn(&mut self, kind: PageKind, took: Seconds, may_move: bool) {
        if self.all.weight > 0.0 {
            self.scatter += (self.stretch(kind, took).powi(2) - self.scatter) / self.all.weight;
        }
        let page = Usual::of(took);
        self.all.learn(page, may_move);
        for key in kind.keys() {
            if let Some(times) = self.sections.peek_mut(&key) {
                times.learn(page, may_move);
            }
        }
    }

    /// Lets the next pages outweigh the earlier ones.
    pub fn fade(&mut self) {
        let sections = self.sections.iter_mut().map(|(_, times)| times);
        for times in sections.chain([&mut self.all]) {
            times.weight = times.weight.min(FADED);
        }
    }

    /// The number of pages that the usual times rest on.
    pub fn weight(&self) -> f64 {
        self.all.weight
    }

    /// With fewer pages behind the usual times, a site may seem slow only because those were lucky.
    pub fn is_known(&self) -> bool {
        self.all.weight >= SPAN / 2.0
    }

    pub fn is_well_known(&self) -> bool {
        self.all.weight >= SPAN
    }

    pub fn pages(&self) -> u32 {
        self.all.seen
    }

    fn usual(&self, kind: PageKind) -> Usual {
        let known = kind.keys().filter_map(|key| self.sections.peek(&key));
        let widest = self.all.within(Usual::of(self.all.quickest));
        known.fold(widest, |wider, times| times.within(wider))
    }

    /// The logarithm of how many times its usual time a page took.
    pub fn stretch(&self, kind: PageKind, took: Seconds) -> f64 {
        (level(took) - self.usual(kind).level).clamp(-OUTLIER, OUTLIER)
    }

    /// The seconds of one worker that a page of this kind takes.
    pub fn usual_cost(&self, kind: PageKind) -> Seconds {
        self.cost(self.usual(kind).took)
    }

    /// What is left of a page's time without the round trip.
    pub fn cost(&self, took: Seconds) -> Seconds {
        (took - self.distance.unwrap_or(0.0)).max(took * LEAST_COST)
    }

    /// Whether a page that `took` this long is of a far dearer kind than `cheap`. The first of its
    /// kind may be, if it is known what the other's own section costs.
    pub fn could_block(&self, kind: PageKind, took: Seconds, cheap: PageKind) -> bool {
        let times = |key| self.sections.peek(&key);
        let is_new = kind.keys().filter_map(times).any(|own| own.seen == 1);
        let is_known = cheap.keys().filter_map(times).all(|own| own.weight > 0.0);
        let cost = match is_new && is_known {
            true => self.cost(took),
            false => self.usual_cost(kind),
        };
        cost >= dear_beside(self.usual_cost(cheap))
    }

    /// Whether a section is dear. `None` if that is not clear.
    pub fn is_dear(&self, key: u16) -> Option<bool> {
        let known = |times: &&Times| times.seen > 1;
        let sections = self.sections.iter().map(|(_, times)| times).filter(known);
        let cheapest = sections
            .map(|times| times.lately_quickest)
            .reduce(f64::min)?;
        let least = dear_beside(self.cost(cheapest));
        let times = self.sections.peek(&key).filter(known)?;
        // A section that also holds cheap pages does not become dear, whatever its mean. Nor does
        // one quick page make a dear one cheap.
        let is_dear = self.cost(times.lately_quickest) >= least;
        let is_cheap = times.weight == 0.0 || self.cost(times.usual.took) < least;
        (is_dear || is_cheap).then_some(is_dear)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::politeness::capacity::kind::tests::kind;

    #[test]
    fn a_dear_section_stays_dear_through_a_quick_answer_and_its_parent_does_not_become_so() {
        let mut costs = Costs::default();
        let [blame, tree] = ["/repo/blame/1", "/repo/tree/1"].map(kind);
        let [parent, own] = [0, 1].map(|depth| blame.keys().nth(depth).unwrap());
        let mut serve = |kind, took| {
            costs.see(kind, took);
            costs.learn(kind, took, true);
            [parent, own].map(|key| costs.is_dear(key))
        };
        for _ in 0..4 {
            serve(tree, 0.05);
            assert_ne!(serve(blame, 3.0)[0], Some(true));
        }
        assert_eq!(serve(blame, 3.0)[1], Some(true));
        assert_ne!(serve(blame, 0.01)[1], Some(false));
    }

    #[test]
    fn a_queue_does_not_make_a_sites_only_section_dear() {
        let mut costs = Costs::default();
        let page = kind("/page/1");
        for took in [0.2].into_iter().chain([3.0; 40]) {
            costs.see(page, took);
        }
        assert_eq!(costs.is_dear(page.keys().next().unwrap()), Some(false));
    }
}
