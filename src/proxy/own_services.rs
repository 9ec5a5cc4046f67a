//! Tells the scraper's own services from the sites that it crawls. They are left alone: no pace, no
//! timeout, no pool, and no counts.

use std::num::NonZeroUsize;
use std::sync::Arc;

use http::{HeaderMap, header};
use lru::LruCache;
use parking_lot::Mutex;

use crate::net::origin::{Host, Origin};
use crate::settings::{Policy, RequestFacts, Settings};
use crate::upstream::is_public;

/// How the clients of WebDriver begin their `User-Agent`.
const WEBDRIVER_CLIENTS: [&str; 3] = ["selenium/", "webdriver/", "appium/"];
const MAX_DRIVERS: NonZeroUsize = NonZeroUsize::new(256).unwrap();

#[derive(smart_default::SmartDefault)]
pub struct OwnServices {
    /// Where WebDriver's commands have gone. Selenium asks a driver to end by another client.
    #[default(Mutex::new(LruCache::sparse(MAX_DRIVERS)))]
    drivers: Mutex<LruCache<Origin, ()>>,
}

impl OwnServices {
    /// The policy for a request that is left alone, and `None` for one that is part of the crawl.
    pub fn policy(&self, settings: &Settings, facts: &RequestFacts<'_>) -> Option<Arc<Policy>> {
        if !settings.crawled.includes(facts.origin) && !settings.rules.denies(facts) {
            return Some(settings.rules.left_alone(facts.origin));
        }
        self.is_webdriver(facts)
            .then(|| recognised(settings, facts.origin))
    }

    fn is_webdriver(&self, facts: &RequestFacts<'_>) -> bool {
        let Some((path, headers)) = facts.path.zip(facts.headers) else {
            return false;
        };
        if path == "/shutdown" {
            return self.drivers.lock().contains(facts.origin);
        }
        let agent = user_agent(headers);
        let is_client = |product: &&str| agent.starts_with(product.as_bytes());
        let is_command = WEBDRIVER_CLIENTS.iter().any(is_client)
            && (path.ends_with("/status") || path.split('/').any(|part| part == "session"));
        if is_command {
            self.drivers.lock().put(facts.origin.clone(), ());
        }
        is_command
    }
}

/// The policy for a service that is known only by its protocol. It keeps its pool unless it is
/// nearby, so that a wrong guess shows no site our address.
pub fn recognised(settings: &Settings, origin: &Origin) -> Arc<Policy> {
    let mut policy = settings.rules.left_alone(origin);
    if !is_nearby(&origin.host) {
        let pool = &settings.rules.policy(origin).pool;
        Arc::make_mut(&mut policy).pool.clone_from(pool);
    }
    policy
}

/// Whether a CONNECT may be from a gRPC library. Some of those name no client.
pub fn may_be_grpc(headers: &HeaderMap) -> bool {
    let agent = user_agent(headers);
    agent.is_empty() || memchr::memmem::find(agent, b"grpc").is_some()
}

fn user_agent(headers: &HeaderMap) -> &[u8] {
    let agent = headers.get(header::USER_AGENT);
    agent.map_or(&[], |agent| agent.as_bytes())
}

fn is_nearby(host: &Host) -> bool {
    match host.ip() {
        Some(ip) => !is_public(ip),
        None => !host.as_str().contains('.') || host.is_below("localhost"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::origin::Scheme;
    use crate::settings::tests::load;

    #[test]
    fn only_a_nearby_service_goes_round_its_pool() {
        let settings = load("upstream = 'http://127.0.0.1:1'", &[], &[]).unwrap();
        for (host, pool) in [
            ("localhost", "direct"),
            ("grid", "direct"),
            ("10.0.0.7", "direct"),
            ("192.0.2.7", "upstream"),
            ("shop.test", "upstream"),
        ] {
            let origin = Origin::parse(Scheme::Http, host).unwrap();
            assert_eq!(recognised(&settings, &origin).pool, pool, "{host}");
        }
    }
}
