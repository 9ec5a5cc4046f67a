//! Finds out whether a client has a certificate of its own, which interception cannot pass on to a
//! site.

use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::ClientHello;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

use super::crypto::provider;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OwnCertificate {
    Absent,
    Presented,
    /// The client is a browser, which is asked only for a site that asks too.
    NotAsked,
    /// The client is a browser that has been asked, and has none.
    Declined,
}

impl OwnCertificate {
    pub fn may_be_present(self) -> bool {
        matches!(self, Self::Presented | Self::NotAsked)
    }
}

/// A browser that is asked for a certificate drops the connection, and may wait for its user to
/// choose one. Chromium and Safari are known by the reserved cipher suites of RFC 8701, which TLS
/// libraries do not offer by default.
pub fn is_from_a_browser(hello: &ClientHello<'_>) -> bool {
    hello
        .cipher_suites()
        .iter()
        .any(|&suite| u16::from(suite) & 0x0f0f == 0x0a0a)
}

/// Asks for a certificate, and takes any or none. It grants nothing, so nothing is checked: the
/// site does that.
#[derive(Debug)]
pub struct AnyCertificate;

impl ClientCertVerifier for AnyCertificate {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    /// Given a list of CAs, Java and Go would keep back a certificate from another.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    /// A client keeps back a certificate whose key fits none of these.
    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        /// `rsa_pss_pss_sha256`, for which rustls has no name.
        const RSA_PSS_KEY: SignatureScheme = SignatureScheme::Unknown(0x0809);
        let mut schemes = provider()
            .signature_verification_algorithms
            .supported_schemes();
        schemes.extend([SignatureScheme::ED448, RSA_PSS_KEY]);
        schemes
    }
}
