//! A run's lists and summary, on a daemon that others use too.

use std::sync::Arc;

use crate::support::*;

fn site() -> Site {
    Site::scripted(|request, wire| {
        wire.send(match request.target().split('?').next().unwrap() {
            "/broken" => reply(500, ""),
            "/gone" => reply(404, ""),
            "/moved" => reply(302, "Location: /elsewhere\r\n"),
            _ => OK.into(),
        })
    })
}

fn counts(summary: &str) -> Vec<&str> {
    let row = summary
        .lines()
        .find(|line| line.starts_with("127.0.0.1"))
        .unwrap_or_else(|| panic!("{summary}"));
    row.split_whitespace().skip(1).take(2).collect()
}

#[test]
fn a_runs_lists_and_summary_hold_only_its_own_requests() {
    let site = site();
    let elsewhere = Site::replying_on("127.0.0.2", None, &[OK]);
    let daemon = Daemon::start(&format!("{FAST}max_attempts = 1"));
    let read = |name: &str| std::fs::read_to_string(daemon.folder.path().join(name)).unwrap();
    let mine = Run::start(&mut daemon.command(&[
        "run",
        "--failed-urls",
        "mine.txt",
        "--report",
        "mine.jsonl",
    ]));
    let theirs = Run::start(&mut daemon.command(&["run", "--failed-urls", "theirs.txt"]));
    let idle = Run::start(&mut daemon.command(&["run"]));
    mine.get(&site.url("/page"));
    mine.get(&site.url("/broken?mine"));
    theirs.get(&site.url("/broken?theirs"));
    theirs.get(&elsewhere.url("/"));
    daemon.get(&site.url("/page"));
    daemon.get(&site.url("/broken?key=secret"));

    let summary = mine.finish();
    assert!(
        counts(&summary) == ["1", "1"] && !summary.contains("127.0.0.2"),
        "{summary}"
    );
    assert_eq!(read("mine.txt"), site.url("/broken?mine\n"));
    assert_eq!(read("mine.jsonl").lines().count(), 1);
    assert_eq!(counts(&theirs.finish()), ["0", "1"]);
    assert_eq!(read("theirs.txt"), site.url("/broken?theirs\n"));
    assert!(idle.finish().contains("no request came through"));
    assert_eq!(daemon.host("127.0.0.1")["totals"]["failures"], 3);
}

#[test]
fn a_url_leaves_the_failed_list_only_when_this_run_has_settled_it() {
    let site = site();
    let daemon = Daemon::start(&format!("{FAST}max_attempts = 1"));
    let file = daemon.folder.path().join("again.txt");
    let list = |paths: &[&str]| {
        paths
            .iter()
            .map(|path| site.url(path) + "\n")
            .collect::<String>()
    };
    for flags in [&["run"][..], &["run", "--observe"]] {
        for is_interrupted in [true, false] {
            std::fs::write(
                &file,
                list(&[
                    "/got",
                    "/gone",
                    "/broken",
                    "/moved",
                    "/unasked",
                    "/by-another",
                ]),
            )
            .unwrap();
            let run = Run::start(daemon.command(flags).args(["--failed-urls", "again.txt"]));
            for path in ["/got", "/gone", "/broken", "/moved", "/broken?new"] {
                run.get(&site.url(path));
            }
            daemon.get(&site.url("/by-another"));
            let mut left = vec![
                "/broken",
                "/moved",
                "/unasked",
                "/by-another",
                "/broken?new",
            ];
            if is_interrupted {
                run.interrupt();
            } else {
                run.finish();
                left.remove(1);
            }
            assert_eq!(
                std::fs::read_to_string(&file).unwrap(),
                list(&left),
                "{flags:?} {is_interrupted}"
            );
        }
    }
}

#[test]
fn a_scraper_that_fails_takes_no_url_off_the_list() {
    let site = site();
    let daemon = Daemon::start(FAST);
    let file = daemon.folder.path().join("again.txt");
    std::fs::write(&file, site.url("/got\n")).unwrap();
    let run = Run::start(&mut daemon.command(&["run", "--failed-urls", "again.txt"]));
    assert_eq!(run.get(&site.url("/got")).status(), 200);
    run.crash();
    assert_eq!(std::fs::read_to_string(&file).unwrap(), site.url("/got\n"));
}

#[test]
fn the_requests_of_a_run_inside_another_count_for_both() {
    let site = site();
    let daemon = Daemon::start(&format!("{FAST}max_attempts = 1"));
    let mut command = daemon.command(&[
        "run",
        "--failed-urls",
        "outer.txt",
        "--",
        env!("CARGO_BIN_EXE_politeproxy"),
    ]);
    let run =
        Run::start(command.args(["--state-dir", "state", "run", "--failed-urls", "inner.txt"]));
    run.get(&site.url("/broken"));
    assert_eq!(run.finish().matches("1 URL lost").count(), 2);
    for list in ["outer.txt", "inner.txt"] {
        assert_eq!(
            std::fs::read_to_string(daemon.folder.path().join(list)).unwrap(),
            site.url("/broken\n")
        );
    }
}

#[test]
fn a_runs_port_passes_on_that_the_daemon_is_full() {
    let daemon = Daemon::start("max_connections = 1");
    let run = Run::start(&mut daemon.command(&["run"]));
    assert_eq!(
        run.get("http://politeproxy.invalid/").outcome(),
        (503, "overloaded")
    );
    assert!(run.finish().contains("raise `max_connections`"));
}

#[test]
fn a_list_that_cannot_be_read_stops_the_run_and_is_left_as_it_is() {
    let daemon = Daemon::start("");
    let file = daemon.folder.path().join("again.txt");
    std::fs::write(&file, b"http://a.test/caf\xe9\n").unwrap();
    let (status, shown, said) =
        outcome(&mut daemon.command(&["run", "--failed-urls", "again.txt", "echo", "ran"]));
    assert!(
        status == 1 && shown.is_empty() && said.contains("line 1 is not UTF-8"),
        "{said}"
    );
    assert_eq!(std::fs::read(&file).unwrap(), b"http://a.test/caf\xe9\n");
}

#[test]
fn a_run_goes_on_across_a_restart_of_its_daemon_and_says_what_it_cannot_list() {
    let site = site();
    let folder = Arc::new(tempfile::tempdir().unwrap());
    let (_listen_kept, listen) = reserved_port();
    let (_admin_kept, admin) = reserved_port();
    let [listen, admin] = [listen, admin].map(|address| address.to_string());
    let ports = [
        ("POLITEPROXY_LISTEN", &*listen),
        ("POLITEPROXY_ADMIN", &*admin),
    ];
    let daemon = Daemon::start_in(folder.clone(), FAST, &ports);
    let run = Run::start(&mut daemon.command(&["run"]));
    drop(daemon);
    let mut waiting = Wire::connect(run.proxy);
    waiting.send(format!(
        "GET {} HTTP/1.1\r\nHost: site\r\n\r\n",
        site.url("/page")
    ));
    let _daemon = Daemon::start_in(folder, FAST, &ports);
    assert_eq!(waiting.message().unwrap().status(), 200);
    let summary = run.finish();
    assert!(
        counts(&summary) == ["1", "0"] && summary.contains("stopped during the run"),
        "{summary}"
    );
}

/// A port that only a socket with `SO_REUSEADDR` can take, for as long as this one is kept.
fn reserved_port() -> (socket2::Socket, std::net::SocketAddr) {
    let (socket, address) = closed_port();
    socket.set_reuse_address(true).unwrap();
    (socket, address)
}

#[test]
fn a_runs_port_passes_on_that_a_body_was_cut_short() {
    let site = Site::scripted(|_, wire| {
        wire.send(format!(
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n200000\r\n{}",
            "x".repeat(0x1f0000)
        ));
        false
    });
    let daemon = Daemon::start(&format!("{FAST}max_attempts = 1"));
    let run = Run::start(&mut daemon.command(&["run"]));
    let mut client = std::net::TcpStream::connect(run.proxy).unwrap();
    std::io::Write::write_all(
        &mut client,
        format!("GET {} HTTP/1.0\r\n\r\n", site.url("/")).as_bytes(),
    )
    .unwrap();
    let error = std::io::copy(&mut client, &mut std::io::sink()).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    run.finish();
}

#[test]
fn one_daemon_is_no_way_to_the_guarded_routes_of_another() {
    let proxy = Daemon::start(FAST);
    let other = Daemon::start("");
    assert_eq!(other.admin_get("/api/failed").status(), 200);
    assert_eq!(
        proxy
            .get(&format!("http://{}/healthz", other.admin))
            .status(),
        200
    );
    let refusal = proxy.get(&format!("http://{}/api/failed", other.admin));
    assert!(
        refusal.status() == 403 && refusal.text().contains("own user"),
        "{}",
        refusal.text()
    );
}
