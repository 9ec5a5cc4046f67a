//! The cache may change when a page is fetched, but never which page a scraper gets.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use tempfile::TempDir;

use crate::support::*;

const NO_STORE: &str = "Cache-Control: private, no-store\r\n";
const FRESH: &str = "Cache-Control: max-age=600\r\n";

fn settings(cache: &str) -> String {
    format!("{UNPACED}robots = 'ignore'\ncache = '{cache}'\n")
}

/// Runs of shell scripts, which share a state directory. In a script, `get PATH` is curl, aimed at
/// the site.
struct Reruns<'a> {
    site: &'a Site,
    folder: TempDir,
    settings: String,
}

impl<'a> Reruns<'a> {
    fn of(site: &'a Site) -> Self {
        Self {
            site,
            folder: TempDir::new().unwrap(),
            settings: settings("6h"),
        }
    }

    /// What the script prints, and how many GETs it cost the site.
    fn run(&self, script: &str) -> (String, usize) {
        self.run_with(&[], script)
    }

    fn run_with(&self, flags: &[&str], script: &str) -> (String, usize) {
        let before = gets(self.site);
        let base = self.site.url("");
        let script = format!(
            "rm -f jar; get() {{ to=$1; shift; curl -sL -b jar -c jar \"$@\" {base}$to; }}; {script}"
        );
        let mut run = command(self.folder.path(), &self.settings);
        let output = run
            .arg("run")
            .args(flags)
            .args(["--", "sh", "-c", &script])
            .stdin(Stdio::null())
            .output();
        (
            String::from_utf8(output.unwrap().stdout).unwrap(),
            gets(self.site) - before,
        )
    }
}

fn gets(site: &Site) -> usize {
    site.seen()
        .iter()
        .filter(|request| request.body.is_empty())
        .count()
}

/// A request with a body sets the search, and each other page has `fields` and shows it. Only
/// `/start` gives a cookie.
fn search_site(fields: &'static str) -> Site {
    let search = Mutex::new("none ".to_owned());
    let visitors = AtomicUsize::new(0);
    Site::scripted(move |request, wire| {
        if !request.body.is_empty() {
            *search.lock().unwrap() = format!("{} ", request.text());
            return wire.send(page("", ""));
        }
        if request.target() == "/start" {
            return wire.send(page(
                &format!("Set-Cookie: sid={}\r\n", visitors.fetch_add(1, SeqCst)),
                "hello ",
            ));
        }
        wire.send(page(fields, &search.lock().unwrap()))
    })
}

fn write(daemon: &Daemon, method: &str, site: &Site, fields: &str, body: &str) {
    let url = site.url("/search");
    let length = body.len();
    let request = format!(
        "{method} {url} HTTP/1.1\r\nHost: site\r\n{fields}Content-Length: {length}\r\n\r\n{body}"
    );
    assert_eq!(daemon.wire().ask(request).status(), 200);
}

#[test]
fn a_header_that_can_change_the_answer_counts_though_the_site_forgets_vary() {
    let names = [
        "Accept",
        "Accept-Charset",
        "Accept-Language",
        "DNT",
        "Referer",
        "Sec-CH-UA-Mobile",
        "Sec-Fetch-Dest",
        "User-Agent",
    ];
    let dated = "Last-Modified: Mon, 01 Jan 2024 00:00:00 GMT\r\n";
    let stale = "Cache-Control: max-age=0, stale-while-revalidate=600\r\n";
    for (cache, fields) in [
        ("standard", FRESH),
        ("standard", dated),
        ("standard", stale),
        ("6h", ""),
    ] {
        let site = Site::scripted(
            move |request, wire| match request.header("if-modified-since") {
                Some(_) => wire.send("HTTP/1.1 304 Not Modified\r\n\r\n"),
                None => wire.send(page(
                    fields,
                    request
                        .header(&request.target()[1..].to_lowercase())
                        .unwrap_or("none"),
                )),
            },
        );
        let daemon = Daemon::start(&settings(cache));
        for name in names {
            let url = site.url(&format!("/{name}"));
            assert_eq!(daemon.get(&url).text(), "none");
            for value in ["a", "b", "a"] {
                assert_eq!(
                    daemon
                        .get_with(&url, &format!("{name}: {value}\r\n"))
                        .text(),
                    value,
                    "{name} {fields}"
                );
            }
        }
    }
}

#[test]
fn a_header_that_is_listed_does_not_count() {
    let site = Site::replying(&[&page(FRESH, "first"), OK]);
    let daemon = Daemon::start(&format!(
        "{}cache_ignore_headers = ['User-Agent', 'Referer']",
        settings("standard")
    ));
    for fields in ["User-Agent: a\r\n", "User-Agent: b\r\nReferer: c\r\n"] {
        assert_eq!(daemon.get_with(&site.url("/"), fields).text(), "first");
    }
}

#[test]
fn offline_another_referer_will_do_and_another_language_will_not() {
    let site = Site::replying(&[OK]);
    let runs = Reruns::of(&site);
    runs.run("get / -e a");
    assert_eq!(runs.run_with(&["--offline"], "get / -e b").0, "ok");
    assert_eq!(
        runs.run_with(
            &["--offline"],
            "get / -H 'Accept-Language: de' -o body -w '%{http_code}'"
        )
        .0,
        "504"
    );
}

#[test]
fn a_poll_ends_and_so_does_its_rerun() {
    for fields in [
        NO_STORE,
        "Cache-Control: no-cache\r\n",
        "Cache-Control: max-age=0\r\n",
        "",
    ] {
        let pending = page(fields, "pending");
        let site = Site::replying(&[
            &pending,
            &reply(202, fields),
            &pending,
            &page(fields, "done"),
        ]);
        let runs = Reruns::of(&site);
        let poll = "for try in 1 2 3 4 5; do [ $(get /job) = done ] && echo $try && break; done";
        assert_eq!(runs.run(poll), ("4\n".into(), 4), "{fields}");
        assert_eq!(runs.run(poll), ("1\n".into(), 0), "{fields}");
    }
}

#[test]
fn a_rerun_of_a_poll_that_was_cut_short_goes_on_at_the_site() {
    let site = Site::replying(&[&page(NO_STORE, "pending "), &page(NO_STORE, "done")]);
    let runs = Reruns::of(&site);
    runs.run("get /job");
    assert_eq!(runs.run("get /job; get /job"), ("pending done".into(), 1));
}

#[test]
fn a_rerun_of_private_pages_in_a_session_is_free() {
    let site = search_site(NO_STORE);
    let runs = Reruns::of(&site);
    for cost in [3, 0] {
        assert_eq!(
            runs.run("get /start; get /1; get /2"),
            ("hello none none ".into(), cost)
        );
    }
}

#[test]
fn each_search_gets_its_own_results_in_every_run() {
    let searches = "for animal in cats dogs; do get /search -d $animal; get /results; done";
    for (fields, start, cost_of_rerun) in [
        (NO_STORE, "", 2),
        ("", "", 0),
        ("", "get /start -o body;", 0),
    ] {
        let site = search_site(fields);
        let runs = Reruns::of(&site);
        let script = format!("{start} {searches}");
        assert_eq!(runs.run(&script).0, "cats dogs ");
        assert_eq!(
            runs.run(&script),
            ("cats dogs ".into(), cost_of_rerun),
            "{fields} {start}"
        );
    }
}

#[test]
fn a_session_that_makes_another_search_in_a_later_run_gets_its_results() {
    let site = search_site("");
    let runs = Reruns::of(&site);
    for animal in ["cats", "dogs"] {
        let (printed, _) = runs.run(&format!(
            "get /start; get /search -d {animal}; get /results"
        ));
        assert_eq!(printed, format!("hello {animal} "));
    }
}

#[test]
fn any_write_ends_its_sessions_private_pages_and_a_restart_does_not_bring_them_back() {
    for (method, reader, writer, expected) in [
        (
            "POST",
            "Cookie: sid=1\r\n",
            "Cookie: theme=dark; sid=1\r\n",
            "dogs ",
        ),
        (
            "PUT",
            "Authorization: a\r\n",
            "Authorization: a\r\nContent-Type: text/plain\r\n",
            "dogs ",
        ),
        ("PATCH", "", "Cookie: sid=1\r\n", "dogs "),
        ("DELETE", "Cookie: sid=1\r\n", "", "dogs "),
        ("POST", "Cookie: sid=1\r\n", "Cookie: sid=2\r\n", "none "),
    ] {
        let site = search_site(NO_STORE);
        let folder = Arc::new(TempDir::new().unwrap());
        let start = |settings: &str| Daemon::start_in(folder.clone(), settings, &[]);
        let results = |daemon: Daemon| daemon.get_with(&site.url("/results"), reader).text();
        assert_eq!(results(start(&settings("6h"))), "none ");
        write(&start(&settings("6h")), method, &site, writer, "dogs");
        assert_eq!(
            results(start("offline = true\n[defaults]\nrobots = 'ignore'")),
            "none "
        );
        assert_eq!(
            results(start(&settings("6h"))),
            expected,
            "{method} {reader} {writer}"
        );
    }
}

#[test]
fn in_standard_mode_a_write_ends_its_sessions_pages_unless_they_are_public() {
    for (fields, expected) in [
        (FRESH, "dogs "),
        ("Cache-Control: public, max-age=600\r\n", "none "),
    ] {
        let site = search_site(fields);
        let daemon = Daemon::start(&settings("standard"));
        let cookie = "Cookie: sid=1\r\n";
        daemon.get_with(&site.url("/results"), cookie);
        write(&daemon, "POST", &site, cookie, "dogs");
        assert_eq!(
            daemon.get_with(&site.url("/results"), cookie).text(),
            expected
        );
    }
}

#[test]
fn a_rerun_does_not_go_on_in_a_session_that_it_has_changed() {
    let site = search_site(NO_STORE);
    let runs = Reruns::of(&site);
    for cookie in ["sid=0", "sid=1"] {
        runs.run("get /start; get /add -d book; get /cart");
        assert_eq!(site.seen().last().unwrap().header("cookie"), Some(cookie));
    }
}

#[test]
fn with_cookies_ignored_a_rerun_that_logs_in_is_free() {
    let site = search_site(NO_STORE);
    let mut runs = Reruns::of(&site);
    runs.settings += "cache_ignore_headers = ['Cookie']";
    for cost in [3, 0] {
        assert_eq!(
            runs.run("get /start; get /login -d me; get /1; get /2"),
            ("hello me me ".into(), cost)
        );
    }
}

#[test]
fn a_blank_page_is_kept_for_offline_use_alone() {
    let site = Site::replying(&[&page("", "\n"), OK]);
    let runs = Reruns::of(&site);
    runs.run("get /");
    assert_eq!(runs.run_with(&["--offline"], "get /").0, "\n");
    assert_eq!(runs.run("get /"), ("ok".into(), 1));
}

#[test]
fn a_temporary_redirect_is_replayed_only_if_it_led_to_a_page() {
    for (target, expected) in [
        ("/fine", "fine"),
        ("/broken", "ok"),
        ("/gone", "ok"),
        ("/hop", "ok"),
        ("/login", "ok"),
    ] {
        let has_redirected = AtomicBool::new(false);
        let site = Site::scripted(move |request, wire| {
            wire.send(match request.target() {
                "/" if has_redirected.swap(true, SeqCst) => OK.into(),
                "/" => reply(302, &format!("Location: {target}\r\n")),
                "/hop" => reply(301, "Location: /gone\r\n"),
                "/broken" => reply(501, ""),
                "/gone" => reply(410, ""),
                _ => page("", "fine"),
            })
        });
        let runs = Reruns::of(&site);
        runs.run("get /");
        assert_eq!(runs.run("get /").0, expected, "{target}");
    }
}
