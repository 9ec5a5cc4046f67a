//! Writes one request on one connection, and waits for the head of its response.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};
use http::{Request, Response, StatusCode, header};
use http_body_util::Either;
use hyper::body::Incoming;
use hyper::client::conn::TrySendError;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::http2;
use super::upload::{self, Progress};
use crate::failure::{Outlook, Reason, Setback, root_cause};
use crate::stream::Body;
use crate::target::Origin;
use crate::upstream::{self, Connection, Route, Sender};

/// By HTTP/1, or by HTTP/2.
pub type SiteBody = Either<Incoming, Body>;

/// An attempt that got no usable response.
pub struct Miss {
    pub setback: Setback,
    /// The body of a request that never left.
    pub unsent: Option<Body>,
    pub sign: Sign,
}

/// What an HTTP/2 site said in place of a response. Any word from it shows that the exit works.
#[derive(Clone, Copy, PartialEq)]
pub enum Sign {
    None,
    /// It never began on the request.
    Unprocessed,
    Reset,
}

impl From<Setback> for Miss {
    fn from(setback: Setback) -> Self {
        Self { setback, unsent: None, sign: Sign::None }
    }
}

pub async fn send(
    connection: &mut Connection,
    request: Request<Body>,
    progress: Option<Arc<Mutex<Progress>>>,
    limit: Duration,
) -> Result<Response<SiteBody>, Miss> {
    let Connection { sender, route, is_reused, .. } = connection;
    let site = &route.origin;
    let progress = || progress.as_ref().map(|progress| *progress.lock());
    let mut answer = std::pin::pin!(match sender {
        Sender::Http1(sender) => sender
            .try_send_request(request)
            .map_ok_or_else(|error| Err(http1_miss(error, site, *is_reused)), |response| Ok(response.map(Either::Left)))
            .left_future(),
        // Boxed, so that HTTP/1 requests do not carry its size.
        Sender::Http2(seat) => Box::pin(http2::send(seat, site, *is_reused, request, limit))
            .map_ok(|response| response.map(Either::Right))
            .right_future(),
    });
    let mut quiet_since = Instant::now();
    let miss = loop {
        match timeout_at(quiet_since + limit, &mut answer).await {
            Ok(Ok(response)) => return Ok(checked(response, route)?),
            Ok(Err(miss)) => break miss,
            Err(_) => {}
        }
        quiet_since = match progress() {
            Some(Progress::AwaitingClient) => Instant::now(),
            Some(Progress::ClientFailed) => return Err(Setback::from(upload::unfinished()).into()),
            Some(Progress::AwaitingSiteSince(moment)) if moment > quiet_since => moment,
            _ => {
                let message =
                    format!("{site} did not answer within {limit:?}; try again later, or raise `response_timeout`.");
                return Err(Setback::sent(Reason::Timeout, Outlook::Passing, message).into());
            }
        };
    };
    if progress() == Some(Progress::ClientFailed) {
        return Err(Setback::from(upload::unfinished()).into());
    }
    Err(miss)
}

fn http1_miss(mut error: TrySendError<Request<Body>>, site: &Origin, is_reused: bool) -> Miss {
    let unsent = error.take_message().map(Request::into_body);
    let error = error.into_error();
    let cause = root_cause(&error);
    let setback = if error.is_parse() {
        let message =
            format!("{site} sent a response that is not valid HTTP ({cause}); check the URL's scheme and port.");
        Setback::sent(Reason::BadResponse, Outlook::Hopeless, message)
    } else {
        let message = format!("{site} closed the connection without a response ({cause}); try again if that is safe.");
        Setback::sent(Reason::BadResponse, if is_reused { Outlook::Stale } else { Outlook::Passing }, message)
    };
    Miss { setback: Setback { was_sent: unsent.is_none(), ..setback }, unsent, sign: Sign::None }
}

fn checked(mut response: Response<SiteBody>, route: &Route) -> Result<Response<SiteBody>, Setback> {
    upstream::judge(route, &response)?;
    let coding = response.headers().get_all(header::TRANSFER_ENCODING).iter().map(|coding| coding.as_bytes());
    let coding = coding.collect::<Vec<_>>().join(&b',').to_ascii_lowercase();
    if coding == b"identity" {
        response.headers_mut().remove(header::TRANSFER_ENCODING);
    }
    let protocol = response.headers().get(header::UPGRADE).filter(|_| route.is_raw);
    let problem = if !matches!(&coding[..], b"" | b"identity" | b"chunked") {
        "used a transfer coding other than chunked"
    } else if response.status() == StatusCode::SWITCHING_PROTOCOLS
        && !protocol.is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
    {
        "switched protocols unasked"
    } else {
        return Ok(response);
    };
    let message = format!("{} {problem}; list it in NO_PROXY to reach it directly.", route.origin);
    Err(Setback::sent(Reason::BadResponse, Outlook::Hopeless, message))
}
