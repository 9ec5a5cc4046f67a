use crate::support::*;

fn walk_a_calendar(daemon: &Daemon, site: &Site) {
    let year = i32::from(jiff::Zoned::now().year());
    for month in 0..70 {
        daemon.get(&site.url(&format!("/cal/{}-{:02}", year + month / 12, 1 + month % 12)));
    }
}

#[test]
fn the_footprint_is_what_the_site_sent_in_any_mode() {
    for mode in ["", "observe = true"] {
        let script = |request: &Message, _| match request.target() {
            "/search?q=a" => {
                pause(0.5);
                OK.into()
            }
            _ => page("Content-Type: image/png\r\n", &"x".repeat(300_000)),
        };
        over_both_schemes(
            &format!("robots = 'ignore'\n{mode}"),
            script,
            |daemon, site| {
                let summary = daemon.summary_of(&[], || {
                    for path in ["/search?q=a", "/img/1", "/img/2"] {
                        daemon.get(&site.url(path));
                    }
                });
                let row = summary
                    .split("FOOTPRINT")
                    .nth(1)
                    .unwrap()
                    .lines()
                    .nth(1)
                    .unwrap();
                let words: Vec<_> = row.split_whitespace().collect();
                assert_eq!(words[..4], ["127.0.0.1", "3", "585.9", "KiB"], "{summary}");
                assert!(
                    row.contains("/img/* 100% of bytes") && row.contains("/search?q"),
                    "{summary}"
                );
                assert!(!summary.contains("waste"), "{summary}");
                assert_eq!(daemon.metric("site_bytes_total", ""), 600_002.0);
                assert!(daemon.metric("site_seconds_total", "") >= 0.5);
                assert!(
                    daemon.metric("host_section_share", r#"section="/img/*",of="bytes""#) > 0.99
                );
            },
        );
    }
}

#[test]
fn the_open_routes_name_no_path_that_may_be_a_secret() {
    let site = Site::scripted(|request, wire| {
        wire.send(match request.target() {
            path if path.starts_with("/swordfish") => reply(429, ""),
            _ => page(
                "X-RateLimit-Remaining: 900\r\nX-RateLimit-Reset: 1\r\n",
                "ok",
            ),
        })
    });
    let settings =
        "robots = 'ignore'\nmax_attempts = 1\nmin_pause = 0\n[access]\nadmin_token = 'let-me-in'";
    let daemon = Daemon::start(&format!(
        "[defaults]\nstart_rate = 50\nmax_rate = 50\n{settings}"
    ));
    for path in ["/feed/hunter/1", "/feed/hunter/2", "/swordfish"].repeat(4) {
        daemon.get(&site.url(path));
    }
    for route in ["/metrics", "/api/hosts", "/api/hosts/127.0.0.1"] {
        let open = daemon.admin_get(route).text();
        assert!(
            open.contains("/feed/#") && open.contains("part:/#"),
            "{open}"
        );
        assert!(
            !open.contains("hunter") && !open.contains("swordfish"),
            "{open}"
        );
        let full = daemon
            .admin_get_with(route, "Authorization: Bearer let-me-in\r\n")
            .text();
        assert!(
            full.contains("/feed/hunter") && full.contains("part:/swordfish"),
            "{full}"
        );
    }
}

#[test]
fn the_open_routes_name_no_parameter_or_held_part_that_may_be_a_secret() {
    let site = Site::scripted(|request, wire| {
        wire.send(match request.target() {
            "/swordfish" => reply(429, ""),
            _ => page("Content-Type: text/html\r\n", &"the same ".repeat(100)),
        })
    });
    let daemon = Daemon::start(
        "[defaults]\nstart_rate = 50\nmax_rate = 50\nrobots = 'ignore'\nmax_attempts = 1\nmin_pause = 0\n\
         [access]\nadmin_token = 'let-me-in'",
    );
    daemon.get(&site.url("/feed"));
    for n in 0..40 {
        daemon.get(&site.url(&format!("/feed?hunter=a{n}")));
    }
    // The part's pause doubles with each refusal, and so outlasts the questions below.
    for path in ["/feed", "/feed", "/swordfish"].repeat(7) {
        daemon.get(&site.url(path));
    }
    let wait = format!("/api/wait?url={}", site.url("/swordfish"));
    for (route, before, word) in [
        ("/api/hosts", "in `", "hunter"),
        (&wait, "part:/", "swordfish"),
    ] {
        let full = daemon
            .admin_get_with(route, "Authorization: Bearer let-me-in\r\n")
            .text();
        assert!(full.contains(&format!("{before}{word}")), "{full}");
        let open = daemon.admin_get(route).text();
        assert!(
            open.contains(&format!("{before}#")) && !open.contains(word),
            "{open}"
        );
    }
}

#[test]
fn a_trap_is_only_reported_and_only_to_the_run_that_fell_into_it() {
    let site = Site::replying(&[OK]);
    let daemon = Daemon::start("[defaults]\nstart_rate = 25\nmax_rate = 25\nrobots = 'ignore'");
    let trapped = daemon.summary_of(&[], || walk_a_calendar(&daemon, &site));
    assert_eq!(site.seen().len(), 70);
    assert!(
        trapped.contains("[[hosts]]\nmatch = \"127.0.0.1\"\npath = [\"/cal/20\", \"!/cal/20"),
        "{trapped}"
    );
    assert!(
        !trapped.contains("raise") && !daemon.log().contains("raise"),
        "{trapped}"
    );
    assert_eq!(daemon.logged("the crawl seems to be in a trap").len(), 1);
    assert_eq!(daemon.metric("host_waste", "calendar"), 1.0);
    let honest = daemon.summary_of(&[], || drop(daemon.get(&site.url("/"))));
    assert!(
        !honest.contains("waste") && !honest.contains("/cal"),
        "{honest}"
    );
}

#[test]
fn a_sitemap_and_missing_compression_are_named() {
    let site = Site::scripted(|request, wire| {
        wire.send(match request.target() {
            "/robots.txt" => page("", "Sitemap: http://127.0.0.1/map.xml"),
            path => page("Content-Type: text/html\r\n", &path.repeat(10_000)),
        })
    });
    let daemon = Daemon::start(UNPACED);
    let crawl = |fields| {
        daemon.summary_of(&[], || {
            for n in 10..35 {
                daemon.get_with(&site.url(&format!("/{n}")), fields);
            }
        })
    };
    let plain = crawl("");
    assert!(
        plain.contains("in 25 responses was fetched without compression"),
        "{plain}"
    );
    assert!(
        plain.contains("(http://127.0.0.1/map.xml): the site offers a sitemap"),
        "{plain}"
    );
    assert!(!plain.contains("[[hosts]]"), "{plain}");
    assert!(!crawl("Accept-Encoding: gzip\r\n").contains("compression"));
}
