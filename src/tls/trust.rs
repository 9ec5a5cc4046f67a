//! The roots that sites' certificates are verified against.

use rustls::pki_types::CertificateDer;

use super::certificates::{self, Purpose};
use super::{TlsError, certificate_pem};
use crate::settings::NamedPath;

#[derive(Clone)]
pub struct Roots {
    pub(super) system: Vec<CertificateDer<'static>>,
    pub(super) extra: Vec<CertificateDer<'static>>,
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
            let found = certificates::read(&file.path, Purpose::Trust);
            self.extra.extend(found.map_err(|problem| TlsError(file.spot.error(problem).to_string()))?);
        }
        Ok(self)
    }

    /// With a scraper's own roots, if it has any.
    pub fn in_place_of_system(&self, roots: Option<&[CertificateDer<'static>]>) -> Self {
        Self { system: roots.unwrap_or(&self.system).to_vec(), ..self.clone() }
    }

    pub fn to_pem(&self) -> String {
        self.extra.iter().chain(&self.system).map(|der| certificate_pem(der)).collect()
    }
}
