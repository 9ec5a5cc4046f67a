//! A TLS setting or file that cannot be used.

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TlsError(pub(super) String);
