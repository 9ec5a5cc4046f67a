//! Masks the secrets in whatever is written down or shown: URLs, header fields and the answers to logins.
//! Every output goes through here, so a URL reads the same in the archive, the log, the API and the cache.

mod body;
mod field;
mod mask;
mod names;
mod url;
mod values;

pub use body::body;
pub use field::field;
pub use mask::{could_begin_with, mask, use_key};
pub use names::names_a_secret;
pub use url::url;
pub use values::looks_secret;

/// Masks those pieces of `text`, between separators, that `is_secret` picks.
pub fn words(text: &str, separators: &[char], is_secret: impl Fn(&str) -> bool) -> String {
    rewrite_pieces(text, separators, |word| if is_secret(word) { mask(word) } else { word.into() })
}

/// Rewrites each piece that is not empty, and keeps the separators between them.
fn rewrite_pieces(text: &str, separators: &[char], mut rewrite: impl FnMut(&str) -> String) -> String {
    let mut rewritten = String::with_capacity(text.len());
    for piece_and_separator in text.split_inclusive(separators) {
        let piece = piece_and_separator.trim_end_matches(separators);
        if !piece.is_empty() {
            rewritten += &rewrite(piece);
        }
        rewritten += &piece_and_separator[piece.len()..];
    }
    rewritten
}

#[cfg(test)]
mod tests;
