//! Filters that combine without end. Its sign is a stream of new URLs made of nothing new.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use lru::LruCache;
use smallvec::SmallVec;

use super::pattern::{CommonPath, example, literal};
use super::query::{Parameter, Query};
use super::recent::{Recent, key};
use super::waste::{Waste, WasteKind};

const MAX_TERMS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
const MAX_NAMES: NonZeroUsize = NonZeroUsize::new(32).unwrap();
const MAX_VALUES_IN_ONE: usize = 8;
const LEAST_COMBINATIONS: u64 = 40;
/// Two filters make a table, which a scraper may well want whole.
const LEAST_FILTERS: usize = 3;
/// A scraper's own list, as of the columns that it wants, hardly changes.
const LEAST_MULTIPLE_CHOICES: u64 = 8;
/// A filter's values come again and again, and an id's do not.
const USES_PER_VALUE: u64 = 3;
/// What sites join the values of one filter with.
const SEPARATORS: [&str; 5] = [",", "%2C", "%2c", "|", "%7C"];

#[derive(Default)]
struct Name {
    uses: u64,
    values: u64,
    /// The combinations that it was in.
    combinations: u64,
    /// Its different sets of values: all, and those of several.
    choices: u64,
    multiple_choices: u64,
    has_had_several: bool,
    follows_semicolon: bool,
    /// What has joined several, if not `&`.
    separator: Option<&'static str>,
    /// The last path at which it was the only one.
    alone_at: Option<Box<str>>,
}

impl Name {
    fn repeats(&self) -> bool {
        self.multiple_choices >= LEAST_MULTIPLE_CHOICES
    }

    fn can_grow(&self) -> bool {
        self.has_had_several && self.choices > 1
    }
}

#[derive(smart_default::SmartDefault)]
pub struct Facets {
    /// New sets of terms that had all been seen before. A term is a name with one value.
    combinations: u64,
    paths: CommonPath,
    example: Option<String>,
    #[default(Recent::new(MAX_TERMS))]
    terms: Recent<()>,
    #[default(Recent::new(MAX_TERMS))]
    sets: Recent<()>,
    #[default(LruCache::sparse(MAX_NAMES))]
    names: LruCache<String, Name>,
}

impl Facets {
    pub fn note(&mut self, url: &str, query: &Query<'_>) {
        let is_a_filter = |one: &&Parameter<'_>| one.may_be_denied() && !one.may_be_a_session_id();
        let mut terms = SmallVec::<[_; 8]>::new();
        for parameter in query.parameters.iter().filter(is_a_filter) {
            let name = without_index(parameter.name);
            let value = parameter.value;
            let separator = SEPARATORS.into_iter().find(|one| value.contains(one));
            // Numbers with a comma between them are a place or a range.
            let separator = separator.filter(|_| !value.contains('.'));
            let values = value.splitn(MAX_VALUES_IN_ONE, separator.unwrap_or("&"));
            terms.extend(values.map(|value| (name, key((name, value)), separator)));
        }
        if terms.is_empty() {
            return;
        }
        let set = key(terms
            .iter()
            .map(|term| term.1)
            .collect::<SmallVec<[_; 8]>>());
        if self.sets.replace(set, ()).is_some() {
            return;
        }
        let is_combination =
            terms.len() > 1 && terms.iter().all(|term| self.terms.get(term.1).is_some());
        let has_semicolons = query
            .parameters
            .iter()
            .filter(is_a_filter)
            .any(|one| one.follows_semicolon);
        for (index, &(name, term, separator)) in terms.iter().enumerate() {
            let known = self.names.get_or_insert_mut_ref(name, Name::default);
            let is_again = terms[..index].iter().any(|earlier| earlier.0 == name);
            known.uses += 1;
            known.has_had_several |= is_again;
            known.follows_semicolon |= has_semicolons;
            known.values += u64::from(self.terms.replace(term, ()).is_none());
            known.separator = separator.or(known.separator);
            if !is_again {
                let chosen = terms.iter().filter(|other| other.0 == name);
                let choice = chosen.clone().fold(0, |sum, other| key((sum, other.1)));
                let is_new = self.sets.replace(choice, ()).is_none();
                known.choices += u64::from(is_new);
                known.multiple_choices += u64::from(is_new && is_combination && chosen.count() > 1);
                known.combinations += u64::from(is_combination);
            }
            if terms.len() == 1 {
                known.alone_at = Some(query.path.into());
            }
        }
        if is_combination {
            self.combinations += 1;
            self.paths.add(query.path);
            if self.combinations == LEAST_COMBINATIONS {
                self.example = Some(example(url));
            }
        }
    }

    pub fn waste(&self) -> Option<Waste> {
        let count = self.combinations;
        if count < LEAST_COMBINATIONS {
            return None;
        }
        let combined = || self.names.iter().filter(|(_, name)| name.combinations > 0);
        let is_optional = |name: &Name| name.combinations < count;
        let varying = combined().filter(|(_, name)| name.choices > 1 || is_optional(name));
        // One that comes and goes may be the paging, under a name that we do not know.
        let optional = combined().filter(|(_, name)| is_optional(name));
        let is_open_ended = varying.count() >= LEAST_FILTERS && optional.count() > 1
            || combined().any(|(_, name)| name.repeats());
        // One that every URL has is part of what the scraper asks for.
        let is_a_filter = |name: &Name| {
            let recurs = name.combinations > 0 && name.uses >= USES_PER_VALUE * name.values;
            let is_offered = name
                .alone_at
                .as_ref()
                .is_some_and(|at| self.paths.covers(at));
            (name.can_grow() || is_optional(name)) && (recurs || is_offered)
        };
        let path = self.paths.pattern();
        let mut deny = BTreeSet::new();
        for (text, name) in self.names.iter().filter(|(_, name)| is_a_filter(name)) {
            let mark = if name.follows_semicolon { ';' } else { '&' };
            deny.insert(format!("{path}?*{mark}{}", family(text)));
            if let Some(separator) = name.separator.filter(|_| name.can_grow()) {
                deny.insert(format!("{path}?{}=*{}", literal(text), literal(separator)));
            }
        }
        let text = format!(
            "{count} pages only recombined parameters that had come before, as filters do; the rule allows them only as a query's first"
        );
        (is_open_ended && !deny.is_empty()).then(|| Waste {
            example: self.example.clone(),
            deny: deny.into_iter().collect(),
            ..Waste::new(WasteKind::Filters, text)
        })
    }
}

/// Drupal's `f[0]` and `f[1]` are one filter with two values.
fn without_index(name: &str) -> &str {
    let open = name.strip_suffix(']').or(name.strip_suffix("%5D"));
    let bare = open.map(|open| open.trim_end_matches(|c: char| c.is_ascii_digit()));
    bare.filter(|bare| bare.ends_with('[') || bare.ends_with("%5B"))
        .unwrap_or(name)
}

/// One pattern serves `f[format][]`, `f[language][]` and their like.
fn family(name: &str) -> String {
    let name = literal(name);
    let bracket = ["[", "%5B"]
        .iter()
        .find_map(|mark| Some(name.find(mark)? + mark.len()));
    bracket.map_or_else(|| format!("{name}="), |end| name[..end].into())
}
