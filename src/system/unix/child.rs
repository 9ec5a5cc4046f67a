//! Waits for the scraper, and passes signals on to it. One that is sent to the whole process group
//! looks like any other, so the scraper gets it twice.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, LazyLock};

use rustix::process::{Pid, Signal, getpgrp, getsid, kill_process};
use rustix::termios::tcgetpgrp;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use tokio::sync::watch;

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
        SignalsInfo::new(HEEDED.iter().chain(&[SIGCHLD])).map(Self)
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
                let sender =
                    Sender::of(origin.process.and_then(|sender| Pid::from_raw(sender.pid)));
                let is_from_terminal = matches!(origin.signal, SIGINT | SIGQUIT)
                    && sender.is_terminal(Kernel::THIS, is_in_foreground());
                let is_passed_on = origin.signal != SIGCHLD && !is_from_terminal;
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

/// From now on, a signal that asks this process to stop ends it at once.
pub fn end_on_interrupt() -> io::Result<()> {
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        if HEEDED.contains(&signal) {
            signal_hook::flag::register_conditional_default(signal, Arc::new(true.into()))?;
        }
    }
    Ok(())
}

/// Whom a kernel names as the sender of a terminal's signal.
#[derive(Clone, Copy, PartialEq)]
enum Kernel {
    /// Nobody.
    Linux,
    /// The process that passed the key on, such as the terminal's window, tmux or sshd.
    Xnu,
}

impl Kernel {
    const THIS: Self = if cfg!(target_os = "macos") {
        Self::Xnu
    } else {
        Self::Linux
    };
}

#[derive(Clone, Copy)]
enum Sender {
    Unnamed,
    /// Such as `timeout`, or a script that started this command.
    InSession,
    Outside,
}

impl Sender {
    fn of(pid: Option<Pid>) -> Self {
        match pid.map(|pid| getsid(Some(pid))) {
            None => Self::Unnamed,
            Some(Ok(session)) if Ok(session) != getsid(None) => Self::Outside,
            // One that has ended already is no terminal.
            Some(_) => Self::InSession,
        }
    }

    fn is_terminal(self, kernel: Kernel, is_in_foreground: bool) -> bool {
        match self {
            Self::Unnamed => true,
            Self::InSession => false,
            Self::Outside => kernel == Kernel::Xnu && is_in_foreground,
        }
    }
}

/// A terminal signals only the job that is in its foreground.
fn is_in_foreground() -> bool {
    File::open("/dev/tty").is_ok_and(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ctrl_c_is_told_from_kill_on_each_kernel() {
        for (sender, kernel, is_in_foreground, is_terminal) in [
            (Sender::Unnamed, Kernel::Linux, true, true),
            (Sender::Outside, Kernel::Linux, true, false),
            (Sender::Outside, Kernel::Xnu, true, true),
            (Sender::Outside, Kernel::Xnu, false, false),
            (Sender::InSession, Kernel::Xnu, true, false),
        ] {
            assert_eq!(sender.is_terminal(kernel, is_in_foreground), is_terminal);
        }
    }
}
