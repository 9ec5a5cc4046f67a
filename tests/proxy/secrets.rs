//! What the archive, the log, the API and the cache's index keep of secrets.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;

use crate::support::*;

const BOT_TOKEN: &str = "123456789:AAx7Qmx7Qmx7Qmx7Qmx7Qmx7Qmx7Qmx7Qmz";

fn archiving(more: &str) -> Daemon {
    Daemon::start(&format!("warc = 'a.warc.gz'\n{FAST}{more}"))
}

fn archive(daemon: &Daemon) -> String {
    let file = std::fs::File::open(daemon.folder.path().join("a.warc.gz")).unwrap();
    let mut bytes = Vec::new();
    MultiGzDecoder::new(file).read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into()
}

/// A field's value in each response record. The request's record, which follows it, has the same.
fn recorded(daemon: &Daemon, name: &str) -> Vec<String> {
    let archive = archive(daemon);
    let values = archive
        .lines()
        .filter_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    values.step_by(2).map(String::from).collect()
}

fn cached() -> String {
    format!("{UNPACED}robots = 'ignore'\ncache = '6h'\n[log]\naccess = true\n")
}

fn purge(daemon: &Daemon, prefix: &str) -> String {
    String::from_utf8(
        daemon
            .command(&["cache", "purge", prefix])
            .output()
            .unwrap()
            .stdout,
    )
    .unwrap()
}

#[test]
fn an_archive_keeps_innocent_urls_and_keeps_masked_ones_apart() {
    let site = Site::replying(&[OK]);
    let daemon = archiving("");
    let paths = [
        "/a?session=2021",
        "/a?session=2023",
        "/a?hockey=nhl",
        "/a?pin=2021",
        "/a?pin=2023",
        "/a?pin=2021",
    ];
    for path in paths {
        daemon.get(&site.url(path));
    }
    let targets = recorded(&daemon, "WARC-Target-URI");
    assert_eq!(
        targets[..3],
        [paths[0], paths[1], paths[2]].map(|path| site.url(path))
    );
    assert!(targets[3].starts_with(&site.url("/a?pin=REDACTED-")));
    assert_ne!(targets[3], targets[4]);
    assert_eq!(targets[3], targets[5]);
}

#[test]
fn a_mask_is_the_same_in_every_run_of_one_state_directory_and_in_no_other() {
    let site = Site::replying(&[OK]);
    let shown =
        |daemon: &Daemon| daemon.trace(&daemon.get(&site.url("/a?pin=1234")))["url"].clone();
    let first = Daemon::start(FAST);
    assert_eq!(
        shown(&first),
        shown(&Daemon::start_in(first.folder.clone(), FAST, &[]))
    );
    assert_ne!(shown(&first), shown(&Daemon::start(FAST)));
}

#[test]
fn no_output_has_a_token_from_a_path() {
    let path = format!("/bot{BOT_TOKEN}/getUpdates");
    let fields = format!(
        "Content-Location: {path}\r\nLink: <{path}>; rel=next\r\nX-Next: http://a.test{path}\r\n"
    );
    let site = Site::replying(&[&page(&fields, "ok")]);
    let daemon = Daemon::start(&format!(
        "warc = 'a.warc.gz'\n{}level = 'debug'\n",
        cached()
    ));
    let response = daemon.get_with(
        &site.url(&path),
        &format!("Referer: http://a.test{path}\r\n"),
    );

    let shown = daemon.trace(&response)["url"].as_str().unwrap().to_owned();
    assert_eq!(recorded(&daemon, "WARC-Target-URI"), [shown]);
    eventually(|| !daemon.logged("access").is_empty());
    let store = rusqlite::Connection::open(daemon.state_file("cache/pages.sqlite")).unwrap();
    let stored = store
        .query_row("SELECT url FROM pages", [], |row| row.get(0))
        .unwrap();
    let [requests, hosts, metrics] =
        ["/api/requests", "/api/hosts", "/metrics"].map(|at| daemon.admin_get(at).text());
    for output in [
        archive(&daemon),
        daemon.log(),
        stored,
        requests,
        hosts,
        metrics,
    ] {
        assert!(!output.contains("x7Qm"), "{output}");
    }
}

#[test]
fn an_archive_holds_no_body_of_a_request() {
    let site = Site::replying(&[OK]);
    let daemon = archiving("");
    let bodies = [
        "user=me&salasana=hunter2",
        r#"{"query": "mutation { login(p: \"hunter2\") }"}"#,
        "--b\r\nContent-Disposition: form-data; name=\"p\"\r\n\r\nhunter2\r\n--b--\r\n",
        "<login><p>hunter2</p></login>",
    ];
    for body in bodies {
        let fields = format!(
            "Host: a\r\nContent-MD5: hunter2\r\nContent-Length: {}\r\n",
            body.len()
        );
        daemon.wire().ask(format!(
            "POST {} HTTP/1.1\r\n{fields}\r\n{body}",
            site.url("/login")
        ));
    }
    assert_eq!(
        site.seen().iter().map(Message::text).collect::<Vec<_>>(),
        bodies
    );
    let archive = archive(&daemon);
    assert!(!archive.contains("hunter2"), "{archive}");
    let stand_ins: std::collections::HashSet<_> = archive
        .lines()
        .filter(|line| line.starts_with("REDACTED"))
        .collect();
    assert_eq!(stand_ins.len(), bodies.len());
}

#[test]
fn an_archive_holds_no_token_that_a_login_was_given() {
    const ANSWER: &str = r#"{"access_token": "hunter2-hunter2", "expires_in": 3600}"#;
    let site = Site::scripted(|_, wire| {
        let mut zipped = GzEncoder::new(Vec::new(), Compression::default());
        zipped.write_all(ANSWER.as_bytes()).unwrap();
        let body = zipped.finish().unwrap();
        let head = format!(
            "HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        wire.send([head.as_bytes(), &body].concat())
    });
    let daemon = archiving("");
    daemon.send("POST", &site.url("/anmelden"), b"a=b");
    daemon.get(&site.url("/v2/token?scope=a"));
    let archive = archive(&daemon);
    assert!(!archive.contains("hunter2"), "{archive}");
    for kept in [
        r#"", "expires_in": 3600}"#,
        "X-Crawler-Content-Encoding: gzip",
        "X-Crawler-Content-Length",
    ] {
        assert_eq!(archive.matches(kept).count(), 2, "{archive}");
    }
}

#[test]
fn a_target_uri_is_escaped_once() {
    let site = Site::replying(&[OK]);
    let daemon = archiving("");
    daemon.get(&site.url("/é|%20?a[]={b}^&c=100%"));
    assert_eq!(
        recorded(&daemon, "WARC-Target-URI"),
        [site.url("/%C3%A9%7C%20?a%5B%5D=%7Bb%7D%5E&c=100%25")]
    );
}

#[test]
fn an_archive_has_the_sites_address_and_never_an_exits() {
    let ca = SiteCa::new();
    let sites = [
        Site::replying(&[OK]),
        Site::replying_on("127.0.0.1", ca.certify("127.0.0.1"), &[OK]),
    ];
    let direct = archiving(&ca.trusted());
    for site in &sites {
        direct.get(&site.url("/new"));
        direct.get(&site.url("/reused"));
        assert_eq!(site.connections(), 1);
    }
    assert_eq!(recorded(&direct, "WARC-IP-Address"), ["127.0.0.1"; 4]);

    let exit = Site::replying(&[OK]);
    let indirect = Daemon::start(&format!(
        "warc = 'a.warc.gz'\nupstream = '{}'\n{FAST}",
        exit.url("")
    ));
    indirect.get(&sites[0].url("/"));
    assert_eq!(exit.seen().len(), 1);
    assert_eq!(recorded(&indirect, "WARC-Target-URI").len(), 1);
    assert!(recorded(&indirect, "WARC-IP-Address").is_empty());
}

#[test]
fn purge_finds_a_page_by_its_secret_and_leaves_those_of_other_secrets() {
    let site = Site::replying(&[OK]);
    let daemon = Daemon::start(&cached());
    for path in [
        "/a?token=one&n=1",
        "/a?token=two&n=1",
        &format!("/bot{BOT_TOKEN}/getMe"),
    ] {
        daemon.get(&site.url(path));
    }
    assert_eq!(
        purge(&daemon, &site.url("/a?token=one&n=")),
        "removed 1 page, and left 2\n"
    );
    assert_eq!(
        purge(&daemon, &site.url(&format!("/bot{BOT_TOKEN}/"))),
        "removed 1 page, and left 1\n"
    );
}
