//! All that is kept of one host's responses. Pure, and bounded in size.

use serde::{Deserialize, Serialize};

use super::calendar::Calendar;
use super::date::Month;
use super::duplicates::Duplicates;
use super::facets::Facets;
use super::loops::Loops;
use super::pattern::example;
use super::query::{Query, has_word};
use super::sections::{SectionCost, Sections};
use super::waste::{Waste, WasteKind};
use super::{Content, LONGEST_URL, Visit};

const LEAST_RUN_OF_404S: u64 = 30;
/// A shorter text gains little from compression.
const LEAST_TEXT_BYTES: u64 = 1000;
const LEAST_UNCOMPRESSED_BYTES: u64 = 500_000;
const LEAST_PAGES_FOR_A_SITEMAP: u64 = 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Footprint {
    pub sections: Vec<SectionCost>,
    /// The traps first.
    pub waste: Vec<Waste>,
}

#[derive(Default)]
pub struct Survey {
    sections: Sections,
    calendar: Calendar,
    facets: Facets,
    loops: Loops,
    duplicates: Duplicates,
    pages: u64,
    run_of_404s: u64,
    longest_run_of_404s: u64,
    missing_path: Option<String>,
    uncompressed_texts: u64,
    uncompressed_bytes: u64,
    sitemap: Option<String>,
    has_read_a_sitemap: bool,
}

impl Footprint {
    pub fn has_a_trap(&self) -> bool {
        self.waste.iter().any(Waste::is_a_trap)
    }
}

impl Survey {
    pub fn note(&mut self, visit: &Visit, now: Month) {
        self.sections.note(visit);
        match visit.status {
            404 | 410 => self.note_missing(&visit.path),
            200..300 | 304 => self.run_of_404s = 0,
            _ => {}
        }
        if !matches!(visit.status, 200 | 304) || visit.path.len() >= LONGEST_URL {
            return;
        }
        if visit.forgoes_compression
            && visit.content != Content::Binary
            && visit.bytes >= LEAST_TEXT_BYTES
        {
            self.uncompressed_texts += 1;
            self.uncompressed_bytes += visit.bytes;
        }
        self.has_read_a_sitemap |=
            visit.content == Content::Xml || has_word(&visit.path, "sitemap");
        if visit.is_get && visit.content == Content::Page {
            self.note_page(visit, now);
        }
    }

    fn note_page(&mut self, visit: &Visit, now: Month) {
        self.pages += 1;
        let query = Query::of(&visit.path);
        self.duplicates.note(visit, &query);
        if !self.loops.note(query.path, visit.body()) {
            self.calendar.note(&visit.path, &query, now);
            self.facets.note(&visit.path, &query);
        }
    }

    fn note_missing(&mut self, path: &str) {
        self.run_of_404s += 1;
        self.longest_run_of_404s = self.longest_run_of_404s.max(self.run_of_404s);
        if self.run_of_404s == LEAST_RUN_OF_404S {
            self.missing_path = Some(example(path));
        }
    }

    pub fn note_sitemap(&mut self, url: &str) {
        self.sitemap.get_or_insert_with(|| example(url));
    }

    pub fn footprint(&self, now: Month) -> Footprint {
        let mut waste = self.traps(now);
        // A trap's pages are often alike, and its rule ends that too.
        if waste.iter().any(Waste::is_a_trap) {
            waste.retain(Waste::is_a_trap);
        }
        waste.extend(self.missing());
        waste.extend(self.uncompressed());
        waste.extend(self.unread_sitemap());
        Footprint {
            sections: self.sections.dearest(),
            waste,
        }
    }

    /// Some may have no rule.
    pub fn traps(&self, now: Month) -> Vec<Waste> {
        let found = [
            self.calendar.waste(now),
            self.facets.waste(),
            self.loops.waste(),
            self.duplicates.waste(),
        ];
        found.into_iter().flatten().collect()
    }

    fn missing(&self) -> Option<Waste> {
        let run = self.longest_run_of_404s;
        let text = format!(
            "{run} requests in a row found no page; take URLs from the site's links, or stop sooner at the end of a list"
        );
        Some(Waste {
            example: Some(self.missing_path.clone()?),
            ..Waste::new(WasteKind::NotFound, text)
        })
    }

    fn uncompressed(&self) -> Option<Waste> {
        let texts = self.uncompressed_texts;
        let mebibytes = self.uncompressed_bytes as f64 / f64::from(1 << 20);
        let plural = if texts == 1 { "" } else { "s" };
        let text = format!(
            "{mebibytes:.1} MiB of text in {texts} response{plural} was fetched without compression; send \
             `Accept-Encoding: gzip`, as wget --compression=auto and curl --compressed do"
        );
        (self.uncompressed_bytes >= LEAST_UNCOMPRESSED_BYTES)
            .then(|| Waste::new(WasteKind::Uncompressed, text))
    }

    fn unread_sitemap(&self) -> Option<Waste> {
        let url = self.sitemap.as_ref()?;
        let text =
            "the site offers a sitemap, which lists its pages more cheaply than its links do";
        let is_news = self.pages >= LEAST_PAGES_FOR_A_SITEMAP && !self.has_read_a_sitemap;
        is_news.then(|| Waste {
            example: Some(url.clone()),
            ..Waste::new(WasteKind::Sitemap, text.into())
        })
    }
}
