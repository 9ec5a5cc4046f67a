//! One request's way through the proxy: authorise, normalise, robots.txt, cache, fetch, answer.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, Version, header, request};
use tokio::time::Instant;
use tracing::Instrument;

use super::caller::Caller;
use super::connection::{ClientConnection, Takeover, Tunnel};
use super::keep_waiting::Interims;
use super::request_tracker::RequestTracker;
use super::{headers, local_reply, normalise, tunnel_fallback};
use crate::cache;
use crate::error::{Failure, Reason};
use crate::fetch::{Client, Counted, FetchStats, RequestContext, Upgraded};
use crate::net::credential::Credential;
use crate::net::origin::Origin;
use crate::net::stream::Body;
use crate::net::url_path;
use crate::politeness::RobotsRole;
use crate::scheduler::{Asked, CacheResult, HostEvent, HostStats};
use crate::settings::{DIRECT, Https, RequestFacts, Settings};
use crate::signal::Kind;
use crate::upstream::offers_login;

const ATTEMPTS: HeaderName = HeaderName::from_static("politeproxy-attempts");
const WAITED: HeaderName = HeaderName::from_static("politeproxy-waited-ms");

/// What is known of a request so far, for its response's headers, the metrics and the access log.
#[derive(Default)]
struct RequestRecord {
    origin: Option<Origin>,
    host_stats: Option<Arc<HostStats>>,
    stats: Option<FetchStats>,
    moves_to_tunnel: Option<Box<tunnel_fallback::Move>>,
}

/// Records a URL as failed or fetched when it is dropped, so that a client's hang-up is recorded too.
struct UrlOutcome<'a> {
    tracker: &'a RequestTracker,
    origin: Origin,
    path: Uri,
    has_failed: bool,
}

impl Drop for UrlOutcome<'_> {
    fn drop(&mut self) {
        let url = || self.origin.url(self.path.path_and_query().map_or("/", |path| path.as_str()));
        if self.has_failed { self.tracker.failed(url()) } else { self.tracker.succeeded(url) }
    }
}

fn is_worth_a_later_run(failure: &Failure) -> bool {
    !matches!(failure.reason, Reason::Robots | Reason::DestinationDenied | Reason::Loop)
}

pub async fn answer(connection: &ClientConnection, request: Request<Body>, interims: &Interims) -> Response<Body> {
    let settings = connection.proxy.settings();
    let logged =
        settings.log.access.then(|| Box::new((request.method().clone(), request.uri().clone(), Instant::now())));
    let mut record = RequestRecord::default();
    let (id, counted) = connection.proxy.tracker.begin_request(settings.max_requests);
    let span = tracing::debug_span!("request", %id);
    let result = match counted {
        // Most clients raise an exception for a refused CONNECT, so it is not refused here.
        // Boxed, so that other requests do not carry its size.
        _ if request.method() == Method::CONNECT => {
            Box::pin(connect(connection, &settings, request, &mut record)).instrument(span).await
        }
        Some(counted) => {
            pin!(forward(connection, &settings, request, counted, interims, &mut record)).instrument(span).await
        }
        None => Err(too_many()),
    };
    let reason = result.as_ref().err().map(|failure| failure.reason);
    let mut response = result.unwrap_or_else(|failure| local_reply::refusal(&failure));
    if let Some(moves) = record.moves_to_tunnel {
        moves.apply(&mut response);
    }
    let status = response.status().as_u16();
    if let Some(stats) = record.stats {
        connection.proxy.fetcher.scheduler.queue_wait.observe(stats.waited.as_secs_f64());

        response.headers_mut().insert(ATTEMPTS, number(stats.attempts.into()));
        response.headers_mut().insert(WAITED, number(stats.waited.as_millis() as u64));
    }
    id.add_to(response.headers_mut());
    let host_stats = record.host_stats.or_else(|| reason.map(|_| connection.proxy.fetcher.scheduler.other_hosts()));
    if let Some(host_stats) = host_stats.filter(|_| reason.is_none() || !(connection.has_hung_up)()) {
        let waited = record.stats.map_or(0, |stats| stats.waited.as_millis() as u64);
        host_stats.absorb(&[(HostEvent::ClientResponse(status), 1), (HostEvent::Waited, waited)]);
        reason.into_iter().for_each(|reason| host_stats.count(HostEvent::Refusal(reason)));
    }
    if let Some(logged) = logged.filter(|_| record.origin.is_some() || reason.is_some()) {
        let (method, uri, began) = *logged;
        let stats = record.stats.unwrap_or_default();
        tracing::info!(
            %id,
            client = %connection.peer.address.ip(),
            method = method.as_str(),
            site = record.origin.map(|origin| origin.to_string()),
            // The query is left out: it often holds a key.
            path = url_path::printable(uri.path()),
            status,
            reason = reason.map(Reason::as_str),
            attempts = stats.attempts,
            waited_ms = stats.waited.as_millis() as u64,
            total_ms = began.elapsed().as_millis() as u64,
            "access"
        );
    }
    response
}

fn number(value: u64) -> HeaderValue {
    match value {
        0 => const { HeaderValue::from_static("0") },
        1 => const { HeaderValue::from_static("1") },
        _ => value.into(),
    }
}

fn too_many() -> Failure {
    let message = "Too many requests are unanswered in all; send fewer at once, or raise `max_requests`.";
    Failure::new(Reason::QueueFull, message).retry_after(Duration::from_secs(1))
}

async fn forward(
    connection: &ClientConnection,
    settings: &Arc<Settings>,
    request: Request<Body>,
    counted: Counted,
    interims: &Interims,
    record: &mut RequestRecord,
) -> Result<Response<Body>, Failure> {
    let (mut head, body) = request.into_parts();
    let caller = identify(connection, settings, &head)?;
    let origin = normalise::destination(&mut head, connection.tunnel.as_ref().map(|tunnel| &tunnel.origin))?;
    record.origin = Some(origin.clone());
    if origin.host.as_str() == local_reply::PROBE_HOST {
        return Ok(local_reply::probe());
    }
    let proxy = &connection.proxy;
    let asked = Asked {
        path: head.uri.path_and_query().cloned(),
        credential: Credential::of_request(&head.uri, &head.headers),
    };
    let mut context = context(connection, settings, RequestFacts::of_request(&origin, &head), asked, &caller, record)?;
    headers::check_for_loop(&head.headers, &connection.proxy.via)?;
    context.counted = Some(counted);
    context.login = connection.logins.for_request(&origin, &head.headers);
    context.hold = interims.start(context.policy.keep_waiting, &head, context.deadline);
    let upgrades = head.version == Version::HTTP_11 && headers::asks_for_websocket(&head.headers);
    headers::strip(&mut head.headers, upgrades);
    if context.policy.via {
        head.headers.append(header::VIA, connection.proxy.via.clone());
    }

    let mut url_outcome = UrlOutcome {
        tracker: &proxy.tracker,
        origin: context.origin.clone(),
        path: head.uri.clone(),
        has_failed: true,
    };
    let admission = proxy.robots.admit(&proxy.fetcher, settings, &mut context, &head).await;
    record.stats = Some(FetchStats { waited: context.waited, ..FetchStats::default() });
    url_outcome.has_failed =
        !matches!(admission, Ok(Some(_))) && admission.as_ref().err().is_none_or(is_worth_a_later_run);
    let (may_be_redirected, is_safe) = (tunnel_fallback::may_be_redirected(&head.headers), head.method.is_safe());
    let mut fall_back = |context: &RequestContext, url: &mut UrlOutcome<'_>, mut failure, was_sent: bool| {
        let path = (may_be_redirected && (is_safe || !was_sent)).then_some(&url.path);
        record.moves_to_tunnel = tunnel_fallback::begin(connection, settings, context, &mut failure, path);
        url.has_failed &= record.moves_to_tunnel.as_ref().is_none_or(|moves| moves.location.is_none());
        failure
    };
    if let Some(mut robots_txt) = admission.map_err(|failure| fall_back(&context, &mut url_outcome, failure, false))? {
        cache::tell(&context, &mut robots_txt, CacheResult::Hit, "hit");
        return Ok(robots_txt);
    }
    let (result, stats) = proxy.cache.fetch(&proxy.fetcher, &mut context, Request::from_parts(head, body)).await;
    record.stats = Some(stats);
    let was_refused = stats.kind.is_some_and(|kind| kind.is_worth_retrying() || kind == Kind::Blocked);
    url_outcome.has_failed = result.as_ref().map_or_else(is_worth_a_later_run, |_| was_refused);
    let mut response = result.map_err(|failure| fall_back(&context, &mut url_outcome, failure, stats.was_sent))?;

    let site = response.extensions().get().and_then(Upgraded::take);
    headers::strip(response.headers_mut(), site.is_some());
    headers::settle_length(response.headers_mut());
    if response.status() == StatusCode::UNAUTHORIZED && connection.tunnel.is_none() && offers_login(response.headers())
    {
        // RFC 4559: without this, a browser does not log in through a proxy.
        response.headers_mut().insert("proxy-support", HeaderValue::from_static("Session-Based-Authentication"));
    }
    *response.version_mut() = Version::HTTP_11;
    if let Some(site) = site {
        connection.hand_over(Takeover::Splice { site, max_silence: context.policy.stream_timeout });
    }
    Ok(response)
}

async fn connect(
    connection: &ClientConnection,
    settings: &Settings,
    request: Request<Body>,
    record: &mut RequestRecord,
) -> Result<Response<Body>, Failure> {
    let (head, _) = request.into_parts();
    let caller = identify(connection, settings, &head)?;
    if connection.tunnel.is_some() {
        let message = "A CONNECT cannot pass inside another; to chain proxies, list the next one in a pool.";
        return Err(Failure::new(Reason::BadRequest, message));
    }
    let origin = normalise::connect_target(&head.uri)?;
    headers::check_for_loop(&head.headers, &connection.proxy.via)?;
    let mut response = Response::new(Body::default());
    let policy = settings.rules.policy(&origin);
    let auto_tunnel = tunnel_fallback::cause(&connection.proxy, &origin, &policy, &caller);
    if policy.https == Https::Intercept && auto_tunnel.is_none() || origin.host.as_str() == local_reply::PROBE_HOST {
        // Accepted at once, even if it is doomed: to most clients a refused CONNECT is an exception, not a response.
        connection.hand_over(Takeover::Intercept(Tunnel {
            origin,
            server_name: None,
            is_http2: false,
            fields: Caller::fields_of(&head.headers),
        }));
        return Ok(response);
    }
    record.origin = Some(origin.clone());
    let context = context(connection, settings, RequestFacts::of_origin(&origin), Asked::default(), &caller, record)?;
    let (result, stats) = connection.proxy.fetcher.tunnel(&context).await;
    record.stats = Some(stats);
    connection.hand_over(Takeover::Splice { site: result?, max_silence: context.policy.stream_timeout });
    match auto_tunnel {
        Some(cause) => tunnel_fallback::announce(&connection.proxy, &context, cause),
        None => connection.proxy.hints.tunnelled(&context.origin.host),
    }
    response.headers_mut().insert("proxy-status", HeaderValue::from_static("politeproxy"));
    Ok(response)
}

fn identify(connection: &ClientConnection, settings: &Settings, head: &request::Parts) -> Result<Caller, Failure> {
    // A tunnel's requests are admitted one by one, so that credentials which a reload has withdrawn stop working.
    let fields = connection.tunnel.as_ref().map_or(&head.headers, |tunnel| &tunnel.fields);
    let caller = Caller::admit(&settings.access, connection.peer.address.ip(), fields)?.with_headers(fields)?;
    if connection.tunnel.is_some() { caller.with_headers(&head.headers) } else { Ok(caller) }
}

fn context(
    connection: &ClientConnection,
    settings: &Settings,
    facts: RequestFacts<'_>,
    asked: Asked,
    caller: &Caller,
    record: &mut RequestRecord,
) -> Result<RequestContext, Failure> {
    let ((policy, budgets), origin) = (settings.rules.resolve(&facts), facts.origin.clone());
    let fetcher = &connection.proxy.fetcher;
    let host = fetcher.scheduler.host(&origin.host, &budgets, asked)?;
    record.host_stats = Some(host.stats.clone());
    let pool = match caller.pool.as_ref().unwrap_or(&policy.pool).as_str() {
        DIRECT => None,
        name => Some(fetcher.upstream.pool(name).ok_or_else(|| {
            Failure::new(Reason::BadRequest, "Politeproxy-Pool names no configured pool; use a name from [[pools]].")
        })?),
    };
    Ok(RequestContext {
        client: Client { id: caller.id, has_named_session: caller.session.is_some(), peer: connection.peer.clone() },
        session: caller
            .session
            .as_deref()
            .map(Arc::from)
            .or_else(|| pool.as_ref()?.sticky_session(&origin.host, || caller.alias(fetcher.scheduler.sinks.secret()))),
        origin,
        server_name: connection.tunnel.as_ref().and_then(|tunnel| tunnel.server_name.clone()),
        host,
        pool,
        login: None,
        hold: None,
        counted: None,
        position: fetcher.scheduler.next_position(caller.id, caller.priority),
        role: RobotsRole::Exempt,
        deadline: Instant::now() + caller.max_wait.unwrap_or(policy.max_wait),
        waited: Duration::ZERO,
        client_timeout: settings.client_timeout,
        policy,
        has_hung_up: connection.has_hung_up.clone(),
    })
}
