//! What the name of a parameter or a field says about its value.

use crate::net::credential::names_a_credential;

/// A name that holds one of these is a password's.
const PASSWORDS: [&str; 9] = [
    "passw",
    "passphrase",
    "passcode",
    "pwd",
    "kennwort",
    "senha",
    "contrase",
    "motdepasse",
    "wachtwoord",
];
/// A name that ends in one of these is of something that a site issues at a login.
const ISSUED: [&str; 5] = ["token", "secret", "apikey", "sessionid", "sessid"];
/// Other secrets' names end in one of `ENDINGS`, or their last word is in `WORDS`.
const ENDINGS: [&str; 9] = [
    "key",
    "signature",
    "credential",
    "credentials",
    "session",
    "csrf",
    "auth",
    "authentication",
    "assertion",
];
const WORDS: [&str; 9] = [
    "cookie",
    "authorization",
    "pass",
    "pw",
    "sig",
    "sid",
    "jwt",
    "otp",
    "pin",
];
/// These have such an ending by chance.
const ORDINARY_WORDS: [&str; 9] = [
    "hockey",
    "jockey",
    "monkey",
    "donkey",
    "turkey",
    "whiskey",
    "hotkey",
    "possession",
    "obsession",
];
/// These also name a parliament's session, a story or a ticket.
const WITH_TWO_MEANINGS: [&str; 4] = ["session", "sessionid", "sid", "key"];
/// These make a token or a key name a place in a list, which tells one page from another.
const PLACES: [&str; 8] = [
    "page",
    "next",
    "continuation",
    "cursor",
    "resumption",
    "sort",
    "start",
    "pagination",
];
/// Sites put a hash of a script or a style sheet under these, and its page does not replay without
/// it.
const VERSIONS: [&str; 4] = ["v", "ver", "version", "rev"];

pub fn names_a_secret(name: &str) -> bool {
    let letters = letters(name);
    if ends_in_any(&letters, &ORDINARY_WORDS) {
        return false;
    }
    let last_word = name
        .rsplit(|c: char| !c.is_ascii_alphabetic())
        .find(|word| !word.is_empty())
        .unwrap_or_default();
    names_a_credential(name)
        || surely_names_a_secret(name)
        || WORDS
            .iter()
            .any(|word| last_word.eq_ignore_ascii_case(word))
        || ends_in_any(&letters, &ENDINGS) && !is_a_place(&letters)
}

/// Whether the name is enough even among a site's data, where `key` and `signature` have other
/// meanings.
pub fn surely_names_a_secret(name: &str) -> bool {
    let letters = letters(name);
    PASSWORDS.iter().any(|word| letters.contains(word))
        || ends_in_any(&letters, &ISSUED) && !is_a_place(&letters)
}

pub fn has_two_meanings(name: &str) -> bool {
    WITH_TWO_MEANINGS.contains(&letters(name).as_str())
}

/// Whether a parameter says which page is wanted, so that a long value is to be expected.
pub fn names_a_page(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    PLACES
        .iter()
        .chain(&["after", "before", "offset"])
        .any(|place| name.contains(place))
        || ends_in_any(&name, &["id", "ids", "sha", "url"])
        || VERSIONS.contains(&name.as_str())
}

fn is_a_place(letters: &str) -> bool {
    let start = letters
        .strip_suffix("token")
        .or(letters.strip_suffix("key"));
    start.is_some_and(|start| ends_in_any(start, &PLACES))
}

fn ends_in_any(text: &str, endings: &[&str]) -> bool {
    endings.iter().any(|ending| text.ends_with(ending))
}

fn letters(name: &str) -> String {
    name.chars()
        .filter(char::is_ascii_alphabetic)
        .map(|c| c.to_ascii_lowercase())
        .collect()
}
