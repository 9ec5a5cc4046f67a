//! The state directory that the first release wrote, from `tests/data/released/state`.

use std::path::Path;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use serde_json::Value;

use crate::support::*;

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// Moves every saved time forward as if the pause had just begun, because old records expire.
fn bring_up_to_date(saved: &mut Value) {
    let paused_at = saved["budgets"]["paused.localhost"]["pause"]["at"]
        .as_f64()
        .unwrap();
    let shift = UNIX_EPOCH.elapsed().unwrap().as_secs_f64() - paused_at;
    let records = saved["budgets"].as_object_mut().unwrap().values_mut();
    for part in records.flat_map(|record| record.as_object_mut().unwrap().values_mut()) {
        for (_, time) in part
            .as_object_mut()
            .unwrap()
            .iter_mut()
            .filter(|(key, _)| *key == "at" || *key == "until")
        {
            *time = (time.as_f64().unwrap() + shift).into();
        }
    }
}

#[test]
fn the_daemon_keeps_the_released_ca_and_records() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/released/state");
    let folder = Arc::new(tempfile::tempdir().unwrap());
    let mut saved = read_json(&sample.join("hosts.json"));
    let state = folder.path().join("state");
    std::fs::create_dir(&state).unwrap();
    for name in ["ca.pem", "ca-key.pem"] {
        std::fs::copy(sample.join(name), state.join(name)).unwrap();
    }
    bring_up_to_date(&mut saved);
    std::fs::write(state.join("hosts.json"), saved.to_string()).unwrap();
    let mut daemon = Daemon::start_in(folder, "[defaults]\nrobots = 'ignore'", &[]);

    let ca = std::fs::read_to_string(sample.join("ca.pem")).unwrap();
    assert_eq!(daemon.ca_pem(), ca);
    let mut tls = daemon
        .connect("paused.localhost:443")
        .start_tls("paused.localhost", &ca);
    let response =
        tls.ask("GET / HTTP/1.1\r\nHost: paused.localhost\r\nPoliteproxy-Max-Wait: 0\r\n\r\n");
    assert_eq!(response.outcome(), (429, "paused"));
    for (host, reason) in [("blocked", "blocked"), ("operator", "paused")] {
        let response = daemon.get_with(
            &format!("http://{host}.localhost/"),
            "Politeproxy-Max-Wait: 0\r\n",
        );
        assert_eq!(response.outcome(), (429, reason));
    }
    let learned_rate = saved["budgets"]["paused.localhost"]["learned"]["limits"]["rate"]
        .as_f64()
        .unwrap();
    assert!(
        (daemon.host("paused.localhost")["learned_rate"]
            .as_f64()
            .unwrap()
            - learned_rate)
            .abs()
            < 0.01
    );

    // A new record makes the daemon write the file again.
    daemon.admin_post("/api/hosts/new.localhost/pause");
    daemon.terminate();
    assert!(daemon.wait().success());
    let mut written = read_json(&state.join("hosts.json"));
    assert!(
        written["budgets"]
            .as_object_mut()
            .unwrap()
            .remove("new.localhost")
            .is_some()
    );
    assert_eq!(written, saved);
}
