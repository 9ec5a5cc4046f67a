//! Who may read a file, which file it is, and whether it is in use.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io;
use std::os::windows::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use winsafe::co::{ACCESS_RIGHTS, ERROR, FILE_FLAG, FILE_SHARE, GENERIC};

use super::access::{self, restrict};
use crate::system::Readers;

const SET_ACCESS: u32 = ACCESS_RIGHTS::READ_CONTROL.raw() | ACCESS_RIGHTS::WRITE_DAC.raw();

pub fn create(path: &Path, readers: Readers) -> io::Result<File> {
    if !matches!(readers, Readers::Owner) {
        return File::create_new(path);
    }
    // It begins with its folder's access list. Until it has its own, nobody can open it to read.
    let mut unshared = File::options()
        .write(true)
        .create_new(true)
        .access_mode(GENERIC::WRITE.raw() | SET_ACCESS)
        .share_mode(FILE_SHARE::WRITE.raw())
        .open(path)?;
    restrict(&mut unshared)?;
    File::options().write(true).open(path)
}

pub fn open_or_create(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    match options.open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        outcome => return outcome,
    }
    match create(path, Readers::Owner) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => options.open(path),
    }
}

pub fn make_private(path: &Path) -> io::Result<()> {
    restrict(&mut open_for(path, SET_ACCESS)?)
}

pub fn create_private_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() || path.as_os_str().is_empty() {
        return Ok(());
    }
    if let Some(parent) = path.parent() {
        create_private_folder(parent)?;
    }
    fs::create_dir_all(path)?;
    make_private(path)
}

/// Outside a profile, every user may change a new folder. Whoever writes to it reports any trouble.
pub fn guard_new_folder(path: &Path) {
    _ = create_private_folder(path);
}

pub fn id_of(file: &File) -> io::Result<u64> {
    Ok(winapi_util::file::information(file)?.file_index())
}

pub fn id_at(path: &Path) -> io::Result<u64> {
    id_of(&open_for(path, 0)?)
}

pub fn change_mark(file: &Metadata) -> u64 {
    file.creation_time()
}

/// Being open is enough. A lock would keep out this process's own readers.
pub fn keep_in_use(_file: &File) -> io::Result<bool> {
    Ok(true)
}

pub fn is_in_use(path: &Path) -> io::Result<bool> {
    // Refusing to share it with a writer fails while it has one.
    let readers_only = FILE_SHARE::READ | FILE_SHARE::DELETE;
    match File::options()
        .read(true)
        .share_mode(readers_only.raw())
        .open(path)
    {
        Ok(_) => Ok(false),
        Err(error) if access::is(&error, ERROR::SHARING_VIOLATION) => Ok(true),
        Err(error) => Err(error),
    }
}

pub fn remove_if_unused(path: &Path) -> io::Result<()> {
    if is_in_use(path)? {
        return Ok(());
    }
    fs::remove_file(path)
}

pub fn read_exact_at(file: &File, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
    while !buffer.is_empty() {
        let count = file.seek_read(buffer, offset)?;
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        buffer = &mut buffer[count..];
        offset += count as u64;
    }
    Ok(())
}

/// Opens a file or a folder, with no access to its contents.
fn open_for(path: &Path, access: u32) -> io::Result<File> {
    File::options()
        .access_mode(access)
        .custom_flags(FILE_FLAG::BACKUP_SEMANTICS.raw())
        .open(path)
}
