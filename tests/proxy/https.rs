use std::os::unix::fs::PermissionsExt;

use crate::support::*;

const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";

#[test]
fn a_429_inside_tls_is_absorbed_for_a_name_and_for_an_address() {
    let ca = SiteCa::new();
    let daemon = Daemon::start(&format!("{FAST}{}", ca.trusted()));
    for name in ["localhost", "127.0.0.1"] {
        let site = Site::replying_on(
            "127.0.0.1",
            ca.certify(name),
            &[&reply(429, "Retry-After: 0.1\r\n"), OK],
        );
        let mut tls = daemon
            .connect(format!("{name}:{}", site.address.port()))
            .start_tls(name, &daemon.ca_pem());
        assert_eq!(
            [0; 2].map(|_| tls.ask(GET).number("politeproxy-attempts")),
            [2, 1]
        );
        assert_eq!(site.connections(), 1);
    }
}

#[test]
fn a_client_may_dial_an_address_and_ask_for_a_name() {
    let ca = SiteCa::new();
    let daemon = Daemon::start(&ca.trusted());
    let site = Site::replying_on("127.0.0.1", ca.certify("shop.test"), &[OK]);
    assert_eq!(
        daemon
            .connect(site.address)
            .start_tls("shop.test", &daemon.ca_pem())
            .ask(GET)
            .status(),
        200
    );
}

#[test]
fn an_untrusted_or_misnamed_certificate_fails_at_once_inside_the_tunnel() {
    let ca = SiteCa::new();
    let stranger = SiteCa::new();
    let daemon = Daemon::start(&ca.trusted());
    for tls in [stranger.certify("127.0.0.1"), ca.certify("other.test")] {
        let site = Site::replying_on("127.0.0.1", tls, &[OK]);
        let response = daemon
            .connect(site.address)
            .start_tls("127.0.0.1", &daemon.ca_pem())
            .ask(GET);
        assert_eq!(
            (response.outcome(), site.connections(), site.seen().len()),
            ((502, "tls"), 1, 0)
        );
    }
}

#[test]
fn a_client_that_rejects_our_certificate_causes_one_line_of_advice() {
    let daemon = Daemon::start("");
    let stranger = SiteCa::new();
    for _ in 0..3 {
        assert!(
            !daemon
                .connect("politeproxy.invalid:443")
                .start_tls("politeproxy.invalid", &stranger.pem())
                .send(GET)
        );
    }
    eventually(|| daemon.log().contains("REQUESTS_CA_BUNDLE"));
    assert_eq!(daemon.logged("a client rejected").len(), 1);
}

#[test]
fn tunnels_pass_bytes_untouched_and_open_at_pace() {
    let ca = SiteCa::new();
    let site = Site::replying_on("127.0.0.1", ca.certify("127.0.0.1"), &[&reply(429, "")]);
    let daemon = Daemon::start("[defaults]\nhttps = 'tunnel'\nstart_rate = 2\nmax_concurrency = 1");
    let began = std::time::Instant::now();
    let mut tunnels = [0; 3].map(|_| {
        daemon
            .connect(site.address)
            .start_tls("127.0.0.1", &ca.pem())
    });
    assert!(began.elapsed().as_secs_f64() >= 0.99);
    assert_eq!(
        tunnels[0].ask(GET).head,
        "HTTP/1.1 429 Status\r\nContent-Length: 4\r\n\r\n"
    );
    eventually(|| daemon.logged("host is tunnelled").len() == 1);
}

#[test]
fn the_ca_is_per_install_survives_a_restart_and_keeps_its_key_private() {
    let first = Daemon::start("[tls]\nexport_dir = 'export'");
    let pem = first.ca_pem();
    let folder = first.folder.clone();
    assert_eq!(
        first
            .state_file("ca-key.pem")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    let exported: Vec<String> = folder
        .path()
        .join("export")
        .read_dir()
        .unwrap()
        .map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap())
        .collect();
    assert_eq!(exported.len(), 2);
    assert!(
        exported
            .iter()
            .all(|text| text.starts_with(&pem) && !text.contains("KEY-"))
    );
    drop(first);
    assert_eq!(Daemon::start_in(folder, "", &[]).ca_pem(), pem);
    assert_ne!(Daemon::start("").ca_pem(), pem);
}

#[test]
fn the_users_own_ca_signs_and_its_key_is_not_served_even_from_one_file() {
    let ca = SiteCa::new();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, ca.key_pem() + &ca.pem()).unwrap();
    let daemon = Daemon::start(&format!(
        "[tls]\nca_cert = {0:?}\nca_key = {0:?}",
        file.path()
    ));
    assert_eq!(daemon.ca_pem(), ca.pem());
    assert_eq!(
        daemon
            .connect("politeproxy.invalid:443")
            .start_tls("politeproxy.invalid", &ca.pem())
            .ask(GET)
            .status(),
        200
    );
}
