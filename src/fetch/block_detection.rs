//! The signs of a block that a host rule adds.

use encoding_rs::{Encoding, UTF_8};
use http::Response;
use mime::{CHARSET, Mime};

use crate::net::content_encoding;
use crate::settings::Policy;

/// A challenge page says what it is near its top. This much of it is searched, as sent and as decoded.
pub const SEARCHED_BYTES: usize = 64 << 10;
const SEARCHED_TEXT_BYTES: usize = 256 << 10;

pub fn marks_head<B>(policy: &Policy, response: &Response<B>) -> bool {
    let holds =
        |value: &http::HeaderValue, part: &str| String::from_utf8_lossy(value.as_bytes()).to_lowercase().contains(part);
    policy.block_statuses.contains(&response.status().as_u16())
        || policy
            .block_headers
            .iter()
            .any(|(name, part)| response.headers().get_all(name).iter().any(|value| holds(value, part)))
}

pub fn marks_body(policy: &Policy, headers: &http::HeaderMap, beginning: &[u8]) -> bool {
    let (text, _) = content_encoding::decode(headers, beginning, SEARCHED_TEXT_BYTES).unwrap_or_default();
    let content_type = headers.get(http::header::CONTENT_TYPE).and_then(|value| value.to_str().ok()?.parse().ok());
    let charset = content_type.and_then(|mime: Mime| Encoding::for_label(mime.get_param(CHARSET)?.as_str().as_bytes()));
    let text = charset.unwrap_or(UTF_8).decode(&text).0.to_lowercase();
    policy.block_text.iter().any(|marker| text.contains(&marker.to_lowercase()))
}
