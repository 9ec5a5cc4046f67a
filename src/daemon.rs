//! Wires the parts together, runs them, reloads them and drains them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpSocket;
use tokio_util::task::TaskTracker;

use crate::admin;
use crate::fetch::Fetcher;
use crate::fleet::Fleet;
use crate::identity::Signer;
use crate::net::origin::{Origin, Scheme};
use crate::net::peer;
use crate::net::redact;
use crate::net::stream::BoxError;
use crate::proxy::Proxy;
use crate::scheduler::{Scheduler, StateSinks};
use crate::settings::{BudgetKey, NamedPath, Settings, SettingsError};
use crate::state::store::StateStore;
use crate::system;
use crate::tls::{self, RootsDigest};
use crate::upstream::{DestinationGuard, Upstream};
use crate::warc::Archive;

/// How often idle connections and idle hosts are swept.
const SWEEP_INTERVAL: Duration = Duration::from_secs(15);
const LAST_SAVE_TIME: Duration = Duration::from_secs(2);
const MAX_SHOWN_QUOTAS: usize = 100;
/// A scraper opens its connections all at once.
pub const BACKLOG: u32 = 4096;

pub struct Daemon {
    pub proxy: Arc<Proxy>,
    store: Arc<StateStore>,
    serving: TaskTracker,
    fixed_at_start: Vec<(&'static str, String)>,
}

impl Daemon {
    /// Call within a runtime. The daemon's settings then hold the addresses that it really has.
    pub fn start(mut settings: Settings) -> Result<Self, BoxError> {
        // Each request holds two descriptors, and the usual soft limit is 1024.
        _ = rlimit::increase_nofile_limit(u64::MAX);
        if let Some(cause) = peer::blindness() {
            tracing::warn!(
                "cannot tell this machine's users apart ({cause}); if it has others, set `access.users` and \
                 `access.admin_token`"
            );
        }
        let fixed_at_start = settings.fixed_at_start();
        let socket = bind(settings.listen, "listen")?;
        let admin_socket = bind(settings.admin, "admin")?;
        settings.listen = socket.local_addr()?;
        settings.admin = admin_socket.local_addr()?;
        system::files::guard_new_folder(&settings.state_dir);
        let (leaves, roots) = tls::prepare(&settings.tls, &settings.state_dir)?;
        let store = Arc::new(StateStore::open(&settings.state_dir));
        redact::use_key(store.secret.as_bytes());
        let identities = tls::Identities::load(&settings.rules)?;
        let signer = load_signer(&settings)?;
        let site_roots =
            roots.in_place_of_system(settings.tls.client_roots.as_deref(), leaves.ca_pem());
        let upstream =
            Upstream::start(&settings.pools, guard(&settings), &site_roots, &identities)?;
        let archive = settings.warc.as_ref().map(open_archive).transpose()?;
        // Only now, because whoever waits for the port goes on to read the CA, or to ask the admin
        // port.
        let admin_listener = admin_socket
            .listen(BACKLOG)
            .map_err(|error| cannot_listen(settings.admin, "admin", &error))?;
        let listener = socket
            .listen(BACKLOG)
            .map_err(|error| cannot_listen(settings.listen, "listen", &error))?;
        let (fleet, inbox) = match &settings.fleet {
            Some(fleet) => Some(Fleet::join(fleet, &roots, store.secret)?),
            None => Fleet::join_locally(&settings.state_dir, &store),
        }
        .unzip();
        let sinks =
            StateSinks::new(store.clone(), fleet.clone()).with_quotas_in(&settings.state_dir);
        let scheduler = Arc::new(Scheduler::new(Arc::new(sinks)));
        if let Some((fleet, inbox)) = fleet.zip(inbox) {
            tokio::spawn(scheduler.clone().follow_fleet(fleet, inbox));
        }
        let fetcher = Fetcher::new(scheduler, upstream, archive);
        *fetcher.signer.write() = signer;
        let proxy = Arc::new(Proxy::new(settings, fetcher, leaves));
        *proxy.roots.write() = RootsDigest::of(&site_roots);

        // So that a saved pause shows in the API and the metrics before any request has met it.
        for name in store.paused() {
            enter(&proxy, &name);
        }
        tokio::spawn(show_quotas(proxy.clone()));
        tokio::spawn(admin::serve(proxy.clone(), admin_listener));
        tokio::spawn(store.clone().keep_saved());
        tokio::spawn(sweep(proxy.clone()));
        let serving = TaskTracker::new();
        serving.spawn(proxy.clone().serve(listener));
        serving.close();
        Ok(Self {
            proxy,
            store,
            serving,
            fixed_at_start,
        })
    }

    /// Changes nothing unless all of `new` can be applied. Gives the changed keys that need a
    /// restart.
    pub fn reload(&self, mut new: Settings) -> Result<Vec<&'static str>, BoxError> {
        let old = self.proxy.settings();
        let changed = new
            .fixed_at_start()
            .into_iter()
            .filter(|fixed| !self.fixed_at_start.contains(fixed));
        let changed = changed.map(|(key, _)| key).collect();
        new.listen = old.listen;
        new.admin = old.admin;
        if new.access.is_open_to_all() && !new.listen.ip().to_canonical().is_loopback() {
            let advice = "keep `access.users` or `access.allow_clients` until a restart";
            return Err(format!("{} would be an open proxy; {advice}", new.listen).into());
        }
        let roots = tls::Roots::load(&new.tls.extra_roots)?;
        let identities = tls::Identities::load(&new.rules)?;
        let signer = load_signer(&new)?;
        self.proxy
            .fetcher
            .upstream
            .reconfigure(&new.pools, guard(&new), &roots, &identities)?;
        *self.proxy.fetcher.signer.write() = signer;
        *self.proxy.roots.write() = RootsDigest::of(&roots);
        self.proxy.replace_settings(new);
        self.proxy.fetcher.scheduler.sinks.quotas.retain(|_| false);
        tokio::spawn(show_quotas(self.proxy.clone()));
        Ok(changed)
    }

    /// False if `cut_short` came before the requests in flight had ended.
    pub async fn stop(&self, cut_short: impl Future) -> bool {
        self.proxy.fetcher.scheduler.drain();
        let is_drained = tokio::select! {
            () = self.serving.wait() => true,
            _ = cut_short => false,
        };
        self.proxy.fetcher.scheduler.save_last_sends();
        // Before leaving, since a run that then becomes the hub has only the file to go by.
        _ = tokio::time::timeout(LAST_SAVE_TIME, self.store.clone().save()).await;
        if let Some(fleet) = &self.proxy.fetcher.scheduler.sinks.fleet {
            fleet.leave().await;
        }
        if let Some(archive) = &self.proxy.fetcher.archive {
            archive.close().await;
        }
        is_drained
    }
}

fn load_signer(settings: &Settings) -> Result<Option<Arc<Signer>>, SettingsError> {
    settings
        .identity
        .as_ref()
        .map(|identity| Signer::load(identity).map(Arc::new))
        .transpose()
}

fn open_archive(file: &NamedPath) -> Result<Archive, SettingsError> {
    let cannot = |error| {
        format!(
            "cannot write {}: {error}; name a file in a folder that can be written",
            file.path.display()
        )
    };
    Archive::create(&file.path).map_err(|error| file.spot.error(cannot(error)))
}

fn guard(settings: &Settings) -> DestinationGuard {
    let allowed = settings.access.allow_destinations.clone();
    DestinationGuard {
        listen: settings.listen,
        admin: settings.admin,
        allowed,
    }
}

fn bind(address: SocketAddr, key: &str) -> Result<TcpSocket, String> {
    let open = || {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        system::allow_restart(&socket)?;
        socket.bind(address).map(|()| socket)
    };
    open().map_err(|error| cannot_listen(address, key, &error))
}

fn cannot_listen(address: SocketAddr, key: &str, error: &std::io::Error) -> String {
    format!(
        "cannot listen on {address} (`{key}`): {error}; free it, or choose another with --{key}"
    )
}

/// Enters the host of the budget with this name.
fn enter(proxy: &Proxy, name: &str) {
    if let Ok(origin) = Origin::parse(Scheme::Https, BudgetKey::named(name).split().0) {
        _ = proxy.host(&origin);
    }
}

/// So that what is left of a quota shows before any request has met it.
async fn show_quotas(proxy: Arc<Proxy>) {
    let quotas = &proxy.fetcher.scheduler.sinks.quotas;
    let accounts = quotas.book.accounts().await.unwrap_or_default();
    for (account, _) in accounts.iter().take(MAX_SHOWN_QUOTAS) {
        enter(&proxy, &account.scope);
    }
    quotas.refresh().await;
}

async fn sweep(proxy: Arc<Proxy>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        proxy.fetcher.upstream.sweep();
        proxy.fetcher.scheduler.sweep();
        proxy.runs.sweep(&proxy.fetcher.scheduler);
        proxy.cache.sweep().await;
        let quotas = &proxy.fetcher.scheduler.sinks.quotas;
        quotas.book.sweep().await;
        quotas.refresh().await;
    }
}
