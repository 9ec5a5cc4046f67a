use serde_json::json;

use crate::support::*;

/// Settings that would hold, refuse and cache nearly everything, if they were enforced.
const STRICT: &str = "[defaults]\nobserve = true\nstart_rate = '1/h'\nmax_rate = '1/h'\nmax_concurrency = 1\ncache = '1h'\n";

#[test]
fn every_request_reaches_the_site_once_and_what_would_have_been_done_is_reported() {
    let site = Site::scripted(|request, wire| {
        wire.send(match request.target() {
            "/robots.txt" => page("", "User-agent: *\nDisallow: /private\nCrawl-delay: 600"),
            "/limited" => reply(429, "Retry-After: 600\r\n"),
            "/challenge" => reply(403, "cf-mitigated: challenge\r\n"),
            "/broken" => reply(500, ""),
            _ => page("Cache-Control: max-age=600\r\n", "ok"),
        })
    });
    let daemon = Daemon::start(STRICT);
    let paths = [
        "/private/a?key=hunter2",
        "/page",
        "/page",
        "/broken",
        "/challenge",
        "/limited",
        "/limited",
        "/after",
    ];
    let summary = daemon.summary_of(&[], || {
        let responses = paths.map(|path| daemon.get(&site.url(path)));
        assert_eq!(
            responses.each_ref().map(Message::status),
            [200, 200, 200, 500, 403, 429, 429, 200]
        );
        assert_eq!(responses[5].header("retry-after"), Some("600"));
        daemon.await_metric("observed_total", 7.0);
        assert_eq!(daemon.trace(&responses[7])["findings"], json!(["early"]));
    });
    let (robots, pages): (Vec<_>, Vec<_>) = site
        .paths()
        .into_iter()
        .partition(|path| path == "/robots.txt");
    assert_eq!((robots.len(), pages), (1, paths.map(String::from).into()));
    let row = summary
        .lines()
        .skip_while(|line| !line.starts_with("OBSERVED"))
        .nth(1)
        .unwrap();
    let expected = "127.0.0.1 8 2 1 2 1 1 first refused after 3 pages; robots.txt asks for 600 s between pages";
    assert_eq!(
        row.split_whitespace().collect::<Vec<_>>().join(" "),
        expected,
        "{summary}"
    );
    assert!(
        summary.contains("paths such as /private/a\n") && !summary.contains("hunter2"),
        "{summary}"
    );
    assert!(
        !daemon.state_file("cache").exists() && daemon.host("127.0.0.1")["pause_seconds"] == 0.0
    );
}

#[test]
fn a_robots_txt_that_hangs_or_asks_for_a_wait_holds_up_no_page_and_is_not_asked_again() {
    for answer in [
        "",
        "HTTP/1.1 429 Wait\r\nRetry-After: 600\r\nContent-Length: 0\r\n\r\n",
    ] {
        let site = Site::scripted(move |request, wire| {
            wire.send(if request.target() == "/robots.txt" {
                answer
            } else {
                OK
            })
        });
        let daemon = Daemon::start(STRICT);
        for page in 0..4 {
            assert_eq!(
                daemon
                    .get(&site.url(&format!("/{page}")))
                    .number("politeproxy-waited-ms"),
                0
            );
            pause(0.4);
        }
        assert_eq!(
            site.paths()
                .iter()
                .filter(|&path| path == "/robots.txt")
                .count(),
            1
        );
    }
}

#[test]
fn the_flag_starts_a_daemon_of_its_own_and_does_not_go_with_a_cache() {
    let daemon = Daemon::start("");
    assert!(
        daemon
            .summary_of(&["--observe"], || ())
            .contains("a private daemon")
    );
    let output = daemon
        .command(&["run", "--observe", "--cache", "1h", "true"])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(2));
}
