//! The files that `run --failed-urls` and `--report` name.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::api::RunApi;
use crate::admin::{FailedUrls, LostList};
use crate::history::{UrlKey, url_key};
use crate::net::stream::BoxError;
use crate::system::files::open_or_create;
use crate::util::files::{self, Readers};

#[derive(clap::Args)]
pub struct Lists {
    /// Add the URLs that ran out of attempts or time to this list, and take out those that the run
    /// settles
    #[arg(long, value_name = "FILE")]
    failed_urls: Option<PathBuf>,
    /// Write one JSON line here for each URL that did not end well, with its reason
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
}

#[derive(Clone, Copy)]
pub enum ScraperEnd {
    Finished,
    /// It was asked to stop, and exited with 0.
    Stopped,
    Failed,
}

impl Lists {
    /// Checks the files, so that neither fails after the crawl. They are left as they are, since
    /// the scraper may be about to read them.
    pub async fn check(&self, api: &RunApi) -> Result<(), BoxError> {
        let mut real_paths = Vec::new();
        for (path, flag) in [
            (&self.failed_urls, "--failed-urls"),
            (&self.report, "--report"),
        ] {
            let Some(path) = path else { continue };
            append(path, "").map_err(|error| cannot_write(path, flag, &error))?;
            real_paths.extend(path.canonicalize().ok().filter(|_| !is_stream(path)));
        }
        if let Some(path) = &self.failed_urls
            && !read_list(path)?.is_empty()
        {
            api.settled(false).await?;
        }
        for folder in real_paths.iter().filter_map(|path| path.parent()) {
            files::remove_leftovers(folder);
        }
        match &real_paths[..] {
            [first, second] if first == second => {
                Err("--failed-urls and --report name one file; give each its own".into())
            }
            _ => Ok(()),
        }
    }

    /// Returns a line for each file: what it holds, or why it could not be written.
    pub async fn write(&self, api: &RunApi, end: ScraperEnd) -> Vec<String> {
        let mut outcomes = Vec::new();
        if let Some(path) = &self.failed_urls {
            outcomes.push(write_failed(path, api, end).await);
        }
        if let Some(path) = &self.report {
            outcomes.push(write_report(path, api).await);
        }
        outcomes
            .into_iter()
            .map(|outcome| outcome.unwrap_or_else(|error| error.to_string()))
            .collect()
    }
}

async fn write_failed(path: &Path, api: &RunApi, end: ScraperEnd) -> Result<String, BoxError> {
    let FailedUrls { urls, is_complete } = api.failed().await?;
    let settled = match end {
        ScraperEnd::Finished => api.settled(true).await?,
        ScraperEnd::Stopped => api.settled(false).await?,
        // It may not have saved the pages that it got.
        ScraperEnd::Failed => HashSet::new(),
    };
    let (text, count) = merge(&read_list(path)?, &settled, &urls);
    replace(path, &text).map_err(|error| cannot_write(path, "--failed-urls", &error))?;
    Ok(format!(
        "failed URLs in {}: {count}{}",
        path.display(),
        caveat(is_complete)
    ))
}

async fn write_report(path: &Path, api: &RunApi) -> Result<String, BoxError> {
    let LostList { urls, is_complete } = api.lost().await?;
    let lines = urls
        .iter()
        .map(|url| serde_json::to_string(url).map(|line| line + "\n"));
    replace(path, &lines.collect::<Result<String, _>>()?)
        .map_err(|error| cannot_write(path, "--report", &error))?;
    Ok(format!(
        "lost URLs, with their reasons, in {}: {}{}",
        path.display(),
        urls.len(),
        caveat(is_complete)
    ))
}

fn caveat(is_complete: bool) -> &'static str {
    if is_complete {
        ""
    } else {
        "; earlier ones were too many to keep"
    }
}

fn read_list(path: &Path) -> Result<String, String> {
    if is_stream(path) {
        return Ok(String::new());
    }
    files::read_text(path)
        .map_err(|error| format!("cannot read {} (--failed-urls): {error}", path.display()))
}

/// The list without the URLs that are `settled`, and with those that have `failed`. Also says how
/// many URLs it has.
fn merge(earlier: &str, settled: &HashSet<UrlKey>, failed: &[String]) -> (String, usize) {
    let mut text = String::new();
    let mut listed = HashSet::new();
    let is_open = |line: &&str| url_key(line).is_none_or(|key| !settled.contains(&key));
    for line in earlier
        .lines()
        .filter(is_open)
        .chain(failed.iter().map(String::as_str))
    {
        // A line that is no URL is the user's own, and stays.
        if url_key(line).map_or(!line.trim().is_empty(), |key| listed.insert(key)) {
            text += line;
            text += "\n";
        }
    }
    (text, listed.len())
}

fn is_stream(path: &Path) -> bool {
    path.starts_with("/dev") && !path.starts_with("/dev/shm")
        || path.starts_with("/proc")
        || !path.is_file()
}

fn replace(path: &Path, text: &str) -> io::Result<()> {
    if is_stream(path) {
        append(path, text)
    } else {
        files::write_atomically(&path.canonicalize()?, text.as_bytes(), Readers::Owner)
    }
}

fn append(path: &Path, text: &str) -> io::Result<()> {
    // A URL may hold a key.
    open_or_create(path, File::options().append(true))?.write_all(text.as_bytes())
}

fn cannot_write(path: &Path, flag: &str, error: &io::Error) -> String {
    format!(
        "cannot write {}: {error}; name another file with {flag}",
        path.display()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_leaves_the_list_only_when_it_is_settled() {
        let earlier =
            "# mine\nhttp://A.test:80/got\n\nhttp://a.test/unasked\nhttp://a.test/again#top\n";
        let settled = HashSet::from([url_key("http://a.test/got").unwrap()]);
        let failed = ["http://a.test/again".into(), "http://a.test/new".into()];
        let expected =
            "# mine\nhttp://a.test/unasked\nhttp://a.test/again#top\nhttp://a.test/new\n";
        assert_eq!(merge(earlier, &settled, &failed), (expected.into(), 3));
    }
}
