//! Turns parts of URLs into text that may be shown, and into the patterns of a rule.

use crate::net::redact;
use crate::net::url_path::UrlPath;

const LONGEST_EXAMPLE: usize = 100;

/// A pattern for `text` itself, but with `*` for any part that is a secret.
pub fn literal(text: &str) -> String {
    let masked = redact::url(text);
    let parts = text.split('/').zip(masked.split('/'));
    let patterns = parts.map(|(part, masked)| {
        if part == masked && !redact::looks_secret(part) {
            String::from_utf8_lossy(UrlPath::new(part).as_bytes()).into_owned()
        } else {
            "*".into()
        }
    });
    patterns.collect::<Vec<_>>().join("/")
}

/// `pattern` with `*` for each number.
pub fn with_any_numbers(pattern: &str) -> String {
    let mut general = String::with_capacity(pattern.len());
    let mut in_escape = 0u8;
    for c in pattern.chars() {
        let is_any = c == '*' || c.is_ascii_digit() && in_escape == 0;
        in_escape = if c == '%' {
            2
        } else {
            in_escape.saturating_sub(1)
        };
        if !is_any {
            general.push(c);
        } else if !general.ends_with('*') {
            general.push('*');
        }
    }
    general
}

pub fn example(path: &str) -> String {
    let mut shown = redact::url(path);
    if let Some((end, _)) = shown.char_indices().nth(LONGEST_EXAMPLE) {
        shown.replace_range(end.., "…");
    }
    shown
}

/// What some paths have in common.
#[derive(Default)]
pub struct CommonPath {
    prefix: Option<String>,
    is_one_path: bool,
}

impl CommonPath {
    pub fn add(&mut self, path: &str) {
        match &mut self.prefix {
            None => {
                self.prefix = Some(path.into());
                self.is_one_path = true;
            }
            Some(known) if known != path => {
                let pairs = known.bytes().zip(path.bytes());
                let alike = pairs.take_while(|(a, b)| a == b).count();
                // Where one goes on below the other, the shorter is what they have in common.
                let is_whole = |text: &str| text.as_bytes().get(alike).is_none_or(|&b| b == b'/');
                let end = match is_whole(known) && is_whole(path) {
                    true => alike,
                    false => {
                        memchr::memrchr(b'/', &known.as_bytes()[..alike]).map_or(0, |at| at + 1)
                    }
                };
                known.truncate(end);
                self.is_one_path = false;
            }
            Some(_) => {}
        }
    }

    pub fn covers(&self, path: &str) -> bool {
        self.prefix
            .as_ref()
            .is_some_and(|prefix| match self.is_one_path {
                true => path == prefix,
                false => path.starts_with(prefix),
            })
    }

    pub fn pattern(&self) -> String {
        let prefix = literal(self.prefix.as_deref().unwrap_or_default());
        if self.is_one_path {
            prefix
        } else {
            prefix + "*"
        }
    }
}
