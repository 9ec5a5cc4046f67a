//! Writes one request on one connection, and waits for the head of its response.

use std::time::Duration;

use http::uri::PathAndQuery;
use http::{Request, Response, StatusCode, Uri, Version, header, request};
use hyper::body::Incoming;
use tokio::time::{Instant, timeout_at};

use super::upload::{self, Upload};
use crate::failure::{Outlook, Reason, Setback, root_cause};
use crate::upstream::{self, Connection, Route};

/// `head` has an origin-form URI and a `Host` field.
pub async fn send(
    connection: &mut Connection,
    head: &request::Parts,
    upload: &mut Upload,
    limit: Duration,
) -> Result<Response<Incoming>, Setback> {
    let Connection { sender, route, is_reused, .. } = connection;
    let site = &route.origin;
    let progress = upload.progress();
    // The clone carries the extensions, and with them the case of each header's name.
    let request = Request::from_parts(addressed(head.clone(), route), upload.take());
    let mut answer = std::pin::pin!(sender.try_send_request(request));
    let mut quiet_since = Instant::now();
    let result = loop {
        if let Ok(result) = timeout_at(quiet_since + limit, &mut answer).await {
            break result;
        }
        let last_chunk = progress.as_ref().map(|progress| progress.lock().last_chunk);
        quiet_since = last_chunk.filter(|&moment| moment > quiet_since).ok_or_else(|| {
            let message =
                format!("{site} did not answer within {limit:?}; try again later, or raise `response_timeout`.");
            Setback::sent(Reason::Timeout, Outlook::Passing, message)
        })?;
    };
    let mut error = match result {
        Ok(response) => return checked(response, route),
        Err(error) => error,
    };
    let was_sent = error.take_message().map(|request| upload.restore(request.into_body())).is_none();
    let error = error.into_error();
    let cause = root_cause(&error);
    if progress.is_some_and(|progress| progress.lock().client_failed) {
        return Err(Setback { was_sent, ..upload::unfinished().into() });
    }
    if error.is_parse() {
        let message =
            format!("{site} sent a response that is not valid HTTP ({cause}); check the URL's scheme and port.");
        return Err(Setback::sent(Reason::BadResponse, Outlook::Hopeless, message));
    }
    let outlook = if *is_reused { Outlook::Stale } else { Outlook::Passing };
    let message = format!("{site} closed the connection without a response ({cause}); try again if that is safe.");
    Err(Setback { was_sent, ..Setback::sent(Reason::BadResponse, outlook, message) })
}

fn addressed(mut head: request::Parts, route: &Route) -> request::Parts {
    head.version = Version::HTTP_11;
    if let Some(exit) = route.forwarding_exit() {
        // An exit rewrites `Host` from this, so the default port must not appear where the client left it out.
        let authority = route.origin.authority();
        let authority = authority.strip_suffix(":80").unwrap_or(&authority);
        let path = head.uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
        head.uri = Uri::builder().scheme("http").authority(authority).path_and_query(path).build().unwrap_or(head.uri);
        head.headers.extend(upstream::authorization(exit).map(|value| (header::PROXY_AUTHORIZATION, value)));
    }
    head
}

fn checked(response: Response<Incoming>, route: &Route) -> Result<Response<Incoming>, Setback> {
    if let Some(exit) = route.forwarding_exit()
        && response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED
    {
        return Err(upstream::refused_by_exit(exit, response.status(), &route.origin));
    }
    let mut codings = response.headers().get_all(header::TRANSFER_ENCODING).iter();
    let problem = if !codings.all(|coding| coding.as_bytes().eq_ignore_ascii_case(b"chunked")) {
        "used a transfer coding other than chunked"
    } else if response.status() == StatusCode::SWITCHING_PROTOCOLS && !route.is_upgrade {
        "switched protocols unasked"
    } else {
        return Ok(response);
    };
    let message = format!("{} {problem}; set https = \"tunnel\" for it, or reach it directly.", route.origin);
    Err(Setback::sent(Reason::BadResponse, Outlook::Hopeless, message))
}
