//! Reads entity tags and dates.

use std::time::SystemTime;

use http::{HeaderMap, HeaderName};

pub fn opaque_tag(tag: &[u8]) -> &[u8] {
    tag.trim_ascii()
        .strip_prefix(b"W/")
        .unwrap_or(tag.trim_ascii())
}

pub fn date(headers: &HeaderMap, name: HeaderName) -> Option<SystemTime> {
    crate::signal::read_date(headers.get(name)?.to_str().ok()?)
}
