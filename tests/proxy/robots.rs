use std::io::Read;

use crate::support::*;

const RULES: &str =
    "User-agent: *\nDisallow: /private\n\nUser-agent: SlowBot\nCrawl-delay: 0.5\nDisallow: /img";

fn with_rules(request: &Message, _: usize) -> String {
    if request.target() != "/robots.txt" {
        return OK.into();
    }
    pause(0.2);
    page("Set-Cookie: a=b\r\n", RULES)
}

#[test]
fn it_is_fetched_once_with_the_agent_and_no_credentials_and_obeyed() {
    over_both_schemes("", with_rules, |daemon, site| {
        let fields = "User-Agent: TideBot/1\r\nCookie: a=b\r\nAuthorization: Basic dTpw\r\n";
        let mut waiting: Vec<Wire> = (0..10)
            .map(|n| daemon.begin_get(&site.url(&format!("/{n}")), fields))
            .collect();
        for wire in waiting.iter_mut() {
            assert_eq!(wire.message().unwrap().status(), 200);
        }
        let refusal = daemon.get(&site.url("/private/a"));
        assert_eq!(refusal.outcome(), (403, "robots"));
        assert!(
            ["line 2", "Disallow: /private", "robots = "]
                .iter()
                .all(|part| refusal.text().contains(part))
        );
        let own = daemon.get(&site.url("/robots.txt"));
        assert_eq!(
            (own.text().as_str(), own.header("set-cookie")),
            (RULES, None)
        );
        let first = &site.seen()[0];
        assert_eq!(
            (
                first.target(),
                first.header("user-agent"),
                site.seen().len()
            ),
            ("/robots.txt", Some("TideBot/1"), 11)
        );
        assert_eq!(
            (first.header("cookie"), first.header("authorization")),
            (None, None)
        );
    });
}

#[test]
fn crawl_delay_spaces_pages_and_exempt_subresources_skip_it_all() {
    over_both_schemes(
        "robots_agent = 'slowbot'\nsubresources = 'exempt'",
        with_rules,
        |daemon, site| {
            let began = std::time::Instant::now();
            for n in 0..3 {
                assert_eq!(
                    daemon.get(&site.url(&format!("/private/{n}"))).status(),
                    200
                );
            }
            assert!(site.seen()[3].at - began >= std::time::Duration::from_millis(1200));
            assert_eq!(daemon.host("127.0.0.1")["rate_limit"], 2.0);
            let get = |kind| {
                daemon
                    .get_with(&site.url("/img/a"), &format!("Sec-Fetch-Dest: {kind}\r\n"))
                    .status()
            };
            assert_eq!(
                (get("image"), get("document"), get("empty")),
                (200, 403, 403)
            );
        },
    );
    over_both_schemes("robots = 'delay-only'", with_rules, |daemon, site| {
        assert_eq!(daemon.get(&site.url("/private")).status(), 200)
    });
}

#[test]
fn by_default_subresources_keep_the_rules_and_skip_the_delay() {
    let rules = page("", "User-agent: *\nDisallow: /private\nCrawl-delay: 600");
    let site = Site::replying(&[&rules, OK]);
    let daemon = Daemon::start("[defaults]\nstart_rate = 10\nmax_wait = 5\nfail_fast = true");
    let get = |path, kind| {
        let fields = format!("Sec-Fetch-Dest: {kind}\r\n");
        daemon.get_with(&site.url(path), &fields).status()
    };
    assert_eq!(get("/", "document"), 200);
    assert_eq!((get("/a", "image"), get("/b", "script")), (200, 200));
    assert_eq!(
        (get("/private", "image"), get("/c", "document")),
        (403, 429)
    );
}

#[test]
fn a_4xx_allows_all_and_a_5xx_means_not_yet() {
    over_both_schemes(
        "",
        |_, turn| if turn == 0 { reply(403, "") } else { OK.into() },
        |daemon, site| assert_eq!(daemon.get(&site.url("/")).status(), 200),
    );
    let ailing = |_: &Message, turn| match turn {
        0 => reply(500, ""),
        1 => reply(429, "Retry-After: 1\r\n"),
        _ => page("", RULES),
    };
    over_both_schemes("", ailing, |daemon, site| {
        let hasty = daemon.get_with(&site.url("/a"), "Politeproxy-Max-Wait: 0\r\n");
        assert!(hasty.outcome() == (503, "robots-unreachable") && hasty.number("retry-after") >= 1);
        assert_eq!(daemon.get(&site.url("/b")).status(), 200);
        assert_eq!(
            site.paths(),
            ["/robots.txt", "/robots.txt", "/robots.txt", "/b"]
        );
    });
}

const KEY: &str = "Authorization: Bearer a\r\n";
const HASTY: &str = "Politeproxy-Max-Wait: 2\r\nPoliteproxy-Fail-Fast: true\r\n";

fn site_whose_file_is(robots_txt: String) -> Site {
    Site::scripted(move |request, wire| match request.target() {
        "/robots.txt" => wire.send(&robots_txt),
        _ => wire.send(OK),
    })
}

#[test]
fn an_api_credential_is_exempt_and_a_crawlers_login_or_link_is_not() {
    let rules = "User-agent: *\nCrawl-delay: 600\nDisallow: /\n";
    let site = site_whose_file_is(page("", rules));
    let daemon = Daemon::start(UNPACED);
    let basic = "Authorization: Basic dTpw\r\n";
    for (path, fields, status) in [
        ("/a", "", 403),
        ("/b", KEY, 200),
        ("/c", "X-API-Key: a\r\n", 200),
        ("/d?api_key=a", "", 200),
        ("/v1/e", basic, 200),
        ("/f", basic, 403),
        ("/unsubscribe?token=a", "", 403),
        ("/v1/g", "Cookie: token=a\r\n", 403),
    ] {
        let response = daemon.get_with(&site.url(path), &format!("{fields}{HASTY}"));
        assert_eq!(response.status(), status, "{path}");
    }
}

#[test]
fn a_rule_that_sets_robots_binds_a_credential_too_and_check_says_which_it_is() {
    let site = site_whose_file_is(page("", RULES));
    let url = site.url("/private?api_key=a");
    for (settings, status, source) in [
        ("robots = 'obey'", 200, "API credential"),
        ("[[hosts]]\nmatch = '*'\nrobots = 'obey'", 403, "match = *"),
    ] {
        let daemon = Daemon::start(&format!("{UNPACED}{settings}"));
        assert_eq!(daemon.get(&url).status(), status, "{settings}");
        let mut check = daemon.command(&["--config", "settings.toml", "check", &url]);
        let shown = String::from_utf8(check.output().unwrap().stdout).unwrap();
        let line = shown.lines().find(|line| line.starts_with("robots = "));
        assert!(line.unwrap().contains(source), "{shown}");
    }
}

#[test]
fn a_no_to_the_purpose_counts_for_a_credential() {
    let rules = "User-agent: *\nContent-Signal: ai-train=no\nDisallow: /\n";
    let site = site_whose_file_is(page("", rules));
    for (purpose, outcome) in [("ai-train", (403, "purpose")), ("search", (200, ""))] {
        let daemon = Daemon::start(&format!("{UNPACED}purpose = '{purpose}'"));
        assert_eq!(daemon.get_with(&site.url("/a"), KEY).outcome(), outcome);
    }
}

#[test]
fn a_throttled_file_holds_no_request_that_has_a_credential() {
    for settings in ["", "purpose = 'search'"] {
        let site = site_whose_file_is(reply(429, "Retry-After: 600\r\n"));
        let daemon = Daemon::start(&format!("{UNPACED}{settings}"));
        let keyless = daemon.get_with(&site.url("/a"), HASTY);
        assert_eq!(keyless.outcome(), (503, "robots-unreachable"));
        let keyed = daemon.get_with(&site.url("/b"), &format!("{KEY}{HASTY}"));
        assert_eq!(keyed.status(), 200, "{settings}");
        assert_eq!(site.paths(), ["/robots.txt", "/b"]);
    }
}

#[test]
fn a_file_that_is_always_throttled_is_no_file_and_teaches_no_limit() {
    let site = site_whose_file_is(reply(429, ""));
    let daemon = Daemon::start("[defaults]\nstart_rate = 50\nmax_rate = 50");
    assert_eq!(daemon.get(&site.url("/a")).status(), 200);
    let own = daemon.get(&site.url("/robots.txt"));
    assert_eq!((own.outcome(), own.text().as_str()), ((429, ""), "site"));
    assert_eq!(daemon.get_with(&site.url("/b"), HASTY).status(), 200);
    assert_eq!(
        site.paths(),
        ["/robots.txt", "/robots.txt", "/robots.txt", "/a", "/b"]
    );
    let seen = site.seen();
    assert!(seen[2].seconds_after(&seen[0]) >= 3.0);
    assert_eq!(daemon.host("127.0.0.1")["rate_limit"], 50.0);
}

#[test]
fn a_long_wait_for_the_file_holds_pages_for_a_part_of_max_wait_unless_it_comes_with_a_5xx() {
    let daemon = Daemon::start(&format!("{UNPACED}max_wait = 5"));
    let failing = site_whose_file_is(reply(503, "Retry-After: 3600\r\n"));
    let mut held = daemon.begin_get(&failing.url("/a"), "");
    let throttling = site_whose_file_is(reply(429, "Retry-After: 3600\r\n"));
    let response = daemon.get_with(&throttling.url("/a"), "Politeproxy-Max-Wait: 20\r\n");
    assert_eq!(response.status(), 200);
    assert_eq!(throttling.paths(), ["/robots.txt", "/a"]);
    let seen = throttling.seen();
    assert!(seen[1].seconds_after(&seen[0]) >= 3.75);

    let refusal = held.message().unwrap();
    assert_eq!(refusal.outcome(), (503, "robots-unreachable"));
    assert!(refusal.number("retry-after") > 3000);
    assert_eq!(failing.paths(), ["/robots.txt"]);
}

#[test]
fn a_file_that_comes_after_a_named_wait_is_obeyed() {
    let site = Site::replying(&[&reply(429, "Retry-After: 2\r\n"), &page("", RULES)]);
    let daemon = Daemon::start(UNPACED);
    assert_eq!(daemon.get(&site.url("/private")).outcome(), (403, "robots"));
    let seen = site.seen();
    assert!(seen[1].seconds_after(&seen[0]) >= 2.0);
}

#[test]
fn a_cause_that_would_stop_the_page_too_is_told_instead() {
    let (_held, dead) = closed_port();
    let daemon = Daemon::start(UNPACED);
    let untrusted = Site::replying_on("127.0.0.1", SiteCa::new().certify("127.0.0.1"), &[OK]);
    for (url, reason) in [
        (format!("http://{dead}/"), "connect"),
        ("http://a.invalid/".into(), "dns"),
        (untrusted.url("/"), "tls"),
    ] {
        assert_eq!(daemon.get(&url).outcome(), (502, reason));
    }
}

#[test]
fn five_redirects_are_followed_under_the_destination_rules() {
    let daemon = Daemon::start(UNPACED);
    let redirecting = |hops: usize, last: String| {
        let moves = (1..hops)
            .map(|hop| format!("/{hop}"))
            .chain([last])
            .map(|to| reply(302, &format!("Location: {to}\r\n")));
        let responses: Vec<String> = moves.chain([OK.into()]).collect();
        Site::replying(&responses.iter().map(String::as_str).collect::<Vec<_>>())
    };
    let home = Site::replying_on("127.0.0.2", None, &[&page("", RULES)]);
    let outcome = |site: Site| daemon.get(&site.url("/private")).status();
    assert_eq!(
        (
            outcome(redirecting(5, home.url("/r"))),
            outcome(redirecting(6, home.url("/r")))
        ),
        (403, 200)
    );
    assert_eq!(
        outcome(redirecting(1, format!("http://{}/healthz", daemon.admin))),
        503
    );
}

#[test]
fn a_compressed_file_is_read_to_half_a_mebibyte() {
    let text = format!(
        "User-agent: *\n{}Disallow: /late\n{}",
        "Allow: /x\n".repeat(51_000),
        "# more\n".repeat(50_000)
    );
    let mut body = Vec::new();
    flate2::read::GzEncoder::new(text.as_bytes(), flate2::Compression::fast())
        .read_to_end(&mut body)
        .unwrap();
    let head = format!(
        "HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    let site = Site::scripted(move |_, wire| wire.send([head.as_bytes(), &body].concat()));
    assert_eq!(
        Daemon::start(UNPACED).get(&site.url("/late")).outcome(),
        (403, "robots")
    );
}

#[test]
fn a_pooled_hosts_file_goes_through_its_pool_wherever_it_redirects() {
    let elsewhere = Site::replying(&[OK]);
    let exit = Site::replying(&[
        &reply(301, &format!("Location: {}\r\n", elsewhere.url("/r"))),
        OK,
    ]);
    let settings = format!(
        "{UNPACED}[[hosts]]\nmatch = 'site.invalid'\npool = 'p'\n[[pools]]\nname = 'p'\nproxies = ['{}']",
        exit.address
    );
    assert_eq!(
        Daemon::start(&settings)
            .get("http://site.invalid/")
            .status(),
        200
    );
    assert_eq!(
        (
            exit.paths()[0].as_str(),
            exit.seen().len(),
            elsewhere.connections()
        ),
        ("http://site.invalid/robots.txt", 3, 0)
    );
}
