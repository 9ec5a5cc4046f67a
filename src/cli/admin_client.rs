//! Talks to a running daemon's admin port.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, header};
use http_body_util::{BodyExt, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;

use crate::net::stream::{Body, BoxError};
use crate::settings::{Secret, Settings};

const TIME_LIMIT: Duration = Duration::from_secs(20);
/// More than the longest list of hosts.
const MAX_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub struct AdminClient {
    pub address: SocketAddr,
    token: Option<Secret>,
}

impl AdminClient {
    pub fn new(settings: &Settings) -> Self {
        Self { address: reachable(settings.admin), token: settings.access.admin_token.clone() }
    }

    pub async fn get(&self, path: &str) -> Result<Bytes, BoxError> {
        self.ask(Method::GET, path).await
    }

    pub async fn json<T: DeserializeOwned>(&self, method: Method, path: &str) -> Result<T, BoxError> {
        serde_json::from_slice(&self.ask(method, path).await?).map_err(|_| self.stranger())
    }

    async fn ask(&self, method: Method, path: &str) -> Result<Bytes, BoxError> {
        let address = self.address;
        let mut request = Request::builder().method(method).uri(path).header(header::HOST, address.to_string());
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {}", token.expose()));
        }
        let exchange = async {
            let mut sender = connect(address).await?;
            let (head, body) = sender.send_request(request.body(Body::default())?).await?.into_parts();
            Ok::<_, BoxError>((head, Limited::new(body, MAX_BYTES).collect().await?.to_bytes()))
        };
        let outcome = tokio::time::timeout(TIME_LIMIT, exchange).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        let (head, body) = outcome.map_err(|error| {
            format!("no daemon answers at {address} ({error}); start one with `politeproxy serve`, or name its admin port with --admin")
        })?;
        match head.headers.get(header::X_CONTENT_TYPE_OPTIONS) {
            None => Err(self.stranger()),
            Some(_) if head.status.is_success() => Ok(body),
            Some(_) => Err(String::from_utf8_lossy(&body).trim().into()),
        }
    }

    fn stranger(&self) -> BoxError {
        format!("{} is not the admin port of this version of politeproxy; name that with --admin", self.address).into()
    }
}

pub async fn connect(address: SocketAddr) -> Result<http1::SendRequest<Body>, BoxError> {
    let (sender, connection) = http1::handshake(TokioIo::new(TcpStream::connect(address).await?)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

/// An address to dial for one that is listened on.
pub fn reachable(address: SocketAddr) -> SocketAddr {
    match address {
        SocketAddr::V4(any) if any.ip().is_unspecified() => (Ipv4Addr::LOCALHOST, any.port()).into(),
        SocketAddr::V6(any) if any.ip().is_unspecified() => (Ipv6Addr::LOCALHOST, any.port()).into(),
        _ => address,
    }
}
