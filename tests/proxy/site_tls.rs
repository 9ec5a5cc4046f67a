//! Sites' certificates, client certificates, and sites that only a tunnel reaches.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, SanType, date_time_ymd};
use rustls::ServerConfig;
use rustls::version::{TLS12, TLS13};

use crate::support::certificates::{Certificate, mark_as_ca, name_issuers_address};
use crate::support::http2::{Http2Client, whole};
use crate::support::*;

const GET: &str = "GET /page?a=1 HTTP/1.1\r\nHost: a\r\n\r\n";

pub fn site(tls: Option<Arc<ServerConfig>>) -> Site {
    Site::replying_on("127.0.0.1", tls, &[OK])
}

pub fn visit(daemon: &Daemon, tls: Option<Arc<ServerConfig>>) -> Message {
    daemon.get(&site(tls).url("/"))
}

#[track_caller]
pub fn assert_fails(response: &Message, words: &[&str]) {
    let text = response.text();
    assert_eq!(response.outcome(), (502, "tls"), "{text}");
    assert!(
        words.iter().all(|word| text.contains(word)),
        "{words:?} in {text}"
    );
}

pub fn expire(params: &mut CertificateParams) {
    params.not_after = date_time_ymd(2020, 1, 2);
}

pub fn drop_names(params: &mut CertificateParams) {
    params.subject_alt_names.clear();
}

/// Gives `body` at every path.
fn store(body: impl Into<Vec<u8>>) -> Site {
    let body = body.into();
    Site::scripted(move |_, wire| {
        wire.send(
            [
                format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(),
                &body,
            ]
            .concat(),
        )
    })
}

fn leaf_whose_issuer_is_at(issuer: &Certificate, url: &str) -> Certificate {
    Certificate::new("leaf", Some(issuer), |params| {
        name_issuers_address(params, url)
    })
}

/// A server that gives each connection to `talk`, with the first TLS record that came on it.
fn raw_site(talk: impl Fn(&[u8], TcpStream) + Send + 'static) -> (SocketAddr, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let connections = Arc::new(AtomicUsize::new(0));
    let address = listener.local_addr().unwrap();
    let counted = connections.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            counted.fetch_add(1, SeqCst);
            let mut record = vec![0; 5];
            stream.read_exact(&mut record).unwrap();
            if record[0] == 22 {
                record.resize(
                    5 + usize::from(u16::from_be_bytes([record[3], record[4]])),
                    0,
                );
                stream.read_exact(&mut record[5..]).unwrap();
            }
            talk(&record, stream);
        }
    });
    (address, connections)
}

const HANDSHAKE_FAILURE: &[u8] = &[21, 3, 3, 0, 2, 2, 40];

/// Has only RSA key exchange with CBC, and gives `refusal` to a hello without that. It echoes what
/// is not TLS.
fn old_site(refusal: &'static [u8]) -> SocketAddr {
    let talk = move |record: &[u8], mut stream: TcpStream| {
        if record[0] != 22 {
            return stream.write_all(record).unwrap();
        }
        let after_session = &record[44 + usize::from(record[43])..];
        let is_offered = after_session[2..][..after_session[1].into()]
            .chunks(2)
            .any(|suite| suite == [0, 0x2f]);
        let hello = [
            &[22, 3, 3, 0, 42, 2, 0, 0, 38, 3, 3][..],
            &[7; 32],
            &[0, 0, 0x2f, 0],
        ]
        .concat();
        stream
            .write_all(if is_offered { &hello } else { refusal })
            .unwrap();
    };
    raw_site(talk).0
}

fn is_tunnelled(daemon: &Daemon, site: impl std::fmt::Display) -> bool {
    let mut wire = daemon.connect(site);
    wire.send(b"\0echo");
    wire.bytes(5).is_some_and(|echo| echo == b"\0echo")
}

fn intercepted(daemon: &Daemon, site: SocketAddr) -> Wire {
    daemon
        .connect(site)
        .start_tls("127.0.0.1", &daemon.ca_pem())
}

#[test]
fn a_bad_certificate_is_refused_by_its_cause_and_passes_only_where_verify_is_off() {
    let root = Certificate::ca("root", None);
    let signed = |change: fn(&mut CertificateParams)| {
        Certificate::new("leaf", Some(&root), change).serve(&[])
    };
    let lapsed = Certificate::new("middle", Some(&root), |params| {
        (mark_as_ca(params), expire(params)).1
    });
    let cases = [
        (signed(expire), "expired on 2020-01-02"),
        (
            signed(|params| params.not_before = date_time_ymd(3000, 1, 2)),
            "not valid until 3000-01-02",
        ),
        (
            signed(drop_names),
            "has only a common name, so no CA can vouch for it; if you trust it, add that very",
        ),
        (
            signed(|params| {
                params.subject_alt_names = vec![SanType::DnsName("a\r\nb".try_into().unwrap())]
            }),
            "(ab)",
        ),
        (
            signed(|params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth]),
            "not for a server",
        ),
        (
            Certificate::new("leaf", None, |_| {}).serve(&[]),
            "is self-signed; if you trust it, add that very",
        ),
        (
            Certificate::leaf(&Certificate::ca("stranger", None)).serve(&[]),
            "unknown issuer (CN=stranger)",
        ),
        (
            Certificate::leaf(&Certificate::ca("root", None)).serve(&[]),
            "not signed by the trusted CA",
        ),
        (
            Certificate::leaf(&lapsed).serve(&[&lapsed]),
            "an intermediate in its chain has expired",
        ),
    ];
    let pairs = cases.map(|(tls, cause)| (site(tls.clone()), site(tls), cause));
    let excused: Vec<String> = pairs
        .iter()
        .map(|(_, excused, _)| excused.address.to_string())
        .collect();
    let daemon = Daemon::start(&format!(
        "{UNPACED}{}[[hosts]]\nmatch = {excused:?}\nverify = false",
        root.trusted()
    ));
    for (verified, excused, cause) in pairs {
        assert_eq!(daemon.get(&excused.url("/")).text(), "ok", "{cause}");
        assert_fails(&daemon.get(&verified.url("/")), &[cause, "verify = false"]);
        assert_eq!(
            (verified.connections(), verified.seen().len()),
            (1, 0),
            "{cause}"
        );
    }
    assert!(
        daemon
            .log()
            .contains("verify = false accepts any certificate from 127.0.0.1:")
    );
}

#[test]
fn a_connection_that_was_not_verified_serves_no_request_that_must_be() {
    let site = site(Certificate::new("leaf", None, |_| {}).serve(&[]));
    let daemon = Daemon::start(&format!(
        "{FAST}[[hosts]]\nmatch = '*'\npath = '/open'\nverify = false"
    ));
    assert_eq!(daemon.get(&site.url("/open")).text(), "ok");
    assert_fails(&daemon.get(&site.url("/other")), &["self-signed"]);
}

#[test]
fn missing_intermediates_are_fetched_once_and_replace_an_expired_one() {
    let root = Certificate::ca("root", None);
    let upper = Certificate::ca("upper", Some(&root));
    let upper_store = store(upper.pem());
    let moved = Site::replying(&[&reply(
        302,
        &format!("Location: {}\r\n", upper_store.url("/upper.pem")),
    )]);
    let lower = Certificate::new("lower", Some(&upper), |params| {
        mark_as_ca(params);
        name_issuers_address(params, &moved.url("/"));
    });
    let lapsed = Certificate::new("lower", Some(&upper), |params| {
        (mark_as_ca(params), expire(params)).1
    });
    let lower_store = store(lower.der());
    let daemon = Daemon::start(&format!("{FAST}{}", root.trusted()));
    for sent in [&[][..], &[&lapsed]] {
        assert_eq!(
            visit(
                &daemon,
                leaf_whose_issuer_is_at(&lower, &lower_store.url("/a.der")).serve(sent)
            )
            .text(),
            "ok"
        );
    }
    assert_eq!(
        [lower_store.paths(), upper_store.paths()],
        [["/a.der"], ["/upper.pem"]]
    );
}

#[test]
fn a_fetch_of_an_intermediate_is_bounded_obeys_the_destination_rules_and_adds_no_trust() {
    let root = Certificate::ca("root", None);
    let stranger = Certificate::ca("stranger", None);
    let daemon = Daemon::start(&format!("{FAST}max_attempts = 1\n{}", root.trusted()));
    let circle = Site::replying(&[&reply(302, "Location: /\r\n")]);
    let silent = Site::scripted(|_, _| true);
    for (url, cause) in [
        (
            store(stranger.der()).url("/"),
            "unknown issuer (CN=stranger)",
        ),
        (store(root.der()).url("/"), "another certificate is there"),
        (store("<html>").url("/"), "no certificate there"),
        (store(vec![b'a'; 70_000]).url("/"), "larger than 64 KiB"),
        (circle.url("/"), "too many redirects"),
        (silent.url("/"), "no answer in time"),
        (
            format!("http://{}/ca.pem", daemon.admin),
            "that address is denied",
        ),
    ] {
        assert_fails(
            &visit(&daemon, leaf_whose_issuer_is_at(&stranger, &url).serve(&[])),
            &[cause, "extra_roots"],
        );
    }
    assert_eq!(circle.seen().len(), 4);
}

#[test]
fn a_passing_failure_to_fetch_an_intermediate_costs_no_page() {
    let root = Certificate::ca("root", None);
    let daemon = Daemon::start(&format!("{FAST}{}", root.trusted()));
    for failure in [reply(503, ""), reply(429, ""), String::new()] {
        let middle = Certificate::ca("middle", Some(&root));
        let pem = middle.pem();
        let issuer = Site::replying(&[&failure, &page("", &pem)]);
        let leaf = leaf_whose_issuer_is_at(&middle, &issuer.url("/"));
        assert_eq!(visit(&daemon, leaf.serve(&[])).status(), 200, "{failure}");
        assert_eq!(issuer.seen().len(), 2);
    }
}

#[test]
fn an_intermediate_is_fetched_through_the_requests_pool() {
    let root = Certificate::ca("root", None);
    let middle = Certificate::ca("middle", Some(&root));
    let direct = store("");
    let tls = leaf_whose_issuer_is_at(&middle, &direct.url("/middle")).serve(&[]);
    let pem = middle.pem();
    let exit = Site::scripted(move |request, wire| {
        if !request.head.starts_with("CONNECT") {
            return wire.send(page("", &pem));
        }
        wire.send("HTTP/1.1 200 OK\r\n\r\n");
        *wire =
            std::mem::replace(wire, Wire::new(std::io::empty())).accept_tls(tls.clone().unwrap());
        wire.message().is_some() && wire.send(OK)
    });
    let pool = format!("[[pools]]\nname = 'p'\nproxies = ['{}']\n", exit.url(""));
    let daemon = Daemon::start(&format!("{FAST}pool = 'p'\n{pool}{}", root.trusted()));
    assert_eq!(
        daemon.get(&format!("https://{}/", closed_port().1)).text(),
        "ok"
    );
    assert_eq!(
        (exit.paths()[1].clone(), direct.connections()),
        (direct.url("/middle"), 0)
    );
}

#[test]
fn a_client_certificate_is_sent_and_its_lack_or_refusal_is_named() {
    let root = Certificate::ca("root", None);
    let middle = Certificate::ca("middle", Some(&root));
    let stranger = Certificate::new("stranger", None, |_| {});
    let ours = Certificate::leaf(&middle);
    let folder = Arc::new(tempfile::TempDir::new().unwrap());
    let combined = format!(
        "\u{feff}{}{}{}",
        middle.pem(),
        ours.key().serialize_pem(),
        ours.pem()
    )
    .replace('\n', "\r\n");
    std::fs::write(folder.path().join("ours.pem"), combined).unwrap();
    std::fs::write(
        folder.path().join("stranger.der"),
        stranger.key().serialize_der(),
    )
    .unwrap();
    let rules = format!(
        "[[hosts]]\nmatch = '*'\npath = '/ours'\nclient_cert = 'ours.pem'\n\
         [[hosts]]\nmatch = '*'\npath = '/stranger'\nclient_cert = '{}'\nclient_key = 'stranger.der'\n",
        stranger.path()
    );
    let daemon = Daemon::start_in(folder, &format!("{FAST}{rules}{}", root.trusted()), &[]);
    for version in [&TLS12, &TLS13] {
        let site = site(Some(
            Certificate::leaf(&root)
                .config(&[], version, Some(&root))
                .into(),
        ));
        assert_eq!(daemon.get(&site.url("/ours")).text(), "ok");
        assert_fails(
            &daemon.get(&site.url("/")),
            &["for a client certificate", "`client_cert`", "tunnel"],
        );
        assert_fails(
            &daemon.get(&site.url("/stranger")),
            &["the client certificate", "the one that the site expects"],
        );
        assert_eq!(site.paths(), ["/ours"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_http2_site_that_wants_a_client_certificate_is_explained_too() {
    let root = Certificate::ca("root", None);
    let daemon = Daemon::start(&format!("{FAST}auto_tunnel = false\n{}", root.trusted()));
    let mut config = Certificate::leaf(&root).config(&[], &TLS13, Some(&root));
    config.alpn_protocols = vec![b"h2".into()];
    let site = site(Some(config.into()));
    let client = Http2Client::connect(&daemon, site.address).await.unwrap();
    let response = whole(client.get("/")).await.unwrap();
    assert_eq!(response.headers()["politeproxy-reason"], "tls");
    assert!(String::from_utf8_lossy(response.body()).contains("for a client certificate"));
}

#[test]
fn client_files_that_cannot_work_are_refused_by_name_and_no_key_is_printed() {
    let ours = Certificate::new("ours", None, |_| {});
    let other = Certificate::new("other", None, |_| {});
    let key = ours.key().serialize_pem();
    let folder = tempfile::TempDir::new().unwrap();
    let both = format!("client_cert = '{}'\nclient_key = 'key.pem'", ours.path());
    for (settings, file, cause) in [
        (
            &*both,
            other.key().serialize_pem(),
            "belongs to no certificate",
        ),
        (
            &both,
            key.replace("PRIVATE", "ENCRYPTED PRIVATE"),
            "has a passphrase",
        ),
        (
            &both,
            key.replacen(
                '\n',
                "\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n",
                1,
            ),
            "has a passphrase",
        ),
        (&both, key[..120].into(), "cut off"),
        (&both, ours.pem(), "holds no private key"),
        (
            "client_cert = 'key.pem'",
            key.clone(),
            "is not a certificate file",
        ),
        (
            "client_key = 'key.pem'",
            key.clone(),
            "set `client_cert` beside it",
        ),
    ] {
        std::fs::write(folder.path().join("key.pem"), file).unwrap();
        let output = command(folder.path(), &format!("[defaults]\n{settings}"))
            .arg("check")
            .output()
            .unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && said.contains(cause) && said.contains("defaults.client_"),
            "{said}"
        );
        assert!(!said.contains(&key[90..110]));
    }
}

#[test]
fn a_port_that_speaks_no_tls_is_named_after_few_tries_and_is_not_tunnelled() {
    let daemon = Daemon::start(&format!("{UNPACED}connect_timeout = '1s'"));
    for (answer, cause, most_connections) in [
        (
            &b"HTTP/1.1 400 Bad Request\r\n\r\n"[..],
            "not TLS; check the port, or use http://",
            1,
        ),
        (&[21, 3, 3, 0, 2, 2, 112], "serves no site of that name", 1),
        (HANDSHAKE_FAILURE, "refused the handshake", 2),
        (b"", "closed the connection in the handshake", 4),
    ] {
        let (site, connections) = raw_site(move |_, mut stream| stream.write_all(answer).unwrap());
        assert_fails(&intercepted(&daemon, site).ask(GET), &[cause]);
        assert!(
            connections.load(SeqCst) <= most_connections && !is_tunnelled(&daemon, site),
            "{cause}"
        );
    }
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let response = intercepted(&daemon, silent.local_addr().unwrap()).ask(GET);
    assert!(
        response.status() == 504 && response.text().contains("did not finish the TLS handshake")
    );
}

#[test]
fn a_site_with_only_old_ciphers_is_tunnelled_from_then_on_and_across_a_restart() {
    let daemon = Daemon::start(UNPACED);
    let sites = [old_site(HANDSHAKE_FAILURE), old_site(b"")];
    for site in sites {
        let mut wire = intercepted(&daemon, site);
        let response = wire.ask(GET);
        assert!(response.outcome() == (307, "tls") && response.text().contains("older TLS"));
        assert!(wire.is_closed() && is_tunnelled(&daemon, site));
    }
    let host = daemon.host("127.0.0.1");
    assert_eq!(
        (&host["tunnelled"], &host["auto_tunnel"]),
        (&true.into(), &"old-tls".into())
    );
    let status = daemon.command(&["status"]).output().unwrap().stdout;
    assert!(
        String::from_utf8(status)
            .unwrap()
            .contains("tunnelled automatically for old-tls")
    );
    eventually(|| daemon.logged("host is tunnelled automatically").len() == 1);
    let saved = || std::fs::read_to_string(daemon.state_file("tunnels.json")).unwrap_or_default();
    eventually(|| saved().contains(&sites[1].to_string()));
    let folder = daemon.folder.clone();
    drop(daemon);
    assert!(is_tunnelled(
        &Daemon::start_in(folder, UNPACED, &[]),
        sites[0]
    ));
}

#[test]
fn one_failed_handshake_does_not_tunnel_a_site_that_has_spoken_modern_tls() {
    let root = Certificate::ca("root", None);
    let closing = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";
    let modern = Site::replying_on("127.0.0.1", Certificate::leaf(&root).serve(&[]), &[closing]);
    let ways = [modern.address, old_site(HANDSHAKE_FAILURE)];
    let count = AtomicUsize::new(0);
    let (site, _) = raw_site(move |record, mut client| {
        let mut server = TcpStream::connect(ways[count.fetch_add(1, SeqCst).min(1)]).unwrap();
        server.write_all(record).unwrap();
        let mut from_client = client.try_clone().unwrap();
        let mut to_server = server.try_clone().unwrap();
        std::thread::spawn(move || std::io::copy(&mut from_client, &mut to_server));
        std::thread::spawn(move || std::io::copy(&mut server, &mut client));
    });
    let daemon = Daemon::start(&format!("{FAST}max_attempts = 1\n{}", root.trusted()));
    assert_eq!(
        [(); 2].map(|()| intercepted(&daemon, site).ask(GET).status()),
        [200, 502]
    );
    assert!(daemon.host("127.0.0.1")["auto_tunnel"].is_null());
}

#[test]
fn a_client_that_follows_redirects_is_sent_to_the_tunnel_and_never_to_another_host() {
    let daemon = Daemon::start(UNPACED);
    for (path, agent, status, location) in [
        ("/page?a=1", "bot/1", 307, Some("/page?a=1")),
        ("//other.test/", "bot/1", 502, None),
        ("/", "Scrapy/2", 502, None),
    ] {
        let request = format!("GET {path} HTTP/1.1\r\nHost: a\r\nUser-Agent: {agent}\r\n\r\n");
        let response = intercepted(&daemon, old_site(HANDSHAKE_FAILURE)).ask(request);
        assert_eq!(
            (response.outcome(), response.header("location")),
            ((status, "tls"), location)
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_http2_client_is_moved_to_the_tunnel_too() {
    let daemon = Daemon::start(UNPACED);
    let site = old_site(HANDSHAKE_FAILURE);
    let client = Http2Client::connect(&daemon, site).await.unwrap();
    assert_eq!(whole(client.get("/")).await.unwrap().status(), 307);
    _ = tokio::time::timeout(PATIENCE, client.connection)
        .await
        .expect("the daemon ends the connection");
    assert!(is_tunnelled(&daemon, site));
}

/// Sends a CONNECT with these fields, each of which ends in `\r\n`.
fn connect_with(daemon: &Daemon, site: impl std::fmt::Display, fields: &str) -> (Message, Wire) {
    let mut wire = daemon.wire();
    (
        wire.ask(format!("CONNECT {site} HTTP/1.0\r\n{fields}\r\n")),
        wire,
    )
}

const GET_IN_A_SESSION: &str = "GET / HTTP/1.1\r\nHost: site\r\nPoliteproxy-Session: one\r\n\r\n";

#[test]
fn a_client_that_names_no_session_is_tunnelled_through_a_pool_of_several_exits() {
    let site = old_site(HANDSHAKE_FAILURE);
    let exits = [SocksExit::to(site), SocksExit::to(site)];
    let list = exits
        .each_ref()
        .map(|exit| format!("socks5h://a:b@{}", exit.address));
    let daemon = Daemon::start(&format!(
        "{FAST}pool = 'p'\n[[pools]]\nname = 'p'\nproxies = {list:?}"
    ));
    assert_eq!(intercepted(&daemon, site).ask(GET).outcome(), (307, "tls"));
    assert!(is_tunnelled(&daemon, site));
    assert_fails(
        &intercepted(&daemon, site).ask(GET_IN_A_SESSION),
        &["Politeproxy-Session"],
    );
}

const ON_A_PATH: &str = "[[hosts]]\nmatch = '*'\npath = '/other'\n";
const OWN_ROOTS: &str = "Politeproxy-Own-Roots: true\r\n";

#[test]
fn a_client_cannot_ask_for_a_tunnel_that_would_pass_a_bound() {
    let site = Site::replying(&[OK]);
    for (settings, because) in [
        ("quota = '9/day'".into(), "from `quota`"),
        (format!("{ON_A_PATH}deny = true"), "from `deny`"),
    ] {
        let daemon = Daemon::start(&format!("{FAST}{settings}"));
        let refusal = connect_with(&daemon, site.address, OWN_ROOTS).0;
        assert_fails(&refusal, &["roots of its own", because]);
    }
    assert_eq!(site.connections(), 0);
}

#[test]
fn one_client_with_roots_of_its_own_is_tunnelled_alone_and_beside_any_pool() {
    let site = Site::replying(&[OK]);
    let exit = SocksExit::to(site.address);
    let daemon = Daemon::start(&format!(
        "{FAST}pool = 'direct'\n[[pools]]\nname = 'p'\nproxies = ['socks5h://a:b@{}']",
        exit.address
    ));
    let (reply, mut tunnel) = connect_with(&daemon, site.address, OWN_ROOTS);
    assert_eq!(reply.status(), 200);
    assert_eq!(tunnel.ask(GET).header("politeproxy-request-id"), None);
    assert_eq!(daemon.host("127.0.0.1")["auto_tunnel"], "own-roots");
    daemon.get(&site.url("/"));
    assert_eq!(daemon.host("127.0.0.1")["tunnelled"], false);
}

#[test]
fn no_tunnel_is_chosen_where_a_request_in_it_could_pass_a_bound_or_name_another_route() {
    let site = old_site(HANDSHAKE_FAILURE);
    let unusual = format!("a-.localhost:{}", site.port());
    let exits = [SocksExit::to(site), SocksExit::to(site)];
    let [one, two] = exits
        .each_ref()
        .map(|exit| format!("'socks5h://a:b@{}'", exit.address));
    let pool =
        |name: &str, exits: &str| format!("[[pools]]\nname = '{name}'\nproxies = [{exits}]\n");
    for (settings, because) in [
        ("auto_tunnel = false".into(), "`auto_tunnel` is false"),
        ("quota = '9/day'".into(), "from `quota`"),
        (format!("{ON_A_PATH}quota = '9/day'"), "from `quota`"),
        (format!("{ON_A_PATH}deny = true"), "from `deny`"),
        (
            format!("pool = 'direct'\n{}", pool("p", &one)),
            "Politeproxy-Pool",
        ),
        (
            format!("pool = 'p'\n{}{}", pool("p", &one), pool("q", &two)),
            "Politeproxy-Pool",
        ),
        (
            format!("pool = 'p'\n{}", pool("p", &format!("{one}, {two}"))),
            "Politeproxy-Session",
        ),
        (
            format!(
                "pool = 'p'\n{}",
                pool("p", &one.replace("a:b", "a-{session}:b"))
            ),
            "Politeproxy-Session",
        ),
        (
            format!("pool = 'p'\n{}{ON_A_PATH}pool = 'direct'", pool("p", &one)),
            "a rule names another pool",
        ),
    ] {
        let daemon = Daemon::start(&format!("{FAST}{settings}"));
        assert_fails(
            &intercepted(&daemon, site).ask(GET_IN_A_SESSION),
            &["older TLS", because, "set https = \"tunnel\""],
        );
        assert!(!is_tunnelled(&daemon, site), "{settings}");
        assert_fails(
            &connect_with(&daemon, &unusual, "").0,
            &["its name", because, "set https = \"tunnel\""],
        );
        eventually(|| daemon.log().contains(because));
    }
}

#[test]
fn a_remembered_tunnel_is_not_used_once_a_header_could_choose_a_pool() {
    let site = old_site(HANDSHAKE_FAILURE);
    let daemon = Daemon::start(FAST);
    assert_eq!(intercepted(&daemon, site).ask(GET).outcome(), (307, "tls"));
    eventually(|| daemon.state_file("tunnels.json").exists());
    let folder = daemon.folder.clone();
    drop(daemon);
    let pool = format!(
        "pool = 'direct'\n[[pools]]\nname = 'p'\nproxies = ['http://{}']",
        closed_port().1
    );
    assert!(!is_tunnelled(
        &Daemon::start_in(folder, &format!("{FAST}{pool}"), &[]),
        site
    ));
}

#[test]
fn the_old_hello_and_the_tunnel_leave_by_the_only_route_that_a_request_could_take() {
    let exit = SocksExit::to(old_site(HANDSHAKE_FAILURE));
    let (_holder, site) = closed_port();
    for (default, fields) in [("p", ""), ("direct", "Politeproxy-Pool: p\r\n")] {
        let pool = format!(
            "pool = '{default}'\n[[pools]]\nname = 'p'\nproxies = ['socks5h://a:b@{}']",
            exit.address
        );
        let daemon = Daemon::start(&format!("{FAST}{pool}"));
        let mut wire = connect_with(&daemon, site, fields)
            .1
            .start_tls("127.0.0.1", &daemon.ca_pem());
        assert_eq!(wire.ask(GET).outcome(), (307, "tls"));
        let mut wire = connect_with(&daemon, site, fields).1;
        wire.send(b"\0echo");
        assert_eq!(wire.bytes(5).unwrap(), b"\0echo");
    }
}

#[test]
fn another_programs_list_of_tunnels_is_left_as_it_is() {
    let daemon = Daemon::start(FAST);
    let site = old_site(HANDSHAKE_FAILURE);
    std::fs::write(daemon.state_file("tunnels.json"), "[\"mine\"]").unwrap();
    assert_eq!(intercepted(&daemon, site).ask(GET).outcome(), (307, "tls"));
    eventually(|| daemon.log().contains("tunnels.json is not politeproxy's"));
    assert!(is_tunnelled(&daemon, site));
    assert_eq!(
        std::fs::read_to_string(daemon.state_file("tunnels.json")).unwrap(),
        "[\"mine\"]"
    );
}

#[test]
fn unusual_host_names_are_served() {
    let root = Certificate::ca("root", None);
    let wildcard = SanType::DnsName("*.blogs.localhost".try_into().unwrap());
    let port = site(
        Certificate::new("leaf", Some(&root), |params| {
            params.subject_alt_names = vec![wildcard]
        })
        .serve(&[]),
    )
    .address
    .port();
    let daemon = Daemon::start(&format!("{FAST}{}", root.trusted()));
    for name in [
        "a_b.blogs.localhost",
        "123.blogs.localhost",
        "a.blogs.localhost.",
        "a-.blogs.localhost",
    ] {
        assert_eq!(
            daemon.get(&format!("https://{name}:{port}/")).text(),
            "ok",
            "{name}"
        );
    }
    assert_fails(
        &daemon.get(&format!("https://a-.localhost:{port}/")),
        &["for another name (*.blogs.localhost)"],
    );
    assert!(is_tunnelled(
        &daemon,
        format!("-a.localhost:{}", old_site(b"").port())
    ));
    assert_eq!(daemon.host("-a.localhost")["auto_tunnel"], "host-name");
}
