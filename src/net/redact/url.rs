//! Finds the secrets in a URL. A value is masked whole and as it was written, so that no two URLs
//! become one.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::mask;
use super::names::{has_two_meanings, names_a_page, names_a_secret};
use super::pieces::rewrite_pieces;
use super::values::{KEY_LENGTH, is_a_known_key, is_a_small_number, may_be_a_key};
use crate::net::url_path::printable;

/// A value can be a URL with values of its own. They are searched to this depth.
const MAX_NESTING: u8 = 3;

/// A URL, or a reference to one such as its path and query, with its secrets masked and fit to
/// print.
pub fn url(url: &str) -> String {
    printable(&masked_url(url))
}

pub(super) fn masked_url(url: &str) -> String {
    masked(url, MAX_NESTING)
}

fn masked(url: &str, nesting: u8) -> String {
    let (address, query) = url.split_at(url.find(['?', '#']).unwrap_or(url.len()));
    let (site, path) = address.split_at(path_start(address));
    let (mark, query) = query.split_at(query.len().min(1));
    let query = rewrite_pieces(query, &['&', '#'], |parameter| {
        masked_parameter(parameter, nesting)
    });
    [&masked_site(site), &masked_path(path), mark, &query].concat()
}

/// Where the scheme and the site end, if there are any.
fn path_start(address: &str) -> usize {
    let Some((scheme, rest)) = address.split_once("//") else {
        return 0;
    };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    // With no scheme, two slashes may as well begin a request's path.
    let has_a_site = !scheme.contains('/') && (scheme.ends_with(':') || authority.contains('@'));
    if has_a_site {
        address.len() - path.len()
    } else {
        0
    }
}

fn masked_site(site: &str) -> String {
    if let Some((scheme, authority)) = site.split_once("//")
        && let Some((login, host)) = authority.rsplit_once('@')
    {
        return format!("{scheme}//{}@{host}", mask(login));
    }
    site.into()
}

fn masked_path(path: &str) -> String {
    let is_webhook = path.contains("hook") || path.starts_with("/services/");
    let mut follows_a_secrets_name = false;
    rewrite_pieces(path, &['/', ';'], |segment| {
        let text = decoded(segment);
        // Anywhere else, a random segment is nearly always the page's id.
        let expects_a_key = is_webhook || follows_a_secrets_name;
        follows_a_secrets_name = names_a_secret(&text);
        if is_a_known_key(&text) || expects_a_key && may_be_a_key(&text) {
            return mask(segment);
        }
        match segment.split_once('=') {
            Some((name, value)) if is_named_as_secret(name, value) || is_a_known_key(value) => {
                format!("{name}={}", mask(value))
            }
            _ => segment.into(),
        }
    })
}

fn masked_parameter(parameter: &str, nesting: u8) -> String {
    match parameter.split_once('=') {
        // What seems a name may be a token, with base 64's padding after it.
        Some((name, _)) if may_be_a_key(name) => mask(parameter),
        Some((name, value)) if is_secret(name, value, nesting) => format!("{name}={}", mask(value)),
        None if is_secret("", parameter, nesting) => mask(parameter),
        _ => parameter.into(),
    }
}

fn is_secret(name: &str, value: &str, nesting: u8) -> bool {
    let text = decoded(value);
    let is_oauth_code = name == "code" && text.len() >= KEY_LENGTH;
    is_named_as_secret(name, value)
        || is_oauth_code
        || may_be_a_key(&text) && !names_a_page(name)
        || text
            .split(['/', '?', '&', '=', ' ', ',', '"'])
            .any(is_a_known_key)
        || nesting > 0 && masked(&text, nesting - 1) != text
        || serde_json::from_str(&text).is_ok_and(|json| has_a_secret_field(&json))
}

fn is_named_as_secret(name: &str, value: &str) -> bool {
    let name = decoded(name);
    let is_innocent = value.is_empty() || has_two_meanings(&name) && is_a_small_number(value);
    !is_innocent && names_a_secret(&name)
}

fn has_a_secret_field(json: &Value) -> bool {
    match json {
        Value::Array(items) => items.iter().any(has_a_secret_field),
        Value::Object(fields) => fields
            .iter()
            .any(|(name, value)| names_a_secret(name) || has_a_secret_field(value)),
        _ => false,
    }
}

fn decoded(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}
