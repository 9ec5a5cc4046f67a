//! Tunnels that are for one client and not for all of a site's, and the sites that ask clients for
//! a certificate.
//!
//! A CONNECT does not show whether its client has a certificate or names sessions, and two clients
//! may send the same CONNECT. So a client that is sent to a tunnel gets that one tunnel, and the
//! next is intercepted again. Only when this keeps happening are all such CONNECTs tunnelled, for a
//! while.

use std::num::NonZeroUsize;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::error::TunnelCause;
use crate::net::origin::Origin;

const MAX_REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// From the last time that a client was sent to a tunnel.
const LIFETIME: Duration = Duration::from_secs(600);
/// This many show a crawl, which should not pay a redirect for each connection.
const GRANTS_FOR_ALL: u32 = 3;

#[derive(smart_default::SmartDefault)]
pub struct TunnelGrants {
    #[default(Mutex::new(LruCache::sparse(MAX_REMEMBERED)))]
    grants: Mutex<LruCache<ConnectId, Grants>>,
    #[default(Mutex::new(LruCache::sparse(MAX_REMEMBERED)))]
    asking_sites: Mutex<LruCache<Origin, ()>>,
}

/// A hash of all that tells one client's CONNECT from another's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ConnectId(pub(super) u64);

struct Grants {
    cause: TunnelCause,
    given: u32,
    used: u32,
    last_given: Instant,
}

impl TunnelGrants {
    pub fn grant(&self, connect: ConnectId, cause: TunnelCause) {
        let mut all = self.grants.lock();
        let old = all.pop(&connect).filter(Grants::is_fresh);
        let (given, used) = old.map_or((0, 0), |old| (old.given, old.used));
        all.put(
            connect,
            Grants {
                cause,
                given: given.saturating_add(1),
                used,
                last_given: Instant::now(),
            },
        );
    }

    /// Why this CONNECT is to be tunnelled, if it is. Unless grants `may_stand`, each is for one
    /// tunnel.
    pub fn take(&self, connect: ConnectId, may_stand: bool) -> Option<TunnelCause> {
        let mut all = self.grants.lock();
        let grants = all.get_mut(&connect).filter(|grants| grants.is_fresh())?;
        if grants.used < grants.given {
            grants.used += 1;
            return Some(grants.cause);
        }
        (may_stand && grants.given >= GRANTS_FOR_ALL).then_some(grants.cause)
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
        let tunnels = TunnelGrants::default();
        let connect = ConnectId(1);
        for _ in 1..GRANTS_FOR_ALL {
            tunnels.grant(connect, TunnelCause::OldTls);
            assert!(tunnels.take(connect, true).is_some());
            assert!(tunnels.take(connect, true).is_none());
        }
        tunnels.grant(connect, TunnelCause::OldTls);
        assert!((0..10).all(|_| tunnels.take(connect, true).is_some()));
        assert!(tunnels.take(ConnectId(2), true).is_none());
        assert!(tunnels.take(connect, false).is_none());
        tokio::time::advance(LIFETIME).await;
        assert!(tunnels.take(connect, true).is_none());
    }
}
