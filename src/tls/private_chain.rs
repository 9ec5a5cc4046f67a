//! Checks a chain that rustls has refused, against the certificates in `extra_roots` alone. Private CAs issue forms
//! that no public one does, because `openssl` makes them by default.

use aws_lc_rs::signature::{
    RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY, RSA_PKCS1_1024_8192_SHA512_FOR_LEGACY_USE_ONLY, UnparsedPublicKey,
};
use rustls::pki_types::{CertificateDer, UnixTime};
use x509_parser::prelude::{X509Certificate, X509Version};

use super::provider;
use super::x509::{check_dates, fields};

/// This many of the intermediates that a site sends are looked at, which bounds the signatures to check.
const MAX_INTERMEDIATES: usize = 6;

pub fn leads_to(
    named: &[CertificateDer<'_>],
    leaf: &X509Certificate<'_>,
    sent: &[CertificateDer<'_>],
    now: UnixTime,
) -> bool {
    let named: Vec<_> = named.iter().filter_map(fields).filter(|root| root.is_ca() || is_v1_root(root)).collect();
    let sent: Vec<_> = sent.iter().take(MAX_INTERMEDIATES).filter_map(fields).filter(|one| one.is_ca()).collect();
    let mut child = leaf;
    for depth in 0..=MAX_INTERMEDIATES {
        let is_signer = |ca: &&X509Certificate<'_>| {
            ca.subject() == child.issuer() && may_sign(ca, depth, now) && has_signed(ca, child)
        };
        if !is_for_servers(child) {
            return false;
        }
        if named.iter().any(|root| is_signer(&root)) {
            return true;
        }
        let Some(parent) = sent.iter().find(is_signer) else { return false };
        child = parent;
    }
    false
}

/// X.509 v1 has no way to mark a CA.
fn is_v1_root(certificate: &X509Certificate<'_>) -> bool {
    certificate.version() == X509Version::V1 && certificate.subject() == certificate.issuer()
}

fn is_for_servers(certificate: &X509Certificate<'_>) -> bool {
    let is_understood =
        certificate.extensions().iter().all(|one| !one.critical || !one.parsed_extension().unsupported());
    let uses = certificate.extended_key_usage();
    is_understood && uses.is_ok_and(|uses| uses.is_none_or(|uses| uses.value.server_auth || uses.value.any))
}

/// `depth` is the number of intermediates below it. Name constraints are not applied here, so they rule a CA out.
fn may_sign(ca: &X509Certificate<'_>, depth: usize, now: UnixTime) -> bool {
    let max_depth = ca.basic_constraints().ok().flatten().and_then(|bounds| bounds.value.path_len_constraint);
    max_depth.is_none_or(|max| depth <= max as usize)
        && ca.key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()))
        && matches!(ca.name_constraints(), Ok(None))
        && check_dates(ca, now).is_ok()
}

/// A short RSA key passes. SHA-1 and MD5 do not, because such a signature can be moved to another certificate.
fn has_signed(ca: &X509Certificate<'_>, child: &X509Certificate<'_>) -> bool {
    let key = &*ca.public_key().subject_public_key.data;
    let (message, signature) = (child.tbs_certificate.as_ref(), &*child.signature_value.data);
    let usual = provider().signature_verification_algorithms.all;
    let short = [&RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY, &RSA_PKCS1_1024_8192_SHA512_FOR_LEGACY_USE_ONLY];
    usual.iter().any(|algorithm| algorithm.verify_signature(key, message, signature).is_ok())
        || short.into_iter().any(|algorithm| UnparsedPublicKey::new(algorithm, key).verify(message, signature).is_ok())
}
