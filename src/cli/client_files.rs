//! The files in the state directory that a scraper's variables name.

use std::path::Path;

use crate::net::stream::BoxError;
use crate::util::files::{self, Readers};

/// Writes the file unless it is there, since its path is made from its contents. Gives its whole
/// path.
pub fn keep(path: &Path, contents: &[u8], readers: Readers) -> Result<String, BoxError> {
    if !path.exists() {
        files::write_atomically(path, contents, readers).map_err(|error| {
            format!(
                "cannot write {}: {error}; name a writable --state-dir",
                path.display()
            )
        })?;
    }
    as_text(path)
}

pub fn as_text(path: &Path) -> Result<String, BoxError> {
    Ok(std::path::absolute(path)?
        .to_str()
        .ok_or("the state directory's path is not UTF-8; name another with --state-dir")?
        .into())
}
