//! What rustls calls during a handshake with a site: the check of its certificate, and the choice
//! of ours.

use std::cell::Cell;
use std::sync::Arc;

use rustls::client::ResolvesClientCert;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

use super::verifier::Verifier;
use super::{Rejection, x509};
use crate::net::origin::Host;

tokio::task_local! {
    /// Whether the site has asked for a certificate. rustls tells only the resolver, which
    /// handshakes must share if their sessions are to be resumed.
    pub static WAS_ASKED: Cell<bool>;
}

#[derive(Debug)]
pub struct ClientCertificate(pub Option<Arc<CertifiedKey>>);

impl ResolvesClientCert for ClientCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        _ = WAS_ASKED.try_with(|was_asked| was_asked.set(true));
        self.0.clone()
    }

    fn has_certs(&self) -> bool {
        self.0.is_some()
    }
}

#[derive(Debug)]
pub struct SiteCheck {
    pub verifier: Arc<Verifier>,
    pub accepts_any: bool,
    /// The name to check, if it is one that rustls cannot carry.
    pub unusual_name: Option<Host>,
}

impl SiteCheck {
    /// Reads the key itself, because rustls would refuse a pinned X.509 v1 certificate.
    fn check_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
        is_tls13: bool,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.accepts_any {
            return Ok(HandshakeSignatureValid::assertion());
        }
        let certificate = x509::fields(der).ok_or(CertificateError::BadEncoding)?;
        if x509::has_unusable_key(&certificate) {
            return Err(Rejection::OldKey.into());
        }
        let key = certificate.public_key();
        let algorithms = &self.verifier.algorithms;
        if is_tls13 {
            return rustls::crypto::verify_tls13_signature_with_raw_key(
                message,
                &key.raw.into(),
                signed,
                algorithms,
            );
        }
        if rustls::server::ParsedCertificate::try_from(der).is_ok() {
            return rustls::crypto::verify_tls12_signature(message, der, signed, algorithms);
        }
        let for_scheme = algorithms
            .mapping
            .iter()
            .filter(|(scheme, _)| *scheme == signed.scheme);
        let is_valid = for_scheme
            .flat_map(|(_, algorithms)| *algorithms)
            .any(|algorithm| {
                algorithm
                    .verify_signature(&key.subject_public_key.data, message, signed.signature())
                    .is_ok()
            });
        if is_valid {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }
}

impl ServerCertVerifier for SiteCheck {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.accepts_any {
            let host = self
                .unusual_name
                .clone()
                .or_else(|| Host::parse(&name.to_str()).ok());
            self.verifier.verify(
                leaf,
                intermediates,
                &host.ok_or(CertificateError::NotValidForName)?,
                now,
            )?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.check_signature(message, der, signed, false)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.check_signature(message, der, signed, true)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.verifier.algorithms.supported_schemes()
    }
}
