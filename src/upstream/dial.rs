//! Opens byte streams to sites, directly or through an exit.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;

use http::StatusCode;
use rustls::ClientConfig;
use tokio_rustls::TlsConnector;

use super::dns::{self, Dns};
use super::http_connect::{self, Reply};

use super::{Guard, Route, pools, tcp};
use crate::failure::{Failure, Outlook, Reason, Setback, root_cause};
use crate::settings::ExitAddress;
use crate::stream::Stream;
use crate::target::{Origin, Scheme};
use crate::tls;

pub struct Dialer {
    dns: Dns,
    guard: Guard,
    tls: Arc<ClientConfig>,
}

impl Dialer {
    pub fn new(guard: Guard, tls: Arc<ClientConfig>) -> Self {
        Self { dns: Dns::default(), guard, tls }
    }

    /// The addresses of `origin` that may be dialled. The guard judges these very addresses, never the name.
    pub async fn permitted_addresses(&self, origin: &Origin) -> Result<Vec<SocketAddr>, Failure> {
        let (mut permitted, mut denial) = (Vec::new(), None);
        for &ip in self.dns.resolve(&origin.host).await?.iter() {
            let address = SocketAddr::new(ip, origin.port);
            // The other addresses of our own name are no way round.
            self.guard.check_not_own(address)?;
            match self.guard.check_network(ip) {
                Ok(()) => permitted.push(address),
                Err(failure) => _ = denial.get_or_insert(failure),
            }
        }
        denial.filter(|_| permitted.is_empty()).map_or(Ok(permitted), Err)
    }

    /// An exit resolves names itself, so only addresses and `localhost` can be judged here.
    pub fn check_for_exit(&self, origin: &Origin) -> Result<(), Failure> {
        let known = dns::known_without_lookup(&origin.host).unwrap_or_default();
        known.iter().try_for_each(|&ip| self.guard.check_not_own((ip, origin.port).into()))?;
        known.first().map_or(Ok(()), |&ip| self.guard.check_network(ip))
    }

    /// A stream that is ready for HTTP requests on `route`.
    pub async fn open_for_http(&self, route: &Route) -> Result<Stream, Setback> {
        if let Some(exit) = route.forwarding_exit() {
            return self.open_exit(exit).await;
        }
        let stream = self.open_raw(route).await?;
        match route.origin.scheme {
            Scheme::Http => Ok(stream),
            Scheme::Https => self.secure(stream, route).await,
        }
    }

    /// A stream whose other end is the site's own socket.
    pub async fn open_raw(&self, route: &Route) -> Result<Stream, Setback> {
        let site = route.origin.authority();
        let Some(exit) = &route.exit else {
            let stream = tcp::connect(&self.permitted_addresses(&route.origin).await?).await.map_err(|error| {
                let message = format!("Cannot connect to {site} ({error}); check the URL and that the site is up.");
                Setback::unsent(Reason::Connect, outlook_of(&error), message)
            })?;
            return Ok(Box::new(stream));
        };
        let stream = self.open_exit(exit).await?;
        match http_connect::open(stream, &route.origin, pools::authorization(exit)).await {
            Ok(Reply::Open(stream)) => Ok(stream),
            Ok(Reply::Refused(response)) => Err(refused_by_exit(exit, response.status(), &route.origin)),
            Err(error) => Err(exit_unreachable(exit, &root_cause(&error))),
        }
    }

    async fn open_exit(&self, exit: &ExitAddress) -> Result<Stream, Setback> {
        let ips =
            self.dns.resolve(&exit.origin.host).await.map_err(|_| exit_unreachable(exit, "its name is unknown"))?;
        let addresses: Vec<SocketAddr> = ips.iter().map(|&ip| (ip, exit.origin.port).into()).collect();
        addresses.iter().try_for_each(|&address| self.guard.check_not_own(address))?;
        Ok(Box::new(tcp::connect(&addresses).await.map_err(|error| exit_unreachable(exit, &error.to_string()))?))
    }

    async fn secure(&self, stream: Stream, route: &Route) -> Result<Stream, Setback> {
        let host = route.server_name.as_ref().unwrap_or(&route.origin.host);
        let failed = |outlook, problem: String| {
            Setback::unsent(Reason::Tls, outlook, format!("TLS with {host} failed: {problem}."))
        };
        let name = tls::server_name(host)
            .ok_or_else(|| failed(Outlook::Hopeless, "no certificate can have that name".into()))?;
        match TlsConnector::from(self.tls.clone()).connect(name, stream).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) => Err(match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(problem)) => failed(
                    Outlook::Hopeless,
                    format!(
                        "its certificate is not valid ({problem}); if a private CA signed it, add that to `tls.extra_roots`"
                    ),
                ),
                Some(other) => failed(
                    Outlook::Hopeless,
                    format!(
                        "{other}; check that the port speaks TLS 1.2 or later, or set https = \"tunnel\" for this host"
                    ),
                ),
                None => failed(Outlook::Passing, format!("{error}; try again later")),
            }),
        }
    }
}

fn outlook_of(error: &io::Error) -> Outlook {
    match error.kind() {
        ErrorKind::TimedOut | ErrorKind::ConnectionReset | ErrorKind::ConnectionAborted => Outlook::Passing,
        _ => Outlook::Refused,
    }
}

fn exit_unreachable(exit: &ExitAddress, cause: &str) -> Setback {
    let message =
        format!("Cannot use the upstream proxy {} ({cause}); check the pool's list.", exit.origin.authority());
    Setback::unsent(Reason::UpstreamProxy, Outlook::Refused, message)
}

pub fn refused_by_exit(exit: &ExitAddress, status: StatusCode, site: &Origin) -> Setback {
    let (outlook, advice) = match status.as_u16() {
        401 | 407 => (Outlook::Hopeless, "check its credentials in the pool's settings"),
        429 | 500.. => (Outlook::Refused, "check that it can reach the site"),
        _ => (Outlook::Hopeless, "check that it allows this destination"),
    };
    let (exit, site) = (exit.origin.authority(), site.authority());
    Setback::unsent(
        Reason::UpstreamProxy,
        outlook,
        format!("The upstream proxy {exit} answered {status} for {site}; {advice}."),
    )
}
