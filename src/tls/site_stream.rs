//! TLS with a site after the handshake, when two failures can still come: TLS 1.3 refuses a
//! client's certificate only then, and TLS 1.2 may ask to renegotiate.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll};

use rustls::ProtocolVersion;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::client::TlsStream;

use super::problem::{ClientAuth, Problem};
use crate::error::{AttemptError, Reason, Retryability, TunnelCause};
use crate::net::origin::Host;
use crate::net::stream::Stream;

// h2 keeps only an error's kind and text, so the kind says which failure it is.
const REFUSED: ErrorKind = ErrorKind::PermissionDenied;
const CLOSED: ErrorKind = ErrorKind::NotConnected;
const RENEGOTIATION: ErrorKind = ErrorKind::Unsupported;

pub struct SiteStream {
    inner: TlsStream<Stream>,
    host: Host,
    /// `NotAsked` once the site has accepted what it got.
    client_auth: ClientAuth,
    is_tls12: bool,
    was_asked_to_renegotiate: bool,
}

/// The attempt's error, if `error` is one that a `SiteStream` has explained.
pub fn late_failure(error: &io::Error) -> Option<AttemptError> {
    let kind = Some(error.kind()).filter(|kind| [REFUSED, CLOSED, RENEGOTIATION].contains(kind))?;
    let retryability = if kind == CLOSED {
        Retryability::Transient
    } else {
        Retryability::Permanent
    };
    let mut error = AttemptError::sent(Reason::Tls, retryability, error.get_ref()?.to_string());
    error.is_in_handshake = true;
    error.failure.tunnel_cause = Some(if kind == RENEGOTIATION {
        TunnelCause::Renegotiation
    } else {
        TunnelCause::ClientCertificate
    });
    Some(error)
}

impl SiteStream {
    pub(super) fn new(inner: TlsStream<Stream>, host: Host, client_auth: ClientAuth) -> Self {
        let is_tls12 = inner.get_ref().1.protocol_version() == Some(ProtocolVersion::TLSv1_2);
        let client_auth = if is_tls12 {
            ClientAuth::NotAsked
        } else {
            client_auth
        };
        Self {
            inner,
            host,
            client_auth,
            is_tls12,
            was_asked_to_renegotiate: false,
        }
    }

    fn explained(&self, problem: Problem) -> io::Error {
        let kind = match problem {
            Problem::NeedsTunnel(_) => RENEGOTIATION,
            Problem::ClientCertificate(_, None) => CLOSED,
            _ => REFUSED,
        };
        io::Error::new(
            kind,
            problem
                .into_error(&self.host, "`tls.extra_roots`")
                .failure
                .message,
        )
    }

    /// A write that meets the site's refusal is let pass, so that the read which follows finds the
    /// alert.
    fn written<T>(&self, outcome: Poll<io::Result<T>>, pretence: T) -> Poll<io::Result<T>> {
        match outcome {
            Poll::Ready(Err(_)) if self.client_auth != ClientAuth::NotAsked => {
                Poll::Ready(Ok(pretence))
            }
            other => other,
        }
    }
}

impl AsyncRead for SiteStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let was_quiet = self.is_tls12 && !self.inner.get_ref().1.wants_write();
        let filled = buf.filled().len();
        let outcome = Pin::new(&mut self.inner).poll_read(cx, buf);
        // The only thing that a good read makes rustls want to send in TLS 1.2 is its refusal to
        // renegotiate.
        self.was_asked_to_renegotiate |= was_quiet
            && !matches!(outcome, Poll::Ready(Err(_)))
            && self.inner.get_ref().1.wants_write();
        if buf.filled().len() > filled {
            // A site that goes on sending has accepted what it got, and does not wait to
            // renegotiate.
            self.client_auth = ClientAuth::NotAsked;
            self.was_asked_to_renegotiate = false;
            return outcome;
        }
        let problem = match &outcome {
            _ if self.was_asked_to_renegotiate => Problem::NeedsTunnel(TunnelCause::Renegotiation),
            _ if self.client_auth == ClientAuth::NotAsked => return outcome,
            Poll::Pending => return outcome,
            Poll::Ready(Ok(())) => Problem::ClientCertificate(self.client_auth, None),
            Poll::Ready(Err(error)) => Problem::of(error, self.client_auth),
        };
        Poll::Ready(Err(self.explained(problem)))
    }
}

impl AsyncWrite for SiteStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.inner).poll_write(cx, buf);
        self.written(outcome, buf.len())
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.inner).poll_write_vectored(cx, bufs);
        self.written(outcome, bufs.iter().map(|buf| buf.len()).sum())
    }

    fn is_write_vectored(&self) -> bool {
        self.inner.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.inner).poll_flush(cx);
        self.written(outcome, ())
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}
