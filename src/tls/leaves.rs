//! Certificates for intercepted hosts, made on first use.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use rcgen::{ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose, SanType};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoClientAuth, ResolvesServerCertUsingSni};
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use rustls::{NamedGroup, ServerConfig};
use time::{Duration, OffsetDateTime};

use super::authority::{Authority, certificate_params, new_key};
use super::crypto::{ALPN_HTTP1, ALPN_HTTP2, builder, provider};
use super::error::TlsError;
use super::own_certificate::AnyCertificate;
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
    /// Each has its own store of sessions, so that one in which a client was not asked never passes
    /// for an answer.
    asking_template: ServerConfig,
    silent_template: ServerConfig,
    cache: Mutex<LruCache<Offer, (Arc<ServerConfig>, OffsetDateTime)>>,
}

/// What a client's handshake is met with.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Offer {
    pub name: Host,
    pub offers_http2: bool,
    pub asks_for_certificate: bool,
}

impl Leaves {
    pub(super) fn new(authority: Authority, bundle_path: PathBuf) -> Result<Self, TlsError> {
        let key = new_key().map_err(cannot_sign)?;
        let der = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let signer =
            rustls::crypto::aws_lc_rs::sign::any_supported_type(&der).map_err(cannot_sign)?;
        Ok(Self {
            authority,
            bundle_path,
            key,
            signer,
            asking_template: template(Arc::new(AnyCertificate)),
            silent_template: template(Arc::new(NoClientAuth)),
            cache: Mutex::new(LruCache::sparse(MAX_CACHED)),
        })
    }

    pub fn ca_pem(&self) -> &str {
        &self.authority.pem
    }

    /// The file that holds the system's roots and ours.
    pub fn bundle_path(&self) -> &Path {
        &self.bundle_path
    }

    pub fn server_config(&self, offer: Offer) -> Result<Arc<ServerConfig>, TlsError> {
        let now = OffsetDateTime::now_utc();
        if let Some((config, made_at)) = self.cache.lock().get(&offer)
            && (Duration::ZERO..RENEW_AFTER).contains(&(now - *made_at))
        {
            return Ok(config.clone());
        }
        let template = if offer.asks_for_certificate {
            &self.asking_template
        } else {
            &self.silent_template
        };
        let mut config = template.clone();
        config.cert_resolver = Arc::new(SingleCertAndKey::from(
            self.sign(&offer.name).map_err(cannot_sign)?,
        ));
        if offer.offers_http2 {
            config.alpn_protocols.insert(0, ALPN_HTTP2.into());
        }
        let config = Arc::new(config);
        self.cache.lock().put(offer, (config.clone(), now));
        Ok(config)
    }

    fn sign(&self, host: &Host) -> Result<CertifiedKey, rcgen::Error> {
        let name = host.as_str();
        let mut params = certificate_params(
            if name.len() <= MAX_COMMON_NAME {
                name
            } else {
                "politeproxy"
            },
            LIFETIME,
        );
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
        let chain = [leaf.der().clone()]
            .into_iter()
            .chain(self.authority.chain.iter().cloned());
        Ok(CertifiedKey::new(chain.collect(), self.signer.clone()))
    }
}

fn template(clients: Arc<dyn ClientCertVerifier>) -> ServerConfig {
    // rustls picks P-384 whenever a client lists it, at several times the cost. A client that has
    // none of the others is tunnelled.
    let mut provider = provider();
    provider
        .kx_groups
        .retain(|group| group.name() != NamedGroup::secp384r1);
    let mut template = builder(ServerConfig::builder_with_provider, provider)
        .with_client_cert_verifier(clients)
        .with_cert_resolver(Arc::new(ResolvesServerCertUsingSni::new()));
    template.alpn_protocols = vec![ALPN_HTTP1.into(), b"http/1.0".into()];
    template.ignore_client_order = true;
    template.send_tls13_tickets = 1;
    template
}

fn cannot_sign(error: impl std::fmt::Display) -> TlsError {
    TlsError(format!("cannot make a certificate: {error}"))
}
