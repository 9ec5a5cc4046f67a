use serde_json::json;

use crate::support::*;

const HASTY: &str = "Politeproxy-Max-Wait: 3\r\nPoliteproxy-Fail-Fast: true\r\n";

#[test]
fn the_wait_for_a_url_is_told_without_sending_anything() {
    let site = Site::replying(&[OK, &reply(429, "Retry-After: 600\r\n")]);
    let daemon = Daemon::start(&format!(
        "{FAST}[[hosts]]\nmatch = '*'\npath = '/search'\nmax_rate = '1/min'"
    ));
    let wait = |path: &str| daemon.api(&format!("wait?url={}", site.url(path)));
    assert_eq!(
        wait("/search"),
        json!({"wait_seconds": 0.0, "constraint": "none", "budget": null})
    );
    assert_eq!(
        (
            daemon.api("hosts"),
            daemon.admin_get("/api/wait?url=ftp://a").status()
        ),
        (json!([]), 400)
    );
    daemon.get(&site.url("/search"));
    assert!(
        wait("/search")["wait_seconds"].as_f64().unwrap() > 30.0
            && wait("/search")["constraint"] == "ceiling"
    );
    assert!(wait("/page")["wait_seconds"].as_f64().unwrap() < 0.1);
    daemon.get_with(&site.url("/page"), HASTY);
    assert!(
        wait("/page")["wait_seconds"].as_f64().unwrap() > 500.0
            && wait("/page")["constraint"] == "retry-after"
    );
    assert_eq!(site.paths(), ["/search", "/page"]);
}

#[test]
fn a_request_that_ran_out_of_time_is_told_how_much_of_its_wait_is_the_whole_hosts() {
    let site = Site::replying(&[OK, &reply(500, ""), &reply(429, "Retry-After: 600\r\n")]);
    let rules = "[[hosts]]\nmatch = '*'\npath = '/search'\nmax_rate = '1/min'\n[[hosts]]\nmatch = '*'\npath = '/once'\nmax_attempts = 1";
    let daemon = Daemon::start(&format!("{FAST}{rules}"));
    let [_, narrow, spent, throttled, paused] = ["/search", "/search", "/once", "/a", "/b"]
        .map(|path| daemon.get_with(&site.url(path), HASTY));
    assert!(narrow.number("retry-after") > 30 && narrow.number("politeproxy-host-wait") <= 1);
    assert_eq!(
        (spent.status(), spent.header("politeproxy-host-wait")),
        (500, None)
    );
    assert_eq!(
        (
            throttled.outcome(),
            throttled.number("politeproxy-throttles")
        ),
        ((429, ""), 1)
    );
    for response in [throttled, paused] {
        assert!(
            response.number("politeproxy-host-wait") > 500
                && response.number("politeproxy-max-attempts") == 6
        );
        assert!(response.number("politeproxy-waited-ms") < 3000);
    }
}
