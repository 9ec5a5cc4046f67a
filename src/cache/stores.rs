//! The two stores behind one face.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::body::StoredBody;
use super::disk::DiskStore;
use super::entry::{CacheEntry, CacheRequest};
use super::memory::MemoryStore;
use crate::util::spool::{MAX_IN_MEMORY, Spool};

/// The store that one request uses.
#[derive(Clone)]
pub struct Store {
    /// It knows of recent invalidations for both.
    pub memory: Arc<Mutex<MemoryStore>>,
    pub disk: Option<Arc<DiskStore>>,
}

impl Store {
    pub async fn get(&self, asked: &Arc<CacheRequest>) -> Option<Arc<CacheEntry>> {
        let entry = match &self.disk {
            Some(disk) => Arc::new(disk.get(asked).await?),
            None => self.memory.lock().get(asked)?,
        };
        // The disk may have missed an invalidation. And a POST to any URL may be the login that a redirect asked for.
        let is_temporary_redirect = matches!(entry.head.status.as_u16(), 302 | 303 | 307);
        let keys = [Some(asked.keys.url), (entry.terms.is_kept && is_temporary_redirect).then_some(asked.keys.site)];
        let is_current = keys.into_iter().flatten().all(|key| self.memory.lock().is_current(key, entry.received_at));
        (is_current || entry.terms.starts_session).then_some(entry)
    }

    pub fn max_body_bytes(&self) -> u64 {
        self.disk.as_ref().map_or_else(|| self.memory.lock().max_body_bytes(), |disk| disk.max_body_bytes)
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

    pub async fn put(self, entry: CacheEntry, mut body: Vec<u8>) {
        if let Some(disk) = &self.store.disk {
            let spool = disk.space.spool(body);
            return self.put_spooled(entry, spool).await;
        }
        body.shrink_to_fit();
        self.put_in_memory(CacheEntry { body: StoredBody::Memory(body.into()), ..entry });
    }

    pub async fn put_spooled(self, entry: CacheEntry, body: Spool) {
        if let Some(disk) = self.store.disk.as_ref().filter(|_| self.is_current()) {
            disk.put(self.asked, entry, body, (self.replaced, self.holder)).await;
        }
    }

    /// `entry` has the body that is stored already.
    pub async fn renew(self, entry: CacheEntry) {
        match self.store.disk.as_ref().zip(self.replaced) {
            Some((disk, row)) => disk.renew(self.asked, entry, (row, self.holder)).await,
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
        memory.put(&self.asked, memory.is_current(self.asked.keys.url, self.asked_at).then_some(entry));
    }

    fn is_current(&self) -> bool {
        self.store.memory.lock().is_current(self.asked.keys.url, self.asked_at)
    }
}
