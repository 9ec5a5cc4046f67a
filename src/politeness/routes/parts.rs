//! Finds a part of a site that has a tighter limit than the rest, by where the refusals fall.
//!
//! A part is a guess. If more refusals fall in it than its share of the requests explains, they are
//! put down to it, and the host returns to slow start. If they keep to some of it, it is narrowed.
//! If one falls outside it while its rate is no lower than its share of the host's, it is dropped.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::tally::RecentCounts;
use crate::politeness::section::Section;
use crate::politeness::{LaneId, MEMORY, Seconds};

/// A refusal with a longer wait is too dear to risk on a guess, so it slows the host as well as a
/// part that is in doubt.
pub const COSTLY_WAIT: Seconds = 10.0;
pub const MAX_PARTS: usize = 8;
const REMEMBERED_REFUSALS: usize = 16;
/// A part and the rest must each have had this many requests lately.
const FEWEST_REQUESTS: f64 = 2.0;
/// A new part costs nearly nothing until it is refused itself, so the first needs little evidence.
/// Each wrong guess divides the chance that is accepted by this, and is forgiven after `MEMORY`.
const CAUTION: f64 = 4.0;
/// Errors that may be no refusals, and a narrower part within a part, need this many in a row and
/// convincing odds.
const STRONG_RUN: u32 = 3;
/// Below this chance, two refusals or more in a row are taken to be the part's alone.
const CONVINCING_CHANCE: f64 = 0.15;
/// A part that takes most of the requests never gets to such odds in time. So the odds are waived
/// for a host's only part, where a mistake is cheap and none has been made.
const CONVINCING_RUN: usize = 2;
/// A part's name is this and its section.
pub const PART_PREFIX: &str = "part:";

/// What the judge says of a failure that may be a limit's doing.
#[derive(Clone, Copy, Debug)]
pub struct Refusal {
    /// Whether it surely was a refusal, as a 429 is.
    pub is_plain: bool,
    /// Whether its wait was over `COSTLY_WAIT`.
    pub is_costly: bool,
}

/// A section with a pace of its own, and the evidence for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub section: Section,
    /// Its share of the host's requests before it had its own pace.
    pub share: f64,
    /// The refusals in a row that had fallen in it by then.
    pub refusals: u32,
}

impl Part {
    pub fn lane(&self) -> LaneId {
        LaneId::Part(format!("{PART_PREFIX}{}", self.section).into())
    }

    pub fn evidence(&self) -> String {
        let refusals = if self.refusals == 1 {
            "A refusal".into()
        } else {
            format!("{} refusals in a row", self.refusals)
        };
        let section = &self.section;
        let percent = self.share * 100.0;
        format!(
            "{refusals} fell in {section}, which had {percent:.0}% of the requests, while the rest was served."
        )
    }

    /// Whether the learned rates show that the part has a limit of its own. One limit for all would
    /// give it its share.
    pub fn is_borne_out(&self, own_rate: Option<f64>, host_rate: Option<f64>) -> bool {
        own_rate.is_some_and(|own| host_rate.is_none_or(|host| own < self.share * host))
    }
}

/// The narrowest part that holds `section`.
pub fn find<'a>(parts: &'a [Part], section: &Section) -> Option<&'a Part> {
    let holding = parts
        .iter()
        .filter(|part| section.is_within(part.section.as_str()));
    holding.max_by_key(|part| part.section.as_str().len())
}

#[derive(Debug, smart_default::SmartDefault)]
pub struct PartFinder {
    requests: RecentCounts,
    /// The latest first.
    refusals: VecDeque<Section>,
    #[default(f64::NEG_INFINITY)]
    refused_at: Seconds,
    /// Whether the latest was surely a refusal, and whether its wait was short.
    is_plain: bool,
    is_cheap: bool,
    /// When all wrong guesses will have been forgiven.
    forgiven_at: Seconds,
}

impl PartFinder {
    pub fn answered(&mut self, section: &Section, now: Seconds) {
        self.requests.add(section.prefixes(), now);
    }

    /// Notes a refusal. False if it says nothing new, because its request left before the last one
    /// was known.
    pub fn refused(
        &mut self,
        section: &Section,
        refusal: Refusal,
        sent_at: Seconds,
        now: Seconds,
    ) -> bool {
        let is_news = sent_at >= self.refused_at;
        if is_news {
            self.refusals.truncate(REMEMBERED_REFUSALS - 1);
            self.refusals.push_front(section.clone());
            self.refused_at = now;
            self.is_plain = refusal.is_plain;
            self.is_cheap = !refusal.is_costly;
        }
        is_news
    }

    pub fn latest_refusal(&self) -> Option<&Section> {
        self.refusals.front()
    }

    /// Whether a page in `section` is the rest of the site for a run of refusals that has no part
    /// yet.
    pub fn is_rest(&self, section: &Section, parts: &[Part], now: Seconds) -> bool {
        let latest = self
            .refusals
            .front()
            .filter(|_| now - self.refused_at < MEMORY && parts.is_empty());
        latest
            .and_then(|latest| latest.prefixes().next())
            .is_some_and(|prefix| {
                !section.is_within(prefix)
                    && self.run_in(prefix, parts, None) as usize >= CONVINCING_RUN
            })
    }

    /// The part that would explain the latest refusals.
    pub fn suspect(&self, parts: &[Part], now: Seconds) -> Option<Part> {
        let latest = self.refusals.front()?;
        let wider = find(parts, latest);
        if wider.is_none() && parts.len() >= MAX_PARTS {
            return None;
        }
        let whole = match wider {
            Some(part) => self.requests.count(part.section.as_str()),
            None => parts.iter().fold(self.requests.total(), |left, part| {
                left - self.requests.count(part.section.as_str())
            }),
        };
        let wrong_guesses = ((self.forgiven_at - now) / MEMORY).ceil().max(0.0);
        let (shortest_run, accepted) = if self.is_plain && wider.is_none() {
            (1, 1.0)
        } else {
            (STRONG_RUN, CONVINCING_CHANCE)
        };
        let candidate = |prefix: &str| {
            let is_new = !parts.iter().any(|part| part.section.is_within(prefix));
            let count = self.requests.count(prefix);
            let run = self.run_in(prefix, parts, wider);
            let has_a_rest = count >= FEWEST_REQUESTS && whole - count >= FEWEST_REQUESTS;
            let is_unlikely =
                (count / whole).powf(run.into()) <= accepted / CAUTION.powf(wrong_guesses);
            let share = count / wider.map_or(self.requests.total(), |wider| whole / wider.share);
            (is_new && has_a_rest && run >= shortest_run && is_unlikely).then(|| Part {
                section: Section::of_prefix(prefix),
                share,
                refusals: run,
            })
        };
        latest.prefixes().find_map(candidate)
    }

    /// Whether the latest refusals fell in `part` too often for a limit on the whole host to
    /// explain.
    pub fn is_convinced_of(&self, part: &Part, is_only: bool, now: Seconds) -> bool {
        let prefix = part.section.as_str();
        let run = self
            .refusals
            .iter()
            .take_while(|refused| refused.is_within(prefix))
            .count();
        let share = (self.requests.count(prefix) / self.requests.total()).min(part.share);
        let is_waived = is_only && self.is_cheap && self.forgiven_at <= now;
        run >= CONVINCING_RUN && (is_waived || share.powf(run as f64) <= CONVINCING_CHANCE)
    }

    pub fn note_wrong_guess(&mut self, now: Seconds) {
        self.forgiven_at = self.forgiven_at.max(now) + MEMORY;
    }

    /// The latest refusals in a row that fell in `prefix`, of those that belong to `owner`, or to
    /// no part.
    fn run_in(&self, prefix: &str, parts: &[Part], owner: Option<&Part>) -> u32 {
        let owned = self
            .refusals
            .iter()
            .filter(|refused| find(parts, refused) == owner);
        owned
            .take_while(|refused| refused.is_within(prefix))
            .count() as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(traffic: &[&str], refused: &[&str]) -> PartFinder {
        after_errors(true, traffic, refused)
    }

    fn after_errors(is_plain: bool, traffic: &[&str], refused: &[&str]) -> PartFinder {
        let mut finder = PartFinder::default();
        for number in 0..40 {
            let path = traffic[number % traffic.len()].replace(
                '#',
                &format!("{}{}", "x".repeat(number / 8), "y".repeat(1 + number % 8)),
            );
            finder.answered(&Section::of(&path), 0.0);
        }
        for path in refused.iter() {
            assert!(finder.refused(
                &Section::of(path),
                Refusal {
                    is_plain,
                    is_costly: false
                },
                1.0,
                1.0
            ));
        }
        finder
    }

    fn suspect(finder: &PartFinder, parts: &[Part]) -> Option<String> {
        finder
            .suspect(parts, 2.0)
            .map(|part| part.section.to_string())
    }

    #[test]
    fn the_widest_section_that_leaves_a_rest_is_suspected() {
        for (traffic, part) in [
            (["/search?q=1", "/item/1"], Some("/search")),
            (
                ["/api/v1/search?q=1", "/api/v1/item/1"],
                Some("/api/v1/search"),
            ),
            (["/item/1/reviews", "/item/1"], Some("/item/*/reviews")),
            (["/item/1", "/item/1/reviews"], Some("/item/*$")),
            (["/list?q=1", "/list?page=1"], Some("/list?q")),
            (["/page/1", "/page/2"], None),
        ] {
            assert_eq!(
                suspect(&after(&traffic, &traffic[..1]), &[]).as_deref(),
                part,
                "{traffic:?}"
            );
        }
    }

    #[test]
    fn a_page_that_was_asked_for_once_is_no_part() {
        assert_eq!(suspect(&after(&["/wiki/#"], &["/wiki/Once"]), &[]), None);
    }

    #[test]
    fn doubtful_errors_and_wrong_guesses_call_for_more_evidence() {
        let traffic = ["/a/1", "/b/1", "/c/1", "/d/1"];
        assert_eq!(
            suspect(&after_errors(false, &traffic, &["/a/1"; 2]), &[]),
            None
        );
        assert_eq!(
            suspect(&after_errors(false, &traffic, &["/a/1"; 3]), &[]).unwrap(),
            "/a"
        );
        let mut finder = after(&traffic, &["/b/1", "/a/1"]);
        for _ in 0..2 {
            finder.note_wrong_guess(1.0);
        }
        assert_eq!(suspect(&finder, &[]), None);
        assert!(finder.suspect(&[], 1.0 + 2.0 * MEMORY).is_some());
    }

    #[test]
    fn a_part_is_narrowed_when_its_refusals_keep_to_some_of_it() {
        let traffic = ["/shop/search", "/shop/a", "/shop/b", "/shop/c", "/blog/1"];
        let parts = [after(&traffic, &traffic[..1]).suspect(&[], 2.0).unwrap()];
        assert_eq!(
            suspect(&after(&traffic, &["/shop/search"; 2]), &parts),
            None
        );
        let narrower = after(&traffic, &["/shop/search"; 3])
            .suspect(&parts, 2.0)
            .unwrap();
        assert!(narrower.section.as_str() == "/shop/search" && (narrower.share - 0.2).abs() < 0.01);
    }
}
