//! One page's refusal stops its host only if a page that was served before is refused too.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::*;

const CHALLENGE: &str = "Cf-Mitigated: challenge\r\n";
/// It bounds each rest too.
const SHORT: &str = "robots = 'ignore'\nblock_cooldown = 1";

fn with_text(status: u16, text: &str) -> String {
    let length = text.len();
    format!("HTTP/1.1 {status} No\r\nContent-Length: {length}\r\n\r\n{text}")
}

fn by_path(request: &Message, _: usize) -> String {
    match request.target() {
        "/login" => reply(403, CHALLENGE),
        "/priced" => reply(402, "Crawler-Price: USD 0.01\r\n"),
        "/file" => with_text(403, "Download limit reached. Try again in 12 hours."),
        path if path.starts_with("/private") => reply(403, ""),
        _ => OK.into(),
    }
}

fn statuses(daemon: &Daemon, site: &Site, paths: &[&str]) -> Vec<u16> {
    let status = |path: &&str| daemon.get(&site.url(path)).status();
    paths.iter().map(status).collect()
}

#[test]
fn a_challenge_a_price_or_one_files_wait_leaves_the_other_pages() {
    over_both_schemes(SHORT, by_path, |daemon, site| {
        let paths = ["/1", "/login", "/2", "/priced", "/3", "/file", "/4"];
        assert_eq!(
            statuses(daemon, site, &paths),
            [200, 403, 200, 402, 200, 403, 200]
        );
        assert_eq!(
            site.paths().join(" "),
            "/1 /login /1 /2 /priced /2 /3 /file /3 /4"
        );
        let seen = site.seen();
        assert!(seen[2].seconds_after(&seen[1]) >= 1.0);
        assert!(daemon.logged("host blocked").is_empty());
    });
}

#[test]
fn a_run_of_private_pages_is_no_ban_and_none_is_listed() {
    over_both_schemes(SHORT, by_path, |daemon, site| {
        let summary = daemon.summary_of(&[], || {
            assert_eq!(statuses(daemon, site, &["/1"]), [200]);
            for n in 0..12 {
                assert_eq!(
                    daemon.get(&site.url(&format!("/private/{n}"))).status(),
                    403
                );
            }
            assert_eq!(statuses(daemon, site, &["/2"]), [200]);
        });
        assert!(
            summary.contains("(12 forbidden); another try can help 0"),
            "{summary}"
        );
        assert!(daemon.logged("host blocked").is_empty());
    });
}

#[test]
fn the_check_is_a_plain_get_with_a_login_only_if_the_page_had_one() {
    for (first, expected) in [("", None), ("Cookie: old\r\n", Some("new"))] {
        let site = Site::replying(&[OK, &reply(403, CHALLENGE), OK]);
        let daemon = Daemon::start(&format!("{FAST}block_cooldown = 1"));
        daemon.get_with(&site.url("/1"), first);
        daemon.get(&site.url("/login"));
        let fields = "Cookie: new\r\nUser-Agent: tide\r\nRange: bytes=1-\r\nReferer: /0\r\n";
        assert_eq!(daemon.get_with(&site.url("/2"), fields).status(), 200);
        let check = &site.seen()[2];
        assert!(check.head.starts_with("GET /1 "));
        assert_eq!(
            ["cookie", "user-agent", "range", "referer"].map(|name| check.header(name)),
            [expected, Some("tide"), None, Some("/0")]
        );
    }
}

#[test]
fn a_check_does_not_overspend_the_quota_of_its_page() {
    let site = Site::replying(&[OK, &reply(403, CHALLENGE), OK]);
    let rule = "[[hosts]]\nmatch = '127.0.0.1'\npath = '/1'\nquota = '1/day'";
    let daemon = Daemon::start(&format!("{FAST}block_cooldown = 1\n{rule}"));
    statuses(&daemon, &site, &["/1", "/login", "/2"]);
    assert_eq!(site.paths(), ["/1", "/login", "/2"]);
}

#[test]
fn a_cursor_is_never_the_check() {
    let batches = [page("", "1"), page("", "2")];
    let site = Site::replying(&[&batches[0], &batches[1], &reply(403, CHALLENGE), OK]);
    let daemon = Daemon::start(&format!("{FAST}block_cooldown = 1"));
    statuses(
        &daemon,
        &site,
        &["/batch?c=1", "/batch?c=1", "/login", "/2"],
    );
    assert_eq!(site.paths().join(" "), "/batch?c=1 /batch?c=1 /login /2");
}

/// The site's paths, after a client has asked for `served`, a challenged page, and one more.
fn paths_around_a_check(served: &str) -> String {
    let site = Site::scripted(|request, wire| {
        wire.send(match request.target() {
            "/login" => reply(403, CHALLENGE),
            "/about" => OK.into(),
            _ => page("Content-Type: application/json\r\n", "[1]"),
        })
    });
    let daemon = Daemon::start(&format!("{FAST}block_cooldown = 1"));
    let paths: Vec<&str> = served.split(' ').chain(["/login", "/last"]).collect();
    statuses(&daemon, &site, &paths);
    site.paths().join(" ")
}

#[test]
fn what_may_be_a_cursors_first_batch_is_the_check_only_as_one_of_a_series() {
    for (served, check) in [
        ("/export?id=1", ""),
        ("/export", ""),
        ("/about /export", "/about "),
        ("/about /u/1 /u/2 /u/3", "/about "),
        ("/u/1 /u/2 /u/3 /export?id=1", "/u/3 "),
        ("/export /export", "/export "),
    ] {
        let expected = format!("{served} /login {check}/last");
        assert_eq!(paths_around_a_check(served), expected);
    }
}

#[test]
fn a_url_with_a_key_is_asked_for_only_with_that_key() {
    for (key, expected) in [("a", "/1?api_key=a"), ("b", "/2?api_key=b")] {
        let file = page("Last-Modified: Mon, 01 Jan 2024 00:00:00 GMT\r\n", "1");
        let site = Site::replying(&[&file, &reply(403, CHALLENGE), OK]);
        let daemon = Daemon::start(&format!("{FAST}block_cooldown = 1"));
        statuses(
            &daemon,
            &site,
            &["/1?api_key=a", "/login", &format!("/2?api_key={key}")],
        );
        assert_eq!(site.paths()[2], expected);
    }
}

#[test]
fn a_real_ban_sees_one_check_and_a_request_waits_through_a_cool_down_that_fits() {
    let challenge = reply(403, CHALLENGE);
    let site = Site::replying(&[OK, &challenge, &challenge, OK]);
    let daemon = Daemon::start(&format!("{FAST}block_cooldown = 2"));
    assert_eq!(
        statuses(&daemon, &site, &["/1", "/2", "/3"]),
        [200, 403, 200]
    );
    assert_eq!(site.paths().join(" "), "/1 /2 /1 /3");
    let seen = site.seen();
    assert!(seen[3].seconds_after(&seen[2]) >= 2.0);
    assert_eq!(daemon.logged("host blocked").len(), 1);
}

#[test]
fn a_wait_in_prose_holds_for_the_host_if_the_check_is_refused_too() {
    let refusal = with_text(429, "Too many requests. Try again in 12 hours.");
    let site = Site::replying(&[OK, &refusal, &reply(429, "")]);
    let daemon = Daemon::start(&format!("{FAST}block_cooldown = 1\nmax_wait = 4"));
    statuses(&daemon, &site, &["/1", "/2"]);
    let refused = daemon.get(&site.url("/3"));
    assert!(refused.outcome() == (429, "paused") && refused.number("retry-after") > 43_000);
    assert_eq!(site.paths().join(" "), "/1 /2 /1");
}

#[test]
fn the_403s_before_a_lock_out_was_known_are_listed() {
    let has_rested = AtomicBool::new(false);
    let site = Site::scripted(move |request, wire| {
        let is_locked = match request.target()[1..].parse().unwrap() {
            2..9 => true,
            9 => !has_rested.swap(true, SeqCst),
            _ => false,
        };
        wire.send(if is_locked { reply(403, "") } else { OK.into() })
    });
    let daemon = Daemon::start(&format!("{FAST}block_cooldown = 1"));
    let list = daemon.folder.path().join("again.txt");
    let urls: Vec<_> = (0..12).map(|n| site.url(&format!("/{n}"))).collect();
    let mut lost = Vec::new();
    daemon.summary_of(&["--failed-urls", list.to_str().unwrap()], || {
        lost.extend(urls.iter().filter(|url| daemon.get(url).status() != 200));
    });
    assert_eq!(lost.len(), 7);
    let listed = std::fs::read_to_string(list).unwrap();
    assert_eq!(listed.lines().collect::<Vec<_>>(), lost);
}

#[test]
fn in_a_pool_the_check_goes_through_the_exit_that_was_refused() {
    let exits = [(); 6].map(|()| {
        Site::scripted(|request, wire| match request.target().ends_with("/login") {
            true => wire.send(reply(403, CHALLENGE)),
            false => wire.send(OK),
        })
    });
    let proxies = exits
        .each_ref()
        .map(|exit| format!("http://{}", exit.address));
    let daemon = Daemon::start(&format!(
        "{FAST}block_cooldown = 1\npool = 'p'\n[[pools]]\nname = 'p'\nproxies = {proxies:?}"
    ));
    for path in ["/1", "/login", "/2"] {
        daemon.get(&format!("http://site.invalid{path}"));
    }
    let is_next = |pair: &[String]| pair[0].ends_with("/login") && pair[1].ends_with("/1");
    assert!(
        exits
            .iter()
            .any(|exit| exit.paths().windows(2).any(is_next))
    );
}
