//! A pause that one daemon meets holds for the others of its state directory, whatever their rules.

use crate::support::*;

const BRIEFLY: &str = "Politeproxy-Max-Wait: 0.5\r\n";

fn with_rule(keys: &str) -> String {
    format!("{FAST}max_attempts = 1\n[[hosts]]\nmatch = '*'\nmax_rate = 100\n{keys}")
}

#[test]
fn a_pause_holds_now_and_later_whichever_budget_the_rules_name() {
    for (meets, other) in [
        ("budget = 'rule'", ""),
        ("", "budget = 'rule'"),
        ("budget = 'rule'", "budget = 'domain'"),
        ("path = ['/x', '/a,b']", ""),
        ("path = '/a'", "budget = 'rule'"),
        ("path = '/a'", "path = '/a,'"),
    ] {
        let site = Site::replying(&[OK, &reply(429, "Retry-After: 600\r\n"), OK]);
        let first = Daemon::start(&with_rule(meets));
        let second = Daemon::start_in(first.folder.clone(), &with_rule(other), &[]);
        assert_eq!(second.get(&site.url("/")).status(), 200);
        assert_eq!(first.get(&site.url("/a,b")).status(), 429);
        let wait = format!("wait?url={}", site.url("/a,b"));
        eventually(|| second.api(&wait)["wait_seconds"].as_f64() > Some(100.0));
        let saved = first.state_file("hosts.json");
        let is_for_the_host = |text: String| text.contains("\"127.0.0.1");
        eventually(|| std::fs::read_to_string(&saved).is_ok_and(is_for_the_host));
        let later = Daemon::start_in(first.folder.clone(), &with_rule(other), &[]);
        for daemon in [&second, &later] {
            let response = daemon.get_with(&site.url("/a,b"), BRIEFLY);
            assert_eq!(response.outcome(), (429, "paused"), "{meets}; {other}");
        }
        if meets.contains("path") {
            assert_eq!(later.get(&site.url("/b")).status(), 200);
        }
    }
}
