//! The one place where the proxy makes responses of its own.

use std::time::SystemTime;

use http::{HeaderValue, Response, StatusCode, header};

use super::Proxy;
use crate::error::{Failure, Reason};
use crate::fetch::retry_after_value;
use crate::net::stream::{self, Body};
use crate::tls::{Leaves, key_hash};

/// The proxy alone answers for this name, so that a scraper can prove that it does not bypass it.
pub const PROBE_HOST: &str = "politeproxy.invalid";

/// It names the CA's key, by which the Scrapy add-on has a browser trust us.
pub fn probe(leaves: &Leaves) -> Response<Body> {
    let sentence = "This request came through politeproxy.";
    let mut response = text(StatusCode::OK, sentence, "politeproxy".into());
    if let Some(Ok(hash)) = key_hash(leaves.ca_pem().as_bytes()).map(HeaderValue::try_from) {
        response.headers_mut().insert("politeproxy-ca-key", hash);
    }
    response
}

/// For a request that never reached the pipeline, and so has no id yet.
pub fn early_refusal(failure: &Failure, proxy: &Proxy) -> Response<Body> {
    let mut response = refusal(failure);
    proxy.tracker.begin_request(0);
    proxy
        .fetcher
        .history
        .next_id()
        .add_to(response.headers_mut());
    response
}

pub fn refusal(failure: &Failure) -> Response<Body> {
    // The error types are those of RFC 9209.
    let (status, error) = match failure.reason {
        Reason::Paused | Reason::QueueTimeout | Reason::QueueFull | Reason::Blocked => {
            (StatusCode::TOO_MANY_REQUESTS, "http_request_denied")
        }
        Reason::DestinationDenied => (StatusCode::FORBIDDEN, "destination_ip_prohibited"),
        Reason::Robots | Reason::Purpose | Reason::Denied => {
            (StatusCode::FORBIDDEN, "http_request_denied")
        }
        Reason::PoolDown | Reason::RobotsUnreachable => {
            (StatusCode::SERVICE_UNAVAILABLE, "destination_unavailable")
        }
        Reason::Overloaded => (StatusCode::SERVICE_UNAVAILABLE, "connection_limit_reached"),
        Reason::ShuttingDown => (StatusCode::SERVICE_UNAVAILABLE, "proxy_internal_response"),
        Reason::Dns => (StatusCode::BAD_GATEWAY, "dns_error"),
        Reason::Connect => (StatusCode::BAD_GATEWAY, "connection_refused"),
        Reason::Tls => (StatusCode::BAD_GATEWAY, "tls_protocol_error"),
        Reason::BadResponse => (StatusCode::BAD_GATEWAY, "http_protocol_error"),
        Reason::UpstreamProxy => (StatusCode::BAD_GATEWAY, "destination_unavailable"),
        Reason::Loop => (StatusCode::BAD_GATEWAY, "proxy_loop_detected"),
        Reason::Timeout => (StatusCode::GATEWAY_TIMEOUT, "http_response_timeout"),
        Reason::Offline => (StatusCode::GATEWAY_TIMEOUT, "destination_unavailable"),
        Reason::BadRequest => (StatusCode::BAD_REQUEST, "http_request_error"),
        Reason::Unauthorized => (
            StatusCode::PROXY_AUTHENTICATION_REQUIRED,
            "http_request_denied",
        ),
    };
    let mut response = text(
        status,
        &failure.message,
        format!("politeproxy; error={error}"),
    );
    let headers = response.headers_mut();
    headers.insert(
        "politeproxy-reason",
        HeaderValue::from_static(failure.reason.as_str()),
    );
    headers.extend(
        failure
            .retry_after
            .map(|wait| (header::RETRY_AFTER, retry_after_value(wait))),
    );
    if failure.reason == Reason::Unauthorized {
        headers.insert(
            header::PROXY_AUTHENTICATE,
            HeaderValue::from_static("Basic realm=\"politeproxy\""),
        );
    }
    response
}

fn text(status: StatusCode, sentence: &str, proxy_status: String) -> Response<Body> {
    Response::builder()
        .status(status)
        .header(header::DATE, httpdate::fmt_http_date(SystemTime::now()))
        .header(header::CONTENT_TYPE, "text/plain; charset=utf-8")
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(header::CACHE_CONTROL, "no-store")
        .header("proxy-status", proxy_status)
        .body(stream::full(format!("{sentence}\n")))
        .expect("every field is plain text of our own")
}
