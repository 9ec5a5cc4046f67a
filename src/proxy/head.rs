//! Judges the raw head of a request. hyper would hide a `Content-Length` that stands beside a `Transfer-Encoding`,
//! and answer other faults with a bare 400 that names no cause.

use std::mem::MaybeUninit;

use http::Uri;
use percent_encoding::{AsciiSet, percent_encode};

pub const MAX_HEAD_BYTES: usize = 64 << 10;
pub const MAX_HEADERS: usize = 256;

const TOO_LARGE: &str = "The request's head is over 64 KiB or 256 fields; send a smaller one.";
const AMBIGUOUS: &str =
    "The request's length is ambiguous; send one Content-Length, or Transfer-Encoding: chunked alone.";
const BAD_TARGET: &str = "The request's URL is not valid; percent-encode its spaces, and write its host in punycode.";
const IS_TLS: &str = "This port speaks plain HTTP; write the proxy's URL with http://, for HTTPS_PROXY too.";
const MALFORMED: &str = "The request is not valid HTTP/1.1; check its request line and header fields.";

/// Bytes that no URL may hold, and that hyper can neither read nor write.
const UNSENDABLE: &AsciiSet = &AsciiSet::EMPTY.add(b'"').add(b'<').add(b'>').add(b'`');

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Incomplete,
    /// The whole request is this long, and another may follow it.
    Sized(u64),
    /// Chunks or another protocol follow. Their end is not tracked, so this is the connection's last request.
    Last,
    /// Judge these bytes instead: the same, with the URL percent-encoded as a browser would send it.
    Respelled(Vec<u8>),
    Refused(&'static str),
}

pub fn judge(bytes: &[u8]) -> Verdict {
    let mut fields = [const { MaybeUninit::uninit() }; MAX_HEADERS];
    let mut head = httparse::Request::new(&mut []);
    let length = match head.parse_with_uninit_headers(bytes, &mut fields) {
        Ok(httparse::Status::Complete(length)) if length <= MAX_HEAD_BYTES => length,
        Ok(httparse::Status::Partial) if bytes.len() <= MAX_HEAD_BYTES => return Verdict::Incomplete,
        Ok(_) | Err(httparse::Error::TooManyHeaders) => return Verdict::Refused(TOO_LARGE),
        Err(_) if bytes.starts_with(&[0x16, 0x03]) => return Verdict::Refused(IS_TLS),
        Err(_) if head.method.is_some() && head.version.is_none() => return respell(bytes),
        Err(_) => return Verdict::Refused(MALFORMED),
    };
    if head.path.is_none_or(|target| Uri::try_from(target).is_err()) {
        return respell(bytes);
    }
    let values = |name: &'static str| {
        head.headers.iter().filter(move |field| field.name.eq_ignore_ascii_case(name)).map(|field| field.value)
    };
    let mut lengths = values("content-length").map(content_length);
    let (first_length, mut codings) = (lengths.next(), values("transfer-encoding"));
    let is_chunked = match (codings.next(), first_length) {
        (None, None) => false,
        (None, Some(first)) if first.is_some() && lengths.all(|other| other == first) => false,
        (Some(coding), None)
            if coding.eq_ignore_ascii_case(b"chunked") && codings.next().is_none() && head.version == Some(1) =>
        {
            true
        }
        _ => return Verdict::Refused(AMBIGUOUS),
    };
    if is_chunked || head.method == Some("CONNECT") || values("upgrade").any(super::headers::names_websocket) {
        return Verdict::Last;
    }
    Verdict::Sized(length as u64 + first_length.flatten().unwrap_or(0))
}

fn content_length(value: &[u8]) -> Option<u64> {
    let digits = str::from_utf8(value).ok().filter(|text| text.bytes().all(|byte| byte.is_ascii_digit()))?;
    digits.parse().ok().filter(|&length| length < 1 << 62)
}

fn respell(bytes: &[u8]) -> Verdict {
    let mut words = bytes.splitn(3, |&byte| byte == b' ');
    let (Some(method), Some(target), Some(rest)) = (words.next(), words.next(), words.next()) else {
        return Verdict::Refused(BAD_TARGET);
    };
    let encoded = percent_encode(target, UNSENDABLE).to_string();
    if encoded.as_bytes() == target {
        return Verdict::Refused(BAD_TARGET);
    }
    Verdict::Respelled([method, encoded.as_bytes(), rest].join(&b' '))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn post(fields: &str) -> Verdict {
        judge(format!("POST / HTTP/1.1\r\n{fields}\r\n\r\n").as_bytes())
    }

    #[test]
    fn a_request_with_two_possible_lengths_is_refused() {
        for fields in [
            "Content-Length: 4\r\nTransfer-Encoding: chunked",
            "Transfer-Encoding: chunked\r\nContent-Length: 4",
            "Content-Length: 4\r\nContent-Length: 5",
            "Content-Length: +4",
            "Content-Length: 4, 4",
            "Transfer-Encoding: gzip, chunked",
            "Transfer-Encoding: identity\r\nTransfer-Encoding: chunked",
        ] {
            assert_eq!(post(fields), Verdict::Refused(AMBIGUOUS), "{fields}");
        }
        assert_eq!(post("Content-Length : 4"), Verdict::Refused(MALFORMED));
    }

    #[test]
    fn the_next_head_is_found_after_the_body() {
        assert_eq!(post("Content-Length: 4"), Verdict::Sized(38 + 4));
        assert_eq!(post("Transfer-Encoding: Chunked"), Verdict::Last);
    }

    #[test]
    fn only_a_url_that_cannot_be_sent_is_respelled() {
        assert!(matches!(judge("GET /é/{\"a\"}?b=%zz|` HTTP/1.1\r\n\r\n".as_bytes()), Verdict::Sized(_)));
        let respelled = b"GET /?q=%22%3C%E9%20 HTTP/1.1\r\n\r\n".to_vec();
        assert_eq!(judge(b"GET /?q=\"<\xe9%20 HTTP/1.1\r\n\r\n"), Verdict::Respelled(respelled));
        assert_eq!(judge(b"GET /a b HTTP/1.1\r\n\r\n"), Verdict::Refused(BAD_TARGET));
    }

    #[test]
    fn an_endless_head_is_refused() {
        assert_eq!(post(&"A: b\r\n".repeat(300)), Verdict::Refused(TOO_LARGE));
        assert_eq!(judge(format!("GET /{}", "a".repeat(70_000)).as_bytes()), Verdict::Refused(TOO_LARGE));
    }
}
