//! The roots that sites' certificates are verified against.

use rustls::pki_types::{CertificateDer, UnixTime};

use super::certificates::{self, CertificateUse};
use super::error::TlsError;
use super::pem_blocks::certificate_pem;
use super::root::{Root, RootRole};
use crate::net::origin::Host;
use crate::settings::NamedPath;
use crate::system::trusted_roots;

#[derive(Clone, Debug)]
pub struct Roots {
    /// What a client would trust without the proxy.
    pub(super) system: Vec<Root>,
    pub(super) extra: Vec<Root>,
}

impl Roots {
    pub fn load(extra: &[NamedPath]) -> Result<Self, TlsError> {
        let system = trusted_roots();
        if system.is_empty() {
            tracing::warn!(
                "the system has no trusted roots, so public HTTPS sites will fail; install ca-certificates"
            );
        }
        Self::new(system).with(extra)
    }

    pub fn new(system: Vec<CertificateDer<'static>>) -> Self {
        Self {
            system: system.into_iter().filter_map(Root::new).collect(),
            extra: Vec::new(),
        }
    }

    pub fn with(mut self, files: &[NamedPath]) -> Result<Self, TlsError> {
        for file in files {
            let found = certificates::read(&file.path, CertificateUse::Trust);
            let found = found.map_err(|problem| TlsError(file.spot.error(problem).to_string()))?;
            self.extra.extend(found.into_iter().filter_map(Root::new));
        }
        Ok(self)
    }

    /// With a scraper's own roots, if it has any. One that trusts only our CA has left the check of
    /// sites to us.
    pub fn in_place_of_system(
        &self,
        roots: Option<&[CertificateDer<'static>]>,
        ca_pem: &str,
    ) -> Self {
        let is_ours = |root: &CertificateDer<'_>| ca_pem.contains(&certificate_pem(root));
        let roots = match roots {
            Some(roots) if roots.is_empty() || !roots.iter().all(is_ours) => roots,
            _ => return self.clone(),
        };
        Self {
            extra: self.extra.clone(),
            ..Self::new(roots.to_vec())
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Root> {
        self.extra.iter().chain(&self.system)
    }

    /// For clients, which check certificates themselves in a tunnel. A bundle cannot mark a pin, so
    /// we add none that a client would let sign for other sites.
    pub fn to_pem(&self) -> String {
        let extra = self
            .extra
            .iter()
            .filter(|root| root.role != RootRole::PinLikeAuthority);
        pem_of_those_in_date(extra.chain(&self.system))
    }

    /// For a library that lets every root sign, and connects only to `host`. Other hosts' pins are
    /// left out.
    pub fn to_pem_for(&self, host: &Host) -> String {
        pem_of_those_in_date(
            self.iter()
                .filter(|root| root.role == RootRole::Authority || root.is_for(host)),
        )
    }
}

fn pem_of_those_in_date<'a>(roots: impl Iterator<Item = &'a Root>) -> String {
    let now = UnixTime::now();
    roots
        .filter(|root| root.is_in_date(now))
        .map(|root| certificate_pem(&root.der))
        .collect()
}
