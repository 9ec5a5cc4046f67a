//! Remembers which clients need a tunnel for their own certificates, and which sites ask for one.
//!
//! A CONNECT does not show whether its client has a certificate, and two clients on one machine may send the same
//! CONNECT. So a client that is sent to a tunnel gets that one tunnel, and the next is intercepted again. Only when
//! this keeps happening are all such CONNECTs tunnelled, for a while.

use std::num::NonZeroUsize;
use std::time::Duration;

use http::HeaderMap;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::caller::Caller;
use super::connection::ClientConnection;
use crate::net::origin::Origin;
use crate::util::hash::hash;

const MAX_REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// From the last time that a client was sent to a tunnel.
const LIFETIME: Duration = Duration::from_secs(600);
/// This many show a crawl, which should not pay a redirect for each connection.
const GRANTS_FOR_ALL: u32 = 3;

#[derive(smart_default::SmartDefault)]
pub struct CertificateTunnels {
    #[default(Mutex::new(LruCache::sparse(MAX_REMEMBERED)))]
    grants: Mutex<LruCache<ConnectId, Grants>>,
    #[default(Mutex::new(LruCache::sparse(MAX_REMEMBERED)))]
    asking_sites: Mutex<LruCache<Origin, ()>>,
}

/// A hash of all that tells one client's CONNECT from another's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ConnectId(u64);

struct Grants {
    given: u32,
    used: u32,
    last_given: Instant,
}

impl ConnectId {
    pub fn new(connection: &ClientConnection, caller: &Caller, origin: &Origin, fields: &HeaderMap) -> Self {
        let run = connection.run.as_ref().map(|run| run.id);
        let fields: Vec<_> = fields.iter().collect();
        Self(hash((origin, connection.peer.address.ip(), caller.user, run, fields)))
    }
}

impl CertificateTunnels {
    pub fn grant(&self, connect: ConnectId) {
        let mut all = self.grants.lock();
        let old = all.pop(&connect).filter(Grants::is_fresh);
        let (given, used) = old.map_or((0, 0), |old| (old.given, old.used));
        all.put(connect, Grants { given: given.saturating_add(1), used, last_given: Instant::now() });
    }

    /// Whether this CONNECT is to be tunnelled.
    pub fn take(&self, connect: ConnectId) -> bool {
        let mut all = self.grants.lock();
        let Some(grants) = all.get_mut(&connect).filter(|grants| grants.is_fresh()) else { return false };
        if grants.used < grants.given {
            grants.used += 1;
            return true;
        }
        grants.given >= GRANTS_FOR_ALL
    }

    pub fn note_asking_site(&self, origin: &Origin) {
        self.asking_sites.lock().put(origin.clone(), ());
    }

    pub fn is_asking_site(&self, origin: &Origin) -> bool {
        self.asking_sites.lock().get(origin).is_some()
    }
}

impl Grants {
    fn is_fresh(&self) -> bool {
        self.last_given.elapsed() < LIFETIME
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_grant_is_for_one_tunnel_until_a_crawl_shows_and_then_for_a_while() {
        let tunnels = CertificateTunnels::default();
        let connect = ConnectId(1);
        for _ in 1..GRANTS_FOR_ALL {
            tunnels.grant(connect);
            assert!(tunnels.take(connect));
            assert!(!tunnels.take(connect));
        }
        tunnels.grant(connect);
        assert!((0..10).all(|_| tunnels.take(connect)));
        assert!(!tunnels.take(ConnectId(2)));
        tokio::time::advance(LIFETIME).await;
        assert!(!tunnels.take(connect));
    }
}
