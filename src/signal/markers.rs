//! The signs of a block or a throttle that a host rule adds.

use http::{HeaderName, HeaderValue, Response};

#[derive(Clone, Copy)]
pub struct Markers<'a> {
    pub block: MarkerSet<'a>,
    pub throttle: MarkerSet<'a>,
}

/// Any one of them is enough.
#[derive(Clone, Copy)]
pub struct MarkerSet<'a> {
    pub statuses: &'a [u16],
    /// A field's name, and a part of its value in lower case.
    pub headers: &'a [(HeaderName, String)],
    pub text: &'a [String],
}

impl MarkerSet<'_> {
    pub(super) fn match_head<B>(&self, response: &Response<B>) -> bool {
        let holds = |value: &HeaderValue, part: &str| {
            String::from_utf8_lossy(value.as_bytes())
                .to_lowercase()
                .contains(part)
        };
        let has = |(name, part): &(HeaderName, String)| {
            response
                .headers()
                .get_all(name)
                .iter()
                .any(|value| holds(value, part))
        };
        self.statuses.contains(&response.status().as_u16()) || self.headers.iter().any(has)
    }

    pub(super) fn match_text(&self, lower_case: &str) -> bool {
        self.text
            .iter()
            .any(|marker| lower_case.contains(&marker.to_lowercase()))
    }
}
