//! The way out: destination rules, DNS, pools, dialling and the reuse of connections.

mod connection;
mod dial;
mod dns;
mod guard;
mod http_connect;
mod lenient;
mod pools;
mod route;
mod tcp;

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

pub use connection::Connection;
use connection::IdleConnections;
use dial::Dialer;
pub use dial::refused_by_exit;
pub use guard::Guard;
pub use pools::{Pool, authorization};
pub use route::Route;

use crate::failure::{Failure, Outlook, Reason, Setback};
use crate::settings::PoolSettings;
use crate::stream::Stream;
use crate::target::Origin;
use crate::tls::Roots;

/// For this long, a refused connection or a bad certificate answers for its whole route. A queue for a dead site
/// then fails together, and the site is asked about once a second.
const REMEMBER_DEAD_END: Duration = Duration::from_secs(1);
const MAX_DEAD_ENDS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

pub struct Upstream {
    dialer: Dialer,
    pools: HashMap<String, Arc<Pool>>,
    idle: Arc<IdleConnections>,
    dead_ends: Mutex<LruCache<Route, (Setback, Instant)>>,
}

impl Upstream {
    pub fn new(pools: &[PoolSettings], guard: Guard, roots: &Roots) -> Self {
        Self {
            dialer: Dialer::new(guard, roots.client_config()),
            pools: pools.iter().map(|pool| (pool.name.clone(), Arc::new(Pool::new(pool)))).collect(),
            idle: Arc::default(),
            dead_ends: Mutex::new(LruCache::sparse(MAX_DEAD_ENDS)),
        }
    }

    pub fn pool(&self, name: &str) -> Option<Arc<Pool>> {
        self.pools.get(name).cloned()
    }

    /// Finds an unknown name or a denied address before a request has queued for it.
    pub async fn check_destination(&self, origin: &Origin, pool: Option<&Pool>) -> Result<(), Failure> {
        match pool {
            Some(_) => self.dialer.check_for_exit(origin),
            None => self.dialer.permitted_addresses(origin).await.map(drop),
        }
    }

    /// Reuses a connection that has been idle for less than `max_idle`, or opens one within `limit`.
    pub async fn connect(&self, route: &Route, max_idle: Duration, limit: Duration) -> Result<Connection, Setback> {
        if let Some(connection) = self.idle.take(route, max_idle).await {
            return Ok(connection);
        }
        // Boxed, or every request's future would be as large as a TLS handshake.
        let stream = self.dial(route, limit, Box::pin(self.dialer.open_for_http(route))).await?;
        let sender = connection::handshake(stream).await.map_err(|error| {
            Setback::unsent(Reason::Connect, Outlook::Passing, format!("Lost {} ({error}); try again.", route.origin))
        })?;
        Ok(self.idle.adopt(sender, route.clone()))
    }

    pub async fn tunnel(&self, route: &Route, limit: Duration) -> Result<Stream, Setback> {
        self.dial(route, limit, Box::pin(self.dialer.open_raw(route))).await
    }

    pub fn sweep(&self) {
        self.idle.sweep();
    }

    async fn dial(
        &self,
        route: &Route,
        limit: Duration,
        open: impl Future<Output = Result<Stream, Setback>>,
    ) -> Result<Stream, Setback> {
        if let Some((setback, at)) = self.dead_ends.lock().peek(route)
            && at.elapsed() < REMEMBER_DEAD_END
        {
            return Err(Setback { is_remembered: true, ..setback.clone() });
        }
        let result = timeout(limit, open).await.unwrap_or_else(|_| {
            let site = route.origin.authority();
            let message =
                format!("No connection to {site} within {limit:?}; try again later, or raise `connect_timeout`.");
            Err(Setback::unsent(Reason::Timeout, Outlook::Passing, message))
        });
        if let Err(setback) = &result
            && matches!(setback.outlook, Outlook::Hopeless | Outlook::Refused)
        {
            self.dead_ends.lock().put(route.clone(), (setback.clone(), Instant::now()));
        }
        result
    }
}
