//! The proxy that a scraper would have used without us: `HTTPS_PROXY` and its like, with
//! `NO_PROXY`, or else the system's.

use std::net::SocketAddr;

use hyper_util::client::proxy::matcher::Matcher;

use super::error::SettingsError;
use super::exit::{Dialect, ExitProblem};
use super::pools::INHERITED_PREFIX;
use super::system_proxy::{self, Exceptions};
use super::{ExitAddress, ListedExit, PoolSettings};
use crate::net::origin::{Origin, Scheme};
use crate::system::{self, ProxySettings};

pub const NODE_PROGRAMS: [&str; 3] = ["node", "npm", "npx"];

#[derive(Clone, Debug)]
pub struct InheritedProxy {
    pub variable: String,
    pub scheme: Scheme,
    pub address: ExitAddress,
    /// Only the system's proxy has any.
    exceptions: Option<Exceptions>,
}

impl InheritedProxy {
    /// At most one for each scheme. The system's settings count only if no variable names a proxy.
    pub fn read(
        environment: &[(String, String)],
        program: &str,
    ) -> Result<Vec<Self>, SettingsError> {
        let named = Self::of_variables(environment, program)?;
        let has_no_proxy = any_case(environment, "no_proxy").is_some();
        if named.is_empty()
            && system_proxy::is_used_by(program, has_no_proxy)
            && let Some(settings) = system::proxy_settings()
        {
            return Self::of_system(&settings);
        }
        Ok(named)
    }

    /// As with curl, lower case goes before upper, and `ALL_PROXY` comes last.
    fn of_variables(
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
            let address = parse_address(text).map_err(|problem| {
                SettingsError(format!(
                    "{variable} {problem}. Requests would go on through it, so mend it or unset it"
                ))
            })?;
            found.push(Self {
                variable: variable.into(),
                scheme,
                address,
                exceptions: None,
            });
        }
        Ok(found)
    }

    fn of_system(settings: &ProxySettings) -> Result<Vec<Self>, SettingsError> {
        let mut found = Vec::new();
        for scheme in [Scheme::Https, Scheme::Http] {
            let Some(text) = system_proxy::server(settings, scheme) else {
                continue;
            };
            let address = parse_address(&text).map_err(|problem| {
                SettingsError(format!(
                    "the proxy in the system's settings {problem}. Requests would go on through it, so mend it, or name it in ALL_PROXY"
                ))
            })?;
            found.push(Self {
                variable: "the system's settings".into(),
                scheme,
                address,
                exceptions: Some(Exceptions::of(settings)),
            });
        }
        Ok(found)
    }

    pub fn serves(&self, origin: &Origin) -> bool {
        let exceptions = self.exceptions.as_ref();
        self.scheme == origin.scheme && !exceptions.is_some_and(|hosts| hosts.contains(origin))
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

fn parse_address(text: &str) -> Result<ExitAddress, ExitProblem> {
    let scheme = if text.contains("://") { "" } else { "http://" };
    ExitAddress::parse(&format!("{scheme}{text}"), Dialect::default())
}

/// The hosts that a scraper reaches without its proxy.
#[derive(Debug, Default)]
pub struct NoProxy(Option<Matcher>);

impl NoProxy {
    pub fn read(environment: &[(String, String)]) -> Self {
        // The matcher is asked only whether a host is exempt, so any proxy will do.
        let matcher = |(_, hosts): (&str, &str)| {
            Matcher::builder()
                .all("http://proxy.invalid")
                .no(hosts)
                .build()
        };
        Self(any_case(environment, "no_proxy").map(matcher))
    }

    pub fn is_set(&self) -> bool {
        self.0.is_some()
    }

    pub fn exempts(&self, origin: &Origin) -> bool {
        let Some(matcher) = &self.0 else { return false };
        origin
            .url("/")
            .parse()
            .is_ok_and(|uri| matcher.intercept(&uri).is_none())
    }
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
