//! `--max-rate` and `--set`.

use crate::support::*;

/// Its status, and all that it printed.
fn check(settings: &str, words: &str) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    let mut command = command(folder.path(), settings);
    let (status, out, error) = outcome(command.arg("check").args(words.split(' ')));
    let words: Vec<_> = out.split_whitespace().collect();
    (status, words.join(" ") + &error)
}

#[test]
fn each_flag_sets_its_key_and_the_narrowest_pattern_wins() {
    let file = "[[hosts]]\nmatch = 'api.a.test'\nmax_rate = 9\nmax_attempts = 4";
    let rates = "--max-rate api.a.test=3 --max-rate *.a.test=30/min --max-rate 2";
    for (words, shown) in [
        (format!("{rates} http://b.test/"), "max_rate = 2 "),
        (
            format!("{rates} http://www.a.test/"),
            "max_rate = \"30/min\"",
        ),
        (format!("{rates} http://api.a.test/"), "max_rate = 3 "),
        (format!("{rates} http://api.a.test/"), "max_attempts = 4 "),
        (
            "--set max-wait=2m http://b.test/".into(),
            "max_wait = \"2m\"",
        ),
        (
            "--set block_statuses=[418,451] http://b.test/".into(),
            "block_statuses = [418, 451]",
        ),
        (
            "--set robots=\"ignore\" --set log.level=warn --set hooks=false http://b.test/".into(),
            "robots = \"ignore\"",
        ),
    ] {
        let (status, text) = check(file, &words);
        assert!(status == 0 && text.contains(shown), "{words}: {text}");
    }
}

#[test]
fn a_wrong_flag_is_named_with_its_cure_and_shows_no_secret() {
    for (words, cure) in [
        ("--set max_rat=2", "did you mean `max_rate`"),
        ("--set ofline=true", "did you mean `offline`"),
        ("--set max_wait=soon", "from the flag --set"),
        ("--set http://me:s3cret@exit.test", "--set max_wait=60s"),
        ("--set hosts=a.test", "in a settings file"),
        ("--max-rate fast", "from the flag --max-rate"),
        ("--max-rate http://a.test/=2", "no scheme or path"),
    ] {
        let (status, text) = check("", words);
        assert!(status == 2 && text.contains(cure), "{words}: {text}");
        assert!(!text.contains("s3cret"));
    }
}

#[test]
fn they_take_effect_though_a_daemon_is_running() {
    let site = Site::replying(&[OK]);
    let daemon = Daemon::start(FAST);
    for flag in ["--max-rate=1", "--max-rate=127.0.0.1=1", "--set=max_rate=1"] {
        let run = Run::start(&mut daemon.command(&["run", "--set=start_rate=50", flag]));
        let began = std::time::Instant::now();
        for path in ["/1", "/2", "/3"] {
            assert_eq!(run.get(&site.url(path)).status(), 200);
        }
        assert!(began.elapsed().as_secs_f64() > 1.9, "{flag}");
        run.finish();
        let (status, _, error) = outcome(&mut daemon.command(&["env", flag]));
        assert!(status == 1 && error.contains("give them to `serve`"));
    }
}

#[test]
fn a_crawl_that_robots_txt_refuses_is_told_its_choices() {
    let site = Site::replying(&[&page("", "User-agent: *\nDisallow: /")]);
    for (flag, status) in [("robots=obey", 403), ("robots=delay-only", 200)] {
        let folder = tempfile::tempdir().unwrap();
        let run = Run::start(command(folder.path(), "").args(["run", "--set", flag]));
        assert_eq!(run.get(&site.url("/")).status(), status);
        let is_told = run.finish().contains("--set robots=delay-only");
        assert_eq!(is_told, status == 403);
    }
}
