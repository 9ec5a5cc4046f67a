//! Writes one request on one connection, and waits for the head of its response.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode, header, request};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::body::upload::{self, UploadProgress};
use super::http2;
use super::send_error::SendError;
use crate::error::{AttemptError, Reason, Retryability, root_cause};
use crate::net::http1::Fault;
use crate::net::origin::Origin;
use crate::net::stream::Body;
use crate::upstream::{self, Connection, Route, Sender};

/// How long a site may be silent once no client waits for its answer. After that long, whether one
/// still does is asked this often.
pub const UNATTENDED_TIMEOUT: Duration = Duration::from_secs(60);
const ATTENDANCE_CHECK: Duration = Duration::from_secs(1);

/// The body of an HTTP/2 stream. It is `None` for HTTP/1, where the body is read from the
/// connection itself.
pub type SiteBody = Option<Body>;

/// A request that has been given to its connection, and of which nothing has been written yet.
pub struct Sending {
    /// Boxed, so that HTTP/1 requests do not carry its size.
    stream: Option<BoxFuture<'static, Result<Response<Body>, SendError>>>,
    progress: Option<Arc<Mutex<UploadProgress>>>,
    limit: Duration,
}

impl Sending {
    pub fn begin(
        connection: &mut Connection,
        head: &request::Parts,
        body: Body,
        progress: Option<Arc<Mutex<UploadProgress>>>,
        limit: Duration,
    ) -> Self {
        let Connection {
            sender,
            route,
            is_reused,
            ..
        } = connection;
        let stream = match sender {
            Sender::Http1(client) => {
                client.start(&route.address(head), body);
                None
            }
            Sender::Http2(slot) => {
                let slot = slot.clone();
                let site = route.origin.clone();
                let is_reused = *is_reused;
                let request = Request::from_parts(head.clone(), body);
                Some(
                    async move { http2::send(&slot, &site, is_reused, request, limit).await }
                        .boxed(),
                )
            }
        };
        Self {
            stream,
            progress,
            limit,
        }
    }

    pub async fn answer(
        &mut self,
        connection: &mut Connection,
        mut quiet_since: Instant,
        is_awaited: impl Fn() -> bool,
    ) -> Result<Response<SiteBody>, SendError> {
        let mut patience = self.limit.min(UNATTENDED_TIMEOUT);
        let outcome = poll_fn(|cx| {
            if let Poll::Ready(outcome) = self.poll_head(cx, connection) {
                return Poll::Ready(outcome);
            }
            loop {
                ready!(connection.timer.poll(cx, quiet_since + patience));
                quiet_since = match self.progress() {
                    Some(UploadProgress::AwaitingClient) => Instant::now(),
                    Some(UploadProgress::AwaitingSiteSince(moment)) if moment > quiet_since => {
                        moment
                    }
                    _ if patience < self.limit && is_awaited() => {
                        patience = self.limit.min(patience + ATTENDANCE_CHECK);
                        quiet_since
                    }
                    _ => {
                        return Poll::Ready(Err(
                            timed_out(&connection.route.origin, patience).into()
                        ));
                    }
                };
            }
        });
        match outcome.await {
            Ok(response) => Ok(checked(response, &connection.route)?),
            Err(_) if self.progress() == Some(UploadProgress::ClientFailed) => {
                Err(AttemptError::from(upload::unfinished()).into())
            }
            Err(send_error) => Err(send_error),
        }
    }

    fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        connection: &mut Connection,
    ) -> Poll<Result<Response<SiteBody>, SendError>> {
        match (&mut self.stream, &mut connection.sender) {
            (Some(stream), _) => stream
                .as_mut()
                .poll(cx)
                .map_ok(|response| response.map(Some)),
            (None, Sender::Http1(client)) => (client
                .poll_head(cx)
                .map_ok(|response| response.map(|()| None)))
            .map_err(|fault| {
                http1_error(&fault, &connection.route.origin, connection.is_reused).into()
            }),
            (None, Sender::Http2(_)) => Poll::Pending,
        }
    }

    /// Whether the request's body went at its client's pace.
    pub fn has_waited_for_client(&self) -> bool {
        self.progress.is_some()
    }

    fn progress(&self) -> Option<UploadProgress> {
        self.progress.as_ref().map(|progress| *progress.lock())
    }
}

fn timed_out(site: &Origin, limit: Duration) -> AttemptError {
    let message = format!(
        "{site} did not answer within {limit:?}; try again later, or raise `response_timeout`."
    );
    AttemptError::sent(Reason::Timeout, Retryability::Transient, message)
}

fn http1_error(fault: &Fault, site: &Origin, is_reused: bool) -> AttemptError {
    if let Fault::Io(error) = fault
        && let Some(error) = crate::tls::late_failure(error)
    {
        return error;
    }
    let cause = root_cause(fault);
    if let Fault::Invalid(_) = fault {
        let message = format!(
            "{site} sent a response that is not valid HTTP ({cause}); check the URL, or list the site in NO_PROXY."
        );
        return AttemptError::sent(Reason::BadResponse, Retryability::Permanent, message);
    }
    let message = format!(
        "{site} closed the connection without a response ({cause}); try again if that is safe."
    );
    AttemptError::sent(
        Reason::BadResponse,
        if is_reused {
            Retryability::Stale
        } else {
            Retryability::Transient
        },
        message,
    )
}

fn checked(
    response: Response<SiteBody>,
    route: &Route,
) -> Result<Response<SiteBody>, AttemptError> {
    upstream::judge(route, &response)?;
    if !response.headers().contains_key(header::TRANSFER_ENCODING)
        && response.status() != StatusCode::SWITCHING_PROTOCOLS
    {
        return Ok(response);
    }
    let mut codings = response.headers().get_all(header::TRANSFER_ENCODING).iter();
    let is_compressed = codings.any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked"));
    let protocol = response
        .headers()
        .get(header::UPGRADE)
        .filter(|_| route.is_raw);
    let problem = if is_compressed {
        "used a transfer coding other than chunked"
    } else if response.status() == StatusCode::SWITCHING_PROTOCOLS
        && !protocol.is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
    {
        "switched protocols unasked"
    } else {
        return Ok(response);
    };
    let message = format!(
        "{} {problem}; list it in NO_PROXY to reach it directly.",
        route.origin
    );
    Err(AttemptError::sent(
        Reason::BadResponse,
        Retryability::Permanent,
        message,
    ))
}
