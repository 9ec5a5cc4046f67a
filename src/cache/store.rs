//! The stored responses, in bounded memory.

use std::num::NonZeroUsize;
use std::sync::Arc;

use http::HeaderMap;
use lru::LruCache;
use tokio::time::Instant;

use super::entry::CacheEntry;
use super::keys::CacheKey;

/// The most responses that are kept for one URL. They differ by credentials or by `Vary`.
const MAX_VARIANTS: usize = 64;
const MAX_INVALIDATIONS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

pub struct CacheStore {
    /// By URL, oldest first.
    entries: LruCache<CacheKey, Vec<Arc<CacheEntry>>>,
    /// When each URL was last invalidated. A response to a request that began before then is not stored.
    invalidated: LruCache<CacheKey, Instant>,
    pub bytes: usize,
    max_bytes: usize,
}

impl CacheStore {
    pub fn new(max_bytes: usize) -> Self {
        Self { entries: LruCache::unbounded(), invalidated: LruCache::sparse(MAX_INVALIDATIONS), bytes: 0, max_bytes }
    }

    pub fn get(&mut self, url: CacheKey, identity: CacheKey, request: &HeaderMap) -> Option<Arc<CacheEntry>> {
        self.entries.get(&url)?.iter().rev().find(|entry| entry.suits(identity, request)).cloned()
    }

    /// Removes the variants that would answer the same request, and stores `entry` if there is one.
    pub fn put(
        &mut self,
        url: CacheKey,
        (identity, request): (CacheKey, &HeaderMap),
        entry: Option<CacheEntry>,
        asked_at: Instant,
    ) {
        let mut variants = self.take(url);
        variants.retain(|old| !old.suits(identity, request));
        variants.extend(entry.filter(|_| self.invalidated.peek(&url).is_none_or(|&at| at < asked_at)).map(Arc::new));
        while variants.len() > MAX_VARIANTS || weight(&variants) > self.max_bytes {
            variants.remove(0);
        }
        self.bytes += weight(&variants);
        if !variants.is_empty() {
            self.entries.put(url, variants);
        }
        while self.bytes > self.max_bytes
            && let Some((_, oldest)) = self.entries.pop_lru()
        {
            self.bytes -= weight(&oldest);
        }
    }

    pub fn invalidate(&mut self, url: CacheKey) {
        self.take(url);
        self.invalidated.put(url, Instant::now());
    }

    fn take(&mut self, url: CacheKey) -> Vec<Arc<CacheEntry>> {
        let variants = self.entries.pop(&url).unwrap_or_default();
        self.bytes -= weight(&variants);
        variants
    }
}

fn weight(variants: &[Arc<CacheEntry>]) -> usize {
    variants.iter().map(|entry| entry.bytes()).sum()
}
