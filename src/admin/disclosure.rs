//! What the open routes show of the paths that were crawled. A path may hold a secret that reads
//! like any word, so a reader who may not see URLs gets only the words that many sites use.

use std::mem::take;

use http::HeaderMap;

use super::budgets::BudgetReport;
use super::guard::AdminGuard;
use super::hosts::HostReport;
use crate::footprint::Footprint;
use crate::politeness::routes::{BudgetKind, PART_PREFIX, Section};
use crate::proxy::Proxy;
use crate::util::secret::HashSecret;

const COMMON_WORDS: &str = "\
    about account action album api app archive article asset author blog book brand browse calendar cart catalog \
    categories category channel collection comment commit companies company content css data date de detail diff doc \
    document download en es event explore export feed file filter find font forum fr gallery graphql history home htm \
    html id image img index issue item job js json list listing login lookup map media member message news offer order \
    org page people photo php place player post price product profile q query question raw record repo report rest \
    result review rss s search shop sitemap sort static status store tag thread thumb title topic txt upload user \
    video view w watch wiki wp xml";
/// Enough to keep the sections of one host apart.
const DIGITS: usize = 8;

#[derive(Clone, Copy)]
pub enum Disclosure {
    Full,
    /// The secret hashes the other words.
    CommonWords(HashSecret),
}

impl Disclosure {
    pub fn to(proxy: &Proxy, guard: &AdminGuard<'_>, headers: &HeaderMap) -> Self {
        match guard.check_changing(headers) {
            Ok(()) => Self::Full,
            Err(_) => Self::CommonWords(proxy.fetcher.scheduler.sinks.secret()),
        }
    }

    pub fn host(self, report: &mut HostReport) {
        if let (Self::CommonWords(_), Some(observed)) = (self, &mut report.observed) {
            observed.disallowed_paths.clear();
        }
        self.footprint(&mut report.footprint);
        for budget in &mut report.budgets {
            self.budget(budget);
        }
    }

    pub fn footprint(self, footprint: &mut Footprint) {
        let Self::CommonWords(secret) = self else {
            return;
        };
        for cost in &mut footprint.sections {
            cost.section = masked(&cost.section, secret);
        }
        for waste in &mut footprint.waste {
            waste.example = None;
            waste.deny.clear();
            for name in &waste.parameters {
                let shown = format!("`{}`", masked_word(name, secret));
                waste.text = waste.text.replace(&format!("`{name}`"), &shown);
            }
        }
    }

    pub fn budget_name(self, name: String) -> String {
        match (self, name.split_once(PART_PREFIX)) {
            (Self::CommonWords(secret), Some((host, section))) => {
                format!("{host}{PART_PREFIX}{}", masked(section, secret))
            }
            _ => name,
        }
    }

    /// The paths of other kinds are patterns from the settings.
    pub fn budget(self, budget: &mut BudgetReport) {
        let Self::CommonWords(secret) = self else {
            return;
        };
        let is_a_part = budget.is(BudgetKind::Part);
        if !is_a_part && !budget.is(BudgetKind::Quota) {
            return;
        }
        budget.name = self.budget_name(take(&mut budget.name));
        for section in &mut budget.paths {
            let shown = masked(section, secret);
            if is_a_part {
                budget.evidence = budget.evidence.replace(section.as_str(), &shown);
            }
            *section = shown;
        }
    }
}

fn masked(section: &str, secret: HashSecret) -> String {
    Section::of_prefix(section).with_words(|word| masked_word(word, secret))
}

fn masked_word(word: &str, secret: HashSecret) -> String {
    if word.split(['-', '_', '.']).all(is_common) {
        word.into()
    } else {
        format!("#{}", &secret.hash(word)[..DIGITS])
    }
}

fn is_common(word: &str) -> bool {
    let singular = word.strip_suffix('s').unwrap_or(word);
    let mut common = COMMON_WORDS.split(' ');
    common.any(|one| one.eq_ignore_ascii_case(word) || one.eq_ignore_ascii_case(singular))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_words_are_shown_and_any_other_is_a_keyed_hash() {
        let secret = HashSecret::of_text("a");
        for plain in [
            "/",
            "/search?q",
            "/api/v2/users/*$",
            "/wp-content/uploads",
            "/w/index.php?title",
        ] {
            assert_eq!(masked(plain, secret), plain);
        }
        let hidden = masked("/swordfish", secret);
        assert_eq!(hidden.len(), "/#".len() + DIGITS);
        assert_eq!(
            masked("/feed/swordfish/*?swordfish", secret),
            format!("/feed{hidden}/*?{}", &hidden[1..])
        );
        assert_ne!(masked("/sunfish", secret), hidden);
        assert_ne!(masked("/swordfish", HashSecret::of_text("b")), hidden);
        assert!(!masked("/feed-swordfish.xml", secret).contains("sword"));
    }
}
