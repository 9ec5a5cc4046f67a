//! A hash with no secret, so that a sticky session keeps its exit after a restart or an upgrade.
//! The standard library's hasher may change with any Rust release.

use std::hash::{BuildHasher, BuildHasherDefault, Hash};

pub fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<siphasher::sip::SipHasher13>::new().hash_one(value)
}

/// Twelve hexadecimal digits of a hash.
pub fn short_hash(hash: u64) -> String {
    format!("{:012x}", hash >> 16)
}

#[cfg(all(test, target_endian = "little", target_pointer_width = "64"))]
mod tests {
    use super::*;

    #[test]
    fn values_are_those_of_earlier_releases() {
        assert_eq!(hash("session-1"), 0xd9fafbab422a4bbb);
        assert_eq!(hash(("session-1", 7u64)), 0x127e33bf57ed76d3);
        assert_eq!(hash((1u8, 2u16, 3u32, Some("a"), true)), 0x48fc9859f1bb7b92);
        assert_eq!(hash(b"bytes".as_slice()), 0x557c9230302b45ec);
    }
}
