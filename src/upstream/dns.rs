//! Names to addresses, by the system's resolver, remembered for a while.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout};

use super::fd_exhaustion;
use super::resolver::Resolver;
use crate::error::{Failure, Reason};
use crate::net::origin::Host;

const MAX_CACHED: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();
/// Lifetimes are fixed, because the system's resolver does not report an answer's TTL.
const KEEP_ADDRESSES: Duration = Duration::from_secs(60);
const KEEP_FAILURE: Duration = Duration::from_secs(5);
const KEEP_FALLBACK: Duration = Duration::from_secs(600);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_ADDRESSES: usize = 16;

type Addresses = Result<Arc<[IpAddr]>, Failure>;
/// An answer and its expiry. Requests that arrive during a lookup share it.
#[derive(Default)]
struct CachedLookup {
    answer: OnceCell<(Addresses, Instant)>,
    /// The last addresses found, and when. They are used while the resolver is failing.
    fallback: Option<(Arc<[IpAddr]>, Instant)>,
}

impl CachedLookup {
    fn successor(&self) -> Self {
        let fallback = self
            .fallback
            .clone()
            .filter(|(_, found_at)| found_at.elapsed() < KEEP_FALLBACK);
        let latest = match self.answer.get() {
            Some((Ok(addresses), expiry)) => Some((addresses.clone(), *expiry)),
            _ => None,
        };
        Self {
            answer: OnceCell::new(),
            fallback: latest.or(fallback),
        }
    }
}

#[derive(smart_default::SmartDefault)]
pub struct Dns {
    #[default(Mutex::new(LruCache::sparse(MAX_CACHED)))]
    cache: Mutex<LruCache<Host, Arc<CachedLookup>>>,
    resolver: Resolver,
}

impl Dns {
    pub async fn resolve(&self, host: &Host) -> Addresses {
        if let Some(addresses) = known_without_lookup(host) {
            return Ok(addresses);
        }
        self.cached(host, async || {
            // RFC 6761: such a name never exists, and is not to be asked about.
            if host.is_within("invalid") {
                return Err(io::Error::other("names under .invalid do not exist").into());
            }
            self.resolver.look_up(host).await
        })
        .await
    }

    async fn cached(
        &self,
        host: &Host,
        look_up: impl AsyncFnOnce() -> Result<Vec<IpAddr>, Arc<io::Error>>,
    ) -> Addresses {
        let slot = {
            let mut cache = self.cache.lock();
            let slot = cache.get_or_insert_mut_ref(host, Arc::default);
            if slot
                .answer
                .get()
                .is_some_and(|(_, expiry)| *expiry <= Instant::now())
            {
                *slot = Arc::new(slot.successor());
            }
            slot.clone()
        };
        let fill = || async {
            let cause = match timeout(LOOKUP_TIMEOUT, look_up()).await {
                Ok(Ok(found)) if !found.is_empty() => {
                    return (
                        Ok(found.into_iter().take(MAX_ADDRESSES).collect()),
                        Instant::now() + KEEP_ADDRESSES,
                    );
                }
                Ok(Ok(_)) => "it has no address".into(),
                Ok(Err(error))
                    if fd_exhaustion::explains(&error) || fd_exhaustion::is_exhausted() =>
                {
                    return (Err(fd_exhaustion::failure()), Instant::now());
                }
                Ok(Err(error)) => error.to_string(),
                Err(_) => "the resolver did not answer".into(),
            };
            let message =
                format!("Cannot resolve {host} ({cause}); check the name and this machine's DNS.");
            (
                Err(Failure::new(Reason::Dns, message)),
                Instant::now() + KEEP_FAILURE,
            )
        };
        // Boxed, so that a cached answer costs its request no room for a lookup.
        let answer = slot.answer.get_or_init(|| Box::pin(fill())).await.0.clone();
        answer.or_else(|failure| {
            slot.fallback
                .clone()
                .map(|(addresses, _)| addresses)
                .ok_or(failure)
        })
    }
}

/// IP addresses, and `localhost` with its subdomains (RFC 6761).
pub fn known_without_lookup(host: &Host) -> Option<Arc<[IpAddr]>> {
    match host.ip() {
        Some(ip) => Some([ip].into()),
        None => host
            .is_within("localhost")
            .then(|| [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()].into()),
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn one_lookup_serves_every_request_until_it_expires() {
        let dns = Dns::default();
        let host = Host::parse("a.test").unwrap();
        let lookups = Cell::new(0);
        let resolve = || {
            dns.cached(&host, async || {
                lookups.set(lookups.get() + 1);
                sleep(Duration::from_millis(50)).await;
                Ok(vec![[192, 0, 2, 1].into()])
            })
        };
        let (first, second) = tokio::join!(resolve(), resolve());
        assert_eq!(first.unwrap(), second.unwrap());
        sleep(KEEP_ADDRESSES / 2).await;
        resolve().await.unwrap();
        assert_eq!(lookups.get(), 1);
        sleep(KEEP_ADDRESSES).await;
        resolve().await.unwrap();
        assert_eq!(lookups.get(), 2);
        sleep(KEEP_ADDRESSES * 2).await;
        assert!(
            dns.cached(&host, std::future::pending).await.is_ok(),
            "the last addresses stand in"
        );
        sleep(KEEP_FALLBACK).await;
        assert!(dns.cached(&host, std::future::pending).await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_lookup_without_descriptors_is_waited_out_and_not_held_against_the_name() {
        let dns = Dns::default();
        let host = Host::parse("a.test").unwrap();
        let began = Instant::now();
        let resolve = || {
            dns.cached(&host, async || match began.elapsed().as_secs() {
                0..4 => Err(Arc::new(std::io::Error::from_raw_os_error(
                    crate::system::OUT_OF_DESCRIPTORS[0],
                ))),
                _ => Ok(vec![[192, 0, 2, 1].into()]),
            })
        };
        assert_eq!(
            fd_exhaustion::wait_out(resolve).await.unwrap_err().reason,
            Reason::Overloaded
        );
        assert!(fd_exhaustion::wait_out(resolve).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_resolver_is_given_up_on() {
        let answer = Dns::default()
            .cached(&Host::parse("a.test").unwrap(), std::future::pending)
            .await;
        assert_eq!(answer.unwrap_err().reason, Reason::Dns);
    }
}
