//! The input is what a client sends.

use std::cell::OnceCell;
use std::convert::Infallible;

use crate::net::http1::Framing;
use crate::net::http1::request::{self, MAX_HEAD_BYTES, MAX_HEADERS};
use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;

pub fn check(input: &[u8]) {
    let mut rest = Bytes::copy_from_slice(input);
    let head = match request::parse(&mut rest) {
        Ok(Some(head)) => head,
        Ok(None) => {
            return assert!(
                input.len() <= MAX_HEAD_BYTES,
                "an endless head must be refused"
            );
        }
        Err(_) => return,
    };
    assert!(
        input.ends_with(&rest),
        "what follows the head must be left as it is"
    );
    let length = input.len() - rest.len();
    for cut in (0..length).rev().step_by(1 + length / 32) {
        assert!(
            !matches!(
                request::parse(&mut Bytes::copy_from_slice(&input[..cut])),
                Ok(Some(_))
            ),
            "cut at {cut}"
        );
    }
    // Were a site to see another end to the request, what follows would reach it unjudged.
    let body_length = if let Framing::Length(length) = head.framing {
        Some(length)
    } else {
        None
    };
    let mut sent = Vec::new();
    assert_eq!(
        request::write(&mut sent, &head.parts, body_length),
        head.framing
    );
    assert_eq!(
        body_length_to_hyper(&sent),
        Some(body_length),
        "another parser must agree with what is sent on"
    );
}

/// `None` if hyper refuses the head, and `Some(None)` if chunks follow it.
fn body_length_to_hyper(head: &[u8]) -> Option<Option<u64>> {
    let length = OnceCell::new();
    let note_length = service_fn(|request: Request<Incoming>| {
        _ = length.set(request.body().size_hint().exact());
        std::future::pending::<Result<Response<String>, Infallible>>()
    });
    let client = TokioIo::new(tokio::io::join(head, tokio::io::sink()));
    _ = http1::Builder::new()
        .max_headers(MAX_HEADERS)
        .serve_connection(client, note_length)
        .now_or_never();
    length.get().copied()
}
