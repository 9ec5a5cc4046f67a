//! Paths that repeat themselves, as a relative link on a page that every path serves makes them.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use smallvec::SmallVec;

use super::pattern::{example, literal};
use super::recent::Recent;
use super::waste::{Waste, WasteKind};

const MAX_BODIES: NonZeroUsize = NonZeroUsize::new(256).unwrap();
const LEAST_PAGES: u64 = 5;
const MAX_NAMES: usize = 16;
const MAX_SEGMENTS: usize = 32;
const LONGEST_SEGMENT: usize = 64;
/// Honest paths repeat a name too, as in `/serde/latest/serde/`. So it takes a body that a path with
/// fewer repeats has had, or so many times.
const TOO_MANY: usize = 4;

#[derive(smart_default::SmartDefault)]
pub struct Loops {
    /// The fewest repeats in a path that has had each body.
    #[default(Recent::new(MAX_BODIES))]
    bodies: Recent<usize>,
    pages: u64,
    example: Option<String>,
    /// The folders that relative links add.
    names: BTreeSet<String>,
}

impl Loops {
    /// Says whether the path is a loop.
    pub fn note(&mut self, path: &str, body: Option<u64>) -> bool {
        let segments: SmallVec<[&str; 8]> = path.rsplit('/').take(MAX_SEGMENTS).collect();
        let is_again = |&(at, name): &(usize, &&str)| segments[..at].contains(name);
        let repeats = segments.iter().enumerate().filter(is_again).count();
        let is_copy = body.is_some_and(|body| {
            let fewest = self.bodies.get(body).unwrap_or(repeats).min(repeats);
            self.bodies.replace(body, fewest);
            fewest < repeats
        });
        let is_a_name =
            |name: &&str| name.len() <= LONGEST_SEGMENT && name.contains(char::is_alphabetic);
        let least = if is_copy { 2 } else { TOO_MANY };
        let loops = |name: &&str| {
            is_a_name(name) && segments.iter().filter(|other| *other == name).count() >= least
        };
        // The segments are last to first, so this is where the loop begins.
        let Some(start) = segments.iter().rposition(loops).filter(|_| repeats > 0) else {
            return false;
        };
        // Any folder from there on may be the next to repeat. The last segment is no folder.
        for name in segments[1..=start].iter().copied().filter(is_a_name) {
            if self.names.len() < MAX_NAMES && !self.names.contains(name) {
                self.names.insert(name.into());
            }
        }
        self.pages += 1;
        if self.pages == LEAST_PAGES {
            self.example = Some(example(path));
        }
        true
    }

    pub fn waste(&self) -> Option<Waste> {
        let pages = self.pages;
        let text = format!(
            "{pages} pages had paths that repeat themselves, as a wrong relative link makes them"
        );
        let names = self
            .names
            .iter()
            .map(|name| literal(name))
            .filter(|name| name != "*");
        let twice = |name: String| [format!("*/{name}/{name}/"), format!("*/{name}/*/{name}/")];
        (pages >= LEAST_PAGES).then(|| Waste {
            example: self.example.clone(),
            deny: names.flat_map(twice).collect(),
            ..Waste::new(WasteKind::RepeatingPaths, text)
        })
    }
}
