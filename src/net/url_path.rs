//! Paths and patterns in one normal form, and the match of one against the other (RFC 9309, section
//! 2.2).

use memchr::memmem;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// A request's path and query.
pub struct UrlPath {
    normal: Vec<u8>,
    /// The same with `:` and `/` in the query escaped, which is how the RFC writes a URL inside a
    /// URL.
    alternative: Option<Vec<u8>>,
}

/// The value of an Allow or Disallow line. Any `*` in it is a wildcard, and any `$` is its last
/// byte.
pub struct PathPattern(Box<[u8]>);

/// The same URL, with escapes for the characters that could steer a terminal, break a line or
/// reorder it.
pub fn printable(url: &str) -> String {
    let mut text = String::with_capacity(url.len());
    for c in url.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            text.extend(utf8_percent_encode(
                c.encode_utf8(&mut [0; 4]),
                NON_ALPHANUMERIC,
            ));
        } else {
            text.push(c);
        }
    }
    text
}

impl UrlPath {
    pub fn new(path_and_query: &str) -> Self {
        let with_escapes = |query: &str| query.replace(':', "%3A").replace('/', "%2F");
        let holds_url = path_and_query
            .split_once('?')
            .filter(|(_, query)| query.contains([':', '/']));
        let alternative = holds_url.map(|(path, query)| {
            normalise(format!("{path}?{}", with_escapes(query)).as_bytes(), b"*$")
        });
        Self {
            normal: normalise(path_and_query.as_bytes(), b"*$"),
            alternative,
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.normal
    }

    /// The path with no dot segments or doubled slashes, as a server would resolve it. `None` if it
    /// is the same.
    pub fn resolved(&self) -> Option<Self> {
        let (path, query) = self.normal.split_at(
            self.normal
                .iter()
                .position(|&byte| byte == b'?')
                .unwrap_or(self.normal.len()),
        );
        path.windows(2)
            .find(|pair| matches!(*pair, b"/." | b"//"))?;
        let mut segments: Vec<&[u8]> = vec![b""];
        for segment in path.split(|&byte| byte == b'/') {
            match segment {
                b".." => segments.truncate((segments.len() - 1).max(1)),
                b"" | b"." => {}
                name => segments.push(name),
            }
        }
        let is_folder = [&b"/"[..], b"/.", b"/.."]
            .iter()
            .any(|end| path.ends_with(end));
        segments.extend(is_folder.then_some(&b""[..]));
        Some(Self {
            normal: [&segments.join(&b'/'), query].concat(),
            alternative: None,
        })
    }
}

impl PathPattern {
    pub fn new(value: &[u8]) -> Self {
        let (rest, anchor) = value
            .strip_suffix(b"$")
            .map_or((value, &b""[..]), |rest| (rest, b"$"));
        Self([&normalise(rest, b"$"), anchor].concat().into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn matches(&self, path: &UrlPath) -> bool {
        self.matches_form(&path.normal)
            || path
                .alternative
                .as_ref()
                .is_some_and(|form| self.matches_form(form))
    }

    /// Takes each piece between wildcards at its first occurrence, which loses no match and needs
    /// no backtracking.
    fn matches_form(&self, path: &[u8]) -> bool {
        let (pattern, is_anchored) = self
            .0
            .strip_suffix(b"$")
            .map_or((&self.0[..], false), |rest| (rest, true));
        // Most rules differ from the path within their first two bytes.
        if matches!((pattern, path), ([b'/', wanted, ..], [_, found, ..]) if wanted != found && *wanted != b'*')
        {
            return false;
        }
        let mut pieces = pattern.split(|&byte| byte == b'*');
        let Some(mut rest) = path.strip_prefix(pieces.next().unwrap_or_default()) else {
            return false;
        };
        let last = if is_anchored {
            pieces.next_back()
        } else {
            None
        };
        for piece in pieces {
            let start = piece
                .first()
                .map_or(Some(0), |&first| memchr::memchr(first, rest));
            let Some(at) =
                start.and_then(|start| Some(start + memmem::find(&rest[start..], piece)?))
            else {
                return false;
            };
            rest = &rest[at + piece.len()..];
        }
        last.map_or(!is_anchored || rest.is_empty(), |last| rest.ends_with(last))
    }
}

/// Unescapes unreserved characters. Escapes, in upper case, those in `special` and those that a URL
/// may not hold.
fn normalise(text: &[u8], special: &[u8]) -> Vec<u8> {
    let plain = text
        .iter()
        .take_while(|byte| matches!(byte, b'-'..=b'9' | b'A'..=b'Z' | b'a'..=b'z'))
        .count();
    let mut normal = Vec::with_capacity(text.len());
    let mut rest = &text[plain..];
    normal.extend_from_slice(&text[..plain]);
    let digit = |byte: u8| char::from(byte).to_digit(16);
    while let [first, tail @ ..] = rest {
        let escape = if let [b'%', high, low, ..] = *rest {
            digit(high).zip(digit(low))
        } else {
            None
        };
        let (byte, is_bare) = match escape {
            Some((high, low)) => {
                let byte = (high * 16 + low) as u8;
                (
                    byte,
                    byte.is_ascii_alphanumeric() || b"-._~".contains(&byte),
                )
            }
            None => (
                *first,
                first.is_ascii_graphic()
                    && !special.contains(first)
                    && !b"%\"<>\\^`{|}".contains(first),
            ),
        };
        if is_bare {
            normal.push(byte);
        } else {
            normal.extend([
                b'%',
                HEX[usize::from(byte >> 4)],
                HEX[usize::from(byte & 15)],
            ]);
        }
        rest = if escape.is_some() { &tail[2..] } else { tail };
    }
    normal
}

const HEX: &[u8; 16] = b"0123456789ABCDEF";
