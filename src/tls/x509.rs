//! A certificate's dates and names. rustls reads neither from an old form of certificate, nor for an unusual host name.

use std::net::IpAddr;

use rustls::pki_types::{CertificateDer, UnixTime};
use x509_parser::prelude::{GeneralName, X509Certificate};

use super::Rejection;
use crate::net::origin::Host;

pub fn fields<'a>(der: &'a CertificateDer<'_>) -> Option<X509Certificate<'a>> {
    x509_parser::parse_x509_certificate(der).ok().map(|(_, certificate)| certificate)
}

pub fn check_dates(certificate: &X509Certificate<'_>, now: UnixTime) -> Result<(), Rejection> {
    let (validity, now) = (certificate.validity(), now.as_secs() as i64);
    if now > validity.not_after.timestamp() {
        return Err(Rejection::Expired(validity.not_after.to_datetime().date()));
    }
    if now < validity.not_before.timestamp() {
        return Err(Rejection::NotYetValid(validity.not_before.to_datetime().date()));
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
            let ip = <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
            ip.ok().map(|ip| Host::from(ip).to_string())
        }
        _ => None,
    };
    extension.iter().flat_map(|extension| &extension.value.general_names).filter_map(text).collect()
}

/// The common name counts only if there are no alternative names, as in curl.
pub fn check_name(certificate: &X509Certificate<'_>, host: &Host) -> Result<(), Rejection> {
    let mut names = alternative_names(certificate);
    if names.is_empty() {
        let common = certificate.subject().iter_common_name().last();
        names.extend(common.and_then(|name| name.as_str().ok()).map(Into::into));
    }
    if names.iter().any(|name| covers(name, host)) { Ok(()) } else { Err(Rejection::WrongName(names)) }
}

/// A wildcard stands for one whole label, and never for the one before a top-level domain.
fn covers(name: &str, host: &Host) -> bool {
    match name.strip_prefix("*.") {
        Some(parent) if host.ip().is_none() && parent.contains('.') => {
            host.as_str().split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(parent))
        }
        Some(_) => false,
        None => name.eq_ignore_ascii_case(host.as_str()),
    }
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
            assert_eq!(covers(name, &Host::parse(host).unwrap()), is_covered, "{name} {host}");
        }
    }
}
