//! The signs of a block or a throttle that a host rule adds.

use http::{HeaderName, HeaderValue, Response};

use crate::settings::Policy;

pub struct Markers<'a> {
    statuses: &'a [u16],
    headers: &'a [(HeaderName, String)],
    text: &'a [String],
}

impl<'a> Markers<'a> {
    pub fn of_a_block(policy: &'a Policy) -> Self {
        Self { statuses: &policy.block_statuses, headers: &policy.block_headers, text: &policy.block_text }
    }

    pub fn of_a_throttle(policy: &'a Policy) -> Self {
        Self { statuses: &policy.throttle_statuses, headers: &policy.throttle_headers, text: &policy.throttle_text }
    }

    pub fn match_head<B>(&self, response: &Response<B>) -> bool {
        let holds =
            |value: &HeaderValue, part: &str| String::from_utf8_lossy(value.as_bytes()).to_lowercase().contains(part);
        let has = |(name, part): &(HeaderName, String)| {
            response.headers().get_all(name).iter().any(|value| holds(value, part))
        };
        self.statuses.contains(&response.status().as_u16()) || self.headers.iter().any(has)
    }

    pub fn match_text(&self, lower_case: &str) -> bool {
        self.text.iter().any(|marker| lower_case.contains(&marker.to_lowercase()))
    }
}
