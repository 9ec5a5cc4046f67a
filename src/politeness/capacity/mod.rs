//! Keeps a crawl to its share of what a site can spare. It hears how long each page took, and never
//! sees a response. `docs/share.md` says what is promised.
//!
//! `search` finds the spare capacity. From then on each page is charged its time at the site,
//! without the round trip, and the next waits until that is paid (`debts`). Pages that cost far
//! more than the rest are *dear* (`costs`). They wait apart, so that they hold up no cheap ones,
//! and they fill only their share of the site's workers.

mod claim;
mod costs;
mod debts;
mod kind;
mod search;
mod spare;
mod spell;

pub use claim::{Charge, Claim, Haste, ShareRole, Timing};
use costs::Costs;
pub use costs::{NOISE_FLOOR, level};
use debts::Debts;
pub use kind::PageKind;
use search::{Ease, Phase, Search};
pub use spare::{DearSections, Spare};
pub use spell::Sample;

use super::Seconds;

/// The share that is kept while the crawl eases off.
const EASY_SHARE: f64 = 1.0 / 3.0;
/// Under a larger share, pages wait for each other.
const LIGHT_SHARE: f64 = 0.6;
/// Workers. A guess below this must not stall the crawl before it has been confirmed.
const LEAST_GUESS: f32 = 0.5;
/// Pages. The site's present slowness, and the cost that is expected of the next page, are means of
/// this many.
const RECENT: f64 = 6.0;
/// The logarithm of a ratio. A site is busy if its pages are slower than usual by this much, and by
/// this many of their standard deviations besides.
const BUSY: f64 = 0.1;
const BUSY_SCATTER: f64 = 0.3;
/// A queue grows slowly until a site is nearly full, so a little slowness means much less to spare.
/// The surcharge is this power of the slowness, up to a limit.
const SURCHARGE_POWER: f64 = 3.5;
const MOST_SURCHARGE: f64 = 4.0;
/// The logarithm of a ratio. A site that is this much quicker than usual was busy when it was measured.
const QUICKER: f64 = -0.5;
/// A server's first pages go one at a time, to show their usual times. Each after them adds one to
/// the window.
const FIRST_PAGES: u32 = 4;

#[derive(Clone, Default)]
pub struct Capacity {
    costs: Costs,
    search: Search,
    debts: Debts,
    /// What cheap pages and dear ones have lately cost.
    recent_costs: [Option<Seconds>; 2],
    recent_stretch: f64,
}

impl Capacity {
    /// Starts from what was found `age` ago.
    pub fn recall(spare: Spare, age: Seconds, now: Seconds) -> Self {
        let mut capacity = Self {
            search: Search::recalled(spare, age, now),
            ..Self::default()
        };
        capacity.costs.distance = Some(spare.distance.into());
        capacity
    }

    pub fn spare(&self) -> Option<Spare> {
        self.search.found
    }

    /// Whether the site is known or suspected to feel the crawl.
    pub fn is_felt(&self) -> bool {
        match &self.search.phase {
            Phase::Pressing(press) => press.test.is_some() || self.search.gentle_window().is_some(),
            Phase::Easing(_) | Phase::Keeping { .. } => true,
        }
    }

    /// The most requests of the claim's sort, cheap or dear, that may be in flight.
    pub fn window(&self, claim: Claim) -> u32 {
        match &self.search.phase {
            Phase::Pressing(press) => {
                let tested = press.test.map(|test| test.window());
                let ramp = (claim.role == ShareRole::Server && press.test.is_none())
                    .then(|| self.costs.pages().saturating_sub(FIRST_PAGES).max(1));
                let own = tested.or(self.search.gentle_window());
                own.into_iter().chain(ramp).min().unwrap_or(u32::MAX)
            }
            Phase::Easing(Ease { guess, .. }) => (guess.full_load() * EASY_SHARE).ceil() as u32,
            Phase::Keeping { .. } => self.spare().map_or(u32::MAX, |spare| spare.window(claim)),
        }
    }

    /// When the next such request may go.
    pub fn due(&self, claim: Claim) -> Option<Seconds> {
        let terms = self.terms(claim).filter(|_| claim.haste == Haste::None);
        terms.map(|_| self.debts.due(claim.is_dear))
    }

    /// The time from one such request to the next.
    pub fn gap(&self, claim: Claim) -> Seconds {
        self.terms(claim)
            .map_or(0.0, |charge| charge.price * charge.estimate)
    }

    /// `None` if only the window holds such requests.
    fn terms(&self, claim: Claim) -> Option<Charge> {
        let (spare, share) = match &self.search.phase {
            Phase::Pressing(_) => return None,
            // Until a page is quick, the site may simply have become slower, and the guess be far too low.
            Phase::Easing(ease) if ease.pages == 0 => return None,
            Phase::Easing(Ease { guess, .. }) => {
                let workers = guess.workers.max(LEAST_GUESS);
                (Spare { workers, ..*guess }, EASY_SHARE)
            }
            Phase::Keeping { .. } => (self.spare()?, claim.max_share),
        };
        (share < 1.0).then(|| Charge {
            claim,
            price: self.surcharge() / (share * f64::from(spare.workers)),
            estimate: self.recent_costs[usize::from(claim.is_dear)].unwrap_or(spare.page_cost()),
        })
    }

    /// A slow page costs more by its own time. On a busy site it costs more again.
    pub fn surcharge(&self) -> f64 {
        (SURCHARGE_POWER * self.busyness())
            .exp()
            .clamp(1.0, MOST_SURCHARGE)
    }

    /// Above zero while the site is slower than chance would make it.
    fn busyness(&self) -> f64 {
        self.recent_stretch - BUSY - BUSY_SCATTER * self.costs.scatter.sqrt()
    }

    pub fn admit(&mut self, claim: Claim, now: Seconds) -> Charge {
        let Some(charge) = self.terms(claim) else {
            return Charge::free(claim);
        };
        self.debts.pay_until(now);
        if claim.haste != Haste::None {
            self.debts.forgive(claim.is_dear);
        }
        self.debts
            .add(claim.is_dear, charge.price * charge.estimate);
        charge
    }

    /// Puts what a request has cost in place of what it was expected to.
    pub fn settle(&mut self, charge: Charge, took: Seconds) {
        let cost = self.costs.cost(took);
        let is_dear = charge.claim.is_dear;
        self.debts
            .add(is_dear, charge.price * (cost - charge.estimate));
        if charge.price > 0.0 && took > 0.0 {
            let recent = self.recent_costs[usize::from(is_dear)].get_or_insert(cost);
            *recent += (cost - *recent) / RECENT;
        }
    }

    /// robots.txt is a small static file, so its time is the round trip. A finding's costs are
    /// counted without the round trip that was known then.
    pub fn note_robots_txt(&mut self, took: Seconds) {
        if self.spare().is_none() {
            self.costs.distance = Some(self.costs.distance.map_or(took, |known| known.min(took)));
        }
    }

    pub fn note_page(&mut self, page: Sample, claim: Claim) {
        if self.costs.distance.is_some() {
            // No page comes sooner than a round trip, so robots.txt was slow for a reason of its own.
            self.note_robots_txt(page.took);
        }
        self.costs.see(page.kind, page.took);
        let is_keeping = matches!(self.search.phase, Phase::Keeping { .. });
        let is_unhindered = self.search.was_unhindered(&page, &self.costs);
        if !is_keeping || !self.costs.is_known() {
            self.recent_stretch = 0.0;
        } else if is_unhindered {
            self.recent_stretch += (page.stretch(&self.costs) - self.recent_stretch) / RECENT;
        }
        // A busy site's times must not become the usual ones, nor those of a crawl that fills it.
        let is_light = !is_keeping || claim.max_share <= LIGHT_SHARE;
        if is_unhindered && is_light && self.busyness() < 0.0 {
            self.costs.learn(page.kind, page.took, !is_keeping);
        }
        self.search
            .note(page, is_unhindered, claim.role, &mut self.costs);
        let now = page.ended_at();
        if self.busyness() < 0.0 || !is_light {
            let is_quicker = self.recent_stretch < QUICKER && self.costs.is_well_known();
            self.search.retest_if_due(is_quicker, now);
        } else {
            self.search.accept_lasting_slowness(&mut self.costs, now);
        }
    }
}
