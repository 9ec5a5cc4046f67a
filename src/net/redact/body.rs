//! Finds the credentials in the answer to a login, and leaves every other byte of it as it is.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

use super::mask;
use super::names::{names_a_secret, surely_names_a_secret};
use super::values::{is_a_known_key, looks_secret, may_be_a_key};

/// No site issues a shorter credential. A shorter value is data, as in `"token": "ETH"`.
const SHORTEST_CREDENTIAL: usize = 8;

/// A name, and a value that ends the match. Unlike a parser, it also reads a body that broke off.
static NAMED_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    let json = r#""([\w.-]+)"\s*:\s*"((?:[^"\\]|\\.)+)"#;
    let xml = r"<([\w:.-]+)[^<>]*>([^<\s]+)";
    let form = r#"([\w.-]+)="?([^&"<\s]+)"#;
    Regex::new(&format!("(?-u){json}|{xml}|{form}")).expect("the pattern is valid")
});

/// What to write in place of a body of JSON, XML, a form or a bare token, if it holds a credential.
pub fn body(body: &[u8]) -> Option<Vec<u8>> {
    if is_a_bare_token(&String::from_utf8_lossy(body)) {
        return Some(mask(body).into());
    }
    let masked = NAMED_VALUE.replace_all(body, |found: &Captures<'_>| {
        let (whole, [name, value]) = found.extract();
        if !is_a_credential(
            &String::from_utf8_lossy(name),
            &String::from_utf8_lossy(value),
        ) {
            return whole.to_vec();
        }
        [&whole[..whole.len() - value.len()], mask(value).as_bytes()].concat()
    });
    (masked != body).then(|| masked.into_owned())
}

fn is_a_bare_token(body: &str) -> bool {
    let token = body.trim().trim_matches('"').trim_end_matches('=');
    token
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_.+/".contains(c))
        && looks_secret(token)
}

fn is_a_credential(name: &str, value: &str) -> bool {
    is_a_known_key(value.strip_prefix("Bearer ").unwrap_or(value))
        || surely_names_a_secret(name) && value.len() >= SHORTEST_CREDENTIAL
        || names_a_secret(name) && may_be_a_key(value)
}
