//! What a trusted certificate vouches for, whichever setting or store it came from.

use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, IsCa, SanType, date_time_ymd};
use rustls::version::{TLS12, TLS13};
use time::OffsetDateTime;

use crate::site_tls::{assert_fails, drop_names, expire, site, visit};
use crate::support::certificates::{Certificate, mark_as_ca};
use crate::support::*;

/// Runs `check` on a daemon that has `roots` in `extra_roots`, and on one that has them as the
/// system's.
fn with_each_source(roots: &[&Certificate], check: impl Fn(&Daemon)) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        roots.iter().map(|root| root.pem()).collect::<String>(),
    )
    .unwrap();
    let path = file.path().to_str().unwrap();
    check(&Daemon::start(&format!(
        "{FAST}[tls]\nextra_roots = ['{path}']"
    )));
    check(&Daemon::start_with(FAST, &[("SSL_CERT_FILE", path)]));
}

/// As `openssl req -x509` does.
fn mark_by_default(params: &mut CertificateParams) {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
}

fn ca_with(subject: &str, change: impl FnOnce(&mut CertificateParams)) -> Certificate {
    Certificate::new(subject, None, |params| {
        mark_as_ca(params);
        change(params);
    })
}

fn bundle(daemon: &Daemon) -> String {
    std::fs::read_to_string(daemon.state_file("ca-bundle.pem")).unwrap()
}

#[test]
fn a_sites_own_certificate_is_trusted_in_any_form_and_vouches_for_no_other() {
    let pins = [
        Certificate::new("no CA", None, |params| params.is_ca = IsCa::ExplicitNoCa),
        Certificate::new("unmarked", None, |_| {}),
        Certificate::new("marked", None, mark_by_default),
        Certificate::new("127.0.0.1", None, |params| {
            mark_by_default(params);
            drop_names(params);
        }),
        Certificate::leaf(&Certificate::ca("stranger", None)),
    ];
    with_each_source(&pins.each_ref(), |daemon| {
        for pin in &pins {
            for version in [&TLS12, &TLS13] {
                assert_eq!(
                    visit(daemon, Some(pin.config(&[], version, None).into())).text(),
                    "ok"
                );
            }
            let forged = Certificate::new("forged", Some(pin), |_| {});
            for sent in [&[][..], &[pin]] {
                assert_fails(
                    &visit(daemon, forged.serve(sent)),
                    &["a site's own certificate", "that very"],
                );
            }
        }
    });
}

#[test]
fn a_pin_holds_only_for_its_names_and_dates() {
    let other_name = vec![SanType::DnsName("printer.test".try_into().unwrap())];
    let misnamed = Certificate::new("printer", None, |params| {
        params.subject_alt_names = other_name
    });
    let lapsed = Certificate::new("lapsed", None, expire);
    with_each_source(&[&misnamed, &lapsed], |daemon| {
        assert_fails(
            &visit(daemon, misnamed.serve(&[])),
            &["for another name (printer.test)"],
        );
        assert_fails(
            &visit(daemon, lapsed.serve(&[])),
            &["expired on 2020-01-02"],
        );
    });
}

#[test]
fn a_private_ca_vouches_for_usual_certificates_and_the_others_are_told_to_be_pinned() {
    let root = Certificate::new("root", None, |params| {
        mark_by_default(params);
        drop_names(params);
    });
    with_each_source(&[&root], |daemon| {
        assert_eq!(
            visit(daemon, Certificate::leaf(&root).serve(&[])).text(),
            "ok"
        );
        let nameless = Certificate::new("127.0.0.1", Some(&root), drop_names);
        assert_fails(
            &visit(daemon, nameless.serve(&[])),
            &["only a common name", "that very certificate"],
        );
        let marked = Certificate::new("site", Some(&root), mark_by_default);
        assert_fails(
            &visit(daemon, marked.serve(&[])),
            &["marked as a CA's", "that very certificate"],
        );
    });
}

#[test]
fn a_root_that_is_out_of_date_vouches_for_nothing() {
    let expired = ca_with("expired", expire);
    let early = ca_with("early", |params| {
        params.not_before = date_time_ymd(3000, 1, 2)
    });
    with_each_source(&[&expired, &early], |daemon| {
        for (root, cause) in [
            (&expired, "expired on 2020-01-02"),
            (&early, "not valid until 3000-01-02"),
        ] {
            assert_fails(
                &visit(daemon, Certificate::leaf(root).serve(&[])),
                &["depends on a root", cause],
            );
            assert_fails(&visit(daemon, Certificate::leaf(root).serve(&[root])), &[]);
            assert!(!bundle(daemon).contains(&root.pem()));
        }
    });
}

#[test]
fn a_root_stops_vouching_when_it_expires_under_a_running_daemon() {
    let end = OffsetDateTime::now_utc() + Duration::from_secs(5);
    let root = ca_with("root", |params| params.not_after = end);
    let daemon = Daemon::start(&format!("{FAST}{}", root.trusted()));
    let early = visit(&daemon, Certificate::leaf(&root).serve(&[]));
    assert!(early.text() == "ok" || OffsetDateTime::now_utc() > end);
    eventually(|| OffsetDateTime::now_utc() > end + Duration::from_secs(1));
    assert_fails(
        &visit(&daemon, Certificate::leaf(&root).serve(&[])),
        &["depends on a root", "expired"],
    );
}

#[test]
fn a_pools_own_roots_follow_the_same_rules() {
    let pin = Certificate::new("marked", None, mark_by_default);
    let expired = ca_with("expired", expire);
    let forged = Certificate::leaf(&pin);
    for (leaf, status) in [
        (&pin, 200),
        (&forged, 502),
        (&Certificate::leaf(&expired), 502),
    ] {
        let site = site(leaf.serve(&[]));
        let exit = SocksExit::to(site.address).address;
        let roots = [pin.path(), expired.path()];
        let pool = format!(
            "[[pools]]\nname = 'p'\nproxies = ['socks5h://a:b@{exit}']\nextra_roots = {roots:?}"
        );
        assert_eq!(
            Daemon::start(&format!("{FAST}pool = 'p'\n{pool}"))
                .get(&site.url("/"))
                .status(),
            status
        );
    }
}

#[test]
fn the_clients_bundle_gains_no_pin_that_a_client_would_let_sign() {
    let root = Certificate::ca("root", None);
    let plain = Certificate::new("no CA", None, |params| params.is_ca = IsCa::ExplicitNoCa);
    let marked = Certificate::new("marked", None, mark_by_default);
    let all = [&root, &plain, &marked];
    let added = bundle(&Daemon::start(&format!(
        "[tls]\nextra_roots = {:?}",
        all.map(Certificate::path)
    )));
    assert_eq!(
        all.map(|one| added.contains(&one.pem())),
        [true, true, false]
    );

    let inherited = bundle(&Daemon::start_with("", &[("SSL_CERT_FILE", marked.path())]));
    assert!(
        inherited.contains(&marked.pem()),
        "a client keeps what it trusts without the proxy"
    );
}
