//! Certificates of any form, for sites and for the daemon as their client.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, DnType, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ClientCertVerifierBuilder, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{RootCertStore, ServerConfig, SupportedProtocolVersion};

pub struct Certificate {
    signed: CertifiedIssuer<'static, KeyPair>,
    file: tempfile::NamedTempFile,
}

impl Certificate {
    /// For 127.0.0.1, unless `change` says otherwise. With no `issuer` it is self-signed.
    pub fn new(
        subject: &str,
        issuer: Option<&Self>,
        change: impl FnOnce(&mut CertificateParams),
    ) -> Self {
        let mut params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        let key = KeyPair::generate().unwrap();
        params.distinguished_name.push(DnType::CommonName, subject);
        change(&mut params);
        let signed = match issuer {
            Some(issuer) => CertifiedIssuer::signed_by(params, key, &issuer.signed),
            None => CertifiedIssuer::self_signed(params, key),
        };
        let made = Self {
            signed: signed.unwrap(),
            file: tempfile::NamedTempFile::new().unwrap(),
        };
        std::fs::write(&made.file, made.pem()).unwrap();
        made
    }

    pub fn ca(subject: &str, issuer: Option<&Self>) -> Self {
        Self::new(subject, issuer, mark_as_ca)
    }

    pub fn leaf(issuer: &Self) -> Self {
        Self::new("leaf", Some(issuer), |_| {})
    }

    pub fn der(&self) -> &[u8] {
        self.signed.der()
    }

    pub fn pem(&self) -> String {
        self.signed.pem()
    }

    pub fn key(&self) -> &KeyPair {
        self.signed.key()
    }

    pub fn path(&self) -> &str {
        self.file.path().to_str().unwrap()
    }

    /// The settings that make a daemon trust it.
    pub fn trusted(&self) -> String {
        format!("[tls]\nextra_roots = ['{}']\n", self.path())
    }

    pub fn serve(&self, intermediates: &[&Self]) -> Option<Arc<ServerConfig>> {
        Some(Arc::new(self.config(
            intermediates,
            &rustls::version::TLS13,
            None,
        )))
    }

    /// With `clients_ca`, the site wants a client certificate from that CA.
    pub fn config(
        &self,
        intermediates: &[&Self],
        version: &'static SupportedProtocolVersion,
        clients_ca: Option<&Self>,
    ) -> ServerConfig {
        let clients = clients_ca.map_or_else(WebPkiClientVerifier::no_client_auth, |ca| {
            ca.clients().build().unwrap()
        });
        self.config_with(intermediates, version, clients)
    }

    /// The site asks for a client certificate from `clients_ca`, and serves those without one too.
    pub fn config_asking(
        &self,
        version: &'static SupportedProtocolVersion,
        clients_ca: &Self,
    ) -> ServerConfig {
        self.config_with(
            &[],
            version,
            clients_ca
                .clients()
                .allow_unauthenticated()
                .build()
                .unwrap(),
        )
    }

    /// For a site or a client that presents it.
    pub fn resolver(&self, intermediates: &[&Self]) -> Arc<SingleCertAndKey> {
        let key = PrivatePkcs8KeyDer::from(self.key().serialize_der()).into();
        let chain = [self]
            .into_iter()
            .chain(intermediates.iter().copied())
            .map(|one| one.signed.der().clone());
        let key = default_provider()
            .key_provider
            .load_private_key(key)
            .unwrap();
        Arc::new(CertifiedKey::new(chain.collect(), key).into())
    }

    fn config_with(
        &self,
        intermediates: &[&Self],
        version: &'static SupportedProtocolVersion,
        clients: Arc<dyn ClientCertVerifier>,
    ) -> ServerConfig {
        let builder = ServerConfig::builder_with_provider(default_provider().into());
        let builder = builder.with_protocol_versions(&[version]).unwrap();
        builder
            .with_client_cert_verifier(clients)
            .with_cert_resolver(self.resolver(intermediates))
    }

    fn clients(&self) -> ClientCertVerifierBuilder {
        let mut roots = RootCertStore::empty();
        roots.add(self.signed.der().clone()).unwrap();
        WebPkiClientVerifier::builder_with_provider(roots.into(), default_provider().into())
    }
}

pub fn mark_as_ca(params: &mut CertificateParams) {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
}

/// Adds an Authority Information Access extension. `url` must be short enough for one-byte lengths.
pub fn name_issuers_address(params: &mut CertificateParams, url: &str) {
    let tagged = |tag: u8, content: &[u8]| [&[tag, content.len() as u8], content].concat();
    let description = [
        tagged(6, &[0x2b, 6, 1, 5, 5, 7, 48, 2]),
        tagged(0x86, url.as_bytes()),
    ]
    .concat();
    let content = tagged(0x30, &tagged(0x30, &description));
    params
        .custom_extensions
        .push(CustomExtension::from_oid_content(
            &[1, 3, 6, 1, 5, 5, 7, 1, 1],
            content,
        ));
}
