//! The head of a request: read strictly, with a sentence for each fault, and written as it came.

use std::mem::MaybeUninit;
use std::net::Ipv6Addr;

use bytes::{Buf, Bytes};
use http::request::Parts;
use http::{Method, Request, Uri, Version, header};
use memchr::memmem;
use percent_encoding::{AsciiSet, percent_encode};

use super::fields::{self, Fields};
use super::{Framing, Library};

pub const MAX_HEAD_BYTES: usize = 64 << 10;
pub const MAX_HEADERS: usize = 256;

const TOO_LARGE: &str = "The request's head is over 64 KiB or 256 fields; send a smaller one.";
const AMBIGUOUS: &str = "The request's length is ambiguous; send one Content-Length, or Transfer-Encoding: chunked alone.";
const BAD_TARGET: &str = "The request line is not valid; use HTTP/1.1, percent-encode the URL's spaces, and write its host in punycode.";
const IS_TLS: &str =
    "This port speaks plain HTTP; write the proxy's URL with http://, for HTTPS_PROXY too.";
const MALFORMED: &str =
    "The request is not valid HTTP/1.1; check its request line and header fields.";

/// Bytes that no URL may hold, and that `Uri` cannot carry.
const UNSENDABLE: &AsciiSet = &AsciiSet::EMPTY.add(b'"').add(b'<').add(b'>').add(b'`');

pub struct RequestHead {
    pub parts: Parts,
    pub framing: Framing,
    pub keeps_alive: bool,
}

/// Takes a head off `buffer`, if a whole one is there.
pub fn parse(buffer: &mut Bytes) -> Result<Option<RequestHead>, &'static str> {
    let mut slots = [const { MaybeUninit::uninit() }; MAX_HEADERS];
    let mut raw = httparse::Request::new(&mut []);
    let length = match raw.parse_with_uninit_headers(buffer, &mut slots) {
        Ok(httparse::Status::Complete(length)) if length <= MAX_HEAD_BYTES => length,
        Ok(httparse::Status::Partial) if buffer.len() <= MAX_HEAD_BYTES => return Ok(None),
        Ok(_) | Err(httparse::Error::TooManyHeaders) => return Err(TOO_LARGE),
        Err(_) if buffer.starts_with(&[0x16, 0x03]) => return Err(IS_TLS),
        Err(_) if raw.method.is_some() && raw.version.is_none() => return parse_respelled(buffer),
        Err(_) => return Err(MALFORMED),
    };
    let Some(uri) = raw
        .path
        .and_then(|target| Uri::from_maybe_shared(buffer.slice_ref(target.as_bytes())).ok())
    else {
        return parse_respelled(buffer);
    };
    let Fields {
        headers,
        extensions,
        says_close,
        says_keep_alive,
    } = Fields::read(raw.headers, buffer).ok_or(MALFORMED)?;
    let (mut parts, ()) = Request::new(()).into_parts();
    parts.method =
        Method::from_bytes(raw.method.unwrap_or_default().as_bytes()).map_err(|_| MALFORMED)?;
    parts.version = if raw.version == Some(1) {
        Version::HTTP_11
    } else {
        Version::HTTP_10
    };
    parts.uri = uri;
    parts.headers = headers;
    parts.extensions = extensions;
    if let Some(library) = Library::of(raw.headers, parts.method == Method::CONNECT) {
        parts.extensions.insert(library);
    }
    let framing = framing(&mut parts).ok_or(AMBIGUOUS)?;
    buffer.advance(length);
    let keeps_alive = !says_close && (parts.version == Version::HTTP_11 || says_keep_alive);
    Ok(Some(RequestHead {
        parts,
        framing,
        keeps_alive,
    }))
}

fn framing(parts: &mut Parts) -> Option<Framing> {
    let mut codings = parts.headers.get_all(header::TRANSFER_ENCODING).into_iter();
    match (codings.next(), fields::content_length(&parts.headers).ok()?) {
        (None, None) => Some(Framing::Length(0)),
        (None, Some(length)) => {
            // Repeats that agree are sent on as one. A list is refused.
            let first = parts.headers[header::CONTENT_LENGTH].clone();
            let is_list = first.as_bytes().contains(&b',');
            parts.headers.insert(header::CONTENT_LENGTH, first);
            (!is_list).then_some(Framing::Length(length))
        }
        (Some(coding), None)
            if coding.as_bytes().eq_ignore_ascii_case(b"chunked") && codings.next().is_none() =>
        {
            (parts.version == Version::HTTP_11).then_some(Framing::Chunked)
        }
        (Some(_), _) => None,
    }
}

/// With the URL percent-encoded, as a browser would send it.
fn parse_respelled(buffer: &mut Bytes) -> Result<Option<RequestHead>, &'static str> {
    let mut words = buffer.splitn(3, |&byte| byte == b' ');
    let (Some(method), Some(target)) = (words.next(), words.next()) else {
        return Err(BAD_TARGET);
    };
    let encoded = percent_encode(target, UNSENDABLE).to_string();
    let encoded = with_brackets(&encoded, method == b"CONNECT", buffer).unwrap_or(encoded);
    if encoded.as_bytes() == target {
        return Err(BAD_TARGET);
    }
    *buffer = [method, encoded.as_bytes()]
        .into_iter()
        .chain(words)
        .collect::<Vec<_>>()
        .join(&b' ')
        .into();
    parse(buffer)
}

/// httpx and older Pythons write an IPv6 address with no brackets. A CONNECT always ends in a port.
/// In a URL, the last number could be the address's, and `Host` in `head` decides.
fn with_brackets(target: &str, is_connect: bool, head: &[u8]) -> Option<String> {
    let start = if is_connect {
        0
    } else {
        target.find("://")? + 3
    };
    let authority = target[start..].split(['/', '?']).next()?;
    let is_meant = |address: &&str| {
        address.parse::<Ipv6Addr>().is_ok()
            && (is_connect || memmem::find(head, format!("[{address}]").as_bytes()).is_some())
    };
    let address = [authority.rsplit_once(':')?.0]
        .into_iter()
        .chain((!is_connect).then_some(authority))
        .find(is_meant)?;
    Some(format!(
        "{}[{address}]{}",
        &target[..start],
        &target[start + address.len()..]
    ))
}

/// `length` is the body's, if that is known.
pub fn write(out: &mut Vec<u8>, head: &Parts, length: Option<u64>) -> Framing {
    out.extend_from_slice(head.method.as_str().as_bytes());
    out.push(b' ');
    match head
        .uri
        .path_and_query()
        .filter(|_| head.uri.authority().is_none())
    {
        Some(path) => out.extend_from_slice(path.as_str().as_bytes()),
        None => out.extend_from_slice(head.uri.to_string().as_bytes()),
    }
    out.extend_from_slice(b" HTTP/1.1\r\n");
    let is_chunked = head.headers.contains_key(header::TRANSFER_ENCODING);
    let promised = fields::content_length(&head.headers)
        .ok()
        .flatten()
        .filter(|_| !is_chunked);
    fields::write(out, &head.headers, &head.extensions, |name| {
        promised.is_some() || name != header::CONTENT_LENGTH
    });
    let framing = promised
        .or(length)
        .filter(|_| !is_chunked)
        .map_or(Framing::Chunked, Framing::Length);
    if !is_chunked && promised.is_none() && length != Some(0) {
        framing.announce(out);
    }
    out.extend_from_slice(b"\r\n");
    framing
}
