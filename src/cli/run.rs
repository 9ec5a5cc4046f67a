//! `run`: a scraper, through the running daemon or a private one.

use std::ffi::OsString;
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;

use super::admin_client::AdminClient;
use super::summary::Summary;
use super::{environment, logging, tell};
use crate::admin::{DaemonInfo, FailedUrls};
use crate::daemon::Daemon;
use crate::net::stream::BoxError;
use crate::settings::{Settings, Sources};

/// The daemon forgets an idle host after an hour, so a long run reads the totals this often.
const READ_TOTALS_EVERY: Duration = Duration::from_secs(600);
/// How long the daemon gets to see that the scraper's connections have closed, and a private one to drain.
const SETTLING_TIME: Duration = Duration::from_millis(100);
const DRAIN_TIME: Duration = Duration::from_secs(2);
/// The exit statuses that a shell gives for a command that it cannot run.
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;
const KILLED_BY_SIGNAL: i32 = 128;
const CURE: &str = "set it for that daemon, or pass --config /dev/null for a private one";

pub async fn run(
    settings: Settings,
    sources: &Sources,
    command: &[OsString],
    failed_urls: Option<PathBuf>,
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
    if let Some(path) = &failed_urls {
        // Check access to the list and to the file now, so that neither fails after the crawl.
        admin.get(&format!("/api/failed?since={}", before.requests)).await?;
        super::failed_urls::check(path)?;
    }
    let variables = environment::variables(&admin, &before, &state_dir, login.as_ref()).await?;
    let mut summary = Summary::starting_from(admin.json(Method::GET, "/api/hosts").await?);
    let passed_on = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
    let signals = SignalsInfo::new(passed_on.into_iter().filter(|&signal| !is_ignored(signal)).chain([SIGCHLD]))?;
    let child = match Command::new(&command[0]).args(&command[1..]).envs(variables).spawn() {
        Ok(child) => child,
        Err(error) => {
            tell(format!("cannot run {}: {error}; give a program and its arguments after `--`", command[0].display()));
            return Ok(if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE }.into());
        }
    };
    let mut ending = tokio::task::spawn_blocking(move || attend(child, signals));
    let status = loop {
        match tokio::time::timeout(READ_TOTALS_EVERY, &mut ending).await {
            Ok(status) => break status??,
            Err(_) => summary.update(admin.json(Method::GET, "/api/hosts").await.unwrap_or_default()),
        }
    };
    tokio::time::sleep(SETTLING_TIME).await;
    let mut text = String::new();
    if let Err(error) = report(&admin, &before, summary, failed_urls.as_deref(), status.success(), &mut text).await {
        text += &format!("politeproxy: cannot sum the run up: {error}\n");
    }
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
    settings.offline || settings.warc.is_some() || sources.flags.iter().any(|(key, _)| *key == "defaults.cache")
}

/// Refuses to send direct what was meant for a pool, whichever of the two daemons `is_used`.
async fn check_pools(running: &AdminClient, settings: &Settings, is_used: bool) -> Result<(), BoxError> {
    let pools: Vec<serde_json::Value> = running.json(Method::GET, "/api/pools?exits=0").await?;
    if is_used && settings.pools.iter().any(|wanted| pools.iter().all(|pool| pool["name"] != *wanted.name)) {
        return Err(format!("POLITEPROXY_UPSTREAM is set here, and the running daemon has no such pool; {CURE}").into());
    }
    if !is_used && !settings.offline && !pools.is_empty() && settings.pools.is_empty() {
        return Err("--cache and --warc need a private daemon, which would lack the running one's pools; \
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

/// `nohup` and shells ignore some signals for their jobs, and handling one would undo that for the scraper. Only Linux
/// reports which are ignored.
fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}

/// Passes signals on until the scraper ends.
fn attend(mut child: Child, mut signals: SignalsInfo<WithOrigin>) -> io::Result<ExitStatus> {
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        for origin in signals.wait() {
            // The terminal's Ctrl-C has reached the scraper already, and a second makes Scrapy drop everything.
            let is_from_terminal = origin.process.is_none() && matches!(origin.signal, SIGINT | SIGQUIT);
            let is_passed_on = origin.signal != SIGCHLD && !is_from_terminal;
            if is_passed_on && let Some(signal) = Signal::from_named_raw(origin.signal) {
                _ = kill_process(Pid::from_child(&child), signal);
            }
        }
    }
}

async fn report(
    admin: &AdminClient,
    before: &DaemonInfo,
    mut summary: Summary,
    failed_urls: Option<&Path>,
    has_succeeded: bool,
    text: &mut String,
) -> Result<(), BoxError> {
    summary.update(admin.json(Method::GET, "/api/hosts").await?);
    let table = summary.text();
    *text += &table;
    let mut tell = |message: &str| *text += &format!("politeproxy: {message}\n");
    if let (cached @ 1.., all) = summary.cached_share() {
        tell(&format!("pages from the cache: {cached} of {all}"));
    }
    let any_came = admin.json::<DaemonInfo>(Method::GET, "/api/info").await?.requests != before.requests;
    if !any_came {
        tell(
            "warning: no request came through the proxy; if the scraper made any, it ignores the proxy variables or NO_PROXY exempts its hosts (see docs/clients.md)",
        );
    }
    if any_came && table.is_empty() {
        tell(
            "requests came, and none was answered for a host: the scraper gave up waiting, lacks the proxy's credentials, or does not trust its CA",
        );
    }
    let Some(path) = failed_urls else { return Ok(()) };
    let FailedUrls { urls, is_complete } =
        admin.json(Method::GET, &format!("/api/failed?since={}", before.requests)).await?;
    let count = super::failed_urls::save(path, &urls, has_succeeded && any_came)?;
    let caveat = if is_complete { "" } else { "; earlier ones were too many to keep" };
    tell(&format!("failed URLs in {}: {count}{caveat}", path.display()));
    Ok(())
}
