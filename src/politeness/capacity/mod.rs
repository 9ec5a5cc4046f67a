//! Keeps a crawl to its share of what a site can spare. It hears how long each page took, and never
//! sees a response. `docs/share.md` has the rules.

mod claim;
mod costs;
mod debts;
mod kind;
mod search;
mod spare;
mod spell;

pub use claim::{Charge, Claim, ShareRole, Timing};
use costs::Costs;
pub use costs::{NOISE_FLOOR, level};
use debts::Debts;
pub use kind::PageKind;
use search::{Phase, Press, Search};
pub use spare::{DearSections, Spare};
pub use spell::Sample;

use super::Seconds;

/// The share that is kept while the crawl eases off, unless `max_share` is less.
const EASY_SHARE: f64 = 1.0 / 3.0;
/// Pages. The site's present slowness, and the cost that is expected of the next page, are means of
/// this many.
const RECENT: f64 = 6.0;
/// The logarithm of a ratio. A site that is this much slower than usual is busy, and one that is
/// twice this much quicker has become quiet.
const BUSY: f64 = 0.25;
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
            Phase::Pressing(press) => press.test.is_some() || self.gentle_window(press).is_some(),
            Phase::Easing { .. } | Phase::Keeping { .. } => true,
        }
    }

    /// The most requests of the claim's sort, cheap or dear, that may be in flight.
    pub fn window(&self, claim: Claim) -> u32 {
        match &self.search.phase {
            Phase::Pressing(press) => {
                let tested = press.test.map(|test| spell::overload(test.of.full_load()));
                let ramp = (claim.role == ShareRole::Server && press.test.is_none())
                    .then(|| self.costs.pages().saturating_sub(FIRST_PAGES).max(1));
                let own = self.gentle_window(press).or(tested);
                own.into_iter().chain(ramp).min().unwrap_or(u32::MAX)
            }
            Phase::Easing { guess, .. } => (guess.full_load() * EASY_SHARE).ceil() as u32,
            Phase::Keeping { .. } => self.spare().map_or(u32::MAX, |spare| spare.window(claim)),
        }
    }

    fn gentle_window(&self, press: &Press) -> Option<u32> {
        press.spell.as_ref()?.gentle_window(&self.costs)
    }

    /// When the next such request may go.
    pub fn due(&self, claim: Claim) -> Option<Seconds> {
        self.terms(claim).map(|_| self.debts.due(claim.is_dear))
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
            Phase::Easing { guess, .. } => (*guess, EASY_SHARE),
            Phase::Keeping { .. } => (self.spare()?, 1.0),
        };
        let share = claim.max_share.min(share);
        // A slow page costs more by its own time. On a busy site it costs more again.
        let surcharge = (self.recent_stretch - BUSY).max(0.0).exp();
        (share < 1.0).then(|| Charge {
            claim,
            price: surcharge / (share * f64::from(spare.workers)),
            estimate: self.recent_costs[usize::from(claim.is_dear)].unwrap_or(spare.page_cost()),
        })
    }

    pub fn admit(&mut self, claim: Claim, now: Seconds) -> Charge {
        let Some(charge) = self.terms(claim) else {
            return Charge::free(claim);
        };
        self.debts.pay_until(now);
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

    /// `was_pressed` is whether the page had waited for its turn.
    pub fn note_page(&mut self, page: Sample, claim: Claim, was_pressed: bool) {
        if self.costs.distance.is_some() {
            // No page comes sooner than a round trip, so robots.txt was slow for a reason of its own.
            self.note_robots_txt(page.took);
        }
        self.costs.see(page.kind, page.took);
        let is_keeping = matches!(self.search.phase, Phase::Keeping { .. });
        let is_unhindered = self.search.was_unhindered(&page);
        if !is_keeping {
            self.recent_stretch = 0.0;
        } else if is_unhindered && self.costs.weight() > 0.0 {
            self.recent_stretch += (page.stretch(&self.costs) - self.recent_stretch) / RECENT;
        }
        // A busy site's times must not become the usual ones, nor those of a crawl that fills it.
        let is_calm = self.recent_stretch < BUSY && claim.max_share <= 0.5;
        let is_known = is_keeping && self.costs.weight() >= RECENT;
        if is_unhindered && (is_calm || !is_known) {
            self.costs.learn(page.kind, page.took, !is_keeping);
        }
        self.search.note(page, was_pressed, &mut self.costs);
        if self.recent_stretch < BUSY {
            let is_quicker = self.recent_stretch < -2.0 * BUSY && self.costs.is_well_known();
            self.search.retest_if_due(is_quicker, page.ended_at());
        }
    }
}
