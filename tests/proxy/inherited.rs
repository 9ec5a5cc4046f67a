//! `run` and `env` replace a scraper's proxy and certificate variables, and must keep what those
//! stood for.

use std::process::Command;

use tempfile::TempDir;

use crate::support::*;

fn private_run(folder: &TempDir, settings: &str, environment: &[(&str, &str)]) -> Command {
    let mut command = command(
        folder.path(),
        &format!("{FAST}max_attempts = 1\n{settings}"),
    );
    command.envs(environment.iter().copied()).arg("run");
    command
}

fn users_proxy() -> (Site, String) {
    let proxy = Site::replying(&[&page("", "by the user's proxy")]);
    let url = proxy.url("");
    (proxy, url)
}

#[test]
fn the_users_proxy_stays_the_upstream_unless_something_else_is_chosen() {
    let site = Site::replying(&[&page("", "direct")]);
    let (proxy, url) = users_proxy();
    let pool = Site::replying(&[&page("", "by the pool")]);
    let pools = format!("[[pools]]\nname = 'p'\nproxies = ['{}']", pool.address);
    let bare = proxy.address.to_string();
    let own = ("http_proxy", &*url);
    let cases: [(&str, &[_], &str); 13] = [
        ("", &[own], "by the user's proxy"),
        (
            "",
            &[("HTTP_PROXY", &bare), ("http_proxy", "")],
            "by the user's proxy",
        ),
        ("", &[("Http_Proxy", &url)], "by the user's proxy"),
        ("", &[("ALL_PROXY", &url)], "by the user's proxy"),
        (
            "",
            &[
                own,
                ("all_proxy", "socks4://127.0.0.1:1"),
                ("https_proxy", &url),
            ],
            "by the user's proxy",
        ),
        ("", &[("https_proxy", &url)], "direct"),
        ("", &[own, ("NO_PROXY", "a.test, 127.0.0.0/8")], "direct"),
        ("", &[own, ("no_proxy", "a.test")], "by the user's proxy"),
        ("pool = 'direct'", &[own], "by the user's proxy"),
        (
            "",
            &[own, ("POLITEPROXY_DEFAULTS__POOL", "direct")],
            "direct",
        ),
        (
            "[[hosts]]\nmatch = '127.0.0.1'\npool = 'direct'",
            &[own],
            "direct",
        ),
        (
            &format!("[[hosts]]\nmatch = 'a.test'\npool = 'p'\n{pools}"),
            &[own],
            "by the user's proxy",
        ),
        (&format!("pool = 'p'\n{pools}"), &[own], "by the pool"),
    ];
    for (settings, environment, expected) in cases {
        let folder = TempDir::new().unwrap();
        let run = Run::start(&mut private_run(&folder, settings, environment));
        assert_eq!(
            run.get(&site.url("/")).text(),
            expected,
            "{settings} {environment:?}"
        );
        run.finish();
    }
}

#[test]
fn https_and_robots_txt_go_through_the_users_socks_proxy_with_its_login() {
    let ca = SiteCa::new();
    let site = Site::replying_on("127.0.0.1", ca.certify("site.invalid"), &[OK]);
    let exit = SocksExit::to(site.address);
    let url = format!("socks5h://me:hunter%402@{}", exit.address);
    let folder = TempDir::new().unwrap();
    let environment = [
        ("ALL_PROXY", &*url),
        ("POLITEPROXY_DEFAULTS__ROBOTS", "obey"),
    ];
    let run = Run::start(&mut private_run(&folder, &ca.trusted(), &environment));
    assert_eq!(run.get("https://site.invalid/page").status(), 200);
    assert_eq!(site.paths(), ["/robots.txt", "/page"]);
    assert_eq!(exit.asked.lock().unwrap()[0], "me:hunter@2@site.invalid");
    let said = run.finish();
    assert!(
        said.contains("from ALL_PROXY") && !said.contains("hunter"),
        "{said}"
    );
}

#[test]
fn a_proxy_that_cannot_be_used_stops_the_run_or_fails_its_requests() {
    let site = Site::replying(&[OK]);
    let folder = TempDir::new().unwrap();
    let mut command = private_run(
        &folder,
        "",
        &[("HTTPS_PROXY", "socks4://me:hunter2@127.0.0.1:1")],
    );
    let (status, shown, said) = outcome(command.args(["/bin/echo", "ran"]));
    assert!(
        status == 1
            && shown.is_empty()
            && said.contains("HTTPS_PROXY")
            && !said.contains("hunter2"),
        "{said}"
    );

    let (_socket, closed) = closed_port();
    let run = Run::start(&mut private_run(
        &folder,
        "",
        &[("http_proxy", &closed.to_string())],
    ));
    assert!(run.get(&site.url("/")).status() >= 502 && site.seen().is_empty());
    run.finish();
}

#[test]
fn a_running_daemon_that_would_go_direct_is_not_used_in_place_of_the_users_proxy() {
    let site = Site::replying(&[OK]);
    let (_proxy, url) = users_proxy();
    let direct = Daemon::start(FAST);
    let run = Run::start(direct.command(&["run"]).env("http_proxy", &url));
    assert_eq!(run.get(&site.url("/")).text(), "by the user's proxy");
    assert!(run.finish().contains("a private daemon") && site.seen().is_empty());
    let (status, shown, said) = outcome(direct.command(&["env"]).env("HTTPS_PROXY", &url));
    assert!(
        status == 1 && shown.is_empty() && said.contains("POLITEPROXY_UPSTREAM"),
        "{said}"
    );

    let pooled = Daemon::start_with(FAST, &[("POLITEPROXY_UPSTREAM", &url)]);
    assert!(
        Run::start(pooled.command(&["run"]).env("http_proxy", &url))
            .finish()
            .contains("the running daemon")
    );
    assert_eq!(
        outcome(pooled.command(&["env"]).env("http_proxy", &url)).0,
        0
    );
}

/// Runs `script` in a shell that has evaluated `politeproxy env`.
fn after_env(daemon: &Daemon, script: &str) -> (i32, String, String) {
    let (_, exports, _) = outcome(&mut daemon.command(&["env"]));
    let mut shell = Command::new("/bin/sh");
    shell
        .env_clear()
        .env("P", env!("CARGO_BIN_EXE_politeproxy"))
        .env("POLITEPROXY_STATE_DIR", "state");
    outcome(
        shell
            .current_dir(daemon.folder.path())
            .args(["-c", &format!("{exports}{script}")]),
    )
}

#[test]
fn our_own_variables_are_not_taken_for_the_users_proxy_and_their_pools_are_not_dropped() {
    let direct = Daemon::start("");
    let (status, _, said) = after_env(
        &direct,
        "$P env && $P run -- $P run /bin/true && $P run --cache 1h /bin/true",
    );
    assert!(
        status == 0 && said.matches("using the running daemon").count() == 2,
        "{said}"
    );
    assert!(!said.contains("go on through"), "{said}");

    let pooled = Daemon::start_with("", &[("POLITEPROXY_UPSTREAM", "127.0.0.1:9")]);
    for flags in [
        "--cache 1h".into(),
        "--config /dev/null".into(),
        format!("--admin {}", direct.admin),
    ] {
        let (status, shown, said) = after_env(&pooled, &format!("$P run {flags} /bin/echo ran"));
        assert!(
            status == 1 && shown.is_empty() && said.contains("pools"),
            "{flags}: {said}"
        );
    }
}

#[test]
fn a_daemon_that_goes_another_way_does_not_stand_in_for_the_one_that_was_meant() {
    let direct = Daemon::start("");
    let pooled = Daemon::start_with("", &[("POLITEPROXY_UPSTREAM", "127.0.0.1:9")]);
    for (daemon, is_the_same) in [(&direct, false), (&pooled, true)] {
        for words in [&["env"][..], &["run", "true"]] {
            let status =
                |upstream| outcome(daemon.command(words).env("POLITEPROXY_UPSTREAM", upstream)).0;
            assert_eq!(
                (status("127.0.0.1:9") == 0, status("127.0.0.1:7")),
                (is_the_same, 1)
            );
        }
    }

    let by_hand =
        ["http_proxy", "POLITEPROXY_LISTEN"].map(|name| (name, pooled.listen.to_string()));
    assert!(
        outcome(direct.command(&["run", "true"]).envs(by_hand))
            .2
            .contains("http requests go on through")
    );
    let (_socket, stopped) = closed_port();
    let mut command = direct.command(&["run", "--cache", "1h", "true"]);
    let (status, _, said) = outcome(
        command.envs(["http_proxy", "POLITEPROXY_LISTEN"].map(|name| (name, stopped.to_string()))),
    );
    assert!(
        status == 1 && said.contains("would lack any pools"),
        "{said}"
    );
}

#[test]
fn a_pool_that_nothing_chooses_stops_start_up_unless_the_default_is_named() {
    let folder = TempDir::new().unwrap();
    let pools = "[[pools]]\nname = 'a'\nproxies = ['127.0.0.1:9']\n[[pools]]\nname = 'b'\nproxies = ['127.0.0.1:9']";
    for (settings, is_valid) in [
        ("", false),
        ("[[hosts]]\nmatch = 'a.test'\npool = 'a'", false),
        (
            "[[hosts]]\nmatch = 'a.test'\npool = 'a'\n[[hosts]]\nmatch = 'b.test'\npool = 'b'",
            true,
        ),
        ("[defaults]\npool = 'a'", true),
        ("[defaults]\npool = 'direct'", true),
    ] {
        let (status, _, said) =
            outcome(command(folder.path(), &format!("{settings}\n{pools}")).arg("check"));
        assert!(
            if is_valid {
                status == 0
            } else {
                status == 2 && said.contains("would go direct")
            },
            "{said}"
        );
    }
}

#[test]
fn sites_are_verified_with_the_scrapers_own_roots() {
    let public = SiteCa::new();
    let own = SiteCa::new();
    let sites =
        [&public, &own].map(|ca| Site::replying_on("127.0.0.1", ca.certify("127.0.0.1"), &[OK]));
    let system = ("SSL_CERT_FILE", public.path());
    let running = Daemon::start_with(FAST, &[system]);
    for (variable, expected) in [
        ("UNRELATED", [200, 502]),
        ("SSL_CERT_FILE", [502, 200]),
        ("REQUESTS_CA_BUNDLE", [502, 200]),
        ("CURL_CA_BUNDLE", [502, 200]),
        ("NODE_EXTRA_CA_CERTS", [200, 200]),
    ] {
        let mut command = running.command(&["run"]);
        command.envs([
            system,
            (variable, own.path()),
            ("POLITEPROXY_DEFAULTS__ROBOTS", "ignore"),
        ]);
        let run = Run::start(&mut command);
        assert_eq!(
            sites
                .each_ref()
                .map(|site| run.get(&site.url("/")).status()),
            expected,
            "{variable}"
        );
        assert_eq!(
            run.finish().contains("using the running daemon"),
            variable == "UNRELATED"
        );
        let status = outcome(
            running
                .command(&["env"])
                .envs([system, (variable, own.path())]),
        )
        .0;
        assert_eq!(status == 0, variable == "UNRELATED");
    }
}

#[test]
fn a_scraper_that_trusts_only_our_ca_leaves_sites_to_the_systems_roots() {
    let public = SiteCa::new();
    let site = Site::replying_on("127.0.0.1", public.certify("127.0.0.1"), &[OK]);
    let folder = TempDir::new().unwrap();
    Run::start(&mut private_run(&folder, "", &[])).finish();
    let environment = [
        ("SSL_CERT_FILE", public.path()),
        ("REQUESTS_CA_BUNDLE", "state/ca.pem"),
    ];
    let run = Run::start(&mut private_run(&folder, "", &environment));
    assert_eq!(run.get(&site.url("/")).status(), 200);
    run.finish();
}

#[test]
fn each_client_keeps_its_own_bundle_for_what_it_verifies_itself() {
    let public = SiteCa::new();
    let own = SiteCa::new();
    let folder = TempDir::new().unwrap();
    let environment = [
        ("SSL_CERT_FILE", public.path()),
        ("REQUESTS_CA_BUNDLE", own.path()),
    ];
    for (variable, kept, absent) in [
        ("REQUESTS_CA_BUNDLE", &own, &public),
        ("SSL_CERT_FILE", &public, &own),
    ] {
        let script = format!("/bin/cat ${variable}");
        let (_, bundle, _) =
            outcome(private_run(&folder, "", &environment).args(["/bin/sh", "-c", &script]));
        assert!(
            bundle.contains(&kept.pem()) && !bundle.contains(&absent.pem()),
            "{variable}"
        );
    }
}

#[test]
fn javas_own_proxy_and_trust_store_stay_in_force() {
    let folder = TempDir::new().unwrap();
    let own = "-Dhttps.proxyHost=corp.invalid -Djavax.net.ssl.trustStore=mine.jks";
    let mut command = private_run(
        &folder,
        "",
        &[(
            "JAVA_TOOL_OPTIONS",
            &format!("-Dpoliteproxy=1 -Dold=1 -Dpoliteproxy=1 {own}"),
        )],
    );
    let (_, options, said) = outcome(command.args(["/bin/sh", "-c", "echo $JAVA_TOOL_OPTIONS"]));
    assert_eq!(options, format!("{own} -Dpoliteproxy=1 -Dpoliteproxy=1\n"));
    assert!(
        said.contains("names a proxy") && said.contains("names a trust store"),
        "{said}"
    );
}
