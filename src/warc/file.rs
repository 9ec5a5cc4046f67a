//! The archive's file. It is never one that held anything, and a failed write leaves no half record
//! in it.

use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::record;
use crate::system::files::{make_private, open_or_create};
use crate::util::files;

const MAX_NAMES: u32 = 100_000;
/// Records up to this size go in one write, which a killed process seldom leaves half done.
const BUFFER_BYTES: usize = 1 << 20;

pub struct WarcFile {
    file: File,
    pub folder: PathBuf,
}

impl WarcFile {
    pub fn create(wanted: &Path) -> io::Result<(Self, PathBuf)> {
        if wanted == Path::new("-") || wanted.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::other("it is not a plain file"));
        }
        for path in (1..MAX_NAMES).map(|number| numbered(wanted, number)) {
            if path.metadata().is_ok_and(|found| found.len() > 0) {
                continue;
            }
            // An archive may hold pages from behind a login.
            let file = open_or_create(&path, File::options().write(true))?;
            // Another daemon may have come to the same name just now.
            if matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock))
                || file.metadata()?.len() > 0
            {
                continue;
            }
            // An empty file that was there already has a mode of its own.
            if let Err(error) = make_private(&path) {
                let path = path.display();
                tracing::warn!(
                    "cannot make {path} private ({error}); if others may not read it, name a new file"
                );
            }
            let mut warc = Self {
                file,
                folder: std::path::absolute(&path)?.with_file_name(""),
            };
            files::remove_leftovers(&warc.folder);
            warc.append(|out| record::write_info(out))?;
            // Its length keeps other daemons out now. On Windows the lock would keep readers out.
            _ = warc.file.unlock();
            return Ok((warc, path));
        }
        Err(io::Error::other("every name like it is taken"))
    }

    pub fn append(
        &mut self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        // A file that is opened to append cannot be cut short on Windows.
        let whole = self.file.seek(SeekFrom::End(0))?;
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, &self.file);
        let outcome = write(&mut out).and_then(|()| out.flush());
        // Dropping it would try to write again.
        drop(out.into_parts());
        outcome.inspect_err(|_| _ = self.file.set_len(whole))
    }

    pub fn sync(self) -> io::Result<()> {
        self.file.sync_data()
    }
}

/// `crawl.warc.gz`, then `crawl-2.warc.gz`.
fn numbered(path: &Path, number: u32) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (stem, ending) = name.split_at(
        name.rfind(".warc")
            .or(name.rfind('.'))
            .unwrap_or(name.len()),
    );
    if number == 1 {
        path.into()
    } else {
        path.with_file_name(format!("{stem}-{number}{ending}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_archive_is_overwritten_and_an_empty_file_is_used() {
        let folder = tempfile::tempdir().unwrap();
        let wanted = folder.path().join("a.b.warc.gz");
        File::create(&wanted).unwrap();
        let names = [(); 3].map(|()| {
            WarcFile::create(&wanted)
                .unwrap()
                .1
                .file_name()
                .unwrap()
                .to_owned()
        });
        assert_eq!(names, ["a.b.warc.gz", "a.b-2.warc.gz", "a.b-3.warc.gz"]);
    }

    #[test]
    #[cfg(unix)]
    fn an_empty_file_that_others_could_read_is_made_private() {
        use std::fs::Permissions;
        use std::os::unix::fs::PermissionsExt;

        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file()
            .set_permissions(Permissions::from_mode(0o644))
            .unwrap();
        let (_, path) = WarcFile::create(file.path()).unwrap();
        assert_eq!(path, file.path());
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_failed_write_leaves_nothing_behind() {
        let folder = tempfile::tempdir().unwrap();
        let (mut file, path) = WarcFile::create(&folder.path().join("a")).unwrap();
        let before = std::fs::read(&path).unwrap();
        let half = |out: &mut dyn Write| {
            out.write_all(&vec![1; 2 * BUFFER_BYTES])
                .and(Err(io::Error::other("full")))
        };
        assert!(file.append(half).is_err() && file.append(|out| out.write_all(b"next")).is_ok());
        assert_eq!(
            std::fs::read(&path).unwrap(),
            [&before[..], b"next"].concat()
        );
    }
}
