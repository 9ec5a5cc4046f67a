//! Paths that repeat themselves, as a relative link on a page that every path serves makes them.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use smallvec::SmallVec;

use super::pattern::{example, literal};
use super::recent::Recent;
use super::waste::{Waste, WasteKind};

const MAX_BODIES: NonZeroUsize = NonZeroUsize::new(256).unwrap();
const LEAST_PAGES: u64 = 5;
const MAX_PATTERNS: usize = 32;
const MAX_SEGMENTS: usize = 32;
const LONGEST_SEGMENT: usize = 64;
/// Honest paths repeat a name too, as in `/serde/latest/serde/`. So it takes a body that a path with
/// fewer repeats has had, or this many in a row, or this many in all.
const IN_A_ROW: usize = 3;
const IN_ALL: usize = 4;

#[derive(smart_default::SmartDefault)]
pub struct Loops {
    /// The fewest repeats in a path that has had each body.
    #[default(Recent::new(MAX_BODIES))]
    bodies: Recent<usize>,
    pages: u64,
    example: Option<String>,
    deny: BTreeSet<String>,
}

impl Loops {
    /// Says whether the path is a loop.
    pub fn note(&mut self, path: &str, body: Option<u64>) -> bool {
        let segments: SmallVec<[&str; 8]> = path.split('/').skip(1).take(MAX_SEGMENTS).collect();
        let is_again = |&(at, name): &(usize, &&str)| segments[..at].contains(name);
        let repeats = segments.iter().enumerate().filter(is_again).count();
        let is_copy = body.is_some_and(|body| {
            let fewest = self.bodies.get(body).unwrap_or(repeats).min(repeats);
            self.bodies.replace(body, fewest);
            fewest < repeats
        });
        let mut is_a_loop = false;
        for (first, &name) in segments.iter().enumerate() {
            let later = &segments[first + 1..];
            let is_a_name = || name.len() <= LONGEST_SEGMENT && name.contains(char::is_alphabetic);
            if !later.contains(&name) || segments[..first].contains(&name) || !is_a_name() {
                continue;
            }
            let longest_run = segments.split(|&other| other != name).map(<[_]>::len).max();
            let in_all = segments.iter().filter(|&&other| other == name).count();
            if !is_copy && longest_run < Some(IN_A_ROW) && in_all < IN_ALL {
                continue;
            }
            is_a_loop = true;
            let name = literal(name);
            if self.deny.len() < MAX_PATTERNS && name != "*" {
                let between = if later[0] == segments[first] {
                    ""
                } else {
                    "*/"
                };
                self.deny.insert(format!("*/{name}/{between}{name}/"));
            }
        }
        self.pages += u64::from(is_a_loop);
        if is_a_loop && self.pages == LEAST_PAGES {
            self.example = Some(example(path));
        }
        is_a_loop
    }

    pub fn waste(&self) -> Option<Waste> {
        let pages = self.pages;
        let text = format!(
            "{pages} pages had paths that repeat themselves, as a wrong relative link makes them"
        );
        (pages >= LEAST_PAGES).then(|| Waste {
            example: self.example.clone(),
            deny: self.deny.iter().cloned().collect(),
            ..Waste::new(WasteKind::RepeatingPaths, text)
        })
    }
}
