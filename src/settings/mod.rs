//! Flags, environment and file become validated settings. A wrong one is reported with its key, its
//! source and what is allowed.

mod access;
mod assignment;
mod bandwidth;
mod budget;
mod connect_timeout;
mod contact;
mod crawled;
mod descriptions;
mod error;
pub mod exit;
pub mod exit_list;
mod fleet;
mod host_pattern;
mod identity;
mod inherited;
mod known_services;
mod layers;
mod named_path;
mod outline;
mod path_patterns;
mod path_rules;
mod policy;
mod pools;
mod quota;
mod request_facts;
mod rules;
mod schema;
mod secret;
mod service_rules;
mod show;
mod site_tls;
mod sources;
mod system_proxy;
pub mod values;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use tracing::Level;

pub use access::Access;
pub use assignment::{Assignment, MaxRate};
pub use bandwidth::Bandwidth;
pub use budget::{BudgetKey, BudgetSpec, QuotaSpec, SlowRest};
pub use connect_timeout::{ConnectTimeout, LONGEST_TUNNEL_TIME};
pub use contact::is_email;
pub use crawled::Crawled;
pub use error::SettingsError;
pub use exit::{ExitAddress, Protocol};
pub use exit_list::ListedExit;
pub use fleet::FleetSettings;
pub use host_pattern::Pattern;
pub use identity::{AgentForm, DIRECTORY_PATH, IdentitySettings};
pub use inherited::{InheritedProxy, NODE_PROGRAMS, NoProxy};
pub use known_services::KnownService;
use layers::SettingsSection;
pub use named_path::NamedPath;
use named_path::{read_path, read_paths};
pub use path_patterns::Paths;
pub use policy::{
    CacheMode, Https, KeepWaiting, Mode, Policy, RetryMethods, RobotsMode, Subresources,
};
pub use pools::{Check, DIRECT, INHERITED_PREFIX, PoolSettings, Selection, Sticky};
pub use request_facts::RequestFacts;
pub use rules::Rules;
pub use schema::schema;
pub use secret::Secret;
pub use site_tls::{ClientFiles, TlsPolicy};
use sources::ENV_PREFIX;
pub use sources::Sources;
use values::choice;
pub use values::parse_duration;

use crate::history::RunId;

pub const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 4290);
pub const DEFAULT_ADMIN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 4291);
/// The pool that the `upstream` setting makes.
const UPSTREAM: &str = "upstream";

#[derive(Debug)]
pub struct Settings {
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    pub state_dir: PathBuf,
    pub client_timeout: Duration,
    pub drain_timeout: Duration,
    pub max_connections: u32,
    pub max_requests: u32,
    pub cache_size: usize,
    pub cache_disk_size: u64,
    pub offline: bool,
    pub warc: Option<NamedPath>,
    pub hooks: bool,
    /// No key sets this, but the flags of `run`.
    pub crawled: Crawled,
    pub rules: Rules,
    pub pools: Vec<PoolSettings>,
    pub tls: TlsSettings,
    pub access: Access,
    /// Whether the other users of this machine may be its clients, subject to `access`.
    pub serves_other_users: bool,
    pub fleet: Option<FleetSettings>,
    pub identity: Option<IdentitySettings>,
    pub log: LogSettings,
    /// No key sets this. It is the run whose private daemon this is.
    pub private_run: Option<RunId>,
    /// Likely mistakes that need not stop start-up.
    pub warnings: Vec<String>,
}

impl Settings {
    pub fn load(sources: &Sources) -> Result<Self, SettingsError> {
        let mut environment: config::Map<String, String> =
            sources.environment.iter().cloned().collect();
        environment.shift_remove(&format!("{ENV_PREFIX}_CONFIG"));
        let file = sources.settings_file();
        let root = SettingsSection::root(sources, environment, file.as_deref(), policy::KEYS)?;
        Self::read(root, sources)
    }

    fn read(mut root: SettingsSection, sources: &Sources) -> Result<Self, SettingsError> {
        let listen = root.locate("listen", values::address)?;
        let access = Access::read(root.section("access")?)?;
        if let Some((address, spot)) = &listen
            && !address.ip().to_canonical().is_loopback()
            && access.is_open_to_all()
        {
            return Err(spot.error(format!(
                "{address} would be an open proxy; listen on loopback, or set `access.users` or `access.allow_clients` \
                 (for example {ENV_PREFIX}_ACCESS__ALLOW_CLIENTS=172.16.0.0/12)"
            )));
        }
        let of_flags = SettingsSection::of_host_rates(&sources.host_rates);
        let mut rules = Rules::read(&mut root, of_flags)?;
        let mut warnings = Vec::new();
        warnings.extend(rules.unverified().chain(rules.unenforced()));
        let cache_size = root.get("cache_size", values::size)?;
        let mut settings = Self {
            listen: listen.map_or(DEFAULT_LISTEN, |(address, _)| address),
            admin: root.get("admin", values::address)?.unwrap_or(DEFAULT_ADMIN),
            state_dir: read_path(&mut root, "state_dir")?
                .map_or_else(usual_state_dir, |file| Ok(file.path))?,
            client_timeout: root
                .get("client_timeout", values::timeout)?
                .unwrap_or(Duration::from_secs(60)),
            drain_timeout: root
                .get("drain_timeout", values::duration)?
                .unwrap_or(Duration::from_secs(25)),
            max_connections: root
                .get("max_connections", values::count)?
                .unwrap_or(30_000),
            max_requests: root.get("max_requests", values::count)?.unwrap_or(50_000),
            cache_size: cache_size.unwrap_or(128 << 20),
            cache_disk_size: root
                .get("cache_disk_size", values::size)?
                .or(cache_size)
                .map_or(10 << 30, |size| size as u64),
            offline: root.get("offline", values::boolean)?.unwrap_or(false),
            warc: read_path(&mut root, "warc")?,
            hooks: root.get("hooks", values::boolean)?.unwrap_or(true),
            crawled: Crawled::default(),
            pools: read_pools(&mut root, &mut rules, &sources.environment)?,
            rules,
            tls: TlsSettings::read(root.section("tls")?)?,
            access,
            serves_other_users: false,
            fleet: FleetSettings::read(root.section("fleet")?, &mut warnings)?,
            identity: IdentitySettings::read(root.section("identity")?)?,
            log: LogSettings::read(root.section("log")?)?,
            private_run: None,
            warnings: [warnings, root.drop_stray_variables()].concat(),
        };
        root.finish()?;
        for file in settings.pools.iter().filter_map(|pool| pool.file.as_ref()) {
            settings.warnings.extend(file.warnings.iter().cloned());
        }
        if settings.offline {
            for pool in settings.pools.iter_mut() {
                pool.check = None;
            }
        }
        // Only a sidecar or a service exports its CA.
        let is_meant_to_be_shared =
            !settings.access.is_open_to_all() || settings.tls.export_dir.is_some();
        settings.serves_other_users = is_meant_to_be_shared || !settings.holds_credentials();
        Ok(settings)
    }

    /// The exits that the settings themselves list for the default pool, without their logins.
    pub fn default_exits(&self) -> Vec<String> {
        let pool = self
            .pools
            .iter()
            .filter(|pool| pool.name == self.rules.default_pool());
        pool.flat_map(|pool| &pool.fixed_exits)
            .map(|exit| exit.address.label())
            .collect()
    }

    /// Whether a client would act in the name of the daemon's user.
    fn holds_credentials(&self) -> bool {
        // A file may gain a login at any time.
        let has_login = |pool: &PoolSettings| {
            pool.file.is_some()
                || pool
                    .fixed_exits
                    .iter()
                    .any(|exit| exit.address.credentials.is_some())
        };
        self.pools.iter().any(has_login)
            || self.rules.client_files().next().is_some()
            || self.identity.is_some()
    }

    /// Makes them those of a run's private daemon.
    pub fn make_private(&mut self, run: RunId) {
        self.private_run = Some(run);
        if self.listen.ip().is_loopback() {
            self.access.allow_clients.clear();
        }
        self.serves_other_users = !self.access.is_open_to_all();
        self.tls.export_dir = None;
        self.tls.is_private = true;
    }

    /// Sends through `proxies` what would otherwise go direct. False if the settings choose the
    /// default route themselves.
    pub fn inherit(
        &mut self,
        proxies: &[InheritedProxy],
        environment: &[(String, String)],
    ) -> bool {
        let has_own_route = self.rules.has_own_route();
        // Even then, the hosts that are left alone keep the scraper's own proxy.
        if has_own_route && self.crawled.is_everything() {
            return false;
        }
        self.pools.extend(proxies.iter().map(InheritedProxy::pool));
        self.rules.inherit(proxies, NoProxy::read(environment));
        !has_own_route
    }

    /// The keys that a reload cannot change, each with text that differs when its value does.
    pub fn fixed_at_start(&self) -> Vec<(&'static str, String)> {
        let own_ca = self
            .tls
            .own_ca
            .as_ref()
            .map(|(cert, _)| std::fs::read(&cert.path).ok());
        let export_dir = self.tls.export_dir.as_ref().map(|folder| &folder.path);
        vec![
            ("listen", self.listen.to_string()),
            ("admin", self.admin.to_string()),
            ("state_dir", format!("{:?}", self.state_dir)),
            ("cache_size", self.cache_size.to_string()),
            ("cache_disk_size", self.cache_disk_size.to_string()),
            ("offline", self.offline.to_string()),
            (
                "warc",
                format!("{:?}", self.warc.as_ref().map(|file| &file.path)),
            ),
            ("tls.ca_cert", format!("{own_ca:?}")),
            ("tls.export_dir", format!("{export_dir:?}")),
            ("fleet", crate::util::hash::hash(&self.fleet).to_string()),
            ("log.format", self.log.json.to_string()),
            ("log.level", self.log.level.to_string()),
        ]
    }
}

fn read_pools(
    root: &mut SettingsSection,
    rules: &mut Rules,
    environment: &[(String, String)],
) -> Result<Vec<PoolSettings>, SettingsError> {
    let mut pools = Vec::new();
    let fixed_exits = pools::listed(
        root.locate("upstream", pools::entries)?,
        exit::Dialect::default(),
    )?;
    if !fixed_exits.is_empty() {
        pools.push(PoolSettings {
            name: UPSTREAM.into(),
            fixed_exits,
            ..PoolSettings::default()
        });
        rules.prefer_pool(UPSTREAM);
    }
    for section in root.sections("pools")? {
        pools.push(PoolSettings::read(section, &pools, environment)?);
    }
    let names: Vec<&str> = pools
        .iter()
        .map(|pool| pool.name.as_str())
        .chain([DIRECT])
        .collect();
    if let Some((name, spot)) = rules
        .pools_named()
        .find(|(name, _)| !names.contains(&name.as_str()))
    {
        let wanted = format!("the name of a pool ({})", names.join(", "));
        return Err(spot.error(values::expected(&wanted, &name.as_str().into()).problem));
    }
    let is_chosen = |pool: &PoolSettings| rules.pools_named().any(|(name, _)| *name == pool.name);
    if !rules.names_a_default_pool()
        && let Some(PoolSettings { name, .. }) = pools.iter().find(|pool| !is_chosen(pool))
    {
        return Err(SettingsError(format!(
            "no `pool` key chooses the pool {name:?}, so requests would go direct; set pool = {name:?} under \
             [defaults] or in a host rule, or pool = \"direct\" under [defaults] if only Politeproxy-Pool is to choose it"
        )));
    }
    Ok(pools)
}

fn usual_state_dir() -> Result<PathBuf, SettingsError> {
    let folder = dirs::state_dir()
        .or_else(dirs::data_local_dir)
        .map(|folder| folder.join("politeproxy"));
    folder.ok_or_else(|| {
        SettingsError("there is no home directory to keep state in; pass --state-dir".into())
    })
}

#[derive(Debug, Default)]
pub struct TlsSettings {
    pub extra_roots: Vec<NamedPath>,
    /// The user's own CA: its certificate, and its key.
    pub own_ca: Option<(NamedPath, NamedPath)>,
    pub export_dir: Option<NamedPath>,
    /// Set for the private daemon of `run`, which must not overwrite the bundle that another
    /// daemon's clients use.
    pub is_private: bool,
    /// For such a daemon: what its scraper trusts in place of the system's roots.
    pub client_roots: Option<Vec<CertificateDer<'static>>>,
}

impl TlsSettings {
    fn read(mut section: SettingsSection) -> Result<Self, SettingsError> {
        let extra_roots = read_paths(&mut section, "extra_roots")?;
        let own_ca = match (
            read_path(&mut section, "ca_cert")?,
            read_path(&mut section, "ca_key")?,
        ) {
            (Some(lone), None) | (None, Some(lone)) => {
                return Err(lone
                    .spot
                    .error("set both `tls.ca_cert` and `tls.ca_key`, or neither"));
            }
            (cert, key) => cert.zip(key),
        };
        let export_dir = read_path(&mut section, "export_dir")?;
        section.finish()?;
        Ok(Self {
            extra_roots,
            own_ca,
            export_dir,
            ..Self::default()
        })
    }
}

#[derive(Debug)]
pub struct LogSettings {
    pub json: bool,
    pub level: Level,
    pub access: bool,
}

impl LogSettings {
    fn read(mut section: SettingsSection) -> Result<Self, SettingsError> {
        const LEVELS: &[(&str, Level)] = &[
            ("error", Level::ERROR),
            ("warn", Level::WARN),
            ("info", Level::INFO),
            ("debug", Level::DEBUG),
        ];
        let log = Self {
            json: section
                .get("format", |value| {
                    choice(value, &[("text", false), ("json", true)])
                })?
                .unwrap_or(false),
            level: section
                .get("level", |value| choice(value, LEVELS))?
                .unwrap_or(Level::INFO),
            access: section.get("access", values::boolean)?.unwrap_or(false),
        };
        section.finish()?;
        Ok(log)
    }
}

#[cfg(test)]
pub mod tests;
