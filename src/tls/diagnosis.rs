//! Finds the cause that a user can act on, once a certificate has been refused. Nothing here can
//! accept one.

use rustls::pki_types::{CertificateDer, UnixTime};
use x509_parser::oid_registry::{
    OID_PKCS1_MD5WITHRSAENC, OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA,
};
use x509_parser::prelude::{X509Certificate, X509Version};

use super::root::RootRole;
use super::{Rejection, Roots, x509};

/// x509-parser has no name for it.
const ECDSA_WITH_SHA1: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 1];

pub fn explain(
    rejection: Rejection,
    leaf: &X509Certificate<'_>,
    sent: &[CertificateDer<'_>],
    roots: &Roots,
    now: UnixTime,
) -> Rejection {
    if matches!(&rejection, Rejection::WrongName(names) if !names.is_empty()) {
        return rejection;
    }
    if leaf.subject() == leaf.issuer() {
        return Rejection::SelfSigned;
    }
    if has_weak_signature(leaf) {
        return Rejection::WeakSignature;
    }
    if let Some(form) = old_form(leaf) {
        return Rejection::OldForm(form);
    }
    match rejection {
        Rejection::UnknownIssuer(_) | Rejection::IssuerNotFetched(..) | Rejection::Invalid(_) => {
            unfit_root(leaf, sent, roots, now).unwrap_or(rejection)
        }
        _ => rejection,
    }
}

fn has_weak_signature(leaf: &X509Certificate<'_>) -> bool {
    let algorithm = &leaf.signature_algorithm.algorithm;
    [
        OID_PKCS1_SHA1WITHRSA,
        OID_SHA1_WITH_RSA,
        OID_PKCS1_MD5WITHRSAENC,
    ]
    .contains(algorithm)
        || algorithm.as_bytes() == ECDSA_WITH_SHA1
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

/// Why a root that the chain names as an issuer was not let sign.
fn unfit_root(
    leaf: &X509Certificate<'_>,
    sent: &[CertificateDer<'_>],
    roots: &Roots,
    now: UnixTime,
) -> Option<Rejection> {
    let sent: Vec<_> = sent.iter().filter_map(x509::fields).collect();
    for root in roots
        .iter()
        .filter(|root| root.role != RootRole::Authority || !root.is_in_date(now))
    {
        let certificate = x509::fields(&root.der)?;
        let subject = certificate.subject();
        if sent
            .iter()
            .chain([leaf])
            .any(|child| child.issuer() == subject)
        {
            return Some(match root.check_dates(now) {
                Err(lapse) => Rejection::RootOutOfDate(subject.to_string(), Box::new(lapse)),
                Ok(()) => Rejection::SignedByPin(subject.to_string()),
            });
        }
    }
    None
}
