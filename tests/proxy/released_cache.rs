//! The pages that were stored in format 1, from `tests/data/released/cached`.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use crate::support::*;

const USUAL_AGENT: &str = "python-requests/2.32.3";

fn daemon_on_the_sample(settings: &str) -> Daemon {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/released/cached");
    let folder = Arc::new(tempfile::tempdir().unwrap());
    let state = folder.path().join("state");
    std::fs::create_dir_all(state.join("cache/bodies")).unwrap();
    for name in ["hash.key", "cache/pages.sqlite", "cache/bodies/9"] {
        std::fs::copy(sample.join(name), state.join(name)).unwrap();
    }
    Daemon::start_in(folder, settings, &[])
}

fn get(daemon: &Daemon, path: &str, agent: &str, more: &str) -> Message {
    let fields = format!(
        "Host: 127.0.0.1:4299\r\nUser-Agent: {agent}\r\nAccept-Encoding: gzip, deflate\r\nAccept: */*\r\n{more}"
    );
    daemon.get_with(&format!("http://127.0.0.1:4299{path}"), &fields)
}

/// Offline, because the sample will outlive the longest duration.
#[test]
fn pages_and_robots_txt_in_format_1_are_still_found() {
    let daemon = &daemon_on_the_sample("offline = true");
    let usual = |path| get(daemon, path, USUAL_AGENT, "");
    assert_eq!(usual("/plain").text(), "plain");
    assert_eq!(usual("/moved").header("location"), Some("/plain"));
    assert_eq!(usual("/private").outcome(), (403, "robots"));
    assert!(usual("/large").body == vec![b'x'; 400_000]);

    let mut unzipped = String::new();
    flate2::read::GzDecoder::new(&usual("/zipped").body[..])
        .read_to_string(&mut unzipped)
        .unwrap();
    assert_eq!(unzipped, "zipped");

    for agent in [USUAL_AGENT, "other"] {
        assert_eq!(
            get(daemon, "/varies", agent, "").text(),
            format!("for {agent}")
        );
    }

    assert_eq!(usual("/start").header("set-cookie"), Some("sid=1"));
    assert_eq!(
        get(daemon, "/account", USUAL_AGENT, "Cookie: sid=1\r\n").text(),
        "for sid=1"
    );
    assert_eq!(
        get(daemon, "/account", USUAL_AGENT, "Cookie: sid=2\r\n").status(),
        504
    );
}
