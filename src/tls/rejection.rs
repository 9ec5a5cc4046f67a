//! Why a site's certificate was refused, and what the user can do about it.

use std::sync::Arc;

use rustls::{CertificateError, OtherError};
use time::Date;
use url::Url;

/// A message quotes this much of what a certificate says.
const QUOTED_CHARS: usize = 120;

/// Each text completes the sentence "its certificate ...".
#[derive(Clone, Debug, thiserror::Error)]
pub enum Rejection {
    #[error("expired on {0}")]
    Expired(Date),
    #[error("is not valid until {0}")]
    NotYetValid(Date),
    #[error("is for another name ({})", quoted(&.0.join(", ")))]
    WrongName(Vec<String>),
    #[error("is self-signed")]
    SelfSigned,
    #[error("has an unknown issuer ({})", quoted(.0))]
    UnknownIssuer(String),
    /// The issuer's certificate has not been asked for yet.
    #[error("has an unknown issuer, and the intermediate at {0} was not fetched")]
    IssuerAt(Url),
    #[error(
        "has an unknown issuer, and the missing intermediate could not be fetched from {0} ({1})"
    )]
    IssuerNotFetched(String, Unfetched),
    #[error("depends on a root ({root}) that {lapse}", root = quoted(.0), lapse = .1)]
    RootOutOfDate(String, Box<Rejection>),
    #[error("was signed by a site's own certificate ({}), which vouches for no other", quoted(.0))]
    SignedByPin(String),
    #[error("{0}, so no CA can vouch for it")]
    OldForm(&'static str),
    #[error("depends on a signature with an old algorithm, such as SHA-1")]
    WeakSignature,
    #[error("was not signed by the trusted CA of its issuer's name, or only with too short a key")]
    WrongSignature,
    #[error("is not valid ({0})")]
    Invalid(String),
    /// The certificate passed, and the signature of the handshake cannot be checked.
    #[error("has a key that is too short or too old")]
    OldKey,
}

/// Why an intermediate could not be had.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Unfetched {
    pub cause: String,
    /// Whether a later try may do better.
    pub may_pass: bool,
}

impl Unfetched {
    pub fn lasting(cause: impl ToString) -> Self {
        Self {
            cause: cause.to_string(),
            may_pass: false,
        }
    }

    pub fn passing(cause: impl ToString) -> Self {
        Self {
            cause: cause.to_string(),
            may_pass: true,
        }
    }
}

impl Rejection {
    pub(super) fn may_pass(&self) -> bool {
        match self {
            Self::IssuerAt(_) => true,
            Self::IssuerNotFetched(_, failure) => failure.may_pass,
            _ => false,
        }
    }

    /// `roots` names the setting that takes a private CA.
    pub fn cure(&self, roots: &str) -> String {
        let cure = match self {
            Self::Expired(_) | Self::NotYetValid(_) => {
                "check this machine's clock and tell the site".into()
            }
            Self::WrongName(_) => "use a name that it has".into(),
            Self::RootOutOfDate(..) => {
                format!("check this machine's clock, and add the renewed root to {roots}")
            }
            Self::SignedByPin(_) => format!(
                "add that very certificate to {roots}; if its signer is a CA, issue that again with CA:TRUE and \
                 keyUsage=keyCertSign"
            ),
            Self::SelfSigned | Self::OldForm(_) | Self::WeakSignature | Self::WrongSignature => {
                format!("if you trust it, add that very certificate to {roots}")
            }
            Self::UnknownIssuer(_) | Self::IssuerAt(_) | Self::IssuerNotFetched(..) => {
                format!("add the private CA or the missing intermediate to {roots}")
            }
            Self::Invalid(_) | Self::OldKey => "tell the site".into(),
        };
        format!("{cure}, or set verify = false for this host to accept any certificate")
    }

    pub(super) fn within(error: &rustls::Error) -> Option<Self> {
        let rustls::Error::InvalidCertificate(problem) = error else {
            return None;
        };
        let ours = if let CertificateError::Other(other) = problem {
            other.0.downcast_ref().cloned()
        } else {
            None
        };
        Some(ours.unwrap_or_else(|| Self::Invalid(problem.to_string())))
    }
}

impl From<Rejection> for rustls::Error {
    fn from(rejection: Rejection) -> Self {
        CertificateError::Other(OtherError(Arc::new(rejection))).into()
    }
}

impl From<rustls::Error> for Rejection {
    fn from(error: rustls::Error) -> Self {
        use CertificateError::*;
        let rustls::Error::InvalidCertificate(problem) = error else {
            return Self::Invalid(error.to_string());
        };
        match problem {
            // The site's own dates have passed their check by now.
            Expired | ExpiredContext { .. } => {
                Self::Invalid("an intermediate in its chain has expired".into())
            }
            InvalidPurpose | InvalidPurposeContext { .. } => {
                Self::Invalid("it is not for a server".into())
            }
            UnsupportedSignatureAlgorithmContext { .. } => Self::WeakSignature,
            BadSignature | UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
                Self::WrongSignature
            }
            other => Self::Invalid(other.to_string()),
        }
    }
}

fn quoted(text: &str) -> String {
    text.chars()
        .filter(|c| !c.is_control())
        .take(QUOTED_CHARS)
        .collect()
}
