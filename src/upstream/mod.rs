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
mod pool;
mod pool_tasks;
mod provider_errors;
mod resolver;
mod route;
mod secure;
mod socks;
mod tcp;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use http::Version;
use lru::LruCache;
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

use connection::IdleConnections;
pub use connection::{Connection, Sender};
use dial::Dialer;
pub use failover::{ExitFailover, ExitWait};
pub use guard::DestinationGuard;
pub use h2_connections::StreamSlot;
use h2_connections::{H2Connections, Http1Reason};
pub use login::{Login, Logins, offers_login};
use pool::ExitSlot;
pub use pool::{Backend, ExitState, ExitTurn, Pool, Traffic};
pub use provider_errors::{is_sites_ban, judge};
pub use route::Route;

use crate::error::{AttemptError, Failure, Reason, Retryability};
use crate::net::http1::Http1Client;
use crate::net::origin::{Origin, Scheme};
use crate::net::stream::Stream;
use crate::settings::PoolSettings;
use crate::tls::{Connector, Identities, Roots, TlsError};

/// For this long after a refused connection or a bad certificate, dials on the same route fail
/// without trying. The queue for a dead site then fails together, and the site is dialled about
/// once a second.
const REMEMBER_DIAL_FAILURE: Duration = Duration::from_secs(1);
const MAX_DIAL_FAILURES: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// A route with no exit, and the name of its pool.
type RouteKey = (Route, Option<String>);

pub struct Upstream {
    dialer: Arc<RwLock<Arc<Dialer>>>,
    pools: RwLock<BTreeMap<String, Arc<Pool>>>,
    idle: Arc<IdleConnections>,
    h2: Arc<H2Connections>,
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
            dialer,
            pools: RwLock::default(),
            idle: Arc::default(),
            h2: Arc::default(),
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
                self.dialer.clone(),
            ));
            (settings.name.clone(), pool)
        };
        let pools = settings.iter().zip(configs).map(take_up).collect();
        *self.pools.write() = pools;
        *self.dialer.write() = dialer;
        // These connections and failures came from handshakes under the old roots.
        self.idle.clear();
        self.h2.clear();
        self.dial_failures.lock().clear();
        Ok(())
    }

    pub fn pool(&self, name: &str) -> Option<Arc<Pool>> {
        self.pools.read().get(name).cloned()
    }

    pub fn pools(&self) -> Vec<Arc<Pool>> {
        self.pools.read().values().cloned().collect()
    }

    fn dialer(&self) -> Arc<Dialer> {
        self.dialer.read().clone()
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
            return self.dialer().check_for_exit(origin).map(|()| None);
        }
        fd_exhaustion::wait_out(|| async {
            self.dialer()
                .permitted_addresses(origin)
                .await
                .map(|all| all.iter().min().copied())
        })
        .await
    }

    /// Reuses a connection that has been idle for less than `max_idle`, or opens one within
    /// `limit`.
    pub async fn connect(
        &self,
        failover: &mut ExitFailover,
        max_idle: Duration,
        limit: Duration,
    ) -> Result<Connection, AttemptError> {
        loop {
            let (route, exit_slot) = failover.next_route()?;
            // A login ends with its connection, so that is used however long it has been idle.
            let (idle, max_idle) = failover
                .login
                .as_ref()
                .map_or((&self.idle, max_idle), |login| {
                    (&login.connections, Duration::MAX)
                });
            let opened = match idle
                .take(&route, max_idle)
                .or_else(|| self.join(&route, max_idle))
            {
                Some(connection) => Ok(connection),
                None => {
                    self.recent_dial_failure(failover)?;
                    // Boxed, or every request's future would be as large as a TLS handshake.
                    Box::pin(self.open(route, exit_slot.clone(), idle, max_idle, limit)).await
                }
            };
            match opened {
                Ok(mut connection) => {
                    connection.exit_slot = exit_slot;
                    // A TLS handshake has been through to the site, so a reset from here on is the
                    // site's, and may be a block.
                    let is_tls_with_site = |route: &Route| {
                        route.origin.scheme == Scheme::Https && route.interpreter().is_none()
                    };
                    if !connection.is_reused && is_tls_with_site(&connection.route) {
                        failover.keep_to_exit();
                    }
                    return Ok(connection);
                }
                Err(error) => self.fail_over(failover, error)?,
            }
        }
    }

    pub async fn tunnel(
        &self,
        failover: &mut ExitFailover,
        limit: Duration,
    ) -> Result<Stream, AttemptError> {
        loop {
            let (route, exit_slot) = failover.next_route()?;
            self.recent_dial_failure(failover)?;
            match Box::pin(self.dialer().open_raw(&route, exit_slot, limit)).await {
                Ok(dialled) => {
                    failover.got_through();
                    return Ok(dialled.stream);
                }
                Err(error) => self.fail_over(failover, error)?,
            }
        }
    }

    /// `Ok` if another exit is to be tried at once.
    pub fn fail_over(
        &self,
        failover: &mut ExitFailover,
        error: AttemptError,
    ) -> Result<(), AttemptError> {
        // What a forwarding exit says of one URL may not hold for the next.
        let is_about_a_url = failover.route.origin.scheme == Scheme::Http
            && error.failure.reason == Reason::UpstreamProxy;
        failover.fail_over(error).inspect_err(|error| {
            let will_repeat = matches!(
                error.retryability,
                Retryability::Permanent | Retryability::Refused
            );
            if will_repeat && !is_about_a_url && !error.is_remembered && !error.was_sent {
                self.dial_failures
                    .lock()
                    .put(route_key(failover), (error.clone(), Instant::now()));
            }
        })
    }

    pub fn sweep(&self) {
        self.idle.sweep();
        self.h2.sweep();
    }

    fn join(&self, route: &Route, max_idle: Duration) -> Option<Connection> {
        let slot = self.h2.take(route, max_idle)?;
        let site_ip = slot.site_ip();
        let mut connection = self
            .idle
            .adopt(Sender::Http2(slot.into()), route.clone(), site_ip);
        connection.is_reused = true;
        Some(connection)
    }

    async fn open(
        &self,
        route: Route,
        exit_slot: Option<ExitSlot>,
        idle: &Arc<IdleConnections>,
        max_idle: Duration,
        limit: Duration,
    ) -> Result<Connection, AttemptError> {
        let _opening = self.h2.begin_opening(&route).await;
        if let Some(connection) = self.join(&route, max_idle) {
            return Ok(connection);
        }
        let offers_http2 = route.offers_http2
            && self.h2.http1_reason(&route.origin) != Some(Http1Reason::Required);
        let dialled = Route {
            offers_http2,
            ..route.clone()
        };
        let dialer = self.dialer();
        let (opened, version) = dialer
            .open_for_http(&dialled, exit_slot.filter(|_| route.is_raw), limit)
            .await?;
        let site_ip = opened.site_ip;
        if version != Version::HTTP_2 {
            if offers_http2 {
                self.h2.note_http1(&route.origin, Http1Reason::Chosen);
            }
            return Ok(idle.adopt(
                Sender::Http1(Box::new(Http1Client::new(opened.stream))),
                route,
                site_ip,
            ));
        }
        // If another dial finished first, its connection is used and this one is dropped.
        if let Some(connection) = self.join(&route, max_idle) {
            return Ok(connection);
        }
        let slot = self.h2.handshake(opened).await.map_err(|error| {
            let message = format!("Lost {} ({error}); try again.", route.origin);
            AttemptError::unsent(Reason::Connect, Retryability::Transient, message)
        })?;
        // After a reload, it may have been verified under roots that are no longer trusted.
        if Arc::ptr_eq(&dialer, &self.dialer()) {
            self.h2.share(&route, &slot);
        }
        Ok(self.idle.adopt(Sender::Http2(slot.into()), route, site_ip))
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
