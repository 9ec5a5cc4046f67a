//! `run`: a scraper, through the running daemon or a private one.

mod advice;
mod api;
mod attach;
mod bypass;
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
use std::path::Path;

use tokio::sync::watch;

pub use attach::{attach, read_keywords};
pub use lists::Lists;
use session::{RunEnd, Session};

use super::logging;
use super::output::tell;
use crate::net::stream::BoxError;
use crate::settings::{Settings, Sources};
use crate::system;
use crate::system::child::{self, Supervisor};

/// The exit statuses that a shell gives for a command that it cannot run.
const CANNOT_EXECUTE: i32 = 126;
const NOT_FOUND: i32 = 127;

/// Gives the scraper's exit status.
pub async fn run(
    settings: Settings,
    sources: &Sources,
    command: &[OsString],
    lists: &Lists,
) -> Result<i32, BoxError> {
    let program = system::program_name(Path::new(&command[0]));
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
    let supervisor = Supervisor::new()?;
    let child = match child::command(&command[0])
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
            });
        }
    };
    session.watch(child.id() as i32, false);
    let (interrupt, interrupted) = watch::channel(false);
    let status = tokio::select! {
        status = supervisor.attend(child, interrupt) => status?,
        never = session.follow(interrupted.clone()) => match never {},
    };
    let was_interrupted = *interrupted.borrow();
    let end = RunEnd {
        was_interrupted,
        has_succeeded: status == 0,
        has_parked_requests: false,
    };
    let text = session.sum_up(Some(lists), end).await;
    session.close().await;
    // Standard error may be unread. So the summary comes when nothing is left to do, and a signal
    // can end its wait.
    child::end_on_interrupt()?;
    logging::flush();
    _ = write!(io::stderr(), "{text}");
    Ok(status)
}
