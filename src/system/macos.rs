//! What macOS does not share with Linux.

use std::fs::File;

use rustix::process::{Pid, getpgrp, getsid};
use rustix::termios::tcgetpgrp;
use signal_hook::low_level::siginfo::Origin;

use super::ProxySettings;

pub fn proxy_settings() -> Option<ProxySettings> {
    let found = proxy_cfg::get_proxy_config().ok()??;
    let servers = found.proxies.iter();
    let simple_names = found.exclude_simple.then(|| "<local>".into());
    Some(ProxySettings {
        servers: servers
            .map(|(scheme, address)| format!("{scheme}={address}"))
            .collect(),
        exceptions: found.whitelist.into_iter().chain(simple_names).collect(),
    })
}

/// macOS names the process that passed the key on, such as the terminal's window, tmux or sshd.
/// That is outside this session, unlike `timeout` or a script that started this command.
pub fn is_from_terminal(signal: &Origin) -> bool {
    let Some(sender) = signal.process.and_then(|sender| Pid::from_raw(sender.pid)) else {
        return true;
    };
    // One that has ended already is no terminal.
    let is_outside = getsid(Some(sender)).is_ok_and(|session| Ok(session) != getsid(None));
    is_outside && is_in_foreground()
}

/// A terminal signals only the job that is in its foreground.
fn is_in_foreground() -> bool {
    File::open("/dev/tty").is_ok_and(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()))
}
