//! Reading files as people save them, and writing files so that a crash never leaves half of one.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use tempfile::NamedTempFile;

use crate::system;
pub use crate::system::Readers;
pub use crate::system::files::create_private_folder;
use crate::util::hash::hash;

/// Far above any settings file, certificate bundle or list of exits.
const MAX_TEXT_BYTES: u64 = 64 << 20;
const TEMPORARY_PREFIX: &str = ".politeproxy-tmp-";

/// Reads UTF-8, or UTF-16 that has a byte order mark, and ends every line with `\n`.
pub fn read_text(path: &Path) -> io::Result<String> {
    decode(&read_bytes(path)?).map_err(io::Error::other)
}

pub fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_TEXT_BYTES + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_TEXT_BYTES {
        return Err(io::Error::other("it is larger than 64 MiB"));
    }
    Ok(bytes)
}

pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let (text, encoding, has_errors) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\0') {
        return Err(
            "it holds NUL bytes, as UTF-16 with no byte order mark does; save the file as UTF-8"
                .into(),
        );
    }
    if has_errors {
        let line = 1 + text
            .chars()
            .take_while(|&c| c != char::REPLACEMENT_CHARACTER)
            .filter(|&c| c == '\n')
            .count();
        return Err(format!(
            "line {line} is not {}; save the file as UTF-8",
            encoding.name()
        ));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Replaces `path` in one step, so that a reader sees the old contents or the new, never a mix.
pub fn write_atomically(path: &Path, contents: &[u8], readers: Readers) -> io::Result<()> {
    put_in_place(written_beside(path, contents, readers)?, path)
}

/// `NamedTempFile::persist` would fail on Windows while someone reads the file that it replaces.
pub fn put_in_place(mut file: NamedTempFile, path: &Path) -> io::Result<()> {
    fs::rename(file.path(), path)?;
    file.disable_cleanup(true);
    Ok(())
}

/// The same, but it fails if `path` exists.
pub fn create_atomically(path: &Path, contents: &[u8], readers: Readers) -> io::Result<()> {
    written_beside(path, contents, readers)?.persist_noclobber(path)?;
    Ok(())
}

/// SQLite gives its other files this one's mode, and reports any trouble with it. One that exists is
/// not opened, since closing it would release this process's locks.
pub fn create_private_database(path: &Path) {
    _ = system::files::create(path, Readers::Owner);
}

/// A file that is ready to take the place of `path`.
pub fn written_beside(path: &Path, contents: &[u8], readers: Readers) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let mut file = temporary_file_for(folder, readers)?;
    file.write_all(contents)?;
    file.as_file().sync_all()?;
    Ok(file)
}

/// It is readable by its owner alone, and is kept in use to show that its writer lives.
pub fn temporary_file(folder: &Path) -> io::Result<NamedTempFile> {
    temporary_file_for(folder, Readers::Owner)
}

fn temporary_file_for(folder: &Path, readers: Readers) -> io::Result<NamedTempFile> {
    loop {
        let file = tempfile::Builder::new()
            .prefix(TEMPORARY_PREFIX)
            .make_in(folder, |path| system::files::create(path, readers))?;
        // Another process may have taken it for a leftover already.
        if system::files::keep_in_use(file.as_file())? {
            return Ok(file);
        }
    }
}

/// Deletes the temporary files of writers that were killed.
pub fn remove_leftovers(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry
            .file_name()
            .to_string_lossy()
            .starts_with(TEMPORARY_PREFIX)
            && entry.file_type().is_ok_and(|kind| kind.is_file())
        {
            _ = system::files::remove_if_unused(&entry.path());
        }
    }
}

/// A name under the state directory for a file that clients read. Runs with different daemons never
/// share one by mistake.
pub fn named_after(contents: &[u8], extension: &str) -> String {
    format!("clients/{:016x}.{extension}", hash(contents))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encodings_and_line_ends_give_the_same_text() {
        let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| {
            text.encode_utf16().flat_map(unit).collect::<Vec<_>>()
        };
        for bytes in [
            "\u{feff}a\r\né\r".as_bytes().to_vec(),
            utf16("\u{feff}a\r\né\n", u16::to_le_bytes),
            utf16("\u{feff}a\né\n", u16::to_be_bytes),
        ] {
            assert_eq!(decode(&bytes).unwrap(), "a\né\n");
        }
    }

    #[test]
    fn only_temporary_files_with_no_writer_are_removed() {
        let folder = tempfile::tempdir().unwrap();
        let in_use = temporary_file(folder.path()).unwrap();
        let path = folder.path().join(format!("{TEMPORARY_PREFIX}killed"));
        fs::write(&path, "half").unwrap();
        let foreign = NamedTempFile::new_in(folder.path()).unwrap();
        remove_leftovers(folder.path());
        assert_eq!(
            [in_use.path(), &path, foreign.path()].map(Path::exists),
            [true, false, true]
        );
    }

    #[test]
    fn another_encoding_is_reported_by_line() {
        assert_eq!(
            decode(b"a\ncaf\xe9").unwrap_err(),
            "line 2 is not UTF-8; save the file as UTF-8"
        );
    }

    #[test]
    fn utf16_with_no_byte_order_mark_is_named_as_the_cause() {
        assert!(
            decode(b"a\0\n\0")
                .unwrap_err()
                .contains("UTF-16 with no byte order mark")
        );
    }
}
