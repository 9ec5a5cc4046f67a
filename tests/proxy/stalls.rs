//! Nothing slow stops the rest, and every bound holds.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpStream};
use std::process::Stdio;
use std::sync::{Arc, RwLock};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::support::*;

/// A site that answers nothing while the lock is held for writing.
fn held_site() -> (Site, Arc<RwLock<()>>) {
    let hold = Arc::new(RwLock::new(()));
    let held = hold.clone();
    (
        Site::scripted(move |_, wire| held.read().is_ok() && wire.send(OK)),
        hold,
    )
}

fn locked_state(folder: &TempDir) -> File {
    std::fs::create_dir_all(folder.path().join("state")).unwrap();
    let lock = File::create(folder.path().join("state/.lock")).unwrap();
    lock.lock().unwrap();
    lock
}

#[test]
fn an_unread_log_stops_neither_requests_nor_the_exit_and_its_loss_is_reported() {
    let folder = TempDir::new().unwrap();
    let child = command(folder.path(), "log = { access = true, format = 'json' }")
        .stderr(Stdio::piped())
        .spawn();
    let mut child = scopeguard::guard(child.unwrap(), |mut child| _ = (child.kill(), child.wait()));
    let mut log = BufReader::new(child.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let ready: serde_json::Value = log
        .find(|line| line.contains("\"ready\""))
        .unwrap()
        .parse()
        .unwrap();
    let mut wire = Wire::connect(ready["listen"].as_str().unwrap().parse().unwrap());
    let request = format!(
        "GET http://politeproxy.invalid/{} HTTP/1.1\r\nHost: a\r\n\r\n",
        "a".repeat(50_000)
    );
    let mut flood = || (0..100).for_each(|_| assert_eq!(wire.ask(&request).status(), 200));
    flood();
    assert!(log.any(|line| line.contains("log lines were dropped")));
    flood();
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    eventually(|| child.try_wait().unwrap().is_some());
}

#[test]
fn a_state_lock_that_is_never_let_go_does_not_stop_the_saving() {
    let site = Site::replying(&[&reply(429, "Retry-After: 600\r\n")]);
    let daemon = Daemon::start(&format!("{FAST}max_attempts = 1"));
    let _lock = locked_state(&daemon.folder);
    assert_eq!(daemon.get(&site.url("/")).status(), 429);
    eventually(|| {
        std::fs::read_to_string(daemon.state_file("hosts.json"))
            .is_ok_and(|text| text.contains("retry-after"))
    });
}

#[test]
fn the_port_does_not_accept_before_there_is_a_ca_and_a_signal_ends_the_wait() {
    let folder = TempDir::new().unwrap();
    let _lock = locked_state(&folder);
    let address = SocketAddr::from(([127, 0, 77, 1], closed_port().1.port()));
    let child = command(folder.path(), "")
        .args(["--listen", &address.to_string()])
        .stderr(Stdio::null())
        .spawn();
    let mut child = scopeguard::guard(child.unwrap(), |mut child| _ = (child.kill(), child.wait()));
    pause(1.0);
    assert!(TcpStream::connect(address).is_err());
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    // It would fail with 1 if it waited for the lock.
    assert_ne!(child.wait().unwrap().code(), Some(1));
}

#[test]
fn requests_that_wait_for_an_exit_take_no_place_in_the_window_and_keep_their_priorities() {
    let (busy, hold) = held_site();
    let free = Site::replying(&[OK]);
    let daemon = Daemon::start(&format!(
        "{FAST}start_concurrency = 2\npool = 'busy'\n[[pools]]\nname = 'busy'\nexit_concurrency = 1\nproxies = ['{}']\n\
         [[pools]]\nname = 'free'\nproxies = ['{}']",
        busy.address, free.address
    ));
    let holding = hold.write().unwrap();
    let mut wires = vec![daemon.begin_get("http://a.invalid/", "")];
    eventually(|| busy.seen().len() == 1);
    for (count, priority) in [(1, 0), (2, 0), (3, 0), (4, 9)] {
        wires.push(daemon.begin_get(
            &format!("http://b.invalid/{count}"),
            &format!("Politeproxy-Priority: {priority}\r\n"),
        ));
        eventually(|| {
            daemon.admin_get("/api/hosts/b.invalid").status() == 200
                && [("queued", count), ("in_flight", 0)]
                    .iter()
                    .all(|(key, n)| daemon.host("b.invalid")[key] == *n)
        });
    }
    assert_eq!(
        daemon
            .get_with("http://b.invalid/", "Politeproxy-Pool: free\r\n")
            .status(),
        200
    );
    drop(holding);
    assert!(
        wires
            .iter_mut()
            .all(|wire| wire.message().unwrap().status() == 200)
    );
    assert_eq!(
        busy.paths()[1..],
        [1, 4, 2, 3].map(|count| format!("http://b.invalid/{count}"))
    );
    assert_eq!(daemon.metric("pool_requests_total", "busy"), 5.0);
}

#[test]
fn a_slow_path_does_not_keep_its_turn_for_an_exit() {
    let (exit, hold) = held_site();
    let daemon = Daemon::start(&format!(
        "{FAST}pool = 'p'\n[[pools]]\nname = 'p'\nexit_concurrency = 1\nproxies = ['{}']\n\
         [[hosts]]\nmatch = 'b.invalid'\npath = '/search'\nmax_rate = '1/min'",
        exit.address
    ));
    let holding = hold.write().unwrap();
    let mut wires = vec![daemon.begin_get("http://a.invalid/", "")];
    eventually(|| exit.seen().len() == 1);
    for (count, path) in [(1.0, "search"), (2.0, "search"), (3.0, "item")] {
        wires.push(daemon.begin_get(&format!("http://b.invalid/{path}"), ""));
        eventually(|| {
            daemon.metric("host_queued", "b.invalid") == count
                && daemon.metric("host_in_flight", "") == 1.0
        });
    }
    drop(holding);
    eventually(|| exit.paths().contains(&"http://b.invalid/item".into()));
    assert_eq!(exit.seen().len(), 3);
}

#[test]
fn a_run_whose_summary_is_not_read_saves_its_list_and_ends_on_a_signal() {
    let folder = TempDir::new().unwrap();
    let closed = closed_port();
    let list = folder.path().join("failed");
    std::fs::write(&list, "http://old.invalid/\n").unwrap();
    let scraper = format!(
        "curl -s http://{}/; head -c 200000 /dev/zero >&2 & sleep 1",
        closed.1
    );
    let mut run = command(folder.path(), FAST);
    run.arg("run")
        .arg("--failed-urls")
        .arg(&list)
        .args(["--", "sh", "-c", &scraper]);
    let child = run.stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
    let mut child = scopeguard::guard(child.unwrap(), |mut child| _ = (child.kill(), child.wait()));
    eventually(|| {
        std::fs::read_to_string(&list).unwrap()
            == format!("http://old.invalid/\nhttp://{}/\n", closed.1)
    });
    eventually(|| {
        kill_process(Pid::from_child(&child), Signal::TERM).is_ok()
            && child.try_wait().unwrap().is_some()
    });
}

#[test]
fn clients_that_do_not_read_do_not_starve_the_others() {
    let site = Site::scripted(|request, wire| match request.target() {
        "/small" => wire.send(OK),
        _ => {
            wire.send("HTTP/1.1 200 OK\r\nContent-Length: 1073741824\r\n\r\n")
                && (0..1024).all(|_| wire.send(vec![0; 1 << 20]))
        }
    });
    let daemon = Daemon::start(&format!("{FAST}start_concurrency = 2"));
    let _unread = [(); 2].map(|()| daemon.begin_get(&site.url("/large"), ""));
    eventually(|| site.seen().len() == 2);
    assert_eq!(
        daemon
            .get_with(&site.url("/small"), "Politeproxy-Max-Wait: 20\r\n")
            .text(),
        "ok"
    );
}

#[test]
fn work_that_outlives_its_client_counts_against_max_requests() {
    for settings in ["polite = false", "robots = 'obey'"] {
        let (first, hold) = held_site();
        let second = Site::replying_on("127.0.0.2", None, &[OK]);
        let daemon = Daemon::start(&format!("max_requests = 1\n{UNPACED}{settings}"));
        let holding = hold.write().unwrap();
        let wire = daemon.begin_get(&first.url("/"), "");
        eventually(|| first.seen().len() == 1);
        drop(wire);
        pause(0.3);
        assert_eq!(
            daemon.get(&second.url("/")).outcome(),
            (429, "queue-full"),
            "{settings}"
        );
        drop(holding);
        eventually(|| daemon.get(&second.url("/")).status() == 200);
    }
}

#[test]
fn a_post_leaves_idle_connections_open() {
    let (site, hold) = held_site();
    let daemon = Daemon::start(&format!("{FAST}start_concurrency = 8"));
    let four_at_once = || {
        let holding = hold.write().unwrap();
        let before = site.seen().len();
        let wires = [(); 4].map(|()| daemon.begin_get(&site.url("/"), ""));
        eventually(|| site.seen().len() == before + 4);
        drop(holding);
        assert_eq!(
            wires.map(|mut wire| wire.message().unwrap().text()),
            ["ok"; 4]
        );
    };
    four_at_once();
    pause(1.2);
    daemon.send("POST", &site.url("/"), b"a");
    four_at_once();
    assert_eq!(site.connections(), 5);
}

#[test]
fn a_body_that_hangs_on_its_way_into_the_cache_is_given_up_once_its_client_has_left() {
    let site = Site::scripted(|_, wire| {
        wire.send("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf");
        wire.is_closed()
    });
    let daemon = Daemon::start(&format!("{UNPACED}robots = 'ignore'\ncache = '1h'"));
    let mut client = daemon.begin_get(&site.url("/"), "");
    client.head().unwrap();
    daemon.await_metric("host_in_flight", 1.0);
    drop(client);
    daemon.await_metric("host_in_flight", 0.0);
}
