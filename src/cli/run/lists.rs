//! The files that `run --failed-urls` and `--report` name.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use http::Method;

use crate::admin::{FailedUrls, LostList};
use crate::cli::admin_client::AdminClient;
use crate::net::stream::BoxError;
use crate::util::files::{self, Readers};

#[derive(clap::Args)]
pub struct Lists {
    /// Write the URLs that ran out of attempts or time here, for a later run
    #[arg(long, value_name = "FILE")]
    failed_urls: Option<PathBuf>,
    /// Write one JSON line here for each URL that did not end well, with its reason
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
}

impl Lists {
    /// Checks access to the lists and the files, so that neither fails after the crawl. The files are left as they
    /// are, since the scraper may be about to read them.
    pub async fn check(&self, admin: &AdminClient, since: u64) -> Result<(), BoxError> {
        let mut real_paths = Vec::new();
        for (path, flag, route) in [(&self.failed_urls, "--failed-urls", "failed"), (&self.report, "--report", "lost")]
        {
            let Some(path) = path else { continue };
            admin.get(&format!("/api/{route}?since={since}")).await?;
            append(path, "").map_err(|error| cannot_write(path, flag, &error))?;
            real_paths.extend(path.canonicalize().ok().filter(|_| !is_stream(path)));
        }
        real_paths.iter().filter_map(|path| path.parent()).for_each(files::remove_leftovers);
        match &real_paths[..] {
            [first, second] if first == second => {
                Err("--failed-urls and --report name one file; give each its own".into())
            }
            _ => Ok(()),
        }
    }

    /// Returns a line for each file: what it holds, or why it could not be written.
    pub async fn write(&self, admin: &AdminClient, since: u64, has_finished: bool) -> Vec<String> {
        let mut outcomes = Vec::new();
        if let Some(path) = &self.failed_urls {
            outcomes.push(write_failed(path, admin, since, has_finished).await);
        }
        if let Some(path) = &self.report {
            outcomes.push(write_report(path, admin, since).await);
        }
        outcomes.into_iter().map(|outcome| outcome.unwrap_or_else(|error| error.to_string())).collect()
    }
}

async fn write_failed(path: &Path, admin: &AdminClient, since: u64, has_finished: bool) -> Result<String, BoxError> {
    let FailedUrls { urls, is_complete } = admin.json(Method::GET, &format!("/api/failed?since={since}")).await?;
    let count = save(path, &urls, has_finished).map_err(|error| cannot_write(path, "--failed-urls", &error))?;
    Ok(format!("failed URLs in {}: {count}{}", path.display(), caveat(is_complete)))
}

async fn write_report(path: &Path, admin: &AdminClient, since: u64) -> Result<String, BoxError> {
    let LostList { urls, is_complete } = admin.json(Method::GET, &format!("/api/lost?since={since}")).await?;
    let lines = urls.iter().map(|url| serde_json::to_string(url).map(|line| line + "\n"));
    replace(path, &lines.collect::<Result<String, _>>()?).map_err(|error| cannot_write(path, "--report", &error))?;
    Ok(format!("lost URLs, with their reasons, in {}: {}{}", path.display(), urls.len(), caveat(is_complete)))
}

fn caveat(is_complete: bool) -> &'static str {
    if is_complete { "" } else { "; earlier ones were too many to keep" }
}

/// Returns how many URLs the file lists. An unfinished run keeps the earlier ones, which it may not have tried.
fn save(path: &Path, urls: &[String], has_finished: bool) -> io::Result<usize> {
    let earlier = if has_finished || is_stream(path) { String::new() } else { files::read_text(path)? };
    let mut seen = HashSet::new();
    let lines =
        earlier.lines().chain(urls.iter().map(String::as_str)).filter(|url| !url.is_empty() && seen.insert(*url));
    replace(path, &lines.map(|url| format!("{url}\n")).collect::<String>())?;
    Ok(seen.len())
}

fn is_stream(path: &Path) -> bool {
    path.starts_with("/dev") && !path.starts_with("/dev/shm") || path.starts_with("/proc") || !path.is_file()
}

fn replace(path: &Path, text: &str) -> io::Result<()> {
    if is_stream(path) {
        append(path, text)
    } else {
        files::write_atomically(&path.canonicalize()?, text.as_bytes(), Readers::Owner)
    }
}

fn append(path: &Path, text: &str) -> io::Result<()> {
    File::options().create(true).append(true).open(path)?.write_all(text.as_bytes())
}

fn cannot_write(path: &Path, flag: &str, error: &io::Error) -> String {
    format!("cannot write {}: {error}; name another file with {flag}", path.display())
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
