//! HTTP/1 with clients and sites, on httparse. hyper would need an adapter that parses HTTP itself:
//!
//! - Its client refuses sloppy responses that curl, Python and browsers read.
//! - Its server cannot send the repeated `100 Continue` that keeps a client waiting, and refuses
//!   targets that real scrapers send. It also holds buffers for each connection that waits.
//!
//! With hyper in its place, either side cost about 5% more CPU. The property tests in `hyper_tests`
//! check that both read well-formed messages alike.
//!
//! Each body is framed afresh for its next hop, so how one peer framed it is never taken on trust
//! by another.

mod client;
mod decoder;
mod encoder;
mod fault;
mod fields;
mod framing;
mod input;
mod library;
pub mod request;
pub mod response;
mod server;
mod tidy;

pub use client::Http1Client;
pub use fault::Fault;
pub use fields::{items, names_websocket};
pub use framing::Framing;
pub use library::Library;
pub use response::{RawHead, ReasonPhrase};
pub use server::{ReplyMode, Server};

#[cfg(test)]
mod hyper_tests;
#[cfg(test)]
mod tests;
