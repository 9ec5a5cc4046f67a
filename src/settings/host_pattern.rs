//! The patterns in a rule's `match`.

use std::str::FromStr;

use config::ValueKind;

use super::values::{self, Invalid};
use crate::net::origin::{Host, Origin, split_port};

#[derive(Clone, Debug)]
pub struct Pattern {
    pub text: String,
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Clone, Debug)]
enum Hosts {
    All,
    Below(Host),
    Exactly(Host),
}

impl Pattern {
    pub fn parse_list(value: &ValueKind) -> Result<Vec<Self>, Invalid> {
        values::list(value, Self::parse)
    }

    /// The same as `matches`, except that `*` names no host.
    pub fn names(&self, origin: &Origin) -> bool {
        !matches!(self.hosts, Hosts::All) && self.matches(origin)
    }

    /// The name that it is built on, unless it is `*`.
    pub fn host(&self) -> Option<&Host> {
        match &self.hosts {
            Hosts::All => None,
            Hosts::Below(host) | Hosts::Exactly(host) => Some(host),
        }
    }

    /// The one host that it matches, unless it has a wildcard.
    pub fn only_host(&self) -> Option<&Host> {
        self.host()
            .filter(|_| matches!(self.hosts, Hosts::Exactly(_)))
    }

    pub fn allows_port(&self, port: u16) -> bool {
        self.port.is_none_or(|own| own == port)
    }

    fn parse(value: &ValueKind) -> Result<Self, Invalid> {
        let what = r#"a host with no scheme or path, such as "example.com", "*.example.com" or "example.com:8443""#;
        values::scalar(value, what, |text| {
            let (name, port) = split_port(text).ok()?;
            let hosts = match name.strip_prefix("*.") {
                _ if name == "*" => Hosts::All,
                Some(parent) => Hosts::Below(
                    Host::parse(parent)
                        .ok()
                        .filter(|parent| parent.ip().is_none())?,
                ),
                None => Hosts::Exactly(Host::parse(name).ok()?),
            };
            Some(Self {
                text: text.to_lowercase(),
                hosts,
                port,
            })
        })
    }

    pub fn matches(&self, origin: &Origin) -> bool {
        self.allows_port(origin.port)
            && match &self.hosts {
                Hosts::All => true,
                Hosts::Below(parent) => origin.host.is_below(parent.as_str()),
                Hosts::Exactly(host) => origin.host == *host,
            }
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(&text.into()).map_err(|Invalid { problem, .. }| problem)
    }
}
