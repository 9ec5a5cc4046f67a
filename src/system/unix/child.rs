//! Waits for the scraper, and passes signals on to it. One that is sent to the whole process group
//! looks like any other, so the scraper gets it twice.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, LazyLock};

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use tokio::sync::watch;

#[cfg(target_os = "macos")]
use crate::system::macos::is_from_terminal;

const PASSED_ON: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
/// A shell adds this to the number of the signal that killed a command.
const KILLED_BY_SIGNAL: i32 = 128;

/// `nohup` and shells ignore some signals for their jobs, and handling one would undo that for the
/// scraper. A shell that inherits such a signal cannot trap it, so one is asked to try. With no
/// shell, none is taken to be ignored.
static HEEDED: LazyLock<Vec<i32>> = LazyLock::new(|| {
    let script =
        PASSED_ON.map(|signal| format!("trap 'echo {signal}' {signal}; kill -{signal} $$;"));
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &(script.concat() + ":")]).env_clear();
    match shell.output() {
        Ok(output) if output.status.success() => String::from_utf8_lossy(&output.stdout)
            .lines()
            .filter_map(|line| line.parse().ok())
            .collect(),
        _ => PASSED_ON.into(),
    }
});

pub struct Supervisor(SignalsInfo<WithOrigin>);

impl Supervisor {
    /// Call before the scraper starts, so that no signal is missed.
    pub fn new() -> io::Result<Self> {
        // This comes first: while it is ignored, no child can be waited for, not even that shell.
        let signals = SignalsInfo::new([SIGCHLD])?;
        for &signal in HEEDED.iter() {
            signals.add_signal(signal)?;
        }
        Ok(Self(signals))
    }

    /// Passes signals on until the scraper ends, and gives its status as a shell would. Each signal
    /// that asks it to stop is told to `interrupted`.
    pub async fn attend(self, child: Child, interrupted: watch::Sender<bool>) -> io::Result<i32> {
        let status = tokio::task::spawn_blocking(move || self.relay(child, &interrupted)).await??;
        let killed = status.signal().map(|signal| KILLED_BY_SIGNAL + signal);
        Ok(status.code().or(killed).unwrap_or(1))
    }

    fn relay(
        mut self,
        mut child: Child,
        interrupted: &watch::Sender<bool>,
    ) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            for origin in self.0.wait() {
                if matches!(origin.signal, SIGHUP | SIGINT | SIGQUIT | SIGTERM) {
                    interrupted.send_replace(true);
                }
                // The terminal's Ctrl-C has reached the scraper already, and a second makes Scrapy
                // drop everything.
                let was_typed =
                    matches!(origin.signal, SIGINT | SIGQUIT) && is_from_terminal(&origin);
                let is_passed_on = origin.signal != SIGCHLD && !was_typed;
                if is_passed_on && let Some(signal) = Signal::from_named_raw(origin.signal) {
                    _ = kill_process(Pid::from_child(&child), signal);
                }
            }
        }
    }
}

pub fn command(program: &OsStr) -> Command {
    Command::new(program)
}

/// From now on, a signal that asks this process to stop ends it at once. It exits, because a
/// container's first process cannot kill itself with a signal.
pub fn end_on_interrupt() -> io::Result<()> {
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        if HEEDED.contains(&signal) {
            let status = KILLED_BY_SIGNAL + signal;
            signal_hook::flag::register_conditional_shutdown(
                signal,
                status,
                Arc::new(true.into()),
            )?;
        }
    }
    Ok(())
}

/// The kernel names no sender for a terminal's signal. A sender outside this PID namespace is
/// named, as process 0.
#[cfg(not(target_os = "macos"))]
fn is_from_terminal(signal: &signal_hook::low_level::siginfo::Origin) -> bool {
    signal.process.is_none()
}
