//! One connection to the store's SQLite file, and the files of its large bodies. Every call blocks.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::{
    Connection, ErrorCode, MAIN_DB, OptionalExtension, Transaction, TransactionBehavior, params,
};
use url::Url;

use crate::cache::body::StoredBody;
use crate::cache::keys::{CacheKey, Keys, ROBOTS_IDENTITY};
use crate::cache::redirects::Lead;
use crate::cache::request::since_1970;
use crate::cache::sessions::Slot;
use crate::net::redact;
use crate::util::file_lock::{FileLock, Place};
use crate::util::spool::Spooled;
use crate::util::{disk_space, files};

const FORMAT: u32 = 1;
const FILE: &str = "pages.sqlite";
const LOG_FILE: &str = "pages.sqlite-wal";
const PAGE_BYTES: i64 = 8192;
/// The size of a store with nothing in it, which does not count against its bound.
const EMPTY_BYTES: i64 = 9 * PAGE_BYTES;
/// The write-ahead log is emptied at an eighth of the store's bound, or at this.
const MAX_LOG_BYTES: i64 = 8 << 20;
const LOCK_TIME: Duration = Duration::from_secs(2);
const LOG_POLL: Duration = Duration::from_millis(2);
/// One transaction removes this many pages at most, so that it keeps no other writer waiting.
const REMOVED_AT_ONCE: usize = 512;
/// The `leads_to` of a response that leads nowhere.
const NOWHERE: [u8; 16] = [0; 16];

#[derive(Debug, thiserror::Error)]
pub enum DiskError {
    #[error(transparent)]
    Sql(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a stored page is damaged")]
    DamagedPage,
    #[error("it is in format {0}, from a newer politeproxy")]
    NewerFormat(u32),
}

impl DiskError {
    pub fn is_damaged_database(&self) -> bool {
        // With the format's own statements, SQLite's plain error can only mean that a table is
        // missing.
        matches!(
            self.code(),
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown)
        ) || matches!(self, Self::Sql(rusqlite::Error::SqlInputError { .. }))
    }

    pub fn is_stall(&self) -> bool {
        self.code() == Some(ErrorCode::DatabaseBusy)
            || matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::TimedOut)
    }

    pub fn cure(&self) -> &'static str {
        match self {
            Self::NewerFormat(_) => "upgrade, or delete that folder",
            Self::DamagedPage => "if it happens again, check the disk",
            _ if self.is_damaged_database() => {
                "`politeproxy cache purge` makes a new one, as does the next page that cannot be stored"
            }
            _ if self.is_stall() => "check for a slow disk, or a politeproxy that is suspended",
            _ => {
                "check that the folder can be written and its disk has room, or lower `cache_disk_size`"
            }
        }
    }

    fn code(&self) -> Option<ErrorCode> {
        if let Self::Sql(error) = self {
            error.sqlite_error_code()
        } else {
            None
        }
    }
}

pub type Result<T> = std::result::Result<T, DiskError>;

pub struct Database {
    connection: Connection,
    folder: PathBuf,
    max_bytes: i64,
    place: Place,
}

pub struct Row {
    pub id: i64,
    pub holder: Option<String>,
    pub record: Vec<u8>,
}

pub struct NewPage<'a> {
    pub keys: &'a Keys,
    pub url: &'a str,
    pub holder: Option<&'a str>,
    pub record: &'a [u8],
    pub body_bytes: u64,
    pub lead: Lead,
    /// Otherwise only copies of robots.txt make room for it.
    pub may_evict_pages: bool,
}

/// What `cache stats` is told of one page.
pub struct Listed<'a> {
    pub url: &'a str,
    pub is_robots_txt: bool,
    pub body_bytes: u64,
    pub age: Duration,
}

impl Database {
    pub fn exists(folder: &Path) -> bool {
        !matches!(folder.join(FILE).try_exists(), Ok(false))
    }

    pub fn open(folder: &Path, max_bytes: u64) -> Result<Self> {
        let database = Self::connect(folder, max_bytes)?;
        database.prepare().map(|()| database)
    }

    /// Empties the store in place, so that other processes' connections stay good. It may be
    /// damaged in any way.
    pub fn reset(folder: &Path, max_bytes: u64) -> Result<Self> {
        let database = Self::connect(folder, max_bytes)?;
        if let Ok(newer) = database.format()
            && newer > FORMAT
        {
            return Err(DiskError::NewerFormat(newer));
        }
        database
            .connection
            .set_db_config(DbConfig::SQLITE_DBCONFIG_RESET_DATABASE, true)?;
        database.connection.execute_batch(&format!(
            "PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = FULL; VACUUM"
        ))?;
        drop(database);
        _ = fs::remove_dir_all(folder.join("bodies"));
        let database = Self::open(folder, max_bytes)?;
        database.shrink();
        Ok(database)
    }

    fn connect(folder: &Path, max_bytes: u64) -> Result<Self> {
        files::create_private_folder(&folder.join("bodies"))?;
        files::create_private_database(&folder.join(FILE));
        let mut connection = Connection::open(folder.join(FILE))?;
        // On a read-only volume SQLite cannot make the log's files, and must be told to do without.
        if connection.is_readonly(MAIN_DB)?
            && !folder.join(LOG_FILE).exists()
            && let Ok(url) = Url::from_file_path(std::path::absolute(folder.join(FILE))?)
        {
            connection = Connection::open(format!("{url}?immutable=1"))?;
        }
        connection.busy_timeout(LOCK_TIME)?;
        Ok(Self {
            connection,
            folder: folder.into(),
            max_bytes: max_bytes as i64,
            place: Place::of(&folder.join(FILE))?,
        })
    }

    /// False once its file has been deleted, which is a common way to empty a cache.
    pub fn is_in_place(&self) -> bool {
        self.place.is_unchanged()
    }

    fn format(&self) -> Result<u32> {
        Ok(self
            .connection
            .pragma_query_value(None, "user_version", |row| row.get(0))?)
    }

    fn has_additions(&self) -> Result<bool> {
        Ok(self
            .connection
            .prepare("SELECT 1 FROM sqlite_schema WHERE name = 'endings'")?
            .exists([])?)
    }

    fn prepare(&self) -> Result<()> {
        if self.format()? == 0 {
            let _lock = FileLock::wait_for_folder(&self.folder, LOCK_TIME)?;
            if self.format()? == 0 {
                let schema = include_str!("schema.sql");
                self.connection.execute_batch(&format!(
                    "PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;
                     BEGIN IMMEDIATE; {schema} COMMIT"
                ))?;
            }
        }
        if self.format()? > FORMAT {
            return Err(DiskError::NewerFormat(self.format()?));
        }
        // Offline, which is all that a read-only store is good for, they are not needed.
        if !self.has_additions()? && !self.connection.is_readonly(MAIN_DB)? {
            let transaction = self.begin()?;
            if !self.has_additions()? {
                self.connection
                    .execute_batch(include_str!("additions.sql"))?;
            }
            transaction.commit()?;
        }
        // With NORMAL a killed process loses nothing, and a power cut only the last pages. The
        // system caches the file.
        let log_bytes = self.usual_log_bytes();
        Ok(self.connection.execute_batch(&format!(
            "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -512;
             PRAGMA wal_autocheckpoint = {}; PRAGMA journal_size_limit = {log_bytes}",
            log_bytes / PAGE_BYTES
        ))?)
    }

    /// Oldest first.
    pub fn rows(&self, keys: &Keys) -> Result<Vec<Row>> {
        let query =
            "SELECT id, holder, record FROM pages WHERE url_key = ? AND identity = ? ORDER BY id";
        let read = |row: &rusqlite::Row<'_>| {
            Ok(Row {
                id: row.get(0)?,
                holder: row.get(1)?,
                record: row.get(2)?,
            })
        };
        let keys = (keys.url.to_be_bytes(), keys.identity.to_be_bytes());
        Ok(self
            .connection
            .prepare_cached(query)?
            .query_map(keys, read)?
            .collect::<rusqlite::Result<_>>()?)
    }

    /// `None` if it has just been removed.
    pub fn body(&self, id: i64) -> Result<Option<StoredBody>> {
        let mut query = self
            .connection
            .prepare_cached("SELECT bytes FROM bodies WHERE id = ?")?;
        if let Some(bytes) = query
            .query_row([id], |row| row.get::<_, Vec<u8>>(0))
            .optional()?
        {
            return Ok(Some(StoredBody::Memory(bytes.into())));
        }
        match File::open(self.body_path(id)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.into()),
            Ok(file) => {
                let length = file.metadata()?.len();
                Ok(Some(StoredBody::File(Arc::new(file), length)))
            }
        }
    }

    /// False if another has taken the row since it was read.
    pub fn claim(&self, id: i64, last_holder: Option<&str>, holder: &str) -> Result<bool> {
        let mut update = self
            .connection
            .prepare_cached("UPDATE pages SET holder = ? WHERE id = ? AND holder IS ?")?;
        Ok(update.execute((holder, id, last_holder))? > 0)
    }

    /// Removes the pages in `replaced`, and the oldest others if there is no room.
    pub fn insert(&self, page: &NewPage<'_>, body: Spooled, replaced: &[i64]) -> Result<()> {
        let in_memory = match &body {
            Spooled::Memory(bytes) => bytes.len(),
            Spooled::File(_) => 0,
        };
        self.check_disk((in_memory + page.record.len() + page.url.len()) as u64)?;
        let mut transaction = self.begin()?;
        replaced.iter().try_for_each(|&id| self.delete(id))?;
        while !self.make_room(page)? {
            transaction.commit()?;
            transaction = self.begin()?;
        }
        let insert =
            "INSERT INTO pages (url_key, identity, url, stored_at, body_bytes, has_file, holder, record, leads_to)
                      VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let id = self.connection.prepare_cached(insert)?.insert(params![
            page.keys.url.to_be_bytes(),
            page.keys.identity.to_be_bytes(),
            page.url,
            now(),
            page.body_bytes as i64,
            matches!(body, Spooled::File(_)),
            page.holder,
            page.record,
            match page.lead {
                Lead::Page => None,
                Lead::To(url) => Some(url.to_be_bytes()),
                Lead::Nowhere => Some(NOWHERE),
            },
        ])?;
        if let Spooled::Memory(bytes) = &body {
            self.connection
                .prepare_cached("INSERT INTO bodies VALUES (?, ?)")?
                .execute((id, &bytes[..]))?;
        }
        transaction.commit()?;
        // Files come after their rows and go before them. A crash then leaves a miss, and never an
        // uncounted file.
        if let Spooled::File(file) = body {
            files::put_in_place(file, &self.body_path(id))?;
        }
        Ok(())
    }

    /// Gives a page a new record, and keeps its body.
    pub fn renew(&self, id: i64, page: &NewPage<'_>) -> Result<()> {
        self.bound_log()?;
        let update =
            "UPDATE pages SET stored_at = ?, holder = ?, record = ? WHERE id = ? AND url_key = ?";
        let values = (
            now(),
            page.holder,
            page.record,
            id,
            page.keys.url.to_be_bytes(),
        );
        Ok(self
            .connection
            .prepare_cached(update)?
            .execute(values)
            .map(drop)?)
    }

    pub fn remove(&self, ids: &[i64]) -> Result<()> {
        for some in ids.chunks(REMOVED_AT_ONCE) {
            let transaction = self.begin()?;
            some.iter().try_for_each(|&id| self.delete(id))?;
            transaction.commit()?;
        }
        Ok(())
    }

    /// Where the newest response for a URL leads, if it is younger than `max_age`.
    pub fn lead(&self, url: CacheKey, max_age: Duration) -> Result<Option<Lead>> {
        let query = "SELECT leads_to FROM pages WHERE url_key = ? AND stored_at > ? ORDER BY stored_at DESC LIMIT 1";
        let values = (url.to_be_bytes(), now() - max_age.as_millis() as i64);
        let read = |row: &rusqlite::Row<'_>| {
            Ok(match row.get(0)? {
                None => Lead::Page,
                Some(NOWHERE) => Lead::Nowhere,
                Some(url) => Lead::To(CacheKey::from_be_bytes(url)),
            })
        };
        Ok(self
            .connection
            .prepare_cached(query)?
            .query_row(values, read)
            .optional()?)
    }

    pub fn end(&self, slots: &[Slot], since_1970: Duration) -> Result<()> {
        let transaction = self.begin()?;
        let upsert =
            "INSERT INTO endings VALUES (?1, ?2) ON CONFLICT DO UPDATE SET at = max(at, ?2)";
        for slot in slots {
            self.connection
                .prepare_cached(upsert)?
                .execute((slot, since_1970.as_micros() as i64))?;
        }
        Ok(transaction.commit()?)
    }

    pub fn last_ending(&self, slots: &[Slot]) -> Result<Option<Duration>> {
        let mut query = self
            .connection
            .prepare_cached("SELECT at FROM endings WHERE slot = ?")?;
        let mut last = None;
        for slot in slots {
            let at: Option<i64> = query.query_row([slot], |row| row.get(0)).optional()?;
            last = last.max(at);
        }
        Ok(last.map(|at| Duration::from_micros(at as u64)))
    }

    pub fn has_earlier_page(&self, url: CacheKey, stored_before: Duration) -> Result<bool> {
        let query = "SELECT 1 FROM pages WHERE url_key = ? AND stored_at < ?";
        let values = (url.to_be_bytes(), stored_before.as_millis() as i64);
        Ok(self.connection.prepare_cached(query)?.exists(values)?)
    }

    /// Leaves out pages that start sessions. A form often posts to such a page, and all later pages
    /// need its cookie.
    pub fn ids_of_url(&self, url: CacheKey) -> Result<Vec<i64>> {
        self.ids(
            "SELECT id FROM pages WHERE url_key = ? AND holder IS NULL",
            [url.to_be_bytes()],
        )
    }

    /// Newest first, since removing from the end of the file moves least.
    pub fn ids_with_prefix(&self, prefix: &str) -> Result<Vec<i64>> {
        let mut query = self
            .connection
            .prepare("SELECT id, url FROM pages ORDER BY id DESC")?;
        let mut rows = query.query([])?;
        let mut ids = Vec::new();
        while let Some(row) = rows.next()? {
            if redact::could_begin_with(&row.get::<_, String>(1)?, prefix) {
                ids.push(row.get(0)?);
            }
        }
        Ok(ids)
    }

    /// Newest first.
    pub fn all_ids(&self) -> Result<Vec<i64>> {
        self.ids("SELECT id FROM pages ORDER BY id DESC", [])
    }

    pub fn list(&self, mut visit: impl FnMut(Listed<'_>)) -> Result<()> {
        let mut query = self
            .connection
            .prepare("SELECT url, identity = ?, body_bytes, stored_at FROM pages")?;
        let mut rows = query.query([ROBOTS_IDENTITY.to_be_bytes()])?;
        while let Some(row) = rows.next()? {
            let (url, body_bytes, stored_at): (String, i64, i64) =
                (row.get(0)?, row.get(2)?, row.get(3)?);
            let age = Duration::from_millis(now().saturating_sub(stored_at).max(0) as u64);
            visit(Listed {
                url: &url,
                is_robots_txt: row.get(1)?,
                body_bytes: body_bytes as u64,
                age,
            });
        }
        Ok(())
    }

    pub fn bytes(&self) -> Result<i64> {
        let number = |query| {
            self.connection
                .prepare_cached(query)?
                .query_row([], |row| row.get::<_, i64>(0))
        };
        let pages = number("PRAGMA page_count")? - number("PRAGMA freelist_count")?;
        Ok((pages * PAGE_BYTES - EMPTY_BYTES)
            .max(0)
            .saturating_add(number("SELECT file_bytes FROM totals")?))
    }

    /// Gives the room of removed pages back to the disk now, unless others are at work.
    pub fn shrink(&self) {
        _ = self
            .connection
            .execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
    }

    /// What is in the log will be written a second time, to the database.
    fn check_disk(&self, bytes: u64) -> io::Result<()> {
        let check = || disk_space::check(&self.folder, self.log_bytes() as u64 + 2 * bytes);
        check().or_else(|_| {
            self.shrink();
            check()
        })
    }

    /// SQLite reuses its log only at a moment when nobody else is using it, which with several
    /// daemons never comes by itself. So each stops writing until a long log has been emptied.
    fn bound_log(&self) -> io::Result<()> {
        let began = Instant::now();
        let is_long = || self.log_bytes() > 2 * self.usual_log_bytes();
        while is_long() {
            if began.elapsed() > LOCK_TIME {
                let message = "another process keeps its log from being emptied";
                return Err(io::Error::new(io::ErrorKind::TimedOut, message));
            }
            self.shrink();
            if is_long() {
                std::thread::sleep(LOG_POLL);
            }
        }
        Ok(())
    }

    fn usual_log_bytes(&self) -> i64 {
        (self.max_bytes / 8).clamp(PAGE_BYTES, MAX_LOG_BYTES)
    }

    fn log_bytes(&self) -> i64 {
        let log = self.folder.join(LOG_FILE).metadata();
        log.map_or(0, |log| log.len() as i64)
    }

    /// False if there is more to remove.
    fn make_room(&self, page: &NewPage<'_>) -> Result<bool> {
        let bytes = (page.body_bytes as usize + page.record.len() + page.url.len()) as i64;
        let query = "SELECT id FROM pages WHERE ? OR identity = ? ORDER BY stored_at LIMIT 1";
        let values = (page.may_evict_pages, ROBOTS_IDENTITY.to_be_bytes());
        for _ in 0..REMOVED_AT_ONCE {
            if self.bytes()? <= self.max_bytes - bytes {
                return Ok(true);
            }
            let [oldest] = self.ids(query, values)?[..] else {
                return Ok(true);
            };
            self.delete(oldest)?;
        }
        Ok(false)
    }

    fn delete(&self, id: i64) -> Result<()> {
        _ = fs::remove_file(self.body_path(id));
        Ok(self
            .connection
            .prepare_cached("DELETE FROM pages WHERE id = ?")?
            .execute([id])
            .map(drop)?)
    }

    fn ids(&self, query: &str, values: impl rusqlite::Params) -> Result<Vec<i64>> {
        Ok(self
            .connection
            .prepare_cached(query)?
            .query_map(values, |row| row.get(0))?
            .collect::<rusqlite::Result<_>>()?)
    }

    fn begin(&self) -> Result<Transaction<'_>> {
        self.bound_log()?;
        Ok(Transaction::new_unchecked(
            &self.connection,
            TransactionBehavior::Immediate,
        )?)
    }

    fn body_path(&self, id: i64) -> PathBuf {
        self.folder.join("bodies").join(id.to_string())
    }
}

fn now() -> i64 {
    since_1970().as_millis() as i64
}
