//! A run's own port, from which its scraper's connections are carried to a shared daemon under the
//! run's name.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};

use crate::cli::admin_client::{self, AdminClient, AdminError, TIME_LIMIT};
use crate::cli::running::Running;
use crate::daemon::BACKLOG;
use crate::error::{Failure, Reason};
use crate::history::RunId;
use crate::net::peer::{Peer, User};
use crate::net::stream::{Body, BoxError};
use crate::proxy::{HOLD_HOST, JOIN_HOST, RUN_HEADER, listener};
use crate::settings::exit::Credentials;

const RECONNECT_AFTER: Duration = Duration::from_millis(250);
/// A connection waits this long for a daemon that is away.
const RESTART_TIME: Duration = Duration::from_secs(60);
const MAX_REFUSAL_BYTES: usize = 4096;
const RESTARTED: &str =
    "the daemon stopped during the run, so what was lost before that is not counted or listed";

type Carried = TokioIo<Upgraded>;

pub struct Relay {
    pub address: SocketAddr,
    link: Arc<Link>,
}

struct Link {
    daemon: SocketAddr,
    admin: AdminClient,
    run: RunId,
    login: Option<Credentials>,
    /// What the summary must say of the link.
    trouble: Mutex<Option<String>>,
}

impl Relay {
    /// It lasts as long as the process. `way_in` is the daemon's port, or that of a run around this
    /// one.
    pub async fn open(
        daemon: &Running,
        way_in: SocketAddr,
        run: RunId,
        login: Option<&Credentials>,
    ) -> Result<Self, BoxError> {
        // Each of the scraper's connections takes two descriptors.
        _ = rlimit::increase_nofile_limit(u64::MAX);
        let link = Arc::new(Link {
            daemon: way_in,
            admin: daemon.admin.clone(),
            run,
            login: login.cloned(),
            trouble: Mutex::default(),
        });
        let held = link
            .open(HOLD_HOST)
            .await
            .and_then(|answer| answer.map_err(|refusal| refusal.message.into()));
        let held = held.map_err(|error| {
            format!("cannot use the running daemon at {}: {error}", link.daemon)
        })?;
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let listener = socket.listen(BACKLOG)?;
        let address = listener.local_addr()?;
        tokio::spawn(link.clone().hold(held));
        tokio::spawn(link.clone().serve(listener));
        Ok(Self { address, link })
    }

    pub fn trouble(&self) -> Option<String> {
        self.link.trouble.lock().clone()
    }
}

impl Link {
    /// Keeps the run open, and opens it again in a daemon that has been restarted.
    async fn hold(self: Arc<Self>, mut held: Carried) {
        loop {
            _ = held.read_u8().await;
            *self.trouble.lock() = Some(RESTARTED.into());
            held = loop {
                match self.open_when_up(HOLD_HOST).await {
                    Ok(again) => break again,
                    Err(_) => sleep(RECONNECT_AFTER).await,
                }
            };
        }
    }

    async fn serve(self: Arc<Self>, listener: TcpListener) {
        loop {
            let (client, address) = listener::accept(&listener).await;
            // The daemon takes these connections for our user's.
            if Peer::of_client(&client, address).user == User::Own {
                tokio::spawn(self.clone().carry(client));
            } else {
                tokio::spawn(turn_away(client));
            }
        }
    }

    async fn carry(self: Arc<Self>, mut client: TcpStream) {
        _ = client.set_nodelay(true);
        let has_ended_well = match timeout(RESTART_TIME, self.open_when_up(JOIN_HOST)).await {
            Ok(Ok(mut daemon)) => tokio::io::copy_bidirectional(&mut client, &mut daemon)
                .await
                .is_ok(),
            Ok(Err(refusal)) => {
                self.trouble.lock().get_or_insert_with(|| {
                    format!("the daemon refused connections: {}", refusal.message)
                });
                return listener::refuse_connection(client, &refusal, None).await;
            }
            Err(_) => false,
        };
        // A client could take a plain close for the end of a whole response.
        if !has_ended_well {
            _ = socket2::SockRef::from(&client).set_linger(Some(Duration::ZERO));
        }
    }

    async fn open_when_up(&self, name: &str) -> Result<Carried, Failure> {
        loop {
            match self.open(name).await {
                Ok(opened) => return opened,
                Err(_) => sleep(RECONNECT_AFTER).await,
            }
        }
    }

    /// The inner error is the daemon's refusal.
    async fn open(&self, name: &str) -> Result<Result<Carried, Failure>, BoxError> {
        let (stream, user) = admin_client::dial(self.daemon).await?;
        if !self.admin.trusts(user) {
            return Err(AdminError::Stranger(self.daemon).into());
        }
        stream.set_nodelay(true)?;
        let target = format!("{name}:80");
        let mut request = Request::connect(&target)
            .header(header::HOST, &target)
            .header(RUN_HEADER, self.run.expose());
        if let Some(Credentials { user, password }) = &self.login {
            let login = BASE64_STANDARD.encode(format!("{}:{}", user.expose(), password.expose()));
            request = request.header(header::PROXY_AUTHORIZATION, format!("Basic {login}"));
        }
        let asking = async {
            let response = admin_client::speak_http(stream)
                .await?
                .send_request(request.body(Body::default())?)
                .await?;
            if !response.status().is_success() {
                let status = response.status();
                let text = Limited::new(response.into_body(), MAX_REFUSAL_BYTES)
                    .collect()
                    .await?
                    .to_bytes();
                return Ok(Err(refusal(status, admin_client::printable(&text))));
            }
            Ok(Ok(TokioIo::new(hyper::upgrade::on(response).await?)))
        };
        timeout(TIME_LIMIT, asking).await?
    }
}

fn refusal(status: StatusCode, message: String) -> Failure {
    match status {
        StatusCode::PROXY_AUTHENTICATION_REQUIRED => Failure::new(Reason::Unauthorized, message),
        StatusCode::SERVICE_UNAVAILABLE => {
            Failure::new(Reason::Overloaded, message).retry_after(Duration::from_secs(1))
        }
        _ => Failure::new(Reason::BadRequest, message),
    }
}

async fn turn_away(client: TcpStream) {
    let message =
        "This port serves only the user who started the run; for others, see `politeproxy env`.";
    listener::refuse_connection(client, &Failure::new(Reason::Unauthorized, message), None).await;
}
