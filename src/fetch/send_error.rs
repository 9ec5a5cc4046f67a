//! An attempt that was handed to a connection and got no usable response.

use crate::error::AttemptError;
use crate::net::stream::Body;

pub struct SendError {
    pub error: AttemptError,
    /// The body of a request that never left.
    pub unsent: Option<Body>,
    pub stream_signal: StreamSignal,
}

/// What an HTTP/2 site said in place of a response. Any frame from the site shows that the exit
/// works.
#[derive(Clone, Copy, PartialEq)]
pub enum StreamSignal {
    None,
    /// The site never began to process the request.
    Unprocessed,
    Reset,
}

impl From<AttemptError> for SendError {
    fn from(error: AttemptError) -> Self {
        Self {
            error,
            unsent: None,
            stream_signal: StreamSignal::None,
        }
    }
}
