//! `run`: a scraper, through the running daemon or a private one.

mod advice;
mod api;
mod attach;
mod bypass;
mod child;
mod choice;
mod connections;
mod footprint;
mod lists;
mod progress;
mod relay;
mod session;
mod summary;
mod tally;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::Arc;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tokio::sync::watch;

pub use attach::{attach, read_keywords};
use child::is_ignored;
pub use lists::Lists;
use session::{RunEnd, Session};

use super::logging;
use super::output::tell;
use crate::net::stream::BoxError;
use crate::settings::{Settings, Sources};

/// The exit statuses that a shell gives for a command that it cannot run.
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;
const KILLED_BY_SIGNAL: i32 = 128;

pub async fn run(
    settings: Settings,
    sources: &Sources,
    command: &[OsString],
    lists: &Lists,
) -> Result<ExitCode, BoxError> {
    let program = Path::new(&command[0])
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    let mut session = Session::open(settings, sources, &program).await?;
    logging::flush();
    tell(format!(
        "using {}; its status page is {}",
        session.whose,
        session.status_page()
    ));
    for warning in session.notes.iter() {
        tell(warning);
    }
    if let Some(archive) = session
        .private
        .as_ref()
        .and_then(|daemon| daemon.proxy.fetcher.archive.as_ref())
    {
        tell(format!(
            "recording what sites send in {}",
            archive.path.display()
        ));
    }
    lists.check(&session.api).await?;
    let signals = child::catch_signals()?;
    let child = match Command::new(&command[0])
        .args(&command[1..])
        .envs(session.variables.clone())
        .spawn()
    {
        Ok(child) => child,
        Err(error) => {
            tell(format!(
                "cannot run {}: {error}; give a program and its arguments after `--`",
                command[0].display()
            ));
            return Ok(if error.kind() == io::ErrorKind::NotFound {
                NOT_FOUND
            } else {
                CANNOT_EXECUTE
            }
            .into());
        }
    };
    session.watch(child.id() as i32, false);
    let (interrupt, interrupted) = watch::channel(false);
    let status = tokio::select! {
        status = tokio::task::spawn_blocking(move || child::attend(child, signals, &interrupt)) => status??,
        never = session.follow(interrupted.clone()) => match never {},
    };
    let was_interrupted = *interrupted.borrow();
    let end = RunEnd {
        was_interrupted,
        has_succeeded: status.success(),
        has_parked_requests: false,
    };
    let text = session.sum_up(Some(lists), end).await;
    session.close().await;
    // Standard error may be unread. So the summary comes when nothing is left to do, and a signal
    // can end its wait.
    for signal in [SIGHUP, SIGINT, SIGTERM]
        .into_iter()
        .filter(|&signal| !is_ignored(signal))
    {
        signal_hook::flag::register_conditional_default(signal, Arc::new(true.into()))?;
    }
    logging::flush();
    _ = write!(io::stderr(), "{text}");
    Ok((status
        .code()
        .or(status.signal().map(|signal| KILLED_BY_SIGNAL + signal))
        .unwrap_or(1) as u8)
        .into())
}
