//! A daemon that shares its state directory with one of another protocol, which a mock stands in
//! for.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::{Instant, UNIX_EPOCH};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

const PACED: &str = "[defaults]\nstart_rate = 20\nmax_rate = 20\nadaptive = false\nrobots = 'ignore'\ncache = 'off'\n";
const PEER: u64 = 7;

struct Peer(UnixStream);

impl Peer {
    fn send(&mut self, message: Value) {
        let json = message.to_string();
        self.0
            .write_all(&[&(json.len() as u32).to_be_bytes(), json.as_bytes()].concat())
            .unwrap();
    }

    /// The next message of this kind.
    fn receive(&mut self, kind: &str) -> Value {
        self.0.set_read_timeout(Some(PATIENCE)).unwrap();
        loop {
            let mut length = [0; 4];
            self.0.read_exact(&mut length).unwrap();
            let mut json = vec![0; u32::from_be_bytes(length) as usize];
            self.0.read_exact(&mut json).unwrap();
            if let Some(message) = serde_json::from_slice::<Value>(&json).unwrap().get(kind) {
                return message.clone();
            }
        }
    }
}

/// The mock holds the lock, and so is the hub, for as long as the file is kept.
fn beside_a_mock_hub() -> (Daemon, Peer, File) {
    let folder = Arc::new(TempDir::new().unwrap());
    let hub = folder.path().join("state/hub");
    std::fs::create_dir_all(&hub).unwrap();
    let lock = File::create(hub.join("1.lock")).unwrap();
    lock.lock().unwrap();
    let listener = UnixListener::bind(hub.join("1.sock")).unwrap();
    let daemon = Daemon::start_in(folder, PACED, &[]);
    (daemon, Peer(listener.accept().unwrap().0), lock)
}

fn warnings(daemon: &Daemon) -> usize {
    daemon.log().matches("speaks another protocol").count()
}

#[track_caller]
fn assert_half_the_rate(daemon: &Daemon) {
    let site = Site::replying(&[OK]);
    assert_eq!(daemon.get(&site.url("/")).status(), 200);
    let began = Instant::now();
    for _ in 0..15 {
        assert_eq!(daemon.get(&site.url("/")).status(), 200);
    }
    assert!(began.elapsed().as_secs_f64() > 1.2, "{:?}", began.elapsed());
}

fn a_pause() -> Value {
    let now = UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    json!({"budget": "127.0.0.1", "record": {"pause": {"cause": "retry-after", "at": now, "until": now + 600.0}}})
}

#[test]
fn a_hub_leaves_a_guest_its_share_and_obeys_its_pauses() {
    let daemon = Daemon::start(PACED);
    let mut guest = Peer(UnixStream::connect(daemon.state_file("hub/1.sock")).unwrap());
    guest.send(json!({"Beat": PEER}));
    guest.receive("Members");
    guest.send(json!({"Beat": PEER}));
    guest.send(json!({"Unheard of": []}));
    assert_eq!(guest.receive("Members")["cut_off"], json!([PEER]));
    assert_half_the_rate(&daemon);

    guest.send(json!({"Record": a_pause()}));
    eventually(|| daemon.host("127.0.0.1")["state"] == "paused");
    daemon.admin_post("/api/hosts/other.localhost/pause");
    while guest.receive("Entry")["budget"] != "other.localhost" {}
    assert_eq!(warnings(&daemon), 1);
}

#[test]
fn a_guest_keeps_to_its_share_and_obeys_the_hubs_pauses() {
    let (daemon, mut hub, _lock) = beside_a_mock_hub();
    let id = hub.receive("Beat");
    hub.send(json!({"Members": {"protocol": 9, "here": [PEER, id], "cut_off": []}}));
    hub.send(json!({"Unheard of": []}));
    hub.send(json!({"Entry": {"budget": "127.0.0.1", "record": {}, "shares": {"7": 1.0}}}));
    assert_eq!(hub.receive("Shares")["shares"], json!({}));
    assert_half_the_rate(&daemon);

    hub.send(json!({"Entry": a_pause()}));
    eventually(|| daemon.host("127.0.0.1")["state"] == "paused");
    daemon.admin_post("/api/hosts/other.localhost/pause");
    while hub.receive("Record")["budget"] != "other.localhost" {}
    assert_eq!(warnings(&daemon), 1);
}

#[test]
fn a_hub_that_cannot_be_understood_at_all_is_left_its_share() {
    let (daemon, mut hub, _lock) = beside_a_mock_hub();
    hub.send(json!("Unheard of"));
    assert_half_the_rate(&daemon);
    assert_eq!(warnings(&daemon), 1);
}
