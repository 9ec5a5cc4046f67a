//! `cache stats` and `cache purge`. They work on the store's files, so they need no daemon and do
//! not disturb one.

use std::collections::BTreeMap;
use std::time::Duration;

use super::output::show;
use super::table::{size, span, table};
use crate::cache::disk::{self, Database, DiskError};
use crate::net::redact;
use crate::net::stream::BoxError;
use crate::settings::Settings;
use crate::util::secret::HashSecret;

const SHOWN_SITES: usize = 30;

#[derive(clap::Subcommand)]
pub enum CacheCommand {
    /// Show how many pages the store on disk holds, by site
    Stats,
    /// Remove all pages from the store on disk, or those whose URLs begin with a prefix
    Purge {
        /// Such as https://example.com/news/; with no scheme it stands for both
        #[arg(value_name = "URL-PREFIX", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        prefix: Option<String>,
    },
}

#[derive(Clone, Copy, Default)]
struct Totals {
    pages: u64,
    bytes: u64,
    oldest: Duration,
}

pub fn perform(command: CacheCommand, settings: &Settings) -> Result<(), BoxError> {
    let folder = disk::folder(&settings.state_dir);
    let max_bytes = settings.cache_disk_size;
    let open = || Database::open(&folder, max_bytes);
    let text = match command {
        _ if !Database::exists(&folder) => Ok(format!(
            "0 pages in {}; `politeproxy run --cache 6h` keeps pages there\n",
            folder.display()
        )),
        CacheCommand::Stats => open().and_then(|database| {
            let (pages, sites) = by_site(&database)?;
            let used = size(database.bytes()? as u64);
            Ok(format!(
                "{} in {}, taking {used} of {}\n{sites}",
                count(pages),
                folder.display(),
                size(max_bytes)
            ))
        }),
        CacheCommand::Purge {
            prefix: Some(prefix),
        } => {
            if let Ok(secret) = HashSecret::read(&settings.state_dir) {
                redact::use_key(secret.as_bytes());
            }
            open().and_then(|database| purge(&database, &prefix))
        }
        CacheCommand::Purge { prefix: None } => match open().and_then(purge_all) {
            // A daemon that meets a reset takes it for damage, so only damage calls for one.
            Err(error) if error.is_damaged_database() => {
                Database::reset(&folder, max_bytes).map(|_| "removed all pages\n".into())
            }
            outcome => outcome,
        },
    };
    show(text.map_err(|error| {
        format!(
            "cannot use the cache in {} ({error}); {}",
            folder.display(),
            error.cure()
        )
    })?);
    Ok(())
}

fn purge_all(database: Database) -> Result<String, DiskError> {
    let (pages, _) = by_site(&database)?;
    database.remove(&database.all_ids()?)?;
    database.shrink();
    Ok(format!("removed {}\n", count(pages)))
}

fn purge(database: &Database, prefix: &str) -> Result<String, DiskError> {
    let (before, _) = by_site(database)?;
    let (scheme, rest) = prefix
        .split_once("://")
        .filter(|(scheme, _)| !scheme.contains('/'))
        .unwrap_or(("", prefix));
    let (site, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    for wanted in ["http", "https"]
        .into_iter()
        .filter(|wanted| scheme.is_empty() || scheme.eq_ignore_ascii_case(wanted))
    {
        // A site and a path are spelled as clients send them. Without a path, the prefix may end
        // within the site's name.
        let spelled = url::Url::parse(&format!("{wanted}://{rest}"))
            .ok()
            .filter(|_| !path.is_empty());
        let spelled = spelled.map_or(format!("{wanted}://{}", site.to_lowercase()), String::from);
        database.remove(&database.ids_with_prefix(&spelled)?)?;
    }
    database.shrink();
    let (left, _) = by_site(database)?;
    let hint = if left == before {
        "; give the beginning of a URL, with its site, each secret whole, and no wildcard"
    } else {
        ""
    };
    Ok(format!(
        "removed {}, and left {left}{hint}\n",
        count(before.saturating_sub(left))
    ))
}

/// The number of pages, without copies of robots.txt, and a table of them.
fn by_site(database: &Database) -> Result<(u64, String), DiskError> {
    let mut sites = BTreeMap::<String, Totals>::new();
    database.list(|page| {
        if !page.is_robots_txt {
            let site = page
                .url
                .splitn(4, '/')
                .take(3)
                .collect::<Vec<_>>()
                .join("/");
            sites.entry(site).or_default().add(Totals {
                pages: 1,
                bytes: page.body_bytes,
                oldest: page.age,
            });
        }
    })?;
    let mut sites: Vec<_> = sites.into_iter().collect();
    sites.sort_by_key(|(_, totals)| std::cmp::Reverse(totals.bytes));
    if sites.len() > SHOWN_SITES {
        let rest = sites.split_off(SHOWN_SITES - 1);
        let mut sum = Totals::default();
        for &(_, totals) in rest.iter() {
            sum.add(totals);
        }
        sites.push((format!("{} more", rest.len()), sum));
    }
    let pages = sites.iter().map(|(_, totals)| totals.pages).sum();
    let row = |(
        site,
        Totals {
            pages,
            bytes,
            oldest,
        },
    )| {
        [
            site,
            pages.to_string(),
            size(bytes),
            span(oldest.as_secs_f64()),
        ]
    };
    let rows = sites.into_iter().map(row);
    Ok((
        pages,
        if pages == 0 {
            String::new()
        } else {
            table(["SITE", ">PAGES", ">SIZE", ">OLDEST"], rows)
        },
    ))
}

impl Totals {
    fn add(&mut self, more: Self) {
        self.pages += more.pages;
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.oldest = self.oldest.max(more.oldest);
    }
}

fn count(pages: u64) -> String {
    format!("{pages} page{}", if pages == 1 { "" } else { "s" })
}
