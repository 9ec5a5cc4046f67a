//! Decides whether the proxy may choose a tunnel by itself.
//!
//! A tunnel hides its requests' paths and headers, and one request says nothing of the next. So it
//! is chosen only if no request inside it could pass a `quota` or a `deny`, or could have left by
//! another pool or with our client certificate. A session only chooses among one pool's exits, so
//! for that the request that calls for the tunnel decides.

use super::Proxy;
use super::caller::Caller;
use crate::error::TunnelCause;
use crate::net::origin::Origin;
use crate::settings::{INHERITED_PREFIX, Mode, Policy, Settings};

/// Each text completes the sentence "It is not tunnelled automatically, because ...".
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("`auto_tunnel` is false")]
    TurnedOff,
    #[error("a tunnel cannot carry `client_cert`")]
    ClientCert,
    #[error("a tunnel would hide its requests from `quota`")]
    Quota,
    #[error("a tunnel would hide its paths from `deny`")]
    DeniedPath,
    #[error("a tunnel would hide a path for which a rule names another pool")]
    PathRule,
    #[error("a tunnel would hide a Politeproxy-Pool header")]
    PoolHeader,
    #[error("a tunnel would hide a Politeproxy-Session header")]
    SessionHeader,
}

impl Obstacle {
    /// `caller` is what the CONNECT alone says. `may_name_sessions` is false for a client whose
    /// request has named none, since any exit of the pool will then do.
    pub fn find(
        proxy: &Proxy,
        settings: &Settings,
        origin: &Origin,
        caller: &Caller,
        may_name_sessions: bool,
    ) -> Option<Self> {
        if let Some(obstacle) = Self::in_rules(settings, origin, caller) {
            return Some(obstacle);
        }
        let policy = settings.rules.policy(origin);
        let pool = caller.pool.as_ref().unwrap_or(&policy.pool);
        if settings
            .pools
            .iter()
            .any(|other| other.name != *pool && may_be_chosen_by_header(&other.name))
        {
            return Some(Self::PoolHeader);
        }
        if may_name_sessions && routes_by_session(proxy, pool) {
            return Some(Self::SessionHeader);
        }
        None
    }

    /// Those that hold even for a client that sends none of our headers.
    pub fn in_rules(settings: &Settings, origin: &Origin, caller: &Caller) -> Option<Self> {
        let policy = settings.rules.policy(origin);
        let paths = settings.rules.path_policies(origin);
        let pool = caller.pool.as_ref().unwrap_or(&policy.pool);
        if !policy.auto_tunnel {
            return Some(Self::TurnedOff);
        }
        if policy.client_cert.is_some() || paths.iter().any(|path| path.client_cert.is_some()) {
            return Some(Self::ClientCert);
        }
        let is_counted =
            |policy: &Policy| policy.mode() == Mode::Enforce && !policy.quota.is_empty();
        if is_counted(&policy) || paths.iter().any(is_counted) {
            return Some(Self::Quota);
        }
        if !policy.deny && paths.iter().any(|path| path.deny) {
            return Some(Self::DeniedPath);
        }
        // A pool that the client names wins over every rule.
        if caller.pool.is_none() && paths.iter().any(|path| path.pool != *pool) {
            return Some(Self::PathRule);
        }
        None
    }

    pub fn message(self, origin: &Origin, cause: TunnelCause) -> String {
        let also = match self {
            Self::TurnedOff | Self::ClientCert => "",
            Self::Quota | Self::DeniedPath => " if your scraper keeps to that by itself",
            Self::PathRule | Self::PoolHeader | Self::SessionHeader => {
                ", and choose its pool and session in its rule or the proxy user name"
            }
        };
        format!(
            "TLS with {} failed: {}. It is not tunnelled automatically, because {self}; set https = \"tunnel\" for \
             this host{also}.",
            origin.host,
            cause.explanation()
        )
    }
}

pub fn routes_by_session(proxy: &Proxy, pool: &str) -> bool {
    proxy
        .fetcher
        .upstream
        .pool(pool)
        .is_some_and(|pool| pool.routes_by_session())
}

fn may_be_chosen_by_header(pool: &str) -> bool {
    !pool.starts_with(INHERITED_PREFIX)
}
