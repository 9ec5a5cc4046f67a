use std::time::Instant;

use rustix::process::Signal;

use crate::support::*;

const SPENT: (u16, &str) = (429, "paused");
const AT_ONCE: &str = "Politeproxy-Max-Wait: 0\r\n";

/// How many of so many requests, all sent at once, are served.
fn served(daemons: &[&Daemon], url: &str, count: usize) -> usize {
    let begin = |n: usize| {
        daemons[n % daemons.len()].begin_get(&format!("{url}{n}"), "Politeproxy-Max-Wait: 3\r\n")
    };
    let wires: Vec<_> = (0..count).map(begin).collect();
    let answers = wires.into_iter().map(|mut wire| wire.message().unwrap());
    let (pages, refusals): (Vec<_>, Vec<_>) = answers.partition(|answer| answer.status() == 200);
    for refusal in refusals {
        assert_eq!(refusal.outcome(), SPENT);
    }
    pages.len()
}

#[test]
fn a_quota_is_spent_at_the_ordinary_pace_and_robots_txt_takes_none_of_it() {
    over_both_schemes(
        "quota = '3/day'",
        |_, _| OK.into(),
        |daemon, site| {
            for n in 0..3 {
                assert_eq!(daemon.get(&site.url(&format!("/{n}"))).status(), 200);
                assert_eq!(
                    daemon.metric("budget_quota_remaining", "3/day"),
                    f64::from(2 - n)
                );
            }
            let refusal = daemon.get_with(&site.url("/3"), AT_ONCE);
            assert_eq!(refusal.outcome(), SPENT);
            assert!((86_300..86_500).contains(&refusal.number("retry-after")));
            assert!(refusal.number("politeproxy-host-wait") > 86_000);
            assert!(refusal.text().contains("quota:3/day is spent"));
            assert_eq!(site.paths(), ["/robots.txt", "/0", "/1", "/2"]);
            let host = daemon.host("127.0.0.1");
            assert_eq!([&host["state"], &host["constraint"]], ["paused", "quota"]);
            assert_eq!(
                daemon.api(&format!("wait?url={}", site.url("/")))["constraint"],
                "quota"
            );
        },
    );
}

#[test]
fn requests_wait_for_a_short_quota_and_no_period_holds_more() {
    let site = Site::replying(&[OK]);
    let daemon = Daemon::start(&format!("{FAST}quota = '4/s'"));
    let began = Instant::now();
    let wires: Vec<_> = (0..13)
        .map(|n| daemon.begin_get(&site.url(&format!("/{n}")), ""))
        .collect();
    for mut wire in wires {
        assert_eq!(wire.message().unwrap().status(), 200);
    }
    assert!(began.elapsed().as_secs_f64() > 3.0);
    assert!(daemon.metric("host_held_seconds_total", "quota") > 1.0);
}

#[test]
fn a_quota_outlasts_a_kill_and_counts_on_when_it_is_raised() {
    let site = Site::replying(&[OK]);
    let first = Daemon::start(&format!("{FAST}quota = '5/day'"));
    assert_eq!(served(&[&first], &site.url("/a"), 3), 3);
    let folder = first.folder.clone();
    drop(first);
    let second = Daemon::start_in(folder.clone(), &format!("{FAST}quota = '5/day'"), &[]);
    second.await_metric("budget_quota_remaining", 2.0);
    assert_eq!(served(&[&second], &site.url("/b"), 6), 2);
    std::fs::write(
        folder.path().join("settings.toml"),
        format!("{FAST}quota = '6/day'"),
    )
    .unwrap();
    second.signal(Signal::HUP);
    second.await_metric("budget_quota_remaining", 1.0);
    assert_eq!(served(&[&second], &site.url("/c"), 3), 1);
    let settings = format!("{FAST}quota = '9/day'");
    let (_, shown, _) = outcome(command(folder.path(), &settings).args(["check", &site.url("/")]));
    assert!(
        shown.contains("127.0.0.1 quota:9/day  3, and more in 24.0 h"),
        "{shown}"
    );
}

#[test]
fn daemons_on_one_state_directory_share_a_quota() {
    let site = Site::replying(&[OK]);
    let settings = format!("{FAST}quota = '10/h'");
    let first = Daemon::start(&settings);
    let second = Daemon::start_in(first.folder.clone(), &settings, &[]);
    let pages = served(&[&first, &second], &site.url("/"), 30);
    assert_eq!([pages, site.seen().len()], [10, 10]);
}

#[test]
fn a_paths_quota_adds_to_its_hosts_and_holds_no_other_path() {
    let site = Site::replying(&[OK]);
    let rule = "[[hosts]]\nmatch = '127.0.0.1'\npath = '/api/'\nquota = ['2/day', '9/h']";
    let daemon = Daemon::start(&format!("{FAST}quota = '5/day'\n{rule}"));
    assert_eq!(served(&[&daemon], &site.url("/api/"), 4), 2);
    assert_ne!(daemon.host("127.0.0.1")["state"], "paused");
    let refusal = daemon.get_with(&site.url("/api/"), AT_ONCE);
    assert_eq!(refusal.number("politeproxy-host-wait"), 0);
    assert_eq!(served(&[&daemon], &site.url("/page"), 5), 3);
}

#[test]
fn retries_count_and_answers_from_the_cache_do_not() {
    let site = Site::replying(&[&reply(429, "Retry-After: 0\r\n"), OK]);
    let daemon = Daemon::start(&format!(
        "{UNPACED}robots = 'ignore'\ncache = '1h'\nquota = '2/day'"
    ));
    let summary = daemon.summary_of(&[], || assert_eq!(daemon.get(&site.url("/")).status(), 200));
    assert!(
        summary.contains("127.0.0.1 quota:2/day has 0 left"),
        "{summary}"
    );
    assert_eq!(daemon.get_with(&site.url("/"), AT_ONCE).status(), 200);
    assert_eq!(
        daemon.get_with(&site.url("/other"), AT_ONCE).outcome(),
        SPENT
    );
}

#[test]
fn a_count_that_cannot_be_kept_sends_nothing_and_names_its_cure() {
    let site = Site::replying(&[OK]);
    let daemon = Daemon::start(&format!("{FAST}quota = '5/day'"));
    let file = daemon.state_file("quotas.sqlite");
    std::fs::write(&file, "x".repeat(5000)).unwrap();
    let refusal = daemon.get_with(&site.url("/"), "Politeproxy-Max-Wait: 1\r\n");
    assert_eq!(refusal.outcome(), SPENT);
    assert!(
        refusal.text().contains("quotas.sqlite cannot be used"),
        "{}",
        refusal.text()
    );
    let mut waiting = daemon.begin_get(&site.url("/"), "");
    daemon.await_metric("host_queued", 1.0);
    assert_eq!(site.seen().len(), 0);
    std::fs::remove_file(file).unwrap();
    assert_eq!(waiting.message().unwrap().status(), 200);
}

#[test]
fn a_drain_ends_the_wait_for_a_quota() {
    let site = Site::replying(&[OK]);
    let daemon = Daemon::start(&format!("{FAST}quota = '1/day'"));
    daemon.get(&site.url("/"));
    let mut waiting = daemon.begin_get(&site.url("/"), "");
    daemon.await_metric("host_queued", 1.0);
    daemon.terminate();
    assert_eq!(waiting.message().unwrap().outcome(), (503, "shutting-down"));
}

#[test]
fn those_that_wait_for_a_quota_count_against_max_queue() {
    let site = Site::replying(&[OK]);
    let daemon = Daemon::start(&format!("{FAST}quota = '1/day'\nmax_queue = 2"));
    daemon.get(&site.url("/"));
    let _waiting = [(); 2].map(|()| daemon.begin_get(&site.url("/"), ""));
    daemon.await_metric("host_queued", 2.0);
    assert_eq!(daemon.get(&site.url("/")).outcome(), (429, "queue-full"));
}

#[test]
fn what_comes_back_of_a_quota_goes_to_the_highest_priority() {
    let site = Site::replying(&[OK]);
    let daemon = Daemon::start(&format!("{FAST}quota = '1/day'"));
    daemon.get(&site.url("/"));
    let _early = [(); 2].map(|()| daemon.begin_get(&site.url("/early"), ""));
    daemon.await_metric("host_queued", 2.0);
    let mut urgent = daemon.begin_get(&site.url("/urgent"), "Politeproxy-Priority: 1\r\n");
    daemon.await_metric("host_queued", 3.0);
    std::fs::remove_file(daemon.state_file("quotas.sqlite")).unwrap();
    assert_eq!(urgent.message().unwrap().status(), 200);
    assert_eq!(site.paths(), ["/", "/urgent"]);
}

#[test]
fn a_request_that_cannot_wait_gets_what_has_come_back() {
    let site = Site::replying(&[OK]);
    let daemon = Daemon::start(&format!("{FAST}quota = '1/s'"));
    daemon.get(&site.url("/"));
    pause(1.3);
    assert_eq!(daemon.get_with(&site.url("/"), AT_ONCE).status(), 200);
}

#[test]
fn requests_that_a_slow_count_has_kept_do_not_go_together() {
    let site = Site::replying(&[OK]);
    let pace = "start_rate = 5\nmax_rate = 5\nstart_concurrency = 8\nadaptive = false";
    let daemon = Daemon::start(&format!(
        "[defaults]\n{pace}\nrobots = 'ignore'\nquota = '99/day'"
    ));
    daemon.get(&site.url("/"));
    let ledger = rusqlite::Connection::open(daemon.state_file("quotas.sqlite")).unwrap();
    ledger.execute_batch("BEGIN IMMEDIATE").unwrap();
    let wires: Vec<_> = (0..7)
        .map(|n| daemon.begin_get(&site.url(&format!("/{n}")), ""))
        .collect();
    pause(1.6);
    drop(ledger);
    let freed_at = Instant::now();
    for mut wire in wires {
        assert_eq!(wire.message().unwrap().status(), 200);
    }
    assert!(freed_at.elapsed().as_secs_f64() > 0.6);
}

#[test]
fn a_quota_that_its_mode_makes_void_draws_a_warning() {
    let daemon = Daemon::start("[defaults]\nobserve = true\nquota = '1/day'");
    assert!(
        daemon
            .log()
            .contains("this is not kept while `observe` is on")
    );
}
