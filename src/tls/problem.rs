//! What went wrong in TLS with a site, and the sentence that names its cause and cure.

use std::io;

use rustls::{AlertDescription, Error, InvalidMessage};

use super::Rejection;
use crate::error::{AttemptError, Reason, Retryability, TunnelCause};
use crate::net::origin::Host;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClientAuth {
    NotAsked,
    Missing,
    Sent,
}

#[derive(Debug)]
pub enum Problem {
    Certificate(Rejection),
    /// The site asked for a client certificate, and then gave up: with this alert, or by closing.
    ClientCertificate(ClientAuth, Option<AlertDescription>),
    NeedsTunnel(TunnelCause),
    NotTls,
    Alert(AlertDescription),
    /// The connection ended with no alert.
    Closed(String),
    Protocol(String),
}

impl Problem {
    pub(super) fn of(error: &io::Error, client_auth: ClientAuth) -> Self {
        let was_asked = client_auth != ClientAuth::NotAsked;
        let Some(error) = error
            .get_ref()
            .and_then(|inner| inner.downcast_ref::<Error>())
        else {
            return if was_asked {
                Self::ClientCertificate(client_auth, None)
            } else {
                Self::Closed(error.to_string())
            };
        };
        match (error, Rejection::within(error)) {
            (_, Some(Rejection::OldKey)) | (Error::PeerIncompatible(_), _) => {
                Self::NeedsTunnel(TunnelCause::OldTls)
            }
            (_, Some(rejection)) => Self::Certificate(rejection),
            (Error::AlertReceived(alert), _) if was_asked => {
                Self::ClientCertificate(client_auth, Some(*alert))
            }
            (Error::AlertReceived(alert), _) => Self::Alert(*alert),
            (
                Error::InvalidMessage(
                    InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion,
                ),
                _,
            ) => Self::NotTls,
            _ => Self::Protocol(error.to_string()),
        }
    }

    /// Whether a site that has only older ciphers could have answered so.
    pub fn may_be_old_tls(&self) -> bool {
        use AlertDescription::*;
        matches!(
            self,
            Self::Closed(_)
                | Self::Protocol(_)
                | Self::Alert(
                    HandshakeFailure
                        | ProtocolVersion
                        | InsufficientSecurity
                        | IllegalParameter
                        | CloseNotify
                )
        )
    }

    pub fn cause(&self) -> String {
        match self {
            Self::Certificate(rejection) => format!("its certificate {rejection}"),
            Self::ClientCertificate(ClientAuth::Sent, Some(alert)) => {
                format!("it refused the client certificate ({alert:?})")
            }
            Self::ClientCertificate(ClientAuth::Sent, None) => {
                "it closed after it got the client certificate".into()
            }
            Self::ClientCertificate(_, None) => {
                "it asked for a client certificate, and then closed".into()
            }
            Self::ClientCertificate(..) => "it asks for a client certificate".into(),
            Self::NeedsTunnel(cause) => cause.explanation().into(),
            Self::NotTls => "it answered with something that is not TLS".into(),
            Self::Alert(AlertDescription::UnrecognisedName) => {
                "it serves no site of that name".into()
            }
            Self::Alert(alert) => format!("it refused the handshake ({alert:?})"),
            Self::Closed(cause) => format!("it closed the connection in the handshake ({cause})"),
            Self::Protocol(cause) => cause.clone(),
        }
    }

    fn cure(&self, roots: &str) -> String {
        const TUNNEL: &str = "set https = \"tunnel\" for this host";
        match self {
            Self::Certificate(rejection) => rejection.cure(roots),
            Self::ClientCertificate(ClientAuth::Sent, _) => {
                "check that `client_cert` is the one that the site expects, with its intermediates, and in date".into()
            }
            Self::ClientCertificate(..) => {
                format!("set `client_cert` and `client_key`, or {TUNNEL} so that the client can send its own")
            }
            Self::NeedsTunnel(_) => format!("{TUNNEL}, and reach it with CONNECT"),
            Self::NotTls => "check the port, or use http://".into(),
            Self::Closed(_) => "check that the port speaks TLS, or try again later".into(),
            Self::Alert(_) | Self::Protocol(_) => format!("check the URL, and if it works directly, {TUNNEL}"),
        }
    }

    /// `roots` names the setting that takes a private CA.
    pub fn into_error(self, host: &Host, roots: &str) -> AttemptError {
        let may_pass = match &self {
            Self::Certificate(rejection) => rejection.may_pass(),
            other => matches!(other, Self::Closed(_) | Self::ClientCertificate(_, None)),
        };
        let retryability = if may_pass {
            Retryability::Transient
        } else {
            Retryability::Permanent
        };
        let message = format!(
            "TLS with {host} failed: {}; {}.",
            self.cause(),
            self.cure(roots)
        );
        let mut error = AttemptError {
            // A site whose certificate has come does speak TLS.
            is_in_handshake: !(may_pass && matches!(self, Self::Certificate(_))),
            ..AttemptError::unsent(Reason::Tls, retryability, message)
        };
        error.failure.tunnel_cause = match self {
            Self::NeedsTunnel(cause) => Some(cause),
            Self::ClientCertificate(..) => Some(TunnelCause::ClientCertificate),
            _ => None,
        };
        error
    }
}
