//! The proxy that a scraper would have used without us: `HTTPS_PROXY` and its like, with
//! `NO_PROXY`.

use std::net::SocketAddr;

use hyper_util::client::proxy::matcher::Matcher;

use super::error::SettingsError;
use super::exit::Dialect;
use super::pools::INHERITED_PREFIX;
use super::{ExitAddress, ListedExit, PoolSettings};
use crate::net::origin::{Origin, Scheme};
use crate::system::HAS_PROXY_SETTINGS;

pub const NODE_PROGRAMS: [&str; 3] = ["node", "npm", "npx"];

#[derive(Debug)]
pub struct InheritedProxy {
    pub variable: String,
    pub scheme: Scheme,
    pub address: ExitAddress,
}

impl InheritedProxy {
    /// At most one for each scheme. As with curl, lower case goes before upper, and `ALL_PROXY`
    /// comes last.
    pub fn read(
        environment: &[(String, String)],
        program: &str,
    ) -> Result<Vec<Self>, SettingsError> {
        let mut found = Vec::new();
        for (scheme, name) in [(Scheme::Https, "https_proxy"), (Scheme::Http, "http_proxy")] {
            // Node's own proxy agent sends HTTPS through `http_proxy` too.
            let last_resort = NODE_PROGRAMS.contains(&program).then_some("http_proxy");
            let mut names = [name, "all_proxy"].into_iter().chain(last_resort);
            let Some((variable, text)) = names.find_map(|name| any_case(environment, name)) else {
                continue;
            };
            let url = if text.contains("://") {
                text.to_owned()
            } else {
                format!("http://{text}")
            };
            let address = ExitAddress::parse(&url, Dialect::default()).map_err(|problem| {
                SettingsError(format!(
                    "{variable} {problem}. Requests would go on through it, so mend it or unset it"
                ))
            })?;
            found.push(Self {
                variable: variable.into(),
                scheme,
                address,
            });
        }
        if leaves_it_to_the_system(environment) {
            found.extend(
                [Scheme::Https, Scheme::Http]
                    .into_iter()
                    .filter_map(Self::of_system),
            );
        }
        Ok(found)
    }

    fn of_system(scheme: Scheme) -> Option<Self> {
        let any_site = format!("{}://site.invalid/", scheme.as_str());
        let proxy = Matcher::from_system().intercept(&any_site.parse().ok()?)?;
        // The settings name a proxy for each scheme, but all are spoken to in plain HTTP.
        let url = format!("http://{}", proxy.uri().authority()?);
        Some(Self {
            variable: "the system's settings".into(),
            scheme,
            address: ExitAddress::parse(&url, Dialect::default()).ok()?,
        })
    }

    pub fn is_at(&self, address: SocketAddr) -> bool {
        let is_host = match self.address.host.ip() {
            Some(ip) => ip == address.ip(),
            None => self.address.host.as_str() == "localhost" && address.ip().is_loopback(),
        };
        is_host && self.address.port == address.port()
    }

    /// It names the address, so that the cache keeps apart the pages that came through different
    /// proxies.
    pub fn pool_name(&self) -> String {
        format!(
            "{INHERITED_PREFIX}{}_proxy={}",
            self.scheme.as_str(),
            self.address.label()
        )
    }

    pub fn pool(&self) -> PoolSettings {
        let exit = ListedExit {
            address: self.address.clone(),
            weight: 1,
        };
        PoolSettings {
            name: self.pool_name(),
            fixed_exits: vec![exit],
            ..PoolSettings::default()
        }
    }
}

/// The hosts that a scraper reaches without its proxy.
#[derive(Debug, Default)]
pub enum NoProxy {
    #[default]
    Unset,
    Variable(Matcher),
    System(Matcher),
}

impl NoProxy {
    pub fn read(environment: &[(String, String)]) -> Self {
        if let Some((_, hosts)) = any_case(environment, "no_proxy") {
            // The matcher is asked only whether a host is exempt, so any proxy will do.
            let matcher = Matcher::builder().all("http://proxy.invalid").no(hosts);
            return Self::Variable(matcher.build());
        }
        Self::Unset
    }

    /// The same, with the exceptions of the system's proxy if that is the one in force.
    pub fn with_systems(environment: &[(String, String)]) -> Self {
        match Self::read(environment) {
            Self::Unset if leaves_it_to_the_system(environment) => {
                Self::System(Matcher::from_system())
            }
            read => read,
        }
    }

    pub fn is_set(&self) -> bool {
        !matches!(self, Self::Unset)
    }

    pub fn exempts(&self, origin: &Origin) -> bool {
        let is_listed = |matcher: &Matcher| {
            let uri = origin.url("/").parse();
            uri.is_ok_and(|uri| matcher.intercept(&uri).is_none())
        };
        // The matcher does not know the systems' usual exception, which is for these.
        let is_local = match origin.host.ip() {
            Some(ip) => ip.is_loopback(),
            None => !origin.host.as_str().contains('.') || origin.host.is_within("local"),
        };
        match self {
            Self::Unset => false,
            Self::Variable(matcher) => is_listed(matcher),
            Self::System(matcher) => is_local || is_listed(matcher),
        }
    }
}

/// On Windows and macOS, Python and browsers use the system's proxy where no variable names one.
fn leaves_it_to_the_system(environment: &[(String, String)]) -> bool {
    let is_unset = |name: &&str| any_case(environment, name).is_none();
    HAS_PROXY_SETTINGS
        && ["https_proxy", "http_proxy", "all_proxy"]
            .iter()
            .all(is_unset)
}

/// The variable's name and value. An empty one is not set.
fn any_case<'a>(environment: &'a [(String, String)], name: &str) -> Option<(&'a str, &'a str)> {
    let set = environment
        .iter()
        .filter(|(key, value)| key.eq_ignore_ascii_case(name) && !value.trim().is_empty());
    // Lower case sorts last.
    let (name, value) = set.max_by_key(|(key, _)| key)?;
    Some((name, value.trim()))
}
