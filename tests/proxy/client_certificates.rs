//! Clients that have a certificate of their own, which only a tunnel can carry.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread;

use rustls::version::{TLS12, TLS13};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
};
use rustls::{SupportedProtocolVersion, pki_types::CertificateDer, pki_types::pem::PemObject};

use crate::site_tls::assert_fails;
use crate::support::certificates::Certificate;
use crate::support::*;

const GET: &str = "GET /prices HTTP/1.1\r\nHost: a\r\n\r\n";

/// A daemon that obeys robots.txt and caches, and a site that tells members from others.
struct Shop {
    root: Certificate,
    daemon: Daemon,
    site: SocketAddr,
    version: &'static SupportedProtocolVersion,
}

#[derive(Clone, Copy)]
enum Asks {
    Never,
    Optionally,
    Always,
}

impl Shop {
    fn open(asks: Asks, version: &'static SupportedProtocolVersion, settings: &str) -> Self {
        let root = Certificate::ca("root", None);
        let leaf = Certificate::leaf(&root);
        let site = serve(match asks {
            Asks::Never => leaf.config(&[], version, None),
            Asks::Optionally => leaf.config_asking(version, &root),
            Asks::Always => leaf.config(&[], version, Some(&root)),
        });
        let daemon = Daemon::start(&format!("{UNPACED}{settings}\n{}", root.trusted()));
        Self {
            root,
            daemon,
            site,
            version,
        }
    }

    /// It resumes its sessions.
    fn client(&self, is_member: bool) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        for pem in [self.daemon.ca_pem(), self.root.pem()] {
            roots
                .add(CertificateDer::from_pem_slice(pem.as_bytes()).unwrap())
                .unwrap();
        }
        let builder = ClientConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        );
        let builder = builder
            .with_protocol_versions(&[self.version])
            .unwrap()
            .with_root_certificates(roots);
        if is_member {
            Arc::new(builder.with_client_cert_resolver(Certificate::leaf(&self.root).resolver(&[])))
        } else {
            Arc::new(builder.with_no_client_auth())
        }
    }

    /// On a new connection.
    fn get(&self, client: &Arc<ClientConfig>) -> Message {
        let tls = ClientConnection::new(client.clone(), self.site.ip().into()).unwrap();
        Wire::new(StreamOwned::new(
            tls,
            self.daemon.connect(self.site).0.into_inner(),
        ))
        .ask(GET)
    }
}

fn serve(config: ServerConfig) -> SocketAddr {
    let config = Arc::new(config);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut tls = ServerConnection::new(config.clone()).unwrap();
            thread::spawn(move || {
                _ = tls.complete_io(&mut stream);
                let prices = if tls.peer_certificates().is_some() {
                    "member"
                } else {
                    "public"
                };
                let mut wire = Wire::new(StreamOwned::new(tls, stream));
                while wire.message().is_some() {
                    wire.send(page("Cache-Control: max-age=600\r\n", prices));
                }
            });
        }
    });
    address
}

#[track_caller]
fn assert_intercepted(response: &Message) {
    assert_eq!(response.text(), "public");
    assert!(response.header("politeproxy-request-id").is_some());
}

#[test]
fn a_member_gets_its_own_page_and_others_are_still_intercepted() {
    for version in [&TLS12, &TLS13] {
        let shop = Shop::open(Asks::Optionally, version, "");
        let member = shop.client(true);
        let visitor = shop.client(false);
        for _ in 0..2 {
            assert_intercepted(&shop.get(&visitor));
            assert_eq!(shop.get(&member).outcome(), (307, "tls"));
            assert_eq!(shop.get(&member).text(), "member");
        }
        assert_intercepted(&shop.get(&visitor));
        assert_eq!(
            shop.daemon.host("127.0.0.1")["auto_tunnel"],
            "client-certificate"
        );
    }
}

#[test]
fn a_member_reaches_a_site_that_serves_nobody_else() {
    for version in [&TLS12, &TLS13] {
        let shop = Shop::open(Asks::Always, version, "");
        assert_fails(
            &shop.get(&shop.client(false)),
            &["for a client certificate", "`client_cert`"],
        );
        let member = shop.client(true);
        assert_eq!(shop.get(&member).outcome(), (307, "tls"));
        assert_eq!(shop.get(&member).text(), "member");
    }
}

#[test]
fn a_certificate_changes_nothing_at_a_site_that_never_asks() {
    for version in [&TLS12, &TLS13] {
        let shop = Shop::open(Asks::Never, version, "");
        let member = shop.client(true);
        assert_intercepted(&shop.get(&member));
        assert!(
            shop.get(&member)
                .header("cache-status")
                .unwrap()
                .contains("hit")
        );
    }
}

#[test]
fn where_no_tunnel_is_allowed_a_member_gets_an_error_even_in_resumed_sessions() {
    for version in [&TLS12, &TLS13] {
        let shop = Shop::open(Asks::Optionally, version, "auto_tunnel = false");
        assert_intercepted(&shop.get(&shop.client(false)));
        let member = shop.client(true);
        for _ in 0..2 {
            assert_fails(
                &shop.get(&member),
                &["cannot pass yours on", "set https = \"tunnel\""],
            );
            // For a second the daemon repeats a failure, and does not dial.
            thread::sleep(std::time::Duration::from_millis(1100));
        }
    }
}
