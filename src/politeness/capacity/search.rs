//! Finds what a site can spare. Slow pages alone prove nothing, so it varies the load: the site must
//! be slow when the crawl presses, quick when it eases off, and slow again when it presses again.
//! More requests in flight are no proof either, since a site that slows for its own reasons has
//! more too.

use super::claim::ShareRole;
use super::costs::{Costs, dear_beside};
use super::spare::Spare;
use super::spell::{self, SLOW, Sample, Spell, VERY_SLOW};
use crate::politeness::{HALF_LIFE, Seconds};

/// In standard errors: what makes the crawl ease off, and what each false alarm adds to that.
const SUSPICIOUS: f64 = 2.0;
const DOUBT_STEP: f64 = 1.0;
/// The same for a finding. No false alarm asks for more.
const CERTAIN: f64 = 4.0;
/// A finding rests on at least so many spells, and a search keeps no more than so many.
const FEWEST_SPELLS: usize = 2;
const MOST_SPELLS: usize = 3;
/// The pages that are timed while the crawl eases off. A plain case needs only the first number.
const EASY_PAGES: [u32; 2] = [5, 8];
/// The slow pages that may come before those. Fewer are waited out while the usual times rest on
/// fewer.
const MOST_PATIENCE: u32 = 8;
const PAGES_TO_WIDEN: u32 = 10;
/// A site has taken the load if no spell comes of this many pages and seconds of it.
const PRESSED_PAGES: u32 = 48;
const PRESSED_TIME: Seconds = 4.0;
/// The share of the load that once filled the site, below which a page does not test it.
const NEARLY_FULL: f64 = 0.75;
/// A finding is retested after this long.
const RETEST_AFTER: Seconds = 1800.0;
/// The same for a finding that rests on one blockage.
const CONFIRM_AFTER: Seconds = 300.0;
/// The same if the site has become much quicker, or the finding is old.
const SHORTEST_REST: Seconds = 120.0;
/// A change of the finding by a smaller share is not worth saving.
const NOTABLE: f32 = 0.05;

#[derive(Clone, Default)]
pub struct Search {
    pub phase: Phase,
    /// The finding. It stands while it is retested.
    pub found: Option<Spare>,
    /// The spells that are evidence, until the usual times that they are read by are well known.
    spells: Vec<Spell>,
    doubt: f64,
}

#[derive(Clone)]
pub enum Phase {
    /// The share holds nothing back.
    Pressing(Press),
    /// The crawl keeps well within what the site has just served.
    Easing(Ease),
    Keeping {
        since: Seconds,
        retest_at: Seconds,
    },
}

#[derive(Clone, Default)]
pub struct Press {
    spell: Option<Spell>,
    /// The last page that took long enough to be dear.
    last_long: Option<Sample>,
    /// When the latest page that was quick had been sent.
    quick_sent_at: Seconds,
    /// Set if it tests a guess or a finding.
    pub test: Option<Test>,
}

#[derive(Clone, Copy)]
pub struct Ease {
    pub guess: Spare,
    /// The pages that have been timed.
    pub pages: u32,
    /// How many more slow ones may come before those, while the site works off its queue.
    patience: u32,
}

#[derive(Clone, Copy)]
pub struct Test {
    first_window: u32,
    full_load: f64,
    began_at: Seconds,
    /// The pages since then that did not press the site, and those that did.
    pages: [u32; 2],
}

impl Default for Phase {
    fn default() -> Self {
        Self::Pressing(Press::default())
    }
}

impl Test {
    /// It widens, since a site that is only just full would keep a test going for long.
    pub fn window(&self) -> u32 {
        self.first_window
            .saturating_add(self.pages[1] / PAGES_TO_WIDEN)
    }

    /// Chance gives a short run of slow pages sooner or later, so the spell must fill the test.
    fn is_failed_by(&self, spell: &Spell, certainty: f64, costs: &Costs) -> bool {
        2 * spell.count >= self.pages[1] && spell.is_slow(certainty, costs)
    }
}

impl Ease {
    fn is_draining(&self, page: &Sample, costs: &Costs) -> bool {
        self.pages == 0 && self.patience > 0 && page.stretch(costs) > 2.0 * SLOW
    }
}

impl Press {
    /// Begins, extends or ends the spell.
    fn follow_spell(&mut self, page: Sample, costs: &Costs) {
        let is_slow = page.stretch(costs) > SLOW;
        let is_blocked = self.spell.as_ref().is_some_and(Spell::is_blockage);
        let behind = |long| Spell::blockage(&page, long, self.quick_sent_at, costs);
        if let Some(blockage) = self.last_long.filter(|_| !is_blocked).and_then(behind) {
            self.spell = Some(blockage);
        } else if page.took >= dear_beside(0.0) {
            self.last_long = Some(page);
        }
        if self.spell.is_none() && is_slow && page.load > 1 {
            self.spell = Some(Spell::beginning_with(&page));
        }
        self.spell.take_if(|spell| !spell.extend(page, costs));
        if !is_slow && page.took < dear_beside(0.0) {
            self.quick_sent_at = self.quick_sent_at.max(page.sent_at);
        }
    }
}

impl Search {
    pub fn recalled(found: Spare, age: Seconds, now: Seconds) -> Self {
        let rest = (HALF_LIFE - age).clamp(SHORTEST_REST, RETEST_AFTER);
        Self {
            phase: Phase::Keeping {
                since: now,
                retest_at: now + rest,
            },
            found: Some(found),
            ..Self::default()
        }
    }

    /// A site that has given false alarms is not held back on a suspicion.
    pub fn gentle_window(&self) -> Option<u32> {
        let Phase::Pressing(press) = &self.phase else {
            return None;
        };
        let spell = press.spell.as_ref();
        spell.filter(|_| self.doubt == 0.0)?.gentle_window
    }

    /// Whether the crawl has left the site room for this page since before it was sent.
    pub fn was_unhindered(&self, page: &Sample, costs: &Costs) -> bool {
        match &self.phase {
            Phase::Pressing(_) => page.load == 1,
            Phase::Easing(ease) => !self.was_in_last_spell(page) && !ease.is_draining(page, costs),
            Phase::Keeping { since, .. } => page.sent_at >= *since,
        }
    }

    fn was_in_last_spell(&self, page: &Sample) -> bool {
        (self.spells.last()).is_some_and(|spell| page.sent_at < spell.ended_at)
    }

    pub fn note(&mut self, page: Sample, was_unhindered: bool, role: ShareRole, costs: &mut Costs) {
        let is_late = self.was_in_last_spell(&page);
        if let Some(last) = self.spells.last_mut().filter(|_| is_late) {
            last.add(page);
        }
        match &mut self.phase {
            Phase::Pressing(_) if is_late => {}
            // It must keep its load up, or the witness would be quick in any case.
            Phase::Easing(Ease { guess, .. }) if role == ShareRole::Bystander => {
                let guess = *guess;
                self.test(guess, page.ended_at());
            }
            Phase::Pressing(_) => self.press(page, role, costs),
            Phase::Easing(ease) => {
                ease.guess = spell::spare(&self.spells, costs).unwrap_or(ease.guess);
                ease.pages += u32::from(was_unhindered);
                ease.patience -= u32::from(!was_unhindered && !is_late);
                let Ease { guess, pages, .. } = *ease;
                self.judge_easing(guess, pages, page.ended_at(), costs);
            }
            Phase::Keeping { .. } => self.refine(costs),
        }
        if let Some(found) = &mut self.found {
            found.review_dear(page.kind, costs);
        }
    }

    fn press(&mut self, page: Sample, role: ShareRole, costs: &mut Costs) {
        let Phase::Pressing(press) = &mut self.phase else {
            return;
        };
        press.follow_spell(page, costs);
        if role == ShareRole::Bystander {
            return;
        }
        let Press { spell, test, .. } = press;
        let now = page.ended_at();
        let is_queue = |spell: &Spell| match &*test {
            // A retest has no easing after it, so it asks for more.
            Some(test) if self.found.is_some() => {
                test.is_failed_by(spell, SUSPICIOUS.midpoint(CERTAIN), costs)
            }
            Some(test) => test.is_failed_by(spell, SUSPICIOUS, costs),
            // The first queue is reason enough, since the usual times may rest on a page or two.
            None if self.doubt == 0.0 && spell.gentle_window.is_some() => true,
            None => spell.is_slow(SUSPICIOUS + self.doubt, costs),
        };
        let is_suspicious =
            |spell: &mut Spell| spell.is_ripe() && (spell.is_blockage() || is_queue(spell));
        if let Some(spell) = spell.take_if(is_suspicious) {
            return self.end_spell(spell, costs);
        }
        spell.take_if(|spell| spell.is_spent());
        let Some(test) = test else { return };
        let was_pressed = page.had_waited && f64::from(page.load) >= NEARLY_FULL * test.full_load;
        test.pages[usize::from(was_pressed)] += 1;
        let [idle, pressed] = test.pages;
        let is_over = idle.max(pressed) >= PRESSED_PAGES && now >= test.began_at + PRESSED_TIME;
        if is_over && spell.is_none() {
            match self.found {
                // A scraper that cannot fill the site shows nothing new.
                Some(_) if idle > pressed => self.keep(now, RETEST_AFTER),
                _ => self.give_up(),
            }
        }
    }

    fn end_spell(&mut self, spell: Spell, costs: &mut Costs) {
        let now = spell.ended_at;
        if self.spells.len() == MOST_SPELLS {
            self.spells.remove(0);
        }
        self.spells.push(spell);
        let Some(guess) = spell::spare(&self.spells, costs) else {
            return self.give_up();
        };
        let is_enough = self.spells.len() >= FEWEST_SPELLS
            && spell::slowness(&self.spells, costs).certainty >= CERTAIN;
        if is_enough || self.found.is_some() {
            self.settle(guess, costs);
            return self.keep(now, RETEST_AFTER);
        }
        let patience = MOST_PATIENCE.min(costs.weight() as u32 / 2);
        if self.spells.len() == 1 {
            costs.fade();
        }
        self.phase = Phase::Easing(Ease {
            guess,
            pages: 0,
            patience,
        });
    }

    fn judge_easing(&mut self, guess: Spare, pages: u32, now: Seconds, costs: &mut Costs) {
        let [fewest, most] = EASY_PAGES;
        if pages < fewest {
            return;
        }
        let slowness = spell::slowness(&self.spells, costs);
        let is_clear = slowness.certainty >= CERTAIN || slowness.certainty < SUSPICIOUS / 2.0;
        if pages < most && !is_clear {
            return;
        }
        let may_go_on = self.spells.len() < MOST_SPELLS || slowness.certainty >= CERTAIN;
        if !slowness.is_at_least(SUSPICIOUS) || !may_go_on {
            // They were ordinary pages, and with them among the usual the next alarm comes later.
            for spell in self.spells.iter().filter(|_| slowness.stretch < VERY_SLOW) {
                spell.teach(costs);
            }
            return self.give_up();
        }
        // Another blockage would stop the site for seconds, so a plain one is confirmed only later.
        let is_plain = |spell: &Spell| spell.began_with_a_dear_page(costs);
        if self.doubt == 0.0 && self.spells.iter().any(is_plain) {
            self.settle(guess, costs);
            self.keep(now, CONFIRM_AFTER);
        } else {
            self.test(guess, now);
        }
    }

    fn settle(&mut self, mut found: Spare, costs: &Costs) {
        found.dear = self.found.map_or(found.dear, |old| old.dear);
        for kind in self.spells.iter().flat_map(Spell::kinds) {
            found.review_dear(kind, costs);
        }
        self.found = Some(found);
    }

    /// Each page under the share tells more of the usual times, and so of the work that the spells
    /// held. It may show that they were not slow after all.
    fn refine(&mut self, costs: &Costs) {
        let least = match costs.is_known() {
            true => SUSPICIOUS.midpoint(CERTAIN),
            false => SUSPICIOUS,
        };
        if !self.spells.is_empty() && !spell::slowness(&self.spells, costs).is_at_least(least) {
            return self.give_up();
        }
        let Some((found, new)) = self.found.as_mut().zip(spell::spare(&self.spells, costs)) else {
            return;
        };
        if (new.workers / found.workers - 1.0).abs() > NOTABLE {
            *found = Spare {
                dear: found.dear,
                ..new
            };
        }
        if costs.is_well_known() {
            self.spells = Vec::new();
        }
    }

    /// Call while the site is no slower than usual. `is_quicker` is whether it is much quicker.
    pub fn retest_if_due(&mut self, is_quicker: bool, now: Seconds) {
        if let (Phase::Keeping { since, retest_at }, Some(found)) = (&self.phase, self.found)
            && (now >= *retest_at || is_quicker && now >= since + SHORTEST_REST)
        {
            self.spells.clear();
            self.test(found, now);
        }
    }

    /// Call while the site is slower than usual. If that has put a retest off for long, its pages
    /// have simply become slower.
    pub fn accept_lasting_slowness(&mut self, costs: &mut Costs, now: Seconds) {
        if matches!(self.phase, Phase::Keeping { retest_at, .. } if now >= retest_at + RETEST_AFTER)
        {
            costs.fade();
            self.spells.clear();
            self.keep(now, SHORTEST_REST);
        }
    }

    fn test(&mut self, of: Spare, now: Seconds) {
        let was_blocked = self.spells.iter().any(Spell::is_blockage);
        let test = Test {
            first_window: spell::test_window(of, was_blocked || of.has_dear_sections()),
            full_load: of.full_load(),
            began_at: now,
            pages: [0; 2],
        };
        self.phase = Phase::Pressing(Press {
            test: Some(test),
            ..Press::default()
        });
    }

    fn keep(&mut self, now: Seconds, rest: Seconds) {
        self.phase = Phase::Keeping {
            since: now,
            retest_at: now + rest,
        };
    }

    fn give_up(&mut self) {
        *self = Self {
            doubt: (self.doubt + DOUBT_STEP).min(CERTAIN - SUSPICIOUS),
            ..Self::default()
        };
    }
}
