//! Which addresses clients may reach through the proxy.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use ipnet::IpNet;

use crate::error::{Failure, Reason};

#[derive(Clone, Debug)]
pub struct DestinationGuard {
    /// Where the proxy listens. Unless it is loopback, clients are not trusted with this machine's
    /// networks.
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    pub allowed: Vec<IpNet>,
}

impl DestinationGuard {
    pub fn check_not_own(&self, address: SocketAddr) -> Result<(), Failure> {
        if reaches(address, self.listen, is_on_this_machine) {
            let message = format!("{address} is this proxy itself; ask for a site's URL instead.");
            return Err(Failure::new(Reason::Loop, message));
        }
        if reaches(address, self.admin, is_on_this_machine) {
            let message = format!(
                "{address} is this proxy's admin port; reach it directly, or list it in NO_PROXY."
            );
            return Err(Failure::new(Reason::DestinationDenied, message));
        }
        Ok(())
    }

    pub fn check_network(&self, ip: IpAddr) -> Result<(), Failure> {
        let ip = embedded_ipv4(ip).map_or(ip, IpAddr::V4);
        let is_exposed = !self.listen.ip().to_canonical().is_loopback();
        let kind = match scope(ip) {
            _ if self.allowed.iter().any(|network| network.contains(&ip)) => return Ok(()),
            Scope::LinkLocal => "link-local or metadata",
            Scope::Loopback if is_exposed => "loopback",
            Scope::Private if is_exposed => "private",
            _ => return Ok(()),
        };
        let message = format!(
            "{ip} is a {kind} address; to reach it, add it to `access.allow_destinations`."
        );
        Err(Failure::new(Reason::DestinationDenied, message))
    }
}

pub fn is_public(ip: IpAddr) -> bool {
    matches!(scope(ip), Scope::Public)
}

pub fn is_link_local(ip: IpAddr) -> bool {
    matches!(scope(ip.to_canonical()), Scope::LinkLocal)
}

enum Scope {
    Loopback,
    LinkLocal,
    Private,
    Public,
}

/// Cloud metadata services outside the link-local ranges.
const METADATA: [IpAddr; 3] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

fn scope(ip: IpAddr) -> Scope {
    match ip {
        _ if METADATA.contains(&ip) => Scope::LinkLocal,
        // Dialling the unspecified address reaches this machine.
        _ if ip.is_loopback() || ip.is_unspecified() => Scope::Loopback,
        IpAddr::V4(ip) => match ip.octets() {
            [169, 254, ..] => Scope::LinkLocal,
            [0 | 10 | 224.., ..] | [172, 16..=31, ..] | [192, 168, ..] | [192, 0, 0, _] => {
                Scope::Private
            }
            [100, 64..=127, ..] | [198, 18..=19, ..] => Scope::Private,
            _ => Scope::Public,
        },
        IpAddr::V6(ip) => match ip.segments() {
            [0xfe80..=0xfebf, ..] => Scope::LinkLocal,
            [0xfc00..=0xfdff | 0xfec0.., ..] | [0x64, 0xff9b, 1, ..] => Scope::Private,
            _ => Scope::Public,
        },
    }
}

/// The IPv4 address inside a mapped, compatible, NAT64 or 6to4 address.
fn embedded_ipv4(ip: IpAddr) -> Option<Ipv4Addr> {
    let IpAddr::V6(ip) = ip else { return None };
    match ip.segments() {
        [0, 0, 0, 0, 0, 0, 0, _] => None,
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => Some(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low))),
        _ => None,
    }
}

/// Whether dialling `target` would arrive at the socket bound to `listener`.
fn reaches(
    target: SocketAddr,
    listener: SocketAddr,
    is_on_this_machine: fn(IpAddr) -> bool,
) -> bool {
    let ip = target.ip().to_canonical();
    let bound = listener.ip().to_canonical();
    target.port() == listener.port()
        && (ip == bound
            || ip.is_unspecified()
            || bound.is_unspecified() && (ip.is_loopback() || is_on_this_machine(ip)))
}

/// Only an address of this machine can be bound. Nothing is sent.
fn is_on_this_machine(ip: IpAddr) -> bool {
    !UdpSocket::bind((ip, 0))
        .is_err_and(|error| error.kind() == std::io::ErrorKind::AddrNotAvailable)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINK_LOCAL: &[&str] = &[
        "169.254.0.1",
        "fe80::1",
        "::ffff:169.254.0.1",
        "64:ff9b::a9fe:1",
        "2002:a9fe:1::",
        "fd00:ec2::254",
    ];
    const INSIDE: &[&str] = &[
        "127.9.9.9",
        "::1",
        "0.0.0.0",
        "::",
        "10.0.0.1",
        "172.31.0.1",
        "192.168.1.1",
        "100.64.0.1",
        "fd12::1",
        "::ffff:10.0.0.1",
    ];
    const PUBLIC: &[&str] = &[
        "192.0.2.1",
        "172.32.0.1",
        "2001:db8::1",
        "64:ff9b::c000:201",
    ];

    fn passing(listen: &str, allowed: &[&str], addresses: &[&str]) -> usize {
        let allowed = allowed
            .iter()
            .map(|network| network.parse().unwrap())
            .collect();
        let guard = DestinationGuard {
            listen: listen.parse().unwrap(),
            admin: listen.parse().unwrap(),
            allowed,
        };
        addresses
            .iter()
            .filter(|ip| guard.check_network(ip.parse().unwrap()).is_ok())
            .count()
    }

    #[test]
    fn on_loopback_only_connection_local_is_denied() {
        assert_eq!(passing("127.0.0.1:1", &[], LINK_LOCAL), 0);
        assert_eq!(passing("127.0.0.1:1", &[], INSIDE), INSIDE.len());
    }

    #[test]
    fn off_loopback_only_public_addresses_pass() {
        assert_eq!(passing("0.0.0.0:1", &[], &[LINK_LOCAL, INSIDE].concat()), 0);
        assert_eq!(passing("0.0.0.0:1", &[], PUBLIC), PUBLIC.len());
    }

    #[test]
    fn an_allowed_network_opens_that_network_alone() {
        assert_eq!(passing("0.0.0.0:1", &["10.0.0.0/8"], INSIDE), 2);
        assert_eq!(passing("0.0.0.0:1", &["fe80::/10"], LINK_LOCAL), 1);
    }

    #[test]
    fn a_listener_is_recognised_under_each_of_its_addresses() {
        let is_local = |ip: IpAddr| ip == IpAddr::from([192, 0, 2, 7]);
        for (target, listener, expected) in [
            ("[::ffff:127.0.0.1]:80", "127.0.0.1:80", true),
            ("0.0.0.0:80", "127.0.0.1:80", true),
            ("127.0.0.2:80", "127.0.0.1:80", false),
            ("127.0.0.1:81", "127.0.0.1:80", false),
            ("127.0.0.2:80", "0.0.0.0:80", true),
            ("192.0.2.7:80", "[::]:80", true),
            ("192.0.2.8:80", "0.0.0.0:80", false),
        ] {
            assert_eq!(
                reaches(target.parse().unwrap(), listener.parse().unwrap(), is_local),
                expected,
                "{target}"
            );
        }
    }
}
