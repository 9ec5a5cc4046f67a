//! Blanks credentials in what is to be written down. An archive goes by names, so a secret in its URLs' paths stays.

use http::{HeaderMap, HeaderValue, header};
use serde_json::Value;

use super::credential::names_a_credential;

pub const BLANK: &str = "REDACTED";
/// A name is a secret's if its letters hold one of `PARTS` or end in one of `ENDINGS`, or its last word is in `WORDS`.
const PARTS: [&str; 5] = ["password", "passwd", "passphrase", "passcode", "pwd"];
const ENDINGS: [&str; 13] = [
    "token",
    "key",
    "secret",
    "signature",
    "credential",
    "credentials",
    "session",
    "sessionid",
    "sessid",
    "csrf",
    "auth",
    "authentication",
    "assertion",
];
const WORDS: [&str; 9] = ["cookie", "authorization", "pass", "pw", "sig", "sid", "jwt", "otp", "pin"];
/// These make a token or a key name a place in a list, which tells one page from another.
const PLACES: [&str; 8] = ["page", "next", "continuation", "cursor", "resumption", "sort", "start", "pagination"];

/// How the keys of Stripe, GitHub, GitLab, Slack, AWS and Google begin, and the least length of such a key.
const PREFIXES: [&str; 12] =
    ["sk_", "rk_", "sk-proj-", "ghp_", "gho_", "ghs_", "github_pat_", "glpat-", "xoxb-", "xoxp-", "AKIA", "AIza"];
const SECRET_LENGTH: usize = 20;

pub fn names_a_secret(name: &str) -> bool {
    let letters: String = name.chars().filter(char::is_ascii_alphabetic).map(|c| c.to_ascii_lowercase()).collect();
    let is_place = ["token", "key"].iter().any(|ending| {
        letters.strip_suffix(ending).is_some_and(|start| PLACES.iter().any(|place| start.ends_with(place)))
    });
    let last_word = name.rsplit(|c: char| !c.is_ascii_alphabetic()).find(|word| !word.is_empty());
    names_a_credential(name)
        || PARTS.iter().any(|part| letters.contains(part))
        || last_word.is_some_and(|last| WORDS.iter().any(|word| last.eq_ignore_ascii_case(word)))
        || ENDINGS.iter().any(|ending| letters.ends_with(ending)) && !is_place
}

/// Blanks values in the query and the fragment of a URL, or of a reference to one.
pub fn url(url: &str) -> String {
    url.find(['?', '#', ';'])
        .map_or_else(|| url.into(), |at| format!("{}{}", &url[..=at], pairs(&url[at + 1..], &['&', ';', '#', '?'])))
}

/// A URL, or its path and query, for a person to read. Values that look like secrets are blanked too, whatever their
/// names, at the cost of some that are not.
pub fn for_display(target: &str) -> String {
    let blanked = url(target);
    let (path, query) = blanked.split_at(blanked.find('?').unwrap_or(blanked.len()));
    let pair = |piece: &str| {
        let pair = piece.trim_end_matches(['?', '&']);
        let (name, value) = pair.split_at(pair.find('=').map_or(0, |at| at + 1));
        let value = percent_encoding::percent_decode_str(value).decode_utf8_lossy();
        let is_secret = value.split(['/', '?', '&', '=', ' ', ',']).any(has_a_secrets_prefix)
            || url(&value) != value
            || serde_json::from_str(&value).is_ok_and(|mut value| json(&mut value))
            || name == "code=" && value.len() >= SECRET_LENGTH
            || value
                .split_once("://")
                .is_some_and(|(_, rest)| rest.split('/').next().is_some_and(|at| at.contains('@')))
            || !names_a_page(name) && (looks_secret(&value) || is_long_hex(&value));
        if is_secret { format!("{name}{BLANK}{}", &piece[pair.len()..]) } else { piece.into() }
    };
    let query: String = query.split_inclusive(['?', '&']).map(pair).collect();
    // In other paths a random segment is nearly always the page's id.
    let is_webhook = path.contains("hook") || path.starts_with("/services/");
    let path = words(path, &['/'], if is_webhook { looks_secret } else { has_a_secrets_prefix });
    super::url_path::printable(&(path + &query))
}

/// Blanks those pieces of `text`, between separators, that `is_secret` picks.
pub fn words(text: &str, separators: &[char], is_secret: impl Fn(&str) -> bool) -> String {
    let blanked = |piece: &str| match piece.trim_end_matches(separators) {
        word if !word.is_empty() && is_secret(word) => format!("{BLANK}{}", &piece[word.len()..]),
        _ => piece.into(),
    };
    text.split_inclusive(separators).map(blanked).collect()
}

/// A well-known kind of key, or a long run of digits and letters of both cases, which no title or number has.
pub fn looks_secret(text: &str) -> bool {
    let is_random = |run: &str| {
        let kinds = [u8::is_ascii_digit, u8::is_ascii_lowercase, u8::is_ascii_uppercase];
        run.len() >= SECRET_LENGTH && kinds.iter().all(|is_kind| run.as_bytes().iter().any(is_kind))
    };
    has_a_secrets_prefix(text) || text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random)
}

fn has_a_secrets_prefix(text: &str) -> bool {
    let is_jwt = text.starts_with("eyJ") && text.matches('.').count() >= 2;
    let is_telegrams =
        text.strip_prefix("bot").and_then(|rest| rest.split_once(':')).is_some_and(|(id, _)| id.parse::<u64>().is_ok());
    text.len() >= SECRET_LENGTH && (is_jwt || is_telegrams || PREFIXES.iter().any(|prefix| text.starts_with(prefix)))
}

/// Hyphens are allowed, for a UUID.
fn is_long_hex(text: &str) -> bool {
    text.len() >= 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}

/// Whether a parameter says which page is wanted, so that a long value is to be expected.
fn names_a_page(name: &str) -> bool {
    let name = name.trim_end_matches('=').to_ascii_lowercase();
    PLACES.iter().chain(&["after", "before", "offset"]).any(|place| name.contains(place))
        || ["id", "ids", "sha", "url"].iter().any(|end| name.ends_with(end))
}

/// `None` if it is no form. curl and urllib call any body one.
pub fn form(body: &str) -> Option<String> {
    let is_name = |name: &str| name.chars().all(|c| c.is_alphanumeric() || "%+-_.[]$:".contains(c));
    let is_form = body.split_terminator('&').all(|pair| pair.split_once('=').is_some_and(|(name, _)| is_name(name)));
    is_form.then(|| pairs(body, &['&']))
}

fn pairs(text: &str, separators: &[char]) -> String {
    let blanked = |piece: &str| {
        let pair = piece.trim_end_matches(separators);
        match pair.split_once('=') {
            Some((name, value))
                if !value.is_empty()
                    && names_a_secret(&percent_encoding::percent_decode_str(name).decode_utf8_lossy()) =>
            {
                format!("{name}={BLANK}{}", &piece[pair.len()..])
            }
            _ => piece.into(),
        }
    };
    text.split_inclusive(separators).map(blanked).collect()
}

/// Says whether anything was blanked.
pub fn json(value: &mut Value) -> bool {
    let blanked = match value {
        Value::Array(items) => items.iter_mut().map(json).filter(|&was| was).count(),
        Value::Object(fields) => {
            let blank = |(name, value): (&String, &mut Value)| {
                if names_a_secret(name) { std::mem::replace(value, BLANK.into()) != BLANK } else { json(value) }
            };
            fields.iter_mut().map(blank).filter(|&was| was).count()
        }
        _ => 0,
    };
    blanked > 0
}

/// The value to write in place of a field's own, if that holds a secret.
pub fn field(name: &str, value: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(value);
    let blanked = match name.to_ascii_lowercase().as_str() {
        "set-cookie" | "set-cookie2" => {
            let (pair, attributes) = text.split_at(text.find(';').unwrap_or(text.len()));
            format!("{}{BLANK}{attributes}", &pair[..pair.find('=').map_or(0, |at| at + 1)])
        }
        "location" | "content-location" | "referer" | "refresh" => url(&text),
        "link" => text
            .split_inclusive('>')
            .map(|part| part.strip_suffix('>').map_or(part.into(), |link| url(link) + ">"))
            .collect(),
        name if names_a_secret(name) => BLANK.into(),
        _ => return None,
    };
    (blanked != text).then_some(blanked)
}

pub fn fields(headers: &mut HeaderMap) {
    headers.remove(header::PROXY_AUTHORIZATION);
    for (name, value) in headers.iter_mut() {
        if let Some(blanked) = field(name.as_str(), value.as_bytes()) {
            *value = blanked.try_into().unwrap_or(HeaderValue::from_static(BLANK));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_in_a_url_are_blanked_and_what_tells_pages_apart_stays() {
        for (given, expected) in [
            ("/a?q=1&api_key=s&page=2", "/a?q=1&api_key=REDACTED&page=2"),
            ("/a?pageToken=p&sort_key=k&X-Amz-Signature=s", "/a?pageToken=p&sort_key=k&X-Amz-Signature=REDACTED"),
            ("/a;jsessionid=s?user%5Bpassword%5D=s", "/a;jsessionid=REDACTED?user%5Bpassword%5D=REDACTED"),
            ("/a#access_token=s", "/a#access_token=REDACTED"),
            ("/key=1/é?keyword=k&key=&author=a", "/key=1/é?keyword=k&key=&author=a"),
        ] {
            assert_eq!(url(given), expected);
        }
    }

    #[test]
    fn what_looks_like_a_secret_is_not_displayed_whatever_its_name() {
        const RANDOM: &str = "x7Gk2LmQ9vTb4RwZ8nHc";
        for (given, expected) in [
            (format!("/a?k={RANDOM}&page=2"), "/a?k=REDACTED&page=2"),
            (format!("/hook/17/{RANDOM}?{RANDOM}"), "/hook/17/REDACTED?REDACTED"),
            ("/a?t=0123456789abcdef0123456789abcdef".into(), "/a?t=REDACTED"),
            ("/a?id=sk_live_aaaaaaaaaaaaaaaa".into(), "/a?id=REDACTED"),
            ("/bot123456:aaaaaaaa-bbbbbbbb/getMe".into(), "/REDACTED/getMe"),
            ("/a?next=%2Fb%3Ftoken%3Ds&url=http://me:s@a.test/".into(), "/a?next=REDACTED&url=REDACTED"),
            ("/a?q=%7B%22token%22:1%7D&code=US".into(), "/a?q=REDACTED&code=US"),
            ("/a?q=\u{202e}".into(), "/a?q=%E2%80%AE"),
        ] {
            assert_eq!(for_display(&given), expected);
        }
        for kept in [
            format!("/track/{RANDOM}?cursor={RANDOM}&q=a+b"),
            "/Ten-Best-Films-Of-2024-Ranked?id=0123456789abcdef0123456789abcdef".into(),
        ] {
            assert_eq!(for_display(&kept), kept);
        }
    }

    #[test]
    fn secrets_in_fields_and_json_are_blanked() {
        for (name, value, expected) in [
            ("Authorization", "Bearer s", Some("REDACTED")),
            ("X-CSRFToken", "s", Some("REDACTED")),
            ("Cookie", "a=s", Some("REDACTED")),
            ("X-GitHub-OTP", "s", Some("REDACTED")),
            ("Authentication", "s", Some("REDACTED")),
            ("Set-Cookie", "a=s=; Path=/", Some("a=REDACTED; Path=/")),
            ("Link", "</a?token=s>; rel=next, </b>", Some("</a?token=REDACTED>; rel=next, </b>")),
            ("Referer", "http://a.test/?q=1", None),
            ("Accept", "*/*", None),
        ] {
            assert_eq!(field(name, value.as_bytes()).as_deref(), expected);
        }
        let login = form("user=me&user_pass=a#b&txtPwd=s&password_confirmation=s").unwrap();
        assert_eq!(login, "user=me&user_pass=REDACTED&txtPwd=REDACTED&password_confirmation=REDACTED");
        assert_eq!(form("<login a='1'><password>s</password></login>"), None);
        let mut value = serde_json::json!([{"user": {"name": "n", "password": "s"}}]);
        assert!(json(&mut value) && value == serde_json::json!([{"user": {"name": "n", "password": BLANK}}]));
    }
}
