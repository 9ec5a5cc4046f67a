//! The stored responses, in bounded memory.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use tokio::time::Instant;

use super::bounds::{LARGEST_PART, MAX_VARIANTS};
use super::entry::CacheEntry;
use super::keys::CacheKey;
use super::redirects::Lead;
use super::request::{CacheRequest, since_1970};
use super::reuse::{self, Fit};
use super::sessions::Slot;
use crate::history::Suspects;

const MAX_INVALIDATIONS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

pub struct MemoryStore {
    /// By URL, oldest first.
    entries: LruCache<CacheKey, Vec<Arc<CacheEntry>>>,
    /// When each URL was last invalidated. A response to a request that began before then is not
    /// stored.
    invalidated: LruCache<CacheKey, Instant>,
    /// The URLs that have lately redirected, by where to. They may be in either store.
    pub redirects: Suspects<CacheKey>,
    /// When a write last ended the private pages of each slot's sessions, since 1970.
    endings: HashMap<Slot, Duration>,
    pub bytes: usize,
    max_bytes: usize,
}

impl MemoryStore {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            entries: LruCache::unbounded(),
            invalidated: LruCache::sparse(MAX_INVALIDATIONS),
            redirects: Suspects::default(),
            endings: HashMap::new(),
            bytes: 0,
            max_bytes,
        }
    }

    pub fn max_body_bytes(&self) -> u64 {
        self.max_bytes as u64 / LARGEST_PART
    }

    pub fn get(&mut self, asked: &CacheRequest) -> Option<Arc<CacheEntry>> {
        let variants = self.entries.get(&asked.keys.url)?;
        let fitting = variants
            .iter()
            .filter_map(|entry| Some((reuse::fit(entry, asked)?, entry)));
        // Of those that fit as well, this takes the newest.
        let (_, entry) = fitting.max_by_key(|(fit, _)| *fit)?;
        Some(if entry.terms.is_kept {
            Arc::new(CacheEntry::clone(entry).under(asked))
        } else {
            entry.clone()
        })
    }

    /// Where the newest response for a URL leads, if it is younger than `max_age`.
    pub fn lead(&self, url: CacheKey, max_age: Duration) -> Option<Lead> {
        let newest = self.entries.peek(&url)?.last()?;
        (newest.received.elapsed() < max_age).then_some(newest.lead)
    }

    pub fn last_ending(&self, slots: &[Slot]) -> Option<Duration> {
        slots
            .iter()
            .filter_map(|slot| self.endings.get(slot))
            .max()
            .copied()
    }

    /// Whether the response to a request that began then may be stored.
    pub fn is_current(&self, url: CacheKey, asked_at: Option<Instant>) -> bool {
        self.invalidated
            .peek(&url)
            .is_none_or(|&at| Some(at) < asked_at)
    }

    /// Removes the variants that would answer the same request, and stores `entry` if there is one.
    pub fn put(&mut self, asked: &CacheRequest, entry: Option<CacheEntry>) {
        let url = asked.keys.url;
        let mut variants = self.take(url);
        variants.retain(|old| reuse::fit(old, asked) != Some(Fit::Exact));
        variants.extend(entry.map(Arc::new));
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

    /// Removes the pages of `urls`, and ends the private pages of `slots`.
    pub fn invalidate(&mut self, urls: &[CacheKey], slots: &[Slot]) {
        for &url in urls {
            self.take(url);
            self.invalidated.put(url, Instant::now());
        }
        let now = since_1970();
        for &slot in slots {
            self.endings.insert(slot, now);
        }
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
