//! Tables that remember things by their hashes, and forget the oldest.

use std::hash::{BuildHasher, Hash};
use std::num::NonZeroUsize;

use lru::LruCache;

pub struct Recent<V> {
    entries: LruCache<u64, V, foldhash::fast::RandomState>,
    most: usize,
}

/// A clash costs one wrong count, so the hash need only be quick.
pub fn key(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

impl<V: Copy> Recent<V> {
    /// It takes room only as it fills.
    pub fn new(most: NonZeroUsize) -> Self {
        Self {
            entries: LruCache::unbounded_with_hasher(Default::default()),
            most: most.get(),
        }
    }

    pub fn get(&mut self, key: u64) -> Option<V> {
        self.entries.get(&key).copied()
    }

    pub fn replace(&mut self, key: u64, value: V) -> Option<V> {
        let old = self.entries.put(key, value);
        if self.entries.len() > self.most {
            self.entries.pop_lru();
        }
        old
    }
}
