//! The input is a status, fields and a body, which go to all that reads a site's response.

use std::time::{Duration, UNIX_EPOCH};

use http::{HeaderMap, Response, StatusCode};

use super::message;
use crate::cache::parsers::{Directives, make_replayable, starts_session};
use crate::net::origin::{Origin, Scheme};
use crate::net::{charset, content_encoding, redact};
use crate::signal::{BodySoFar, Doubt, MarkerSet, Markers, Redirect, SMALL_BYTES, Scope, Signal};
use crate::upstream::is_sites_ban;
use crate::wishes::Statement;

const NO_MARKERS: MarkerSet<'_> = MarkerSet {
    statuses: &[],
    headers: &[],
    text: &[],
};

pub fn check(input: &[u8]) {
    let (status, headers, body) = message::split(input);
    let Ok(status) = StatusCode::from_bytes(status) else {
        return;
    };
    check_head(status, &headers);
    let Some((decoded, is_whole)) = content_encoding::decode(&headers, body, SMALL_BYTES) else {
        return;
    };
    assert!(decoded.len() <= SMALL_BYTES, "decoding must keep its bound");
    redact::body(&decoded);

    let now = UNIX_EPOCH + Duration::from_secs(1_800_000_000);
    let signal = Signal::read(status, &headers, now);
    Scope::read(status, &headers, &signal);
    let text = charset::decode(&headers, &decoded);
    let mut response = Response::new(());
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    let so_far = BodySoFar {
        whole: Some(body),
        least_bytes: body.len() as u64,
    };
    let markers = Markers {
        block: NO_MARKERS,
        throttle: NO_MARKERS,
    };
    let settled = Doubt::of(&response, &signal, so_far, markers, true)
        .and_then(|doubt| doubt.settle(&response, &signal, &text, is_whole, now));
    let wait = settled.and_then(|signal| signal.wait);
    assert!(wait.is_none_or(|wait| wait > 0.0 && wait.is_finite()));
}

fn check_head(status: StatusCode, headers: &HeaderMap) {
    let origin = Origin::parse(Scheme::Https, "a.test").expect("it is an origin");
    Redirect::read(&origin, "/a/b?c", status, headers);
    Directives::read(headers);
    is_sites_ban(status, headers);
    starts_session(&HeaderMap::new(), headers);
    make_replayable(
        &mut headers.clone(),
        UNIX_EPOCH + Duration::from_secs(1_800_000_000),
    );
    for statement in Statement::in_headers(headers) {
        let is_printable = !statement.text.contains(char::is_control);
        assert!(is_printable, "{:?}", statement.text);
    }
}
