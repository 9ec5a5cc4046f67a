//! The CA, the certificates that it signs for interception, and TLS with sites.

mod authority;
mod ca_files;
pub mod certificates;
pub mod client_hello;
mod client_trust;
mod connector;
mod crypto;
mod diagnosis;
mod error;
mod hooks;
mod identities;
mod issuers;
mod leaves;
mod old_hello;
mod own_certificate;
mod pem_blocks;
mod problem;
mod rejection;
mod root;
mod site_stream;
mod trust;
pub mod verifier;
pub mod x509;

use std::path::Path;

use authority::Authority;
pub use client_trust::{BUNDLE_VARIABLES, ClientTrust, RootsDigest, users_bundle};
pub use connector::Connector;
pub use crypto::{ALPN_HTTP2, server_name};
pub use error::TlsError;
pub use identities::{Identities, read_key_der};
pub use leaves::{Leaves, Offer};
pub use old_hello::{ServerChoice, offer_old_tls};
pub use own_certificate::{OwnCertificate, is_from_a_browser};
#[cfg(any(test, fuzzing))]
pub use pem_blocks::certificate_pem;
pub use problem::Problem;
pub use rejection::{Rejection, Unfetched};
pub use site_stream::late_failure;
pub use trust::Roots;
pub use x509::key_hash;

use crate::settings::{NamedPath, TlsSettings};

/// Loads or makes the CA, and writes out what clients need in order to trust it.
pub fn prepare(settings: &TlsSettings, state_dir: &Path) -> Result<(Leaves, Roots), TlsError> {
    let roots = Roots::load(&settings.extra_roots)?;
    let authority = match &settings.own_ca {
        Some(files) => own_authority(files)?,
        None => Authority::load_or_create(state_dir)?,
    };
    let bundle_path = ca_files::publish(settings, state_dir, &authority.pem, &roots)?;
    Ok((Leaves::new(authority, bundle_path)?, roots))
}

/// Reads every file that `settings` names, and makes none.
pub fn check(settings: &TlsSettings) -> Result<Roots, TlsError> {
    settings.own_ca.as_ref().map(own_authority).transpose()?;
    Roots::load(&settings.extra_roots)
}

fn own_authority((cert, key): &(NamedPath, NamedPath)) -> Result<Authority, TlsError> {
    Authority::load(&cert.path, &key.path)
        .map_err(|error| TlsError(cert.spot.error(error).to_string()))
}
