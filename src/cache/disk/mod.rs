//! The store on disk, which the daemons of one state directory share.

mod connections;
mod database;
mod record;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::timeout;

use connections::Connections;
pub use database::{Database, DiskError};
use database::{NewPage, Result};
use record::Checksum;

use super::body::StoredBody;
use super::bounds::{LARGEST_PART, MAX_VARIANTS};
use super::entry::CacheEntry;
use super::holder::Holder;
use super::keys::CacheKey;
use super::redirects::Lead;
use super::request::{CacheRequest, since_1970};
use super::reuse::{self, Fit};
use super::sessions::Slot;
use crate::net::redact;
use crate::settings::{CacheMode, Settings};
use crate::util::disk_io;
use crate::util::spool::{Spool, SpoolError, SpoolSpace};

/// A body in a file is checked before any of it is sent. So many are remembered, so that ranges of
/// one cost little.
const MAX_CHECKED: NonZeroUsize = NonZeroUsize::new(256).unwrap();

const QUICKLY_CHECKED_BYTES: u64 = 8 << 20;
const LONG_WAIT: Duration = Duration::from_secs(60);

pub fn folder(state_dir: &Path) -> PathBuf {
    state_dir.join("cache")
}

pub struct DiskStore {
    pub connections: Arc<Connections>,
    pub space: SpoolSpace,
    pub max_body_bytes: u64,
    /// By row, with when the file was last changed.
    checked: Mutex<LruCache<(i64, SystemTime), ()>>,
    /// Large bodies are checked one at a time, so that they leave threads for other pages.
    large_check: tokio::sync::Mutex<()>,
    opened_at: Duration,
    has_hinted: AtomicBool,
}

/// A row that suits a request.
struct Candidate {
    id: i64,
    fit: Fit,
    holder: Option<String>,
    entry: CacheEntry,
    checksum: Checksum,
}

impl DiskStore {
    pub fn new(settings: &Settings) -> Self {
        let folder = folder(&settings.state_dir);
        let max_bytes = settings.cache_disk_size;
        let max_body_bytes = max_bytes / LARGEST_PART;
        Self {
            space: SpoolSpace::new(&folder, max_body_bytes, max_bytes / 2),
            connections: Arc::new(Connections::new(folder, max_bytes, !settings.offline)),
            max_body_bytes,
            checked: Mutex::new(LruCache::sparse(MAX_CHECKED)),
            large_check: Default::default(),
            opened_at: since_1970(),
            has_hinted: false.into(),
        }
    }

    /// A page that starts a session is claimed for the client, and is not found while another holds
    /// it.
    pub async fn get(self: &Arc<Self>, asked: &Arc<CacheRequest>) -> Option<CacheEntry> {
        let this = self.clone();
        let request = asked.clone();
        let finding = self.connections.read(0, move |database| {
            let (mut suiting, _) = this.candidates(database, &request)?;
            if suiting.is_empty() {
                this.explain_miss(database, &request)?;
            }
            let best = suiting.iter().map(|found| found.fit).max();
            suiting.retain(|found| Some(found.fit) == best);
            // The usual page needs no claim, and is read in the same step.
            let plain = suiting.pop_if(|last| !last.entry.terms.starts_session);
            Ok((
                plain
                    .map(|found| database.body(found.id).map(|body| (found, body)))
                    .transpose()?,
                suiting,
            ))
        });
        let (found, body) = match finding.await? {
            (Some(plain), _) => plain,
            (None, sessions) if sessions.is_empty() => return None,
            (None, sessions) => Box::pin(self.claim(sessions, asked)).await?,
        };
        let body = match body {
            Some(body) => self.checked(&found, body).await?,
            // Its file may be about to be put in place.
            None if found.entry.received.elapsed() < LONG_WAIT => return None,
            None => None,
        };
        let id = found.id;
        if body.is_none() {
            self.connections
                .write(0, move |database| database.remove(&[id]))
                .await;
        }
        Some(CacheEntry {
            body: body?,
            row: Some(id),
            ..found.entry
        })
    }

    /// Says once why a rerun is not answered from the store, since nothing else would show it.
    fn explain_miss(&self, database: &Database, asked: &CacheRequest) -> Result<()> {
        if !self.has_hinted.load(Relaxed)
            && database.has_earlier_page(asked.keys.url, self.opened_at)?
            && !self.has_hinted.swap(true, Relaxed)
        {
            tracing::warn!(
                url = redact::url(&asked.url),
                "an earlier run stored this page for other cookies or headers, or after other POSTs, so it is not used; \
                 if a header makes no difference, name it in `cache_ignore_headers`, such as Referer for Scrapy, or Cookie"
            );
        }
        Ok(())
    }

    /// Also gives the ids of the other rows of this URL and identity, oldest first.
    fn candidates(
        &self,
        database: &Database,
        asked: &CacheRequest,
    ) -> Result<(Vec<Candidate>, Vec<i64>)> {
        let mut suiting = Vec::new();
        let mut others = Vec::new();
        for row in database.rows(&asked.keys)? {
            let Some((entry, checksum)) = record::open(row.record, asked) else {
                self.connections.warn(&DiskError::DamagedPage);
                others.insert(0, row.id);
                continue;
            };
            match reuse::fit(&entry, asked) {
                Some(fit) => {
                    suiting.push(Candidate {
                        id: row.id,
                        fit,
                        holder: row.holder,
                        entry: entry.under(asked),
                        checksum,
                    });
                }
                None => others.push(row.id),
            }
        }
        Ok((suiting, others))
    }

    /// Takes the oldest session that no one holds, so that a second run gets its sessions in the
    /// first one's order.
    async fn claim(
        self: &Arc<Self>,
        mut sessions: Vec<Candidate>,
        asked: &CacheRequest,
    ) -> Option<(Candidate, Option<StoredBody>)> {
        let folder = self.connections.folder.clone();
        let holder = self.holder(asked).await;
        let rows: Vec<_> = sessions
            .iter()
            .map(|session| (session.id, session.holder.clone()))
            .collect();
        let claiming = self.connections.write(0, move |database| {
            for (index, (id, last)) in rows.iter().enumerate() {
                if let Some(holder) = &holder
                    && !last
                        .as_ref()
                        .is_some_and(|last| Holder::is_live(&folder, last))
                    && database.claim(*id, last.as_deref(), holder)?
                {
                    return Ok(Some(index));
                }
            }
            Ok(None)
        });
        // Offline, no cookie reaches a site, so two sessions cannot get in each other's way.
        let found =
            sessions.swap_remove(claiming.await.flatten().or(asked.is_offline.then_some(0))?);
        self.connections
            .read(0, |database| {
                database.body(found.id).map(|body| (found, body))
            })
            .await
    }

    /// The inner `None` is for a damaged body, and the outer for one that could not be read.
    async fn checked(
        self: &Arc<Self>,
        found: &Candidate,
        body: StoredBody,
    ) -> Option<Option<StoredBody>> {
        let this = self.clone();
        let id = found.id;
        let expected = found.checksum;
        let is_whole = match &body {
            StoredBody::Memory(bytes) => {
                let mut checksum = Checksum::default();
                checksum.add(bytes);
                checksum == expected
            }
            StoredBody::File(file, length) => {
                let file = file.clone();
                let is_large = *length > QUICKLY_CHECKED_BYTES;
                let _turn = if is_large {
                    Some(timeout(LONG_WAIT, self.large_check.lock()).await.ok()?)
                } else {
                    None
                };
                let checking = self.connections.read(*length, move |_| {
                    let version = (id, file.metadata()?.modified()?);
                    let is_known = this.checked.lock().get(&version).is_some();
                    let is_whole = is_known || Checksum::of(&*file)? == expected;
                    if is_whole {
                        this.checked.lock().put(version, ());
                    }
                    Ok(is_whole)
                });
                checking.await? && *length == expected.length
            }
        };
        if !is_whole {
            self.connections.warn(&DiskError::DamagedPage);
        }
        Some(is_whole.then_some(body))
    }

    /// The name under which the request's run holds sessions.
    pub async fn holder(&self, asked: &CacheRequest) -> Option<String> {
        let holder = asked.run.as_ref()?.holder.clone();
        let folder = self.connections.folder.clone();
        self.connections
            .read(0, move |_| Ok(holder.name(&folder)?))
            .await
    }

    /// Stores `entry` in place of the row `replaced`, and of whatever else would answer the same
    /// request.
    pub async fn put(
        self: &Arc<Self>,
        asked: Arc<CacheRequest>,
        entry: CacheEntry,
        mut body: Spool,
        replaced: Option<i64>,
        holder: Option<String>,
    ) {
        match body.problem.take() {
            Some(SpoolError::Io(error)) => {
                return self.connections.warn(&error.into());
            }
            None if body.len() <= self.max_body_bytes => {}
            _ => return,
        }
        // The one writer is not kept waiting while a large body is read.
        let summing = disk_io::run(body.len(), move || {
            let checksum = Checksum::of(body.reader()?)?;
            Ok((checksum, body.finish()?))
        });
        let Ok((checksum, body)) = summing
            .await
            .inspect_err(|error| self.connections.warn(error))
        else {
            return;
        };
        let this = self.clone();
        let storing = self.connections.write(0, move |database| {
            let (suiting, mut kept) = this.candidates(database, &asked)?;
            // Each session that a page has started is kept, for a run that has as many. So is
            // another request's page.
            let is_kept = |old: &Candidate| {
                let is_other_session = entry.terms.starts_session && old.entry.terms.starts_session;
                old.fit == Fit::Near || is_other_session && Some(old.id) != replaced
            };
            let mut removed: Vec<i64> = suiting
                .iter()
                .filter(|old| !is_kept(old))
                .map(|old| old.id)
                .collect();
            kept.extend(
                suiting
                    .iter()
                    .rev()
                    .filter(|old| is_kept(old))
                    .map(|old| old.id),
            );
            removed.extend(kept.drain(..(kept.len() + 1).saturating_sub(MAX_VARIANTS)));
            write_page(&asked, &entry, checksum, holder, |page| {
                database.insert(page, body, &removed)
            })
        });
        storing.await;
    }

    /// Gives the row `id` the head and the freshness of `entry`.
    pub async fn renew(
        self: &Arc<Self>,
        asked: Arc<CacheRequest>,
        entry: CacheEntry,
        id: i64,
        holder: Option<String>,
    ) {
        let this = self.clone();
        let renewing = self.connections.write(0, move |database| {
            let old = this
                .candidates(database, &asked)?
                .0
                .into_iter()
                .find(|old| old.id == id);
            old.map_or(Ok(()), |old| {
                write_page(&asked, &entry, old.checksum, holder, |page| {
                    database.renew(id, page)
                })
            })
        });
        renewing.await;
    }

    pub async fn remove(&self, id: i64) {
        self.connections
            .write(0, move |database| database.remove(&[id]))
            .await;
    }

    /// Removes the pages of `urls`, and ends the private pages of `slots`.
    pub async fn invalidate(&self, urls: Vec<CacheKey>, slots: Vec<Slot>) {
        let now = since_1970();
        let invalidating = self.connections.write(0, move |database| {
            for url in urls {
                database.remove(&database.ids_of_url(url)?)?;
            }
            database.end(&slots, now)
        });
        invalidating.await;
    }

    /// If the store cannot say, every page counts as ended.
    pub async fn last_ending(&self, slots: Vec<Slot>) -> Option<Duration> {
        self.connections
            .read(0, move |database| database.last_ending(&slots))
            .await
            .unwrap_or(Some(Duration::MAX))
    }

    pub async fn lead(&self, url: CacheKey, max_age: Duration) -> Option<Lead> {
        self.connections
            .read(0, move |database| database.lead(url, max_age))
            .await?
    }
}

fn write_page(
    asked: &CacheRequest,
    entry: &CacheEntry,
    checksum: Checksum,
    holder: Option<String>,
    write: impl FnOnce(&NewPage<'_>) -> Result<()>,
) -> Result<()> {
    write(&NewPage {
        keys: &asked.keys,
        url: &redact::url(&asked.url),
        holder: holder.as_deref(),
        record: &record::seal(entry, checksum, &asked.keys),
        body_bytes: checksum.length,
        lead: entry.lead,
        // A run that keeps no pages here may have a lower bound than the one that does.
        may_evict_pages: asked.policy.caches_on_disk() && asked.policy.cache != CacheMode::Off,
    })
}
