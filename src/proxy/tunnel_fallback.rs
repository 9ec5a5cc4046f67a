//! Decides when a site that interception cannot reach is tunnelled, and moves its client to the tunnel.

use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use memchr::memmem;

use super::Proxy;
use super::caller::Caller;
use super::connection::{ClientConnection, EndsConnection};
use crate::error::{Failure, TunnelCause};
use crate::fetch::RequestContext;
use crate::net::origin::Origin;
use crate::net::stream::Body;
use crate::settings::{DIRECT, Https, Policy, Settings};
use crate::tls;

/// A CONNECT to this port carries plain HTTP, where any name will do.
const HTTP_PORT: u16 = 80;

/// Sends a client to a new connection. Its present one is intercepted already, and cannot become a tunnel.
pub struct Move {
    /// Set if the client can be made to ask again by itself.
    pub location: Option<HeaderValue>,
}

impl Move {
    pub fn apply(self, refusal: &mut Response<Body>) {
        refusal.extensions_mut().insert(EndsConnection);
        if let Some(location) = self.location {
            *refusal.status_mut() = StatusCode::TEMPORARY_REDIRECT;
            refusal.headers_mut().insert(header::LOCATION, location);
        }
    }
}

/// Scrapy drops a redirect to the same URL as a duplicate, and retries a 502. Under another name, it is known by the
/// `Accept` and `Accept-Language` that it sends by default.
pub fn may_be_redirected(headers: &HeaderMap) -> bool {
    const SCRAPY_ACCEPTS: &str = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8";
    let field = |name| headers.get(name).map_or(&[][..], HeaderValue::as_bytes);
    let has_its_defaults =
        field(header::ACCEPT) == SCRAPY_ACCEPTS.as_bytes() && field(header::ACCEPT_LANGUAGE) == b"en";
    !has_its_defaults && memmem::find(field(header::USER_AGENT), b"Scrapy").is_none()
}

/// Why a CONNECT is to be tunnelled though its policy is to intercept.
pub fn cause(proxy: &Proxy, origin: &Origin, policy: &Policy, caller: &Caller) -> Option<TunnelCause> {
    if !is_allowed(policy) {
        return None;
    }
    // rustls refuses a client that asks for such a name.
    if origin.port != HTTP_PORT && tls::server_name(&origin.host).is_none() {
        return Some(TunnelCause::HostName);
    }
    proxy.auto_tunnels.cause(origin, caller.pool.as_ref().unwrap_or(&policy.pool))
}

/// If only a tunnel cures `failure`, has the client's next CONNECT tunnelled, and says so in `failure`. `path` is given
/// if the client may be redirected to it.
pub fn begin(
    connection: &ClientConnection,
    settings: &Settings,
    context: &RequestContext,
    failure: &mut Failure,
    path: Option<&str>,
) -> Option<Box<Move>> {
    let (cause, tunnel, origin) = (failure.tunnel_cause?, connection.tunnel.as_ref()?, &context.origin);
    let (pool, policy) = (context.pool.as_ref().map_or(DIRECT, |pool| &pool.name), settings.rules.policy(origin));
    let caller = Caller::admit(settings, connection.peer, &tunnel.fields).ok()?;
    let caller = caller.with_headers(&tunnel.fields).ok()?;
    // A tunnel would not leave by a pool that was chosen inside it, or by a path's rule.
    if !is_allowed(&policy) || !is_allowed(&context.policy) || caller.pool.as_ref().unwrap_or(&policy.pool) != pool {
        return None;
    }
    connection.proxy.auto_tunnels.note(origin, pool, cause);
    announce(&connection.proxy, context, cause);
    failure.message = format!(
        "TLS with {} failed: {}. It is tunnelled from now on; send the request again, on a new connection.",
        origin.host,
        cause.explanation()
    );
    // In `Location`, two slashes would begin another host's name.
    let path = path.filter(|path| !path.starts_with("//") && !path.starts_with("/\\"));
    Some(Box::new(Move { location: path.and_then(|path| path.try_into().ok()) }))
}

/// Tells the log and the status.
pub fn announce(proxy: &Proxy, context: &RequestContext, cause: TunnelCause) {
    proxy.hints.auto_tunnelled(&context.origin.host, cause);
    context.host.stats.note_auto_tunnel(cause);
}

/// A tunnel cannot carry our client certificate.
fn is_allowed(policy: &Policy) -> bool {
    policy.https == Https::Intercept && policy.auto_tunnel && policy.client_cert.is_none()
}
