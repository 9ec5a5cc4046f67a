//! The side that faces clients: the listener, access, interception, and the request pipeline.

mod auto_tunnels;
mod caller;
mod come_back;
mod connection;
mod distrust;
mod headers;
mod hints;
mod http2;
mod intercept;
mod keep_waiting;
pub mod listener;
mod local_reply;
mod normalise;
mod own_services;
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

use std::sync::Arc;

use http::HeaderValue;
use parking_lot::RwLock;

use auto_tunnels::AutoTunnels;
use hints::Hints;
use own_services::OwnServices;
use request_tracker::RequestTracker;
use runs::Runs;
pub use runs::{HOLD_HOST, JOIN_HOST, RUN_HEADER, Run};
use tunnel_grants::TunnelGrants;

use crate::cache::Cache;
use crate::error::Failure;
use crate::fetch::Fetcher;
use crate::history::LostUrls;
use crate::net::origin::Origin;
use crate::politeness::Asked;
use crate::robots::Robots;
use crate::scheduler::HostHandle;
use crate::settings::{Mode, Settings};
use crate::tls::{Leaves, RootsDigest};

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
    own_services: OwnServices,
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
            own_services: OwnServices::default(),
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
        self.fetcher.scheduler.host(
            &origin.host,
            &self.settings().rules.all_budgets(origin),
            Asked::default(),
        )
    }

    pub fn is_draining(&self) -> bool {
        self.fetcher.scheduler.draining.is_cancelled()
    }
}
