//! Decides whether a site's certificate is trusted: it is pinned, or rustls finds a chain from it
//! to a CA.

use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, TrustAnchor, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, RootCertStore};
use x509_parser::prelude::X509Certificate;

use super::crypto::{provider, server_name};
use super::issuers::Issuers;
use super::root::{Root, RootRole};
use super::{Rejection, Roots, diagnosis, x509};
use crate::net::origin::Host;

#[derive(Debug)]
pub struct Verifier {
    roots: Roots,
    authorities: Vec<(Root, TrustAnchor<'static>)>,
    pub issuers: Issuers,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(roots: &Roots) -> Self {
        let algorithms = provider().signature_verification_algorithms;
        let mut authorities = Vec::new();
        for root in roots.iter().filter(|root| root.role == RootRole::Authority) {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates([root.der.clone()]);
            authorities.extend(store.roots.pop().map(|anchor| (root.clone(), anchor)));
        }
        Self {
            roots: roots.clone(),
            authorities,
            issuers: Issuers::default(),
            algorithms,
        }
    }

    pub fn verify(
        &self,
        der: &CertificateDer<'_>,
        sent: &[CertificateDer<'_>],
        host: &Host,
        now: UnixTime,
    ) -> Result<(), Rejection> {
        let leaf =
            x509::fields(der).ok_or_else(|| Rejection::Invalid("it cannot be read".into()))?;
        // Dates and names come before the chain, so that nothing is fetched for a certificate that
        // they rule out.
        x509::check_dates(leaf.validity(), now)?;
        if self.roots.iter().any(|root| root.der == *der) {
            return x509::check_pinned_name(&leaf, host);
        }
        let verify_with_rustls = || {
            let parsed = ParsedCertificate::try_from(der)?;
            check_name(&parsed, &leaf, host)?;
            self.check_chain(&parsed, der, sent, now)
        };
        verify_with_rustls()
            .map_err(|rejection| diagnosis::explain(rejection, &leaf, sent, &self.roots, now))
    }

    /// Adds intermediates that have been fetched, until the chain reaches a root.
    fn check_chain(
        &self,
        parsed: &ParsedCertificate<'_>,
        leaf: &CertificateDer<'_>,
        sent: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Rejection> {
        let anchors = self.anchors(now);
        let check = |known: &[CertificateDer<'_>]| {
            verify_server_cert_signed_by_trust_anchor(
                parsed,
                &anchors,
                known,
                now,
                self.algorithms.all,
            )
        };
        let Err(mut problem) = check(sent) else {
            return Ok(());
        };
        // A site may still send an intermediate that its CA has since renewed.
        let mut known: Vec<_> = sent
            .iter()
            .filter(|der| x509::is_in_date(der, now))
            .cloned()
            .collect();
        // Each turn makes the chain longer, and `missing_link` refuses a long one.
        loop {
            match self.issuers.missing_link(leaf, &known) {
                Ok(found) => known.extend(found),
                Err(gap @ Rejection::IssuerAt(_)) => return Err(gap),
                Err(gap) if problem == CertificateError::UnknownIssuer.into() => return Err(gap),
                Err(_) => return Err(problem.into()),
            }
            let Err(next) = check(&known) else {
                return Ok(());
            };
            problem = next;
        }
    }

    /// rustls lets any anchor sign, whatever its dates. So it is given only the CAs that are valid
    /// at this handshake.
    fn anchors(&self, now: UnixTime) -> RootCertStore {
        let in_date = self
            .authorities
            .iter()
            .filter(|(root, _)| root.is_in_date(now));
        in_date.map(|(_, anchor)| anchor.clone()).collect()
    }
}

fn check_name(
    parsed: &ParsedCertificate<'_>,
    leaf: &X509Certificate<'_>,
    host: &Host,
) -> Result<(), Rejection> {
    match server_name(host) {
        Some(name) => verify_server_name(parsed, &name)
            .map_err(|_| Rejection::WrongName(x509::alternative_names(leaf))),
        None => x509::check_names(x509::alternative_names(leaf), host),
    }
}
