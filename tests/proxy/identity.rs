//! `contact` and `[identity]`. `tests/real/test_identity.py` verifies the signatures.

use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

use crate::support::{Daemon, FAST, OK, Site, UNPACED, command, reply};

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap()
}

/// A folder with a new key, and the settings that name it.
fn identity() -> (TempDir, String) {
    let folder = TempDir::new().unwrap();
    assert!(
        command(folder.path(), "")
            .args(["identity", "new", "bot.pem"])
            .output()
            .unwrap()
            .status
            .success()
    );
    let key = folder.path().join("bot.pem");
    (
        folder,
        format!(
            "[identity]\nkey_file = '{}'\ndirectory = 'https://tides.example'\n",
            key.display()
        ),
    )
}

#[test]
fn with_no_contact_or_identity_the_site_gets_the_clients_very_bytes() {
    let site = Site::replying(&[OK]);
    let daemon = Daemon::start(FAST);
    let fields = format!(
        "host: {}\r\nuser-AGENT: curl/8\r\nAccept: */*\r\n",
        site.address
    );
    daemon.get_with(&site.url("/a?b=%7e"), &fields);
    assert_eq!(
        site.seen()[0].head,
        format!("GET /a?b=%7e HTTP/1.1\r\n{fields}\r\n")
    );
}

#[test]
fn a_contact_is_added_once_to_robots_txt_and_to_each_attempt() {
    let site = Site::replying(&[&reply(404, ""), &reply(429, "Retry-After: 1\r\n"), OK]);
    let daemon = Daemon::start(&format!("{UNPACED}contact = 'ops@tides.example'"));
    assert_eq!(
        daemon
            .get_with(&site.url("/a"), "User-Agent: curl/8\r\n")
            .status(),
        200
    );
    assert_eq!(site.paths(), ["/robots.txt", "/a", "/a"]);
    for request in site.seen() {
        assert_eq!(
            request.header("user-agent"),
            Some("curl/8 (mailto:ops@tides.example)")
        );
        assert_eq!(request.header("from"), Some("ops@tides.example"));
    }
}

#[test]
fn a_contact_replaces_nothing_that_the_client_said() {
    let site = Site::replying(&[OK]);
    let daemon = Daemon::start(&format!("{FAST}contact = 'https://tides.example/bot'"));
    let own = concat!(
        "politeproxy/",
        env!("CARGO_PKG_VERSION"),
        " (+https://tides.example/bot)"
    );
    for (fields, agent) in [
        ("", own),
        (
            "User-Agent: TideBot (https://tides.example/bot)\r\n",
            "TideBot (https://tides.example/bot)",
        ),
        (
            "User-Agent: sdk\r\nAuthorization: AWS4-HMAC-SHA256 SignedHeaders=host;user-agent\r\n",
            "sdk",
        ),
    ] {
        daemon.get_with(&site.url("/"), fields);
        let request = site.seen().pop().unwrap();
        assert_eq!(
            (request.header("user-agent"), request.header("from")),
            (Some(agent), None)
        );
    }
}

#[test]
fn signing_leaves_out_a_host_that_is_turned_off_a_clients_own_signature_and_an_offer_to_pay() {
    let (_folder, identity) = identity();
    let site = Site::replying(&[OK]);
    let other = Site::replying(&[OK]);
    let daemon = Daemon::start(&format!(
        "{FAST}{identity}[[hosts]]\nmatch = '{}'\nsign = false",
        other.address
    ));
    let signature = |site: &Site, fields: &str| {
        daemon.get_with(&site.url("/"), fields);
        let request = site.seen().pop().unwrap();
        (
            request.header("signature").map(str::to_owned),
            request.header("signature-agent").is_some(),
        )
    };
    assert!(matches!(signature(&site, ""), (Some(_), true)));
    assert_eq!(signature(&other, ""), (None, false));
    assert_eq!(
        signature(&site, "Signature: own=:AA==:\r\n"),
        (Some("own=:AA==:".into()), false)
    );
    assert_eq!(
        signature(&site, "crawler-max-price: USD 1\r\n"),
        (None, false)
    );
}

#[test]
fn a_key_is_private_never_replaced_and_never_printed() {
    let (folder, identity) = identity();
    let key = folder.path().join("bot.pem");
    let pem = std::fs::read_to_string(&key).unwrap();
    assert_eq!(key.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let again = command(folder.path(), "")
        .args(["identity", "new", "bot.pem"])
        .output()
        .unwrap();
    assert!(!again.status.success() && text(again.stderr).contains("already exists"));
    assert_eq!(std::fs::read_to_string(&key).unwrap(), pem);

    let secret = &pem.lines().nth(1).unwrap()[24..56];
    let run = |settings: &str, words: &[&str]| {
        let output = command(folder.path(), settings)
            .args(words)
            .output()
            .unwrap();
        let printed = text([output.stdout, output.stderr].concat());
        assert!(!printed.contains(secret), "{printed}");
        (output.status.success(), printed)
    };
    for words in [
        &["check"][..],
        &["identity", "directory"],
        &["identity", "directory", "--headers"],
    ] {
        assert!(run(&identity, words).0, "{words:?}");
    }
    let pasted = format!("[identity]\ndirectory = 'https://tides.example'\nkey_file = '''{pem}'''");
    assert!(!run(&pasted, &["check"]).0);
    std::fs::write(&key, pem.replacen("MC4", "AAA", 1)).unwrap();
    let (is_fine, printed) = run(&identity, &["check"]);
    assert!(!is_fine && printed.contains("identity new"), "{printed}");
}
