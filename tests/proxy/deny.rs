use crate::support::*;

const DENIED: (u16, &str) = (403, "denied");
const RULE: &str = "\n[[hosts]]\nmatch = '127.0.0.1'\ndeny = true\n";

#[test]
fn a_denied_path_reaches_no_site_in_any_mode_and_its_exceptions_do() {
    for mode in ["", "observe = true", "polite = false"] {
        let settings = format!(
            "robots = 'ignore'\n{mode}{RULE}path = ['/cal/', '/*&sort=', '/*?f%5B', '!/cal/now']"
        );
        over_both_schemes(
            &settings,
            |_, _| OK.into(),
            |daemon, site| {
                for path in [
                    "/cal/2099",
                    "/x/../cal/1",
                    "/%63al/1",
                    "/?f[0]=1",
                    "/cal/now/../1",
                    "/?a=1&sort=up",
                ] {
                    assert_eq!(
                        daemon.get(&site.url(path)).outcome(),
                        DENIED,
                        "{mode} {path}"
                    );
                }
                let allowed = ["/cal/now", "/calm", "/?sort=up"];
                for path in allowed {
                    assert_eq!(daemon.get(&site.url(path)).status(), 200, "{mode} {path}");
                }
                let mut paths = site.paths();
                paths.retain(|path| path != "/robots.txt");
                assert_eq!(paths, allowed);
            },
        );
    }
}

#[test]
fn a_denied_host_is_not_dialled_for_robots_txt_or_a_tunnel() {
    over_both_schemes(
        RULE,
        |_, _| OK.into(),
        |daemon, site| {
            assert_eq!(daemon.get(&site.url("/ad.js")).outcome(), DENIED);
            assert_eq!(site.connections(), 0);
        },
    );
    let site = Site::replying(&[OK]);
    let daemon = Daemon::start(&format!("{RULE}https = 'tunnel'"));
    let connect = format!("CONNECT {} HTTP/1.1\r\n\r\n", site.address);
    assert_eq!(daemon.wire().ask(connect).outcome(), DENIED);
    assert_eq!(site.connections(), 0);
}

#[test]
fn a_denied_url_is_counted_and_is_not_lost() {
    let site = Site::replying(&[OK]);
    let ads = Site::replying_on("127.0.0.2", None, &[OK]);
    let daemon = Daemon::start(&format!(
        "{FAST}{RULE}path = '/trap'\n[[hosts]]\nmatch = '127.0.0.2'\ndeny = true"
    ));
    let summary = daemon.summary_of(&["--failed-urls", "failed.txt"], || {
        for url in [site.url("/"), site.url("/trap"), ads.url("/")] {
            daemon.get(&url);
        }
    });
    assert!(summary.contains("; 2 requests denied"), "{summary}");
    assert!(
        !summary.contains(" lost (") && !summary.contains("127.0.0.2"),
        "{summary}"
    );
    let failed = std::fs::read_to_string(daemon.folder.path().join("failed.txt"));
    assert_eq!(failed.unwrap_or_default(), "");
    assert_eq!(daemon.host("127.0.0.1")["totals"]["failures"], 0);
    let only_denied = daemon.summary_of(&[], || drop(daemon.get(&ads.url("/"))));
    assert!(
        only_denied.contains("`deny` covered 1 request\n"),
        "{only_denied}"
    );
    assert!(!only_denied.contains("credentials"), "{only_denied}");
}

#[test]
fn a_host_that_a_run_leaves_alone_is_denied_all_the_same() {
    let site = Site::replying(&[OK]);
    let folder = tempfile::tempdir().unwrap();
    let run = Run::start(command(folder.path(), RULE).args(["run", "--only", "127.0.0.9"]));
    assert_eq!(run.get(&site.url("/")).outcome(), DENIED);
    run.finish();
}

#[test]
fn robots_txt_is_not_followed_to_a_denied_host() {
    let other = Site::replying_on("127.0.0.2", None, &[OK]);
    let moved = reply(301, &format!("Location: {}\r\n", other.url("/robots.txt")));
    let site = Site::replying(&[&moved, OK]);
    let daemon = Daemon::start(&format!(
        "{UNPACED}[[hosts]]\nmatch = '127.0.0.2'\ndeny = true"
    ));
    assert_eq!(daemon.get(&site.url("/")).status(), 200);
    assert_eq!(other.connections(), 0);
}
