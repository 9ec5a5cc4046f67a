//! What a scraper has before we set its variables: its own proxy and its own roots.
//!
//! `run`, `start()` and `env` replace those variables, so the daemon that they name must keep what
//! they stood for.

use std::net::SocketAddr;

use super::admin_client::{AdminClient, AdminError, dial, reachable};
use super::output::tell;
use super::running::{Pointer, Running};
use crate::net::stream::BoxError;
use crate::settings::exit::Credentials;
use crate::settings::{
    DEFAULT_ADMIN, DEFAULT_LISTEN, DIRECT, InheritedProxy, Secret, Settings, Sources,
};
use crate::tls::ClientTrust;

/// It holds a [`Pointer`], which tells the proxy variables that we have set from the user's own.
pub const POINTER_VARIABLE: &str = "_POLITEPROXY_DAEMON";

pub struct Surroundings {
    /// The user's own proxies. A daemon of ours is none, since two in a row would each wait for the
    /// other's permits.
    proxies: Vec<InheritedProxy>,
    trust: Option<ClientTrust>,
    /// The daemon that the proxy variables name already.
    outer: Option<Pointer>,
    pub outer_may_have_pools: bool,
    pub login: Option<Credentials>,
}

impl Surroundings {
    /// `program` is the scraper's name, or empty.
    pub async fn look(
        settings: &Settings,
        sources: &Sources,
        program: &str,
    ) -> Result<Self, BoxError> {
        let login = |(name, password): (&String, &Secret)| Credentials {
            user: Secret::new(name),
            password: password.clone(),
        };
        let proxies = match InheritedProxy::read(&sources.environment, program) {
            Err(_) if settings.offline => Vec::new(),
            read => read?,
        };
        let mut around = Self {
            proxies,
            trust: ClientTrust::of(program, &sources.environment)?,
            outer: None,
            outer_may_have_pools: false,
            login: settings.access.first_user().map(login),
        };
        let admin = AdminClient::new(settings);
        let exported = sources
            .environment
            .iter()
            .find(|(name, _)| name == POINTER_VARIABLE);
        if let Some(pointer) =
            exported.and_then(|(_, text)| serde_json::from_str::<Pointer>(text).ok())
            && around.names(pointer.proxy)
        {
            // If another program has that port now, it is the user's proxy.
            if Running::read(&admin.at(pointer.admin)).await.is_ok()
                || dial(pointer.proxy).await.is_err()
            {
                around.recognise(pointer);
            }
        }
        // The user may have set the variables by hand.
        if !around.proxies.is_empty() {
            around.ask(&admin).await?;
        }
        if around.names(DEFAULT_LISTEN) {
            around.ask(&admin.at(DEFAULT_ADMIN)).await?;
        }
        let listen = reachable(settings.listen);
        if around.names(listen) && dial(listen).await.is_err() {
            // That daemon has stopped. Its pools are known only if these are its settings.
            let are_its_own = sources.settings_file().is_some() || sources.has_flag_for("listen");
            around.recognise(Pointer {
                proxy: listen,
                admin: admin.address,
                has_pools: !are_its_own,
            });
        }
        Ok(around)
    }

    fn names(&self, address: SocketAddr) -> bool {
        self.proxies.iter().any(|proxy| proxy.is_at(address))
    }

    /// Finds out whether the variables name the daemon that has this admin port.
    async fn ask(&mut self, admin: &AdminClient) -> Result<(), AdminError> {
        match Running::read(admin).await {
            Ok(daemon) => {
                let proxy = daemon.proxy_address();
                if self.names(proxy) && speaks_for(admin, proxy).await {
                    self.recognise(daemon.pointer(proxy));
                }
            }
            Err(error @ AdminError::OtherVersion(_)) => return Err(error),
            Err(_) => {}
        }
        Ok(())
    }

    /// Takes a daemon's port out of the user's own proxies.
    fn recognise(&mut self, pointer: Pointer) {
        let Some(named) = self.proxies.iter().find(|proxy| proxy.is_at(pointer.proxy)) else {
            return;
        };
        self.login = self
            .login
            .take()
            .or_else(|| named.address.credentials.clone());
        self.proxies.retain(|proxy| !proxy.is_at(pointer.proxy));
        self.outer_may_have_pools |= pointer.has_pools;
        self.outer = Some(pointer);
    }

    /// The daemon at `admin`. If that is not set, it is the one that the variables name.
    pub fn admin(&self, settings: &Settings) -> AdminClient {
        let configured = AdminClient::new(settings);
        match &self.outer {
            Some(outer) if settings.admin == DEFAULT_ADMIN => configured.at(outer.admin),
            _ => configured,
        }
    }

    fn outer_that_is(&self, daemon: &Running) -> Option<&Pointer> {
        self.outer
            .as_ref()
            .filter(|outer| outer.admin == daemon.admin.address)
    }

    /// A run inside another goes by that one's port, so that its requests count for both.
    pub fn way_to(&self, daemon: &Running) -> SocketAddr {
        self.outer_that_is(daemon)
            .map_or(daemon.proxy_address(), |outer| outer.proxy)
    }

    /// What the scraper would lose by using `daemon`, and the cure.
    pub fn shortfall(&self, daemon: &Running) -> Option<(String, &'static str)> {
        let is_outer = self.outer_that_is(daemon).is_some();
        if daemon.info.default_pool == DIRECT {
            let cure = "start it with that proxy in POLITEPROXY_UPSTREAM";
            if let Some(InheritedProxy { variable, .. }) = self.proxies.first() {
                return Some((
                    format!("would not go through the proxy in {variable}"),
                    cure,
                ));
            }
            if self.outer_may_have_pools && !is_outer {
                return Some((
                    "would not go by the pools of the daemon that the proxy variables name".into(),
                    cure,
                ));
            }
        }
        let trust = self.trust.as_ref()?;
        let is_kept = trust.includes(&daemon.ca_pem) || trust.is_kept_by(&daemon.roots);
        let cure = "start it with SSL_CERT_FILE set to those roots, and no SSL_CERT_DIR";
        (!is_kept).then(|| {
            (
                format!("trusts other roots than {} gives", trust.variable),
                cure,
            )
        })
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
        for proxy in self
            .proxies
            .iter()
            .filter(|_| !settings.rules.has_own_route())
        {
            let scheme = proxy.scheme.as_str();
            notes.push(format!(
                "{scheme} requests go on through {}, from {}",
                proxy.address.label(),
                proxy.variable
            ));
        }
        if notes.len() == 1 {
            notes.push(
                "requests of the other scheme go direct, since no variable names a proxy for it"
                    .into(),
            );
        }
        if let Some(trust) = &self.trust {
            notes.push(format!(
                "sites are verified with the roots in {}",
                trust.variable
            ));
        }
        notes
    }
}

/// Another user could call the scraper's own proxy their daemon's port, so they are believed only
/// if they hold both.
async fn speaks_for(admin: &AdminClient, proxy: SocketAddr) -> bool {
    let Ok((_, speaker)) = dial(admin.address).await else {
        return false;
    };
    admin.trusts(speaker) || dial(proxy).await.is_ok_and(|(_, holder)| holder == speaker)
}
