//! The scraper's own services are left alone.

use crate::support::*;

const SLOW: &str = "[defaults]\nmax_rate = '1/h'\nresponse_timeout = '100ms'\nmax_wait = 1\n";

fn slow_service() -> Site {
    Site::scripted(|_, wire| {
        pause(0.3);
        wire.send(page("", "own"))
    })
}

#[test]
fn hosts_that_are_not_crawled_get_no_pace_timeout_pool_or_row() {
    let service = slow_service();
    let pool = Site::replying(&[&page("", "by the pool")]);
    let settings = format!("upstream = '{}'\n{SLOW}robots = 'ignore'", pool.url(""));
    let own = service.address.to_string();
    for flags in [["--except", &own], ["--only", "*.test"]] {
        let folder = tempfile::tempdir().unwrap();
        let run = Run::start(command(folder.path(), &settings).arg("run").args(flags));
        for _ in 0..2 {
            assert_eq!(run.get(&service.url("/")).text(), "own");
        }
        let mut tunnel = Wire::connect(run.proxy);
        tunnel.send(format!("CONNECT {own} HTTP/1.1\r\nHost: {own}\r\n\r\n"));
        assert_eq!(tunnel.head().unwrap().status(), 200);
        assert_eq!(
            tunnel.ask("GET / HTTP/1.1\r\nHost: a\r\n\r\n").text(),
            "own"
        );
        drop(tunnel);
        assert_eq!(run.get("http://shop.test/").text(), "by the pool");
        let summary = run.finish();
        let mut rows = summary.lines().skip_while(|line| !line.starts_with("HOST"));
        assert!(rows.nth(1).unwrap().starts_with("shop.test"), "{summary}");
        assert_eq!(rows.next(), Some(""), "{summary}");
        assert!(summary.contains("1 page in"), "{summary}");
    }
}

#[test]
fn a_host_that_is_left_alone_keeps_the_scrapers_own_proxy() {
    let theirs = Site::replying(&[&page("", "by the user's proxy")]);
    let folder = tempfile::tempdir().unwrap();
    let mut command = command(folder.path(), "upstream = 'http://127.0.0.1:1'");
    command.env("http_proxy", theirs.url(""));
    let run = Run::start(command.args(["run", "--except", "api.test"]));
    assert_eq!(run.get("http://api.test/").text(), "by the user's proxy");
    assert_ne!(run.get("http://shop.test/").text(), "by the user's proxy");
    run.finish();
}

#[test]
fn webdrivers_commands_need_no_setting_and_its_name_alone_lifts_no_limit() {
    let driver = slow_service();
    let daemon = Daemon::start(&format!("{SLOW}robots = 'ignore'"));
    let agent = "User-Agent: selenium/4.51.0 (python linux)\r\n";
    for (path, fields) in [
        ("/status", agent),
        ("/wd/hub/session/1/url", agent),
        ("/shutdown", ""),
    ] {
        assert_eq!(daemon.get_with(&driver.url(path), fields).text(), "own");
    }
    assert_eq!(daemon.api("hosts"), serde_json::json!([]));
    assert_ne!(daemon.get_with(&driver.url("/page"), agent).status(), 200);
}
