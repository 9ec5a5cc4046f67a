//! Intermediates that sites left out of their chains, by the address that they were fetched from. They are never
//! trusted: they only help a chain to reach a root.

use std::num::NonZeroUsize;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use tokio::time::Instant;
use url::Url;
use x509_parser::oid_registry::OID_PKIX_ACCESS_DESCRIPTOR_CA_ISSUERS;
use x509_parser::prelude::{GeneralName, ParsedExtension, X509Certificate};

use super::certificates::{self, Purpose};

const MAX_CACHED: NonZeroUsize = NonZeroUsize::new(256).unwrap();
const LIFETIME: Duration = Duration::from_secs(24 * 3600);
const FAILURE_LIFETIME: Duration = Duration::from_secs(15);
const MAX_ADDRESSES: usize = 3;
const MAX_ADDRESS_BYTES: usize = 512;

/// The certificates at an address, or why there are none.
type Fetched = Result<Vec<CertificateDer<'static>>, String>;

#[derive(Debug, smart_default::SmartDefault)]
pub struct Issuers(#[default(Mutex::new(LruCache::sparse(MAX_CACHED)))] Mutex<LruCache<Url, (Fetched, Instant)>>);

impl Issuers {
    pub(super) fn get(&self, address: &Url) -> Option<Fetched> {
        self.0.lock().get(address).filter(|(_, expiry)| Instant::now() < *expiry).map(|(fetched, _)| fetched.clone())
    }

    pub fn knows(&self, address: &Url) -> bool {
        self.get(address).is_some()
    }

    pub fn record(&self, address: Url, body: Result<Vec<u8>, String>) {
        let parse =
            |body: Vec<u8>| certificates::parse(&body, Purpose::Chain).map_err(|_| "no certificate there".into());
        let fetched = body.and_then(parse);
        let expiry = Instant::now() + if fetched.is_ok() { LIFETIME } else { FAILURE_LIFETIME };
        self.0.lock().put(address, (fetched, expiry));
    }
}

/// Where the certificate says that its issuer's can be had.
pub(super) fn addresses(certificate: &X509Certificate<'_>) -> Vec<Url> {
    let descriptions = certificate.extensions().iter().flat_map(|extension| match extension.parsed_extension() {
        ParsedExtension::AuthorityInfoAccess(access) => &access.accessdescs[..],
        _ => &[],
    });
    descriptions
        .filter(|description| description.access_method == OID_PKIX_ACCESS_DESCRIPTOR_CA_ISSUERS)
        .filter_map(|description| match description.access_location {
            GeneralName::URI(text) if text.len() <= MAX_ADDRESS_BYTES => Url::parse(text).ok(),
            _ => None,
        })
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .take(MAX_ADDRESSES)
        .collect()
}
