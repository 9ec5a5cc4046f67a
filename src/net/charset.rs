//! Turns a body into text, by the charset that the response names.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};
use http::{HeaderMap, header};
use mime::{CHARSET, Mime};

/// A byte order mark comes first, then `Content-Type`, and then UTF-8.
pub fn decode<'a>(headers: &HeaderMap, body: &'a [u8]) -> Cow<'a, str> {
    in_header(headers).unwrap_or(UTF_8).decode(body).0
}

fn in_header(headers: &HeaderMap) -> Option<&'static Encoding> {
    let mime: Mime = headers
        .get(header::CONTENT_TYPE)?
        .to_str()
        .ok()?
        .parse()
        .ok()?;
    Encoding::for_label(mime.get_param(CHARSET)?.as_str().as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_charset_is_that_of_the_byte_order_mark_or_the_header() {
        for (content_type, body) in [
            ("text/html", "café".as_bytes()),
            (
                "text/html; charset=ISO-8859-1",
                b"<meta charset=utf-8>caf\xe9",
            ),
            ("text/plain", b"\xff\xfec\0a\0f\0\xe9\0"),
        ] {
            let headers =
                HeaderMap::from_iter([(header::CONTENT_TYPE, content_type.parse().unwrap())]);
            assert!(decode(&headers, body).ends_with("café"), "{body:?}");
        }
    }
}
