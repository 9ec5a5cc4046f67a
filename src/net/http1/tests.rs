use std::future::poll_fn;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

use super::*;
use crate::net::stream::full;

fn post(fields: &str) -> Result<Option<Framing>, &'static str> {
    Ok(
        request::parse(&mut format!("POST / HTTP/1.1\r\n{fields}\r\n\r\n").into())?
            .map(|head| head.framing),
    )
}

/// What a server sends when it answers each request with that request's body, the bytes coming
/// `piece` at a time.
async fn echoed(sent: &str, piece: usize) -> String {
    let (client, server) = duplex(piece);
    let (mut reader, mut writer) = tokio::io::split(client);
    let mut server = Server::new(Box::new(server));
    let serving = async move {
        while let Some(Ok((request, mode))) = server.next(Duration::from_secs(1)).await {
            let body = request
                .into_body()
                .collect()
                .await
                .map_or("broken".into(), |body| body.to_bytes());
            if !server
                .respond(Response::new(full(body)), &mode)
                .await
                .unwrap()
            {
                break;
            }
        }
    };
    let mut received = String::new();
    _ = tokio::join!(
        serving,
        writer.write_all(sent.as_bytes()),
        reader.read_to_string(&mut received)
    );
    received
}

/// The body of `response`, and whether its connection could be used again.
async fn fetched(response: &str, piece: usize) -> Result<(String, bool), Fault> {
    let (near, mut far) = duplex(piece);
    let mut client = Http1Client::new(Box::new(near));
    let response = response.to_owned();
    tokio::spawn(async move {
        far.read_exact(&mut [0; b"GET / HTTP/1.1\r\n\r\n".len()])
            .await?;
        far.write_all(response.as_bytes()).await
    });
    client.ask(&Request::new(()).into_parts().0).await?;
    let mut body = Vec::new();
    while let Some(frame) = poll_fn(|cx| client.poll_frame(cx)).await {
        body.extend(frame?.into_data().unwrap_or_default());
    }
    Ok((String::from_utf8(body).unwrap(), client.is_reusable()))
}

#[test]
fn a_request_with_two_possible_lengths_is_refused() {
    for fields in [
        "Content-Length: 4\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: chunked\r\nContent-Length: 4",
        "Content-Length: 4\r\nContent-Length: 5",
        "Content-Length: +4",
        "Content-Length:",
        "Content-Length: 4, 4",
        "Transfer-Encoding: gzip, chunked",
        "Transfer-Encoding: identity\r\nTransfer-Encoding: chunked",
    ] {
        assert!(post(fields).unwrap_err().contains("ambiguous"), "{fields}");
    }
    assert!(
        post("Content-Length : 4")
            .unwrap_err()
            .contains("not valid")
    );
    assert_eq!(
        post("Transfer-Encoding: Chunked"),
        Ok(Some(Framing::Chunked))
    );
}

#[test]
fn only_a_url_that_cannot_be_sent_is_respelled() {
    let target = |line: &[u8]| {
        request::parse(&mut [line, b" HTTP/1.1\r\n\r\n"].concat().into())
            .map(|head| head.unwrap().parts.uri.to_string())
    };
    assert_eq!(
        target("GET /é/{\"a\"}?b=%zz|`".as_bytes()).unwrap(),
        "/é/{\"a\"}?b=%zz|`"
    );
    assert_eq!(target(b"GET /?q=\"<\xe9%20").unwrap(), "/?q=%22%3C%E9%20");
    assert!(target(b"GET /a b").unwrap_err().contains("percent-encode"));
}

#[test]
fn an_ipv6_address_gets_the_brackets_that_it_lacks() {
    let target = |line: &str, host: &str| {
        let head = request::parse(&mut format!("{line} HTTP/1.1\r\nHost: {host}\r\n\r\n").into());
        head.ok().map(|head| head.unwrap().parts.uri.to_string())
    };
    assert_eq!(target("CONNECT ::1:443", "::1:443").unwrap(), "[::1]:443");
    assert_eq!(
        target("GET http://::1:80/a", "[::1]").unwrap(),
        "http://[::1]:80/a"
    );
    assert_eq!(
        target("GET http://::1:80/a", "[::1:80]").unwrap(),
        "http://[::1:80]/a"
    );
    assert_eq!(target("GET http://::1:80/a", "::1:80"), None);
}

#[test]
fn a_sloppy_head_with_one_meaning_is_written_afresh_and_ends_its_connection() {
    let tidied = |sloppy: &[u8]| {
        let mut buffer = Bytes::from([sloppy, b"\r\nContent-Length: 2\r\n\r\nok"].concat());
        let head = response::parse(&mut buffer, &Method::GET).ok()?.unwrap();
        let mut out = Vec::new();
        assert!(!head.keeps_alive && buffer == "ok");
        response::write(
            &mut out,
            &head.parts,
            &Method::GET,
            http::Version::HTTP_11,
            None,
        );
        Some(
            String::from_utf8(out)
                .unwrap()
                .replace("\r\nContent-Length: 2\r\n", "")
                .replace("\r\n", "|"),
        )
    };
    for line in [
        "HTTP/1.1  200  OK",
        "http/1.1 200 OK",
        "HTTP/2\t200\tOK",
        "HTTP/1.1 200OK",
        "\u{feff}HTTP/1.2 200 OK",
        " HTTP/1.1 200 OK",
    ] {
        assert_eq!(
            tidied(line.as_bytes()).unwrap(),
            "HTTP/1.1 200 OK",
            "{line:?}"
        );
    }
    for (fields, expected) in [
        (
            "Set-Cookie: a=1; Comment=x\x7fy\x01",
            "Set-Cookie: a=1; Comment=x%7Fy%01",
        ),
        (
            "Set-Cookie: a=1\0; b\rLocation: /",
            "Set-Cookie: a=1 ; b Location: /",
        ),
        (" Set-Cookie : a=1;\r\n\tPath=/", "Set-Cookie: a=1; Path=/"),
        (
            "no field\r\nBad Name: 1\r\n Set-Cookie: a=1",
            "Set-Cookie: a=1",
        ),
    ] {
        assert_eq!(
            tidied(format!("HTTP/1.1 200 OK\r\n{fields}").as_bytes()).unwrap(),
            format!("HTTP/1.1 200 OK|{expected}")
        );
    }
    for line in [
        "HTTP/1.1 20 OK",
        "HTTP/1.1 2000 OK",
        "HTTP/1.1 OK",
        "SSH-2.0-OpenSSH",
        "<html>HTTP/1.1 200 OK",
    ] {
        assert_eq!(tidied(line.as_bytes()), None, "{line}");
    }
}

#[test]
fn an_endless_head_is_refused() {
    assert!(
        post(&"A: b\r\n".repeat(300))
            .unwrap_err()
            .contains("64 KiB")
    );
    assert!(request::parse(&mut format!("GET /{}", "a".repeat(70_000)).into()).is_err());
    let mut endless = Bytes::from(format!("HTTP/1.1 200 OK\r\n{}", "A: b\r\n".repeat(1002)));
    assert!(response::parse(&mut endless, &Method::GET).is_err());
}

#[tokio::test(start_paused = true)]
async fn requests_are_told_apart_however_their_bytes_are_split() {
    let decoy = "GET / HTTP/1.1\r\n\r\n";
    let chunked = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
    let sent = format!(
        "POST / HTTP/1.1\r\nContent-Length: 18\r\n\r\n{decoy}{chunked}2;a=b\r\nab\r\n01\r\nc\r\n0\r\nA: b\r\n\r\n\
         {chunked}1\r\nd\r\n0\r\n\r\nGET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n{chunked}\r\n\r\n{decoy}"
    );
    let ok = "HTTP/1.1 200 OK\r\nContent-Length:";
    let expected = format!(
        "{ok} 18\r\n\r\n{decoy}{ok} 3\r\n\r\nabc{ok} 1\r\n\r\nd\
         HTTP/1.0 200 OK\r\nContent-Length: 0\r\nConnection: keep-alive\r\n\r\n{ok} 6\r\nConnection: close\r\n\r\nbroken"
    );
    for piece in [1, 2, 3, 7, 50, 1000] {
        assert_eq!(echoed(&sent, piece).await, expected, "{piece}");
    }
}

#[tokio::test]
async fn a_response_ends_where_its_framing_says_or_in_an_error() {
    const CHUNKED: &str = "Transfer-Encoding: chunked\r\n\r\n";
    let large = "x".repeat(200_000);
    for (rest, expected) in [
        (
            "Content-Length: 2, 2\r\n\r\nok".to_owned(),
            Some(("ok", true)),
        ),
        (
            format!("Content-Length: 200000\r\n\r\n{large}"),
            Some((&large[..], true)),
        ),
        (
            "Connection: close\r\nContent-Length: 2\r\n\r\nok".into(),
            Some(("ok", false)),
        ),
        ("\r\nall".into(), Some(("all", false))),
        (
            format!("{CHUNKED}2\r\nok\r\n0\r\nA: b\r\n\r\n"),
            Some(("ok", true)),
        ),
        (
            format!("Content-Length: 9\r\n{CHUNKED}2\r\nok\r\n0\r\n\r\n"),
            Some(("ok", false)),
        ),
        ("Content-Length: 3\r\n\r\nok".into(), None),
        (format!("{CHUNKED}2\r\nok\r\n"), None),
        (format!("{CHUNKED}2\r\nok\r\n0\r\n"), Some(("ok", false))),
        (
            format!("{CHUNKED}2\r\nok\r\n0\r\nno field\r\n\r\n"),
            Some(("ok", false)),
        ),
        (
            format!("{CHUNKED}1\no\n 0x1 \nk\n0\n\n"),
            Some(("ok", false)),
        ),
        (
            format!("Transfer-Encoding: chunked\r\n{CHUNKED}2\r\nok\r\n0\r\n\r\n"),
            Some(("ok", false)),
        ),
        (
            "Transfer-Encoding: chunked, Chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n".into(),
            Some(("ok", false)),
        ),
        (
            "Transfer-Encoding: utf-8\r\nContent-Length: 2\r\n\r\nok".into(),
            Some(("ok", false)),
        ),
        ("Content-Length: -1\r\n\r\nall".into(), Some(("all", false))),
        ("Content-Length:\r\n\r\nall".into(), Some(("all", false))),
        ("Content-Length: +2\r\n\r\nokay".into(), Some(("ok", false))),
        (
            "Content-Length: 2\r\nContent-Length: 3\r\n\r\nok!".into(),
            None,
        ),
        (
            "Content-Length: 2\r\nContent-Length: -1\r\n\r\nok!".into(),
            None,
        ),
        (format!("{CHUNKED}2\r\nok\r\n\r\n"), None),
        (format!("{CHUNKED}-2\r\nok\r\n0\r\n\r\n"), None),
        (format!("{CHUNKED}2\r\nokay\r\n0\r\n\r\n"), None),
        (
            format!("{CHUNKED}10000000000000002\r\nok\r\n0\r\n\r\n"),
            None,
        ),
        (format!("{CHUNKED}2;{large}\r\nok\r\n0\r\n\r\n"), None),
    ] {
        for piece in [if rest.len() > 1000 { 999 } else { 1 }, 100_000] {
            let got = fetched(
                &format!("HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200 OK\r\n{rest}"),
                piece,
            )
            .await
            .ok();
            assert!(
                got.as_ref()
                    .map(|(body, is_reusable)| (&body[..], *is_reusable))
                    == expected,
                "{rest:.60}"
            );
        }
    }
    let surplus = fetched(
        "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokHTTP/1.1 200 OK\r\n\r\n",
        1000,
    )
    .await;
    assert_eq!(surplus.unwrap(), ("ok".into(), false));
}
