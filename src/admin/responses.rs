//! The admin port's responses.

use http::{Response, StatusCode, header};

use super::guard::Denial;
use crate::net::stream::{self, Body};

const ROUTES: &str = "/, /metrics, /healthz, /readyz, /ca.pem, /api/hosts, /api/hosts/HOST, /api/requests, /api/pools, /api/fleet";

pub fn page(content_type: &'static str, text: &'static str) -> Response<Body> {
    const POLICY: &str = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
    let mut response = reply(StatusCode::OK, content_type, text);
    response.headers_mut().insert(
        header::CONTENT_SECURITY_POLICY,
        header::HeaderValue::from_static(POLICY),
    );
    response
}

pub fn not_found() -> Response<Body> {
    text(
        StatusCode::NOT_FOUND,
        format!("No such route; try {ROUTES}.\n"),
    )
}

pub fn wrong_method(allowed: &'static str) -> Response<Body> {
    let mut response = text(
        StatusCode::METHOD_NOT_ALLOWED,
        format!("This route takes {allowed}.\n"),
    );
    response
        .headers_mut()
        .insert(header::ALLOW, header::HeaderValue::from_static(allowed));
    response
}

pub fn denied((status, message): Denial) -> Response<Body> {
    let mut response = text(status, message);
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(
            header::WWW_AUTHENTICATE,
            header::HeaderValue::from_static("Bearer"),
        );
    }
    response
}

pub fn text(status: StatusCode, body: impl Into<String>) -> Response<Body> {
    reply(status, "text/plain; charset=utf-8", body)
}

pub fn reply(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<String>,
) -> Response<Body> {
    Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, content_type)
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(header::CACHE_CONTROL, "no-store")
        .body(stream::full(body.into()))
        .expect("every field is a constant")
}
