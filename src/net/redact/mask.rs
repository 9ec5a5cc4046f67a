//! What stands in a secret's place: a keyed hash of it. Different secrets get different masks, so
//! different URLs stay different, and without the key a reader cannot test a guess at a short one.

use std::hash::Hasher;
use std::sync::OnceLock;

use siphasher::sip::SipHasher24;

const WORD: &str = "REDACTED";
/// The length of a mask after `WORD`: a hyphen, and 64 bits in hexadecimal.
const TAG_LENGTH: usize = 17;

/// A process has one state directory, and so one key.
static KEY: OnceLock<[u8; 16]> = OnceLock::new();

/// Makes masks the same in every run that gives this key. Call it before the first mask, which
/// otherwise draws one.
pub fn use_key(key: &[u8; 16]) {
    KEY.get_or_init(|| *key);
}

pub fn mask(secret: impl AsRef<[u8]>) -> String {
    let mut hasher = SipHasher24::new_with_key(KEY.get_or_init(rand::random));
    // The same key hashes other things, whose hashes must not be told from a mask.
    hasher.write(WORD.as_bytes());
    hasher.write(secret.as_ref());
    format!("{WORD}-{:016x}", hasher.finish())
}

/// Whether the URL that became `masked` began with `prefix`, in which each secret is whole or is
/// given as its mask.
pub fn could_begin_with(mut masked: &str, mut prefix: &str) -> bool {
    while !masked.starts_with(prefix) {
        let Some((before, rest)) = masked.split_once(WORD) else {
            return false;
        };
        let Some(given) = prefix.strip_prefix(before) else {
            return false;
        };
        // Pages in the cache may have the bare word, which stands for any secret.
        let tag = rest
            .get(..TAG_LENGTH)
            .filter(|tag| tag.starts_with('-'))
            .unwrap_or_default();
        masked = &rest[tag.len()..];
        let Some(length) = secret_length(given, tag, masked.chars().next().unwrap_or('&')) else {
            return false;
        };
        prefix = &given[length..];
    }
    true
}

/// How much of `given` the mask with this tag stands for. With no tag, that is all before the
/// `separator`.
fn secret_length(given: &str, tag: &str, separator: char) -> Option<usize> {
    let mut ends = given
        .match_indices(separator)
        .map(|(at, _)| at)
        .chain([given.len()]);
    ends.find(|&end| {
        mask(&given[..end]).ends_with(tag) || given[..end].strip_prefix(WORD) == Some(tag)
    })
}
