//! Daemons that use one state directory at once act as one client.

use std::sync::Arc;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::*;

const PACED: &str =
    "[defaults]\nstart_rate = 10\nadaptive = false\nrobots = 'ignore'\ncache = 'off'\n";
const BRIEFLY: &str = "Politeproxy-Max-Wait: 0.5\r\n";

fn beside(first: &Daemon, settings: &str) -> Daemon {
    let daemon = Daemon::start_in(first.folder.clone(), settings, &[]);
    eventually(|| !daemon.logged("sharing each host's budget").is_empty());
    daemon
}

/// Asks through all of `daemons` at once, ten times each, and checks that the site saw ten requests
/// a second at most.
fn assert_one_rate(site: &Site, daemons: &[&Daemon]) {
    let before = site.seen().len();
    let began = std::time::Instant::now();
    let wires = daemons
        .iter()
        .flat_map(|daemon| [(); 10].map(|()| daemon.begin_get(&site.url("/"), "")));
    assert!(
        wires
            .collect::<Vec<_>>()
            .iter_mut()
            .all(|wire| wire.message().unwrap().status() == 200)
    );
    let count = site.seen().len() - before;
    let seconds = began.elapsed().as_secs_f64();
    assert!(
        count == 10 * daemons.len() && seconds > 0.08 * count as f64,
        "{count} in {seconds} s"
    );
}

#[test]
fn they_keep_to_one_rate_also_when_the_first_is_killed() {
    // Too long for a socket's address.
    let folder = Arc::new(
        TempDir::with_prefix("x".repeat(if cfg!(target_os = "linux") { 120 } else { 1 })).unwrap(),
    );
    let site = Site::replying(&[OK]);
    let first = Daemon::start_in(folder, PACED, &[]);
    assert_eq!(first.get(&site.url("/")).status(), 200);
    let second = beside(&first, PACED);
    let third = beside(&first, PACED);
    assert_one_rate(&site, &[&first, &second, &third]);
    drop(first);
    assert_one_rate(&site, &[&second, &third]);
    drop(second);
    assert_one_rate(&site, &[&third]);
    assert_eq!(third.admin_get("/api/fleet").text().trim(), "null");
}

#[test]
fn a_retry_after_that_one_meets_holds_the_other() {
    for meets in [0, 1] {
        let site = Site::replying(&[OK, OK, &reply(429, "Retry-After: 600\r\n")]);
        let first = Daemon::start(PACED);
        first.get(&site.url("/"));
        let daemons = [beside(&first, PACED), first];
        daemons[0].get(&site.url("/"));
        daemons[meets]
            .begin_get(&site.url("/"), "Politeproxy-Max-Wait: 3\r\n")
            .message();
        assert_eq!(
            daemons[1 - meets]
                .get_with(&site.url("/"), BRIEFLY)
                .outcome(),
            (429, "paused")
        );
        assert_eq!(site.seen().len(), 3);
    }
}

#[test]
fn a_newcomer_keeps_to_the_gap_after_the_first_ones_last_request() {
    let site = Site::replying(&[OK]);
    let slow = PACED.replace("start_rate = 10", "start_rate = '1/min'");
    let first = Daemon::start(&slow);
    assert_eq!(first.get(&site.url("/")).status(), 200);
    assert_eq!(
        beside(&first, &slow)
            .get_with(&site.url("/"), BRIEFLY)
            .status(),
        429
    );
    assert_eq!(site.seen().len(), 1);
}

#[test]
fn a_newcomer_keeps_to_the_first_ones_requests_in_flight() {
    let hold = Arc::new(std::sync::RwLock::new(()));
    let held = hold.clone();
    let holding = hold.write().unwrap();
    let site = Site::scripted(move |_, wire| held.read().is_ok() && wire.send(OK));
    let narrow = format!("{PACED}start_concurrency = 2\nmax_concurrency = 2");
    let first = Daemon::start(&narrow);
    let mut wires = [(); 3].map(|()| first.begin_get(&site.url("/"), ""));
    eventually(|| site.seen().len() == 2);
    let second = beside(&first, &narrow);
    assert_eq!(
        (
            second
                .get_with(&site.url("/"), "Politeproxy-Max-Wait: 2\r\n")
                .status(),
            site.seen().len()
        ),
        (429, 2)
    );
    drop(holding);
    assert!(
        wires
            .iter_mut()
            .all(|wire| wire.message().unwrap().status() == 200)
    );
    assert_one_rate(&site, &[&first, &second]);
}

#[test]
fn a_newcomer_keeps_to_the_quota_that_the_first_has_seen() {
    let [two, one] = [2, 1].map(|left| {
        page(
            &format!("X-RateLimit-Remaining: {left}\r\nX-RateLimit-Reset: 1800\r\n"),
            "",
        )
    });
    // The last answer gives no count, so no pause tells the newcomer that the quota is spent.
    let site = Site::replying(&[&two, &one, &reply(404, "")]);
    let adaptive = PACED.replace("adaptive = false\n", "");
    let first = Daemon::start(&adaptive);
    assert_eq!(
        [(); 3].map(|()| first.get(&site.url("/")).status()),
        [200, 200, 404]
    );
    let second = beside(&first, &adaptive);
    for daemon in [&first, &second] {
        assert_eq!(daemon.get_with(&site.url("/"), BRIEFLY).status(), 429);
    }
}

#[test]
fn one_that_is_suspended_slows_the_other_and_does_not_stop_it() {
    for suspended in [0, 1] {
        let site = Site::replying(&[OK]);
        let first = Daemon::start(PACED);
        let daemons = [beside(&first, PACED), first];
        assert_eq!(daemons[suspended].get(&site.url("/")).status(), 200);
        daemons[suspended].signal(Signal::STOP);
        assert_eq!(daemons[1 - suspended].get(&site.url("/")).status(), 200);
        daemons[suspended].signal(Signal::CONT);
        assert_one_rate(&site, &[&daemons[0], &daemons[1]]);
    }
}

#[test]
fn those_behind_a_suspended_hub_keep_one_rate_and_one_pause_and_so_does_it_when_resumed() {
    let site = Site::scripted(|request, wire| match request.target() {
        "/limit" => wire.send(reply(429, "Retry-After: 600\r\n")),
        _ => wire.send(OK),
    });
    let hub = Daemon::start(PACED);
    let early = beside(&hub, PACED);
    assert_eq!(hub.get(&site.url("/")).status(), 200);
    hub.signal(Signal::STOP);
    let late = [(); 3].map(|()| Daemon::start_in(hub.folder.clone(), PACED, &[]));
    assert_one_rate(&site, &[&early, &late[0], &late[1], &late[2]]);
    late[0].get_with(&site.url("/limit"), "Politeproxy-Max-Wait: 3\r\n");
    let mut waiting = hub.begin_get(&site.url("/"), "Politeproxy-Max-Wait: 3\r\n");
    hub.signal(Signal::CONT);
    assert_eq!(waiting.message().unwrap().outcome(), (429, "paused"));
    assert_eq!(early.get_with(&site.url("/"), BRIEFLY).status(), 429);
    assert_eq!(site.paths().last().unwrap(), "/limit");
}

#[test]
fn one_that_is_resumed_learns_of_a_pause_from_a_daemon_that_has_ended() {
    let site = Site::replying(&[OK, &reply(429, "Retry-After: 600\r\n"), OK]);
    let suspended = Daemon::start(PACED);
    suspended.get(&site.url("/"));
    suspended.signal(Signal::STOP);
    let once = format!("{PACED}max_attempts = 1");
    let mut other = Daemon::start_in(suspended.folder.clone(), &once, &[]);
    assert_eq!(other.get(&site.url("/")).status(), 429);
    other.terminate();
    other.wait();
    let mut waiting = suspended.begin_get(&site.url("/"), "Politeproxy-Max-Wait: 3\r\n");
    suspended.signal(Signal::CONT);
    assert_eq!(waiting.message().unwrap().outcome(), (429, "paused"));
}

#[test]
fn an_idle_neighbour_changes_neither_the_wait_nor_its_cause() {
    let site = Site::replying(&[OK]);
    let slow = "[defaults]\nmax_rate = '1/min'\nrobots = 'ignore'";
    let idle = Daemon::start("");
    let daemon = beside(&idle, slow);
    daemon.get(&site.url("/"));
    let refusal = daemon.get_with(&site.url("/"), BRIEFLY);
    assert!(
        refusal
            .header("retry-after")
            .unwrap()
            .parse::<u32>()
            .unwrap()
            < 70
    );
    let _waiting = daemon.begin_get(&site.url("/"), "");
    eventually(|| daemon.host("127.0.0.1")["constraint"] == "ceiling");
}
