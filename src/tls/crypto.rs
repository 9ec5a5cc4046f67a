//! What the handshakes with clients and with sites have in common.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::{CipherSuite, ConfigBuilder, ConfigSide, NamedGroup, WantsVerifier, WantsVersions};

use crate::net::origin::Host;

pub const ALPN_HTTP1: &[u8] = b"http/1.1";

pub const ALPN_HTTP2: &[u8] = b"h2";

/// rustls's own choices, in the order of browsers: AES-128 before AES-256, and P-384 last. That is
/// the cheaper order.
pub fn provider() -> CryptoProvider {
    let mut provider = rustls::crypto::aws_lc_rs::default_provider();
    provider
        .cipher_suites
        .sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    provider
        .kx_groups
        .sort_by_key(|group| group.name() == NamedGroup::secp384r1);
    provider
}

pub fn builder<S: ConfigSide>(
    start: fn(Arc<CryptoProvider>) -> ConfigBuilder<S, WantsVersions>,
    provider: CryptoProvider,
) -> ConfigBuilder<S, WantsVerifier> {
    start(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .expect("the provider supports TLS 1.2 and 1.3")
}

/// `None` for a name that rustls refuses, such as one with a hyphen at either end of a label.
pub fn server_name(host: &Host) -> Option<ServerName<'static>> {
    ServerName::try_from(host.as_str().to_owned()).ok()
}
