//! Turns a body into text, by the charset that the response names.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};
use http::{HeaderMap, header};
use memchr::memmem;
use mime::{CHARSET, Mime};

/// HTML must name its charset within this many bytes.
const DECLARED_WITHIN: usize = 1024;

/// A byte order mark comes first, then `Content-Type`, then the document's own declaration, and then UTF-8.
pub fn decode<'a>(headers: &HeaderMap, body: &'a [u8]) -> Cow<'a, str> {
    in_header(headers).or_else(|| in_document(body)).unwrap_or(UTF_8).decode(body).0
}

fn in_header(headers: &HeaderMap) -> Option<&'static Encoding> {
    let mime: Mime = headers.get(header::CONTENT_TYPE)?.to_str().ok()?.parse().ok()?;
    Encoding::for_label(mime.get_param(CHARSET)?.as_str().as_bytes())
}

/// `<meta charset="…">` and its older form, or `<?xml encoding="…"?>`.
fn in_document(body: &[u8]) -> Option<&'static Encoding> {
    let top = body[..body.len().min(DECLARED_WITHIN)].trim_ascii_start().to_ascii_lowercase();
    let key: &[u8] = if top.starts_with(b"<?xml") { b"encoding=" } else { b"charset=" };
    let at = memmem::find(&top, key).filter(|_| top.starts_with(b"<"))?;
    let label = top[at + key.len()..].split(|byte| b"\"' ;/>".contains(byte)).find(|part| !part.is_empty())?;
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    Encoding::for_label(label).map(Encoding::output_encoding)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_charset_is_found_wherever_it_is_named() {
        for (content_type, body) in [
            ("text/html", "café".as_bytes()),
            ("text/html; charset=ISO-8859-1", b"<meta charset=utf-8>caf\xe9"),
            ("text/html", b"<META CHARSET='latin1'>caf\xe9"),
            ("text/xml", b"<?xml version=\"1.0\" encoding=\"windows-1252\"?>caf\xe9"),
            ("text/plain", b"\xff\xfec\0a\0f\0\xe9\0"),
        ] {
            let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, content_type.parse().unwrap())]);
            assert!(decode(&headers, body).ends_with("café"), "{body:?}");
        }
    }
}
