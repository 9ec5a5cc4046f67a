//! `verify`, `client_cert` and `client_key`: the part of a policy that makes two TLS connections
//! differ.

use std::path::PathBuf;
use std::sync::Arc;

use config::ValueKind;

use super::show::{Show, show};
use super::values::{self, Invalid};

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
