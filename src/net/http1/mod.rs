//! HTTP/1 with clients and sites, on httparse. hyper refuses sloppy messages that have one meaning,
//! cannot send a held request more than one `100 Continue`, and costs more; `docs/performance.md`
//! has the figures.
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
