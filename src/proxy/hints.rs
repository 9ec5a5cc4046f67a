//! Advice in the log for set-ups that fail quietly. Each piece is given at most once an hour.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::error::TunnelCause;
use crate::net::origin::Host;
use crate::settings::KnownService;
use crate::tls::Leaves;

const REPEAT_AFTER: Duration = Duration::from_secs(3600);
const MAX_REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

#[derive(PartialEq, Eq, Hash)]
enum Topic {
    Untrusted(IpAddr),
    Trusted(IpAddr),
    Tunnelled(Host),
    AutoTunnelled(Host),
    NotTunnelled(Host),
    NotHttp(Host),
    TooManyConnections,
    NoContact(&'static str),
}

#[derive(smart_default::SmartDefault)]
pub struct Hints(
    #[default(Mutex::new(LruCache::sparse(MAX_REMEMBERED)))] Mutex<LruCache<Topic, Instant>>,
);

impl Hints {
    pub fn untrusted(&self, client: IpAddr, leaves: &Leaves) {
        if self.is_due(Topic::Untrusted(client)) {
            tracing::warn!(
                %client,
                "a client rejected our certificate; to trust it, set SSL_CERT_FILE, REQUESTS_CA_BUNDLE, CURL_CA_BUNDLE \
                 and NODE_EXTRA_CA_CERTS to {}, or fetch /ca.pem from the admin port",
                leaves.bundle_path().display()
            );
        }
    }

    /// A client that has trusted us before is not reported.
    pub fn maybe_untrusted(&self, client: IpAddr, leaves: &Leaves) {
        if !self.0.lock().contains(&Topic::Trusted(client)) {
            self.untrusted(client, leaves);
        }
    }

    pub fn trusted(&self, client: IpAddr) {
        self.is_due(Topic::Trusted(client));
    }

    pub fn tunnelled(&self, host: &Host) {
        if self.is_due(Topic::Tunnelled(host.clone())) {
            tracing::info!(
                host = host.as_str(),
                "host is tunnelled: its 429s cannot be seen, and tunnels open at `start_rate`"
            );
        }
    }

    pub fn auto_tunnelled(&self, host: &Host, cause: TunnelCause) {
        if self.is_due(Topic::AutoTunnelled(host.clone())) {
            tracing::warn!(
                host = host.as_str(),
                cause = cause.as_str(),
                "host is tunnelled automatically, because {}: its 429s and robots.txt cannot be seen, and the client \
                 checks its certificate, so it may need a self-signed one in its own bundle; auto_tunnel = false refuses it instead",
                cause.explanation()
            );
        }
    }

    /// Few clients show the body of a refused CONNECT.
    pub fn not_tunnelled(&self, host: &Host, message: &str) {
        if self.is_due(Topic::NotTunnelled(host.clone())) {
            tracing::warn!(host = host.as_str(), "{message}");
        }
    }

    pub fn not_http(&self, host: &Host) {
        if self.is_due(Topic::NotHttp(host.clone())) {
            tracing::warn!(
                host = host.as_str(),
                "cannot intercept a tunnel: its client speaks no HTTP or TLS that the proxy knows; set https = \"tunnel\" for this host"
            );
        }
    }

    pub fn too_many_connections(&self) {
        if self.is_due(Topic::TooManyConnections) {
            tracing::warn!(
                "clients are being turned away; open fewer connections, or raise `max_connections`"
            );
        }
    }

    /// Said only once, since the crawl works without one.
    pub fn no_contact(&self, service: &'static KnownService) {
        if self
            .0
            .lock()
            .put(Topic::NoContact(&service.name), Instant::now())
            .is_none()
        {
            let KnownService { name, limits, .. } = service;
            tracing::warn!(
                "{name} asks who is crawling; set `contact` to your email address or URL. It allows {limits}"
            );
        }
    }

    fn is_due(&self, topic: Topic) -> bool {
        let mut said = self.0.lock();
        let is_due = said
            .get(&topic)
            .is_none_or(|at| at.elapsed() > REPEAT_AFTER);
        if is_due {
            said.put(topic, Instant::now());
        }
        is_due
    }
}
