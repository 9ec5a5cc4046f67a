use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use crate::support::*;

const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n";

fn one_at_a_time(top_level: &str) -> Daemon {
    Daemon::start(&format!("{top_level}\n{FAST}max_concurrency = 1"))
}

#[test]
fn a_response_cut_short_never_looks_complete() {
    let daemon = Daemon::start(FAST);
    for half in [
        "HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nhalf".to_owned(),
        format!("{CHUNKED}\r\n4\r\nhalf\r\n"),
    ] {
        let site = Site::scripted(move |_, wire| {
            wire.send(&half);
            pause(0.1);
            false
        });
        let mut wire = daemon.begin_get(&site.url("/"), "");
        assert!(wire.message().is_none() && wire.is_closed());
        // To an HTTP/1.0 client, a plain close would be the end of the body.
        let mut old = daemon.wire();
        old.send(format!("GET {} HTTP/1.0\r\n\r\n", site.url("/")));
        assert_eq!(
            old.0.read_to_end(&mut Vec::new()).unwrap_err().kind(),
            std::io::ErrorKind::ConnectionReset
        );
    }
    daemon.await_metric("host_in_flight", 0.0);
    assert_eq!(daemon.metric("site_errors_total", "cut-short"), 4.0);
}

#[test]
fn a_response_that_breaks_at_once_still_shows_its_head() {
    let daemon = Daemon::start(&format!("{FAST}\nmax_attempts = 1"));
    // A page streams through, and a refusal is read ahead.
    for status in ["200 OK", "503 Service Unavailable"] {
        let site = Site::scripted(move |_, wire| {
            wire.send(format!(
                "HTTP/1.1 {status}\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\nzz\r\n"
            ));
            false
        });
        let mut received = String::new();
        _ = daemon
            .begin_get(&site.url("/"), "")
            .0
            .read_to_string(&mut received);
        assert!(
            received.starts_with(&format!("HTTP/1.1 {status}")) && received.ends_with("half\r\n"),
            "{received:?}"
        );
    }
}

#[test]
fn a_response_that_ends_with_its_connection_arrives_whole() {
    let site = Site::scripted(|_, wire| !wire.send("HTTP/1.0 200 OK\r\n\r\nall of it"));
    assert_eq!(Daemon::start(FAST).get(&site.url("/")).text(), "all of it");
}

#[test]
fn a_client_that_stops_reading_stalls_its_site_loses_its_permit_and_is_cut_off() {
    let written = Arc::new(AtomicUsize::new(0));
    let is_cut_off = Arc::new(AtomicBool::new(false));
    let mebibytes = written.clone();
    let has_ended = is_cut_off.clone();
    let site = Site::scripted(move |request, wire| {
        if request.target() == "/small" {
            return wire.send(OK);
        }
        wire.send(format!(
            "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n",
            1 << 30
        ));
        while wire.send(vec![0; 1 << 20]) && mebibytes.fetch_add(1, Ordering::SeqCst) < 1023 {}
        has_ended.store(true, Ordering::SeqCst);
        false
    });
    let daemon = one_at_a_time("client_timeout = '2s'");
    let mut stalled = daemon.begin_get(&site.url("/large"), "");
    stalled.head().unwrap();
    assert_eq!(daemon.get(&site.url("/small")).status(), 200);
    assert!(site.seen()[1].seconds_after(&site.seen()[0]) >= 1.0);
    eventually(|| is_cut_off.load(Ordering::SeqCst));
    assert!(
        written.load(Ordering::SeqCst) < 100,
        "no more than socket buffers may be read ahead"
    );
}

#[test]
fn an_upload_reaches_the_site_before_it_has_ended() {
    let daemon = Daemon::start(FAST);
    let (socket, address) = closed_port();
    socket.listen(1).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut client = daemon.wire();
    client.send(format!(
        "POST http://{address}/ HTTP/1.1\r\nHost: site\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n"
    ));
    assert_eq!(client.head().unwrap().status(), 100);
    client.send("3\r\none\r\n");
    let mut site = Wire::new(socket.accept().unwrap().0);
    site.head().unwrap();
    assert_eq!(site.chunk().unwrap(), b"one");
    client.send("3\r\ntwo\r\n0\r\n\r\n");
    assert_eq!(
        (site.chunk().unwrap(), site.chunk().unwrap()),
        (b"two".into(), Vec::new())
    );
    site.send(OK);
    assert_eq!(client.message().unwrap().status(), 200);
}

#[test]
fn server_sent_events_pass_without_starving_their_host() {
    let site = Site::scripted(|request, wire| match request.target() {
        "/events" => wire.send(format!(
            "{CHUNKED}Content-Type: text/event-stream; charset=utf-8\r\n\r\n7\r\ndata:\n\n\r\n"
        )),
        _ => wire.send(OK),
    });
    let daemon = one_at_a_time("");
    let mut events = daemon.begin_get(&site.url("/events"), "");
    events.head().unwrap();
    assert_eq!(events.chunk().unwrap(), b"data:\n\n");
    assert_eq!(daemon.get(&site.url("/page")).status(), 200);
}

#[test]
fn a_websocket_passes_without_starving_its_host() {
    let ca = SiteCa::new();
    let site = Site::scripted_on("127.0.0.1", ca.certify("127.0.0.1"), |request, wire| {
        if (request.header("upgrade"), request.header("connection"))
            != (Some("websocket"), Some("Upgrade"))
        {
            return wire.send(OK);
        }
        wire.send("HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\nhello");
        wire.bytes(4).is_some_and(|ping| !wire.send(ping))
    });
    let daemon = one_at_a_time(&ca.trusted());
    let mut socket = daemon
        .connect(site.address)
        .start_tls("127.0.0.1", &daemon.ca_pem());
    let accepted =
        socket.ask("GET / HTTP/1.1\r\nHost: site\r\nUpgrade: websocket\r\nConnection: keep-alive, Upgrade\r\n\r\n");
    assert_eq!(
        (accepted.status(), accepted.header("upgrade")),
        (101, Some("websocket"))
    );
    assert_eq!(socket.bytes(5).unwrap(), b"hello");
    assert_eq!(daemon.get(&site.url("/page")).status(), 200);
    socket.send(b"\x89\0\r\n");
    assert_eq!(socket.bytes(4).unwrap(), b"\x89\0\r\n");
}

#[test]
fn a_429_that_interrupts_a_large_upload_is_not_lost() {
    let daemon = Daemon::start(FAST);
    let (socket, address) = closed_port();
    socket.listen(1).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    for round in 1..=5 {
        let mut client = daemon.wire();
        let head = format!(
            "POST http://{address}/ HTTP/1.1\r\nHost: site\r\nContent-Length: 30000000\r\n\r\n"
        );
        let upload = std::thread::spawn(move || {
            client.ask([head.into_bytes(), vec![0; 30_000_000]].concat())
        });
        let mut site = Wire::new(socket.accept().unwrap().0);
        site.head().unwrap();
        site.send(reply(429, "Retry-After: 0.01\r\n"));
        drop(site);
        assert_eq!(upload.join().unwrap().outcome(), (429, ""));
        assert_eq!(
            daemon.metric("site_responses_total", "429"),
            f64::from(round)
        );
    }
}

#[test]
fn a_stalled_upload_is_not_blamed_on_the_site() {
    let daemon = Daemon::start(&format!(
        "client_timeout = '2s'\n{FAST}response_timeout = '1s'"
    ));
    let site = Site::replying(&[OK]);
    let response = daemon.wire().ask(format!(
        "POST {} HTTP/1.1\r\nHost: site\r\nContent-Length: 3000000\r\n\r\nabc",
        site.url("/")
    ));
    assert_eq!(
        (response.outcome(), daemon.metric("site_errors_total", "")),
        ((400, "bad-request"), 0.0)
    );
}

#[test]
fn an_upload_that_is_accepted_early_still_arrives_whole() {
    let daemon = Daemon::start(FAST);
    let (socket, address) = closed_port();
    socket.listen(1).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let (mut client, body): (_, Vec<u8>) = (
        daemon.wire(),
        (0..20_000_000).map(|n| (n % 251) as u8).collect(),
    );
    let request = [
        format!(
            "POST http://{address}/ HTTP/1.1\r\nHost: site\r\nContent-Length: {}\r\n\r\n",
            body.len()
        )
        .as_bytes(),
        &body,
    ]
    .concat();
    let upload = std::thread::spawn(move || client.ask(request));
    let mut site = Wire::new(socket.accept().unwrap().0);
    site.head().unwrap();
    site.send(OK);
    daemon.await_metric("host_in_flight", 0.0);
    assert!(site.bytes(body.len()) == Some(body));
    assert_eq!(upload.join().unwrap().text(), "ok");
}

#[test]
fn a_site_that_reads_none_of_an_upload_that_had_to_queue_times_out() {
    let daemon = Daemon::start(&format!("{FAST}response_timeout = '1s'"));
    let (socket, address) = closed_port();
    socket.listen(1).unwrap();
    daemon.admin_post("/api/hosts/127.0.0.1/pause?for=2s");
    let head = format!(
        "POST http://{address}/ HTTP/1.1\r\nHost: site\r\nContent-Length: 90000000\r\n\r\n"
    );
    assert_eq!(
        daemon
            .wire()
            .ask([head.into_bytes(), vec![0; 15_000_000]].concat())
            .outcome(),
        (504, "timeout")
    );
}
