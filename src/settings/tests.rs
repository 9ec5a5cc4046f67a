use super::*;
use crate::net::origin::{Origin, Scheme};

pub fn load(
    file: &str,
    environment: &[(&str, &str)],
    flags: &[(&'static str, &str)],
) -> Result<Settings, SettingsError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("proxy.toml");
    std::fs::write(&path, file).unwrap();
    Settings::load(&Sources {
        file: Some(path),
        flags: flags
            .iter()
            .map(|&(key, value)| (key, value.into()))
            .collect(),
        environment: environment
            .iter()
            .map(|&(key, value)| (key.into(), value.into()))
            .collect(),
        ..Sources::default()
    })
}

fn origin(authority: &str) -> Origin {
    Origin::parse(Scheme::Https, authority).unwrap()
}

fn error(file: &str, environment: &[(&str, &str)]) -> String {
    load(file, environment, &[]).unwrap_err().to_string()
}

#[test]
fn the_example_file_loads_and_shows_every_default() {
    let example = include_str!("../../config/politeproxy.toml");
    let settings = load(example, &[], &[]).unwrap();
    assert_eq!(
        *settings.rules.policy(&origin("other.test")),
        Policy::default()
    );
    assert_eq!(
        settings.rules.policy(&origin("www.example.com")).max_rate,
        0.5
    );
    for key in policy::KEYS {
        assert!(
            example.contains(&format!("\n{key} = ")),
            "{key} is missing from the example"
        );
        assert!(
            include_str!("../../docs/settings.md").contains(&format!("`{key}`")),
            "{key} is missing from the docs"
        );
    }
}

#[test]
fn a_bare_number_that_may_be_thousands_is_refused_by_its_line() {
    let message = error("[[hosts]]\nmatch = 'a.test'\nmax_queue = 10.000", &[]);
    assert!(
        message.starts_with("line 3 ") && message.ends_with("write 10000 or 10"),
        "{message}"
    );
    let settings = load("[defaults]\nmax_rate = 1.125", &[], &[]).unwrap();
    assert_eq!(settings.rules.policy(&origin("a.test")).max_rate, 1.125);
}

#[test]
fn a_flag_beats_the_environment_which_beats_the_file() {
    let file =
        "listen = '127.0.0.1:1'\nadmin = '127.0.0.1:1'\n[defaults]\nmax_rate = 3\nmax_attempts = 2";
    let environment = [
        ("POLITEPROXY_LISTEN", "127.0.0.1:2"),
        ("POLITEPROXY_ADMIN", "127.0.0.1:2"),
        ("POLITEPROXY_DEFAULTS__MAX_RATE", "30/min"),
    ];
    let settings = load(file, &environment, &[("listen", "127.0.0.1:3")]).unwrap();
    let policy = settings.rules.policy(&origin("a.test"));
    assert_eq!((settings.listen.port(), settings.admin.port()), (3, 2));
    assert_eq!(
        (
            policy.max_rate,
            policy.max_attempts,
            policy.limits().start_rate
        ),
        (0.5, 2, 0.5)
    );
}

#[test]
fn for_each_key_the_first_matching_rule_that_sets_it_wins() {
    let file = r#"
        [[hosts]]
        match = "api.example.com:8443"
        max_rate = 1
        [[hosts]]
        match = ["*.Example.com", "bücher.test"]
        max_rate = 2
        max_attempts = 2
    "#;
    let rules = load(file, &[], &[]).unwrap().rules;
    for (authority, expected) in [
        ("api.example.com:8443", (1.0, 2)),
        ("api.example.com", (2.0, 2)),
        ("xn--bcher-kva.test", (2.0, 2)),
        ("example.com", (10.0, 6)),
    ] {
        let policy = rules.policy(&origin(authority));
        assert_eq!(
            (policy.max_rate, policy.max_attempts),
            expected,
            "{authority}"
        );
    }
}

#[test]
fn budgets_are_shared_by_registrable_domain_or_by_rule() {
    let file =
        "[defaults]\nbudget = 'domain'\n[[hosts]]\nmatch = ['a.test', '*.b.test']\nbudget = 'rule'";
    let rules = load(file, &[], &[]).unwrap().rules;
    for (host, budget) in [
        ("www.shop.co.uk", "domain:shop.co.uk"),
        ("someone.github.io", "domain:someone.github.io"),
        ("192.0.2.1", "192.0.2.1"),
        ("a.test", "rule:a.test,*.b.test"),
        ("x.b.test", "rule:a.test,*.b.test"),
    ] {
        assert_eq!(
            rules
                .budget(&origin(host), &rules.policy(&origin(host)))
                .as_str(),
            budget
        );
    }
}

#[test]
fn an_error_names_the_key_its_source_and_what_is_allowed() {
    for (message, parts) in [
        (
            error("[defaults]\nhttps = 'mitm'", &[]),
            &[
                "`defaults.https`",
                "proxy.toml",
                r#""intercept" or "tunnel""#,
            ][..],
        ),
        (
            error("[defaults]\nmax_rte = 1", &[]),
            &["`defaults.max_rte`", "did you mean `max_rate`"],
        ),
        (error("max_rate = 1", &[]), &["under [defaults]"]),
        (error("[hosts]\nmatch = 'a'", &[]), &["[[hosts]]"]),
        (
            error("[[hosts]]\nmax_rate = 1", &[]),
            &["`hosts[1].match`", "missing"],
        ),
        (
            error("[[hosts]]\nmatch = 'https://a.test/'", &[]),
            &["no scheme or path"],
        ),
        (
            error("[[hosts]]\nmatch = 'a'\npool = 'x'", &[]),
            &["`hosts[1].pool`", "(direct)"],
        ),
        (
            error("", &[("POLITEPROXY_DEFAULTS__MAX_WAIT", "soon")]),
            &["POLITEPROXY_DEFAULTS__MAX_WAIT", "150s"],
        ),
        (
            error("", &[("POLITEPROXY_DEFAULTS__SPEED", "1")]),
            &["POLITEPROXY_DEFAULTS__SPEED", "max_rate"],
        ),
        (error("\nlisten = “x”", &[]), &["line 2", "curly quotes"]),
    ] {
        assert!(parts.iter().all(|part| message.contains(part)), "{message}");
    }
}

#[test]
fn no_error_quotes_a_secret() {
    for message in [
        error("[access]\nusers = { a = hunter2 }", &[]),
        error("[access]\nusers = 'hunter2'", &[]),
        error(
            "[[pools]]\nname = 'p'\nproxies = ['http://u:hunter2@a:99999']",
            &[],
        ),
        error("[defaults]\npool = 'http://u:hunter2@a:1'", &[]),
        error("", &[("POLITEPROXY_UPSTREAM", "ftp://u:hunter2@a:1")]),
    ] {
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[test]
fn an_open_proxy_is_refused() {
    assert!(error("listen = '0.0.0.0:1'", &[]).contains("access.allow_clients"));
    let settings = load(
        "listen = '0.0.0.0:1'",
        &[("POLITEPROXY_ACCESS__USERS__BOND", "007")],
        &[],
    )
    .unwrap();
    assert!(settings.access.users["bond"].matches(b"007"));
}

#[test]
fn variables_that_kubernetes_injects_are_ignored_and_other_strays_are_warned_of() {
    let environment = [
        ("POLITEPROXY_PORT", "tcp://10.0.0.1:1"),
        ("POLITEPROXY_SERVICE_HOST", "10.0.0.1"),
        ("POLITEPROXY_URL", "x"),
    ];
    let warnings = load("", &environment, &[]).unwrap().warnings;
    assert!(
        matches!(&warnings[..], [only] if only.contains("POLITEPROXY_URL")),
        "{warnings:?}"
    );
    for near_miss in [
        "POLITEPROXY_LISTN",
        "POLITEPROXY_MAX_RATE",
        "POLITEPROXY_DEFAULTS_MAX_RATE",
    ] {
        assert!(error("", &[(near_miss, "1")]).contains(near_miss));
    }
}

#[test]
fn the_upstream_variable_makes_the_default_pool() {
    let settings = load(
        "",
        &[(
            "POLITEPROXY_UPSTREAM",
            "http://a.test:1 http://u:p@b.test:2,http://c.test:3",
        )],
        &[],
    )
    .unwrap();
    assert_eq!(
        settings.rules.policy(&origin("c.test")).pool,
        settings.pools[0].name
    );
    assert_eq!(settings.pools[0].exits().len(), 3);
    assert!(error("upstream = []", &[]).contains("at least one"));
}

#[test]
fn a_fleet_needs_a_url_and_no_message_shows_its_password() {
    const URL: &str = "POLITEPROXY_FLEET__REDIS_URL";
    assert!(load("", &[(URL, "")], &[]).unwrap().fleet.is_none());
    let fleet = load(
        "[fleet]\nkey_prefix = 'a'",
        &[(URL, " redis://u:hunter2@h/2\n")],
        &[],
    )
    .unwrap()
    .fleet
    .unwrap();
    assert_eq!(
        (
            fleet.key_prefix.as_str(),
            fleet.connection().redis_settings().db()
        ),
        ("a:", 2)
    );
    assert!(!format!("{fleet:?}").contains("hunter2"));
    for url in [
        "h:6379",
        "http://:hunter2@h",
        "redis://:hunter2/@h",
        "redis://:hunter2@h/#insecure",
    ] {
        let message = error("", &[(URL, url)]);
        assert!(
            message.contains("expected redis://") && !message.contains("hunter2"),
            "{message}"
        );
    }
}

#[test]
fn a_rule_with_a_path_paces_a_budget_of_its_own_and_sets_its_other_keys_for_the_request() {
    let file = r#"
        [[hosts]]
        match = "a.test"
        path = ["/search", "/*?q="]
        max_rate = "10/min"
        max_attempts = 2
        [[hosts]]
        match = "a.test"
        path = "/feed"
        cache = "off"
        [[hosts]]
        match = "a.test"
        max_rate = 4
    "#;
    let rules = load(file, &[], &[]).unwrap().rules;
    let resolve = |path| {
        let (policy, budgets) = rules.resolve(&RequestFacts::of_path(&origin("a.test"), path));
        let rates = budgets
            .iter()
            .map(|spec| format!("{} {:.0}", spec.key.as_str(), spec.limits.max_rate * 60.0));
        (policy.max_attempts, rates.collect::<Vec<_>>().join("; "))
    };
    for path in ["/search", "/search/code?x=1", "/list?q=1"] {
        assert_eq!(
            resolve(Some(path)),
            (2, "a.test path:/search,/*?q= 10; a.test 240".into()),
            "{path}"
        );
    }
    for path in [Some("/feed"), Some("/a/search"), None] {
        assert_eq!(resolve(path), (6, "a.test 240".into()), "{path:?}");
    }
}

#[test]
fn a_path_that_cannot_work_is_refused_with_its_cure() {
    for (keys, cure) in [
        ("path = 'search'", "begins with / or *"),
        ("path = 'https://a.test/search'", "begins with / or *"),
        ("path = []", "the list is empty"),
        (
            "path = '/a'\nhttps = 'tunnel'",
            "move it to a rule that has no `path`",
        ),
    ] {
        let error = error(&format!("[[hosts]]\nmatch = 'a.test'\n{keys}"), &[]);
        assert!(error.contains(cure), "{error}");
    }
}
