//! Intermediates that sites left out of their chains, by the address that they were fetched from.
//! They are never trusted: they only help a chain to reach a root.

use std::num::NonZeroUsize;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use tokio::time::Instant;
use url::Url;
use x509_parser::oid_registry::OID_PKIX_ACCESS_DESCRIPTOR_CA_ISSUERS;
use x509_parser::prelude::{GeneralName, ParsedExtension, X509Certificate};

use super::certificates::{self, CertificateUse};
use super::{Rejection, Unfetched, x509};

const MAX_CACHED: NonZeroUsize = NonZeroUsize::new(256).unwrap();
const LIFETIME: Duration = Duration::from_secs(24 * 3600);
const FAILURE_LIFETIME: Duration = Duration::from_secs(15);
/// Long enough for the handshakes that waited for the fetch, and over by their next attempts.
const PASSING_FAILURE_LIFETIME: Duration = Duration::from_secs(1);
/// A chain is followed this far in search of a missing intermediate.
const MAX_DEPTH: usize = 6;
const MAX_ADDRESSES: usize = 3;
const MAX_ADDRESS_BYTES: usize = 512;

/// The certificates at an address, or why there are none.
type Fetched = Result<Vec<CertificateDer<'static>>, Unfetched>;

#[derive(Debug, smart_default::SmartDefault)]
pub struct Issuers(
    #[default(Mutex::new(LruCache::sparse(MAX_CACHED)))] Mutex<LruCache<Url, (Fetched, Instant)>>,
);

impl Issuers {
    fn get(&self, address: &Url) -> Option<Fetched> {
        self.0
            .lock()
            .get(address)
            .filter(|(_, expiry)| Instant::now() < *expiry)
            .map(|(fetched, _)| fetched.clone())
    }

    pub fn knows(&self, address: &Url) -> bool {
        self.get(address).is_some()
    }

    pub fn record(&self, address: Url, body: Result<Vec<u8>, Unfetched>) {
        let parse = |body: Vec<u8>| {
            certificates::parse(&body, CertificateUse::Chain)
                .map_err(|_| Unfetched::lasting("no certificate there"))
        };
        let fetched = body.and_then(parse);
        let lifetime = match &fetched {
            Ok(_) => LIFETIME,
            Err(failure) if failure.may_pass => PASSING_FAILURE_LIFETIME,
            Err(_) => FAILURE_LIFETIME,
        };
        let expiry = Instant::now() + lifetime;
        self.0.lock().put(address, (fetched, expiry));
    }

    /// What has been fetched for the first certificate in the chain whose issuer is not among
    /// `known`.
    pub(super) fn missing_link(
        &self,
        leaf: &CertificateDer<'_>,
        known: &[CertificateDer<'_>],
    ) -> Result<Vec<CertificateDer<'static>>, Rejection> {
        let chain = std::iter::successors(x509::fields(leaf), |child| issuer_among(known, child));
        for child in chain.take(MAX_DEPTH) {
            if child.subject() == child.issuer() {
                return Err(Rejection::UnknownIssuer(child.issuer().to_string()));
            }
            if issuer_among(known, &child).is_none() {
                return self.fetched_for(&child);
            }
        }
        Err(Rejection::Invalid("its chain is too long".into()))
    }

    fn fetched_for(
        &self,
        child: &X509Certificate<'_>,
    ) -> Result<Vec<CertificateDer<'static>>, Rejection> {
        let mut rejection = Rejection::UnknownIssuer(child.issuer().to_string());
        let mut to_ask = Vec::new();
        for address in addresses(child) {
            let problem = match self.get(&address) {
                None => {
                    to_ask.push(address);
                    continue;
                }
                Some(Ok(found)) if issuer_among(&found, child).is_some() => return Ok(found),
                Some(Ok(_)) => Unfetched::lasting("another certificate is there"),
                Some(Err(problem)) => problem,
            };
            if !rejection.may_pass() {
                rejection = Rejection::IssuerNotFetched(address.into(), problem);
            }
        }
        // One that has never been asked goes before one that has failed.
        let next = to_ask
            .into_iter()
            .min_by_key(|address| self.0.lock().contains(address));
        Err(next.map_or(rejection, Rejection::IssuerAt))
    }
}

fn issuer_among<'a>(
    known: &'a [CertificateDer<'_>],
    child: &X509Certificate<'_>,
) -> Option<X509Certificate<'a>> {
    known
        .iter()
        .filter_map(x509::fields)
        .find(|one| one.subject().as_raw() == child.issuer().as_raw())
}

/// Where the certificate says that its issuer's can be had.
fn addresses(certificate: &X509Certificate<'_>) -> Vec<Url> {
    let descriptions =
        certificate
            .extensions()
            .iter()
            .flat_map(|extension| match extension.parsed_extension() {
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
