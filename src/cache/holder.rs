//! A run's hold on the sessions that stored pages start. A session is given out again only once its
//! holder has ended.
//!
//! A holder is a file in use in the cache's folder, so that other daemons can tell whether it
//! lives. Every call blocks.

use std::io;
use std::path::Path;

use parking_lot::Mutex;
use tempfile::NamedTempFile;

use crate::system::files::is_in_use;
use crate::util::files;

/// It has no file until its run gets a session.
#[derive(Default)]
pub struct Holder(Mutex<Option<NamedTempFile>>);

impl Holder {
    /// The name of its file. That is made again if the cache's folder has been deleted.
    pub fn name(&self, folder: &Path) -> io::Result<String> {
        let mut held = self.0.lock();
        let file = match held.take() {
            Some(file) if file.path().exists() => file,
            _ => files::temporary_file(folder)?,
        };
        let name = file
            .path()
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into();
        *held = Some(file);
        Ok(name)
    }

    pub fn release(&self) {
        *self.0.lock() = None;
    }

    pub fn is_live(folder: &Path, name: &str) -> bool {
        is_in_use(&folder.join(name))
            .unwrap_or_else(|error| error.kind() != io::ErrorKind::NotFound)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_holder_lives_until_it_is_released() {
        let folder = tempfile::tempdir().unwrap();
        let holder = Holder::default();
        let name = holder.name(folder.path()).unwrap();
        assert_eq!(holder.name(folder.path()).unwrap(), name);
        assert!(Holder::is_live(folder.path(), &name));
        holder.release();
        assert!(!Holder::is_live(folder.path(), &name));
    }
}
