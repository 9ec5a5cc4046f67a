//! The two stores behind one face.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::body::{self, StoredBody};
use super::disk::DiskStore;
use super::entry::CacheEntry;
use super::keys::CacheKey;
use super::memory::MemoryStore;
use super::redirects::{self, Lead};
use super::request::CacheRequest;
use super::reuse;
use super::sessions::{self, Slot};
use crate::util::spool::{MAX_IN_MEMORY, Spool};

/// A temporary redirect is replayed only if it leads to a page in so many steps.
const MAX_REDIRECTS: usize = 8;

/// The store that one request uses.
#[derive(Clone)]
pub struct Store {
    /// It knows of recent invalidations for both.
    pub memory: Arc<Mutex<MemoryStore>>,
    pub disk: Option<Arc<DiskStore>>,
}

impl Store {
    /// A page that the site might no longer give this run comes back stale.
    pub async fn get(&self, asked: &Arc<CacheRequest>) -> Option<Arc<CacheEntry>> {
        let entry = match &self.disk {
            Some(disk) => Arc::new(disk.get(asked).await?),
            None => self.memory.lock().get(asked)?,
        };
        // The disk may have missed an invalidation.
        if !entry.terms.starts_session
            && !self
                .memory
                .lock()
                .is_current(asked.keys.url, entry.received.instant())
        {
            return None;
        }
        if self.is_ended(&entry, asked).await || self.is_dead_end(&entry, asked).await {
            return Some(Arc::new(entry.ended()));
        }
        if reuse::is_used_up(&entry, asked, Instant::now()) {
            let stale = if reuse::may_be_revalidated(&entry, asked) {
                entry.expired()
            } else {
                entry.ended()
            };
            return Some(Arc::new(stale));
        }
        Some(entry)
    }

    /// Whether the page's session has changed since it was asked for.
    async fn is_ended(&self, entry: &CacheEntry, asked: &CacheRequest) -> bool {
        let mut slots = Vec::new();
        if reuse::is_ended_by_writes(entry, asked) {
            slots.extend(sessions::ending(entry, asked));
        }
        if entry.terms.starts_session {
            slots.extend(sessions::started_by(&entry.head.headers, asked));
        }
        !slots.is_empty() && self.last_ending(slots).await >= Some(entry.occasion.asked_at)
    }

    async fn last_ending(&self, slots: Vec<Slot>) -> Option<Duration> {
        let in_memory = self.memory.lock().last_ending(&slots);
        match &self.disk {
            Some(disk) => in_memory.max(disk.last_ending(slots).await),
            None => in_memory,
        }
    }

    /// Whether a duration keeps a response that is blank, or is a temporary redirect that led to no
    /// page.
    async fn is_dead_end(&self, entry: &CacheEntry, asked: &CacheRequest) -> bool {
        let Some(max_age) = asked.kept_for() else {
            return false;
        };
        if entry.head.status.is_success() {
            return entry.body.is_blank()
                && !entry.terms.starts_session
                && !reuse::has_sites_consent(entry);
        }
        if !redirects::is_for_the_moment(&entry.head, asked) {
            return false;
        }
        let mut lead = entry.lead;
        for _ in 0..MAX_REDIRECTS {
            let Lead::To(url) = lead else { break };
            lead = self.lead(url, max_age).await.unwrap_or(Lead::Nowhere);
        }
        lead != Lead::Page
    }

    async fn lead(&self, url: CacheKey, max_age: Duration) -> Option<Lead> {
        match &self.disk {
            Some(disk) => disk.lead(url, max_age).await,
            None => self.memory.lock().lead(url, max_age),
        }
    }

    pub fn max_body_bytes(&self) -> u64 {
        self.disk.as_ref().map_or_else(
            || self.memory.lock().max_body_bytes(),
            |disk| disk.max_body_bytes,
        )
    }
}

/// What a response does to the store.
pub struct StoreUpdate {
    pub store: Store,
    pub asked: Arc<CacheRequest>,
    pub asked_at: Instant,
    /// The row on disk that was found for the request.
    pub replaced: Option<i64>,
    /// Who gets the session that the response starts.
    pub holder: Option<String>,
}

impl StoreUpdate {
    /// A body up to this size is gathered in memory.
    pub fn max_gathered_bytes(&self, has_waiters: bool) -> u64 {
        if self.store.disk.is_some() && !has_waiters {
            MAX_IN_MEMORY as u64
        } else {
            self.store.memory.lock().max_body_bytes()
        }
    }

    /// For a body that goes on beyond that. `None` if it cannot be stored.
    pub fn spool(&self, start: Vec<u8>) -> Option<Spool> {
        self.store.disk.as_ref().map(|disk| disk.space.spool(start))
    }

    pub async fn put(self, mut entry: CacheEntry, mut body: Vec<u8>) {
        if entry.lead == Lead::Page && body::is_blank(&body) {
            entry.lead = Lead::Nowhere;
        }
        if let Some(disk) = &self.store.disk {
            let spool = disk.space.spool(body);
            return self.put_spooled(entry, spool).await;
        }
        body.shrink_to_fit();
        self.put_in_memory(CacheEntry {
            body: StoredBody::Memory(body.into()),
            ..entry
        });
    }

    pub async fn put_spooled(self, entry: CacheEntry, body: Spool) {
        if let Some(disk) = self.store.disk.as_ref().filter(|_| self.is_current()) {
            // The session has state now, so a rerun that goes on in it would not get what a new
            // visitor gets.
            if self.asked.past.writes != 0 && reuse::is_ended_by_writes(&entry, &self.asked) {
                disk.invalidate(Vec::new(), sessions::used_by(&self.asked))
                    .await;
            }
            disk.put(self.asked, entry, body, self.replaced, self.holder)
                .await;
        }
    }

    /// `entry` has the body that is stored already.
    pub async fn renew(self, entry: CacheEntry) {
        match self.store.disk.as_ref().zip(self.replaced) {
            Some((disk, row)) => disk.renew(self.asked, entry, row, self.holder).await,
            None => self.put_in_memory(entry),
        }
    }

    pub async fn remove(&self) {
        match self.store.disk.as_ref().zip(self.replaced) {
            Some((disk, row)) => disk.remove(row).await,
            None => self.store.memory.lock().put(&self.asked, None),
        }
    }

    fn put_in_memory(&self, entry: CacheEntry) {
        let memory = &mut *self.store.memory.lock();
        memory.put(
            &self.asked,
            memory
                .is_current(self.asked.keys.url, Some(self.asked_at))
                .then_some(entry),
        );
    }

    fn is_current(&self) -> bool {
        self.store
            .memory
            .lock()
            .is_current(self.asked.keys.url, Some(self.asked_at))
    }
}
