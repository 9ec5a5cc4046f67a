//! The name of one request.

use std::fmt;
use std::str::FromStr;

use http::{HeaderMap, HeaderName, HeaderValue};

/// Names a request in its response, the log and the API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestId(pub(super) u64);

impl RequestId {
    pub fn add_to(self, headers: &mut HeaderMap) {
        const NAME: HeaderName = HeaderName::from_static("politeproxy-request-id");
        // The same as `Display`, at a small part of its cost.
        let digits: [u8; 16] =
            std::array::from_fn(|at| b"0123456789abcdef"[(self.0 >> (60 - 4 * at)) as usize & 15]);
        headers.insert(
            NAME,
            HeaderValue::from_bytes(&digits).expect("it is hexadecimal"),
        );
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

impl FromStr for RequestId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self)
    }
}
