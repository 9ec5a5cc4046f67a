//! What the proxy settings of Windows and macOS mean: who reads them, the proxy for each scheme, and
//! the hosts that go round it.

use std::net::Ipv4Addr;

use ipnet::IpNet;
use wildmatch::WildMatch;

use crate::net::origin::{Origin, Scheme};
use crate::system::ProxySettings;

/// Whether `program` uses the system's proxy where no variable names one. Any program that is not
/// known may start Python or a browser, and to go direct would show sites the machine's address.
pub fn is_used_by(program: &str, has_no_proxy: bool) -> bool {
    match program {
        "aria2c" | "curl" | "git" | "java" | "perl" | "php" | "wget" => false,
        // For Python, even NO_PROXY takes the place of the system's settings.
        _ if program == "scrapy" || program.starts_with("python") => !has_no_proxy,
        _ => true,
    }
}

/// The proxy for `scheme`, as a variable would give it.
pub fn server(settings: &ProxySettings, scheme: Scheme) -> Option<String> {
    let named = |wanted: &str| {
        settings.servers.iter().find_map(|entry| {
            let (name, address) = entry.split_once('=').unwrap_or(("", entry));
            (name.eq_ignore_ascii_case(wanted) && !address.is_empty()).then(|| address.to_owned())
        })
    };
    let socks = || {
        let address = named("socks")?;
        // With no scheme, Windows means version 4.
        let scheme = if address.contains("://") {
            ""
        } else {
            "socks4://"
        };
        Some(format!("{scheme}{address}"))
    };
    named(scheme.as_str()).or_else(|| named("")).or_else(socks)
}

/// The hosts that go round the system's proxy.
#[derive(Clone, Debug)]
pub struct Exceptions(Vec<Exception>);

#[derive(Clone, Debug)]
enum Exception {
    SimpleNames,
    Network(IpNet),
    /// It may have a scheme and a port.
    Glob(WildMatch),
}

impl Exceptions {
    pub fn of(settings: &ProxySettings) -> Self {
        let parse = |entry: &String| match entry.to_lowercase().as_str() {
            "<local>" => Exception::SimpleNames,
            suffix if suffix.starts_with('.') => {
                Exception::Glob(WildMatch::new(&format!("*{suffix}")))
            }
            text => network(text)
                .map_or_else(|| Exception::Glob(WildMatch::new(text)), Exception::Network),
        };
        Self(settings.exceptions.iter().map(parse).collect())
    }

    /// This machine is always among them, since a proxy elsewhere would take it for its own.
    pub fn contains(&self, origin: &Origin) -> bool {
        let host = &origin.host;
        let ip = host.ip();
        let scheme = origin.scheme.as_str();
        let spellings = [
            host.to_string(),
            origin.authority(),
            format!("{scheme}://{host}"),
            origin.to_string(),
        ];
        let applies = |exception: &Exception| match exception {
            Exception::SimpleNames => ip.is_none() && !host.as_str().contains('.'),
            Exception::Network(network) => ip.is_some_and(|ip| network.contains(&ip)),
            Exception::Glob(glob) => spellings.iter().any(|spelling| glob.matches(spelling)),
        };
        host.is_within("localhost")
            || ip.is_some_and(|ip| ip.is_loopback())
            || self.0.iter().any(applies)
    }
}

/// macOS leaves out a network's last zeros, as in `169.254/16`.
fn network(text: &str) -> Option<IpNet> {
    let (address, length) = text.split_once('/')?;
    let octets: Vec<&str> = address.split('.').chain(["0"; 3]).take(4).collect();
    let address = match octets.join(".").parse::<Ipv4Addr>() {
        Ok(address) => address.into(),
        Err(_) => address.parse().ok()?,
    };
    IpNet::new(address, length.parse().ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(servers: &str, exceptions: &str) -> ProxySettings {
        let list = |text: &str| text.split(';').map(String::from).collect();
        ProxySettings {
            servers: list(servers),
            exceptions: list(exceptions),
        }
    }

    #[test]
    fn it_is_kept_from_programs_that_would_go_direct() {
        for (program, has_no_proxy, is_used) in [
            ("curl", false, false),
            ("python3.12", false, true),
            ("python3.12", true, false),
            ("scrapy", true, false),
            ("uv", true, true),
        ] {
            assert_eq!(is_used_by(program, has_no_proxy), is_used, "{program}");
        }
    }

    #[test]
    fn each_scheme_has_its_server() {
        for (servers, http, https) in [
            ("a:1", Some("a:1"), Some("a:1")),
            ("http=a:1;HTTPS=b:2;ftp=c:3;", Some("a:1"), Some("b:2")),
            ("https=http://b:2", None, Some("http://b:2")),
            ("http=a:1;socks=s:3", Some("a:1"), Some("socks4://s:3")),
            ("http=;ftp=c:3", None, None),
            ("", None, None),
        ] {
            let settings = settings(servers, "");
            assert_eq!(server(&settings, Scheme::Http).as_deref(), http);
            assert_eq!(server(&settings, Scheme::Https).as_deref(), https);
        }
    }

    #[test]
    fn only_the_listed_hosts_and_this_machine_go_direct() {
        for (exceptions, direct, proxied) in [
            ("", "localhost", "intranet"),
            ("", "127.0.0.2", "printer.local"),
            ("<local>", "intranet", "intranet.test"),
            ("<local>", "intranet:8080", "[2001:db8::1]"),
            ("*.Corp.test;", "wiki.corp.test", "notcorp.test"),
            (".corp.test", "wiki.corp.test", "notcorp.test"),
            ("corp.test", "corp.test:8080", "wiki.corp.test"),
            ("10.*;192.168.*", "192.168.4.5", "192.0.2.10"),
            ("169.254/16", "169.254.3.4", "169.253.3.4"),
            ("192.0.2.0/25", "192.0.2.9", "192.0.2.200"),
            ("fd00::/8", "[fd12::1]", "[2001:db8::1]"),
            ("corp.test:8080", "corp.test:8080", "corp.test"),
            ("https://a.test;http://b.test", "a.test", "b.test"),
        ] {
            let listed = Exceptions::of(&settings("a:1", exceptions));
            let origin = |authority| Origin::parse(Scheme::Https, authority).unwrap();
            assert!(listed.contains(&origin(direct)), "{exceptions} {direct}");
            assert!(!listed.contains(&origin(proxied)), "{exceptions} {proxied}");
        }
    }
}
