//! `verify`, `client_cert` and `client_key`: the part of a policy that makes two TLS connections differ.

use std::path::PathBuf;
use std::sync::Arc;

use config::ValueKind;

use super::layers::Spot;
use super::policy::{Overrides, Policy};
use super::show::{Show, show};
use super::values::{self, Invalid};
use super::{SettingsError, check_path};

pub type OptionalFile = Option<Arc<PathBuf>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TlsPolicy {
    pub accepts_any: bool,
    pub client: Option<ClientFiles>,
    /// Gives up if the site asks for a certificate, rather than go on without one.
    pub stops_if_asked: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ClientFiles {
    pub cert: Arc<PathBuf>,
    pub key: Arc<PathBuf>,
}

impl Policy {
    pub fn tls(&self) -> TlsPolicy {
        let client = self.client_cert.clone().zip(self.client_key.clone());
        TlsPolicy {
            accepts_any: !self.verify,
            client: client.map(|(cert, key)| ClientFiles { cert, key }),
            stops_if_asked: false,
        }
    }
}

impl Overrides {
    /// Makes the two files a pair, so that a certificate never gets another rule's key.
    pub(super) fn settle_client_files(&mut self) -> Result<(), SettingsError> {
        match (&self.client_cert, &self.client_key) {
            (None, Some((_, spot))) => return Err(spot.error("set `client_cert` beside it")),
            (cert, None) => self.client_key = cert.clone(),
            _ => {}
        }
        for (file, spot) in self.client_cert.iter_mut().chain(&mut self.client_key) {
            file.iter().try_for_each(|path| check_path(&path.to_string_lossy(), spot))?;
            *file = file.take().map(|path| Arc::new(spot.resolve(&path.to_string_lossy())));
        }
        Ok(())
    }

    /// The pair, and where each half is named.
    pub(super) fn client_files(&self) -> Option<(ClientFiles, &Spot, &Spot)> {
        let ((cert, cert_spot), (key, key_spot)) = self.client_cert.as_ref().zip(self.client_key.as_ref())?;
        Some((ClientFiles { cert: cert.clone()?, key: key.clone()? }, cert_spot, key_spot))
    }
}

/// An empty name takes back what a wider rule gave.
pub fn file(value: &ValueKind) -> Result<OptionalFile, Invalid> {
    match value {
        ValueKind::String(text) if text.is_empty() => Ok(None),
        _ => Ok(Some(Arc::new(values::text(value)?.into()))),
    }
}

show! {
    OptionalFile => |value| value.as_ref().map_or(String::new(), |path| path.display().to_string()).show();
}
