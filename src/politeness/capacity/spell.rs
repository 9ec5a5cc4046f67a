//! A spell of slow pages under the crawl's load. If they were queueing, what the site served
//! meanwhile is what it can spare.

use super::costs::Costs;
use super::kind::PageKind;
use super::spare::Spare;
use crate::politeness::Seconds;

/// The logarithm of a ratio. A spell lasts while its pages are on the whole this much slower than
/// usual.
pub const SLOW: f64 = 0.2;
/// The same for a page that has plainly waited.
pub const VERY_SLOW: f64 = 0.7;
/// A spell is judged once it has this many pages, and has lasted this long.
const FEWEST_PAGES: usize = 10;
const SHORTEST: Seconds = 1.5;
/// A full list drops every other page, and from then on takes half as many.
const MAX_PAGES: usize = 128;
/// No site is taken to be more even than this, as a variance.
const LEAST_SCATTER: f64 = 0.02;
/// Pages. The spell's own scatter counts for this many beside that of the usual times.
const OWN_SCATTER: f64 = 4.0;
/// A queue shows well enough under this many times the load that fills the site.
const OVERLOAD: f64 = 2.5;
const LEAST_WINDOW: f64 = 3.0;
/// Pages. This many very slow ones in a row are a standing queue.
const STANDING: usize = 3;

/// One served page.
#[derive(Clone, Copy)]
pub struct Sample {
    pub kind: PageKind,
    pub sent_at: Seconds,
    pub took: Seconds,
    /// The crawl's requests in flight when it was sent, itself included.
    pub load: u32,
}

impl Sample {
    pub fn ended_at(&self) -> Seconds {
        self.sent_at + self.took
    }

    pub fn stretch(&self, costs: &Costs) -> f64 {
        costs.stretch(self.kind, self.took)
    }
}

#[derive(Clone)]
pub struct Spell {
    pages: Vec<Sample>,
    /// Each of `pages` stands for this many, of the `count` in all.
    stride: u32,
    count: u32,
    excess: f64,
    began_at: Seconds,
    pub ended_at: Seconds,
}

/// How slow a spell's pages were, by what is known now of their usual times.
#[derive(Clone, Copy)]
pub struct Slowness {
    pub stretch: f64,
    /// The stretch, in standard errors.
    pub certainty: f64,
}

impl Spell {
    pub fn beginning_with(page: &Sample) -> Self {
        Self {
            pages: Vec::new(),
            stride: 1,
            count: 0,
            excess: 0.0,
            began_at: page.ended_at(),
            ended_at: page.ended_at(),
        }
    }

    /// Returns whether the spell goes on. A page that went alone shows that the queue had emptied.
    pub fn extend(&mut self, page: Sample, stretch: f64) -> bool {
        self.excess += stretch - SLOW;
        self.ended_at = self.ended_at.max(page.ended_at());
        self.add(page);
        self.excess > 0.0 && page.load > 1
    }

    /// Also for a page that was on its way when the spell ended.
    pub fn add(&mut self, page: Sample) {
        if self.pages.len() >= MAX_PAGES {
            self.pages = self.pages.iter().copied().step_by(2).collect();
            self.stride *= 2;
        }
        if self.count.is_multiple_of(self.stride) {
            self.pages.push(page);
        }
        self.count += 1;
    }

    pub fn is_ripe(&self) -> bool {
        self.pages.len() >= FEWEST_PAGES && self.seconds() >= SHORTEST
    }

    /// Whether more pages would add little.
    pub fn is_spent(&self) -> bool {
        self.stride > 1 && self.is_ripe()
    }

    fn seconds(&self) -> Seconds {
        self.ended_at - self.began_at
    }

    /// While a queue stands, the load that is enough to keep it standing.
    pub fn gentle_window(&self, costs: &Costs) -> Option<u32> {
        let latest = self.pages.last_chunk::<STANDING>()?;
        let mut full_load = 0.0;
        for page in latest {
            let stretch = Some(page.stretch(costs)).filter(|&stretch| stretch >= VERY_SLOW)?;
            full_load += f64::from(page.load) / stretch.exp() / STANDING as f64;
        }
        Some(overload(full_load))
    }
}

/// The window that fills a site, and not much more.
pub fn overload(full_load: f64) -> u32 {
    (OVERLOAD * full_load).max(LEAST_WINDOW).ceil() as u32
}

/// A page counts for more, the more of the crawl's requests were ahead of it.
pub fn slowness(spells: &[Spell], costs: &Costs) -> Slowness {
    let [mut total, mut squares, mut first, mut second] = [0.0; 4];
    for page in spells.iter().flat_map(|spell| &spell.pages) {
        let weight = f64::from(page.load.saturating_sub(1));
        let stretch = page.stretch(costs);
        total += weight;
        squares += weight * weight;
        first += weight * stretch;
        second += weight * stretch * stretch;
    }
    let stretch = first / total;
    let own_scatter = second / total - stretch * stretch;
    let usual_pages = costs.weight().max(1.0);
    let scatter = (OWN_SCATTER * own_scatter + (usual_pages - 1.0) * costs.scatter)
        / (OWN_SCATTER + usual_pages - 1.0);
    let variance = scatter.max(LEAST_SCATTER) * (squares / (total * total) + 1.0 / usual_pages);
    Slowness {
        stretch,
        certainty: stretch / variance.sqrt(),
    }
}

/// The work that the site did for the crawl within the spells. A page is taken to have been worked
/// on for its usual cost, just before it came.
pub fn spare(spells: &[Spell], costs: &Costs) -> Option<Spare> {
    let mut work = 0.0;
    let mut pages = 0.0;
    for spell in spells {
        for page in &spell.pages {
            let cost = costs.usual_cost(page.kind);
            let began_at = (page.ended_at() - cost).max(spell.began_at);
            let within = (page.ended_at().min(spell.ended_at) - began_at).max(0.0);
            work += within * f64::from(spell.stride);
            pages += within / cost * f64::from(spell.stride);
        }
    }
    let seconds: Seconds = spells.iter().map(Spell::seconds).sum();
    let spare = Spare {
        workers: (work / seconds) as f32,
        pages: (pages / seconds) as f32,
        slowdown: slowness(spells, costs).stretch.exp() as f32,
        distance: costs.distance.unwrap_or(0.0) as f32,
        dear: Default::default(),
    };
    Some(spare).filter(Spare::is_sound)
}
