//! A scraper's use of the running daemon or a private one, from its start to its summary.

use std::io::{self, IsTerminal};
use std::net::Ipv4Addr;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::Lists;
use super::api::RunApi;
use super::bypass::{Allowed, Lookout, Watch};
use super::choice::{self, Choice};
use super::lists::ScraperEnd;
use super::progress::Progress;
use super::relay::Relay;
use super::summary::Summary;
use super::tally::{RunFacts, Tally};
use crate::cli::admin_client::AdminClient;
use crate::cli::environment::{self, Entrance, ScraperSettings, Variables};
use crate::cli::logging;
use crate::cli::output::tell;
use crate::cli::running::Running;
use crate::cli::surroundings::Surroundings;
use crate::daemon::Daemon;
use crate::history::RunId;
use crate::net::stream::BoxError;
use crate::settings::{NoProxy, Settings, Sources};
use crate::system::signals;

/// The totals are read this often, or less if a large table would take over a twentieth of the time
/// on a terminal, or a hundredth elsewhere. The daemon forgets an idle host after an hour.
const LEAST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(600);
const REST_PER_READING: u32 = 100;
const REST_PER_READING_ON_A_TERMINAL: u32 = 20;
/// A scraper that ends this soon after Ctrl-C is not waiting for the proxy.
const TIME_TO_EXIT: Duration = Duration::from_millis(300);
/// How long the daemon gets to see that the scraper's connections have closed, and a private one to
/// drain.
const SETTLING_TIME: Duration = Duration::from_millis(100);
const DRAIN_TIME: Duration = Duration::from_secs(2);
const BYPASSED: &str = "warning: no request came through the proxy; if the scraper made any for a site, its client reads no proxy from the environment, or its hosts are exempt (see `politeproxy docs clients`)";
const UNANSWERED: &str = "requests came, and none was for a host that is crawled; if the proxy has `access.users`, the scraper's client may send no credentials";
const PASTE: &str = "to keep the next crawl out of the trap, add this to the settings file, or save it as deny.toml and pass --config deny.toml";

pub struct Session {
    pub api: RunApi,
    /// Which daemon it uses, and why.
    pub whose: String,
    /// What the user may not expect of its route and its trust.
    pub notes: Vec<String>,
    pub private: Option<Daemon>,
    relay: Option<Relay>,
    pub variables: Variables,
    /// It becomes the watch once the scraper has started.
    lookout: Option<(Lookout, Allowed)>,
    watch: Option<Watch>,
    distrusted: Option<String>,
    requests: u64,
    tally: Tally,
    began: Instant,
}

/// How the scraper ended.
pub struct RunEnd {
    pub was_interrupted: bool,
    pub has_succeeded: bool,
    /// Whether it still kept refused requests to send again, as the Scrapy add-on does.
    pub has_parked_requests: bool,
}

impl Session {
    /// `program` is the scraper's name.
    pub async fn open(
        mut settings: Settings,
        sources: &Sources,
        program: &str,
    ) -> Result<Self, BoxError> {
        signals::survive_file_size_limit()?;
        let id = RunId::random();
        let for_scraper = ScraperSettings::of(&settings);
        let crawled = settings.crawled.clone();
        let around = Surroundings::look(&settings, sources, program).await?;
        let mut notes = Vec::new();
        let mut private = None;
        let mut relay = None;
        let (daemon, whose) = match choice::choose(&settings, sources, &around).await? {
            Choice::Shared(daemon) => {
                relay = Some(
                    Relay::open(&daemon, around.way_to(&daemon), id, around.login.as_ref()).await?,
                );
                (*daemon, "the running daemon".into())
            }
            Choice::Private { reason } => {
                around.apply_to(&mut settings, sources);
                notes = around.notes(&settings);
                let started = private.insert(start_private(settings, sources, id)?);
                let daemon = Running::read(&AdminClient::new(&started.proxy.settings())).await?;
                (daemon, format!("a private daemon{reason}"))
            }
        };
        let address = relay
            .as_ref()
            .map_or(daemon.proxy_address(), |relay| relay.address);
        let lookout = Lookout::open()?;
        let entrance = Entrance {
            address,
            login: around.login.as_ref(),
            watch_port: Some(lookout.port()?),
        };
        let allowed = Allowed {
            ours: vec![address, daemon.proxy_address(), daemon.admin.address],
            crawled,
            no_proxy: NoProxy::read(&sources.environment),
        };
        Ok(Self {
            variables: environment::variables(&daemon, &entrance, &for_scraper, sources)?,
            api: RunApi {
                admin: daemon.admin,
                id,
            },
            whose,
            notes,
            private,
            relay,
            lookout: Some((lookout, allowed)),
            watch: None,
            distrusted: None,
            requests: 0,
            tally: Tally::default(),
            began: Instant::now(),
        })
    }

    pub fn status_page(&self) -> String {
        format!("http://{}/", self.api.admin.address)
    }

    /// Watches for connections that go round the proxy.
    pub fn watch(&mut self, scraper: i32, ran_before: bool) {
        if let Some((lookout, allowed)) = self.lookout.take() {
            self.watch = lookout.watch(scraper, ran_before, allowed).ok();
        }
    }

    /// The summary's line, if the scraper went round the proxy.
    async fn end_watch(&mut self) -> Option<String> {
        let watch = self.watch.take()?;
        let finished = timeout(DRAIN_TIME, spawn_blocking(|| watch.finish())).await;
        finished.ok()?.ok()?
    }

    async fn read(&mut self) -> Result<(), BoxError> {
        let report = self.api.report().await?;
        self.requests = self.requests.max(report.requests);
        self.distrusted = report.distrusted;
        self.tally.update(report.hosts);
        self.tally.set_lost(report.lost);
        Ok(())
    }

    /// Keeps the tally, and shows progress on a terminal.
    pub async fn follow(
        &mut self,
        mut interrupted: watch::Receiver<bool>,
    ) -> std::convert::Infallible {
        let mut progress = io::stderr().is_terminal().then(Progress::default);
        let rest_per_reading = match progress {
            Some(_) => REST_PER_READING_ON_A_TERMINAL,
            None => REST_PER_READING,
        };
        let mut rest = LEAST_REST;
        let mut has_told_of_distrust = false;
        loop {
            let is_interrupted = match timeout(rest, interrupted.changed()).await {
                Ok(Err(_)) => std::future::pending().await,
                changed => changed.is_ok(),
            };
            if is_interrupted {
                sleep(TIME_TO_EXIT).await;
            }
            let began = Instant::now();
            let is_read = self.read().await.is_ok();
            rest = (began.elapsed() * rest_per_reading).clamp(LEAST_REST, LONGEST_REST);
            let mut lines = Vec::from_iter(self.distrust().filter(|_| !has_told_of_distrust));
            has_told_of_distrust |= !lines.is_empty();
            if let Some(progress) = progress.as_mut().filter(|_| is_read) {
                lines.extend(progress.lines(&self.tally, self.began.elapsed(), is_interrupted));
            }
            if !lines.is_empty() {
                // A terminal can be stopped with Ctrl-S, and a private daemon must not wait for it.
                _ = spawn_blocking(|| lines.into_iter().for_each(tell)).await;
            }
        }
    }

    fn distrust(&self) -> Option<String> {
        let host = self.distrusted.as_ref()?;
        Some(format!(
            "warning: the scraper rejected the proxy's certificate for {host}, so its client has roots of its own; \
             add the CA at {}ca.pem to those, or set https = \"tunnel\" for that host, whose 429s then cannot be seen",
            self.status_page()
        ))
    }

    /// `lists` is `None` where there are no flags to name files with.
    pub async fn sum_up(&mut self, lists: Option<&Lists>, end: RunEnd) -> String {
        let RunEnd {
            was_interrupted,
            has_succeeded,
            has_parked_requests,
        } = end;
        let offers_report = lists.is_some_and(|lists| lists.report.is_none());
        let run = RunFacts {
            seconds: self.began.elapsed().as_secs_f64(),
            was_interrupted,
            has_parked_requests,
            offers_report,
        };
        sleep(SETTLING_TIME).await;
        let problem = self.read().await.err();
        let Summary {
            tables,
            mut notes,
            rules,
        } = Summary::of(&self.tally, run);
        let trouble = self.relay.as_ref().and_then(Relay::trouble);
        let bypass = self.end_watch().await;
        let distrust = self.distrust();
        let verdict = match problem {
            Some(error) => Some(format!("cannot sum the run up: {error}")),
            None if trouble.is_some() => trouble,
            None if !notes.is_empty() || distrust.is_some() => None,
            None if self.requests == 0 => Some(BYPASSED.into()),
            None => Some(UNANSWERED.into()),
        };
        notes.extend(verdict.into_iter().chain(bypass).chain(distrust));
        if let Some(lists) = lists {
            let end = match (has_succeeded, was_interrupted) {
                (true, false) => ScraperEnd::Finished,
                (true, true) => ScraperEnd::Stopped,
                (false, _) => ScraperEnd::Failed,
            };
            notes.extend(lists.write(&self.api, end).await);
        }
        notes.extend((!rules.is_empty()).then(|| PASTE.into()));
        let lines = notes.iter().map(|note| format!("politeproxy: {note}\n"));
        tables + &lines.collect::<String>() + &rules
    }

    pub async fn close(self) {
        if let Some(daemon) = self.private {
            daemon.stop(sleep(DRAIN_TIME)).await;
        }
    }
}

/// Starts a private daemon. It uses free ports unless flags name some, so that no other run comes
/// to depend on it.
fn start_private(
    mut settings: Settings,
    sources: &Sources,
    run: RunId,
) -> Result<Daemon, BoxError> {
    for (key, address) in [
        ("listen", &mut settings.listen),
        ("admin", &mut settings.admin),
    ] {
        if !sources.has_flag_for(key) || sources.settings_file().is_none() && key == "admin" {
            *address = (Ipv4Addr::LOCALHOST, 0).into();
        }
    }
    settings.make_private(run);
    logging::start(&settings.log)?;
    for warning in settings.warnings.iter() {
        tell(warning);
    }
    Daemon::start(settings)
}
