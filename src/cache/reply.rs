//! Makes the response to a request from a stored one: all of it, a 304, or a range (RFC 9110,
//! sections 13 and 14).

use std::ops::Range;

use http::{HeaderMap, HeaderValue, Response, StatusCode, header, response};

use super::body::StoredBody;
use super::validators::{date, opaque_tag};
use crate::net::http1::ReasonPhrase;
use crate::net::stream::Body;

pub fn respond(
    mut head: response::Parts,
    body: &StoredBody,
    request: &HeaderMap,
) -> Response<Body> {
    let length = body.len();
    let part = wanted_range(request, length).filter(|_| is_same_version(&head.headers, request));
    let (status, range, content_range) = match part {
        _ if head.status != StatusCode::OK => {
            return Response::from_parts(head, body.read(0..length));
        }
        _ if has_it(&head.headers, request) => (StatusCode::NOT_MODIFIED, 0..0, None),
        None => return Response::from_parts(head, body.read(0..length)),
        Some(part) if part.is_empty() => {
            (StatusCode::RANGE_NOT_SATISFIABLE, 0..0, Some("*".into()))
        }
        Some(part) => (
            StatusCode::PARTIAL_CONTENT,
            part.clone(),
            Some(format!("{}-{}", part.start, part.end - 1)),
        ),
    };
    head.status = status;
    head.extensions.remove::<ReasonPhrase>();
    head.headers.remove(header::CONTENT_LENGTH);
    if let Some(bytes) = content_range {
        let value =
            HeaderValue::try_from(format!("bytes {bytes}/{length}")).expect("it is plain text");
        head.headers.insert(header::CONTENT_RANGE, value);
        head.headers
            .insert(header::CONTENT_LENGTH, (range.end - range.start).into());
    }
    Response::from_parts(head, body.read(range))
}

/// `None` unless the request asks for exactly one range of bytes. It is empty if it lies beyond
/// `length`.
pub fn wanted_range(request: &HeaderMap, length: u64) -> Option<Range<u64>> {
    let (unit, range) = request.get(header::RANGE)?.to_str().ok()?.split_once('=')?;
    let number = |text: &str| text.parse::<u64>().ok().filter(|_| !text.starts_with('+'));
    match range
        .trim()
        .split_once('-')
        .filter(|_| unit.eq_ignore_ascii_case("bytes"))?
    {
        ("", count) => Some(length.saturating_sub(number(count)?)..length),
        (first, "") => Some(number(first)?..length),
        (first, last) => {
            let first = number(first)?;
            let last = number(last)?;
            (first <= last).then(|| first..last.saturating_add(1).min(length))
        }
    }
}

/// `If-Range` needs the very same strong tag, or date.
fn is_same_version(stored: &HeaderMap, request: &HeaderMap) -> bool {
    request.get(header::IF_RANGE).is_none_or(|known| {
        !known.as_bytes().starts_with(b"W/")
            && [header::ETAG, header::LAST_MODIFIED]
                .iter()
                .any(|name| stored.get(name) == Some(known))
    })
}

/// Whether the client's conditional fields show that it has this version already.
fn has_it(stored: &HeaderMap, request: &HeaderMap) -> bool {
    if !request.contains_key(header::IF_NONE_MATCH) {
        let seen = date(request, header::IF_MODIFIED_SINCE);
        return seen.is_some_and(|seen| {
            date(stored, header::LAST_MODIFIED).is_some_and(|changed| changed <= seen)
        });
    }
    let own = stored
        .get(header::ETAG)
        .map(|tag| opaque_tag(tag.as_bytes()));
    let lines = request.get_all(header::IF_NONE_MATCH).iter();
    let mut tags = lines
        .flat_map(|line| line.as_bytes().split(|&byte| byte == b','))
        .map(opaque_tag);
    tags.any(|tag| tag == b"*" || Some(tag) == own)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_range_of_bytes_is_read() {
        for (range, expected) in [
            ("bytes=2-4", Some(2..5)),
            ("Bytes= 2-", Some(2..10)),
            ("bytes=-3", Some(7..10)),
            ("bytes=-30", Some(0..10)),
            ("bytes=8-18446744073709551615", Some(8..10)),
            ("bytes=10-12", Some(10..10)),
            ("bytes=4-2", None),
            ("bytes=0-1,4-5", None),
            ("items=0-1", None),
        ] {
            let request = HeaderMap::from_iter([(header::RANGE, HeaderValue::from_static(range))]);
            assert_eq!(wanted_range(&request, 10), expected, "{range}");
        }
    }
}
