//! The sections of a site that take most of its time or its bytes.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::Visit;
use crate::politeness::routes::Section;

/// A full table forgets its cheaper half.
const MAX_SECTIONS: usize = 128;
const SHOWN_SECTIONS: usize = 3;
const LEAST_SHARE: f64 = 0.1;
/// A section is shown by its dear parts, if they make up this much of it.
const EXPLAINED: f64 = 2.0 / 3.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SectionCost {
    /// A path or the start of some, with `*` for each id.
    pub section: String,
    /// Each from 0 to 1.
    pub share_of_requests: f64,
    pub share_of_bytes: f64,
    pub share_of_seconds: f64,
}

#[derive(Clone, Copy, Default)]
struct Cost {
    requests: u64,
    bytes: u64,
    seconds: f64,
}

#[derive(Default)]
pub struct Sections {
    all: Cost,
    by_prefix: HashMap<Box<str>, Cost>,
}

impl Cost {
    fn add(&mut self, visit: &Visit) {
        self.requests += 1;
        self.bytes += visit.bytes;
        self.seconds += visit.seconds;
    }

    /// Its shares of the bytes and of the seconds.
    fn shares(self, all: Self) -> [f64; 2] {
        let bytes = self.bytes as f64 / all.bytes.max(1) as f64;
        [bytes, self.seconds / all.seconds.max(f64::MIN_POSITIVE)]
    }

    fn weight(self, all: Self) -> f64 {
        let [bytes, seconds] = self.shares(all);
        bytes.max(seconds)
    }
}

impl Sections {
    pub fn note(&mut self, visit: &Visit) {
        self.all.add(visit);
        if self.by_prefix.len() >= MAX_SECTIONS {
            let mut kept: Vec<_> = self.by_prefix.drain().collect();
            kept.sort_by(|a, b| b.1.weight(self.all).total_cmp(&a.1.weight(self.all)));
            self.by_prefix
                .extend(kept.into_iter().take(MAX_SECTIONS / 2));
        }
        for prefix in Section::of(&visit.path).prefixes() {
            match self.by_prefix.get_mut(prefix) {
                Some(cost) => cost.add(visit),
                None => self.by_prefix.entry(prefix.into()).or_default().add(visit),
            }
        }
    }

    /// The dearest first. None is within another.
    pub fn dearest(&self) -> Vec<SectionCost> {
        let weights = self.by_prefix.iter();
        let mut dear: Vec<(Section, Cost)> = weights
            .filter(|(_, cost)| cost.weight(self.all) >= LEAST_SHARE)
            .map(|(prefix, cost)| (Section::of_prefix(prefix), *cost))
            .collect();
        // The narrowest first, so that each finds its parts chosen.
        dear.sort_by(|a, b| b.0.as_str().cmp(a.0.as_str()));
        let mut chosen: Vec<(Section, Cost)> = Vec::new();
        for (section, cost) in dear {
            let is_part = |(other, _): &(Section, Cost)| other.is_within(section.as_str());
            let parts = chosen.iter().filter(|other| is_part(other));
            let explained: f64 = parts.map(|(_, part)| part.weight(self.all)).sum();
            if explained < EXPLAINED * cost.weight(self.all) {
                chosen.retain(|other| !is_part(other));
                chosen.push((section, cost));
            }
        }
        chosen.sort_by(|a, b| b.1.weight(self.all).total_cmp(&a.1.weight(self.all)));
        let report = |(section, cost): &(Section, Cost)| {
            let [share_of_bytes, share_of_seconds] = cost.shares(self.all);
            SectionCost {
                section: section.as_str().trim_end_matches('$').into(),
                share_of_requests: cost.requests as f64 / self.all.requests as f64,
                share_of_bytes,
                share_of_seconds,
            }
        };
        chosen.iter().take(SHOWN_SECTIONS).map(report).collect()
    }
}
