//! A request as the archive holds it, with its secrets masked.

use std::net::IpAddr;
use std::time::SystemTime;

use http::{HeaderMap, HeaderValue, header, request};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::net::origin::Origin;
use crate::net::{http1, redact};

/// What clients send in a path or a query, and RFC 3986 does not allow there.
const NOT_IN_A_URI: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'[')
    .add(b'\\')
    .add(b']')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');
/// A field whose name ends so holds a plain hash of the body, against which a password could be
/// guessed.
const BODY_HASHES: [&str; 3] = ["digest", "-md5", "-sha256"];

/// A request, as it is about to be written to its site.
pub struct SentRequest {
    pub(super) url: String,
    pub(super) site_ip: Option<IpAddr>,
    pub(super) at: SystemTime,
    pub(super) message: Vec<u8>,
    pub(super) lacks_body: bool,
    /// Only then is the answer searched for tokens, so that ordinary pages stay as they came.
    pub(super) may_be_a_login: bool,
}

impl SentRequest {
    /// `body` is `None` if it is streamed. No body is kept, because nothing tells a password from a
    /// search in every language and encoding. Its mask stands in for it, and so requests that
    /// differ only there stay different.
    pub fn new(
        origin: &Origin,
        site_ip: Option<IpAddr>,
        sent: &request::Parts,
        body: Option<&[u8]>,
    ) -> Self {
        let target = redact::url(sent.uri.path_and_query().map_or("/", |path| path.as_str()));
        let mut head = sent.clone();
        head.uri = target.parse().unwrap_or_default();
        mask_fields(&mut head.headers);

        let lacks_body = body.is_none_or(|body| !body.is_empty());
        let stand_in = body
            .filter(|_| lacks_body)
            .map(redact::mask)
            .unwrap_or_default();
        if lacks_body {
            head.headers.remove(header::TRANSFER_ENCODING);
            head.headers.remove(header::CONTENT_ENCODING);
            head.headers
                .insert(header::CONTENT_LENGTH, stand_in.len().into());
        }
        let mut message = Vec::new();
        http1::request::write(&mut message, &head, Some(stand_in.len() as u64));
        message.extend(stand_in.as_bytes());

        Self {
            url: origin.url(&escaped(&target)),
            site_ip,
            at: SystemTime::now(),
            message,
            lacks_body,
            may_be_a_login: !sent.method.is_safe() || redact::names_a_secret(sent.uri.path()),
        }
    }
}

fn mask_fields(headers: &mut HeaderMap) {
    headers.remove(header::PROXY_AUTHORIZATION);
    for (name, value) in headers.iter_mut() {
        let masked = if BODY_HASHES
            .iter()
            .any(|ending| name.as_str().ends_with(ending))
        {
            Some(redact::mask(value.as_bytes()))
        } else {
            redact::field(name.as_str(), value.as_bytes())
        };
        if let Some(masked) = masked {
            *value = masked.try_into().unwrap_or(HeaderValue::from_static(""));
        }
    }
}

/// The same path and query, as a valid URI has them. Escapes that are there already stay as they
/// are.
fn escaped(target: &str) -> String {
    let mut uri = String::with_capacity(target.len());
    for (index, piece) in target.split('%').enumerate() {
        if index > 0 {
            let is_escape = piece
                .as_bytes()
                .get(..2)
                .is_some_and(|pair| pair.iter().all(u8::is_ascii_hexdigit));
            uri += if is_escape { "%" } else { "%25" };
        }
        uri.extend(utf8_percent_encode(piece, NOT_IN_A_URI));
    }
    uri
}
