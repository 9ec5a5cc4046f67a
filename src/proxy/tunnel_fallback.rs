//! Decides when a site that interception cannot reach is tunnelled, and moves its client to the
//! tunnel.

use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use memchr::memmem;

use super::Proxy;
use super::caller::Caller;
use super::connection::{ClientConnection, EndsConnection, Tunnel};
use super::tunnel_obstacle::{Obstacle, routes_by_session};
use crate::error::{Failure, Reason, TunnelCause};
use crate::fetch::RequestContext;
use crate::net::origin::Origin;
use crate::net::stream::Body;
use crate::settings::{DIRECT, Https, Settings};
use crate::tls::{self, OwnCertificate};

/// A CONNECT to this port carries plain HTTP, where any name will do.
const HTTP_PORT: u16 = 80;

/// Sends a client to a new connection. Its present one is intercepted already, and cannot become a
/// tunnel.
pub struct Move {
    /// Set if the client can be made to ask again by itself.
    location: Option<HeaderValue>,
}

impl Move {
    fn to(path: Option<&str>) -> Box<Self> {
        // In `Location`, two slashes would begin another host's name.
        let path = path.filter(|path| !path.starts_with("//") && !path.starts_with("/\\"));
        Box::new(Self {
            location: path.and_then(|path| path.try_into().ok()),
        })
    }

    pub fn apply(self, refusal: &mut Response<Body>) {
        refusal.extensions_mut().insert(EndsConnection);
        if let Some(location) = self.location {
            *refusal.status_mut() = StatusCode::TEMPORARY_REDIRECT;
            refusal.headers_mut().insert(header::LOCATION, location);
        }
    }
}

/// Scrapy drops a redirect to the same URL as a duplicate, and retries a 502. Under another name,
/// it is known by the `Accept` and `Accept-Language` that it sends by default.
pub fn may_be_redirected(headers: &HeaderMap) -> bool {
    const SCRAPY_ACCEPTS: &str = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8";
    let field = |name| headers.get(name).map_or(&[][..], HeaderValue::as_bytes);
    let has_its_defaults = field(header::ACCEPT) == SCRAPY_ACCEPTS.as_bytes()
        && field(header::ACCEPT_LANGUAGE) == b"en";
    !has_its_defaults && memmem::find(field(header::USER_AGENT), b"Scrapy").is_none()
}

/// A hook says so in the CONNECT of a client that checks certificates in a way of its own.
pub fn has_own_roots(headers: &HeaderMap) -> bool {
    headers.contains_key("politeproxy-own-roots")
}

/// Why a CONNECT is to be tunnelled though its policy is to intercept. It fails if neither can be
/// done.
pub fn cause(
    connection: &ClientConnection,
    settings: &Settings,
    origin: &Origin,
    caller: &Caller,
    headers: &HeaderMap,
) -> Result<Option<TunnelCause>, Failure> {
    let proxy = &connection.proxy;
    let policy = settings.rules.policy(origin);
    if policy.https != Https::Intercept {
        return Ok(None);
    }
    let pool = caller.pool.as_ref().unwrap_or(&policy.pool);
    let connect = connection.connect_id(caller, origin, &Caller::fields_of(headers));
    // Where a session would matter, each connection must first show a request that names none.
    let granted = proxy
        .tunnel_grants
        .take(connect, !routes_by_session(proxy, pool));
    let remembered = || proxy.auto_tunnels.cause(origin, pool);
    let cause = if has_own_roots(headers) {
        TunnelCause::OwnRoots
    } else if origin.port != HTTP_PORT && tls::server_name(&origin.host).is_none() {
        // rustls refuses a client that asks for such a name.
        TunnelCause::HostName
    } else if let Some(cause) = granted.or_else(remembered) {
        cause
    } else {
        return Ok(None);
    };
    let obstacle = match cause {
        // A client that only a hook sends here knows nothing of pools or sessions.
        TunnelCause::OwnRoots => Obstacle::in_rules(settings, origin, caller),
        _ => Obstacle::find(proxy, settings, origin, caller, granted.is_none()),
    };
    match obstacle {
        None => Ok(Some(cause)),
        Some(obstacle) if matches!(cause, TunnelCause::HostName | TunnelCause::OwnRoots) => {
            Err(refuse(proxy, origin, cause, obstacle))
        }
        // The intercepted request will fail, and clients show that better than a refused CONNECT.
        Some(_) => Ok(None),
    }
}

/// Whether a client whose hello the proxy cannot serve may be tunnelled. Nothing is remembered,
/// since the host's other clients can still be intercepted.
pub fn admit_client_tls(
    proxy: &Proxy,
    settings: &Settings,
    origin: &Origin,
    caller: &Caller,
) -> Result<(), Failure> {
    match Obstacle::find(proxy, settings, origin, caller, true) {
        None => Ok(()),
        Some(obstacle) => Err(refuse(proxy, origin, TunnelCause::ClientTls, obstacle)),
    }
}

/// Such a client will not show the message, so the log gets it too.
fn refuse(proxy: &Proxy, origin: &Origin, cause: TunnelCause, obstacle: Obstacle) -> Failure {
    let message = obstacle.message(origin, cause);
    proxy.hints.not_tunnelled(&origin.host, &message);
    Failure::new(Reason::Tls, message)
}

/// If only a tunnel cures `failure`, has the client's next CONNECT tunnelled, or finds why it
/// cannot be. It says which in `failure`. `path` is given if the client may be redirected to it.
pub fn begin(
    connection: &ClientConnection,
    settings: &Settings,
    context: &RequestContext,
    failure: &mut Failure,
    path: Option<&str>,
) -> Option<Box<Move>> {
    const SEND_AGAIN: &str = "send the request again, on a new connection";
    let cause = failure.tunnel_cause?;
    let tunnel = connection.tunnel.as_ref()?;
    let proxy = &connection.proxy;
    let origin = &context.origin;
    if cause == TunnelCause::ClientCertificate {
        if !context.defers_to_own_certificate() {
            return None;
        }
        if tunnel.own_certificate == OwnCertificate::NotAsked {
            proxy.tunnel_grants.note_asking_site(origin);
            failure.message = format!(
                "{} asks for a client certificate; {SEND_AGAIN}.",
                origin.host
            );
            return Some(Move::to(path));
        }
    }
    let caller = caller_of(connection, settings, tunnel)?;
    let names_a_session =
        context.client.has_named_session && context.session.as_deref() != caller.session.as_deref();
    if let Some(obstacle) = Obstacle::find(proxy, settings, origin, &caller, names_a_session) {
        failure.message = obstacle.message(origin, cause);
        return None;
    }
    let pool = context.pool.as_ref().map_or(DIRECT, |pool| &pool.name);
    let remedy = if cause == TunnelCause::ClientCertificate || routes_by_session(proxy, pool) {
        proxy.tunnel_grants.grant(
            connection.connect_id(&caller, origin, &tunnel.fields),
            cause,
        );
        format!(
            "Your next connection is tunnelled; {SEND_AGAIN}, or set https = \"tunnel\" for this host"
        )
    } else {
        proxy.auto_tunnels.note(origin, pool, cause);
        format!("It is tunnelled from now on; {SEND_AGAIN}")
    };
    announce(proxy, context, cause);
    failure.message = format!(
        "TLS with {} failed: {}. {remedy}.",
        origin.host,
        cause.explanation()
    );
    Some(Move::to(path))
}

/// Tells the log and the status.
pub fn announce(proxy: &Proxy, context: &RequestContext, cause: TunnelCause) {
    proxy.hints.auto_tunnelled(&context.origin.host, cause);
    context.host.stats.note_auto_tunnel(cause);
}

/// Who sent the CONNECT, and with what options.
fn caller_of(
    connection: &ClientConnection,
    settings: &Settings,
    tunnel: &Tunnel,
) -> Option<Caller> {
    let caller = Caller::admit(settings, connection.peer, &tunnel.fields).ok()?;
    caller.with_headers(&tunnel.fields).ok()
}
