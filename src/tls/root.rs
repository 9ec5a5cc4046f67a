//! A certificate that the user or the system trusts, and how far that trust goes.

use rustls::pki_types::{CertificateDer, UnixTime};
use x509_parser::prelude::{Validity, X509Certificate, X509Version};

use super::{Rejection, x509};
use crate::net::origin::Host;

#[derive(Clone, Debug)]
pub struct Root {
    pub der: CertificateDer<'static>,
    pub role: RootRole,
    validity: Validity,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RootRole {
    /// A CA's certificate. It vouches for what it has signed.
    Authority,
    /// A site's own certificate. It vouches only for itself.
    Pin,
    /// A pin in a form that other programs take for a CA's.
    PinLikeAuthority,
}

impl Root {
    /// `None` if it cannot be read.
    pub fn new(der: CertificateDer<'static>) -> Option<Self> {
        let certificate = x509::fields(&der)?;
        let role = role_of(&certificate);
        let validity = certificate.validity().clone();
        Some(Self {
            der,
            role,
            validity,
        })
    }

    pub fn check_dates(&self, now: UnixTime) -> Result<(), Rejection> {
        x509::check_dates(&self.validity, now)
    }

    pub fn is_in_date(&self, now: UnixTime) -> bool {
        self.check_dates(now).is_ok()
    }

    /// Whether `host` may present this very certificate.
    pub fn is_for(&self, host: &Host) -> bool {
        x509::fields(&self.der)
            .is_some_and(|certificate| x509::check_pinned_name(&certificate, host).is_ok())
    }
}

/// `CA:TRUE` alone does not show a CA, because `openssl req -x509` puts it in a server's
/// certificate too.
fn role_of(certificate: &X509Certificate<'_>) -> RootRole {
    let common_name = x509::common_name(certificate).unwrap_or_default();
    if certificate.version() == X509Version::V1 {
        // It has no way to mark a CA, so it is one only if no site could go by its name.
        let is_root =
            certificate.subject() == certificate.issuer() && host_in(common_name).is_none();
        return if is_root {
            RootRole::Authority
        } else {
            RootRole::PinLikeAuthority
        };
    }
    let key_usage = certificate.key_usage().ok().flatten();
    let key_usage = key_usage.as_ref();
    let signs_certificates = key_usage.map(|usage| usage.value.key_cert_sign());
    let purposes = certificate.extended_key_usage().ok().flatten();
    let is_for_servers = purposes.is_some_and(|purposes| purposes.value.server_auth);
    // A single word, such as `ca` or `root`, is what people call a private CA.
    let is_a_sites_name = |name: &str| {
        host_in(name)
            .is_some_and(|host| host.as_str() == "localhost" || host.as_str().contains(['.', ':']))
    };
    let alternative_names = x509::alternative_names(certificate);
    let names_a_site = is_a_sites_name(common_name) || !alternative_names.is_empty();
    let shakes_hands = key_usage
        .is_some_and(|usage| usage.value.digital_signature() || usage.value.key_encipherment());
    let can_serve_a_site =
        shakes_hands && alternative_names.iter().any(|name| is_a_sites_name(name));
    let is_authority = match signs_certificates {
        // Real CAs have a host's name, as Kubernetes's does, or `serverAuth`, as intermediates do,
        // but not both.
        Some(true) => !(names_a_site && is_for_servers || can_serve_a_site),
        Some(false) => false,
        None => !names_a_site && !is_for_servers,
    };
    if certificate.is_ca() && is_authority {
        RootRole::Authority
    } else if certificate.is_ca() || signs_certificates == Some(true) {
        RootRole::PinLikeAuthority
    } else {
        RootRole::Pin
    }
}

fn host_in(name: &str) -> Option<Host> {
    Host::parse(name.trim_start_matches("*.")).ok()
}

#[cfg(test)]
mod tests {
    use rcgen::{
        BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
        KeyUsagePurpose,
    };

    use super::*;

    /// `marks` has a word for each extension.
    fn role(common_name: &str, marks: &str) -> RootRole {
        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(DnType::CommonName, common_name);
        for mark in marks.split_whitespace() {
            match mark {
                "CA:TRUE" => params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained),
                "CA:FALSE" => params.is_ca = IsCa::ExplicitNoCa,
                "keyCertSign" => params.key_usages.push(KeyUsagePurpose::KeyCertSign),
                "digitalSignature" => params.key_usages.push(KeyUsagePurpose::DigitalSignature),
                "serverAuth" => params
                    .extended_key_usages
                    .push(ExtendedKeyUsagePurpose::ServerAuth),
                name => params
                    .subject_alt_names
                    .push(rcgen::SanType::DnsName(name.try_into().unwrap())),
            }
        }
        let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
        Root::new(certificate.der().clone()).unwrap().role
    }

    #[test]
    fn a_ca_is_told_from_a_sites_own_certificate() {
        for (common_name, marks, expected) in [
            ("Example Root", "CA:TRUE keyCertSign", RootRole::Authority),
            ("test-ca", "CA:TRUE", RootRole::Authority),
            (
                "ca.example.test",
                "CA:TRUE keyCertSign",
                RootRole::Authority,
            ),
            (
                "kubernetes",
                "CA:TRUE keyCertSign digitalSignature kubernetes",
                RootRole::Authority,
            ),
            ("R3", "CA:TRUE keyCertSign serverAuth", RootRole::Authority),
            ("printer", "CA:TRUE printer", RootRole::PinLikeAuthority),
            ("printer", "CA:TRUE serverAuth", RootRole::PinLikeAuthority),
            (
                "printer",
                "CA:TRUE digitalSignature",
                RootRole::PinLikeAuthority,
            ),
            (
                "printer",
                "CA:TRUE keyCertSign serverAuth printer",
                RootRole::PinLikeAuthority,
            ),
            (
                "Vault",
                "CA:TRUE keyCertSign example.test",
                RootRole::Authority,
            ),
            (
                "printer",
                "CA:TRUE keyCertSign digitalSignature printer.test",
                RootRole::PinLikeAuthority,
            ),
            ("printer", "keyCertSign", RootRole::PinLikeAuthority),
            ("localhost", "CA:TRUE", RootRole::PinLikeAuthority),
            ("*.example.test", "CA:TRUE", RootRole::PinLikeAuthority),
            ("192.0.2.1", "CA:TRUE", RootRole::PinLikeAuthority),
            ("Example Root", "CA:FALSE", RootRole::Pin),
            ("printer", "printer", RootRole::Pin),
        ] {
            assert_eq!(role(common_name, marks), expected, "{common_name}: {marks}");
        }
    }
}
