//! What a scraper has before we set its variables: its own proxy and its own roots.
//!
//! `run`, `start()` and `env` replace those variables, so the daemon that they name must keep what they stood for.

use super::admin_client::{AdminClient, AdminError, dial, reachable};
use super::running::{Pointer, Running};
use super::tell;
use crate::net::stream::BoxError;
use crate::settings::exit::Credentials;
use crate::settings::{DEFAULT_ADMIN, DEFAULT_LISTEN, DIRECT, InheritedProxy, Secret, Settings, Sources};
use crate::tls::ClientTrust;

/// It holds a [`Pointer`], which tells the proxy variables that we have set from the user's own.
pub const POINTER_VARIABLE: &str = "_POLITEPROXY_DAEMON";

pub struct Surroundings {
    /// The user's own proxies. A daemon of ours is none, since two in a row would each wait for the other's permits.
    proxies: Vec<InheritedProxy>,
    trust: Option<ClientTrust>,
    /// The daemon that the proxy variables name already.
    outer: Option<AdminClient>,
    pub outer_has_pools: bool,
    pub login: Option<Credentials>,
}

impl Surroundings {
    /// `program` is the scraper's name, or empty.
    pub async fn look(settings: &Settings, sources: &Sources, program: &str) -> Result<Self, BoxError> {
        let login =
            |(name, password): (&String, &Secret)| Credentials { user: Secret::new(name), password: password.clone() };
        let mut around = Self {
            proxies: InheritedProxy::read(&sources.environment)?,
            trust: ClientTrust::of(program, &sources.environment)?,
            outer: None,
            outer_has_pools: false,
            login: settings.access.first_user().map(login),
        };
        let exported = sources.environment.iter().find(|(name, _)| name == POINTER_VARIABLE);
        let exported = exported.and_then(|(_, text)| serde_json::from_str(text).ok());
        let configured =
            Pointer { proxy: reachable(settings.listen), admin: reachable(settings.admin), has_pools: false };
        let usual = Pointer { proxy: DEFAULT_LISTEN, admin: DEFAULT_ADMIN, has_pools: false };
        for pointer in exported.into_iter().chain([configured, usual]) {
            around.recognise(&pointer, AdminClient::new(settings).at(pointer.admin)).await?;
        }
        // The settings need not say where the daemon at `admin` takes its scrapers.
        if !around.proxies.is_empty()
            && let Ok(daemon) = Running::read(&AdminClient::new(settings).without_strangers()).await
        {
            around.recognise(&daemon.pointer(daemon.proxy_address()), daemon.admin).await?;
        }
        Ok(around)
    }

    /// Takes the proxy of `pointer` out of the user's own, if it is ours.
    async fn recognise(&mut self, pointer: &Pointer, admin: AdminClient) -> Result<(), BoxError> {
        let Some(named) = self.proxies.iter().find(|one| one.is_at(pointer.proxy)) else { return Ok(()) };
        match Running::read(&admin).await {
            Ok(daemon) => {
                // A scraper that sends it everything and trusts its CA, as beside a sidecar, has chosen it already.
                if self.trust.as_ref().is_some_and(|trust| trust.includes(&daemon.ca_pem))
                    && let Ok((_, user)) = dial(pointer.proxy).await
                {
                    admin.trust(user);
                }
                self.login = self.login.take().or_else(|| named.address.credentials.clone());
                self.outer_has_pools |= !daemon.info.pools.is_empty();
                self.outer = Some(admin);
            }
            Err(error @ AdminError::OtherVersion(_)) => return Err(error.into()),
            Err(_) if dial(pointer.proxy).await.is_ok() => return Ok(()),
            // The variables were set for a daemon that has stopped.
            Err(_) => self.outer_has_pools |= pointer.has_pools,
        }
        self.proxies.retain(|one| !one.is_at(pointer.proxy));
        Ok(())
    }

    /// The daemon at `admin`. If that is not set, it is the one that the variables name.
    pub fn admin(&self, settings: &Settings) -> AdminClient {
        let configured = AdminClient::new(settings);
        match &self.outer {
            Some(outer) if settings.admin == DEFAULT_ADMIN || outer.address == configured.address => outer.clone(),
            _ => configured,
        }
    }

    /// What the scraper would lose by using `daemon`, and the cure.
    pub fn shortfall(&self, daemon: &Running) -> Option<(String, &'static str)> {
        let is_outer = self.outer.as_ref().is_some_and(|outer| outer.address == daemon.admin.address);
        if daemon.info.default_pool == DIRECT {
            let cure = "start it with that proxy in POLITEPROXY_UPSTREAM";
            if let Some(InheritedProxy { variable, .. }) = self.proxies.first() {
                return Some((format!("would not go through the proxy in {variable}"), cure));
            }
            if self.outer_has_pools && !is_outer {
                return Some(("would not go by the pools of the daemon that the proxy variables name".into(), cure));
            }
        }
        let trust = self.trust.as_ref()?;
        let is_kept = trust.includes(&daemon.ca_pem) || trust.is_kept_by(&daemon.roots);
        let cure = "start it with SSL_CERT_FILE set to those roots, and no SSL_CERT_DIR";
        (!is_kept).then(|| (format!("trusts other roots than {} gives", trust.variable), cure))
    }

    /// For a daemon that has no [`Self::shortfall`].
    pub fn explain_route(&self, default_pool: &str) {
        if let Some(InheritedProxy { variable, .. }) = self.proxies.first() {
            tell(format!(
                "requests go by the settings' pool {default_pool:?}, and not through the proxy in {variable}"
            ));
        }
    }

    /// Gives a private daemon the scraper's route and roots.
    pub fn apply_to(&self, settings: &mut Settings, sources: &Sources) {
        if !settings.inherit(&self.proxies, &sources.environment) {
            self.explain_route(settings.rules.default_pool());
        }
        settings.tls.client_roots = self.trust.as_ref().map(|trust| trust.roots.clone());
    }

    /// What `run` says of the variables that its private daemon keeps to.
    pub fn notes(&self, settings: &Settings) -> Vec<String> {
        let mut notes = Vec::new();
        for proxy in self.proxies.iter().filter(|_| !settings.rules.has_own_route()) {
            let scheme = proxy.scheme.as_str();
            notes.push(format!("{scheme} requests go on through {}, from {}", proxy.address.label(), proxy.variable));
        }
        if let Some(trust) = &self.trust {
            notes.push(format!("sites are verified with the roots in {}", trust.variable));
        }
        notes
    }
}
