//! The side that faces clients: the listener, access, interception, and the request pipeline.

mod auto_tunnels;
mod caller;
mod come_back;
mod connection;
mod headers;
mod hints;
mod http2;
mod intercept;
mod keep_waiting;
mod local_reply;
mod normalise;
mod pipeline;
mod record;
mod request_tracker;
mod runs;
mod serve;
mod site_wishes;
mod socket;
mod splice;
mod tunnel_fallback;
mod tunnel_grants;
mod tunnel_obstacle;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use parking_lot::RwLock;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use auto_tunnels::AutoTunnels;
use hints::Hints;
use request_tracker::RequestTracker;
use runs::Runs;
pub use runs::{HOLD_HOST, JOIN_HOST, RUN_HEADER, Run};
use socket::Socket;
use tunnel_grants::TunnelGrants;

use crate::cache::Cache;
use crate::error::{Failure, Reason};
use crate::fetch::Fetcher;
use crate::history::LostUrls;
use crate::net::http1::{ReplyMode, Server};
use crate::net::origin::Origin;
use crate::net::peer::Peer;
use crate::robots::Robots;
use crate::scheduler::{Asked, HostEvent, HostHandle};
use crate::settings::{Mode, Settings};
use crate::tls::{Leaves, RootsDigest};

/// Beyond `max_connections`, this many more connections are answered with an error. The rest are closed unanswered.
const MAX_BEING_TURNED_AWAY: usize = 256;
const TURN_AWAY_TIME: Duration = Duration::from_secs(2);
/// The wait after a failed accept, which nearly always means that file descriptors have run out.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(250);

pub struct Proxy {
    settings: RwLock<Arc<Settings>>,
    pub fetcher: Arc<Fetcher>,
    pub cache: Cache,
    pub tracker: RequestTracker,
    pub lost: LostUrls,
    pub runs: Runs,
    /// What sites are verified against.
    pub roots: RwLock<RootsDigest>,
    robots: Robots,
    /// As it was at the start, since a reload does not change it.
    is_offline: bool,
    pub leaves: Leaves,
    hints: Hints,
    auto_tunnels: AutoTunnels,
    tunnel_grants: TunnelGrants,
    /// This daemon's entry in `Via`.
    via: HeaderValue,
}

impl Proxy {
    pub fn new(settings: Settings, fetcher: Fetcher, leaves: Leaves) -> Self {
        let via = format!("1.1 politeproxy-{:08x}", rand::random::<u32>());
        let cache = Cache::new(&settings, fetcher.scheduler.sinks.store.secret);
        Self {
            robots: Robots::new(cache.clone()),
            runs: Runs::new(settings.private_run, cache.clone()),
            is_offline: settings.offline,
            roots: RwLock::default(),
            cache,
            auto_tunnels: AutoTunnels::load(&settings.state_dir),
            tunnel_grants: TunnelGrants::default(),
            tracker: RequestTracker::default(),
            lost: LostUrls::default(),
            settings: RwLock::new(Arc::new(settings)),
            fetcher: Arc::new(fetcher),
            leaves,
            hints: Hints::default(),
            via: via.try_into().expect("it is plain text"),
        }
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.read().clone()
    }

    pub fn replace_settings(&self, settings: Settings) {
        self.fetcher.observer.keep_only(|host| {
            let policy = settings.rules.policy(&Origin::https(host.clone()));
            matches!(policy.mode(), Mode::Observe { .. })
        });
        *self.settings.write() = Arc::new(settings);
        self.auto_tunnels.clear();
    }

    /// Enters a host in the table, with the budgets of all its paths.
    pub fn host(&self, origin: &Origin) -> Result<HostHandle, Failure> {
        self.fetcher.scheduler.host(&origin.host, &self.settings().rules.all_budgets(origin), Asked::default())
    }

    /// Serves until a drain begins, and then until the last connection has ended.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let (served, turned_away) = (TaskTracker::new(), TaskTracker::new());
        while let Some((stream, peer)) = self.fetcher.scheduler.draining.run_until_cancelled(accept(&listener)).await {
            if served.len() < self.settings().max_connections as usize {
                let peer = Peer::of_client(&stream, peer);
                served.spawn(serve::serve(self.clone(), Socket::new(stream, self.settings().client_timeout), peer));
                continue;
            }
            self.hints.too_many_connections();
            self.fetcher.scheduler.other_hosts().count(HostEvent::Refusal(Reason::Overloaded));
            if turned_away.len() < MAX_BEING_TURNED_AWAY {
                turned_away.spawn(turn_away(self.clone(), stream));
            }
        }
        drop(listener);
        served.close();
        served.wait().await;
    }

    pub fn is_draining(&self) -> bool {
        self.fetcher.scheduler.draining.is_cancelled()
    }
}

pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    let mut has_warned = false;
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!("cannot accept connections for now ({error}); check the limit on open files");
                }
                sleep(ACCEPT_BACKOFF).await;
            }
        }
    }
}

async fn turn_away(proxy: Arc<Proxy>, stream: TcpStream) {
    let message = "The proxy has too many connections; open fewer, or raise `max_connections`.";
    let failure = Failure::new(Reason::Overloaded, message).retry_after(Duration::from_secs(1));
    refuse_connection(stream, &failure, Some(&proxy)).await;
}

/// Answers a connection's first request with `failure`, and closes it.
pub async fn refuse_connection(stream: TcpStream, failure: &Failure, proxy: Option<&Proxy>) {
    let mut server = Server::new(Box::new(stream));
    if let Some(Ok((_, mode))) = server.next(TURN_AWAY_TIME).await {
        let refusal = match proxy {
            Some(proxy) => local_reply::early_refusal(failure, proxy),
            None => local_reply::refusal(failure),
        };
        _ = timeout(TURN_AWAY_TIME, server.respond(refusal, &ReplyMode { keeps_alive: false, ..mode })).await;
    }
}
