//! Pages that are kept on disk: across runs, offline, and when the disk fails.

use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tempfile::TempDir;

use crate::support::*;

fn kept(more: &str) -> String {
    format!("{UNPACED}robots = 'ignore'\ncache = '6h'\n{more}")
}

/// Kills the daemon, and starts another on its state directory.
fn restart(daemon: Daemon, settings: &str) -> Daemon {
    let folder = daemon.folder.clone();
    drop(daemon);
    Daemon::start_in(folder, settings, &[])
}

fn large_body() -> String {
    (0..150_000)
        .map(|number| format!("{number:07}\n"))
        .collect()
}

/// `/login` starts a session, and other pages name the session that asked for them.
fn shop() -> Site {
    let sessions = AtomicUsize::new(0);
    Site::scripted(move |request, wire| {
        wire.send(match request.target() {
            "/login" => {
                reply(302, &format!("Location: /\r\nSet-Cookie: sid=secret-{}\r\n", sessions.fetch_add(1, SeqCst)))
            }
            "/large" => page("ETag: \"a\"\r\n", &large_body()),
            "/chunked" => {
                format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n124f80\r\n{}\r\n0\r\n\r\n", large_body())
            }
            "/missing" => reply(404, ""),
            _ => page("", request.header("cookie").map_or("nobody", |cookie| &cookie[cookie.len() - 1..])),
        })
    })
}

/// Logs in with `fields`, and gives the session that the next page names.
fn visit(daemon: &Daemon, site: &Site, fields: &str) -> String {
    let cookie = daemon
        .get_with(&site.url("/login"), fields)
        .header("set-cookie")
        .unwrap()
        .to_owned();
    daemon
        .get_with(&site.url("/me"), &format!("{fields}Cookie: {cookie}\r\n"))
        .text()
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| {
            if path.is_dir() {
                files_in(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

fn warnings(daemon: &Daemon) -> usize {
    daemon.log().matches("the cache in").count()
}

#[test]
fn pages_of_any_size_survive_a_kill_and_serve_ranges() {
    let site = shop();
    let mut daemon = Daemon::start(&kept(""));
    for settings in [kept(""), kept("").replace("6h", "2h"), String::new()] {
        let bodies = ["/", "/large", "/chunked"].map(|path| daemon.get(&site.url(path)).text());
        assert!(bodies == ["nobody".into(), large_body(), large_body()] && site.seen().len() == 3);
        for (path, fields, status, body) in [
            (
                "/large",
                "Range: bytes=800000-800006\r\nIf-Range: \"a\"\r\n",
                206,
                "0100000",
            ),
            ("/", "Range: bytes=-4\r\n", 206, "body"),
            ("/", "Range: bytes=-4\r\nIf-Range: \"b\"\r\n", 200, "nobody"),
            ("/", "Range: bytes=6-\r\n", 416, ""),
        ] {
            let response = daemon.get_with(&site.url(path), fields);
            assert_eq!(
                (response.status(), response.text().as_str()),
                (status, body),
                "{fields}"
            );
        }
        daemon = restart(daemon, &settings);
    }
    assert_eq!(site.seen().len(), 3);
}

#[test]
fn the_standard_mode_stays_in_memory_unless_asked() {
    for (store, fetches) in [("auto", 2), ("disk", 1)] {
        let site = Site::replying(&[&page("Cache-Control: max-age=600\r\n", "ok")]);
        let settings = format!("{UNPACED}robots = 'ignore'\ncache_store = '{store}'");
        let daemon = Daemon::start(&settings);
        daemon.get(&site.url("/"));
        assert_eq!(daemon.state_file("cache").exists(), store == "disk");
        assert_eq!(
            (
                restart(daemon, &settings).get(&site.url("/")).status(),
                site.seen().len()
            ),
            (200, fetches)
        );
    }
}

#[test]
fn live_sessions_stay_apart_and_a_later_run_gets_them_back_in_order() {
    let site = shop();
    let first = Daemon::start(&kept(""));
    let beside = Daemon::start_in(first.folder.clone(), &kept(""), &[]);
    assert_eq!(
        [&first, &first, &beside].map(|daemon| visit(daemon, &site, "")),
        ["0", "1", "2"]
    );
    drop(beside);
    let later = restart(first, &kept(""));
    assert_eq!(
        visit(&later, &site, "Proxy-Authorization: Basic Ym9iOg==\r\n"),
        "3"
    );
    assert_eq!(
        [(); 4].map(|()| visit(&later, &site, "")),
        ["0", "1", "2", "4"]
    );
    assert_eq!(
        [(); 2].map(|()| visit(&later, &site, "Politeproxy-Session: a\r\n")),
        ["5", "5"]
    );
    assert_eq!(site.seen().len(), 12);
}

#[test]
fn in_memory_a_page_never_comes_back_without_the_cookie_that_starts_its_session() {
    let site = shop();
    let daemon = Daemon::start(&kept("cache_store = 'memory'"));
    assert_eq!([(); 2].map(|()| visit(&daemon, &site, "")), ["0", "1"]);
}

#[test]
fn no_credential_reaches_the_disk_and_only_the_owner_can_read_it() {
    let site = shop();
    let daemon = Daemon::start(&kept(""));
    visit(
        &daemon,
        &site,
        "Authorization: Bearer secret-a\r\nX-Unusual: secret-b\r\n",
    );
    for path in ["/?api_key=secret-c&page=2", "/large"].iter() {
        _ = daemon.get(&site.url(path));
    }
    let files = files_in(&daemon.state_file("cache"));
    let all: String = files
        .iter()
        .map(|path| String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned())
        .collect();
    assert!(all.contains("page=2") && !all.contains("secret"));
    let modes = files
        .iter()
        .cloned()
        .chain([daemon.state_file("cache")])
        .map(|path| path.metadata().unwrap().permissions().mode());
    assert!(modes.into_iter().all(|mode| mode & 0o077 == 0));
}

#[test]
fn an_expired_page_is_revalidated_and_a_changed_one_is_fetched() {
    let site = Site::replying(&[
        &page("ETag: \"a\"\r\n", &large_body()),
        &reply(304, "X-New: 1\r\n"),
        OK,
    ]);
    let daemon = Daemon::start(&kept(""));
    daemon.get(&site.url("/"));
    let daemon = restart(daemon, &kept("").replace("6h", "1ms"));
    assert_eq!(daemon.get(&site.url("/")).text(), large_body());
    assert_eq!(site.seen()[1].header("if-none-match"), Some("\"a\""));
    let daemon = restart(daemon, &kept(""));
    assert_eq!(
        (
            daemon.get(&site.url("/")).header("x-new"),
            site.seen().len()
        ),
        (Some("1"), 2)
    );
    daemon.send("POST", &site.url("/"), b"x");
    assert_eq!(restart(daemon, &kept("")).get(&site.url("/")).text(), "ok");
}

#[test]
fn robots_txt_is_kept_and_offline_nothing_is_asked_of_any_site() {
    let rules = page("", "User-agent: *\nDisallow: /private\n");
    let site = Site::replying(&[&rules, OK, &reply(404, "")]);
    let settings = format!("{UNPACED}cache = '1ms'");
    let daemon = Daemon::start(&settings);
    assert_eq!(
        ["/a", "/missing"].map(|path| daemon.get(&site.url(path)).status()),
        [200, 404]
    );
    let daemon = restart(daemon, &settings);
    assert_eq!(daemon.get(&site.url("/private")).outcome(), (403, "robots"));
    let connections = site.connections();
    let other = Site::replying(&[OK]);
    let daemon = restart(
        daemon,
        "offline = true\n[[hosts]]\nmatch = 'localhost'\nhttps = 'tunnel'",
    );
    let get = |path| {
        daemon
            .get_with(&site.url(path), "Cache-Control: no-cache\r\n")
            .status()
    };
    assert_eq!(
        ["/a", "/missing", "/private", "/b"].map(get),
        [200, 404, 403, 504]
    );
    for response in [
        daemon.get(&other.url("/")),
        daemon.send("POST", &site.url("/a"), b"x"),
        daemon.wire().ask(format!(
            "CONNECT localhost:{} HTTP/1.0\r\n\r\n",
            other.address.port()
        )),
    ] {
        assert_eq!(response.outcome(), (504, "offline"));
    }
    assert_eq!(
        (
            get("/a"),
            site.seen().len(),
            site.connections(),
            other.connections()
        ),
        (200, 3, connections, 0)
    );
}

#[test]
fn the_store_keeps_to_its_bound_and_loses_its_oldest_pages() {
    let site = Site::scripted(|request, wire| {
        wire.send(page("", &"x".repeat(request.target().len() * 100_000)))
    });
    let daemon = Daemon::start(&format!("cache_disk_size = '4MiB'\n{}", kept("")));
    let is_hit = |path: &str| {
        daemon
            .get(&site.url(path))
            .header("cache-status")
            .unwrap()
            .contains("hit")
    };
    for n in 0..20 {
        _ = [format!("/{}", char::from(b'a' + n)), format!("/{n:03}")].map(|path| is_hit(&path));
    }
    assert_eq!(
        ["/t", "/019", "/a", "/000", "/too-large", "/too-large"].map(is_hit),
        [true, true, false, false, false, false]
    );
    let bytes: u64 = files_in(&daemon.state_file("cache"))
        .iter()
        .map(|path| path.metadata().unwrap().len())
        .sum();
    assert!((3 << 20..5 << 20).contains(&bytes), "{bytes}");
}

#[test]
fn damage_of_any_kind_costs_hits_and_one_warning_and_the_store_fills_again() {
    fn spoil(path: &Path, at: u64, bytes: usize) {
        std::fs::File::options()
            .write(true)
            .open(path)
            .unwrap()
            .write_all_at(&vec![7; bytes], at)
            .unwrap();
    }
    let damages: [fn(&Path); 5] = [
        |cache| spoil(&cache.join("pages.sqlite"), 0, 100),
        |cache| spoil(&cache.join("pages.sqlite"), 8192, 60_000),
        |cache| {
            std::fs::File::options()
                .write(true)
                .open(cache.join("pages.sqlite"))
                .unwrap()
                .set_len(10_000)
                .unwrap()
        },
        |cache| spoil(&files_in(&cache.join("bodies"))[0], 1_000_000, 1),
        |cache| {
            let bytes = std::fs::read(cache.join("pages.sqlite")).unwrap();
            spoil(
                &cache.join("pages.sqlite"),
                bytes.windows(6).position(|word| word == b"nobody").unwrap() as u64,
                1,
            );
        },
    ];
    for (number, damage) in damages.into_iter().enumerate() {
        let site = shop();
        let daemon = Daemon::start(&kept(""));
        let fetch = |daemon: &Daemon| {
            assert!(
                ["/", "/large"].map(|path| daemon.get(&site.url(path)).text())
                    == ["nobody".into(), large_body()]
            );
            site.seen().len()
        };
        fetch(&daemon);
        let folder = daemon.folder.clone();
        let cache = daemon.state_file("cache");
        drop(daemon);
        // This moves the log's pages into the file.
        assert!(
            command(folder.path(), "")
                .args(["cache", "purge", "nothing"])
                .output()
                .unwrap()
                .status
                .success()
        );
        damage(&cache);
        let daemon = Daemon::start_in(folder, &kept(""), &[]);
        assert!(
            fetch(&daemon) > 2 && fetch(&daemon) == fetch(&daemon),
            "{number}"
        );
        eventually(|| warnings(&daemon) == 1);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_costs_hits_and_one_warning() {
    let site = shop();
    let daemon = Daemon::start(&kept(""));
    daemon.get(&site.url("/"));
    daemon.limit_file_size(1);
    for _ in 0..2 {
        assert_eq!(
            ["/", "/other", "/large"].map(|path| daemon.get(&site.url(path)).text().len()),
            [6, 6, 1_200_000]
        );
        assert_eq!(daemon.get(&site.url("/login")).status(), 302);
    }
    eventually(|| warnings(&daemon) == 1);
    assert_eq!(site.seen().len(), 7);
}

#[test]
fn memory_stands_in_for_a_store_that_cannot_be_opened_which_is_left_alone() {
    let site = shop();
    let daemon = Daemon::start(&kept(""));
    daemon.get(&site.url("/"));
    let folder = daemon.folder.clone();
    let file = daemon.state_file("cache/pages.sqlite");
    drop(daemon);
    rusqlite::Connection::open(&file)
        .unwrap()
        .pragma_update(None, "user_version", 2)
        .unwrap();
    let before = std::fs::read(&file).unwrap();
    let daemon = Daemon::start_in(folder, &kept(""), &[]);
    assert_eq!(
        (
            [(); 2].map(|()| daemon.get(&site.url("/")).status()),
            site.seen().len()
        ),
        ([200; 2], 2)
    );
    eventually(|| daemon.log().contains("from a newer politeproxy"));
    assert!(
        !daemon
            .command(&["cache", "purge"])
            .output()
            .unwrap()
            .status
            .success()
    );
    assert_eq!(std::fs::read(&file).unwrap(), before);
}

#[test]
fn stats_and_purge_work_beside_a_daemon() {
    let site = shop();
    let daemon = Daemon::start(&kept(""));
    let shown =
        |words: &[&str]| String::from_utf8(daemon.command(words).output().unwrap().stdout).unwrap();
    assert!(shown(&["cache", "stats"]).starts_with("0 pages"));
    let fetch = || {
        ["/a/1", "/a/2?key=s", "/large"]
            .map(|path| daemon.get(&site.url(path)))
            .len()
            + site.seen().len()
    };
    assert_eq!(fetch(), 3 + 3);
    assert!(
        shown(&["cache", "stats"]).starts_with("3 pages")
            && shown(&["cache", "stats"]).contains(&site.url(""))
    );
    assert_eq!(
        shown(&["cache", "purge", &site.url("/a/2?key=s")]),
        "removed 1 page, and left 2\n"
    );
    assert_eq!(
        shown(&["cache", "purge", &format!("{}/a/", site.address)]),
        "removed 1 page, and left 1\n"
    );
    assert_eq!(fetch(), 3 + 5);
    assert_eq!(shown(&["cache", "purge"]), "removed 3 pages\n");
    assert_eq!([fetch(), fetch(), warnings(&daemon)], [3 + 8, 3 + 8, 0]);
}

#[test]
fn run_takes_the_flags_and_says_what_came_from_the_cache() {
    let site = shop();
    let folder = Arc::new(TempDir::new().unwrap());
    let scraper = format!(
        "rm -f jar; curl -s -b jar -c jar {} {}",
        site.url("/login"),
        site.url("/me")
    );
    let run = |flags: &[&str]| {
        let mut run = command(folder.path(), &format!("{UNPACED}robots = 'ignore'"));
        let output = run
            .arg("run")
            .args(flags)
            .args(["--", "sh", "-c", &scraper])
            .stdin(Stdio::null())
            .output()
            .unwrap();
        (
            String::from_utf8(output.stdout).unwrap(),
            String::from_utf8(output.stderr).unwrap(),
        )
    };
    assert!(
        run(&["--cache", "soon"])
            .1
            .contains("from the flag --cache")
    );
    for (flags, is_cached) in [
        (&["--cache", "6h"][..], false),
        (&["--cache", "1h"], true),
        (&["--offline"], true),
    ] {
        let (page, summary) = run(flags);
        assert_eq!(
            (
                page.as_str(),
                summary.contains("pages from the cache: 1 of 1")
            ),
            ("site0", is_cached),
            "{summary}"
        );
    }
    assert_eq!(site.seen().len(), 2);
}

#[test]
fn a_post_ends_the_redirect_to_a_login_and_keeps_the_page_that_started_the_session() {
    let site = Site::replying(&[
        &page("Set-Cookie: sid=1\r\n", "form"),
        &reply(302, "Location: /form\r\n"),
        OK,
    ]);
    let daemon = Daemon::start(&kept(""));
    daemon.get(&site.url("/form"));
    let account = || {
        daemon
            .get_with(&site.url("/account"), "Cookie: sid=1\r\n")
            .status()
    };
    assert_eq!(
        [
            account(),
            daemon.send("POST", &site.url("/form"), b"x").status(),
            account()
        ],
        [302, 200, 200]
    );
    let daemon = restart(daemon, &kept(""));
    assert_eq!(
        (
            daemon.get(&site.url("/form")).header("set-cookie"),
            site.seen().len()
        ),
        (Some("sid=1"), 4)
    );
    daemon.get_with(&site.url("/account"), "Cookie: sid=2\r\n");
    eventually(|| daemon.log().contains("for other cookies or headers"));
}

#[test]
fn with_cookies_ignored_pages_are_shared_and_a_redirect_does_not_loop() {
    let site = Site::replying(&[&reply(302, "Location: /\r\nSet-Cookie: a=1\r\n"), OK]);
    let daemon = Daemon::start(&kept("cache_ignore_headers = ['Cookie']"));
    let statuses = ["", "Cookie: a=1\r\n", "Cookie: a=2\r\n"]
        .map(|fields| daemon.get_with(&site.url("/"), fields).status());
    assert_eq!((statuses, site.seen().len()), ([302, 200, 200], 2));
}

#[test]
fn a_store_that_is_deleted_under_a_daemon_is_made_again() {
    let site = shop();
    let daemon = Daemon::start(&kept(""));
    let fetch = || ["/", "/large"].map(|path| daemon.get(&site.url(path)).status());
    assert_eq!((fetch(), visit(&daemon, &site, "")), ([200; 2], "0".into()));
    std::fs::remove_dir_all(daemon.state_file("cache")).unwrap();
    assert_eq!(([fetch(), fetch()], site.seen().len()), ([[200; 2]; 2], 6));
    assert_eq!(
        (
            [(); 2].map(|()| visit(&daemon, &site, "")),
            warnings(&daemon)
        ),
        (["1".into(), "2".into()], 0)
    );
}

#[test]
fn large_pages_make_room_among_many_small_ones() {
    let site = Site::scripted(|request, wire| {
        wire.send(page(
            "",
            &"x".repeat(if request.target() == "/" { 100_000 } else { 1 }),
        ))
    });
    let daemon = Daemon::start(&kept(""));
    let mut wire = daemon.wire();
    for n in 0..3000 {
        _ = wire.ask(format!(
            "GET {} HTTP/1.1\r\nHost: a\r\n\r\n",
            site.url(&format!("/{n}{:300}", 1).replace(' ', "x"))
        ));
    }
    let daemon = restart(daemon, &format!("cache_disk_size = '800KiB'\n{}", kept("")));
    daemon.get(&site.url("/"));
    assert!(
        daemon
            .command(&["cache", "purge", "nothing"])
            .output()
            .unwrap()
            .status
            .success()
    );
    assert!(
        daemon
            .state_file("cache/pages.sqlite")
            .metadata()
            .unwrap()
            .len()
            < 900 << 10
    );
}

#[test]
fn the_log_keeps_its_bound_while_several_daemons_write() {
    let response = page("", &"a".repeat(200_000));
    let site = Site::replying(&[&response]);
    let settings = format!("cache_disk_size = '8MiB'\n{}", kept(""));
    let first = Daemon::start(&settings);
    let others = [(); 3].map(|()| Daemon::start_in(first.folder.clone(), &settings, &[]));
    let log = first.state_file("cache/pages.sqlite-wal");
    let crawl = |daemon: &Daemon| {
        let after = |number| {
            daemon.get(&site.url(&format!("/{}/{number}", daemon.listen.port())));
            log.metadata().map_or(0, |log| log.len())
        };
        (0..100).map(after).max().unwrap()
    };
    let longest = std::thread::scope(|scope| {
        let crawls = [&first, &others[0], &others[1], &others[2]]
            .map(|daemon| scope.spawn(move || crawl(daemon)));
        crawls.map(|crawl| crawl.join().unwrap()).into_iter().max()
    });
    assert!(longest < Some(8 << 20), "{longest:?}");
}

#[test]
fn purges_during_a_crawl_are_not_taken_for_damage() {
    let site = Site::replying(&[OK]);
    let daemon = Daemon::start(&kept(""));
    daemon.get(&site.url("/"));
    std::thread::scope(|scope| {
        let purging = scope.spawn(|| {
            for _ in 0..30 {
                assert_eq!(outcome(&mut daemon.command(&["cache", "purge"])).0, 0);
            }
        });
        for number in (0..100_000).take_while(|_| !purging.is_finished()) {
            assert_eq!(daemon.get(&site.url(&format!("/{number}"))).text(), "ok");
        }
    });
    assert_eq!(warnings(&daemon), 0);
}

#[test]
fn robots_txt_alone_takes_no_room_from_another_runs_pages() {
    let site = shop();
    let daemon = Daemon::start(&kept(""));
    daemon.get(&site.url("/large"));
    let daemon = restart(daemon, &format!("cache_size = '64KiB'\n{UNPACED}"));
    daemon.get(&site.url("/"));
    restart(daemon, &kept("")).get(&site.url("/large"));
    assert_eq!(site.paths(), ["/large", "/robots.txt", "/"]);
}
