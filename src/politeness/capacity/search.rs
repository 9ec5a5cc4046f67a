//! Finds what a site can spare. Slow pages alone prove nothing, so it varies the load: the site must
//! be slow when the crawl presses, quick when it eases off, and slow again when it presses again.

use super::costs::Costs;
use super::spare::Spare;
use super::spell::{self, SLOW, Sample, Spell};
use crate::politeness::{HALF_LIFE, Seconds};

/// In standard errors: what makes the crawl ease off, and what each false alarm adds to that.
const SUSPICIOUS: f64 = 2.0;
const DOUBT_STEP: f64 = 0.5;
/// The same for a finding. No false alarm asks for more.
const CERTAIN: f64 = 4.0;
/// A finding rests on at least so many spells, and a search gives up after so many.
const FEWEST_SPELLS: usize = 2;
const MOST_SPELLS: usize = 3;
/// The pages that are timed while the crawl eases off. A plain case needs only the first number.
const EASY_PAGES: [u32; 2] = [4, 8];
/// A site has taken the load if no spell comes of this many pages and seconds of it.
const PRESSED_PAGES: u32 = 48;
const PRESSED_TIME: Seconds = 4.0;
/// A finding is retested after this long, and no sooner than the second time if the site has become
/// much quicker.
const RETEST_AFTER: Seconds = 1800.0;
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
    Easing {
        guess: Spare,
        pages: u32,
    },
    Keeping {
        since: Seconds,
        retest_at: Seconds,
    },
}

#[derive(Clone, Default)]
pub struct Press {
    pub spell: Option<Spell>,
    /// Set if it tests a guess or a finding.
    pub test: Option<Test>,
}

#[derive(Clone, Copy)]
pub struct Test {
    pub of: Spare,
    began_at: Seconds,
    /// The pages since then for which the clients had no request waiting, and those for which they had.
    pages: [u32; 2],
}

impl Default for Phase {
    fn default() -> Self {
        Self::Pressing(Press::default())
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

    /// Whether the crawl has left the site room for this page since before it was sent.
    pub fn was_unhindered(&self, page: &Sample) -> bool {
        match &self.phase {
            Phase::Pressing(_) => page.load == 1,
            Phase::Easing { .. } => !self.was_in_last_spell(page),
            Phase::Keeping { since, .. } => page.sent_at >= *since,
        }
    }

    fn was_in_last_spell(&self, page: &Sample) -> bool {
        (self.spells.last()).is_some_and(|spell| page.sent_at < spell.ended_at)
    }

    /// `was_pressed` is whether the page had waited for its turn.
    pub fn note(&mut self, page: Sample, was_pressed: bool, costs: &mut Costs) {
        let is_late = self.was_in_last_spell(&page);
        if let Some(last) = self.spells.last_mut().filter(|_| is_late) {
            last.add(page);
        }
        match &mut self.phase {
            Phase::Pressing(_) if is_late => {}
            Phase::Pressing(_) => self.press(page, was_pressed, costs),
            Phase::Easing { guess, pages } => {
                *guess = spell::spare(&self.spells, costs).unwrap_or(*guess);
                *pages += u32::from(!is_late);
                let (guess, pages) = (*guess, *pages);
                self.judge_easing(guess, pages, page.ended_at(), costs);
            }
            Phase::Keeping { .. } => self.refine(costs),
        }
        if let Some(found) = &mut self.found {
            found.review_dear(page.kind, costs);
        }
    }

    fn press(&mut self, page: Sample, was_pressed: bool, costs: &mut Costs) {
        let Phase::Pressing(Press { spell, test }) = &mut self.phase else {
            return;
        };
        let now = page.ended_at();
        let stretch = page.stretch(costs);
        if spell.is_none() && stretch > SLOW && page.load > 1 {
            *spell = Some(Spell::beginning_with(&page));
        }
        spell.take_if(|spell| !spell.extend(page, stretch));
        let least = SUSPICIOUS + if test.is_some() { 0.0 } else { self.doubt };
        let is_suspicious = |spell: &mut Spell| {
            let spell = std::slice::from_ref(spell);
            spell[0].is_ripe() && spell::slowness(spell, costs).certainty >= least
        };
        if let Some(spell) = spell.take_if(is_suspicious) {
            return self.end_spell(spell, costs);
        }
        spell.take_if(|spell| spell.is_spent());
        let Some(test) = test else { return };
        test.pages[usize::from(was_pressed)] += 1;
        let [idle, pressed] = test.pages;
        let is_over = idle.max(pressed) >= PRESSED_PAGES && now >= test.began_at + PRESSED_TIME;
        if is_over && spell.is_none() {
            match self.found {
                // A scraper that cannot fill the site shows nothing new.
                Some(_) if idle > pressed => self.keep(now),
                _ => self.give_up(),
            }
        }
    }

    fn end_spell(&mut self, spell: Spell, costs: &mut Costs) {
        let now = spell.ended_at;
        self.spells.push(spell);
        let Some(guess) = spell::spare(&self.spells, costs) else {
            return self.give_up();
        };
        let is_enough = self.spells.len() >= FEWEST_SPELLS
            && spell::slowness(&self.spells, costs).certainty >= CERTAIN;
        if is_enough || self.found.is_some() {
            let dear = self.found.map_or(guess.dear, |old| old.dear);
            self.found = Some(Spare { dear, ..guess });
            return self.keep(now);
        }
        if self.spells.len() == 1 {
            costs.fade();
        }
        self.phase = Phase::Easing { guess, pages: 0 };
    }

    fn judge_easing(&mut self, guess: Spare, pages: u32, now: Seconds, costs: &Costs) {
        let [fewest, most] = EASY_PAGES;
        if pages < fewest {
            return;
        }
        let slowness = spell::slowness(&self.spells, costs);
        let is_plain = slowness.certainty >= CERTAIN || slowness.certainty < SUSPICIOUS / 2.0;
        if pages < most && !is_plain {
            return;
        }
        let has_helped = slowness.certainty >= SUSPICIOUS && slowness.stretch > SLOW;
        let may_go_on = self.spells.len() < MOST_SPELLS || slowness.certainty >= CERTAIN;
        if has_helped && may_go_on {
            self.test(guess, now);
        } else {
            self.give_up();
        }
    }

    /// Each page under the share tells more of the usual times, and so of the work that the spells
    /// held.
    fn refine(&mut self, costs: &Costs) {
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

    fn test(&mut self, of: Spare, now: Seconds) {
        self.phase = Phase::Pressing(Press {
            spell: None,
            test: Some(Test {
                of,
                began_at: now,
                pages: [0; 2],
            }),
        });
    }

    fn keep(&mut self, now: Seconds) {
        self.phase = Phase::Keeping {
            since: now,
            retest_at: now + RETEST_AFTER,
        };
    }

    fn give_up(&mut self) {
        *self = Self {
            doubt: (self.doubt + DOUBT_STEP).min(CERTAIN - SUSPICIOUS),
            ..Self::default()
        };
    }
}
