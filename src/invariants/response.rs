//! The input is what a site sends. It is passed on as to a client, and that is read again.

use std::future::poll_fn;

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex, join, sink};

use crate::net::http1::{Http1Client, ReplyMode, Server};

struct Seen {
    response: Response<()>,
    pieces: Vec<Bytes>,
    is_whole: bool,
}

pub fn check(input: &[u8]) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .expect("a runtime");
    runtime.block_on(async {
        let (Some(first), dribbled) = (read(input, input.len()).await, read(input, 3).await) else {
            return;
        };
        let dribbled = dribbled.expect("how the bytes are split must not count");
        assert_eq!(
            (first.pieces.concat(), first.is_whole),
            (dribbled.pieces.concat(), dribbled.is_whole)
        );
        // The pipeline refuses other codings, and a 101 is no longer HTTP.
        let mut codings = first
            .response
            .headers()
            .get_all(header::TRANSFER_ENCODING)
            .iter();
        if codings.any(|coding| coding != "chunked") || first.response.status().is_informational() {
            return;
        }
        let second = read(&pass_on(&first).await, usize::MAX)
            .await
            .expect("what is passed on must be readable");
        assert_eq!(second.response.status(), first.response.status());
        assert_eq!(
            (second.pieces.concat(), second.is_whole),
            (first.pieces.concat(), first.is_whole)
        );
    });
}

async fn read(bytes: &[u8], piece: usize) -> Option<Seen> {
    let (near, mut far) = duplex(piece.max(1));
    let bytes = bytes.to_vec();
    tokio::spawn(async move { far.write_all(&bytes).await });
    let mut client = Http1Client::new(Box::new(join(near, sink())));
    let response = client.ask(&Request::new(()).into_parts().0).await.ok()?;
    let mut seen = Seen {
        response,
        pieces: Vec::new(),
        is_whole: true,
    };
    while seen.is_whole
        && let Some(frame) = poll_fn(|cx| client.poll_frame(cx)).await
    {
        seen.is_whole = frame.is_ok();
        seen.pieces
            .extend(frame.ok().and_then(|frame| frame.into_data().ok()));
    }
    Some(seen)
}

async fn pass_on(seen: &Seen) -> Vec<u8> {
    let pieces = seen
        .pieces
        .clone()
        .into_iter()
        .map(|piece| Ok(Frame::data(piece)));
    let body = StreamBody::new(stream::iter(
        pieces.chain((!seen.is_whole).then(|| Err("cut short".into()))),
    ));
    let (near, mut far) = duplex(1 << 16);
    let mut sent = Vec::new();
    let response = seen.response.clone().map(|()| body.boxed_unsync());
    let sending = async move {
        Server::new(Box::new(near))
            .respond(response, &ReplyMode::UNKNOWN)
            .await
            .is_ok()
    };
    let (is_whole, _) = tokio::join!(sending, far.read_to_end(&mut sent));
    assert_eq!(is_whole, seen.is_whole);
    sent
}
