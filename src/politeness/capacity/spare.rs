//! What a site can spare, as it is saved, shared with a fleet, and shown.

use serde::{Deserialize, Serialize};

use super::claim::{Claim, Haste};
use super::costs::Costs;
use super::kind::PageKind;
use crate::politeness::Seconds;

/// A site stays full under this many times the load that just fills it, since pages are uneven.
const FULL: f64 = 1.5;

/// Keys of `PageKind`, the latest first. Zero stands for none.
pub type DearSections = [u16; 8];

/// It is saved as it stands, so a new field must be optional.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spare {
    /// The workers that the site's visitors leave idle. A line counts as one worker.
    pub workers: f32,
    /// What they served in a second when the crawl filled them, and how many times as long as usual
    /// pages then took.
    pub pages: f32,
    pub slowdown: f32,
    /// The round trip, in seconds.
    pub distance: f32,
    pub dear: DearSections,
}

impl Spare {
    /// Validates what has come from disk or from another instance.
    pub fn is_sound(&self) -> bool {
        let is_sane = |number: f32| (1e-6..1e6).contains(&number);
        is_sane(self.workers) && is_sane(self.pages) && (0.0..1e6).contains(&self.distance)
    }

    pub fn has_dear_sections(&self) -> bool {
        self.dear != DearSections::default()
    }

    pub fn is_dear(&self, kind: PageKind) -> bool {
        kind.keys().any(|key| self.dear.contains(&key))
    }

    /// Brings the dear sections up to date with a page of this kind.
    pub(super) fn review_dear(&mut self, kind: PageKind, costs: &Costs) {
        for key in kind.keys() {
            let place = self.dear.iter().position(|&known| known == key);
            match (costs.is_dear(key), place) {
                (Some(false), Some(place)) => {
                    self.dear[place] = 0;
                    self.dear[place..].rotate_left(1);
                }
                (Some(true), None) => {
                    self.dear.rotate_right(1);
                    self.dear[0] = key;
                    return;
                }
                (Some(false), None) | (None, None) => {}
                (_, Some(_)) => return,
            }
        }
    }

    pub(super) fn page_cost(&self) -> Seconds {
        f64::from(self.workers / self.pages)
    }

    /// The requests in flight that just fill the site.
    pub(super) fn full_load(&self) -> f64 {
        f64::from(self.workers + self.pages * self.distance)
    }

    /// The most requests in flight. Cheap pages have room to bunch, as far as a full site. Dear ones
    /// keep to their share of the workers.
    pub(super) fn window(&self, claim: Claim) -> u32 {
        let workers = f64::from(self.workers);
        let load = match (claim.is_dear, claim.haste) {
            (true, Haste::None) => claim.max_share * workers,
            (true, _) => workers.floor().max(claim.max_share * workers),
            (false, Haste::None) => (2.0 * claim.max_share).min(FULL) * self.full_load() + 0.25,
            (false, _) => FULL * self.full_load(),
        };
        load.ceil() as u32
    }

    pub fn evidence(&self, max_share: f64) -> String {
        let Self {
            pages, slowdown, ..
        } = self;
        let digits = if *pages < 1.0 { 2 } else { 1 };
        let rule = match max_share < 1.0 {
            true => format!(
                "The crawl keeps to {}% of that, unless requests would run out of time.",
                (max_share * 1000.0).round() / 10.0
            ),
            false => "The crawl takes all of that, and keeps the site's queue short.".into(),
        };
        format!(
            "Pages took {slowdown:.1} times as long under the crawl's full load, so about {pages:.digits$} pages a \
             second is all that the site can spare. {rule}"
        )
    }
}
