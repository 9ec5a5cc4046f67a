//! The file that `run --failed-urls` names.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use crate::util::files::{self, Readers};

/// Leaves the file as it is, since the scraper may be about to read it.
pub fn check(path: &Path) -> Result<(), String> {
    append(path, "").map_err(|error| cannot_write(path, &error))?;
    path.canonicalize().iter().filter_map(|path| path.parent()).for_each(files::remove_leftovers);
    Ok(())
}

/// Returns how many URLs the file lists. An unfinished run keeps the earlier ones, which it may not have tried.
pub fn save(path: &Path, urls: &[String], has_finished: bool) -> Result<usize, String> {
    let is_stream =
        path.starts_with("/dev") && !path.starts_with("/dev/shm") || path.starts_with("/proc") || !path.is_file();
    let write = || {
        let earlier = if has_finished || is_stream { String::new() } else { files::read_text(path)? };
        let mut seen = HashSet::new();
        let lines =
            earlier.lines().chain(urls.iter().map(String::as_str)).filter(|url| !url.is_empty() && seen.insert(*url));
        let text: String = lines.map(|url| format!("{url}\n")).collect();
        if is_stream {
            append(path, &text)
        } else {
            files::write_atomically(&path.canonicalize()?, text.as_bytes(), Readers::Owner)
        }?;
        Ok(seen.len())
    };
    write().map_err(|error| cannot_write(path, &error))
}

fn append(path: &Path, text: &str) -> io::Result<()> {
    File::options().create(true).append(true).open(path)?.write_all(text.as_bytes())
}

fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write {}: {error}; name another file with --failed-urls", path.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_finished_run_replaces_the_list() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let after = |urls: &[&str], has_finished| {
            save(file.path(), &urls.iter().map(|&url| url.into()).collect::<Vec<_>>(), has_finished).unwrap();
            std::fs::read_to_string(file.path()).unwrap()
        };
        assert_eq!(
            [after(&["a", "b"], true), after(&["b", "c"], false), after(&["c"], true)],
            ["a\nb\n", "a\nb\nc\n", "c\n"]
        );
    }
}
