use serde_json::{Value, json};

use crate::support::*;

/// Pages, lost URLs, throttles absorbed, pages from the cache and requests given up; then what held
/// the host.
fn row(summary: &str) -> ([u64; 5], String) {
    let line = summary
        .lines()
        .find(|line| line.starts_with("127.0.0.1"))
        .unwrap_or_else(|| panic!("{summary}"));
    let words: Vec<&str> = line.split_whitespace().skip(1).collect();
    (
        std::array::from_fn(|at| words[at].parse().unwrap()),
        words[5..].join(" "),
    )
}

#[test]
fn a_scraper_that_gave_up_in_a_pause_is_told_so_and_when_the_pause_ends() {
    let site = Site::replying(&[&reply(429, "Retry-After: 600\r\n")]);
    let daemon = Daemon::start(FAST);
    let summary = daemon.summary_of(&[], || {
        let held = daemon.begin_get(&site.url("/"), "");
        daemon.await_metric("host_queued", 1.0);
        pause(3.0);
        drop(held);
        daemon.await_metric("client_gave_up_total", 1.0);
    });
    let (counts, held_by) = row(&summary);
    assert!(
        counts == [0, 1, 0, 0, 1] && held_by.starts_with("retry-after"),
        "{summary}"
    );
    assert!(
        summary.contains("raise its timeout") && summary.contains("127.0.0.1 is paused until"),
        "{summary}"
    );
}

#[test]
fn a_scrapers_own_delay_is_not_put_down_to_the_proxy() {
    let site = Site::replying(&[OK]);
    let daemon = Daemon::start("[defaults]\nstart_rate = 5");
    let summary = daemon.summary_of(&[], || {
        for page in 0..4 {
            daemon.get(&site.url(&format!("/{page}")));
            pause(1.0);
        }
    });
    assert!(
        row(&summary).1.starts_with("the scraper itself") && summary.contains("its own delay"),
        "{summary}"
    );
}

#[test]
fn a_ceiling_counts_once_for_all_that_wait_and_not_in_a_later_run_from_the_cache() {
    let site = Site::replying(&[OK]);
    let daemon = Daemon::start("[defaults]\nstart_rate = 4\nmax_rate = 4\ncache = '1h'");
    let crawl = || {
        let wires: Vec<_> = (0..16)
            .map(|page| daemon.begin_get(&site.url(&format!("/{page}")), ""))
            .collect();
        for mut wire in wires {
            assert_eq!(wire.message().unwrap().status(), 200);
        }
    };
    let began = std::time::Instant::now();
    let first = daemon.summary_of(&[], crawl);
    assert!(
        row(&first).1.starts_with("max-rate") && first.contains("`max_rate`; raise that"),
        "{first}"
    );
    assert!(
        (2.5..began.elapsed().as_secs_f64())
            .contains(&daemon.metric("host_held_seconds_total", "max-rate"))
    );
    let second = daemon.summary_of(&[], crawl);
    assert_eq!(
        row(&second),
        ([16, 0, 0, 16, 0], "the scraper itself 100%".into())
    );
    assert!(!second.contains("to do better"), "{second}");
}

#[test]
fn the_report_has_each_lost_url_once_with_its_reason() {
    let site = Site::scripted(|request, wire| {
        let path = request.target();
        let response = match path {
            "/robots.txt" => page("", "User-agent: *\nDisallow: /private"),
            "/cut" => "HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\nsome".into(),
            "/long" => page("", &"x".repeat(500_000)),
            "/moved" => reply(301, "Location: /long\r\n"),
            _ => reply(path[1..4].parse().unwrap(), ""),
        };
        wire.send(response) && path != "/cut"
    });
    let daemon = Daemon::start(&format!("{UNPACED}max_attempts = 1"));
    let (_socket, closed) = closed_port();
    let summary = daemon.summary_of(
        &["--report", "report.jsonl", "--failed-urls", "failed.txt"],
        || {
            for path in [
                "/robots.txt",
                "/moved",
                "/long",
                "/private",
                "/404?key=hunter2",
                "/403",
                "/501",
                "/cut",
                "/500",
                "/500",
            ] {
                daemon.begin_get(&site.url(path), "").message();
            }
            daemon.get(&format!("http://{closed}/"));
        },
    );
    assert_eq!(row(&summary).0, [1, 7, 0, 0, 0], "{summary}");
    let read = |name: &str| {
        std::fs::read_to_string(daemon.folder.path().join(name))
            .unwrap()
            .replace(&site.url(""), "")
    };
    let report = read("report.jsonl");
    let lines = report
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let seen: Value = lines
        .map(|line| {
            json!([
                line["url"],
                line["status"],
                line["reason"],
                line["retryable"]
            ])
        })
        .collect();
    let masked = seen[1][0].as_str().unwrap();
    assert!(masked.starts_with("/404?key=REDACTED-"), "{masked}");
    let expected = json!([
        ["/private", 403, "robots", false],
        [masked, 404, "not-found", false],
        ["/403", 403, "forbidden", false],
        ["/501", 501, "unsupported", false],
        ["/cut", 200, "cut-short", true],
        ["/500", 500, "server-error", true],
        [format!("http://{closed}/"), 502, "connect", true],
    ]);
    assert_eq!(seen, expected);
    assert_eq!(
        read("failed.txt"),
        format!("/cut\n/500\nhttp://{closed}/\n")
    );
}

#[test]
fn a_report_that_cannot_be_written_stops_the_run_before_the_scraper_starts() {
    let daemon = Daemon::start("");
    for (flags, cause) in [
        (&["--report", "no/such"][..], "--report"),
        (&["--report", "a", "--failed-urls", "./a"], "one file"),
    ] {
        let output = daemon
            .command(&["run"])
            .args(flags)
            .args(["echo", "started"])
            .output()
            .unwrap();
        assert!(!output.status.success() && output.stdout.is_empty());
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause));
    }
}

#[test]
fn a_lost_post_is_not_made_good_by_another_body_and_a_slow_reader_is_not_a_slow_site() {
    let site = Site::scripted(|request, wire| {
        wire.send(match &request.body[..] {
            b"page=1" => reply(500, ""),
            b"" => page("", &"x".repeat(32 << 20)),
            _ => OK.into(),
        })
    });
    let daemon = Daemon::start(FAST);
    let summary = daemon.summary_of(&[], || {
        assert_eq!(
            [b"page=1", b"page=2"]
                .map(|body| daemon.send("POST", &site.url("/api"), body).status()),
            [500, 200]
        );
        let mut download = daemon.begin_get(&site.url("/large"), "");
        download.head();
        assert_eq!(daemon.host("127.0.0.1")["totals"]["delivered"], 1);
        pause(4.0);
        download.bytes(32 << 20);
    });
    let (counts, held_by) = row(&summary);
    assert!(
        counts == [2, 1, 0, 0, 0] && held_by.starts_with("the scraper itself"),
        "{summary}"
    );
}

#[test]
fn a_client_that_leaves_with_its_whole_page_has_not_given_up_though_the_cache_is_still_storing_it()
{
    let site = Site::replying(&[&page("", &"x".repeat(300_000))]);
    let daemon = Daemon::start(&format!("{UNPACED}robots = 'ignore'\ncache = '1h'"));
    let summary = daemon.summary_of(&[], || {
        (0..40).for_each(|page| _ = daemon.get(&site.url(&format!("/{page}"))))
    });
    assert_eq!(row(&summary).0, [40, 0, 0, 0, 0], "{summary}");
}
