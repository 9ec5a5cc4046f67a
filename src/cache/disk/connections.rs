//! Runs work on the database away from requests. A failure costs only that work, and draws one
//! warning.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::database::{Database, DiskError, Result};
use crate::util::{disk_io, files};

/// After a stall or a failure to open, the store is left alone for this long, so that not every
/// request waits for it.
const REST: Duration = Duration::from_secs(10);

pub struct Connections {
    pub folder: PathBuf,
    max_bytes: u64,
    /// Offline, a damaged store may be all that there is, and is not emptied.
    may_reset: bool,
    /// There are at most as many as `disk_io` has threads.
    readers: Mutex<Vec<Database>>,
    writer: Arc<tokio::sync::Mutex<Option<Database>>>,
    is_open: AtomicBool,
    reads: Rest,
    writes: Rest,
    has_warned: AtomicBool,
}

#[derive(Default)]
struct Rest(Mutex<Option<Instant>>);

impl Rest {
    fn begin(&self) {
        *self.0.lock() = Some(Instant::now());
    }

    fn is_over(&self) -> bool {
        self.0.lock().is_none_or(|began| began.elapsed() >= REST)
    }
}

impl Connections {
    pub fn new(folder: PathBuf, max_bytes: u64, may_reset: bool) -> Self {
        Self {
            folder,
            max_bytes,
            may_reset,
            readers: Mutex::default(),
            writer: Arc::default(),
            is_open: false.into(),
            reads: Rest::default(),
            writes: Rest::default(),
            has_warned: false.into(),
        }
    }

    /// Opens the store the first time.
    pub async fn is_usable(self: &Arc<Self>) -> bool {
        if !self.is_open.load(Relaxed)
            && self.reads.is_over()
            && Box::pin(self.write(0, |_| Ok(()))).await.is_none()
        {
            self.reads.begin();
        }
        self.is_open.load(Relaxed) && self.reads.is_over()
    }

    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        bytes: u64,
        work: impl FnOnce(&Database) -> Result<T> + Send + 'static,
    ) -> Option<T> {
        let this = self.clone();
        let reading = disk_io::run(bytes, move || {
            let idle = this.readers.lock().pop();
            let database = idle
                .filter(Database::is_in_place)
                .map_or_else(|| Database::open(&this.folder, this.max_bytes), Ok)?;
            work(&database).inspect(|_| this.readers.lock().push(database))
        });
        reading
            .await
            .inspect_err(|error| self.failed(error, &self.reads))
            .ok()
    }

    pub async fn write<T: Send + 'static>(
        self: &Arc<Self>,
        bytes: u64,
        work: impl FnOnce(&Database) -> Result<T> + Send + 'static,
    ) -> Option<T> {
        let writing = async {
            let writer = timeout(disk_io::PATIENCE, self.writer.clone().lock_owned()).await;
            let mut writer = writer.map_err(std::io::Error::from)?;
            let this = self.clone();
            if !self.writes.is_over() {
                return Ok(None);
            }
            disk_io::run(bytes, move || this.write_with(&mut writer, work).map(Some)).await
        };
        if !self.writes.is_over() {
            return None;
        }
        writing
            .await
            .inspect_err(|error| self.failed(error, &self.writes))
            .ok()?
    }

    fn write_with<T>(
        &self,
        writer: &mut Option<Database>,
        work: impl FnOnce(&Database) -> Result<T>,
    ) -> Result<T> {
        let database = match writer.take().filter(Database::is_in_place) {
            Some(database) => database,
            None => {
                files::remove_leftovers(&self.folder);
                Database::open(&self.folder, self.max_bytes)
                    .or_else(|error| self.reset_after(error))?
            }
        };
        self.is_open.store(true, Relaxed);
        let outcome = work(&database);
        match outcome {
            Err(error) if error.is_damaged_database() => {
                drop(database);
                *writer = Some(self.reset_after(error)?);
                Err(DiskError::DamagedPage)
            }
            outcome => {
                *writer = Some(database);
                outcome
            }
        }
    }

    fn reset_after(&self, error: DiskError) -> Result<Database> {
        if !self.may_reset || !error.is_damaged_database() {
            return Err(error);
        }
        self.warn_once(&error, "it is being emptied, and will fill again");
        self.readers.lock().clear();
        Database::reset(&self.folder, self.max_bytes)
    }

    fn failed(&self, error: &DiskError, rest: &Rest) {
        if error.is_stall() {
            rest.begin();
        }
        self.warn(error);
    }

    pub fn warn(&self, error: &DiskError) {
        self.warn_once(error, error.cure());
    }

    fn warn_once(&self, error: &DiskError, cure: &str) {
        if !self.has_warned.swap(true, Relaxed) {
            let folder = self.folder.display();
            tracing::warn!(
                "the cache in {folder} has failed ({error}), so some pages will be fetched again; {cure}"
            );
        }
    }
}
