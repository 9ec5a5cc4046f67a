use crate::support::*;

#[test]
fn credentials_are_asked_for_and_checked() {
    let daemon = Daemon::start("[access]\nusers = { crawler = 'secret' }");
    let site = Site::replying(&[OK]);
    let mut wire = daemon.wire();
    let mut ask = |fields: &str| {
        wire.ask(format!(
            "GET {} HTTP/1.1\r\nHost: site\r\n{fields}\r\n",
            site.url("/")
        ))
    };
    let challenge = ask("");
    assert_eq!(challenge.outcome(), (407, "unauthorized"));
    assert!(
        challenge
            .header("proxy-authenticate")
            .unwrap()
            .starts_with("Basic ")
    );
    // crawler:wrong, then crawler+priority=1:secret
    assert_eq!(
        ask("Proxy-Authorization: Basic Y3Jhd2xlcjp3cm9uZw==\r\n").status(),
        407
    );
    assert_eq!(
        ask("Proxy-Authorization: Basic Y3Jhd2xlcitwcmlvcml0eT0xOnNlY3JldA==\r\n").status(),
        200
    );
    assert_eq!(
        daemon
            .wire()
            .ask(format!("CONNECT {} HTTP/1.1\r\n\r\n", site.address))
            .status(),
        407
    );
    assert_eq!(site.paths(), ["/robots.txt", "/"]);
}

#[test]
fn a_login_is_read_as_utf8_and_a_refusal_of_latin1_says_so() {
    let daemon = Daemon::start("[access]\nusers = { me = 'café' }");
    let ask = |token: &str| {
        daemon.get_with(
            "http://politeproxy.invalid/",
            &format!("Proxy-Authorization: Basic {token}\r\n"),
        )
    };
    assert_eq!(ask("bWU6Y2Fmw6k=").status(), 200);
    assert_eq!(ask("bWU6Y2Fmw6k").status(), 200);
    let refusal = ask("bWU6Y2Fm6Q==");
    assert_eq!(refusal.status(), 407);
    assert!(refusal.text().contains("not in UTF-8"));
}

#[test]
fn a_client_outside_the_allowed_networks_is_refused() {
    let daemon = Daemon::start("[access]\nallow_clients = ['192.0.2.0/24']");
    assert_eq!(
        daemon.get("http://politeproxy.invalid/").outcome(),
        (407, "unauthorized")
    );
}

#[test]
fn off_loopback_a_loopback_site_is_denied_under_any_name_until_allowed() {
    let site = Site::replying(&[OK]);
    let exposed = |more: &str| {
        Daemon::start_with(
            &format!("[access]\nallow_clients = ['127.0.0.1']\n{more}"),
            &[("POLITEPROXY_LISTEN", "0.0.0.0:0")],
        )
    };
    let daemon = exposed("");
    for host in ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"] {
        let authority = format!("{host}:{}", site.address.port());
        assert_eq!(
            daemon.get(&format!("http://{authority}/")).outcome(),
            (403, "destination-denied")
        );
        assert_eq!(
            daemon
                .connect(authority)
                .ask("GET / HTTP/1.1\r\nHost: site\r\n\r\n")
                .outcome(),
            (403, "destination-denied")
        );
    }
    assert_eq!(site.connections(), 0);
    assert_eq!(
        exposed("allow_destinations = ['127.0.0.0/8']")
            .get(&site.url("/"))
            .status(),
        200
    );
}

#[test]
fn its_own_ports_are_never_reachable_through_it() {
    let daemon = Daemon::start(
        "[defaults]\nhttps = 'tunnel'\n[access]\nallow_destinations = ['127.0.0.0/8']",
    );
    assert_eq!(
        daemon.get(&format!("http://{}/", daemon.listen)).outcome(),
        (502, "loop")
    );
    assert_eq!(
        daemon
            .get(&format!("http://localhost:{}/metrics", daemon.admin.port()))
            .outcome(),
        (403, "destination-denied")
    );
    assert_eq!(
        daemon
            .wire()
            .ask(format!("CONNECT {} HTTP/1.1\r\n\r\n", daemon.admin))
            .status(),
        403
    );
}
