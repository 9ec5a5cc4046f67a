//! `demo`: one careless scraper against four sites, without the proxy and with it, for the
//! same time.

pub mod practice;
mod sites;
mod visitor;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::{Request, header};
use http_body_util::BodyExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use sites::DemoSite;
use visitor::Visits;

use super::admin_client::{connect, reachable};
use super::output::{show, tell};
use super::table::table;
use crate::daemon::Daemon;
use crate::net::stream::{Body, BoxError};
use crate::settings::{Settings, Sources};
use crate::system::signals::Stop;

const WORKERS_PER_SITE: u64 = 8;
const SECONDS: u64 = 35;
const PROGRESS_SECONDS: u64 = 5;
/// Above every site's limit, so that the limits have to be learned.
const MAX_RATE: &str = "100";

/// Fresh sites, and the workers that crawl them until this is dropped.
struct Crawl {
    sites: Vec<(DemoSite, Arc<Seen>)>,
    visits: Visits,
    _workers: JoinSet<Result<(), BoxError>>,
}

/// What the scraper got from one site.
#[derive(Default)]
struct Seen {
    pages: AtomicU64,
    errors: AtomicU64,
}

pub async fn demo(settings: Settings, sources: &Sources, stays: bool) -> Result<(), BoxError> {
    let mut stop = Stop::listen()?;
    let state_dir = tempfile::tempdir()?;
    // Of the user's settings only the admin address counts, and only if it is free.
    let spare = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let is_named = sources.has_flag_for("admin");
    let admin = Some(settings.admin)
        .filter(|&admin| is_named || stays && TcpListener::bind(admin).is_ok())
        .unwrap_or(spare);
    let flags = vec![
        ("listen", spare.to_string()),
        ("admin", admin.to_string()),
        ("state_dir", state_dir.path().to_string_lossy().into()),
        ("defaults.max_rate", MAX_RATE.into()),
    ];
    let daemon = Daemon::start(Settings::load(&Sources {
        flags,
        ..Sources::default()
    })?)?;
    let proxy = daemon.proxy.settings().listen;
    let admin = reachable(daemon.proxy.settings().admin);
    let compare = async {
        tell(format!(
            "a scraper with {WORKERS_PER_SITE} workers for each site, which never waits and never retries; watch at http://{admin}/"
        ));
        // Each crawl has sites of its own.
        let careless = Crawl::start(None).await?;
        let crawl = Crawl::start(Some(proxy)).await?;
        let (direct, proxied) = tokio::join!(
            careless.measure("directly"),
            crawl.measure("through the proxy")
        );
        let felt = visitor::comparison(&careless.visits, &crawl.visits);
        drop(careless);
        let headings = [
            "SITE",
            "ITS LIMIT",
            "CRAWLED",
            ">PAGES",
            ">OF THE LIMIT",
            ">REFUSED BY THE SITE",
            ">ERRORS AT THE SCRAPER",
        ];
        show(table(
            headings,
            direct.into_iter().zip(proxied).flat_map(<[_; 2]>::from),
        ));
        show(felt);
        show(
            "\nThe proxy was not told the limits. Its figures include its slow start, which weighs less in a longer crawl.\n",
        );
        if stays {
            tell(format!(
                "still crawling, for http://{admin}/ and its /metrics; Ctrl-C stops"
            ));
            std::future::pending::<()>().await;
        }
        Ok(())
    };
    tokio::select! {
        outcome = compare => outcome,
        () = stop.next() => Ok(()),
    }
}

impl Crawl {
    async fn start(proxy: Option<SocketAddr>) -> Result<Self, BoxError> {
        let sites: Vec<(DemoSite, Arc<Seen>)> = DemoSite::start_all()
            .await?
            .into_iter()
            .map(|site| (site, Arc::default()))
            .collect();
        let mut workers = JoinSet::new();
        let visits = Visits::default();
        for (site, seen) in &sites {
            if site.has_visitor {
                workers.spawn(visits.clone().make(site.address));
            }
            let host = format!("{}:{}", site.name, site.address.port());
            for worker in 0..WORKERS_PER_SITE {
                workers.spawn(work(
                    proxy.unwrap_or(site.address),
                    host.clone(),
                    worker,
                    seen.clone(),
                ));
            }
        }
        Ok(Self {
            sites,
            visits,
            _workers: workers,
        })
    }

    async fn measure(&self, way: &str) -> Vec<[String; 7]> {
        let began = Instant::now();
        for done in (PROGRESS_SECONDS..=SECONDS).step_by(PROGRESS_SECONDS as usize) {
            sleep_until(began + Duration::from_secs(done)).await;
            let pages: u64 = self
                .sites
                .iter()
                .map(|(_, seen)| seen.pages.load(Relaxed))
                .sum();
            let refusals: u64 = self.sites.iter().map(|(site, _)| site.counts().1).sum();
            tell(format!(
                "{way}, {done} of {SECONDS} s: {pages} pages, {refusals} refused"
            ));
        }
        let row = |(site, seen): &(DemoSite, Arc<Seen>)| {
            let pages = seen.pages.load(Relaxed);
            let (requests, refusals) = site.counts();
            [
                site.name.into(),
                site.description.into(),
                format!("{way}, {SECONDS} s"),
                pages.to_string(),
                format!(
                    "{:.0}%",
                    100.0 * pages as f64 / site.limit / began.elapsed().as_secs_f64()
                ),
                format!(
                    "{refusals} ({:.1}%)",
                    100.0 * refusals as f64 / requests.max(1) as f64
                ),
                seen.errors.load(Relaxed).to_string(),
            ]
        };
        self.sites.iter().map(row).collect()
    }
}

async fn work(
    address: SocketAddr,
    host: String,
    worker: u64,
    seen: Arc<Seen>,
) -> Result<(), BoxError> {
    let mut sender = connect(address).await?;
    for page in 0u64.. {
        let request = Request::get(format!("http://{host}/{worker}/{page}"))
            .header(header::HOST, &host)
            .body(Body::default())?;
        sender.ready().await?;
        let response = sender.send_request(request).await?;
        if response.status().is_success() {
            &seen.pages
        } else {
            &seen.errors
        }
        .fetch_add(1, Relaxed);
        response.collect().await?;
    }
    Ok(())
}
