//! A URL's parameters, and what their names say.

use smallvec::SmallVec;

const MAX_PARAMETERS: usize = 16;
/// A longer one is no name that a rule could use.
const LONGEST_NAME: usize = 64;
/// Apache's listings give their column and their direction together, as in `?C=N;O=A`.
const APACHE_ORDER: &str = "?C=";
const PAGING: [&str; 18] = [
    "p", "pg", "pn", "from", "skip", "after", "before", "next", "first", "begin", "index", "idx",
    "pos", "limit", "count", "rows", "num", "n",
];
const PAGING_PARTS: [&str; 6] = ["pag", "offset", "cursor", "continu", "seite", "start"];
const SESSIONS: [&str; 5] = ["sid", "cfid", "cftoken", "oscsid", "zenid"];
const SESSION_ENDINGS: [&str; 6] = [
    "sess",
    "sessid",
    "sess_id",
    "session",
    "sessionid",
    "session_id",
];
/// No item's id is as long as most sessions'.
const LONG_SESSION_ID: usize = 24;

pub struct Parameter<'a> {
    pub name: &'a str,
    pub value: &'a str,
    /// Whether a `;` comes before it, as before Java's session ids.
    pub follows_semicolon: bool,
}

pub struct Query<'a> {
    /// Up to the first parameter.
    pub path: &'a str,
    pub parameters: SmallVec<[Parameter<'a>; 4]>,
}

impl<'a> Query<'a> {
    pub fn of(url: &'a str) -> Self {
        let (path, mut rest) = url.split_at(url.find(['?', ';']).unwrap_or(url.len()));
        let mut parameters = SmallVec::new();
        while !rest.is_empty() {
            let is_last = parameters.len() + 1 == MAX_PARAMETERS;
            let is_one = is_last || rest.starts_with(APACHE_ORDER) && rest.contains(";O=");
            let end = rest[1..].find(['&', ';', '?']).filter(|_| !is_one);
            let (piece, after) = rest.split_at(end.map_or(rest.len(), |end| end + 1));
            let (name, value) = piece[1..]
                .split_once('=')
                .filter(|(name, _)| name.len() <= LONGEST_NAME)
                .unwrap_or(("", &piece[1..]));
            parameters.push(Parameter {
                name,
                value,
                follows_semicolon: piece.starts_with(';'),
            });
            rest = after;
        }
        Self { path, parameters }
    }
}

impl Parameter<'_> {
    pub fn is_paging(&self) -> bool {
        PAGING.iter().any(|word| self.is_named(word))
            || PAGING_PARTS.iter().any(|part| self.has_in_its_name(part))
    }

    /// Whether a rule may name it. Paging is how a crawl gets what it came for.
    pub fn may_be_denied(&self) -> bool {
        !self.name.is_empty() && !self.is_paging()
    }

    /// Such a name may as well be that of a story's id, or a parliament's session.
    pub fn may_be_a_session_id(&self) -> bool {
        let name = self.name.as_bytes();
        let ends_with = |ending: &&str| {
            name[name.len().saturating_sub(ending.len())..].eq_ignore_ascii_case(ending.as_bytes())
        };
        SESSIONS.iter().any(|word| self.is_named(word))
            || SESSION_ENDINGS.iter().any(ends_with)
            || self.is_named("s") && self.has_a_long_token()
    }

    pub fn has_a_long_token(&self) -> bool {
        self.value.len() >= LONG_SESSION_ID
            && self.value.bytes().all(|byte| byte.is_ascii_alphanumeric())
    }

    pub fn is_a_sort_order(&self) -> bool {
        let is_named = ["order", "orderby", "order_by"]
            .iter()
            .any(|word| self.is_named(word));
        let is_a_word = !self.value.bytes().any(|byte| byte.is_ascii_digit());
        let is_apaches = self.name == "C" && self.value.contains(";O=");
        self.has_in_its_name("sort") && !self.has_in_its_name("resort")
            || is_named && is_a_word
            || is_apaches
    }

    pub fn is_named(&self, word: &str) -> bool {
        self.name.eq_ignore_ascii_case(word)
    }

    fn has_in_its_name(&self, part: &str) -> bool {
        has_word(self.name, part)
    }
}

/// In any case.
pub fn has_word(text: &str, word: &str) -> bool {
    let mut windows = text.as_bytes().windows(word.len());
    windows.any(|window| window.eq_ignore_ascii_case(word.as_bytes()))
}
