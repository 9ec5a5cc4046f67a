//! Who may read a file, which file it is, and whether it is in use.

use std::fs::{DirBuilder, File, Metadata, OpenOptions, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use crate::system::Readers;

const OWNER_ONLY: u32 = 0o600;

/// Opens a new file for writing. It fails if there is one.
pub fn create(path: &Path, readers: Readers) -> io::Result<File> {
    let file = File::options()
        .read(true)
        .write(true)
        .create_new(true)
        .mode(OWNER_ONLY)
        .open(path)?;
    // These are set apart from its making, so that the umask does not narrow them.
    match readers {
        Readers::Owner => {}
        Readers::Everyone => file.set_permissions(Permissions::from_mode(0o644))?,
        Readers::EveryoneAsProgram => file.set_permissions(Permissions::from_mode(0o755))?,
    }
    Ok(file)
}

/// Opens a file, which is first made for its owner alone if it is missing.
pub fn open_or_create(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    options.create(true).mode(OWNER_ONLY).open(path)
}

pub fn make_private(path: &Path) -> io::Result<()> {
    std::fs::set_permissions(path, Permissions::from_mode(OWNER_ONLY))
}

/// With the folders above it, if they are missing.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Sees that other users will be unable to change a folder that is yet to be made. Here the umask
/// does that.
pub fn guard_new_folder(_path: &Path) {}

/// A number that no other file of its disk has while this one is open.
pub fn id_of(file: &File) -> io::Result<u64> {
    Ok(file.metadata()?.ino())
}

/// The same, without opening it: closing a file releases the locks that SQLite has on it.
pub fn id_at(path: &Path) -> io::Result<u64> {
    Ok(path.metadata()?.ino())
}

/// It changes when a file is replaced by one of the same size and date.
pub fn change_mark(file: &Metadata) -> u64 {
    file.ctime_nsec() as u64
}

/// Makes [`is_in_use`] true until the file is closed. False if the file has been deleted first.
pub fn keep_in_use(file: &File) -> io::Result<bool> {
    // Some file systems have no locks.
    Ok(file.lock().is_err() || file.metadata()?.nlink() > 0)
}

pub fn is_in_use(path: &Path) -> io::Result<bool> {
    Ok(lock_if_unused(path)?.is_none())
}

pub fn remove_if_unused(path: &Path) -> io::Result<()> {
    match lock_if_unused(path)? {
        Some(_locked) => std::fs::remove_file(path),
        None => Ok(()),
    }
}

fn lock_if_unused(path: &Path) -> io::Result<Option<File>> {
    let file = File::open(path)?;
    match file.try_lock_shared() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Many may read one open file at once.
pub fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(buffer, offset)
}
