//! Reads what rustls does not give of a certificate: its dates, its names and the size of its key.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::{CertificateDer, UnixTime};
use x509_parser::prelude::{GeneralName, Validity, X509Certificate};
use x509_parser::public_key::PublicKey;

use super::Rejection;
use crate::net::origin::Host;

/// The sizes of RSA key whose signatures rustls can check.
const RSA_BITS: RangeInclusive<usize> = 2048..=8192;

pub fn fields<'a>(der: &'a CertificateDer<'_>) -> Option<X509Certificate<'a>> {
    x509_parser::parse_x509_certificate(der)
        .ok()
        .map(|(_, certificate)| certificate)
}

/// Chromium's name for the key of the first certificate in `pem`: the SHA-256 of its
/// SubjectPublicKeyInfo, in Base64.
pub fn key_hash(pem: &[u8]) -> Option<String> {
    let der = CertificateDer::from(pem::parse(pem).ok()?.into_contents());
    let hash = digest(&SHA256, fields(&der)?.public_key().raw);
    Some(BASE64_STANDARD.encode(hash))
}

pub fn is_in_date(der: &CertificateDer<'_>, now: UnixTime) -> bool {
    fields(der).is_some_and(|certificate| check_dates(certificate.validity(), now).is_ok())
}

pub fn check_dates(validity: &Validity, now: UnixTime) -> Result<(), Rejection> {
    let now = now.as_secs() as i64;
    if now > validity.not_after.timestamp() {
        return Err(Rejection::Expired(validity.not_after.to_datetime().date()));
    }
    if now < validity.not_before.timestamp() {
        return Err(Rejection::NotYetValid(
            validity.not_before.to_datetime().date(),
        ));
    }
    Ok(())
}

/// The names and addresses among the certificate's alternative names.
pub fn alternative_names(certificate: &X509Certificate<'_>) -> Vec<String> {
    let extension = certificate.subject_alternative_name().ok().flatten();
    let text = |name: &GeneralName<'_>| match *name {
        // An address counts only where it is given as one.
        GeneralName::DNSName(name) if name.parse::<IpAddr>().is_ok() => Some(format!("DNS:{name}")),
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let ip = <[u8; 4]>::try_from(bytes)
                .map(IpAddr::from)
                .or(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
            ip.ok().map(|ip| Host::from(ip).to_string())
        }
        _ => None,
    };
    extension
        .iter()
        .flat_map(|extension| &extension.value.general_names)
        .filter_map(text)
        .collect()
}

pub fn common_name<'a>(certificate: &'a X509Certificate<'_>) -> Option<&'a str> {
    certificate
        .subject()
        .iter_common_name()
        .last()?
        .as_str()
        .ok()
}

/// A pin may be in a form that rustls cannot read. Its common name counts if it has no other names,
/// as in curl.
pub fn check_pinned_name(certificate: &X509Certificate<'_>, host: &Host) -> Result<(), Rejection> {
    let mut names = alternative_names(certificate);
    if names.is_empty() {
        names.extend(common_name(certificate).map(String::from));
    }
    check_names(names, host)
}

/// Only for a pin, or for a host whose name rustls refuses.
pub fn check_names(names: Vec<String>, host: &Host) -> Result<(), Rejection> {
    if names.iter().any(|name| covers(name, host)) {
        Ok(())
    } else {
        Err(Rejection::WrongName(names))
    }
}

/// A wildcard stands for one whole label, and never for the one before a top-level domain.
fn covers(name: &str, host: &Host) -> bool {
    match name.strip_prefix("*.") {
        Some(parent) if host.ip().is_none() && parent.contains('.') => host
            .as_str()
            .split_once('.')
            .is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(parent)),
        Some(_) => false,
        None => name.eq_ignore_ascii_case(host.as_str()),
    }
}

pub fn has_unusable_key(certificate: &X509Certificate<'_>) -> bool {
    matches!(certificate.public_key().parsed(), Ok(PublicKey::RSA(rsa)) if !RSA_BITS.contains(&bits(rsa.modulus)))
}

fn bits(number: &[u8]) -> usize {
    let first = number.iter().position(|&byte| byte != 0);
    first.map_or(0, |first| {
        8 * (number.len() - first) - number[first].leading_zeros() as usize
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_covers_one_label_of_a_name() {
        for (name, host, is_covered) in [
            ("*.Blogs.test", "name-.blogs.test", true),
            ("-A.test", "-a.test", true),
            ("*.blogs.test", "a.b.blogs.test", false),
            ("*.blogs.test", "blogs.test", false),
            ("*.test", "a.test", false),
            ("*.0.0.1", "127.0.0.1", false),
        ] {
            assert_eq!(
                covers(name, &Host::parse(host).unwrap()),
                is_covered,
                "{name} {host}"
            );
        }
    }
}
