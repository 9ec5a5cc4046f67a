//! Waits for the scraper, and passes signals on to it.

use std::io;
use std::process::{Child, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use tokio::sync::watch;

/// Call before the scraper starts, so that no signal is missed.
pub fn catch_signals() -> io::Result<SignalsInfo<WithOrigin>> {
    let passed_on = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
    SignalsInfo::new(
        passed_on
            .into_iter()
            .filter(|&signal| !is_ignored(signal))
            .chain([SIGCHLD]),
    )
}

/// `nohup` and shells ignore some signals for their jobs, and handling one would undo that for the
/// scraper. Only Linux reports which are ignored.
pub fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}

/// Passes signals on until the scraper ends. Each that asks it to stop is told to `interrupted`.
pub fn attend(
    mut child: Child,
    mut signals: SignalsInfo<WithOrigin>,
    interrupted: &watch::Sender<bool>,
) -> io::Result<ExitStatus> {
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        for origin in signals.wait() {
            if matches!(origin.signal, SIGHUP | SIGINT | SIGQUIT | SIGTERM) {
                interrupted.send_replace(true);
            }
            // The terminal's Ctrl-C has reached the scraper already, and a second makes Scrapy drop
            // everything.
            let is_from_terminal =
                origin.process.is_none() && matches!(origin.signal, SIGINT | SIGQUIT);
            let is_passed_on = origin.signal != SIGCHLD && !is_from_terminal;
            if is_passed_on && let Some(signal) = Signal::from_named_raw(origin.signal) {
                _ = kill_process(Pid::from_child(&child), signal);
            }
        }
    }
}
