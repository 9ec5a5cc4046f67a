//! Waits for the scraper. The console sends Ctrl-C to all its processes, so nothing is passed on.

use std::ffi::OsStr;
use std::io;
use std::process::{Child, Command};

use tokio::sync::watch;

use super::signals::Stop;

pub struct Supervisor(Stop);

impl Supervisor {
    pub fn new() -> io::Result<Self> {
        Stop::listen().map(Self)
    }

    pub async fn attend(
        mut self,
        mut child: Child,
        interrupted: watch::Sender<bool>,
    ) -> io::Result<i32> {
        let mut ended = tokio::task::spawn_blocking(move || child.wait());
        let status = loop {
            tokio::select! {
                           status = &mut ended => break status??,
                           () = self.0.next() => {
            interrupted.send_replace(true);
            }
                       }
        };
        // An event that nothing listens for ends the process, which has yet to sum up and save.
        std::mem::forget(self);
        Ok(status.code().unwrap_or(1))
    }
}

/// Finds the program as a shell does. By itself `Command` would miss `npm`, which is `npm.cmd`.
pub fn command(program: &OsStr) -> Command {
    match which::which(program) {
        Ok(path) => Command::new(path),
        Err(_) => Command::new(program),
    }
}

/// A console that holds up the summary is freed by any key, so nothing needs to change.
pub fn end_on_interrupt() -> io::Result<()> {
    Ok(())
}
