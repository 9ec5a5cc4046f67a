//! The head of a response: read as leniently as scrapers' own libraries do, if it has one meaning,
//! and written as it came.

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes};
use http::response::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, Version, header};

use super::fields::{self, Fields};
use super::{Framing, tidy};

pub const MAX_HEAD_BYTES: usize = 256 << 10;
const MAX_HEADERS: usize = 1000;
/// This many header fields are parsed on the stack.
const USUAL_HEADERS: usize = 64;

const TOO_LARGE: &str = "its head is over 256 KiB or 1,000 fields";
const MALFORMED: &str = "its head is malformed, or the port is not HTTP's";
const AMBIGUOUS: &str = "it has Content-Lengths that differ";

/// In a response's extensions: its reason phrase, if that is not the usual one.
#[derive(Clone)]
pub struct ReasonPhrase(Bytes);

/// A head as it came, or as it was tidied. It is in a response's extensions only if that was asked
/// for.
#[derive(Clone)]
pub struct RawHead(pub Bytes);

pub struct ResponseHead {
    pub raw: RawHead,
    pub parts: Parts,
    pub framing: Framing,
    pub keeps_alive: bool,
}

/// Takes the head of a response to `method` off `buffer`, if a whole one is there.
pub fn parse(buffer: &mut Bytes, method: &Method) -> Result<Option<ResponseHead>, &'static str> {
    let parsed = match parse_in(
        buffer,
        method,
        &mut [const { MaybeUninit::uninit() }; USUAL_HEADERS],
    ) {
        Err(TOO_LARGE) => parse_in(buffer, method, &mut Box::new_uninit_slice(MAX_HEADERS)),
        other => other,
    };
    let parsed = if matches!(parsed, Err(MALFORMED)) {
        parse_sloppy(buffer, method)
    } else {
        parsed
    };
    Ok(parsed?.map(|(head, length)| {
        buffer.advance(length);
        head
    }))
}

fn parse_sloppy(
    buffer: &Bytes,
    method: &Method,
) -> Result<Option<(ResponseHead, usize)>, &'static str> {
    let length = match tidy::length(buffer) {
        _ if !tidy::may_begin(buffer) => return Err(MALFORMED),
        Some(length) if length <= MAX_HEAD_BYTES => length,
        None if buffer.len() <= MAX_HEAD_BYTES => return Ok(None),
        _ => return Err(TOO_LARGE),
    };
    let tidy = tidy::head(&buffer[..length]).ok_or(MALFORMED)?.into();
    let (head, _) =
        parse_in(&tidy, method, &mut Box::new_uninit_slice(MAX_HEADERS))?.ok_or(MALFORMED)?;
    Ok(Some((
        ResponseHead {
            keeps_alive: false,
            ..head
        },
        length,
    )))
}

fn parse_in<'a>(
    buffer: &'a Bytes,
    method: &Method,
    slots: &mut [MaybeUninit<httparse::Header<'a>>],
) -> Result<Option<(ResponseHead, usize)>, &'static str> {
    let mut raw = httparse::Response::new(&mut []);
    let status = httparse::ParserConfig::default()
        .parse_response_with_uninit_headers(&mut raw, buffer, slots);
    let length = match status {
        Ok(httparse::Status::Complete(length)) if length <= MAX_HEAD_BYTES => length,
        Ok(httparse::Status::Partial) if buffer.len() <= MAX_HEAD_BYTES => return Ok(None),
        Ok(_) | Err(httparse::Error::TooManyHeaders) => return Err(TOO_LARGE),
        Err(_) => return Err(MALFORMED),
    };
    let Fields {
        headers,
        extensions,
        says_close,
        says_keep_alive,
    } = Fields::read(raw.headers, buffer).ok_or(MALFORMED)?;
    let (mut parts, ()) = Response::new(()).into_parts();
    parts.status = raw
        .code
        .and_then(|code| StatusCode::from_u16(code).ok())
        .ok_or(MALFORMED)?;
    parts.version = if raw.version == Some(1) {
        Version::HTTP_11
    } else {
        Version::HTTP_10
    };
    parts.headers = headers;
    parts.extensions = extensions;
    if let Some(phrase) = raw
        .reason
        .filter(|&phrase| Some(phrase) != parts.status.canonical_reason())
    {
        parts
            .extensions
            .insert(ReasonPhrase(Bytes::copy_from_slice(phrase.as_bytes())));
    }
    let (framing, is_doubtful) = framing(&mut parts, method)?;
    let keeps_alive =
        !says_close && !is_doubtful && (parts.version == Version::HTTP_11 || says_keep_alive);
    let raw = RawHead(buffer.slice_ref(buffer[..length].trim_ascii_start()));
    Ok(Some((
        ResponseHead {
            raw,
            parts,
            framing,
            keeps_alive,
        },
        length,
    )))
}

/// By RFC 9112, section 6.3. Also says whether what follows the body cannot be trusted to be
/// another response. Sloppy framing fields are put right, since the next hop is framed from them.
fn framing(parts: &mut Parts, method: &Method) -> Result<(Framing, bool), &'static str> {
    let is_sloppy =
        parts.headers.contains_key(header::TRANSFER_ENCODING) && tidy_codings(&mut parts.headers);
    if is_bodiless(parts.status, method) {
        // Some sites send a body all the same.
        let has_length = parts.status == StatusCode::NO_CONTENT
            && fields::content_length(&parts.headers).is_ok_and(|length| length > Some(0));
        let has_coding =
            method != Method::HEAD && parts.headers.contains_key(header::TRANSFER_ENCODING);
        return Ok((
            Framing::Length(0),
            is_sloppy
                || has_length
                || has_coding
                || parts.status == StatusCode::SWITCHING_PROTOCOLS,
        ));
    }
    let headers = &mut parts.headers;
    Ok(
        match headers
            .get_all(header::TRANSFER_ENCODING)
            .iter()
            .next_back()
        {
            Some(coding) if coding.as_bytes().eq_ignore_ascii_case(b"chunked") => (
                Framing::Chunked,
                is_sloppy
                    || parts.version == Version::HTTP_10
                    || headers.contains_key(header::CONTENT_LENGTH),
            ),
            Some(_) => (Framing::UntilClose, true),
            None => match fields::content_length(headers) {
                Ok(Some(length)) => (Framing::Length(length), is_sloppy),
                Ok(None) => (Framing::UntilClose, true),
                Err(()) => (tidy_length(headers)?, true),
            },
        },
    )
}

/// Leaves out repeats of `chunked` and words that name no coding, as clients do. Says whether there
/// were any.
fn tidy_codings(headers: &mut HeaderMap) -> bool {
    const COMPRESSIONS: [&str; 7] = [
        "gzip",
        "x-gzip",
        "deflate",
        "compress",
        "x-compress",
        "br",
        "zstd",
    ];
    let codings: Vec<&[u8]> = headers
        .get_all(header::TRANSFER_ENCODING)
        .iter()
        .flat_map(|line| fields::items(line.as_bytes()))
        .collect();
    let has = |name: &str| {
        codings
            .iter()
            .any(|coding| coding.eq_ignore_ascii_case(name.as_bytes()))
    };
    match has("chunked") {
        _ if COMPRESSIONS.into_iter().any(has) => false,
        true if codings.len() == 1 => false,
        true => headers
            .insert(
                header::TRANSFER_ENCODING,
                HeaderValue::from_static("chunked"),
            )
            .is_some(),
        false => headers.remove(header::TRANSFER_ENCODING).is_some(),
    }
}

/// Python and Chromium read to the connection's end when the length is no number, such as -1.
fn tidy_length(headers: &mut HeaderMap) -> Result<Framing, &'static str> {
    let items = headers
        .get_all(header::CONTENT_LENGTH)
        .iter()
        .flat_map(|value| fields::items(value.as_bytes()));
    let mut lengths = items.map(|item| {
        str::from_utf8(item)
            .ok()?
            .parse::<u64>()
            .ok()
            .filter(|&length| length < 1 << 62)
    });
    let length = lengths.next().flatten();
    if !lengths.all(|other| other == length) {
        return Err(AMBIGUOUS);
    }
    drop(lengths);
    match length {
        Some(length) => headers.insert(header::CONTENT_LENGTH, length.into()),
        None => headers.remove(header::CONTENT_LENGTH),
    };
    Ok(length.map_or(Framing::UntilClose, Framing::Length))
}

fn is_bodiless(status: StatusCode, method: &Method) -> bool {
    matches!(status.as_u16(), 100..200 | 204 | 304)
        || method == Method::HEAD
        || method == Method::CONNECT && status.is_success()
}

/// All but the line that ends the head. `length` is the body's, if that is known. `None` if no body
/// is to follow.
pub fn write(
    out: &mut Vec<u8>,
    head: &Parts,
    method: &Method,
    version: Version,
    length: Option<u64>,
) -> Option<Framing> {
    let is_old = version == Version::HTTP_10;
    out.extend_from_slice(if is_old { b"HTTP/1.0 " } else { b"HTTP/1.1 " });
    out.extend_from_slice(head.status.as_str().as_bytes());
    out.push(b' ');
    let usual = head
        .status
        .canonical_reason()
        .unwrap_or_default()
        .as_bytes();
    out.extend_from_slice(
        head.extensions
            .get()
            .map_or(usual, |ReasonPhrase(phrase)| phrase),
    );
    out.extend_from_slice(b"\r\n");

    let was_chunked = head.headers.contains_key(header::TRANSFER_ENCODING);
    let promised = fields::content_length(&head.headers)
        .ok()
        .flatten()
        .filter(|_| !was_chunked);
    // Python would wait for chunks that cannot come, and RFC 9110 allows a 204 no length.
    let is_bodiless = is_bodiless(head.status, method);
    let has_no_content = matches!(head.status.as_u16(), 100..200 | 204);
    let keeps_length = promised.is_some_and(|length| length == 0 || !has_no_content);
    let keeps_coding = !is_old && !is_bodiless;
    let is_kept = |name: &HeaderName| {
        (keeps_length || name != header::CONTENT_LENGTH)
            && (keeps_coding || name != header::TRANSFER_ENCODING)
    };
    fields::write(out, &head.headers, &head.extensions, is_kept);
    if is_bodiless {
        return None;
    }
    let framing = match promised.or(length).filter(|_| !was_chunked) {
        Some(length) => Framing::Length(length),
        None if is_old => Framing::UntilClose,
        None => Framing::Chunked,
    };
    if !was_chunked && promised.is_none() {
        framing.announce(out);
    }
    Some(framing)
}
