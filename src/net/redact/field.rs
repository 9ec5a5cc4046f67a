//! Finds the secrets in a header field.

use super::pieces::rewrite_pieces;
use super::url::masked_url;
use super::{mask, names_a_secret};

/// The value to write in place of a field's own, if that holds a secret.
pub fn field(name: &str, value: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(value);
    let masked = match name.to_ascii_lowercase().as_str() {
        "set-cookie" | "set-cookie2" => masked_cookie(&text),
        "location" | "content-location" | "referer" => masked_url(&text),
        name if names_a_secret(name) => mask(value),
        // `Link` and `Refresh` hold URLs among other words, and so can any field of a site's or a
        // scraper's own.
        _ => rewrite_pieces(&text, &[' ', '\t', '<', '>', '"'], masked_url),
    };
    (masked != text).then_some(masked)
}

fn masked_cookie(cookie: &str) -> String {
    let (pair, attributes) = cookie.split_at(cookie.find(';').unwrap_or(cookie.len()));
    let (name, value) = pair.split_at(pair.find('=').map_or(0, |at| at + 1));
    format!("{name}{}{attributes}", mask(value))
}
