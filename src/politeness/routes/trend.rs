//! Whether one host's pages have become slow, whatever the cause.

use crate::politeness::Seconds;
use crate::politeness::capacity::level;

/// The logarithm of a ratio. A host is slowed once so many pages in a row have taken this much
/// longer than at its best.
pub const SLOWED: f64 = 0.45;
const SLOWED_PAGES: u32 = 2;
/// Pages. A host's time is a mean of this many, and its best rises by this much with each.
const SPAN: f64 = 8.0;
const CREEP: f64 = 0.005;
/// A member that its server's share has not made quicker in this long is slow for its own reasons.
const PROBATION: Seconds = 20.0;

#[derive(Default)]
pub struct Trend {
    pages: f64,
    mean: f64,
    best: f64,
    slow_in_a_row: u32,
    standing: Standing,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Standing {
    #[default]
    Outsider,
    OnProbationSince(Seconds),
    Relieved,
    Unrelieved,
}

/// One page, as the finder of servers hears of it.
#[derive(Clone, Copy, Debug)]
pub struct Symptom {
    pub took: Seconds,
    /// The logarithm of how many times as long as at the host's best it took.
    pub stretch: f64,
    pub is_slowed: bool,
}

impl Trend {
    /// `None` once the host has proved not to belong on a server.
    pub fn note(&mut self, took: Seconds, is_member: bool, now: Seconds) -> Option<Symptom> {
        let level = level(took);
        if self.pages == 0.0 {
            self.best = level;
        }
        let stretch = level - self.best;
        self.pages = (self.pages + 1.0).min(SPAN);
        self.mean += (level - self.mean) / self.pages;
        self.best = self.mean.min(self.best + CREEP);
        self.slow_in_a_row = match stretch > SLOWED {
            true => self.slow_in_a_row.saturating_add(1),
            false => 0,
        };
        self.standing = match self.standing {
            Standing::Unrelieved => Standing::Unrelieved,
            _ if !is_member => Standing::Outsider,
            _ if self.slow_in_a_row == 0 => Standing::Relieved,
            Standing::Outsider => Standing::OnProbationSince(now),
            Standing::OnProbationSince(since) if now - since > PROBATION => Standing::Unrelieved,
            standing => standing,
        };
        (self.standing != Standing::Unrelieved).then_some(Symptom {
            took,
            stretch,
            is_slowed: self.slow_in_a_row >= SLOWED_PAGES,
        })
    }
}
