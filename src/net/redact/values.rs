//! What the look of a value says about it, whatever its name.

/// How the keys of Stripe, GitHub, GitLab, Slack, AWS and Google begin.
const PREFIXES: [&str; 12] = [
    "sk_",
    "rk_",
    "sk-proj-",
    "ghp_",
    "gho_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "AKIA",
    "AIza",
];
/// The least length of a key that is known by its look.
pub const KEY_LENGTH: usize = 20;
/// 128 bits.
const HEX_KEY_LENGTH: usize = 32;
/// Room for a span of years, such as 2021-2022. No site's key or session id is so short a number.
const LONGEST_SMALL_NUMBER: usize = 9;

/// A well-known kind of key, or a long run of digits and letters of both cases, which no title or
/// number has.
pub fn looks_secret(text: &str) -> bool {
    let is_random = |run: &str| {
        let kinds = [
            u8::is_ascii_digit,
            u8::is_ascii_lowercase,
            u8::is_ascii_uppercase,
        ];
        run.len() >= KEY_LENGTH
            && kinds
                .iter()
                .all(|is_kind| run.as_bytes().iter().any(is_kind))
    };
    is_a_known_key(text)
        || text
            .split(|c: char| !c.is_ascii_alphanumeric())
            .any(is_random)
}

/// Also a UUID or a long hexadecimal number, which is as often an id.
pub fn may_be_a_key(text: &str) -> bool {
    let is_hex = text
        .bytes()
        .all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    looks_secret(text) || is_hex && text.len() >= HEX_KEY_LENGTH
}

pub fn is_a_known_key(text: &str) -> bool {
    let is_jwt = text.starts_with("eyJ") && text.matches('.').count() >= 2;
    let bot = text
        .strip_prefix("bot")
        .and_then(|rest| rest.split_once(':'));
    let is_telegrams = bot.is_some_and(|(id, _)| id.parse::<u64>().is_ok());
    text.len() >= KEY_LENGTH
        && (is_jwt || is_telegrams || PREFIXES.iter().any(|prefix| text.starts_with(prefix)))
}

pub fn is_a_small_number(text: &str) -> bool {
    text.len() <= LONGEST_SMALL_NUMBER
        && text
            .bytes()
            .all(|byte| byte.is_ascii_digit() || b"-./".contains(&byte))
}
