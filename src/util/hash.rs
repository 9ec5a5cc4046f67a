//! A hash with no secret, so that a value gets the same one after a restart.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

pub fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}
