//! The CA, the certificates that it signs for interception, and TLS with sites.

mod authority;
mod certificates;
mod client_trust;
mod connector;
mod hooks;
mod identities;
mod issuers;
mod leaves;
mod old_hello;
mod pem_blocks;
mod private_chain;
mod problem;
mod rejection;
mod site_stream;
mod trust;
mod verifier;
mod x509;

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::{CipherSuite, ConfigBuilder, ConfigSide, NamedGroup, WantsVerifier, WantsVersions};

use authority::Authority;
pub use client_trust::{BUNDLE_VARIABLES, ClientTrust, RootsDigest, users_bundle};
pub use connector::Connector;
pub use identities::{Identities, read_key_der};
pub use leaves::Leaves;
pub use old_hello::{Choice, offer_old_tls};
pub use problem::Problem;
pub use rejection::Rejection;
pub use site_stream::late_failure;
pub use trust::Roots;

use crate::net::origin::Host;
use crate::settings::{NamedPath, TlsSettings};
use crate::util::files::{self, Readers};

pub const ALPN_HTTP1: &[u8] = b"http/1.1";
pub const ALPN_HTTP2: &[u8] = b"h2";
const CERT_FILE: &str = "ca.pem";
const BUNDLE_FILE: &str = "ca-bundle.pem";

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TlsError(String);

/// Loads or makes the CA, and writes out what clients need in order to trust it.
pub fn prepare(settings: &TlsSettings, state_dir: &Path) -> Result<(Leaves, Roots), TlsError> {
    let roots = Roots::load(&settings.extra_roots)?;
    let authority = match &settings.own_ca {
        Some(files) => own_authority(files)?,
        None => Authority::load_or_create(state_dir)?,
    };
    // The variables that name a bundle replace the system's roots, so the bundle carries those too.
    let bundle = format!("{}{}", authority.pem, roots.to_pem());
    let publish = |folder: &Path, name: &str, text: &str| {
        let path = folder.join(name);
        if std::fs::read(&path).is_ok_and(|old| old == text.as_bytes()) {
            return Ok(());
        }
        files::write_atomically(&path, text.as_bytes(), Readers::Everyone)
            .map_err(|error| format!("cannot write {}: {error}", path.display()))
    };
    let name = if settings.is_private { files::named_after(bundle.as_bytes(), "pem") } else { BUNDLE_FILE.into() };
    if let Err(problem) = publish(state_dir, &name, &bundle) {
        tracing::warn!("{problem}; clients can still fetch /ca.pem from the admin port");
    }
    if let Some(export) = &settings.export_dir {
        let unwritable =
            |problem| TlsError(export.spot.error(format!("{problem}; name a writable directory")).to_string());
        files::remove_leftovers(&export.path);
        publish(&export.path, CERT_FILE, &authority.pem).map_err(unwritable)?;
        publish(&export.path, BUNDLE_FILE, &bundle).map_err(unwritable)?;
    }
    let bundle_dir = settings.export_dir.as_ref().map_or(state_dir, |export| &export.path);
    let bundle_dir = std::path::absolute(bundle_dir).unwrap_or(bundle_dir.into());
    Ok((Leaves::new(authority, bundle_dir.join(name))?, roots))
}

/// Reads every file that `settings` names, and makes none.
pub fn check(settings: &TlsSettings) -> Result<Roots, TlsError> {
    settings.own_ca.as_ref().map(own_authority).transpose()?;
    Roots::load(&settings.extra_roots)
}

fn own_authority((cert, key): &(NamedPath, NamedPath)) -> Result<Authority, TlsError> {
    Authority::load(&cert.path, &key.path).map_err(|error| TlsError(cert.spot.error(error).to_string()))
}

/// `None` for a name that rustls refuses, such as one with a hyphen at either end of a label.
pub fn server_name(host: &Host) -> Option<ServerName<'static>> {
    ServerName::try_from(host.as_str().to_owned()).ok()
}

/// rustls's own choices, in the order of browsers: AES-128 before AES-256, and P-384 last. That is the cheaper order.
fn provider() -> CryptoProvider {
    let mut provider = rustls::crypto::aws_lc_rs::default_provider();
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    provider.kx_groups.sort_by_key(|group| group.name() == NamedGroup::secp384r1);
    provider
}

fn builder<S: ConfigSide>(
    start: fn(Arc<CryptoProvider>) -> ConfigBuilder<S, WantsVersions>,
    provider: CryptoProvider,
) -> ConfigBuilder<S, WantsVerifier> {
    start(Arc::new(provider)).with_safe_default_protocol_versions().expect("the provider supports TLS 1.2 and 1.3")
}

fn certificate_pem(der: &[u8]) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new("CERTIFICATE", der), config)
}
