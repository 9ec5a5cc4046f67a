//! HTTP messages as the archive holds them, with credentials blanked.

use std::time::SystemTime;

use http::{HeaderMap, Method, Version, header, request, response};

use crate::net::http1::{self, RawHead};
use crate::net::origin::Origin;
use crate::net::redact;

/// A request, as it is about to be written to its site.
pub struct SentRequest {
    pub(super) url: String,
    pub(super) at: SystemTime,
    pub(super) message: Vec<u8>,
    pub(super) lacks_body: bool,
}

impl SentRequest {
    /// `body` is `None` if it is streamed.
    pub fn new(origin: &Origin, head: &request::Parts, body: Option<&[u8]>) -> Self {
        let target = redact::url(head.uri.path_and_query().map_or("/", |path| path.as_str()));
        let (mut head, mut message) = (head.clone(), Vec::new());
        head.uri = target.parse().unwrap_or_default();
        redact::fields(&mut head.headers);
        let body = body.and_then(|body| blanked_body(&head.headers, body));
        if let Some(body) = body.as_ref().filter(|body| !body.is_empty()) {
            head.headers.remove(header::TRANSFER_ENCODING);
            head.headers.insert(header::CONTENT_LENGTH, body.len().into());
        }
        http1::request::write(&mut message, &head, body.as_ref().map(|body| body.len() as u64));
        message.extend(body.iter().flatten());
        let url = crate::net::url_path::printable(&origin.url(&target));
        Self { url, at: SystemTime::now(), message, lacks_body: body.is_none() }
    }
}

/// `None` for a body in whose form a password could not be found.
fn blanked_body(headers: &HeaderMap, body: &[u8]) -> Option<Vec<u8>> {
    if body.is_empty() {
        return Some(Vec::new());
    }
    if let Ok(mut value) = serde_json::from_slice(body) {
        return Some(if redact::json(&mut value) { value.to_string().into() } else { body.into() });
    }
    let is_form = headers.get(header::CONTENT_TYPE)?.to_str().ok()?.contains("x-www-form-urlencoded");
    str::from_utf8(body).ok().filter(|_| is_form).and_then(redact::form).map(String::into_bytes)
}

/// The head as it came, or for HTTP/2 as HTTP/1.1 would have it.
pub fn response_head(head: &response::Parts) -> Vec<u8> {
    let mut written = Vec::new();
    let lines = match head.extensions.get() {
        Some(RawHead(raw)) => &raw[..],
        None => {
            // For HEAD, no field is added to frame the body.
            http1::response::write(&mut written, head, (&Method::HEAD, Version::HTTP_11), None);
            written.extend(b"\r\n");
            &written
        }
    };
    let is_chunked = head.headers.contains_key(header::TRANSFER_ENCODING);
    lines.split_inclusive(|&byte| byte == b'\n').flat_map(|line| recorded_line(line, is_chunked)).collect()
}

/// A body is recorded without its chunks, because readers disagree on whether they count in its digest. So the fields
/// that framed it are renamed.
fn recorded_line(line: &[u8], is_chunked: bool) -> Vec<u8> {
    let Some(colon) = memchr::memchr(b':', line).filter(|_| !line.starts_with(b"HTTP/")) else { return line.into() };
    let name = String::from_utf8_lossy(&line[..colon]);
    if is_chunked && ["transfer-encoding", "content-length"].iter().any(|framing| name.eq_ignore_ascii_case(framing)) {
        return [b"X-Crawler-", line].concat();
    }
    redact::field(&name, line[colon + 1..].trim_ascii())
        .map_or(line.into(), |value| format!("{name}: {value}\r\n").into())
}
