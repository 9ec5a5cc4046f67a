//! The way to a site: all that makes two connections differ, and so the key under which they are reused.

use std::sync::Arc;

use crate::settings::ExitAddress;
use crate::target::{Host, Origin, Scheme};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    pub origin: Origin,
    /// The name that the client asked for in TLS, where it dialled another.
    pub server_name: Option<Host>,
    pub exit: Option<Arc<ExitAddress>>,
    /// Exits do not forward upgrades, so even a plain one needs a tunnel.
    pub is_upgrade: bool,
}

impl Route {
    /// The exit that reads this route's requests and forwards them, rather than carrying a tunnel.
    pub fn forwarding_exit(&self) -> Option<&ExitAddress> {
        self.exit.as_deref().filter(|_| self.origin.scheme == Scheme::Http && !self.is_upgrade)
    }
}
