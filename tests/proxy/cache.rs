use crate::support::*;

/// Each body is the number of its request.
fn by_path(request: &Message, turn: usize) -> String {
    let fresh = "Cache-Control: public, max-age=600\r\n";
    let fields = match request.target().split('?').next().unwrap() {
        _ if request.header("if-none-match") == Some("\"v1\"") => {
            return "HTTP/1.1 304 Not Modified\r\nX-New: 1\r\n\r\n".into();
        }
        "/throttle" => return reply(429, "Retry-After: 600\r\nCache-Control: max-age=600\r\n"),
        "/cut" => {
            return format!(
                "HTTP/1.1 200 OK\r\n{fresh}Connection: close\r\nContent-Length: 9\r\n\r\nhalf"
            );
        }
        "/big" => return page(fresh, &format!("{turn:<3000}")),
        "/tagged" => "ETag: \"v1\"\r\nCache-Control: no-cache\r\n".into(),
        "/private" => "Cache-Control: private, no-store\r\nSet-Cookie: id=1\r\n".into(),
        "/varies" => format!("{fresh}Vary: User-Agent\r\n"),
        "/cookie" => format!("{fresh}Set-Cookie: id=1\r\n"),
        _ => fresh.into(),
    };
    page(&fields, &turn.to_string())
}

/// Answers only once the test has had time to line its requests up.
fn slowly(request: &Message, turn: usize) -> String {
    pause(1.0);
    by_path(request, turn)
}

const ALONE: &str = "robots = 'ignore'";

#[test]
fn a_fresh_page_is_served_even_while_its_host_is_paused() {
    over_both_schemes(ALONE, by_path, |daemon, site| {
        assert_eq!(
            daemon.get(&site.url("/")).header("cache-status"),
            Some("politeproxy; fwd=uri-miss; fwd-status=200; stored")
        );
        daemon.get_with(&site.url("/throttle"), "Politeproxy-Max-Wait: 1\r\n");
        let hit = daemon.get(&site.url("/"));
        assert!(
            hit.text() == "0"
                && hit.header("age").is_some()
                && hit
                    .header("cache-status")
                    .unwrap()
                    .starts_with("politeproxy; hit")
        );
        assert_eq!(
            daemon
                .get_with(&site.url("/throttle"), "Politeproxy-Max-Wait: 0\r\n")
                .outcome(),
            (429, "paused")
        );
        assert_eq!(
            (daemon.metric("requests_saved_total", ""), site.seen().len()),
            (1.0, 2)
        );
    });
}

#[test]
fn a_stale_page_is_revalidated_and_a_clients_own_condition_is_answered() {
    over_both_schemes(ALONE, by_path, |daemon, site| {
        daemon.get(&site.url("/tagged"));
        let again = daemon.get(&site.url("/tagged"));
        assert_eq!(
            (again.status(), again.text().as_str(), again.header("x-new")),
            (200, "0", Some("1"))
        );
        assert_eq!(
            daemon
                .get_with(&site.url("/tagged"), "If-None-Match: W/\"v1\"\r\n")
                .status(),
            304
        );
        assert_eq!(daemon.metric("cache_requests_total", "revalidated"), 2.0);
    });
}

#[test]
fn no_cache_an_unsafe_method_and_vary_each_cause_a_new_fetch() {
    over_both_schemes(ALONE, by_path, |daemon, site| {
        let get = |path, fields| daemon.get_with(&site.url(path), fields).text();
        assert_eq!(
            [
                get("/", ""),
                get("/", "Cache-Control: no-cache\r\n"),
                get("/", "")
            ],
            ["0", "1", "1"]
        );
        daemon.send("POST", &site.url("/"), b"x");
        assert_eq!(get("/", ""), "3");
        assert_eq!(
            [
                "User-Agent: a\r\n",
                "User-Agent: b\r\n",
                "User-Agent: a\r\n"
            ]
            .map(|agent| get("/varies", agent)),
            ["4", "5", "4"]
        );
    });
}

#[test]
fn no_response_crosses_between_credentials_or_sessions() {
    for mode in ["standard", "6h"] {
        over_both_schemes(
            &format!("{ALONE}\ncache = '{mode}'"),
            by_path,
            |daemon, site| {
                let callers = [
                    "",
                    "Cookie: a\r\n",
                    "Cookie: b\r\n",
                    "Authorization: a\r\n",
                    "X-API-Key: a\r\n",
                    "Politeproxy-Session: a\r\n",
                ];
                for _ in 0..2 {
                    for (number, fields) in callers.iter().enumerate() {
                        assert_eq!(
                            daemon.get_with(&site.url("/"), fields).text(),
                            number.to_string()
                        );
                    }
                }
            },
        );
    }
}

#[test]
fn in_standard_mode_each_visitor_gets_the_cookie_of_a_public_page() {
    over_both_schemes(ALONE, by_path, |daemon, site| {
        for turn in ["0", "1"] {
            let response = daemon.get(&site.url("/cookie"));
            assert_eq!(
                (response.text().as_str(), response.header("set-cookie")),
                (turn, Some("id=1"))
            );
        }
    });
}

#[test]
fn a_duration_never_keeps_half_a_page() {
    over_both_schemes(
        &format!("{ALONE}\ncache = '6h'"),
        by_path,
        |daemon, site| {
            for _ in 0..2 {
                assert!(daemon.begin_get(&site.url("/cut"), "").message().is_none());
            }
            assert_eq!(site.seen().len(), 2);
        },
    );
}

#[test]
fn identical_gets_become_one_fetch_even_if_the_first_client_leaves() {
    over_both_schemes(ALONE, slowly, |daemon, site| {
        let first = daemon.begin_get(&site.url("/"), "");
        eventually(|| site.seen().len() == 1);
        let mut others = [(); 5].map(|()| daemon.begin_get(&site.url("/"), ""));
        eventually(|| {
            daemon.metric("host_queued", "") + daemon.metric("requests_saved_total", "") == 5.0
        });
        drop(first);
        assert_eq!(
            others.each_mut().map(|wire| wire.message().unwrap().text()),
            ["0"; 5]
        );
    });
}

#[test]
fn where_the_answer_may_not_be_shared_nobody_waits_in_line() {
    over_both_schemes(
        &format!("{ALONE}\nstart_concurrency = 8"),
        slowly,
        |daemon, site| {
            for round in 0..2 {
                let mut all = [(); 6].map(|()| daemon.begin_get(&site.url("/private"), ""));
                let bodies: std::collections::HashSet<String> = all
                    .iter_mut()
                    .map(|wire| wire.message().unwrap().text())
                    .collect();
                let seen = &site.seen()[round * 6..];
                // In line, they would be five seconds apart.
                assert!(bodies.len() == 6 && seen[5].seconds_after(&seen[0]) < 4.0);
            }
        },
    );
}

#[test]
fn the_store_is_bounded_and_a_larger_page_streams_past_it() {
    let site = Site::scripted(|request, wire| wire.send(by_path(request, 0)));
    let daemon = Daemon::start(&format!("cache_size = '16KiB'\n{UNPACED}{ALONE}"));
    let is_hit = |path: &str| {
        daemon
            .get(&site.url(path))
            .header("cache-status")
            .unwrap()
            .contains("hit")
    };
    assert_eq!(["/big", "/big"].map(is_hit), [false, false]);
    for n in 0..50 {
        _ = is_hit(&format!("/?{n}"));
    }
    assert_eq!(["/?49", "/?0"].map(is_hit), [true, false]);
    assert!((8000.0..=16_384.0).contains(&daemon.metric("cache_bytes", "")));
}

#[test]
fn a_304_for_another_version_updates_nothing_and_the_page_is_fetched() {
    let other = "HTTP/1.1 304 Not Modified\r\nETag: \"b\"\r\nCache-Control: max-age=600\r\n\r\n";
    let site = Site::replying(&[
        &page("ETag: \"a\"\r\n", "old"),
        other,
        &page("ETag: \"b\"\r\n", "new"),
    ]);
    let daemon = Daemon::start(&format!("{UNPACED}robots = 'ignore'"));
    assert_eq!(
        [(); 2].map(|()| daemon.get(&site.url("/")).text()),
        ["old", "new"]
    );
    assert_eq!(site.seen()[2].header("if-none-match"), None);
}

#[test]
fn tracing_headers_and_those_that_are_named_make_no_difference() {
    over_both_schemes(
        &format!("{ALONE}\ncache_ignore_headers = ['X-Nonce']"),
        by_path,
        |daemon, site| {
            let fields = [
                "",
                "X-Request-ID: 1\r\n",
                "traceparent: 00-1\r\nX-B3-SpanId: 2\r\n",
                "x-nonce: 3\r\n",
                "X-Other: 4\r\n",
            ];
            assert_eq!(
                fields.map(|fields| daemon.get_with(&site.url("/"), fields).text()),
                ["0", "0", "0", "0", "1"]
            );
        },
    );
}

#[test]
fn a_range_comes_from_a_whole_stored_page_and_otherwise_from_the_site() {
    let part =
        "HTTP/1.1 206 Partial Content\r\nContent-Range: bytes 0-0/5\r\nContent-Length: 1\r\n\r\nW";
    let site = Site::replying(&[part, &page("Cache-Control: max-age=600\r\n", "whole")]);
    let daemon = Daemon::start(&format!("{UNPACED}{ALONE}"));
    let first = || daemon.get_with(&site.url("/"), "Range: bytes=0-0\r\n");
    assert_eq!(
        [
            first().text(),
            daemon.get(&site.url("/")).text(),
            first().text()
        ],
        ["W", "whole", "w"]
    );
    assert_eq!(
        (first().header("content-range"), site.seen().len()),
        (Some("bytes 0-0/5"), 2)
    );
}

#[test]
fn a_stale_page_stands_in_for_an_error_where_its_site_allows() {
    for store in ["memory", "disk"] {
        let site = Site::replying(&[
            &page("Cache-Control: max-age=0, stale-if-error=600\r\n", "old"),
            &reply(500, ""),
            &reply(404, ""),
        ]);
        let daemon = Daemon::start(&format!("{UNPACED}{ALONE}\ncache_store = '{store}'"));
        assert_eq!(
            [(); 3].map(|()| daemon.get(&site.url("/")).status()),
            [200, 200, 404]
        );
        assert_eq!(
            (
                daemon.metric("cache_requests_total", "stale"),
                site.seen().len()
            ),
            (1.0, 3)
        );
    }
}

#[test]
fn a_stale_page_is_served_while_one_fetch_renews_it() {
    for store in ["memory", "disk"] {
        let hold = std::sync::Arc::new(std::sync::RwLock::new(()));
        let held = hold.clone();
        let turn = std::sync::atomic::AtomicUsize::new(0);
        let site = Site::scripted(move |_, wire| {
            let is_first = turn.fetch_add(1, std::sync::atomic::Ordering::SeqCst) == 0;
            let (age, body) = if is_first { (0, "old") } else { (600, "new") };
            held.read().is_ok()
                && wire.send(page(
                    &format!("Cache-Control: max-age={age}, stale-while-revalidate=600\r\n"),
                    body,
                ))
        });
        let daemon = Daemon::start(&format!("{UNPACED}{ALONE}\ncache_store = '{store}'"));
        let get = || daemon.get(&site.url("/")).text();
        let first = get();
        let holding = hold.write().unwrap();
        assert_eq!([first, get(), get()], ["old"; 3]);
        eventually(|| site.seen().len() > 1);
        assert_eq!(site.seen().len(), 2);
        drop(holding);
        eventually(|| get() == "new");
    }
}
