//! One response, as a survey sees it.

use http::{HeaderMap, header};

use super::recent::key;

/// A URL this long is cut, and counts towards its section only.
pub const LONGEST_URL: usize = 2048;
/// Shorter bodies, such as `ok`, are alike by their nature.
const LEAST_COMPARED_BYTES: u64 = 64;

#[derive(Clone)]
pub struct Visit {
    /// With its query, up to `LONGEST_URL`.
    pub path: String,
    pub status: u16,
    pub is_get: bool,
    pub content: Content,
    /// Of the body, as the site sent it.
    pub bytes: u64,
    pub seconds: f64,
    /// Of a page's whole body.
    pub checksum: Option<u32>,
    /// Whether the body is not compressed, and the request did not offer to take it so.
    pub forgoes_compression: bool,
}

impl Visit {
    /// The same for pages with one body. `None` if it is not to be compared.
    pub(super) fn body(&self) -> Option<u64> {
        let checksum = self
            .checksum
            .filter(|_| self.bytes >= LEAST_COMPARED_BYTES)?;
        Some(key((self.bytes, checksum)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// What a crawler finds links in. Only such pages make a trap: the URLs of an API are chosen
    /// by the scraper's author.
    Page,
    Xml,
    OtherText,
    Binary,
}

impl Content {
    pub fn of(headers: &HeaderMap) -> Self {
        let Some(value) = headers.get(header::CONTENT_TYPE) else {
            return Self::Page;
        };
        let media_type = value.as_bytes().split(|&byte| byte == b';').next();
        let media_type = media_type
            .unwrap_or_default()
            .trim_ascii()
            .to_ascii_lowercase();
        match &media_type[..] {
            b"text/html" | b"application/xhtml+xml" | b"text/plain" => Self::Page,
            b"image/svg+xml" => Self::OtherText,
            other if other.ends_with(b"/xml") || other.ends_with(b"+xml") => Self::Xml,
            other if other.starts_with(b"text/") => Self::OtherText,
            other if other.ends_with(b"json") || other.ends_with(b"javascript") => Self::OtherText,
            _ => Self::Binary,
        }
    }
}
