//! The roots that sites' certificates are verified against.

use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::{TlsError, builder, certificate_pem, provider};
use crate::settings::NamedPath;
use crate::util::files;

#[derive(Clone)]
pub struct Roots {
    system: Vec<CertificateDer<'static>>,
    extra: Vec<CertificateDer<'static>>,
}

impl Roots {
    pub fn load(extra: &[NamedPath]) -> Result<Self, TlsError> {
        let system = rustls_native_certs::load_native_certs().certs;
        if system.is_empty() {
            tracing::warn!("the system has no trusted roots, so public HTTPS sites will fail; install ca-certificates");
        }
        Self { system, extra: Vec::new() }.with(extra)
    }

    pub fn with(mut self, files: &[NamedPath]) -> Result<Self, TlsError> {
        for file in files {
            let found = read_certificates(&file.path);
            self.extra.extend(found.map_err(|problem| TlsError(file.spot.error(problem).to_string()))?);
        }
        Ok(self)
    }

    pub fn client_config(&self) -> Arc<ClientConfig> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(self.system.iter().chain(&self.extra).cloned());
        let store = Arc::new(store);
        let builder = match WebPkiServerVerifier::builder_with_provider(store.clone(), provider()).build() {
            Ok(chains) => {
                let verifier = Arc::new(Verifier { chains, named: self.extra.clone() });
                builder(ClientConfig::builder_with_provider).dangerous().with_custom_certificate_verifier(verifier)
            }
            // With no roots at all, every handshake fails.
            Err(_) => builder(ClientConfig::builder_with_provider).with_root_certificates(store),
        };
        Arc::new(builder.with_no_client_auth())
    }

    pub fn to_pem(&self) -> String {
        self.extra.iter().chain(&self.system).map(|der| certificate_pem(der)).collect()
    }
}

/// At least one certificate, from PEM or DER.
pub(super) fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let name = path.display();
    let is_certificate = |der: &[u8]| x509_parser::parse_x509_certificate(der).is_ok();
    let text = files::read_text(path);
    let blocks = text.as_ref().ok().and_then(|text| pem::parse_many(text).ok()).unwrap_or_default();
    let mut found: Vec<Vec<u8>> =
        blocks.into_iter().filter(|block| block.tag() == "CERTIFICATE").map(pem::Pem::into_contents).collect();
    if found.is_empty() {
        found.push(std::fs::read(path).map_err(|error| format!("cannot read {name}: {error}"))?);
    }
    if !found.iter().all(|der| is_certificate(der)) {
        let cause = text.err().map(|error| format!(". If it is PEM, {error}")).unwrap_or_default();
        return Err(format!(
            "{name} is not a certificate file; expected PEM (-----BEGIN CERTIFICATE-----) or DER{cause}"
        ));
    }
    Ok(found.into_iter().map(CertificateDer::from).collect())
}

/// Standard verification, plus one case that it refuses and OpenSSL allows: `openssl req -x509` marks a site's
/// self-signed certificate as a CA. That passes if the user named this very certificate, and its dates and name fit.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    named: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if !self.named.iter().any(|named| named == leaf) {
            return self.chains.verify_server_cert(leaf, intermediates, name, ocsp, now);
        }
        let (_, parsed) = x509_parser::parse_x509_certificate(leaf).map_err(|_| CertificateError::BadEncoding)?;
        if !parsed.validity().is_valid() {
            return Err(CertificateError::Expired.into());
        }
        rustls::client::verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, cert, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, cert, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
