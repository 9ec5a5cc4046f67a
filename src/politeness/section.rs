//! The shape of a URL's path, by which requests are sorted into the sections of a site.

use std::fmt;

use serde::{Deserialize, Serialize};

const MAX_SEGMENTS: usize = 6;
const SEPARATORS: [char; 3] = ['/', '?', '$'];
/// A longer segment, or one with digits or many capitals, is taken for an id. It may even be a
/// secret.
pub const LONGEST_WORD: usize = 20;
const MOST_CAPITALS: usize = 3;
/// Such a segment begins many of a site's paths, and says nothing about what is asked for.
const LEADING_WORDS: [&str; 3] = ["api", "rest", "*"];

/// A path with `*` for each id, and then `$`, or `?` and the first name in the query: `/item/*$` or
/// `/search?q`. A section that stops short of that end stands for all that begin with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Section(String);

impl Section {
    pub fn of(path_and_query: &str) -> Self {
        let (path, query) = path_and_query
            .split_once('?')
            .unwrap_or((path_and_query, ""));
        let mut segments = path.split('/').filter(|segment| !segment.is_empty());
        let mut text = String::with_capacity(32);
        for segment in segments.by_ref().take(MAX_SEGMENTS) {
            text.push('/');
            text.push_str(word_or_id(segment));
        }
        if text.is_empty() {
            text.push('/');
        }
        match query
            .split(['=', '&'])
            .next()
            .filter(|name| !name.is_empty())
        {
            _ if segments.next().is_some() => {}
            // A query with no `=` is all value.
            Some(name) => text.extend([
                "?",
                if query.contains('=') {
                    word_or_id(name)
                } else {
                    "*"
                },
            ]),
            None => text.push('$'),
        }
        Self(text)
    }

    /// The sections that hold this one, widest first and ending with itself.
    pub fn prefixes(&self) -> impl Iterator<Item = &str> {
        let text = self.0.as_str();
        let ends = text
            .match_indices(SEPARATORS)
            .skip(1)
            .map(|(end, _)| end)
            .chain([text.len()]);
        let says_nothing = move |&end: &usize| {
            let last = text[..end].rsplit('/').next().unwrap_or_default();
            text[end..].starts_with('/') && (LEADING_WORDS.contains(&last) || is_version(last))
        };
        ends.skip_while(says_nothing).map(|end| &text[..end])
    }

    pub fn of_prefix(prefix: &str) -> Self {
        Self(prefix.into())
    }

    pub fn is_within(&self, prefix: &str) -> bool {
        self.0
            .strip_prefix(prefix)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(SEPARATORS))
    }

    /// How many prefixes the two have in common.
    pub fn likeness(&self, other: &Self) -> usize {
        self.prefixes()
            .take_while(|prefix| other.is_within(prefix))
            .count()
    }

    /// Its text, with each segment or name that is no id or version as `shown` gives it.
    pub fn with_words(&self, shown: impl Fn(&str) -> String) -> String {
        let mut text = String::new();
        for piece in self.0.split_inclusive(SEPARATORS) {
            let word = piece.trim_end_matches(SEPARATORS);
            if matches!(word, "" | "*") || is_version(word) {
                text.push_str(piece);
            } else {
                text.push_str(&shown(word));
                text.push_str(&piece[word.len()..]);
            }
        }
        text
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn word_or_id(segment: &str) -> &str {
    let is_word = segment
        .bytes()
        .all(|byte| byte.is_ascii_alphabetic() || b"-_.".contains(&byte))
        && segment.bytes().filter(u8::is_ascii_uppercase).count() <= MOST_CAPITALS;
    if segment.len() <= LONGEST_WORD && (is_word || is_version(segment)) {
        segment
    } else {
        "*"
    }
}

fn is_version(segment: &str) -> bool {
    matches!(
        segment.as_bytes(),
        [b'v', b'0'..=b'9']
            | [b'v', b'0'..=b'9', b'0'..=b'9']
            | [b'v', b'0'..=b'9', b'.', b'0'..=b'9']
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_secrets_and_values_are_left_out_and_common_beginnings_are_no_sections() {
        for (path, prefixes) in [
            ("/", "/ /$"),
            ("/?s=cats", "/ /?s"),
            ("/search?q=cats&page=2", "/search /search?q"),
            (
                "/item/42/reviews/",
                "/item /item/* /item/*/reviews /item/*/reviews$",
            ),
            (
                "/api/v2/users/7",
                "/api/v2/users /api/v2/users/* /api/v2/users/*$",
            ),
            ("/bot12345:AAbbCC/getMe?hunter", "/*/getMe /*/getMe?*"),
            ("/hook/qWeRtYuIoPaS", "/hook /hook/* /hook/*$"),
            ("/17", "/* /*$"),
            (
                "/a/b/c/d/e/f/g",
                "/a /a/b /a/b/c /a/b/c/d /a/b/c/d/e /a/b/c/d/e/f",
            ),
        ] {
            assert_eq!(
                Section::of(path).prefixes().collect::<Vec<_>>().join(" "),
                prefixes
            );
        }
    }

    #[test]
    fn a_section_holds_only_whole_segments() {
        assert!(
            Section::of("/search/a").is_within("/search")
                && !Section::of("/searches").is_within("/search")
        );
        assert_eq!(
            Section::of("/api/v1/a").likeness(&Section::of("/api/v1/b")),
            0
        );
        assert_eq!(Section::of("/a/1/x").likeness(&Section::of("/a/2/y")), 2);
    }
}
