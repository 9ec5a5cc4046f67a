//! Scripted sites that remember what they were sent.

use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::{Message, Wire};

pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

/// `fields` has a `\r\n` after each.
pub fn reply(status: u16, fields: &str) -> String {
    format!("HTTP/1.1 {status} Status\r\n{fields}Content-Length: 4\r\n\r\nsite")
}

pub fn page(fields: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 200 OK\r\n{fields}Content-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

pub struct Site {
    pub address: SocketAddr,
    scheme: &'static str,
    seen: Arc<Mutex<Vec<Message>>>,
    connections: Arc<AtomicUsize>,
}

impl Site {
    /// Gives these responses in turn, and then the last for ever. An empty one closes the
    /// connection.
    pub fn replying(responses: &[&str]) -> Self {
        Self::replying_on("127.0.0.1", None, responses)
    }

    pub fn replying_on(ip: &str, tls: Option<Arc<ServerConfig>>, responses: &[&str]) -> Self {
        let responses: Vec<String> = responses.iter().map(|&response| response.into()).collect();
        let turn = AtomicUsize::new(0);
        Self::scripted_on(ip, tls, move |_, wire| {
            let response = &responses[turn.fetch_add(1, Ordering::SeqCst).min(responses.len() - 1)];
            !response.is_empty() && wire.send(response)
        })
    }

    /// `script` answers each request, and says whether to keep the connection.
    pub fn scripted(script: impl Fn(&Message, &mut Wire) -> bool + Send + Sync + 'static) -> Self {
        Self::scripted_on("127.0.0.1", None, script)
    }

    pub fn scripted_on(
        ip: &str,
        tls: Option<Arc<ServerConfig>>,
        script: impl Fn(&Message, &mut Wire) -> bool + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind((ip, 0)).unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let site = Self {
            address: listener.local_addr().unwrap(),
            scheme,
            seen: Arc::default(),
            connections: Arc::default(),
        };
        let seen = site.seen.clone();
        let connections = site.connections.clone();
        let script = Arc::new(script);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                connections.fetch_add(1, Ordering::SeqCst);
                stream.set_nodelay(true).unwrap();
                let mut wire = match &tls {
                    Some(config) => Wire::new(StreamOwned::new(
                        ServerConnection::new(config.clone()).unwrap(),
                        stream,
                    )),
                    None => Wire::new(stream),
                };
                let seen = seen.clone();
                let script = script.clone();
                thread::spawn(move || {
                    while let Some(request) = wire.message() {
                        seen.lock().unwrap().push(request.clone());
                        if !script(&request, &mut wire) {
                            break;
                        }
                    }
                });
            }
        });
        site
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}://{}{path}", self.scheme, self.address)
    }

    pub fn seen(&self) -> Vec<Message> {
        self.seen.lock().unwrap().clone()
    }

    pub fn paths(&self) -> Vec<String> {
        self.seen()
            .iter()
            .map(|request| request.target().into())
            .collect()
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }
}

/// A private CA for sites.
pub struct SiteCa {
    issuer: CertifiedIssuer<'static, KeyPair>,
    file: tempfile::NamedTempFile,
}

impl SiteCa {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(DnType::CommonName, "site CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, issuer.pem()).unwrap();
        Self { issuer, file }
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    pub fn key_pem(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    pub fn path(&self) -> &str {
        self.file.path().to_str().unwrap()
    }

    /// The settings that make a daemon trust this CA.
    pub fn trusted(&self) -> String {
        format!("[tls]\nextra_roots = ['{}']\n", self.path())
    }

    pub fn certify(&self, name: &str) -> Option<Arc<ServerConfig>> {
        let key = KeyPair::generate().unwrap();
        let cert = CertificateParams::new([name.into()])
            .unwrap()
            .signed_by(&key, &self.issuer)
            .unwrap();
        let builder = ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        );
        let builder = builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth();
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        Some(Arc::new(
            builder
                .with_single_cert(vec![cert.der().clone()], key)
                .unwrap(),
        ))
    }
}
