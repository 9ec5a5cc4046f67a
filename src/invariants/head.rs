//! The input is what a client sends.

use std::cell::OnceCell;
use std::convert::Infallible;

use futures_util::FutureExt;
use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode;

use crate::proxy::head::{MAX_HEAD_BYTES, MAX_HEADERS, Verdict, judge};

pub fn check(input: &[u8]) {
    match judge(input) {
        Verdict::Incomplete => assert!(input.len() <= MAX_HEAD_BYTES, "an endless head must be refused"),
        Verdict::Refused(_) => {}
        Verdict::Respelled(respelled) => {
            assert!(!matches!(judge(&respelled), Verdict::Respelled(_)), "respelling must end");
            assert!(percent_decode(&respelled).eq(percent_decode(input)), "respelling must keep the meaning");
            check(&respelled);
        }
        verdict => check_accepted(input, &verdict),
    }
}

fn check_accepted(input: &[u8], verdict: &Verdict) {
    let head = &input[..head_length(input)];
    assert_eq!(&judge(head), verdict, "what follows the head must not count");
    for cut in (0..head.len()).rev().step_by(1 + head.len() / 32) {
        assert_eq!(judge(&head[..cut]), Verdict::Incomplete, "cut at {cut}");
    }
    // Were the two to disagree on where a request ends, the next would reach hyper unjudged.
    let body_length = body_length_to_hyper(head).expect("hyper must accept what is let through");
    if let Verdict::Sized(length) = *verdict {
        assert_eq!(body_length, Some(length - head.len() as u64));
    }
}

/// Up to the first empty line after the request line.
fn head_length(input: &[u8]) -> usize {
    let start = input.iter().take_while(|byte| b"\r\n".contains(byte)).count();
    let is_end = |&end: &usize| input[start..end].ends_with(b"\n\n") || input[start..end].ends_with(b"\n\r\n");
    (start..=input.len()).find(is_end).expect("a head that is let through has an end")
}

/// `None` if hyper refuses the head, and `Some(None)` if chunks follow it.
fn body_length_to_hyper(head: &[u8]) -> Option<Option<u64>> {
    let length = OnceCell::new();
    let note_length = service_fn(|request: Request<Incoming>| {
        _ = length.set(request.body().size_hint().exact());
        std::future::pending::<Result<Response<String>, Infallible>>()
    });
    let client = TokioIo::new(tokio::io::join(head, tokio::io::sink()));
    _ = http1::Builder::new().max_headers(MAX_HEADERS).serve_connection(client, note_length).now_or_never();
    length.get().copied()
}
