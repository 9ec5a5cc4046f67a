//! Our HTTP/1 and hyper's must read every well-formed message alike.

use std::convert::Infallible;
use std::future::poll_fn;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Empty, StreamBody};
use hyper::body::{Body, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::string::bytes_regex;
use proptest::test_runner::RngSeed;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

use super::{Http1Client, Server};

/// The start line as text, the fields, the body and the trailers.
type Reading = (String, HeaderMap, Bytes, Option<HeaderMap>);

fn like(pattern: &str) -> impl Strategy<Value = Vec<u8>> + use<> {
    bytes_regex(pattern).unwrap()
}

/// All that follows the start line. With no framing there is no body, unless it may run to the
/// connection's end.
fn rest(may_run_to_close: bool) -> impl Strategy<Value = Vec<u8>> {
    const FIELDS: &str = "((Set-Cookie|ETag|[xX]-[a-bA-B0-9!#_]{1,2}):[ \t]{0,2}(?-u:[\t -~\\x80-\\xff]){0,9}\r\n){0,4}";
    let chunks = vec(
        (
            like("(?s-u:.){1,40}"),
            like("0{0,2}"),
            like("(;a(=b|=\"c d\")?)?"),
        ),
        0..4,
    );
    (like(FIELDS), 0..3, chunks, like(FIELDS)).prop_map(
        move |(fields, framing, chunks, trailers)| {
            let body: Vec<u8> = chunks.iter().flat_map(|(data, ..)| data.clone()).collect();
            let chunked = chunks.into_iter().flat_map(|(data, zeros, extension)| {
                [
                    zeros,
                    format!("{:X}", data.len()).into(),
                    extension,
                    b"\r\n".into(),
                    data,
                    b"\r\n".into(),
                ]
                .concat()
            });
            let framed = match framing {
                0 => [
                    format!("content-length: {}\r\n\r\n", body.len()).into(),
                    body,
                ]
                .concat(),
                1 => [
                    b"Transfer-Encoding: chunked\r\n\r\n".into(),
                    chunked.collect(),
                    b"0\r\n".into(),
                    trailers,
                    b"\r\n".into(),
                ]
                .concat(),
                _ => [
                    b"\r\n".into(),
                    if may_run_to_close { body } else { Vec::new() },
                ]
                .concat(),
            };
            [fields, framed].concat()
        },
    )
}

async fn reading(
    start: String,
    headers: HeaderMap,
    body: impl Body<Error: std::fmt::Debug>,
) -> Reading {
    let whole = body.collect().await.unwrap();
    let trailers = whole.trailers().cloned();
    (start, headers, whole.to_bytes(), trailers)
}

async fn of_request(request: Request<impl Body<Error: std::fmt::Debug>>) -> Reading {
    let (head, body) = request.into_parts();
    reading(
        format!("{} {} {:?}", head.method, head.uri, head.version),
        head.headers,
        body,
    )
    .await
}

async fn of_response(response: Response<impl Body<Error: std::fmt::Debug>>) -> Reading {
    let (head, body) = response.into_parts();
    reading(
        format!("{:?} {}", head.version, head.status),
        head.headers,
        body,
    )
    .await
}

/// A client that sends `message`, `piece` bytes at a time, and stays.
fn client(message: Vec<u8>, piece: usize) -> DuplexStream {
    let (near, mut far) = duplex(piece);
    tokio::spawn(async move {
        (
            far.write_all(&message).await,
            far.read_to_end(&mut Vec::new()).await,
        )
    });
    near
}

/// A site that answers a bare GET so, and closes.
fn site(message: Vec<u8>, piece: usize) -> DuplexStream {
    let (near, mut far) = duplex(piece);
    tokio::spawn(async move {
        (
            far.read_exact(&mut [0; b"GET / HTTP/1.1\r\n\r\n".len()])
                .await,
            far.write_all(&message).await,
        )
    });
    near
}

async fn request_readings(message: Vec<u8>, piece: usize) -> (Reading, Reading) {
    let mut server = Server::new(Box::new(client(message.clone(), piece)));
    let ours = of_request(
        server
            .next(Duration::from_secs(60))
            .await
            .unwrap()
            .unwrap()
            .0,
    )
    .await;
    let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
    let service = service_fn(move |request: Request<Incoming>| {
        sender.try_send(request).unwrap();
        std::future::pending::<Result<Response<String>, Infallible>>()
    });
    tokio::spawn(
        hyper::server::conn::http1::Builder::new()
            .serve_connection(TokioIo::new(client(message, piece)), service),
    );
    (ours, of_request(receiver.recv().await.unwrap()).await)
}

async fn response_readings(message: Vec<u8>, piece: usize) -> (Reading, Reading) {
    let mut ours = Http1Client::new(Box::new(site(message.clone(), piece)));
    let head = ours.ask(&Request::new(()).into_parts().0).await.unwrap();
    let mut frames = Vec::new();
    while let Some(frame) = poll_fn(|cx| ours.poll_frame(cx)).await {
        frames.push(frame);
    }
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(site(message, piece)))
            .await
            .unwrap();
    tokio::spawn(connection);
    let hypers = sender
        .send_request(Request::new(Empty::<Bytes>::new()))
        .await
        .unwrap();
    (
        of_response(head.map(|()| StreamBody::new(stream::iter(frames)))).await,
        of_response(hypers).await,
    )
}

fn run<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap()
        .block_on(future)
}

/// The docs give these as the reason that hyper does not face sites.
#[test]
fn hyper_at_its_most_lenient_refuses_sloppy_responses_that_we_read() {
    for message in [
        "http/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok",
        "HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\nok",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\nok\n0\n\n",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0x2\r\nok\r\n0\r\n\r\n",
    ] {
        run(async {
            let mut ours = Http1Client::new(Box::new(site(message.into(), 99)));
            ours.ask(&Request::new(()).into_parts().0).await.unwrap();
            assert_eq!(
                poll_fn(|cx| ours.poll_frame(cx))
                    .await
                    .unwrap()
                    .unwrap()
                    .into_data()
                    .unwrap(),
                "ok"
            );
            let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
                .allow_spaces_after_header_name_in_responses(true)
                .allow_obsolete_multiline_headers_in_responses(true)
                .ignore_invalid_headers_in_responses(true)
                .handshake(TokioIo::new(site(message.into(), 99)))
                .await
                .unwrap();
            tokio::spawn(connection);
            let reading = async {
                sender
                    .send_request(Request::new(Empty::<Bytes>::new()))
                    .await?
                    .collect()
                    .await
            };
            assert!(reading.await.is_err(), "{message}");
        });
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 500, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn requests_are_read_as_hyper_reads_them(
        line in like("(GET|POST|PUT|PROPFIND) (http://a\\.test(:80)?)?/[a-c/%;=~]{0,6}(\\?[a=&+]{0,4})? HTTP/1\\.1\r\nHost: a\r\n"),
        rest in rest(false),
        piece in 1..200usize,
    ) {
        let (ours, hypers) = run(request_readings([line, rest].concat(), piece));
        prop_assert_eq!(ours, hypers);
    }

    #[test]
    fn responses_are_read_as_hyper_reads_them(
        line in like("(HTTP/1\\.1 10[03] a\r\n\r\n)?HTTP/1\\.1 (200|204|304|404|429|[2-5][0-9]{2}) [ -~]{0,5}\r\n"),
        rest in rest(true),
        piece in 1..200usize,
    ) {
        let (ours, hypers) = run(response_readings([line, rest].concat(), piece));
        prop_assert_eq!(ours, hypers);
    }
}
