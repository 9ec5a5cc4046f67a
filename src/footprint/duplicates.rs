//! Many URLs with one body, and the parameters that make them.

use std::num::NonZeroUsize;

use lru::LruCache;

use super::Visit;
use super::pattern::{CommonPath, example, literal};
use super::query::{Parameter, Query, has_word};
use super::recent::{Recent, key};
use super::waste::{Waste, WasteKind};

const MAX_BODIES: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
const MAX_SESSIONS: NonZeroUsize = NonZeroUsize::new(64).unwrap();
const MAX_NAMES: NonZeroUsize = NonZeroUsize::new(32).unwrap();
/// So many pages, and this share of all, must be repeats.
const LEAST_REPEATS: u64 = 20;
const LEAST_SHARE: f64 = 0.1;
/// A parameter is to blame once it has made no difference this often, for each time that it has
/// made one, and once more.
const EVIDENCE: u64 = 10;
/// A page that only has other session ids in its links, or its items in another order, keeps its
/// length to within this share.
const LENGTH_SLACK: f64 = 0.02;

#[derive(Clone, Copy)]
struct Page {
    url: u64,
    body: u64,
    bytes: u64,
}

#[derive(Default)]
struct Suspect {
    same: u64,
    changed: u64,
    /// Whether a page has been got both with it and without it.
    is_optional: bool,
    is_a_session_id: bool,
    follows_semicolon: bool,
    paths: CommonPath,
}

#[derive(smart_default::SmartDefault)]
pub struct Duplicates {
    pages: u64,
    repeats: u64,
    example: Option<String>,
    last_body: u64,
    /// The last URL with each body.
    #[default(Recent::new(MAX_BODIES))]
    bodies: Recent<u64>,
    /// The last page at each URL, and at each URL with any value for one of its parameters.
    #[default(Recent::new(MAX_BODIES))]
    urls: Recent<Page>,
    /// The last page that each session id came with.
    #[default(Recent::new(MAX_SESSIONS))]
    sessions: Recent<u64>,
    has_shared_a_session: bool,
    #[default(LruCache::sparse(MAX_NAMES))]
    suspects: LruCache<String, Suspect>,
}

impl Duplicates {
    pub fn note(&mut self, visit: &Visit, query: &Query<'_>) {
        self.pages += 1;
        let Some(body) = visit.body() else { return };
        let page = Page {
            url: key(&visit.path),
            body,
            bytes: visit.bytes,
        };
        let last = self.bodies.replace(body, page.url);
        // Every list ends with the same empty page, and one request for that is no waste.
        let is_a_later_page =
            has_word(query.path, "/page") || query.parameters.iter().any(Parameter::is_paging);
        let is_an_end = std::mem::replace(&mut self.last_body, body) != body && is_a_later_page;
        // A sum, so that the order of the parameters makes no difference.
        let part = |one: &Parameter<'_>| key((one.name, one.value));
        let parts = query.parameters.iter().map(part);
        let whole = parts.fold(key(query.path), u64::wrapping_add);
        let mut is_repeat = last.is_some_and(|url| url != page.url) && !is_an_end;
        for parameter in query.parameters.iter().filter(|one| one.may_be_denied()) {
            let rest = whole.wrapping_sub(part(parameter));
            is_repeat |= self.try_parameter(parameter, rest, page, query.path);
        }
        self.urls.replace(whole, page);
        self.repeats += u64::from(is_repeat);
        if is_repeat && self.repeats <= LEAST_REPEATS {
            self.example = Some(example(&visit.path));
        }
    }

    /// Compares `page` with one whose URL differs only in `parameter`. Says whether they are one.
    fn try_parameter(
        &mut self,
        parameter: &Parameter<'_>,
        rest: u64,
        page: Page,
        path: &str,
    ) -> bool {
        // A session's id comes with several pages, and an item's with one.
        let is_a_session_id = parameter.may_be_a_session_id() && {
            let last = self.sessions.replace(key(parameter.value), rest);
            self.has_shared_a_session |= last.is_some_and(|last| last != rest);
            self.has_shared_a_session || parameter.has_a_long_token()
        };
        let with_any = self.urls.replace(key((rest, parameter.name)), page);
        let without = self.urls.get(rest);
        let Some(other) = without.or(with_any).filter(|other| other.url != page.url) else {
            return false;
        };
        let slack = LENGTH_SLACK * page.bytes as f64;
        let is_same = if is_a_session_id || parameter.is_a_sort_order() {
            // Its links have the parameter only if its URL has.
            let other = with_any.unwrap_or(other);
            page.bytes.abs_diff(other.bytes) as f64 <= slack
        } else {
            page.body == other.body
        };
        let suspect = self
            .suspects
            .get_or_insert_mut_ref(parameter.name, Suspect::default);
        if is_same {
            suspect.same += 1;
            suspect.is_optional |= without.is_some();
            suspect.is_a_session_id |= is_a_session_id;
            suspect.follows_semicolon |= parameter.follows_semicolon;
            suspect.paths.add(path);
        } else if with_any.is_some() {
            suspect.changed += 1;
        }
        is_same
    }

    pub fn waste(&self) -> Option<Waste> {
        let Self { pages, repeats, .. } = *self;
        if repeats < LEAST_REPEATS || (repeats as f64) < LEAST_SHARE * pages as f64 {
            return None;
        }
        let is_to_blame = |(_, one): &(&String, &Suspect)| {
            one.same >= EVIDENCE * (one.changed + 1) && (one.is_optional || one.is_a_session_id)
        };
        let mut culprits: Vec<_> = self.suspects.iter().filter(is_to_blame).collect();
        culprits.sort_by_key(|&(name, _)| name);
        let names: Vec<String> = culprits.iter().map(|(name, _)| literal(name)).collect();
        let mut text =
            format!("{repeats} of {pages} pages had been fetched before under another URL");
        if names.is_empty() {
            text += "; have the scraper skip such links";
        } else {
            text += &format!(", which differed only in `{}`", names.join("` or `"));
        }
        if culprits.iter().any(|(_, one)| one.is_a_session_id) {
            text += "; try keeping cookies first, since the rule denies every page that is linked only with a session id";
        }
        let patterns = |((_, one), name): (&(&String, &Suspect), &String)| {
            // A session id gets into every link.
            let path = match one.is_a_session_id {
                true => "/*".into(),
                false => one.paths.pattern(),
            };
            let any_query = format!("{}*", path.trim_end_matches('*'));
            let with_semicolon = format!("{any_query};{name}=");
            [format!("{path}?{name}="), format!("{any_query}&{name}=")]
                .into_iter()
                .chain(one.follows_semicolon.then_some(with_semicolon))
        };
        Some(Waste {
            example: self.example.clone(),
            deny: culprits.iter().zip(&names).flat_map(patterns).collect(),
            parameters: names,
            ..Waste::new(WasteKind::SameBody, text)
        })
    }
}
