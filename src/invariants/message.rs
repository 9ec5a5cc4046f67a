//! A loose form of an HTTP message, so that few inputs are lost to its framing.

use http::{HeaderMap, HeaderName, HeaderValue};

pub type Field = (HeaderName, HeaderValue);

/// A first line, a `name: value` on each further line, and after an empty line the body.
pub fn split(input: &[u8]) -> (&[u8], HeaderMap, &[u8]) {
    let (head, body) = match memchr::memmem::find(input, b"\n\n") {
        Some(end) => (&input[..end], &input[end + 2..]),
        None => (input, &[][..]),
    };
    let mut lines = head.split(|&byte| byte == b'\n');
    let first = lines.next().unwrap_or_default();
    (first, lines.filter_map(field).collect(), body)
}

pub fn field(line: &[u8]) -> Option<Field> {
    let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
    HeaderName::from_bytes(name)
        .ok()
        .zip(HeaderValue::from_bytes(value[1..].trim_ascii()).ok())
}
