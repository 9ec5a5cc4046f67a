//! Daemons that use one state directory one after another act as one client.

use std::time::Instant;

use crate::support::*;

const SLOW: &str = "[defaults]\nmax_rate = '1/min'\nrobots = 'ignore'\n";
const NO_WAIT: &str = "Politeproxy-Max-Wait: 0\r\n";

fn next(mut daemon: Daemon, settings: &str) -> Daemon {
    daemon.terminate();
    daemon.wait();
    Daemon::start_in(daemon.folder.clone(), settings, &[])
}

#[track_caller]
fn assert_is_held(daemon: &Daemon, url: &str) {
    let response = daemon.get_with(url, NO_WAIT);
    let wait: u32 = response.header("retry-after").unwrap().parse().unwrap();
    assert!(
        response.status() == 429 && (30..=61).contains(&wait),
        "{wait}"
    );
}

#[test]
fn the_next_keeps_the_gap_of_a_host_a_path_and_a_domain() {
    let rule = |keys| format!("{FAST}[[hosts]]\nmatch = '*'\nmax_rate = '1/min'\n{keys}");
    for settings in [SLOW.into(), rule("path = '/a'"), rule("budget = 'domain'")] {
        let site = Site::replying(&[OK]);
        let first = Daemon::start(&settings);
        assert_eq!(first.get(&site.url("/a")).status(), 200);
        assert_is_held(&next(first, &settings), &site.url("/a"));
    }
}

#[test]
fn the_gap_outlasts_a_kill_and_follows_a_run_with_faster_rules() {
    let site = Site::replying(&[OK]);
    let killed = Daemon::start(SLOW);
    killed.get(&site.url("/"));
    let saved = killed.state_file("hosts.json");
    eventually(|| std::fs::read_to_string(&saved).is_ok_and(|text| text.contains("sent")));
    let folder = killed.folder.clone();
    drop(killed);
    assert_is_held(&Daemon::start_in(folder, SLOW, &[]), &site.url("/"));

    let fast = Daemon::start(FAST);
    fast.get(&site.url("/"));
    assert_is_held(&next(fast, SLOW), &site.url("/"));
}

#[test]
fn robots_txt_is_asked_for_once_and_its_delay_spans_them() {
    let site = Site::replying(&[&page("", "User-agent: *\nCrawl-delay: 60\n"), OK]);
    let first = Daemon::start("");
    assert_eq!(first.get(&site.url("/a")).status(), 200);
    assert_is_held(&next(first, ""), &site.url("/b"));
    assert_eq!(site.paths(), ["/robots.txt", "/a"]);
}

#[test]
fn no_more_is_waited_than_is_due() {
    let site = Site::replying(&[OK]);
    let cautious = "[defaults]\nstart_rate = '1/min'\nrobots = 'ignore'\n";
    let first = Daemon::start(cautious);
    first.get(&site.url("/"));
    let second = next(first, cautious);
    let briefly = "Politeproxy-Max-Wait: 5\r\n";
    assert_eq!(second.get_with(&site.url("/"), briefly).status(), 200);
}

#[test]
fn beside_an_idle_daemon_the_gap_counts_from_the_last_send() {
    let site = Site::replying(&[OK]);
    let settings = SLOW.replace("1/min", "10/min");
    let idle = Daemon::start("");
    let first = Daemon::start_in(idle.folder.clone(), &settings, &[]);
    first.get(&site.url("/"));
    let sent = Instant::now();
    let second = next(first, &settings);
    assert_eq!(second.get(&site.url("/")).status(), 200);
    assert!(sent.elapsed().as_secs_f64() > 5.0);
    let third = next(second, &settings);
    pause(6.1);
    let briefly = "Politeproxy-Max-Wait: 3\r\n";
    assert_eq!(third.get_with(&site.url("/"), briefly).status(), 200);
}

#[test]
fn crawl_delay_counts_from_the_last_page_and_not_from_robots_txt() {
    let rules = page("", "User-agent: *\nCrawl-delay: 60\nDisallow: /a\n");
    let site = Site::replying(&[&rules, OK]);
    let first = Daemon::start("");
    assert_eq!(first.get(&site.url("/a")).status(), 403);
    let briefly = "Politeproxy-Max-Wait: 5\r\n";
    assert_eq!(
        next(first, "").get_with(&site.url("/b"), briefly).status(),
        200
    );
}
