//! Sorts pages into kinds that are likely to cost alike.

use serde::{Deserialize, Serialize};

use crate::politeness::section::Section;
use crate::util::hash::hash;

/// The sections of a path that are told apart. A forge's dear pages differ in the third.
const DEPTH: usize = 3;
/// The names in a query beyond these are left out.
const MAX_NAMES: usize = 8;

/// Short hashes of the sections that hold a page, widest first, and then of the names in its query.
/// Zero stands for none. No path leaves the process this way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PageKind([u16; DEPTH + 1]);

impl PageKind {
    pub fn of(section: &Section, query: Option<&str>) -> Self {
        let mut keys = [0; DEPTH + 1];
        let mut narrowest = 0;
        // Where a path ends tells no more about its cost than its last segment does.
        let prefixes = section.prefixes().map(|text| text.trim_end_matches('$'));
        for (key, prefix) in keys[..DEPTH].iter_mut().zip(prefixes) {
            let own = short(hash(prefix));
            if std::mem::replace(&mut narrowest, own) != own {
                *key = own;
            }
        }
        if let Some(query) = query {
            let names = query.split('&').filter_map(|pair| pair.split_once('='));
            let any_order = names.take(MAX_NAMES).map(|(name, _)| hash(name));
            keys[DEPTH] = short(any_order.fold(hash(narrowest), u64::wrapping_add));
        }
        Self(keys)
    }

    /// Widest first.
    pub(super) fn keys(self) -> impl DoubleEndedIterator<Item = u16> {
        self.0.into_iter().filter(|&key| key != 0)
    }
}

fn short(hash: u64) -> u16 {
    (hash as u16).max(1)
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn kind(path: &str) -> PageKind {
        PageKind::of(
            &Section::of(path),
            path.split_once('?').map(|parts| parts.1),
        )
    }

    #[test]
    fn ids_and_values_make_no_kind_but_sections_and_names_do() {
        assert_eq!(kind("/page/1"), kind("/page/22"));
        assert_eq!(kind("/w?title=A&diff=1&x=1"), kind("/w?title=B&x=5&diff=2"));
        assert_ne!(kind("/w?title=A&diff=1"), kind("/w?title=A"));
        let [blame, tree] = ["/own/repo/blame/a", "/own/repo/tree/a"].map(kind);
        assert_ne!(blame, tree);
        assert_eq!(blame.keys().next(), tree.keys().next());
    }
}
