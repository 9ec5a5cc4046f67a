//! `run`: a scraper, through the running daemon or a private one.

mod advice;
mod child;
mod lists;
mod progress;
mod summary;
mod tally;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::net::Ipv4Addr;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use child::is_ignored;
pub use lists::Lists;
use progress::Progress;
use summary::{Run, Summary};
use tally::Tally;

use super::admin_client::AdminClient;
use super::{environment, logging, tell};
use crate::admin::DaemonInfo;
use crate::daemon::Daemon;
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
/// The exit statuses that a shell gives for a command that it cannot run.
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;
const KILLED_BY_SIGNAL: i32 = 128;
const BYPASSED: &str = "warning: no request came through the proxy; if the scraper made any, it ignores the proxy variables or NO_PROXY exempts its hosts (see docs/clients.md)";
const UNANSWERED: &str =
    "requests came, and none was for a host: the scraper lacks the proxy's credentials, or does not trust its CA";
const CURE: &str = "set it for that daemon, or pass --config /dev/null for a private one";

pub async fn run(
    settings: Settings,
    sources: &Sources,
    command: &[OsString],
    lists: &Lists,
) -> Result<ExitCode, BoxError> {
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
    logging::flush();
    tell(format!("using {whose}; its status page is http://{}/", admin.address));
    if let Some(archive) = private.as_ref().and_then(|daemon| daemon.proxy.fetcher.archive.as_ref()) {
        tell(format!("recording what sites send in {}", archive.path.display()));
    }

    let before: DaemonInfo = admin.json(Method::GET, "/api/info").await?;
    lists.check(&admin, before.requests).await?;
    let variables = environment::variables(&admin, &before, &state_dir, login.as_ref()).await?;
    let tally = Tally::starting_from(admin.json(Method::GET, "/api/hosts").await?);
    let mut watcher = Watcher { admin: &admin, since: before.requests, tally, began: Instant::now() };
    let signals = child::catch_signals()?;
    let child = match Command::new(&command[0]).args(&command[1..]).envs(variables).spawn() {
        Ok(child) => child,
        Err(error) => {
            tell(format!("cannot run {}: {error}; give a program and its arguments after `--`", command[0].display()));
            return Ok(if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE }.into());
        }
    };
    let (interrupt, interrupted) = watch::channel(false);
    let status = tokio::select! {
        status = tokio::task::spawn_blocking(move || child::attend(child, signals, &interrupt)) => status??,
        never = watcher.follow(interrupted.clone()) => match never {},
    };
    let seconds = watcher.began.elapsed().as_secs_f64();
    let run = Run { seconds, was_interrupted: *interrupted.borrow(), has_report: lists.report.is_some() };
    sleep(SETTLING_TIME).await;
    let text = watcher.sum_up(run, lists, status.success()).await;
    if let Some(daemon) = private {
        daemon.stop(tokio::time::sleep(DRAIN_TIME)).await;
    }
    // Standard error may be unread. So the summary comes when nothing is left to do, and a signal can end its wait.
    for signal in [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|&signal| !is_ignored(signal)) {
        signal_hook::flag::register_conditional_default(signal, Arc::new(true.into()))?;
    }
    logging::flush();
    _ = write!(io::stderr(), "{text}");
    Ok((status.code().or(status.signal().map(|signal| KILLED_BY_SIGNAL + signal)).unwrap_or(1) as u8).into())
}

/// These change what a daemon does for all its clients.
fn needs_own_daemon(settings: &Settings, sources: &Sources) -> bool {
    settings.offline || settings.warc.is_some() || sources.flags.iter().any(|(key, _)| key.starts_with("defaults."))
}

/// Refuses to send direct what was meant for a pool, whichever of the two daemons `is_used`.
async fn check_pools(running: &AdminClient, settings: &Settings, is_used: bool) -> Result<(), BoxError> {
    let pools: Vec<serde_json::Value> = running.json(Method::GET, "/api/pools?exits=0").await?;
    if is_used && settings.pools.iter().any(|wanted| pools.iter().all(|pool| pool["name"] != *wanted.name)) {
        return Err(format!("POLITEPROXY_UPSTREAM is set here, and the running daemon has no such pool; {CURE}").into());
    }
    if !is_used && !settings.offline && !pools.is_empty() && settings.pools.is_empty() {
        return Err("--cache, --observe and --warc need a private daemon, which would lack the running one's pools; \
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
    logging::start(&settings.log)?;
    settings.warnings.iter().for_each(tell);
    Daemon::start(settings)
}

/// Reads what the daemon has done since the scraper started.
struct Watcher<'a> {
    admin: &'a AdminClient,
    /// The daemon's count of requests at the start.
    since: u64,
    tally: Tally,
    began: Instant,
}

impl Watcher<'_> {
    async fn read(&mut self) -> Result<(), BoxError> {
        self.tally.update(self.admin.json(Method::GET, "/api/hosts").await?);
        self.tally.set_lost(self.admin.json(Method::GET, &format!("/api/lost/counts?since={}", self.since)).await?);
        Ok(())
    }

    async fn follow(&mut self, mut interrupted: watch::Receiver<bool>) -> std::convert::Infallible {
        let mut progress = io::stderr().is_terminal().then(Progress::default);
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

    async fn sum_up(mut self, run: Run, lists: &Lists, has_succeeded: bool) -> String {
        let problem = self.read().await.err();
        let Summary { tables, mut notes } = Summary::of(&self.tally, run);
        let info = self.admin.json::<DaemonInfo>(Method::GET, "/api/info").await;
        let any_came = info.is_ok_and(|info| info.requests != self.since);
        notes.extend(match problem {
            Some(error) => Some(format!("cannot sum the run up: {error}")),
            None if !any_came => Some(BYPASSED.into()),
            None => tables.is_empty().then(|| UNANSWERED.into()),
        });
        notes.extend(lists.write(self.admin, self.since, has_succeeded && any_came).await);
        notes.iter().fold(tables, |text, note| text + &format!("politeproxy: {note}\n"))
    }
}
