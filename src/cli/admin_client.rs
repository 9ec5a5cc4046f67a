//! Talks to a running daemon's admin port. Any user can take a free port, so it looks at whose that
//! is.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, header};
use http_body_util::{BodyExt, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio::time::error::Elapsed;
use tokio::time::timeout;

use crate::admin::Challenge;
use crate::net::peer::{self, User};
use crate::net::stream::{Body, BoxError};
use crate::settings::{Secret, Settings};

pub const TIME_LIMIT: Duration = Duration::from_secs(20);
/// More than the longest list of hosts.
const MAX_BYTES: usize = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    #[error(
        "no daemon answers at {0} ({1}); start one with `politeproxy serve`, or name its admin port with --admin"
    )]
    NoAnswer(SocketAddr, BoxError),
    #[error(
        "what holds {0} does not answer in time; if it is a daemon that was suspended, resume it"
    )]
    TimedOut(SocketAddr),
    #[error("{0} is not the admin port of politeproxy; name that with --admin")]
    NotOurs(SocketAddr),
    #[error("the daemon at {0} is of another version of politeproxy; restart it with this one")]
    OtherVersion(SocketAddr),
    #[error(
        "the daemon at {0} belongs to another user, who could read your requests; if it is meant for you, give it \
         and this command the same `access.admin_token` or `access.users`"
    )]
    Stranger(SocketAddr),
    #[error("{0}")]
    Refused(String),
}

#[derive(Clone)]
pub struct AdminClient {
    pub address: SocketAddr,
    token: Option<Secret>,
    password: Option<Secret>,
    /// The other user whose daemon has been shown to be meant for us.
    trusted: Arc<OnceLock<User>>,
    /// Whether any other user's daemon is read too. It never gets the token.
    reads_strangers: bool,
}

impl AdminClient {
    pub fn new(settings: &Settings) -> Self {
        Self {
            address: reachable(settings.admin),
            token: settings.access.admin_token.clone(),
            password: settings
                .access
                .first_user()
                .map(|(_, password)| password.clone()),
            trusted: Arc::default(),
            reads_strangers: true,
        }
    }

    pub fn at(&self, address: SocketAddr) -> Self {
        Self {
            address,
            trusted: Arc::default(),
            ..self.clone()
        }
    }

    /// For what a scraper is to rely on.
    pub fn without_strangers(&self) -> Self {
        Self {
            reads_strangers: false,
            ..self.clone()
        }
    }

    pub fn trusts(&self, user: User) -> bool {
        matches!(user, User::Own | User::Remote) || self.trusted.get() == Some(&user)
    }

    pub async fn get(&self, path: &str) -> Result<Bytes, AdminError> {
        self.ask(Method::GET, path).await
    }

    pub async fn json<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
    ) -> Result<T, AdminError> {
        serde_json::from_slice(&self.ask(method, path).await?)
            .map_err(|_| AdminError::OtherVersion(self.address))
    }

    async fn ask(&self, method: Method, path: &str) -> Result<Bytes, AdminError> {
        let no_answer = |error: BoxError| match error.is::<Elapsed>() {
            true => AdminError::TimedOut(self.address),
            false => AdminError::NoAnswer(self.address, error),
        };
        let (stream, user) = dial(self.address).await.map_err(no_answer)?;
        if !self.trusts(user) && self.knows_a_secret(user).await {
            _ = self.trusted.set(user);
        }
        if !self.trusts(user) && !self.reads_strangers {
            return Err(AdminError::Stranger(self.address));
        }
        let token = self.token.as_ref().filter(|_| self.trusts(user));
        let response = exchange(stream, method, path, token)
            .await
            .map_err(no_answer)?;
        match response.headers().get(header::X_CONTENT_TYPE_OPTIONS) {
            None => Err(AdminError::NotOurs(self.address)),
            Some(_) if response.status().is_success() => Ok(response.into_body()),
            Some(_) => Err(AdminError::Refused(printable(response.body()))),
        }
    }

    async fn knows_a_secret(&self, user: User) -> bool {
        for secret in self.token.iter().chain(&self.password) {
            let challenge = Challenge::new(self.address);
            if let Ok((stream, answering)) = dial(self.address).await
                && answering == user
                && let Ok(answer) =
                    exchange(stream, Method::GET, &challenge.question(secret), None).await
                && challenge.is_answered(secret, answer.body())
            {
                return true;
            }
        }
        false
    }
}

/// Also says whose port it is.
pub async fn dial(address: SocketAddr) -> Result<(TcpStream, User), BoxError> {
    let dialling = async {
        let stream = TcpStream::connect(address).await?;
        let user = peer::server_user(&stream).await?;
        Ok((stream, user))
    };
    timeout(TIME_LIMIT, dialling).await?
}

async fn exchange(
    stream: TcpStream,
    method: Method,
    path: &str,
    token: Option<&Secret>,
) -> Result<Response<Bytes>, BoxError> {
    let mut request = Request::builder()
        .method(method)
        .uri(path)
        .header(header::HOST, stream.peer_addr()?.to_string());
    if let Some(token) = token {
        request = request.header(header::AUTHORIZATION, format!("Bearer {}", token.expose()));
    }
    let exchanging = async {
        let response = speak_http(stream)
            .await?
            .send_request(request.body(Body::default())?)
            .await?;
        let (head, body) = response.into_parts();
        Ok(Response::from_parts(
            head,
            Limited::new(body, MAX_BYTES).collect().await?.to_bytes(),
        ))
    };
    timeout(TIME_LIMIT, exchanging).await?
}

pub async fn connect(address: SocketAddr) -> Result<http1::SendRequest<Body>, BoxError> {
    speak_http(TcpStream::connect(address).await?).await
}

pub async fn speak_http(stream: TcpStream) -> Result<http1::SendRequest<Body>, BoxError> {
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

/// A daemon's complaint, for a terminal.
pub fn printable(body: &[u8]) -> String {
    crate::net::url_path::printable(String::from_utf8_lossy(body).trim())
}

/// An address to dial for one that is listened on.
pub fn reachable(address: SocketAddr) -> SocketAddr {
    match address {
        SocketAddr::V4(any) if any.ip().is_unspecified() => {
            (Ipv4Addr::LOCALHOST, any.port()).into()
        }
        SocketAddr::V6(any) if any.ip().is_unspecified() => {
            (Ipv6Addr::LOCALHOST, any.port()).into()
        }
        _ => address,
    }
}
