//! The value of a `path` key, and the requests that it matches.

use std::borrow::Cow;

use config::ValueKind;

use super::values::{self, Invalid};
use crate::net::url_path::{PathPattern, UrlPath};

pub struct Paths {
    /// The patterns in their normal form, joined by commas.
    pub text: String,
    patterns: Vec<PathPattern>,
    /// Those that were written after a `!`.
    exceptions: Vec<PathPattern>,
}

impl std::fmt::Debug for Paths {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

impl Paths {
    pub fn parse(value: &ValueKind) -> Result<Self, Invalid> {
        let what = r#"a pattern that begins with / or *, such as "/search" or "/*.pdf$", or a list of them"#;
        let texts = values::texts(value)?;
        if let Some(wrong) = texts.iter().find(|text| !is_a_pattern(text)) {
            return Err(values::expected(what, &wrong.as_str().into()));
        }
        let paths = Self::of(texts.iter().map(String::as_str));
        match (&paths.patterns[..], &paths.exceptions[..]) {
            ([], []) => Err(Invalid::new(format!("the list is empty; give {what}"))),
            ([], _) => Err(Invalid::new(
                r#"a pattern after ! is an exception to the others; add one, as in ["/", "!/news/"]"#,
            )),
            _ => Ok(paths),
        }
    }

    /// The reverse of `text`.
    pub fn of_text(text: &str) -> Self {
        let commas = text.match_indices(',').map(|(at, _)| at);
        let ends = commas.filter(|&at| is_a_pattern(&text[at + 1..]));
        let mut start = 0;
        Self::of(ends.chain([text.len()]).map(|end| {
            let pattern = &text[start..end];
            start = end + 1;
            pattern
        }))
    }

    fn of<'a>(texts: impl Iterator<Item = &'a str>) -> Self {
        let mut patterns = Vec::new();
        let mut exceptions = Vec::new();
        let mut normal = Vec::new();
        for text in texts {
            let (list, mark, text) = match text.strip_prefix('!') {
                Some(text) => (&mut exceptions, "!", text),
                None => (&mut patterns, "", text),
            };
            let pattern = PathPattern::new(text.as_bytes());
            normal.push(format!(
                "{mark}{}",
                String::from_utf8_lossy(pattern.as_bytes())
            ));
            list.push(PathPattern::new(with_escaped_brackets(text).as_bytes()));
        }
        Self {
            text: normal.join(","),
            patterns,
            exceptions,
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
        let path = UrlPath::new(&with_escaped_brackets(path_and_query));
        let readings = path.resolved().into_iter().chain([path]);
        readings.map(|path| {
            let matches = |pattern: &PathPattern| pattern.matches(&path);
            self.patterns.iter().any(matches) && !self.exceptions.iter().any(matches)
        })
    }
}

/// Some clients escape them, and others do not.
fn with_escaped_brackets(text: &str) -> Cow<'_, str> {
    match text.contains(['[', ']']) {
        true => text.replace('[', "%5B").replace(']', "%5D").into(),
        false => text.into(),
    }
}

fn is_a_pattern(text: &str) -> bool {
    let pattern = text.strip_prefix('!').unwrap_or(text);
    pattern.starts_with(['/', '*'])
}
