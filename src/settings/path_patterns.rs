//! The value of a `path` key, and the requests that it matches.

use config::ValueKind;

use super::values::{self, Invalid};
use crate::net::url_path::{PathPattern, UrlPath};

pub struct Paths {
    /// The patterns in their normal form, joined by commas.
    pub text: String,
    patterns: Vec<PathPattern>,
}

impl std::fmt::Debug for Paths {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

impl Paths {
    pub fn parse(value: &ValueKind) -> Result<Self, Invalid> {
        let what = r#"a pattern that begins with / or *, such as "/search" or "/*.pdf$", or a list of them"#;
        let pattern = |text: &String| match text.starts_with(['/', '*']) {
            true => Ok(PathPattern::new(text.as_bytes())),
            false => Err(values::expected(what, &text.as_str().into())),
        };
        let patterns = values::texts(value)?
            .iter()
            .map(pattern)
            .collect::<Result<Vec<_>, _>>()?;
        let texts: Vec<_> = patterns
            .iter()
            .map(|pattern| String::from_utf8_lossy(pattern.as_bytes()))
            .collect();
        let text = texts.join(",");
        if patterns.is_empty() {
            Err(Invalid(format!("the list is empty; give {what}")))
        } else {
            Ok(Self { text, patterns })
        }
    }

    /// The reverse of `text`.
    pub fn of_text(text: &str) -> Self {
        let is_a_separator = |&at: &usize| text[at + 1..].starts_with(['/', '*']);
        let commas = text.match_indices(',').map(|(at, _)| at);
        let mut patterns = Vec::new();
        let mut start = 0;
        for end in commas.filter(is_a_separator).chain([text.len()]) {
            patterns.push(PathPattern::new(&text.as_bytes()[start..end]));
            start = end + 1;
        }
        Self {
            text: text.into(),
            patterns,
        }
    }

    /// A server resolves `/a/../search` and `//search`, so they must not get past a rule for
    /// `/search`.
    pub fn matches(&self, path_and_query: &str) -> bool {
        self.for_each_reading(path_and_query).any(|matches| matches)
    }

    pub fn always_matches(&self, path_and_query: &str) -> bool {
        self.for_each_reading(path_and_query).all(|matches| matches)
    }

    fn for_each_reading(&self, path_and_query: &str) -> impl Iterator<Item = bool> {
        let path = UrlPath::new(path_and_query);
        let readings = path.resolved().into_iter().chain([path]);
        readings.map(|path| self.patterns.iter().any(|pattern| pattern.matches(&path)))
    }
}
