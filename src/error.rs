//! Why a request got no answer from its site.

use std::time::Duration;

/// A reason, and one sentence for the client that says what to do. It never holds a secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub reason: Reason,
    pub message: String,
    /// How long the client should wait, where waiting helps.
    pub retry_after: Option<Duration>,
    /// Set if a tunnel would reach the site.
    pub tunnel_cause: Option<TunnelCause>,
}

impl Failure {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
            retry_after: None,
            tunnel_cause: None,
        }
    }

    pub fn shutting_down() -> Self {
        Self::new(
            Reason::ShuttingDown,
            "The proxy is shutting down; try again when it is back.",
        )
        .retry_after(Duration::from_secs(5))
    }

    pub fn retry_after(self, wait: Duration) -> Self {
        Self {
            retry_after: Some(wait),
            ..self
        }
    }
}

/// The values of the `Politeproxy-Reason` header.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Reason {
    Paused,
    QueueTimeout,
    QueueFull,
    Blocked,
    Robots,
    RobotsUnreachable,
    Purpose,
    Denied,
    DestinationDenied,
    PoolDown,
    Overloaded,
    ShuttingDown,
    Dns,
    Connect,
    Tls,
    BadResponse,
    UpstreamProxy,
    Loop,
    Timeout,
    BadRequest,
    Unauthorized,
    Offline,
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// Why a site cannot be intercepted.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum TunnelCause {
    OldTls,
    Renegotiation,
    HostName,
    ClientCertificate,
    OwnRoots,
    ClientTls,
}

impl TunnelCause {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn explanation(self) -> &'static str {
        match self {
            Self::OldTls => {
                "it needs an older TLS version, or a cipher, curve or key that the proxy lacks"
            }
            Self::Renegotiation => "it asks for TLS renegotiation, which the proxy does not do",
            Self::HostName => "its name is one that the proxy's TLS cannot carry",
            Self::ClientCertificate => {
                "it asks for a client certificate, and the proxy cannot pass yours on"
            }
            Self::OwnRoots => {
                "the scraper's code names roots of its own, and not by SSL_CERT_FILE, or pins a certificate"
            }
            Self::ClientTls => {
                "a client needs a TLS version, cipher, curve, key or protocol that the proxy does not offer"
            }
        }
    }
}

/// The innermost cause, which is the one that says what really happened.
pub fn root_cause(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

/// Why an attempt got no response, and whether a retry can help.
#[derive(Clone, Debug)]
pub struct AttemptError {
    pub failure: Failure,
    pub retryability: Retryability,
    /// Whether the site may have seen the request. One that never left can always be tried again.
    pub was_sent: bool,
    /// Whether this is a cached copy of a recent error, so that nothing was tried on the network.
    pub is_remembered: bool,
    /// Whether the site took the connection, and TLS was then not set up.
    pub is_in_handshake: bool,
    /// Set while an exit, rather than the site, is thought to be at fault.
    pub exit_fault: Option<ExitFault>,
    /// Whether the answer that came through an exit looks like the site's own.
    pub may_be_from_site: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitFault {
    /// It cannot be reached, or does not speak its protocol.
    Dead,
    Unauthorized,
    /// It asked for a pause, maybe saying how long.
    Busy(Option<Duration>),
    /// It did not reach the site. Only another exit can show whose fault that is.
    Unclear,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retryability {
    /// Trying again would change nothing: an unknown name, a bad certificate.
    Permanent,
    /// Nothing listens there. It may be restarting, which takes seconds or else much too long.
    Refused,
    /// A timeout or a reset.
    Transient,
    /// A reused connection had been closed by the other end, which says nothing about the site's
    /// health.
    Stale,
}

impl AttemptError {
    pub fn unsent(reason: Reason, retryability: Retryability, message: impl Into<String>) -> Self {
        Self {
            retryability,
            ..Failure::new(reason, message).into()
        }
    }

    pub fn sent(reason: Reason, retryability: Retryability, message: impl Into<String>) -> Self {
        Self {
            was_sent: true,
            ..Self::unsent(reason, retryability, message)
        }
    }

    pub fn blaming(self, fault: ExitFault) -> Self {
        Self {
            exit_fault: Some(fault),
            ..self
        }
    }

    /// Whether nothing was asked of the network, so that this counts as no attempt.
    pub fn is_free(&self) -> bool {
        self.is_remembered || self.retryability == Retryability::Stale && !self.was_sent
    }

    pub fn concerns_the_site(&self) -> bool {
        self.exit_fault.is_none()
            && matches!(
                self.failure.reason,
                Reason::Dns
                    | Reason::Connect
                    | Reason::Tls
                    | Reason::BadResponse
                    | Reason::Timeout
                    | Reason::Blocked
            )
    }
}

impl From<Failure> for AttemptError {
    fn from(failure: Failure) -> Self {
        Self {
            failure,
            retryability: Retryability::Permanent,
            was_sent: false,
            is_remembered: false,
            is_in_handshake: false,
            exit_fault: None,
            may_be_from_site: false,
        }
    }
}
