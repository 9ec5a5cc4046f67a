//! Reads certificates in the forms that people save and that CAs publish: PEM, DER and PKCS#7.

use std::path::Path;

use rustls::pki_types::CertificateDer;
use x509_parser::asn1_rs::{Any, Class, FromBer, Tag};

use super::pem_blocks;
use crate::util::files;

/// The encoded identifiers of `serverAuth` and `anyExtendedKeyUsage`.
const SERVER_USES: [&[u8]; 2] = [&[0x2b, 6, 1, 5, 5, 7, 3, 1], &[0x55, 0x1d, 0x25, 0]];

type Certificates = Vec<CertificateDer<'static>>;

/// What a file's certificates are wanted for. Trust settings in the file concern only roots.
#[derive(Clone, Copy, PartialEq)]
pub enum CertificateUse {
    Trust,
    Chain,
}

/// At least one certificate.
pub fn read(path: &Path, purpose: CertificateUse) -> Result<Certificates, String> {
    let name = path.display();
    let bytes = files::read_bytes(path).map_err(|error| format!("cannot read {name}: {error}"))?;
    parse(&bytes, purpose).map_err(|problem| format!("{name} {problem}"))
}

/// An error completes a sentence that begins with the file's name.
pub fn parse(bytes: &[u8], purpose: CertificateUse) -> Result<Certificates, String> {
    const EXPECTED: &str = "expected PEM (-----BEGIN CERTIFICATE-----), DER or PKCS#7";
    if is_der(bytes) {
        return from_der(bytes).ok_or_else(|| {
            format!("is not a certificate file, or is cut off; {EXPECTED}. `openssl pkcs12` converts a .p12 or .pfx")
        });
    }
    if bytes
        .windows(6)
        .any(|start| matches!(start, [0x30, 0x82, _, _, 0x30, 0x81 | 0x82]))
    {
        return Err(
            "has a DER certificate after text; give it a file of its own, or save it as PEM".into(),
        );
    }
    let mut found = Vec::new();
    for pem_blocks::PemBlock {
        label,
        line,
        contents,
        ..
    } in pem_blocks::parse(bytes)?
    {
        let damaged = || {
            format!("has a damaged or cut-off certificate at line {line}; copy that block again")
        };
        match label.as_str() {
            "CERTIFICATE" | "X509 CERTIFICATE" | "X.509 CERTIFICATE" | "PKCS7" | "CMS" => {
                found.extend(from_der(&contents).ok_or_else(damaged)?);
            }
            "TRUSTED CERTIFICATE" => {
                let (certificate, settings) = split_certificate(&contents).ok_or_else(damaged)?;
                if purpose == CertificateUse::Trust
                    && !is_trusted_for_servers(settings).ok_or_else(damaged)?
                {
                    return Err(format!(
                        "has a TRUSTED CERTIFICATE at line {line} that is marked as not trusted for servers; remove it"
                    ));
                }
                found.push(certificate);
            }
            other
                if ["KEY", "PARAMETERS", "CRL", "REQUEST"]
                    .iter()
                    .any(|kind| other.ends_with(kind)) => {}
            _ => {
                return Err(format!(
                    "has a block of an unknown kind at line {line}; {EXPECTED}"
                ));
            }
        }
    }
    if found.is_empty() {
        Err(format!("is not a certificate file; {EXPECTED}"))
    } else {
        Ok(found)
    }
}

/// A sequence too long for a one-byte length, which no text begins with.
fn is_der(bytes: &[u8]) -> bool {
    matches!(bytes, [0x30, 0x80..=0x83, ..])
}

fn from_der(mut bytes: &[u8]) -> Option<Certificates> {
    let mut found = Vec::new();
    while !bytes.is_empty() {
        if let Some((certificate, rest)) = split_certificate(bytes) {
            found.push(certificate);
            bytes = rest;
        } else {
            let (rest, message) = Any::from_ber(bytes).ok()?;
            found.extend(from_pkcs7(&message)?);
            bytes = rest;
        }
        // Editors and `echo` add a line end.
        bytes = bytes.trim_ascii_start();
    }
    Some(found).filter(|found| !found.is_empty())
}

fn split_certificate(bytes: &[u8]) -> Option<(CertificateDer<'static>, &[u8])> {
    let (rest, _) = x509_parser::parse_x509_certificate(bytes).ok()?;
    Some((bytes[..bytes.len() - rest.len()].to_vec().into(), rest))
}

/// `ContentInfo { type, [0] SignedData { .., [0] certificates, .. } }`, from RFC 5652.
fn from_pkcs7(message: &Any<'_>) -> Option<Certificates> {
    let content = items(message.data).find(is_first_option)?;
    let signed_data = items(content.data).next()?;
    let mut list = items(signed_data.data).find(is_first_option)?.data;
    let mut found = Vec::new();
    while !list.is_empty() {
        let (certificate, rest) = split_certificate(list)?;
        found.push(certificate);
        list = rest;
    }
    Some(found)
}

/// Reads what OpenSSL puts after the certificate: `{ trusted uses, [0] rejected uses, .. }`, each
/// optional.
fn is_trusted_for_servers(settings: &[u8]) -> Option<bool> {
    if settings.is_empty() {
        return Some(true);
    }
    let (_, settings) = Any::from_ber(settings).ok()?;
    let names_servers = |uses: Any<'_>| items(uses.data).any(|id| SERVER_USES.contains(&id.data));
    let trusted = items(settings.data)
        .find(|item| item.class() == Class::Universal && item.tag() == Tag::Sequence);
    Some(
        trusted.is_none_or(names_servers)
            && !items(settings.data)
                .find(is_first_option)
                .is_some_and(names_servers),
    )
}

fn is_first_option(item: &Any<'_>) -> bool {
    item.class() == Class::ContextSpecific && item.tag() == Tag(0)
}

fn items(mut bytes: &[u8]) -> impl Iterator<Item = Any<'_>> {
    std::iter::from_fn(move || {
        let (rest, item) = Any::from_ber(bytes).ok()?;
        bytes = rest;
        Some(item)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tls::certificate_pem;

    fn certificate() -> Vec<u8> {
        rcgen::generate_simple_self_signed(["a.test".into()])
            .unwrap()
            .cert
            .der()
            .to_vec()
    }

    fn trusted(der: &[u8], settings: &[u8]) -> String {
        certificate_pem(&[der, settings].concat()).replace(" CERTIFICATE-", " TRUSTED CERTIFICATE-")
    }

    #[test]
    fn every_saved_form_of_a_bundle_gives_both_certificates() {
        let a = certificate();
        let b = certificate();
        let first = certificate_pem(&a);
        let second = certificate_pem(&b);
        let both = format!("{first}{second}");
        let for_servers = [&[0x30, 12, 0x30, 10, 6, 8], SERVER_USES[0]].concat();
        let forms: [Vec<u8>; 9] = [
            [
                b"Soci\xe9t\xe9\n",
                first.as_bytes(),
                b"# \x93\xfa\x96\x7b\n",
                second.as_bytes(),
            ]
            .concat(),
            format!("\u{feff}{both}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect(),
            format!("\u{feff}{first}\u{feff}{second}")
                .replace('\n', "\r\n")
                .into(),
            format!("{}{second}", first.trim_end()).into(),
            both.replace('\n', " \n  ").into(),
            format!("{both}# {}", first.replace('\n', "\n# ")).into(),
            format!("{first}{}", trusted(&b, &[])).into(),
            format!("{}{second}", trusted(&a, &for_servers)).into(),
            [&a[..], b"\n", &b, b"\r\n"].concat(),
        ];
        for (number, form) in forms.iter().enumerate() {
            assert_eq!(
                parse(form, CertificateUse::Trust),
                Ok(vec![a.clone().into(), b.clone().into()]),
                "form {number}"
            );
        }
    }

    #[test]
    fn utf16_that_cannot_be_read_is_named_as_the_cause() {
        let pem = certificate_pem(&certificate()).into_bytes();
        let unmarked: Vec<u8> = pem.iter().flat_map(|&byte| [byte, 0]).collect();
        let marked = [b"\xff\xfe", &unmarked[..]].concat();
        for file in [
            unmarked,
            [&pem[..], &marked].concat(),
            [&marked[..], &pem].concat(),
        ] {
            assert!(
                parse(&file, CertificateUse::Trust)
                    .unwrap_err()
                    .contains("UTF-16")
            );
        }
    }

    #[test]
    fn a_block_that_is_cut_anywhere_is_refused_by_its_line() {
        let first = certificate_pem(&certificate());
        let second = certificate_pem(&certificate());
        let line = format!("line {}", first.lines().count() + 1);
        for end in 6..second.len() - 1 {
            for after in ["", &format!("\n{first}")] {
                let problem = parse(
                    format!("{first}{}{after}", &second[..end]).as_bytes(),
                    CertificateUse::Trust,
                )
                .unwrap_err();
                assert!(problem.contains(&line), "{end}: {problem}");
            }
        }
        let headless = format!("{first}{}", &second[40..]);
        assert!(
            parse(headless.as_bytes(), CertificateUse::Trust)
                .unwrap_err()
                .contains("cut off")
        );
    }

    #[test]
    fn der_that_is_cut_or_followed_by_something_else_is_refused() {
        let der = certificate();
        assert!((0..der.len()).all(|end| parse(&der[..end], CertificateUse::Trust).is_err()));
        assert!(parse(&[&der[..], &der[..50]].concat(), CertificateUse::Trust).is_err());
        let after_pem = [certificate_pem(&der).as_bytes(), &der].concat();
        assert!(
            parse(&after_pem, CertificateUse::Trust)
                .unwrap_err()
                .contains("DER certificate after text")
        );
    }

    #[test]
    fn a_certificate_that_its_file_distrusts_is_no_root() {
        let rejected = [&[0x30, 12, 0xa0, 10, 6, 8], SERVER_USES[0]].concat();
        let for_mail = [0x30, 12, 0x30, 10, 6, 8, 0x2b, 6, 1, 5, 5, 7, 3, 4];
        for settings in [&rejected[..], &for_mail] {
            let file = trusted(&certificate(), settings);
            assert!(
                parse(file.as_bytes(), CertificateUse::Trust)
                    .unwrap_err()
                    .contains("not trusted for servers")
            );
            assert!(parse(file.as_bytes(), CertificateUse::Chain).is_ok());
        }
    }
}
