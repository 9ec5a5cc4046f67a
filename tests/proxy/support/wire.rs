//! HTTP/1 by hand, so that tests see the very bytes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Instant;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
};

pub trait Duplex: Read + Write + Send {}

impl<T: Read + Write + Send> Duplex for T {}

pub struct Wire(pub BufReader<Box<dyn Duplex>>);

#[derive(Clone, Debug)]
pub struct Message {
    pub head: String,
    pub body: Vec<u8>,
    pub at: Instant,
}

impl Message {
    pub fn status(&self) -> u16 {
        self.target().parse().unwrap()
    }

    pub fn target(&self) -> &str {
        self.head.split(' ').nth(1).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut fields = self
            .head
            .lines()
            .skip(1)
            .filter_map(|line| line.split_once(':'));
        fields
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.trim())
    }

    pub fn number(&self, name: &str) -> u64 {
        self.header(name).unwrap().parse().unwrap()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    /// The status, and the reason if the proxy made the response.
    pub fn outcome(&self) -> (u16, &str) {
        (
            self.status(),
            self.header("politeproxy-reason").unwrap_or(""),
        )
    }

    pub fn seconds_after(&self, earlier: &Self) -> f64 {
        (self.at - earlier.at).as_secs_f64()
    }
}

impl Wire {
    pub fn new(stream: impl Duplex + 'static) -> Self {
        Self(BufReader::new(Box::new(stream)))
    }

    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(super::PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self::new(stream)
    }

    pub fn start_tls(self, name: &str, trusted_pem: &str) -> Self {
        let tls = ClientConnection::new(trusting(trusted_pem), name.to_owned().try_into().unwrap())
            .unwrap();
        Self::new(StreamOwned::new(tls, self.0.into_inner()))
    }

    pub fn accept_tls(self, config: Arc<ServerConfig>) -> Self {
        Self::new(StreamOwned::new(
            ServerConnection::new(config).unwrap(),
            self.0.into_inner(),
        ))
    }

    /// False if the other end has gone.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> bool {
        self.0
            .get_mut()
            .write_all(bytes.as_ref())
            .and_then(|()| self.0.get_mut().flush())
            .is_ok()
    }

    pub fn ask(&mut self, request: impl AsRef<[u8]>) -> Message {
        self.send(request);
        self.message().expect("a whole response")
    }

    pub fn head(&mut self) -> Option<Message> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head += &self.line()?;
        }
        Some(Message {
            head,
            body: Vec::new(),
            at: Instant::now(),
        })
    }

    /// `None` if the message is cut short.
    pub fn message(&mut self) -> Option<Message> {
        let mut message = self.head()?;
        if message.header("transfer-encoding").is_some() {
            while let Some(chunk) = Some(self.chunk()?).filter(|chunk| !chunk.is_empty()) {
                message.body.extend(chunk);
            }
        } else if let Some(length) = message.header("content-length") {
            message.body = self.bytes(length.parse().ok()?)?;
        }
        Some(message)
    }

    pub fn chunk(&mut self) -> Option<Vec<u8>> {
        let length = usize::from_str_radix(self.line()?.trim(), 16).ok()?;
        self.bytes(length).filter(|_| self.line().is_some())
    }

    pub fn bytes(&mut self, count: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).ok().map(|()| bytes)
    }

    /// Whether the other end closed, rather than sent more or stayed silent.
    pub fn is_closed(&mut self) -> bool {
        self.0.fill_buf().map_or_else(
            |error| error.kind() != std::io::ErrorKind::WouldBlock,
            <[u8]>::is_empty,
        )
    }

    fn line(&mut self) -> Option<String> {
        let mut line = String::new();
        self.0
            .read_line(&mut line)
            .ok()
            .filter(|_| line.ends_with('\n'))
            .map(|_| line)
    }
}

pub fn trusting(trusted_pem: &str) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_slice(trusted_pem.as_bytes()).unwrap())
        .unwrap();
    let builder =
        ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    Arc::new(config)
}
