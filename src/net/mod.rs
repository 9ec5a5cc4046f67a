//! Origins, byte streams and HTTP framing, for the side that faces clients and the side that faces
//! sites.

pub mod api_call;
pub mod batching;
pub mod charset;
pub mod content_encoding;
pub mod credential;
pub mod http1;
pub mod http2;
pub mod origin;
pub mod peer;
pub mod redact;
pub mod stream;
pub mod tee;
pub mod url_path;
