use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::*;

fn each(list: &Value, field: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item[field].clone())
        .collect()
}

#[test]
fn a_trace_has_each_wait_and_attempt_and_the_pause_that_one_caused() {
    let script = |_: &Message, turn| match turn {
        0 => reply(
            429,
            "Retry-After: 1\r\nX-Limit-Zone: search\r\nSet-Cookie: id=hunter2\r\n",
        ),
        _ => OK.into(),
    };
    over_both_schemes("robots = 'ignore'", script, |daemon, site| {
        let response = daemon.get_with(
            &site.url("/list?page=2&api_key=hunter2"),
            "Cookie: id=hunter2\r\n",
        );
        let trace = daemon.trace(&response);
        assert!(
            trace["url"]
                .as_str()
                .unwrap()
                .starts_with(&site.url("/list?page=2&api_key=REDACTED-"))
        );
        assert_eq!(each(&trace["attempts"], "status"), json!([429, 200]));
        let refusal = &trace["attempts"][0];
        assert_eq!(
            refusal["headers"],
            json!({"retry-after": "1", "x-limit-zone": "search"})
        );
        assert_eq!(refusal["effects"][0]["kind"], "pause");
        let wait = trace["waits"]
            .as_array()
            .unwrap()
            .iter()
            .find(|wait| wait["cause"] == "retry-after")
            .unwrap();
        assert_eq!(
            (&wait["before_attempt"], &wait["caused_by"]),
            (&json!(2), &trace["id"])
        );
        assert!(wait["seconds"].as_f64().unwrap() > 0.3 && !trace.to_string().contains("hunter2"));
        assert_eq!(daemon.logged("host paused")[0]["request"], trace["id"]);
    });
}

#[test]
fn a_pause_points_to_its_cause_while_requests_still_wait_even_if_that_was_robots_txt() {
    let site = Site::replying(&[&reply(429, "Retry-After: 600\r\n")]);
    let daemon = Daemon::start(&format!("{UNPACED}min_pause = 600"));
    let _held = daemon.begin_get(&site.url("/page"), "");
    eventually(|| daemon.api("hosts")[0]["stopped_by"].is_string());
    let cause = daemon.api(&format!(
        "requests/{}",
        daemon.host("127.0.0.1")["stopped_by"].as_str().unwrap()
    ));
    assert_eq!(
        (&cause["url"], &cause["own"]),
        (&json!(site.url("/robots.txt")), &json!(true))
    );
    assert_eq!(cause["attempts"][0]["headers"]["retry-after"], "600");
    let open = daemon.api("requests?host=127.0.0.1&only=open");
    let page = open
        .as_array()
        .unwrap()
        .iter()
        .find(|request| request["own"] == false)
        .unwrap();
    assert_eq!(
        (&page["state"], &page["waits"][0]["ongoing"]),
        (&json!("waiting"), &json!(true))
    );
}

#[test]
fn a_cut_and_a_block_point_to_their_responses() {
    let site = Site::replying(&[
        OK,
        &reply(429, ""),
        OK,
        &reply(403, "cf-mitigated: challenge\r\n"),
    ]);
    let daemon = Daemon::start("[defaults]\nstart_rate = 10\nrobots = 'ignore'\nmax_wait = 20");
    let responses = ["/1", "/2", "/3", "/4", "/5", "/6"].map(|path| daemon.get(&site.url(path)));
    let host = daemon.host("127.0.0.1");
    assert_eq!(
        host["cut_by"],
        responses[1].header("politeproxy-request-id").unwrap()
    );
    let block = daemon.api(&format!(
        "requests/{}",
        host["stopped_by"].as_str().unwrap()
    ));
    assert_eq!(
        (
            &block["reason"],
            &block["attempts"][0]["effects"][0]["kind"]
        ),
        (&json!("blocked"), &json!("block"))
    );
    assert_eq!(
        each(&daemon.api("requests?only=effects"), "id"),
        json!([
            block["id"],
            responses[2].header("politeproxy-request-id"),
            host["cut_by"]
        ])
    );
}

#[test]
fn a_trace_names_each_exit_that_was_tried_and_never_its_password() {
    let site = Site::replying(&[OK]);
    let exit = Site::replying(&[OK]);
    let (_socket, dead) = closed_port();
    let exits = format!(
        "['http://me:hunter2@{dead}', 'http://me:hunter2@{}']",
        exit.address
    );
    let daemon = Daemon::start(&format!(
        "{FAST}pool = 'p'\n[[pools]]\nname = 'p'\nproxies = {exits}"
    ));
    let mut failed_over = None;
    eventually(|| {
        failed_over = Some(daemon.trace(&daemon.get(&site.url("/"))))
            .filter(|trace| trace["attempts"][1].is_object());
        failed_over.is_some()
    });
    let attempts = &failed_over.unwrap()["attempts"];
    assert_eq!(
        each(attempts, "exit"),
        json!([format!("http://{dead}"), format!("http://{}", exit.address)])
    );
    assert_eq!(each(attempts, "status"), json!([null, 200]));
    assert!(attempts[0]["error"].is_string() && !attempts.to_string().contains("hunter2"));
}

#[test]
fn routes_that_name_urls_are_guarded_as_a_change_is() {
    let daemon = Daemon::start("[access]\nadmin_token = 't'");
    let status = |route: &str, fields: &str| {
        Wire::connect(daemon.admin)
            .ask(format!(
                "GET /api/{route} HTTP/1.1\r\nHost: localhost\r\n{fields}\r\n"
            ))
            .status()
    };
    for (route, allowed) in [
        ("requests", 200),
        ("requests/1", 404),
        ("requests?only=x", 400),
        ("tail", 200),
        ("lost", 200),
    ] {
        let fields = [
            "",
            "Authorization: Bearer t\r\nSec-Fetch-Site: cross-site\r\n",
            "Authorization: Bearer t\r\n",
        ];
        assert_eq!(
            fields.map(|fields| status(route, fields)),
            [401, 403, allowed],
            "{route}"
        );
    }
    assert_eq!(status("lost/counts", ""), 200);
}

#[test]
fn the_log_has_the_query_and_the_limit_headers_and_no_secret() {
    let site = Site::replying(&[&page("X-RateLimit-Remaining: 41\r\n", "ok")]);
    let daemon = Daemon::start(&format!("{FAST}[log]\naccess = true\nlevel = 'debug'"));
    daemon.get(&site.url("/items?page=7&token=hunter2"));
    eventually(|| !daemon.logged("access").is_empty());
    assert!(
        daemon.logged("access")[0]["query"]
            .as_str()
            .unwrap()
            .starts_with("page=7&token=REDACTED-")
    );
    assert_eq!(
        daemon.logged("attempt answered")[0]["headers"],
        r#"{"x-ratelimit-remaining": "41"}"#
    );
    assert!(!daemon.log().contains("hunter2"));
}

#[test]
fn tail_shows_a_refusal_while_its_request_still_waits_and_keeps_to_its_host() {
    let site = Site::replying(&[
        OK,
        &reply(429, "Retry-After: 600\r\nX-Limit-Note: a\u{9b}31m\r\n"),
    ]);
    let other = Site::replying_on("127.0.0.2", None, &[OK]);
    let daemon = Daemon::start(FAST);
    daemon.get(&other.url("/other"));
    daemon.get(&site.url("/earlier"));
    let follow = |words: &[&str]| {
        let mut child = daemon
            .command(words)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .map(Result::unwrap);
        (
            scopeguard::guard(child, |mut child| _ = (child.kill(), child.wait())),
            lines,
        )
    };
    let (_tail, mut lines) = follow(&["tail", "--host", "127.0.0.1"]);
    assert!(lines.next().unwrap().contains("/earlier  200 in"));
    let _held = daemon.begin_get(&site.url("/held"), "");
    let text = lines
        .take_while(|line| !line.contains("=> paused 127.0.0.1 for 60"))
        .collect::<Vec<_>>()
        .join("\n");
    for part in [
        "/held",
        "attempt 1: 429 throttled",
        "retry-after: 600",
        "x-limit-note: a%C2%9B31m",
    ] {
        assert!(text.contains(part), "{text}");
    }
    let (_tail, mut lines) = follow(&["tail", "--json"]);
    assert_eq!(
        serde_json::from_str::<Value>(&lines.next().unwrap()).unwrap()["url"],
        other.url("/other")
    );
}

#[test]
fn a_long_method_counts_against_the_bound_on_recent_requests() {
    let site = Site::replying(&[OK]);
    let daemon = Daemon::start(FAST);
    let method = "M".repeat(50_000);
    for number in 0..80 {
        daemon.send(&method, &site.url(&format!("/{number}")), b"");
    }
    let kept = daemon.api("requests?limit=100").to_string();
    assert!((10..40).contains(&kept.matches(&method).count()));
}
