use crate::support::*;

#[test]
fn the_site_sees_the_scrapers_own_request() {
    let daemon = Daemon::start(FAST);
    let site = Site::replying(&[&reply(500, ""), OK]);
    let host = site.address;
    let path = "/a/../b//%7e%2F;x?q=%zz+{1}&&é";
    daemon.wire().ask(format!(
        "GET http://{host}{path} HTTP/1.1\r\nzeta: 1\r\nProxy-Connection: keep-alive\r\nhOsT: {host}\r\nConnection: x-hop\r\n\
         X-Hop: 1\r\nPoliteproxy-Priority: 1\r\nUSER-AGENT: a\r\nProxy-Authorization: Basic YTpi\r\nCookie: a=1\r\ncookie: b=2\r\n\
         TE: trailers\r\nUpgrade: h2c\r\nContent-Length: 0\r\nAccept: */*\r\n\r\n"
    ));
    let expected = format!(
        "GET {path} HTTP/1.1\r\nzeta: 1\r\nhOsT: {host}\r\nUSER-AGENT: a\r\nCookie: a=1\r\ncookie: b=2\r\n\
         Content-Length: 0\r\nAccept: */*\r\n\r\n"
    );
    assert_eq!(
        site.seen()
            .iter()
            .map(|request| &request.head)
            .collect::<Vec<_>>(),
        [&expected, &expected]
    );
}

#[test]
fn the_client_sees_the_sites_own_response_and_no_interim_one() {
    let response = "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 Fine\r\nset-COOKIE: a=1\r\nKeep-Alive: timeout=5\r\n\
                    Politeproxy-Reason: forged\r\nContent-Length: 2\r\nx-b: 2\r\n\r\nok";
    let daemon = Daemon::start(FAST);
    let site = Site::replying(&[response]);
    let got = daemon.get(&site.url("/"));
    let expected = "HTTP/1.1 200 Fine\r\nset-COOKIE: a=1\r\nContent-Length: 2\r\nx-b: 2\r\nPoliteproxy-Attempts: 1\r\nPoliteproxy-Waited-Ms: ";
    assert!(got.head.starts_with(expected), "{}", got.head);
    assert_eq!(got.text(), "ok");
}

#[test]
fn the_url_outranks_the_host_field_and_an_empty_path_becomes_a_slash() {
    let daemon = Daemon::start(FAST);
    let site = Site::replying(&[OK]);
    daemon.get_with(
        &format!("http://user:pass@{}", site.address),
        "Host: other.test\r\n",
    );
    daemon.get(&site.url("?a=\"b\""));
    assert_eq!(
        site.seen()[0].head,
        format!("GET / HTTP/1.1\r\nHost: {}\r\n\r\n", site.address)
    );
    assert_eq!(site.paths()[1], "/?a=%22b%22");
}

#[test]
fn plain_http_inside_connect_is_retried_like_any_other() {
    let daemon = Daemon::start(FAST);
    let site = Site::replying(&[&reply(429, "Retry-After: 0.1\r\n"), OK]);
    let response = daemon
        .connect(site.address)
        .ask("GET /a HTTP/1.1\r\nHost: a\r\n\r\n");
    assert_eq!(
        (response.status(), response.number("politeproxy-attempts")),
        (200, 2)
    );
}

#[test]
fn an_ipv6_site_is_reached() {
    let daemon = Daemon::start(FAST);
    let site = Site::replying_on("::1", None, &[OK]);
    assert_eq!(daemon.get(&site.url("/")).status(), 200);
    assert_eq!(daemon.metric("site_responses_total", "host=\"::1\""), 1.0);
}

#[test]
fn a_connection_to_a_site_is_reused_whatever_the_framing() {
    let chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n";
    let site = Site::replying(&[
        OK,
        chunked,
        "HTTP/1.1 204 No Content\r\n\r\n",
        &reply(429, "Retry-After: 0.1\r\n"),
        OK,
    ]);
    let daemon = Daemon::start(&format!("{FAST}max_concurrency = 1"));
    let statuses: Vec<u16> = (0..5)
        .map(|_| daemon.get(&site.url("/")).status())
        .collect();
    assert_eq!(statuses, [200, 200, 204, 200, 200]);
    assert_eq!(site.connections(), 1);
}

#[test]
fn head_keeps_its_length_and_pipelined_requests_are_answered_in_order() {
    let site = Site::replying(&["HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n", OK]);
    let daemon = Daemon::start(FAST);
    let mut wire = daemon.wire();
    wire.send(format!(
        "HEAD {0} HTTP/1.1\r\nHost: site\r\n\r\nGET {0} HTTP/1.1\r\nHost: site\r\n\r\nGET {0} HTTP/1.1\r\nHost: site\r\nBad Name: 1\r\n\r\n",
        site.url("/")
    ));
    assert_eq!(wire.head().unwrap().number("content-length"), 500);
    assert_eq!(wire.message().unwrap().text(), "ok");
    assert_eq!(wire.message().unwrap().outcome(), (400, "bad-request"));
}

#[test]
fn a_bad_request_is_explained_and_never_forwarded() {
    let daemon = Daemon::start(FAST);
    let site = Site::replying(&[OK]);
    let url = site.url("/");
    for (request, advice) in [
        (
            format!(
                "POST {url} HTTP/1.1\r\nHost: site\r\nTransfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n"
            ),
            "ambiguous",
        ),
        (
            format!(
                "POST {url} HTTP/1.1\r\nHost: site\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n"
            ),
            "badly chunked",
        ),
        (
            format!("GET {url} HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n"),
            "two Host",
        ),
        (format!("GET {url} HTTP/1.1\r\n\r\n"), "no Host"),
        (
            format!("GET {url} HTTP/1.1\r\nHost: site\r\nPoliteproxy-Max-Wait: -1\r\n\r\n"),
            "seconds",
        ),
        (
            format!("GET {url} HTTP/1.1\r\nHost: site\r\nPoliteproxy-Pool: direct\r\n\r\n"),
            "cannot choose",
        ),
        (
            format!(
                "GET {url} HTTP/1.1\r\nHost: site\r\nCookie: {}\r\n\r\n",
                "a".repeat(70_000)
            ),
            "64 KiB",
        ),
        (
            "GET http://127.0.0.1:99999/ HTTP/1.1\r\nHost: site\r\n\r\n".into(),
            "65535",
        ),
        (
            "GET ftp://127.0.0.1/ HTTP/1.1\r\nHost: site\r\n\r\n".into(),
            "http or https",
        ),
        ("GET / HTTP/1.1\r\nHost: a\r\n\r\n".into(), "HTTP_PROXY"),
    ] {
        let response = daemon.wire().ask(request);
        assert_eq!(response.outcome(), (400, "bad-request"));
        assert_eq!(
            response.header("proxy-status"),
            Some("politeproxy; error=http_request_error")
        );
        assert!(response.text().contains(advice), "{}", response.text());
    }
    assert_eq!(site.connections(), 0);
}

#[test]
fn a_sloppy_response_passes_and_an_unreadable_one_does_not() {
    let sloppy = format!(
        "HTTP/1.1 200 OK\r\nA : 1\r\nB: 1\r\n 2\r\n{}Content-Length: 2, 2\r\n\r\nok",
        "C: 3\r\n".repeat(300)
    );
    let two_lengths = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 3\r\n\r\nok";
    let daemon = Daemon::start(FAST);
    let site = Site::replying(&[&sloppy, two_lengths, "SSH-2.0\r\n\r\n"]);
    assert_eq!(daemon.get(&site.url("/")).text(), "ok");
    assert_eq!(daemon.get(&site.url("/")).outcome(), (502, "bad-response"));
    assert_eq!(daemon.get(&site.url("/")).outcome(), (502, "bad-response"));
}

#[test]
fn via_is_sent_on_request_and_catches_a_loop() {
    let daemon = Daemon::start(&format!("{FAST}via = true"));
    let site = Site::replying(&[OK]);
    daemon.get(&site.url("/"));
    let via = format!("Via: {}\r\n", site.seen()[0].header("via").unwrap());
    assert_eq!(
        daemon.get_with(&site.url("/"), &via).outcome(),
        (502, "loop")
    );
}

#[test]
fn the_proxy_answers_for_its_own_name() {
    let daemon = Daemon::start("[defaults]\nhttps = 'tunnel'");
    assert_eq!(daemon.get("http://politeproxy.invalid/").status(), 200);
    let mut tls = daemon
        .connect("politeproxy.invalid:443")
        .start_tls("politeproxy.invalid", &daemon.ca_pem());
    assert_eq!(
        tls.ask("GET / HTTP/1.1\r\nHost: site\r\n\r\n").status(),
        200
    );
}

#[test]
fn framing_that_cannot_apply_is_dropped_and_its_connection_is_not_trusted_again() {
    let site = Site::replying(&[
        "HTTP/1.1 204 No Content\r\nContent-Length: 43\r\n\r\n",
        "HTTP/1.1 304 Not Modified\r\nTransfer-Encoding: chunked\r\n\r\n",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: \r\nContent-Length: 2\r\n\r\nok",
    ]);
    let daemon = Daemon::start(FAST);
    for length in [None, None, Some("2")] {
        let response = daemon.get(&site.url("/"));
        assert_eq!(
            (
                response.header("content-length"),
                response.header("transfer-encoding")
            ),
            (length, None)
        );
    }
    assert_eq!(site.connections(), 3);
}

#[test]
fn requests_beyond_the_limit_for_all_hosts_are_refused_at_once_even_inside_a_tunnel() {
    let daemon = Daemon::start(&format!("max_requests = 1\n{FAST}"));
    let site = Site::replying(&[OK]);
    daemon.admin_post("/api/hosts/127.0.0.1/pause");
    let mut waiting = daemon.begin_get(&site.url("/"), "");
    daemon.await_metric("host_queued", 1.0);
    let refused = daemon
        .connect("localhost:1")
        .ask("GET / HTTP/1.1\r\nHost: localhost:1\r\n\r\n");
    assert!(refused.outcome() == (429, "queue-full") && refused.text().contains("`max_requests`"));
    daemon.admin_post("/api/hosts/127.0.0.1/resume");
    assert_eq!(
        (
            waiting.message().unwrap().status(),
            daemon.get(&site.url("/")).status()
        ),
        (200, 200)
    );
}

#[test]
fn every_response_has_an_id_of_its_own_which_the_access_log_repeats() {
    let daemon = Daemon::start(&format!("{FAST}[log]\naccess = true"));
    let site = Site::replying(&[&page("Politeproxy-Request-Id: forged\r\n", "ok")]);
    let responses = [
        daemon.get(&site.url("/")),
        daemon.get("/no-site"),
        daemon.wire().ask("nonsense\r\n\r\n"),
    ];
    let ids = responses.each_ref().map(|response| {
        response
            .header("politeproxy-request-id")
            .unwrap()
            .to_string()
    });
    assert!(
        ids.iter().all(|id| id.len() == 16) && ids[0] != ids[1] && ids[1] != ids[2],
        "{ids:?}"
    );
    eventually(|| {
        daemon
            .logged("access")
            .first()
            .is_some_and(|line| line["id"] == ids[0])
    });
}
