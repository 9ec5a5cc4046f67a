//! The side that faces sites and exits: destination rules, DNS, pools, dialling and the reuse of
//! connections.

mod connection;
mod dial;
mod dns;
mod failover;
mod fd_exhaustion;
mod guard;
mod h2_connections;
mod http_connect;
mod issuer_fetch;
mod login;
mod opener;
mod pool;
mod pool_tasks;
mod provider_errors;
mod race;
mod resolver;
mod route;
mod secure;
mod socks;
mod tcp;

#[cfg(any(test, fuzzing))]
pub mod parsers {
    pub use super::http_connect::{ConnectReply, open as connect};
    pub use super::provider_errors::error as provider_error;
    pub use super::socks::{greet as socks_greet, open as socks_open};
}

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use lru::LruCache;
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

pub use connection::{Connection, Sender};
use dial::Dialer;
pub use failover::{ExitFailover, ExitWait};
pub use guard::{DestinationGuard, is_link_local, is_public};
pub use h2_connections::StreamSlot;
pub use login::{Login, Logins, offers_login};
use opener::Opener;
use pool::ExitSlot;
pub use pool::{Backend, ExitState, ExitTurn, Pool, Traffic};
pub use provider_errors::{is_sites_ban, judge};
use race::Opening;
pub use route::Route;

use crate::error::{AttemptError, Failure, Reason, Retryability};
use crate::net::origin::{Origin, Scheme};
use crate::net::stream::Stream;
use crate::settings::{ConnectTimeout, PoolSettings};
use crate::tls::{Connector, Identities, Roots, TlsError};

/// For this long after a refused connection or a bad certificate, dials on the same route fail
/// without trying. The queue for a dead site then fails together, and the site is dialled about
/// once a second.
const REMEMBER_DIAL_FAILURE: Duration = Duration::from_secs(1);
const MAX_DIAL_FAILURES: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// A route with no exit, and the name of its pool.
type RouteKey = (Route, Option<String>);

pub struct Upstream {
    opener: Opener,
    pools: RwLock<BTreeMap<String, Arc<Pool>>>,
    dial_failures: Mutex<LruCache<RouteKey, (AttemptError, Instant)>>,
}

impl Upstream {
    pub fn start(
        pools: &[PoolSettings],
        guard: DestinationGuard,
        roots: &Roots,
        identities: &Identities,
    ) -> Result<Self, TlsError> {
        let dialer = Arc::new(RwLock::new(Arc::new(Dialer::new(
            guard.clone(),
            Connector::new(roots, identities),
        ))));
        let dial_failures = Mutex::new(LruCache::sparse(MAX_DIAL_FAILURES));
        let upstream = Self {
            opener: Opener {
                dialer,
                idle: Arc::default(),
                h2: Arc::default(),
            },
            pools: RwLock::default(),
            dial_failures,
        };
        upstream
            .reconfigure(pools, guard, roots, identities)
            .map(|()| upstream)
    }

    /// A pool that stays keeps its exits' health and its sessions. A removed pool serves the
    /// requests that hold it.
    pub fn reconfigure(
        &self,
        settings: &[PoolSettings],
        guard: DestinationGuard,
        roots: &Roots,
        identities: &Identities,
    ) -> Result<(), TlsError> {
        let trust = |pool: &PoolSettings| {
            Ok(Connector::new(
                &roots.clone().with(&pool.extra_roots)?,
                identities,
            ))
        };
        let configs = settings
            .iter()
            .map(trust)
            .collect::<Result<Vec<_>, TlsError>>()?;
        let dialer = Arc::new(Dialer::new(guard, Connector::new(roots, identities)));
        let take_up = |(settings, tls): (&PoolSettings, _)| {
            if let Some(pool) = self.pool(&settings.name) {
                pool.reconfigure(settings.clone(), tls, None);
                return (settings.name.clone(), pool);
            }
            let pool = Arc::new(Pool::new(settings.clone(), tls));
            tokio::spawn(pool_tasks::follow_file(Arc::downgrade(&pool)));
            tokio::spawn(pool_tasks::check_exits(
                Arc::downgrade(&pool),
                self.opener.dialer.clone(),
            ));
            (settings.name.clone(), pool)
        };
        let pools = settings.iter().zip(configs).map(take_up).collect();
        *self.pools.write() = pools;
        *self.opener.dialer.write() = dialer;
        // These connections and failures came from handshakes under the old roots.
        self.opener.idle.clear();
        self.opener.h2.clear();
        self.dial_failures.lock().clear();
        Ok(())
    }

    pub fn pool(&self, name: &str) -> Option<Arc<Pool>> {
        self.pools.read().get(name).cloned()
    }

    pub fn pools(&self) -> Vec<Arc<Pool>> {
        self.pools.read().values().cloned().collect()
    }

    /// Finds an unknown name or a denied address before a request has queued for it. Gives the
    /// lowest of the host's addresses, which a resolver that rotates them does not change. Through
    /// a pool they are not known.
    pub async fn check_destination(
        &self,
        origin: &Origin,
        pool: Option<&Pool>,
    ) -> Result<Option<SocketAddr>, Failure> {
        if pool.is_some() {
            return self.opener.dialer().check_for_exit(origin).map(|()| None);
        }
        fd_exhaustion::wait_out(|| async {
            self.opener
                .dialer()
                .permitted_addresses(origin)
                .await
                .map(|all| all.iter().min().copied())
        })
        .await
    }

    /// Reuses a connection that has been idle for less than `max_idle`, or opens one.
    pub async fn connect(
        &self,
        failover: &mut ExitFailover,
        max_idle: Duration,
        timeout: ConnectTimeout,
    ) -> Result<Connection, AttemptError> {
        let (route, exit_slot) = failover.next_route()?;
        let for_login = failover.login.as_ref().map(|login| Opener {
            idle: login.connections.clone(),
            ..self.opener.clone()
        });
        // A login ends with its connection, so that is used however long it has been idle.
        let (opener, max_idle) = match &for_login {
            Some(opener) => (opener, Duration::MAX),
            None => (&self.opener, max_idle),
        };
        if let Some(mut connection) = opener.reuse(&route, max_idle) {
            connection.exit_slot = exit_slot;
            return Ok(connection);
        }
        let time = failover.dial_time(timeout);
        let first_route = route.clone();
        let open = |route: Route, exit_slot: Option<ExitSlot>| {
            let opener = opener.clone();
            // Each look that finds only old connections closes one.
            let is_untried = route != first_route;
            async move {
                let idle = is_untried.then(|| opener.reuse(&route, max_idle));
                let mut connection = match idle.flatten() {
                    Some(connection) => connection,
                    None => {
                        opener
                            .open(route, exit_slot.clone(), max_idle, time)
                            .await?
                    }
                };
                connection.exit_slot = exit_slot;
                Ok(connection)
            }
            .boxed()
        };
        // Boxed, so that a request that finds a connection does not carry its size.
        let connection = Box::pin(self.dial(failover, (route, exit_slot), open)).await?;
        // A TLS handshake has been through to the site, so a reset from here on is the site's, and
        // may be a block.
        let route = &connection.route;
        let is_tls_with_site =
            route.origin.scheme == Scheme::Https && route.interpreter().is_none();
        if !connection.is_reused && is_tls_with_site {
            failover.keep_to_exit();
        }
        Ok(connection)
    }

    pub async fn tunnel(
        &self,
        failover: &mut ExitFailover,
        timeout: ConnectTimeout,
    ) -> Result<Stream, AttemptError> {
        let first = failover.next_route()?;
        let time = failover.dial_time(timeout);
        let open = |route: Route, exit_slot| {
            let dialer = self.opener.dialer();
            async move { dialer.open_raw(&route, exit_slot, time).await }.boxed()
        };
        let dialled = Box::pin(self.dial(failover, first, open)).await?;
        failover.got_through();
        Ok(dialled.stream)
    }

    async fn dial<T: 'static>(
        &self,
        failover: &mut ExitFailover,
        first: (Route, Option<ExitSlot>),
        open: impl Fn(Route, Option<ExitSlot>) -> Opening<T>,
    ) -> Result<T, AttemptError> {
        self.recent_dial_failure(failover)?;
        let outcome = race::run(failover, first, open).await;
        outcome.inspect_err(|error| self.remember(failover, error))
    }

    /// `Ok` if another exit is to be tried at once.
    pub fn fail_over(
        &self,
        failover: &mut ExitFailover,
        error: AttemptError,
    ) -> Result<(), AttemptError> {
        let outcome = failover.fail_over(error, &[]);
        outcome.inspect_err(|error| self.remember(failover, error))
    }

    pub fn sweep(&self) {
        self.opener.idle.sweep();
        self.opener.h2.sweep();
    }

    fn remember(&self, failover: &ExitFailover, error: &AttemptError) {
        // What a forwarding exit says of one URL may not hold for the next.
        let is_about_a_url = failover.route.origin.scheme == Scheme::Http
            && error.failure.reason == Reason::UpstreamProxy;
        let will_repeat = matches!(
            error.retryability,
            Retryability::Permanent | Retryability::Refused
        );
        if will_repeat && !is_about_a_url && !error.is_remembered && !error.was_sent {
            self.dial_failures
                .lock()
                .put(route_key(failover), (error.clone(), Instant::now()));
        }
    }

    fn recent_dial_failure(&self, failover: &ExitFailover) -> Result<(), AttemptError> {
        match self.dial_failures.lock().peek(&route_key(failover)) {
            Some((error, at)) if at.elapsed() < REMEMBER_DIAL_FAILURE => Err(AttemptError {
                is_remembered: true,
                ..error.clone()
            }),
            _ => Ok(()),
        }
    }
}

fn route_key(failover: &ExitFailover) -> RouteKey {
    (
        failover.route.clone(),
        failover.pool.as_ref().map(|pool| pool.name.clone()),
    )
}
