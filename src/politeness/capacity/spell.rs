//! A spell of slow pages under the crawl's load. If they were queueing, what the site served
//! meanwhile is what it can spare. A *blockage* is a spell in which cheap pages waited behind the
//! crawl's own dear ones, and none got past.

use super::costs::{Costs, dear_beside};
use super::kind::PageKind;
use super::spare::Spare;
use crate::politeness::Seconds;

/// The logarithm of a ratio. A spell lasts while its pages are on the whole this much slower than
/// usual.
pub const SLOW: f64 = 0.2;
/// The same for a page that has plainly waited.
pub const VERY_SLOW: f64 = 0.7;
/// A spell is judged once it has lasted this long, and so many pages bear it out.
const SHORTEST: Seconds = 2.0;
const FEWEST_PAGES: u32 = 7;
/// So many are enough if they have waited behind the crawl's own dear pages.
const BLOCKED_PAGES: u32 = 2;
/// Visitors who come during a spell are partly served after it, so the crawl gets more in it than
/// the site can spare for long. This is the share that lasts.
const LASTING: f64 = 0.87;
/// A full list drops every other page, and from then on takes half as many.
const MAX_PAGES: usize = 128;
/// No site is taken to be more even than this, as a variance.
const LEAST_SCATTER: f64 = 0.02;
/// Pages. The spell's own scatter counts for this many beside that of the usual times.
const OWN_SCATTER: f64 = 4.0;
/// A queue shows well enough under this many times the load that fills the site.
const OVERLOAD: f64 = 2.0;
const LEAST_WINDOW: f64 = 2.0;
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
    /// Whether the clients were asking for more than the crawl was sending.
    pub had_waited: bool,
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
    pub count: u32,
    /// The pages that bear it out, and how much slower than `SLOW` they were in all.
    proofs: u32,
    excess: f64,
    /// If it began behind a dear page of the crawl's own, when the last quick page had been sent.
    clear_at: Option<Seconds>,
    /// Once a queue has stood, the load that is enough to keep it standing.
    pub gentle_window: Option<u32>,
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

impl Slowness {
    pub fn is_at_least(self, certainty: f64) -> bool {
        self.certainty >= certainty && self.stretch > SLOW
    }
}

impl Spell {
    pub fn beginning_with(page: &Sample) -> Self {
        Self {
            pages: Vec::new(),
            stride: 1,
            count: 0,
            proofs: 0,
            excess: 0.0,
            clear_at: None,
            gentle_window: None,
            began_at: page.ended_at(),
            ended_at: page.ended_at(),
        }
    }

    /// The spell that begins with `page`, if that has plainly waited behind `dear`.
    pub fn blockage(page: &Sample, dear: Sample, clear_at: Seconds, costs: &Costs) -> Option<Self> {
        let was_ahead = (dear.sent_at..dear.ended_at()).contains(&page.sent_at);
        // No page gets past a full site. A slow exit delays only its own.
        let has_waited = page.stretch(costs) >= 2.0 * VERY_SLOW && clear_at < page.sent_at;
        (was_ahead && has_waited && costs.could_block(dear.kind, dear.took, page.kind)).then(|| {
            Self {
                pages: vec![dear],
                clear_at: Some(clear_at),
                began_at: page.sent_at,
                ..Self::beginning_with(page)
            }
        })
    }

    pub fn is_blockage(&self) -> bool {
        self.clear_at.is_some()
    }

    /// Returns whether the spell goes on. The pages that were already on their way do not bear it
    /// out, since one stall delays them all. One that went alone shows that the queue had emptied.
    pub fn extend(&mut self, page: Sample, costs: &Costs) -> bool {
        self.ended_at = self.ended_at.max(page.ended_at());
        self.add(page);
        self.gentle_window = self.standing_window(costs).or(self.gentle_window);
        if page.sent_at < self.began_at {
            return true;
        }
        self.proofs += 1;
        self.excess += page.stretch(costs) - SLOW;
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

    /// Whether the site stopped just when the crawl sent it one more dear page. A stall seldom does.
    pub fn began_with_a_dear_page(&self, costs: &Costs) -> bool {
        let Some(clear_at) = self.clear_at else {
            return false;
        };
        let is_its_cause = |page: &Sample| {
            let outlasts_it = page.ended_at() > self.began_at + dear_beside(0.0);
            let is_dear = costs.usual_cost(page.kind) >= dear_beside(0.0);
            is_dear && outlasts_it && (clear_at..self.began_at).contains(&page.sent_at)
        };
        self.pages.iter().any(is_its_cause)
    }

    pub fn kinds(&self) -> impl Iterator<Item = PageKind> {
        self.pages.iter().map(|page| page.kind)
    }

    pub fn teach(&self, costs: &mut Costs) {
        for page in &self.pages {
            costs.learn(page.kind, page.took, true);
        }
    }

    pub fn is_slow(&self, certainty: f64, costs: &Costs) -> bool {
        slowness(std::slice::from_ref(self), costs).is_at_least(certainty)
    }

    pub fn is_ripe(&self) -> bool {
        match self.is_blockage() {
            // Each further blockage would stop the site for as long as a dear page takes.
            true => self.proofs >= BLOCKED_PAGES,
            false => self.proofs >= FEWEST_PAGES && self.seconds() >= SHORTEST,
        }
    }

    /// Whether more pages would add little.
    pub fn is_spent(&self) -> bool {
        self.stride > 1 && self.is_ripe()
    }

    fn seconds(&self) -> Seconds {
        self.ended_at - self.began_at
    }

    fn standing_window(&self, costs: &Costs) -> Option<u32> {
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
fn overload(full_load: f64) -> u32 {
    (OVERLOAD * full_load).max(LEAST_WINDOW).ceil() as u32
}

/// The window under which a site that can spare this much shows it again.
pub fn test_window(spare: Spare, has_dear_pages: bool) -> u32 {
    let blocking = spare.workers.ceil() as u32;
    let least = if has_dear_pages {
        blocking.saturating_add(BLOCKED_PAGES)
    } else {
        0
    };
    overload(spare.full_load()).max(least)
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
    // A standing queue evens its pages out, so a spell of uneven ones is more likely to be chance.
    let is_standing = !spells.iter().any(Spell::is_blockage);
    let scatter = scatter.max(if is_standing { own_scatter } else { 0.0 });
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
            // The pages that make a blockage have waited for nothing.
            let cost = match spell.is_blockage() && page.sent_at < spell.began_at {
                true => page.took,
                false => costs.usual_cost(page.kind),
            };
            let began_at = (page.ended_at() - cost).max(spell.began_at);
            let within = (page.ended_at().min(spell.ended_at) - began_at).max(0.0);
            work += within * f64::from(spell.stride);
            pages += within / cost * f64::from(spell.stride);
        }
    }
    let seconds = spells.iter().map(Spell::seconds).sum::<Seconds>() / LASTING;
    let spare = Spare {
        workers: (work / seconds) as f32,
        pages: (pages / seconds) as f32,
        slowdown: slowness(spells, costs).stretch.exp() as f32,
        distance: costs.distance.unwrap_or(0.0) as f32,
        dear: Default::default(),
    };
    Some(spare).filter(Spare::is_sound)
}
