//! Wires the parts together, runs them, and drains them.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::fetch::Fetcher;
use crate::proxy::Proxy;
use crate::scheduler::{Scheduler, Store};
use crate::settings::Settings;
use crate::stream::BoxError;
use crate::target::{Origin, Scheme};
use crate::upstream::{Guard, Upstream};
use crate::{admin, tls};

/// How often idle connections and idle hosts are looked over.
const SWEEP_INTERVAL: Duration = Duration::from_secs(15);
const LAST_SAVE_TIME: Duration = Duration::from_secs(2);
/// A scraper opens its connections all at once.
const BACKLOG: u32 = 4096;

/// Runs until SIGTERM or SIGINT, and then until the requests in flight have ended.
pub async fn serve(settings: Settings) -> Result<(), BoxError> {
    let mut stop = StopSignals::listen()?;
    // Each request holds two descriptors, and the usual soft limit is 1024.
    _ = rlimit::increase_nofile_limit(u64::MAX);
    let (listener, admin_listener) = (bind(settings.listen, "listen")?, bind(settings.admin, "admin")?);
    let (listen, admin) = (listener.local_addr()?, admin_listener.local_addr()?);
    let (leaves, roots) = tls::prepare(&settings.tls, &settings.state_dir)?;
    let guard = Guard { listen, admin, allowed: settings.access.allow_destinations.clone() };
    let store = Arc::new(Store::open(&settings.state_dir));
    let scheduler = Arc::new(Scheduler::new(store.clone()));
    let fetcher =
        Fetcher::new(scheduler.clone(), Upstream::start(&settings.pools, guard, &roots)?, settings.client_timeout);
    let proxy = Arc::new(Proxy::new(settings, fetcher, leaves));

    // So that a saved pause shows in the API and the metrics before any request has met it.
    store
        .paused()
        .iter()
        .filter_map(|name| Origin::parse(Scheme::Https, name).ok())
        .for_each(|origin| _ = proxy.host(&origin));
    tokio::spawn(admin::serve(proxy.clone(), admin_listener));
    tokio::spawn(store.clone().keep_saved());
    tokio::spawn(sweep(proxy.clone()));
    let serving = tokio::spawn(proxy.clone().serve(listener));
    tracing::info!(%listen, %admin, ca_bundle = %proxy.leaves.bundle_path().display(), "ready");

    stop.next().await;
    tracing::info!("draining");
    scheduler.drain();
    tokio::select! {
        _ = serving => tracing::info!("stopped"),
        () = tokio::time::sleep(proxy.settings().drain_timeout) => tracing::warn!("stopped with requests in flight: `drain_timeout` passed"),
        () = stop.next() => tracing::warn!("stopped with requests in flight: a second signal came"),
    }
    _ = tokio::time::timeout(LAST_SAVE_TIME, store.save()).await;
    Ok(())
}

fn bind(address: SocketAddr, key: &str) -> Result<TcpListener, String> {
    let open = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    open().map_err(|error| {
        format!("cannot listen on {address} (`{key}`): {error}; free it, or choose another with --{key}")
    })
}

async fn sweep(proxy: Arc<Proxy>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        proxy.fetcher.upstream.sweep();
        proxy.fetcher.scheduler.sweep();
    }
}

struct StopSignals([Signal; 2]);

impl StopSignals {
    fn listen() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
