use std::sync::Arc;

use crate::support::*;

#[test]
fn a_pause_outlives_a_crash() {
    let site = Site::replying(&[&reply(429, "Retry-After: 600\r\n"), OK]);
    let daemon = Daemon::start(FAST);
    assert_eq!(
        daemon
            .get_with(&site.url("/"), "Politeproxy-Max-Wait: 0\r\n")
            .status(),
        429
    );
    eventually(|| daemon.state_file("hosts.json").exists());
    let folder = daemon.folder.clone();
    drop(daemon);

    // The host is in another budget now, which must not free it.
    for settings in [
        FAST.into(),
        format!("{FAST}[[hosts]]\nmatch = '*'\nbudget = 'rule'"),
    ] {
        let daemon = Daemon::start_in(folder.clone(), &settings, &[]);
        assert_eq!(daemon.host("127.0.0.1")["constraint"], "retry-after");
        let response = daemon.get_with(&site.url("/"), "Politeproxy-Max-Wait: 0.2\r\n");
        assert_eq!(response.outcome(), (429, "paused"));
        assert!((500..=601).contains(&response.number("retry-after")));
    }
    assert_eq!(site.seen().len(), 1);
}

#[test]
fn a_learned_rate_outlives_a_restart() {
    let site = Site::replying(&[OK, OK, OK, OK, &reply(429, "Retry-After: 1\r\n"), OK]);
    let settings = "[defaults]\nstart_rate = 50\nmax_rate = 100";
    let mut daemon = Daemon::start(settings);
    for _ in 0..5 {
        assert_eq!(daemon.get(&site.url("/")).status(), 200);
    }
    let learned = daemon.host("127.0.0.1")["learned_rate"].as_f64().unwrap();
    daemon.terminate();
    daemon.wait();

    let daemon = Daemon::start_in(daemon.folder.clone(), settings, &[]);
    daemon.get(&site.url("/"));
    let allowed = daemon.host("127.0.0.1")["rate_limit"].as_f64().unwrap();
    assert!(
        learned < 10.0 && (0.9..1.1).contains(&(allowed / learned)),
        "{learned} {allowed}"
    );
}

#[test]
fn a_damaged_file_is_set_aside_with_a_warning() {
    for damage in [
        &b"{\"version\":1,\"budgets\":{\"a"[..],
        b"",
        b"\xff\x00\x80",
    ] {
        let folder = Arc::new(tempfile::tempdir().unwrap());
        std::fs::create_dir(folder.path().join("state")).unwrap();
        std::fs::write(folder.path().join("state/hosts.json"), damage).unwrap();
        let daemon = Daemon::start_in(folder, FAST, &[]);
        assert!(daemon.log().contains("set aside"));
        assert_eq!(
            std::fs::read(daemon.state_file("hosts.json.damaged")).unwrap(),
            damage
        );
    }
}

#[test]
fn a_crawl_held_at_max_rate_is_told_so_once() {
    let site = Site::replying(&[OK]);
    let daemon = Daemon::start("[defaults]\nstart_rate = 5\nmax_rate = 5");
    let mut waiting: Vec<Wire> = (0..25)
        .map(|n| daemon.begin_get(&site.url(&format!("/{n}")), ""))
        .collect();
    eventually(|| site.seen().len() >= 2);
    let host = daemon.host("127.0.0.1");
    assert_eq!(
        (&host["state"], &host["constraint"]),
        (&"active".into(), &"ceiling".into())
    );
    assert!(
        host["explanation"].as_str().unwrap().contains("`max_rate`")
            && host["rate"].as_f64().unwrap() > 0.0
    );
    for wire in waiting.iter_mut() {
        assert_eq!(wire.message().unwrap().status(), 200);
    }
    assert_eq!(daemon.logged("host is held at `max_rate`").len(), 1);
    assert!(
        daemon
            .admin_get("/api/hosts")
            .text()
            .starts_with("[{\"host\":\"127.0.0.1\"")
    );
    assert_eq!(daemon.admin_get("/api/hosts/unknown.test").status(), 404);
}

#[test]
fn hosts_that_share_a_budget_share_its_pause() {
    let site = Site::replying(&[&reply(429, "Retry-After: 600\r\n"), OK]);
    let daemon = Daemon::start(&format!(
        "{FAST}max_wait = 0.2\n[[hosts]]\nmatch = '*.localhost'\nbudget = 'rule'"
    ));
    let get = |host: &str| daemon.get(&format!("http://{host}:{}/", site.address.port()));
    assert_eq!(get("a.localhost").outcome(), (429, ""));
    assert_eq!(get("b.localhost").outcome(), (429, "paused"));
    assert_eq!(get("localhost").outcome(), (200, ""));
}
