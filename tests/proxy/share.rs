//! A site with no limiter, from the sockets to the summary and the next run.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::support::*;

const PAGE_SECONDS: f64 = 0.2;

/// One worker, or with `is_a_line` one line that the bodies take turns on.
fn small_site(is_a_line: bool) -> Site {
    let worker = Mutex::new(());
    Site::scripted(move |request, wire| {
        if request.target() == "/robots.txt" {
            return wire.send(reply(404, ""));
        }
        let whole = page("Content-Type: application/pdf\r\n", "file");
        let (early, late) = whole.split_at(if is_a_line { whole.len() - 2 } else { 0 });
        wire.send(early);
        let _turn = worker.lock().unwrap();
        pause(PAGE_SECONDS);
        wire.send(late)
    })
}

fn spare(daemon: &Daemon) -> Option<f64> {
    daemon.host("127.0.0.1")["spare_workers"].as_f64()
}

/// Crawls until the share has been found, and for a few pages more.
fn crawl(daemon: &Daemon, site: &Site) {
    let pages = AtomicU32::new(0);
    let fetch = || {
        let number = pages.fetch_add(1, Relaxed);
        assert!(number < 400, "{}", daemon.host("127.0.0.1"));
        let response = daemon.get(&site.url(&format!("/page/{number}")));
        assert_eq!(response.text(), "file");
    };
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| {
                fetch();
                while spare(daemon).is_none() {
                    fetch();
                }
                fetch();
            });
        }
    });
}

#[test]
fn a_small_site_is_found_explained_and_remembered() {
    let site = small_site(false);
    let mut daemon = Daemon::start("");
    let summary = daemon.summary_of(&[], || crawl(&daemon, &site));
    let is_explained =
        summary.contains("share ") && summary.contains("all that the site can spare");
    assert!(is_explained && !summary.contains("raise"), "{summary}");
    assert!(daemon.metric("host_held_seconds_total", "cause=\"share\"") > 0.0);
    assert!(!daemon.log().contains("raise"), "{}", daemon.log());
    let found = spare(&daemon).unwrap();
    assert!((0.4..1.6).contains(&found), "{found}");

    daemon.terminate();
    daemon.wait();
    let again = Daemon::start_in(daemon.folder.clone(), "[defaults]\nstart_rate = 10", &[]);
    for page in 0..3 {
        again.get(&site.url(&format!("/again/{page}")));
    }
    assert_eq!(spare(&again), Some(found));
    let seen = site.seen();
    let [.., before, last] = &seen[..] else {
        panic!("no pages")
    };
    assert!(last.seconds_after(before) > 1.5 * PAGE_SECONDS);
}

#[test]
fn a_thin_line_is_found_through_a_pool() {
    let site = small_site(true);
    let exit = SocksExit::to(site.address);
    let daemon = Daemon::start(&format!(
        "upstream = 'socks5://user:secret@{}'",
        exit.address
    ));
    crawl(&daemon, &site);
    assert!(!exit.asked.lock().unwrap().is_empty());
    assert!((0.4..1.6).contains(&spare(&daemon).unwrap()));
}

#[test]
fn max_share_can_be_set_for_a_path_and_must_be_a_share() {
    let check = |settings: &str, url: &str| {
        let folder = tempfile::tempdir().unwrap();
        outcome(command(folder.path(), settings).args(["check", url]))
    };
    let rule = "[[hosts]]\nmatch = '*'\npath = '/blame'\nmax_share = 0.05";
    assert!(check(rule, "a.test/blame/1").1.contains("max_share = 0.05"));
    assert!(check(rule, "a.test/tree").1.contains("max_share = 0.33"));
    for wrong in ["0", "33", "'a third'", "nan"] {
        let (status, _, error) = check(&format!("[defaults]\nmax_share = {wrong}"), "a.test");
        assert!(status != 0 && error.contains("from 0.001 to 1"), "{error}");
    }
}

/// A daemon that has found that many workers to spare, on a site whose pages take 0.25 s.
fn daemon_that_recalls(workers: f64, settings: &str) -> Daemon {
    let folder = std::sync::Arc::new(tempfile::tempdir().unwrap());
    let at = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let spare = serde_json::json!({
        "workers": workers, "pages": 4.0, "slowdown": 2.5, "distance": 0.0, "dear": [0, 0, 0, 0, 0, 0, 0, 0],
    });
    let limits = serde_json::json!({"rate": null, "loss": 0, "burst": 0, "concurrency": null, "spare": spare});
    let record = serde_json::json!({"learned": {"at": at, "limits": limits}});
    let saved = serde_json::json!({"version": 1, "budgets": {"127.0.0.1": record}});
    std::fs::create_dir(folder.path().join("state")).unwrap();
    std::fs::write(folder.path().join("state/hosts.json"), saved.to_string()).unwrap();
    Daemon::start_in(folder, settings, &[])
}

#[test]
fn a_saved_share_that_makes_no_sense_is_not_used() {
    let site = Site::replying(&[OK]);
    for (workers, recalled) in [(2.0, Some(2.0)), (0.0, None)] {
        let daemon = daemon_that_recalls(workers, "");
        assert_eq!(daemon.get(&site.url("/")).status(), 200);
        assert_eq!(spare(&daemon), recalled);
    }
}

#[test]
fn the_share_gives_way_to_a_client_that_has_timed_out() {
    let site = small_site(false);
    // Each page is to be followed by a minute's rest.
    let daemon = daemon_that_recalls(1.0, "[defaults]\nmax_share = 0.003");
    daemon.get(&site.url("/first"));
    let impatient = daemon.begin_get(&site.url("/lost"), "");
    pause(4.0);
    drop(impatient);
    eventually(|| daemon.api("lost").to_string().contains("/lost\""));
    let waited = daemon
        .get(&site.url("/next"))
        .number("politeproxy-waited-ms");
    assert!((500..10_000).contains(&waited), "{waited}");
}
