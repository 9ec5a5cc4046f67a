//! A scraper's use of the running daemon or a private one, from its start to its summary.

use std::io::{self, IsTerminal};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::Lists;
use super::progress::Progress;
use super::summary::{Run, Summary};
use super::tally::Tally;
use crate::admin::DaemonInfo;
use crate::cli::admin_client::AdminClient;
use crate::cli::environment::{self, Variables};
use crate::cli::{logging, tell};
use crate::daemon::Daemon;
use crate::history::RunId;
use crate::net::stream::BoxError;
use crate::settings::{Settings, Sources};

/// The daemon forgets an idle host after an hour, so a long run reads the totals this often.
const READ_TOTALS_EVERY: Duration = Duration::from_secs(600);
/// On a terminal they are read this often, or less if a large table would take over a twentieth of the time.
const PROGRESS_REST: Duration = Duration::from_secs(1);
const REST_PER_READING: u32 = 20;
/// A scraper that ends this soon after Ctrl-C is not waiting for the proxy.
const TIME_TO_EXIT: Duration = Duration::from_millis(300);
/// How long the daemon gets to see that the scraper's connections have closed, and a private one to drain.
const SETTLING_TIME: Duration = Duration::from_millis(100);
const DRAIN_TIME: Duration = Duration::from_secs(2);
const BYPASSED: &str = "warning: no request came through the proxy; if the scraper made any, it ignores the proxy variables or NO_PROXY exempts its hosts (see docs/clients.md)";
const UNANSWERED: &str =
    "requests came, and none was for a host: the scraper lacks the proxy's credentials, or does not trust its CA";
const CURE: &str = "set it for that daemon, or pass --config /dev/null for a private one";

pub struct Session {
    pub admin: AdminClient,
    /// Which daemon it uses, and why.
    pub whose: String,
    pub private: Option<Daemon>,
    pub variables: Variables,
    /// The daemon's count of requests at the start.
    pub since: u64,
    /// Whether the daemon is of a release that keeps only simple totals.
    is_older: bool,
    tally: Tally,
    began: Instant,
}

impl Session {
    pub async fn open(settings: Settings, sources: &Sources) -> Result<Self, BoxError> {
        let (state_dir, login) =
            (settings.state_dir.clone(), settings.access.users.clone().into_iter().min_by(|a, b| a.0.cmp(&b.0)));
        let mut admin = AdminClient::new(&settings);
        let has_daemon =
            sources.settings_file().is_none() && admin.json::<DaemonInfo>(Method::GET, "/api/info").await.is_ok();
        let is_running = has_daemon && !needs_own_daemon(&settings, sources);
        if has_daemon {
            check_pools(&admin, &settings, is_running).await?;
        }
        if is_running {
            warn_of_ignored_variables(sources);
        }
        let whose = match sources.settings_file() {
            _ if is_running => "the running daemon".into(),
            _ if has_daemon => "a private daemon, for these flags, which has none of the running one's settings".into(),
            Some(_) => "a private daemon".into(),
            None => format!("a private daemon, as none answers at {}", admin.address),
        };
        // Unhandled, a write past `ulimit -f` would end the process, where it should only fail.
        signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
        let private = if is_running { None } else { Some(start_private(settings, sources)?) };
        private.iter().for_each(|daemon| admin = AdminClient::new(&daemon.proxy.settings()));
        let info: DaemonInfo = admin.json(Method::GET, "/api/info").await?;
        let variables = environment::variables(&admin, &info, &state_dir, login.as_ref()).await?;
        let tally = Tally::starting_from(admin.json(Method::GET, "/api/hosts").await?);
        let is_older = admin.get(&format!("/api/lost/counts?since={}", info.requests)).await.is_err();
        Ok(Self { is_older, admin, whose, private, variables, since: info.requests, tally, began: Instant::now() })
    }

    pub fn status_page(&self) -> String {
        format!("http://{}/", self.admin.address)
    }

    async fn read(&mut self) -> Result<(), BoxError> {
        self.tally.update(self.admin.json(Method::GET, "/api/hosts").await?);
        if self.is_older {
            return Ok(());
        }
        self.tally.set_lost(self.admin.json(Method::GET, &format!("/api/lost/counts?since={}", self.since)).await?);
        Ok(())
    }

    /// Keeps the tally, and shows progress on a terminal.
    pub async fn follow(&mut self, mut interrupted: watch::Receiver<bool>) -> std::convert::Infallible {
        let mut progress = (io::stderr().is_terminal() && !self.is_older).then(Progress::default);
        let mut rest = PROGRESS_REST;
        loop {
            let wait = if progress.is_some() { rest } else { READ_TOTALS_EVERY };
            let is_interrupted = match timeout(wait, interrupted.changed()).await {
                Ok(Err(_)) => std::future::pending().await,
                changed => changed.is_ok(),
            };
            if is_interrupted {
                sleep(TIME_TO_EXIT).await;
            }
            let began = Instant::now();
            if let (Ok(()), Some(progress)) = (self.read().await, &mut progress) {
                // A terminal can be stopped with Ctrl-S, and a private daemon must not wait for it.
                let lines = progress.lines(&self.tally, self.began.elapsed(), is_interrupted);
                _ = tokio::task::spawn_blocking(|| lines.into_iter().for_each(tell)).await;
            }
            rest = (began.elapsed() * REST_PER_READING).clamp(PROGRESS_REST, READ_TOTALS_EVERY);
        }
    }

    /// `lists` is `None` where there are no flags to name files with.
    pub async fn sum_up(&mut self, lists: Option<&Lists>, was_interrupted: bool, has_succeeded: bool) -> String {
        let offers_report = lists.is_some_and(|lists| lists.report.is_none());
        let run = Run { seconds: self.began.elapsed().as_secs_f64(), was_interrupted, offers_report };
        sleep(SETTLING_TIME).await;
        let problem = self.read().await.err();
        let Summary { tables, mut notes } =
            if self.is_older { Summary::of_older_daemon(&self.tally) } else { Summary::of(&self.tally, run) };
        let info = self.admin.json::<DaemonInfo>(Method::GET, "/api/info").await;
        let any_came = info.is_ok_and(|info| info.requests != self.since);
        notes.extend(match problem {
            Some(error) => Some(format!("cannot sum the run up: {error}")),
            None if !any_came => Some(BYPASSED.into()),
            None => tables.is_empty().then(|| UNANSWERED.into()),
        });
        if let Some(lists) = lists {
            notes.extend(lists.write(&self.admin, self.since, has_succeeded && any_came).await);
        }
        notes.iter().fold(tables, |text, note| text + &format!("politeproxy: {note}\n"))
    }

    pub async fn close(self) {
        if let Some(daemon) = self.private {
            daemon.stop(sleep(DRAIN_TIME)).await;
        }
    }
}

/// These change what a daemon does for all its clients.
fn needs_own_daemon(settings: &Settings, sources: &Sources) -> bool {
    settings.offline
        || settings.warc.is_some()
        || sources.keywords.iter().any(|(key, _)| key != "state_dir")
        || sources.flags.iter().any(|(key, _)| key.starts_with("defaults."))
}

/// Refuses to send direct what was meant for a pool, whichever of the two daemons `is_used`.
async fn check_pools(running: &AdminClient, settings: &Settings, is_used: bool) -> Result<(), BoxError> {
    let pools: Vec<serde_json::Value> = running.json(Method::GET, "/api/pools?exits=0").await?;
    if is_used && settings.pools.iter().any(|wanted| pools.iter().all(|pool| pool["name"] != *wanted.name)) {
        return Err(format!("POLITEPROXY_UPSTREAM is set here, and the running daemon has no such pool; {CURE}").into());
    }
    if !is_used && !settings.offline && !pools.is_empty() && settings.pools.is_empty() {
        return Err("these flags or keywords need a private daemon, which would lack the running one's pools; \
                    pass its settings with --config, or --config /dev/null to go direct"
            .into());
    }
    Ok(())
}

fn warn_of_ignored_variables(sources: &Sources) {
    let ignored = sources.environment.iter().filter(|(name, _)| name.starts_with("POLITEPROXY_DEFAULTS__"));
    ignored.for_each(|(name, _)| tell(format!("{name} does not reach the running daemon; {CURE}")));
}

/// Starts a private daemon. It uses free ports unless flags name some, so that no other run comes to depend on it.
fn start_private(mut settings: Settings, sources: &Sources) -> Result<Daemon, BoxError> {
    for (key, address) in [("listen", &mut settings.listen), ("admin", &mut settings.admin)] {
        if !sources.flags.iter().any(|(flag, _)| *flag == key) || sources.settings_file().is_none() && key == "admin" {
            *address = (Ipv4Addr::LOCALHOST, 0).into();
        }
    }
    settings.access.allow_clients.retain(|_| !settings.listen.ip().is_loopback());
    (settings.tls.export_dir, settings.tls.is_private) = (None, true);
    settings.private_run = Some(RunId::random());
    logging::start(&settings.log)?;
    settings.warnings.iter().for_each(tell);
    Daemon::start(settings)
}
