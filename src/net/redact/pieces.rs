//! Rewrites a text piece by piece, and keeps its separators.

use super::mask::mask;

/// Masks those pieces of `text`, between separators, that `is_secret` picks.
pub fn words(text: &str, separators: &[char], is_secret: impl Fn(&str) -> bool) -> String {
    rewrite_pieces(text, separators, |word| {
        if is_secret(word) {
            mask(word)
        } else {
            word.into()
        }
    })
}

/// Rewrites each piece that is not empty, and keeps the separators between them.
pub fn rewrite_pieces(
    text: &str,
    separators: &[char],
    mut rewrite: impl FnMut(&str) -> String,
) -> String {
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
