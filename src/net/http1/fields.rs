//! Header fields, read and written in their own order and case.

use bytes::Bytes;
use http::{Extensions, HeaderMap, HeaderName, HeaderValue, header};

/// Room for the fields that the proxy adds.
const ADDED_FIELDS: usize = 4;

/// In a message's extensions: each name as it was written, if any was not in its usual case.
#[derive(Clone)]
struct Spelling(HeaderMap<Bytes>);

pub struct Fields {
    pub headers: HeaderMap,
    pub extensions: Extensions,
    pub says_close: bool,
    pub says_keep_alive: bool,
}

impl Fields {
    /// `raw` was parsed from `source`. Fields that only say whether the connection stays open are
    /// noted, and left out.
    pub fn read(raw: &[httparse::Header<'_>], source: &Bytes) -> Option<Self> {
        let mut headers = HeaderMap::with_capacity(raw.len() + ADDED_FIELDS);
        let mut says_close = false;
        let mut says_keep_alive = false;
        let mut is_usual = true;
        for field in raw {
            let common = common_name(field.name);
            let is_common = common.is_some();
            let name = common.or_else(|| HeaderName::from_bytes(field.name.as_bytes()).ok())?;
            if name == header::CONNECTION {
                let mut says_more = false;
                for item in items(field.value) {
                    match item {
                        _ if item.eq_ignore_ascii_case(b"keep-alive") => says_keep_alive = true,
                        _ if item.eq_ignore_ascii_case(b"close") => says_close = true,
                        _ => says_more = true,
                    }
                }
                if !says_more {
                    continue;
                }
            } else if !is_common
                && ["keep-alive", "proxy-connection"]
                    .iter()
                    .any(|hop| field.name.eq_ignore_ascii_case(hop))
            {
                continue;
            }
            is_usual &= is_common || name != header::ETAG && is_title_case(field.name);
            headers.append(
                name,
                HeaderValue::from_maybe_shared(source.slice_ref(field.value)).ok()?,
            );
        }
        let mut extensions = Extensions::new();
        if !is_usual {
            let spelled = |field: &httparse::Header<'_>| {
                Some((
                    field.name.parse().ok()?,
                    source.slice_ref(field.name.as_bytes()),
                ))
            };
            extensions.insert(Spelling(raw.iter().filter_map(spelled).collect()));
        }
        Some(Self {
            headers,
            extensions,
            says_close,
            says_keep_alive,
        })
    }
}

/// Names that most messages have, as they are usually spelled. A match is much quicker than a
/// change of case.
macro_rules! common_names {
    ($($lower:literal $usual:literal)*) => {
        fn common_name(spelled: &str) -> Option<HeaderName> {
            match spelled {
                $($usual => Some(const { HeaderName::from_static($lower) }),)*
                _ => None,
            }
        }

        fn write_name(out: &mut Vec<u8>, name: &str) {
            match name {
                $($lower => out.extend_from_slice($usual.as_bytes()),)*
                _ => write_title_case(out, name),
            }
        }
    };
}

common_names! {
    "accept" "Accept"
    "accept-encoding" "Accept-Encoding"
    "accept-language" "Accept-Language"
    "accept-ranges" "Accept-Ranges"
    "cache-control" "Cache-Control"
    "connection" "Connection"
    "content-encoding" "Content-Encoding"
    "content-length" "Content-Length"
    "content-type" "Content-Type"
    "cookie" "Cookie"
    "date" "Date"
    "etag" "ETag"
    "host" "Host"
    "last-modified" "Last-Modified"
    "politeproxy-attempts" "Politeproxy-Attempts"
    "politeproxy-request-id" "Politeproxy-Request-Id"
    "politeproxy-waited-ms" "Politeproxy-Waited-Ms"
    "server" "Server"
    "user-agent" "User-Agent"
    "vary" "Vary"
}

fn is_title_case(name: &str) -> bool {
    // With no early exit there is no branch to mispredict.
    let check = |(is_right, begins_word): (bool, bool), byte: u8| {
        (
            is_right & !(byte.is_ascii_alphabetic() & (byte.is_ascii_lowercase() == begins_word)),
            byte == b'-',
        )
    };
    name.bytes().fold((true, true), check).0
}

pub fn write(
    out: &mut Vec<u8>,
    headers: &HeaderMap,
    extensions: &Extensions,
    is_kept: impl Fn(&HeaderName) -> bool,
) {
    let spelling = extensions.get::<Spelling>();
    let mut last = None;
    let mut spellings = None;
    for (name, value) in headers.iter().filter(|(name, _)| is_kept(name)) {
        if let Some(Spelling(spelling)) = spelling.filter(|_| last.replace(name) != Some(name)) {
            spellings = Some(spelling.get_all(name).into_iter());
        }
        match spellings.as_mut().and_then(Iterator::next) {
            Some(spelled) => out.extend_from_slice(spelled),
            None => write_name(out, name.as_str()),
        }
        out.extend_from_slice(b": ");
        out.extend_from_slice(value.as_bytes());
        out.extend_from_slice(b"\r\n");
    }
}

fn write_title_case(out: &mut Vec<u8>, name: &str) {
    let mut before = b'-';
    out.extend(name.bytes().map(|byte| {
        byte - u8::from((std::mem::replace(&mut before, byte) == b'-') & byte.is_ascii_lowercase())
            * (b'a' - b'A')
    }));
}

/// `Err` unless every `Content-Length`, and every item of one, is the same plain number.
pub fn content_length(headers: &HeaderMap) -> Result<Option<u64>, ()> {
    let number = |digits: &[u8]| {
        let add = |sum: u64, &digit: &u8| {
            sum.checked_mul(10)?
                .checked_add(char::from(digit).to_digit(10)?.into())
        };
        digits
            .iter()
            .try_fold(0, add)
            .filter(|&length| length < 1 << 62 && !digits.is_empty())
    };
    let mut lengths = headers
        .get_all(header::CONTENT_LENGTH)
        .into_iter()
        .flat_map(|value| items(value.as_bytes()))
        .map(number);
    let Some(first) = lengths.next() else {
        return Ok(None);
    };
    first
        .filter(|_| lengths.all(|other| other == first))
        .map(Some)
        .ok_or(())
}

pub fn names_websocket(upgrade: &[u8]) -> bool {
    items(upgrade).any(|protocol| protocol.eq_ignore_ascii_case(b"websocket"))
}

pub fn items(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}
