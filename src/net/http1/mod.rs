//! HTTP/1 with clients and sites, on httparse. hyper refuses sloppy messages that have one meaning, cannot send a held
//! request more than one `100 Continue`, and costs more; `docs/performance.md` has the figures.
//!
//! Each body is framed afresh for its next hop, so how one peer framed it is never taken on trust by another.

mod client;
mod decoder;
mod encoder;
mod fields;
mod input;
pub mod request;
pub mod response;
mod server;
mod tidy;

pub use client::Client;
pub use fields::{items, names_websocket};
pub use response::{RawHead, ReasonPhrase};
pub use server::{ReplyMode, Server};

use crate::net::stream::BoxError;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Invalid(&'static str),
    #[error("it ended in mid-message")]
    Closed,
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// The body that was being sent broke off.
    #[error(transparent)]
    Body(BoxError),
}

/// How the end of a body is marked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    Length(u64),
    Chunked,
    UntilClose,
}

impl Framing {
    fn announce(self, out: &mut Vec<u8>) {
        match self {
            Self::Length(length) => out.extend_from_slice(format!("Content-Length: {length}\r\n").as_bytes()),
            Self::Chunked => out.extend_from_slice(b"Transfer-Encoding: chunked\r\n"),
            Self::UntilClose => {}
        }
    }
}

#[cfg(test)]
mod hyper_tests;
#[cfg(test)]
mod tests;
