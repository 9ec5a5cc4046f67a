//! A client's HTTP/2 connection inside intercepted TLS. Each stream is one request to the pipeline.

use std::future::poll_fn;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::poll_immediate;
use futures_util::stream::FuturesUnordered;
use h2::server::{Builder, Connection, SendResponse};
use h2::{Reason, RecvStream};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header, response};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use tokio::time::{sleep, timeout};

use super::connection::{ClientConnection, EndsConnection};
use super::keep_waiting::Interims;
use super::pipeline;
use crate::net::http1::request::MAX_HEAD_BYTES;
use crate::net::http2::{Received, SEND_BUFFER_BYTES, is_about_the_connection, send_body, without};
use crate::net::stream::{Body, Stream};

/// A queued request occupies its stream, and a client holds back those beyond this where we cannot
/// order them.
const MAX_STREAMS: u32 = 1024;
/// What a request's body may send ahead. The connection has room for every stream's, so that
/// uploads which wait in the queue cannot starve the one whose turn it is.
const STREAM_WINDOW_BYTES: u32 = 64 << 10;
/// Time for a request that crossed our GOAWAY. An idle client may never read it, so its reply is
/// not awaited.
const LAST_CALL: Duration = Duration::from_secs(1);
/// Between the last response and the GOAWAY, for a client that cannot take them together.
const TIME_TO_READ: Duration = Duration::from_millis(500);

/// Streams run in the connection's own task, so that they end with it.
pub async fn serve(client: &ClientConnection, stream: Stream) {
    let patience = client.proxy.settings().client_timeout;
    let draining = &client.proxy.fetcher.scheduler.draining;
    let handshake = Builder::new()
        .max_concurrent_streams(MAX_STREAMS)
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .initial_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(STREAM_WINDOW_BYTES * MAX_STREAMS)
        .max_send_buffer_size(SEND_BUFFER_BYTES)
        .handshake(stream);
    let Some(Ok(Ok(mut connection))) = draining
        .run_until_cancelled(timeout(patience, handshake))
        .await
    else {
        return;
    };
    let mut streams = FuturesUnordered::new();
    let mut is_closing = false;
    let mut needs_time_to_read = false;
    let mut drain = std::pin::pin!(draining.cancelled());
    loop {
        let is_idle = streams.is_empty();
        tokio::select! {
            accepted = connection.accept() => {
                let Some(Ok((request, reply))) = accepted else { return };
                client.note_request();
                needs_time_to_read = is_upset_by_goaway(request.headers());
                streams.push(respond(client, request, reply, patience));
                continue;
            }
            Some(ends_connection) = streams.next() => {
                if !ends_connection || is_closing {
                    continue;
                }
                if needs_time_to_read && streams.is_empty() && flush_and_find_idle(&mut connection).await {
                    // What the client sends meanwhile stays unread, so that our GOAWAY lets it send
                    // that again.
                    sleep(TIME_TO_READ).await;
                    return close(connection, patience).await;
                }
            }
            () = &mut drain, if !is_closing => {}
            () = sleep(if is_closing { LAST_CALL } else { patience }), if is_idle => {}
        }
        if std::mem::replace(&mut is_closing, true) {
            return close(connection, patience).await;
        }
        connection.graceful_shutdown();
    }
}

/// Java and httpx lose a response if a GOAWAY comes with it. curl fails on a redirect unless one
/// does.
fn is_upset_by_goaway(headers: &HeaderMap) -> bool {
    let agent = headers
        .get(header::USER_AGENT)
        .map_or(&[][..], HeaderValue::as_bytes);
    agent.starts_with(b"Java-http-client") || agent.starts_with(b"python-httpx")
}

async fn flush_and_find_idle(connection: &mut Connection<Stream, Bytes>) -> bool {
    let is_open = poll_immediate(poll_fn(|cx| connection.poll_closed(cx)))
        .await
        .is_none();
    is_open && !connection.has_streams()
}

async fn close(mut connection: Connection<Stream, Bytes>, patience: Duration) {
    // The ends of responses may still be on their way to a slow reader.
    if connection.has_streams()
        && timeout(patience, poll_fn(|cx| connection.poll_closed(cx)))
            .await
            .is_ok()
    {
        return;
    }
    connection.abrupt_shutdown(Reason::NO_ERROR);
    _ = timeout(patience, poll_fn(|cx| connection.poll_closed(cx))).await;
}

/// True if the connection is to take no new streams.
async fn respond(
    client: &ClientConnection,
    request: Request<RecvStream>,
    mut reply: SendResponse<Bytes>,
    patience: Duration,
) -> bool {
    let is_head = request.method() == Method::HEAD;
    let is_upload = !request.body().is_end_stream();
    if poll_immediate(poll_fn(|cx| reply.poll_reset(cx)))
        .await
        .is_some()
    {
        return false;
    }
    let interims = Interims::default();
    let reset = poll_fn(|cx| {
        while interims.poll_due(cx).is_ready() {
            let mut interim = Response::new(());
            *interim.status_mut() = StatusCode::CONTINUE;
            _ = reply.send_informational(interim);
        }
        reply.poll_reset(cx)
    });
    // The pipeline is polled first, because that is what starts the interim responses.
    let (mut head, body) = tokio::select! {
        biased;
        response = pipeline::answer(client, as_http1(request), &interims) => response.into_parts(),
        _ = reset => return false,
    };
    let is_bodiless = is_head
        || matches!(
            head.status,
            StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED
        );
    let body = Some(body).filter(|body| !is_bodiless && !body.is_end_stream());
    let ends_connection = head.extensions.get::<EndsConnection>().is_some();
    reframe(&mut head, body.as_ref());
    let may_be_unread = is_upload && !head.status.is_success();
    if let (Ok(stream), Some(body)) = (
        reply.send_response(Response::from_parts(head, ()), body.is_none()),
        body,
    ) {
        send_body(body, stream, patience).await;
    }
    // Letting go of an upload that has not ended resets its stream, and curl then drops the
    // response too.
    if may_be_unread {
        sleep(LAST_CALL).await;
    }
    ends_connection
}

/// The pipeline, the cache and any site can take this form. `Host` is made later, from the URL.
fn as_http1(request: Request<RecvStream>) -> Request<Body> {
    let (mut head, stream) = request.into_parts();
    join_cookies(&mut head.headers);
    let body = Received::new(stream, &head.headers);
    if !body.is_end_stream() && !head.headers.contains_key(header::CONTENT_LENGTH) {
        head.headers.insert(
            header::TRANSFER_ENCODING,
            HeaderValue::from_static("chunked"),
        );
    }
    Request::from_parts(head, body.boxed_unsync())
}

fn join_cookies(headers: &mut HeaderMap) {
    let crumbs: Vec<&[u8]> = headers
        .get_all(header::COOKIE)
        .iter()
        .map(HeaderValue::as_bytes)
        .collect();
    if crumbs.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&crumbs.join(&b"; "[..]))
    {
        headers.insert(header::COOKIE, joined);
    }
}

/// HTTP/2 clients reject a response whose length is not that of its data.
fn reframe(head: &mut response::Parts, body: Option<&Body>) {
    let is_length_void = head.headers.contains_key(header::TRANSFER_ENCODING)
        || head.status == StatusCode::NO_CONTENT;
    if is_length_void || head.headers.keys().any(is_about_the_connection) {
        head.headers = without(&head.headers, |name| {
            is_about_the_connection(name) || is_length_void && name == header::CONTENT_LENGTH
        });
    }
    if let Some(length) = body.and_then(|body| body.size_hint().exact()) {
        head.headers
            .entry(header::CONTENT_LENGTH)
            .or_insert_with(|| length.into());
    }
}
