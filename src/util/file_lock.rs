//! Locks that the daemons of a state directory take. A suspended process never lets go of one, so
//! it can be broken: its file is removed, and the next to come makes another.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use crate::system::files::{id_at, id_of, open_or_create};

const FOLDERS_LOCK: &str = ".lock";
/// However often the lock changes hands, it is waited for as long as so many could hold it.
const MAX_HOLDERS: u32 = 10;
const POLL: Duration = Duration::from_millis(5);

/// Once it is taken, it is held until it is dropped.
pub struct FileLock {
    file: File,
    place: Place,
}

/// A path, and the file that was there.
pub struct Place {
    path: PathBuf,
    id: u64,
}

impl Place {
    /// Keep the file open, or its number may be given to another.
    pub fn of(path: &Path) -> io::Result<Self> {
        Ok(Self {
            path: path.into(),
            id: id_at(path)?,
        })
    }

    pub fn is_unchanged(&self) -> bool {
        id_at(&self.path).is_ok_and(|found| found == self.id)
    }
}

impl FileLock {
    /// It is not taken yet.
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = open_or_create(path, File::options().write(true))?;
        let place = Place {
            path: path.into(),
            id: id_of(&file)?,
        };
        Ok(Self { file, place })
    }

    /// Keeps other daemons that share `folder` out. The error is `TimedOut` if another holds the
    /// lock for all of `patience`.
    pub fn wait_for_folder(folder: &Path, patience: Duration) -> io::Result<Self> {
        Self::of_folder(folder, patience, |held| {
            let path = held.place.path.display();
            let cure = "end or resume the politeproxy that was suspended with it";
            let message = format!("another process holds {path}; {cure}");
            Err(io::Error::new(io::ErrorKind::TimedOut, message))
        })
    }

    /// The same, but a lock that is held for all of `patience` is broken.
    pub fn seize_folder(folder: &Path, patience: Duration) -> io::Result<Self> {
        Self::of_folder(folder, patience, Self::break_open)
    }

    fn of_folder(
        folder: &Path,
        patience: Duration,
        when_stuck: impl Fn(&Self) -> io::Result<()>,
    ) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let began = Instant::now();
        loop {
            let lock = Self::open(&folder.join(FOLDERS_LOCK))?;
            let mut holder = (lock.taken_at(), Instant::now());
            while lock.is_in_place() {
                if lock.try_take()? {
                    _ = lock.file.set_modified(SystemTime::now());
                    return Ok(lock);
                }
                if lock.taken_at() != holder.0 {
                    holder = (lock.taken_at(), Instant::now());
                }
                if holder.1.elapsed() >= patience || began.elapsed() >= patience * MAX_HOLDERS {
                    when_stuck(&lock)?;
                }
                std::thread::sleep(POLL);
            }
        }
    }

    /// It tells one holder from the next.
    fn taken_at(&self) -> Option<SystemTime> {
        self.file.metadata().ok()?.modified().ok()
    }

    /// False if another holds it.
    pub fn try_take(&self) -> io::Result<bool> {
        match self.file.try_lock() {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// False once it has been broken. Its holder must then leave what it guards alone.
    pub fn is_in_place(&self) -> bool {
        self.place.is_unchanged()
    }

    /// It leaves a lock that has replaced this one alone.
    pub fn break_open(&self) -> io::Result<()> {
        if !self.is_in_place() {
            return Ok(());
        }
        match fs::remove_file(&self.place.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_holder_can_tell_that_its_lock_was_seized_and_cannot_break_the_new_one() {
        let folder = tempfile::tempdir().unwrap();
        let first = FileLock::wait_for_folder(folder.path(), POLL).unwrap();
        assert!(FileLock::wait_for_folder(folder.path(), POLL).is_err() && first.is_in_place());
        let second = FileLock::seize_folder(folder.path(), POLL).unwrap();
        first.break_open().unwrap();
        assert!(second.is_in_place() && !first.is_in_place());
    }
}
