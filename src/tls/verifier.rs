//! Decides whether a site's certificate is trusted.

use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, Error, RootCertStore};
use x509_parser::oid_registry::{OID_PKCS1_MD5WITHRSAENC, OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA};
use x509_parser::prelude::{X509Certificate, X509Version};

use super::issuers::{self, Issuers};
use super::x509::{check_dates, fields};
use super::{Rejection, Roots, private_chain, provider, x509};
use crate::net::origin::Host;

/// A chain is followed this far in search of a missing intermediate.
const MAX_DEPTH: usize = 6;
/// x509-parser has no name for it.
const ECDSA_WITH_SHA1: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 1];

#[derive(Debug)]
pub struct Verifier {
    store: RootCertStore,
    /// The certificates in `extra_roots`.
    named: Vec<CertificateDer<'static>>,
    pub issuers: Issuers,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(roots: &Roots) -> Self {
        let mut store = RootCertStore::empty();
        // rustls lets any anchor sign. A site's own certificate must vouch for that site alone.
        let may_sign = |der: &&CertificateDer<'_>| !fields(der).is_some_and(|one| says_it_is_no_ca(&one));
        store.add_parsable_certificates(roots.system.iter().chain(roots.extra.iter().filter(may_sign)).cloned());
        let algorithms = provider().signature_verification_algorithms;
        Self { store, named: roots.extra.clone(), issuers: Issuers::default(), algorithms }
    }

    /// Dates and names are checked first, so that nothing is fetched for a certificate that they rule out.
    pub fn verify(
        &self,
        der: &CertificateDer<'_>,
        sent: &[CertificateDer<'_>],
        host: &Host,
        now: UnixTime,
    ) -> Result<(), Rejection> {
        let leaf = fields(der).ok_or_else(|| Rejection::Invalid("it cannot be read".into()))?;
        check_dates(&leaf, now)?;
        x509::check_name(&leaf, host)?;
        if self.named.iter().any(|named| named == der) {
            return Ok(());
        }
        let outcome =
            old_form(&leaf).map_or_else(|| self.check_chain(der, sent, now), |form| Err(Rejection::OldForm(form)));
        match outcome {
            Err(_) if private_chain::leads_to(&self.named, &leaf, sent, now) => Ok(()),
            Err(_) if leaf.subject() == leaf.issuer() => Err(Rejection::SelfSigned),
            Err(_) if has_weak_signature(&leaf) => Err(Rejection::WeakSignature),
            outcome => outcome,
        }
    }

    /// Adds intermediates that have been fetched, until the chain reaches a root.
    fn check_chain(
        &self,
        leaf: &CertificateDer<'_>,
        sent: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Rejection> {
        let parsed = ParsedCertificate::try_from(leaf).map_err(rejection)?;
        let check = |known: &[CertificateDer<'_>]| {
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.store, known, now, self.algorithms.all)
        };
        let Err(mut problem) = check(sent) else { return Ok(()) };
        // A site may still send an intermediate that its CA has since renewed.
        let is_current = |der: &&CertificateDer<'_>| fields(der).is_some_and(|one| check_dates(&one, now).is_ok());
        let mut known: Vec<_> = sent.iter().filter(is_current).cloned().collect();
        // Each turn makes the chain longer, so `MAX_DEPTH` ends the loop.
        loop {
            match self.missing_link(leaf, &known) {
                Ok(found) => known.extend(found),
                Err(gap @ Rejection::IssuerAt(_)) => return Err(gap),
                Err(gap) if problem == CertificateError::UnknownIssuer.into() => return Err(gap),
                Err(_) => return Err(rejection(problem)),
            }
            let Err(next) = check(&known) else { return Ok(()) };
            problem = next;
        }
    }

    /// What has been fetched for the first certificate in the chain whose issuer is not among `known`.
    fn missing_link(
        &self,
        leaf: &CertificateDer<'_>,
        known: &[CertificateDer<'_>],
    ) -> Result<Vec<CertificateDer<'static>>, Rejection> {
        let chain = std::iter::successors(fields(leaf), |child| issuer_among(known, child));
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

    fn fetched_for(&self, child: &X509Certificate<'_>) -> Result<Vec<CertificateDer<'static>>, Rejection> {
        let mut rejection = Rejection::UnknownIssuer(child.issuer().to_string());
        for address in issuers::addresses(child) {
            let problem = match self.issuers.get(&address) {
                None => return Err(Rejection::IssuerAt(address)),
                Some(Ok(found)) if issuer_among(&found, child).is_some() => return Ok(found),
                Some(Ok(_)) => "another certificate is there".into(),
                Some(Err(problem)) => problem,
            };
            rejection = Rejection::IssuerNotFetched(address.into(), problem);
        }
        Err(rejection)
    }
}

fn says_it_is_no_ca(certificate: &X509Certificate<'_>) -> bool {
    certificate.basic_constraints().is_ok_and(|found| found.is_some_and(|constraints| !constraints.value.ca))
}

fn issuer_among<'a>(known: &'a [CertificateDer<'_>], child: &X509Certificate<'_>) -> Option<X509Certificate<'a>> {
    known.iter().filter_map(fields).find(|one| one.subject().as_raw() == child.issuer().as_raw())
}

fn old_form(leaf: &X509Certificate<'_>) -> Option<&'static str> {
    if leaf.version() != X509Version::V3 {
        Some("is in the old X.509 v1 form")
    } else if x509::alternative_names(leaf).is_empty() {
        Some("has only a common name")
    } else {
        leaf.is_ca().then_some("is marked as a CA's")
    }
}

fn has_weak_signature(leaf: &X509Certificate<'_>) -> bool {
    let algorithm = &leaf.signature_algorithm.algorithm;
    [OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA, OID_PKCS1_MD5WITHRSAENC].contains(algorithm)
        || algorithm.as_bytes() == ECDSA_WITH_SHA1
}

fn rejection(error: Error) -> Rejection {
    use CertificateError::*;
    let invalid = |problem: &str| Rejection::Invalid(problem.into());
    match error {
        Error::InvalidCertificate(Expired | ExpiredContext { .. }) => {
            invalid("an intermediate in its chain has expired")
        }
        Error::InvalidCertificate(InvalidPurpose | InvalidPurposeContext { .. }) => invalid("it is not for a server"),
        Error::InvalidCertificate(UnsupportedSignatureAlgorithmContext { .. }) => Rejection::WeakSignature,
        Error::InvalidCertificate(BadSignature | UnsupportedSignatureAlgorithmForPublicKeyContext { .. }) => {
            Rejection::WrongSignature
        }
        other => Rejection::within(&other).unwrap_or_else(|| Rejection::Invalid(other.to_string())),
    }
}
