use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

#[test]
fn run_uses_the_running_daemon_and_gives_the_scrapers_status() {
    let daemon = Daemon::start(FAST);
    let mut command = daemon.command(&["run", "--", "sh", "-c", "echo $NO_PROXY; exit 7"]);
    let (status, shown, said) = outcome(command.env("NO_PROXY", "mine"));
    assert!(
        status == 7 && shown == "mine\n" && said.contains("using the running daemon"),
        "{said}"
    );
}

#[test]
fn run_starts_a_private_daemon_passes_signals_on_and_warns_of_a_bypass() {
    let folder = tempfile::tempdir().unwrap();
    let run = |words: &[&str]| {
        let mut command = command(folder.path(), "");
        command
            .env("PATH", "/usr/bin:/bin")
            .args(["run", "--"])
            .args(words);
        command
    };
    let mut sleeper = run(&[
        "sh",
        "-c",
        "test -s $SSL_CERT_FILE && echo ready && exec sleep 60",
    ])
    .stdout(Stdio::piped())
    .stderr(Stdio::piped())
    .spawn()
    .unwrap();
    assert_eq!(
        BufReader::new(sleeper.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap(),
        "ready"
    );
    kill_process(Pid::from_child(&sleeper), Signal::TERM).unwrap();
    let output = sleeper.wait_with_output().unwrap();
    assert!(
        output.status.code() == Some(143)
            && String::from_utf8_lossy(&output.stderr).contains("no request came through")
    );
    assert_eq!(outcome(&mut run(&["no-such-scraper"])).0, 127);
}

#[test]
fn env_prints_what_a_shell_can_evaluate() {
    let daemon = Daemon::start("");
    let (_, exports, _) = outcome(&mut daemon.command(&["env"]));
    let (_, shown, _) = outcome(Command::new("sh").args([
        "-c",
        &format!("{exports}echo $http_proxy; cat \"$REQUESTS_CA_BUNDLE\""),
    ]));
    assert!(
        shown.starts_with(&format!("http://{}\n{}", daemon.listen, daemon.ca_pem()))
            && !exports.contains("NO_PROXY")
    );
}

#[test]
fn check_says_what_gave_each_setting() {
    let folder = tempfile::tempdir().unwrap();
    let settings =
        "[defaults]\nmax_attempts = 2\n[[hosts]]\nmatch = '*.example.com'\nmax_rate = '30/min'";
    let (status, shown, _) =
        outcome(command(folder.path(), settings).args(["check", "https://www.example.com/a"]));
    for (setting, source) in [
        ("max_rate = \"30/min\"", "*.example.com"),
        ("max_attempts = 2", "defaults.max_attempts"),
        ("robots = \"obey\"", "the default"),
    ] {
        assert!(
            status == 0
                && shown
                    .lines()
                    .any(|line| line.starts_with(setting) && line.contains(source)),
            "{shown}"
        );
    }
    let (status, _, problem) =
        outcome(command(folder.path(), "[tls]\nextra_roots = ['none.pem']").arg("check"));
    assert!(status == 1 && problem.contains("none.pem") && !folder.path().join("state").exists());
}

#[test]
fn status_pause_resume_and_health_steer_a_daemon_with_its_token() {
    let mut daemon = Daemon::start("[access]\nadmin_token = 'hunter2'");
    let ask = |words: &[&str]| {
        outcome(
            daemon
                .command(words)
                .env("POLITEPROXY_ACCESS__ADMIN_TOKEN", "hunter2"),
        )
    };
    assert!(
        outcome(&mut daemon.command(&["pause", "a.test"]))
            .2
            .contains("admin_token")
    );
    assert_eq!(
        ask(&["pause", "https://A.test/page", "--for", "10m"]).1,
        "a.test is paused for 10 min.\n"
    );
    assert!(
        ask(&["status"]).1.contains("paused")
            && ask(&["status", "--json"])
                .1
                .contains("\"constraint\":\"operator\"")
    );
    assert_eq!(
        (
            ask(&["resume", "a.test"]).0,
            ask(&["resume", "b.test"]).0,
            ask(&["health"]).0
        ),
        (0, 1, 0)
    );
    assert_eq!(daemon.host("a.test")["state"], "idle");
    daemon.terminate();
    daemon.wait();
    assert!(
        matches!(outcome(&mut daemon.command(&["health"])), (1, _, problem) if problem.contains("no daemon answers"))
    );
}

#[test]
fn sighup_takes_up_rules_pools_and_credentials_and_drops_no_request() {
    let site = Site::replying(&[OK]);
    let exit = Site::replying(&[OK]);
    let daemon = Daemon::start(FAST);
    let reload = |settings: &str| {
        let before = daemon.logged("settings").len();
        std::fs::write(daemon.folder.path().join("settings.toml"), settings).unwrap();
        daemon.signal(Signal::HUP);
        eventually(|| daemon.logged("settings").len() > before);
        daemon.logged("settings")[before]["message"].to_string()
    };
    daemon.admin_post("/api/hosts/127.0.0.1/pause");
    let mut held = daemon.begin_get(&site.url("/"), "");
    daemon.await_metric("host_queued", 1.0);
    assert!(reload("[defaults]\nmax_rate = 'fast'").contains("defaults.max_rate"));
    let pooled = format!(
        "{FAST}pool = 'p'\n[[pools]]\nname = 'p'\nproxies = ['{}']\n",
        exit.address
    );
    assert!(reload(&format!("cache_size = 1\n{pooled}")).contains("except `cache_size`"));
    let mut tunnel = daemon.connect("site.invalid:80");
    assert_eq!(
        (
            tunnel.ask("GET / HTTP/1.1\r\nHost: site\r\n\r\n").status(),
            exit.seen().len()
        ),
        (200, 1)
    );
    reload(&format!("{pooled}[access]\nusers = {{ a = 'b' }}"));
    assert_eq!(
        (
            daemon.get("http://site.invalid/").status(),
            tunnel.ask("GET / HTTP/1.1\r\nHost: site\r\n\r\n").status()
        ),
        (407, 407)
    );
    assert_eq!(daemon.host("127.0.0.1")["state"], "paused");
    daemon.admin_post("/api/hosts/127.0.0.1/resume");
    assert_eq!(held.message().unwrap().status(), 200);
}

#[test]
fn run_does_not_send_direct_what_was_meant_for_an_upstream() {
    let daemon = Daemon::start("");
    let (status, shown, problem) = outcome(
        daemon
            .command(&["run", "--", "echo", "ran"])
            .env("POLITEPROXY_UPSTREAM", "127.0.0.1:9"),
    );
    assert!(
        status == 1 && shown.is_empty() && problem.contains("--config"),
        "{problem}"
    );
}

#[test]
fn control_characters_in_a_path_reach_neither_the_failed_urls_nor_the_log() {
    let daemon = Daemon::start(&format!("log.access = true\n{FAST}max_attempts = 1"));
    let (_socket, closed) = closed_port();
    daemon.get(&format!("http://{closed}/caf\u{e9}\u{9b}2J\u{202e}?\u{85}"));
    eventually(|| daemon.logged("access").len() == 1);
    assert_eq!(
        daemon.logged("access")[0]["path"],
        "/caf\u{e9}%C2%9B2J%E2%80%AE"
    );
    assert!(
        daemon
            .admin_get("/api/failed")
            .text()
            .contains("/caf\u{e9}%C2%9B2J%E2%80%AE?%C2%85")
    );
}

#[test]
fn a_secret_in_the_place_of_a_path_is_not_repeated() {
    let folder = tempfile::tempdir().unwrap();
    for settings in [
        "[[pools]]\nname = 'p'\nfile = 'https://provider.test/list/hunter2'",
        "[[pools]]\nname = 'p'\nfile = 'provider.test/list?token=hunter2'",
        "[[pools]]\nname = 'p'\nfile = 'user:hunter2@provider.test:80'",
        "[[pools]]\nname = 'p'\nfile = 'provider.test:80:user:hunter2'",
        "tls.extra_roots = ['https://ca.test/?key=hunter2']",
        "tls = { ca_cert = 'ca.pem', ca_key = '-----BEGIN PRIVATE KEY-----hunter2' }",
        "[[hosts]]\nmatch = 'a.test'\nclient_cert = '-----BEGIN PRIVATE KEY-----hunter2'",
    ] {
        let (status, _, said) = outcome(command(folder.path(), settings).arg("check"));
        assert!(
            status == 2
                && said.contains("expected the path of a file")
                && !said.contains("hunter2"),
            "{said}"
        );
    }
}
