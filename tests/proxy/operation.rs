use crate::support::*;

#[test]
fn sigterm_finishes_what_is_in_flight_and_answers_what_waits() {
    let (release, held) = std::sync::mpsc::channel();
    let held = std::sync::Mutex::new(held);
    let site =
        Site::scripted(move |_, wire| held.lock().unwrap().recv() == Ok(()) && wire.send(OK));
    let mut daemon = Daemon::start(&format!("{FAST}max_concurrency = 1"));
    let _idle = daemon.wire();
    let mut in_flight = daemon.begin_get(&site.url("/"), "");
    eventually(|| site.seen().len() == 1);
    let mut queued = daemon.begin_get(&site.url("/"), "");
    daemon.await_metric("host_queued", 1.0);
    assert_eq!(daemon.admin_get("/readyz").status(), 200);
    daemon.terminate();
    assert_eq!(queued.message().unwrap().outcome(), (503, "shutting-down"));
    assert_eq!(
        (
            daemon.admin_get("/readyz").status(),
            daemon.admin_get("/healthz").status()
        ),
        (503, 200)
    );
    release.send(()).unwrap();
    assert_eq!(in_flight.message().unwrap().text(), "ok");
    assert!(daemon.wait().success());
    eventually(|| {
        daemon
            .logged("stopped")
            .iter()
            .any(|line| line["level"] == "INFO")
    });
}

#[test]
fn a_wrong_setting_stops_start_up() {
    let folder = tempfile::tempdir().unwrap();
    for (settings, parts) in [
        (
            "[defaults]\nmax_rate = 'fast'",
            ["defaults.max_rate", "settings.toml", "30/min"],
        ),
        (
            "[tls]\nextra_roots = ['settings.toml']",
            ["tls.extra_roots", "settings.toml", "PEM"],
        ),
    ] {
        let output = command(folder.path(), settings).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && parts.iter().all(|part| message.contains(part)),
            "{message}"
        );
    }
}

#[test]
fn the_access_log_has_a_line_per_request_without_its_query() {
    let daemon = Daemon::start("[log]\naccess = true");
    let site = Site::replying(&[OK]);
    daemon.get(&site.url("/page?key=hunter2"));
    eventually(|| daemon.logged("access").len() == 1);
    let line = &daemon.logged("access")[0];
    assert_eq!(
        (line["path"].as_str(), line["status"].as_u64()),
        (Some("/page"), Some(200))
    );
    assert!(!daemon.log().contains("hunter2"));
}

#[test]
fn a_client_that_stalls_is_dropped_in_every_phase() {
    let daemon = Daemon::start("client_timeout = '1s'");
    let mut in_head = daemon.wire();
    let mut in_tls = daemon.connect("politeproxy.invalid:443");
    in_head.send("GET http://politeproxy.invalid/ HT");
    in_tls.send([0x16, 3, 1]);
    let site = Site::replying(&[OK]);
    assert_eq!(
        daemon
            .wire()
            .ask(format!(
                "PUT {} HTTP/1.1\r\nHost: site\r\nContent-Length: 2\r\n\r\na",
                site.url("/")
            ))
            .status(),
        400
    );
    assert!(in_head.is_closed() && in_tls.is_closed());
}

#[test]
fn connections_beyond_the_limit_are_told_so() {
    let daemon = Daemon::start("max_connections = 1");
    let _first = daemon.connect("politeproxy.invalid:443");
    assert_eq!(
        daemon.get("http://politeproxy.invalid/").outcome(),
        (503, "overloaded")
    );
}

#[test]
fn a_hosts_series_for_trouble_are_there_at_zero_before_any() {
    let site = Site::replying(&[OK]);
    let daemon = Daemon::start(FAST);
    daemon.get(&site.url("/"));
    let metrics = daemon.admin_get("/metrics").text();
    for series in [
        r#"site_responses_total{host="127.0.0.1",code="429"} 0"#,
        r#"site_responses_total{host="127.0.0.1",code="200"} 1"#,
        r#"client_responses_total{host="127.0.0.1",code="503"} 0"#,
        r#"site_errors_total{host="127.0.0.1",kind="timeout"} 0"#,
        r#"retries_total{host="127.0.0.1",reason="throttled"} 0"#,
        r#"refusals_total{host="127.0.0.1",reason="paused"} 0"#,
    ] {
        assert_eq!(metrics.matches(series).count(), 1, "{series}");
    }
}
