//! Certificates for intercepted hosts, made on first use.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use rcgen::{ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose, SanType};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use rustls::{NamedGroup, ServerConfig};
use time::{Duration, OffsetDateTime};

use super::authority::{Authority, certificate_params, new_key};
use super::{ALPN_HTTP1, ALPN_HTTP2, TlsError, builder, provider};
use crate::net::origin::Host;

const MAX_CACHED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const LIFETIME: Duration = Duration::days(90);
const RENEW_AFTER: Duration = Duration::days(30);
/// X.509's bound on a common name. Clients check the alternative name.
const MAX_COMMON_NAME: usize = 64;

pub struct Leaves {
    authority: Authority,
    bundle_path: PathBuf,
    /// One key serves every leaf. It is never the CA's, and never leaves memory.
    key: KeyPair,
    signer: Arc<dyn SigningKey>,
    template: ServerConfig,
    cache: Mutex<LruCache<Offer, (Arc<ServerConfig>, OffsetDateTime)>>,
}

/// A name, and whether HTTP/2 is offered under it.
type Offer = (Host, bool);

impl Leaves {
    pub(super) fn new(authority: Authority, bundle_path: PathBuf) -> Result<Self, TlsError> {
        let key = new_key().map_err(cannot_sign)?;
        let der = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let signer = rustls::crypto::aws_lc_rs::sign::any_supported_type(&der).map_err(cannot_sign)?;
        let no_certificate = Arc::new(rustls::server::ResolvesServerCertUsingSni::new());
        // rustls picks P-384 whenever a client lists it, at several times the cost. Every client has one of the others.
        let mut provider = provider();
        provider.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
        let mut template = builder(ServerConfig::builder_with_provider, provider)
            .with_no_client_auth()
            .with_cert_resolver(no_certificate);
        template.alpn_protocols = vec![ALPN_HTTP1.into(), b"http/1.0".into()];
        (template.ignore_client_order, template.send_tls13_tickets) = (true, 1);
        let cache = Mutex::new(LruCache::sparse(MAX_CACHED));
        Ok(Self { authority, bundle_path, key, signer, template, cache })
    }

    pub fn ca_pem(&self) -> &str {
        &self.authority.pem
    }

    /// The file that holds the system's roots and ours.
    pub fn bundle_path(&self) -> &Path {
        &self.bundle_path
    }

    pub fn server_config(&self, host: &Host, offers_http2: bool) -> Result<Arc<ServerConfig>, TlsError> {
        let (now, offer) = (OffsetDateTime::now_utc(), (host.clone(), offers_http2));
        if let Some((config, made_at)) = self.cache.lock().get(&offer)
            && (Duration::ZERO..RENEW_AFTER).contains(&(now - *made_at))
        {
            return Ok(config.clone());
        }
        let mut config = self.template.clone();
        config.cert_resolver = Arc::new(SingleCertAndKey::from(self.sign(host).map_err(cannot_sign)?));
        if offers_http2 {
            config.alpn_protocols.insert(0, ALPN_HTTP2.into());
        }
        let config = Arc::new(config);
        self.cache.lock().put(offer, (config.clone(), now));
        Ok(config)
    }

    fn sign(&self, host: &Host) -> Result<CertifiedKey, rcgen::Error> {
        let name = host.as_str();
        let mut params = certificate_params(if name.len() <= MAX_COMMON_NAME { name } else { "politeproxy" }, LIFETIME);
        params.subject_alt_names = vec![match host.ip() {
            Some(ip) => SanType::IpAddress(ip),
            None => SanType::DnsName(name.try_into()?),
        }];
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 refuses a leaf without it.
        params.use_authority_key_identifier_extension = true;
        let leaf = params.signed_by(&self.key, &self.authority.issuer)?;
        let chain = [leaf.der().clone()].into_iter().chain(self.authority.chain.iter().cloned());
        Ok(CertifiedKey::new(chain.collect(), self.signer.clone()))
    }
}

fn cannot_sign(error: impl std::fmt::Display) -> TlsError {
    TlsError(format!("cannot make a certificate: {error}"))
}
