//! One request's way through the proxy: authorise, normalise, robots.txt, cache, fetch, answer.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Method, Request, Response, StatusCode, Uri, Version, header, request};
use tokio::time::Instant;
use tracing::Instrument;

use super::caller::Caller;
use super::come_back::ComeBack;
use super::connection::{ClientConnection, Takeover, Tunnel};
use super::keep_waiting::Interims;
use super::record::{AccessEntry, RequestRecord};
use super::{
    HOLD_HOST, JOIN_HOST, Proxy, headers, local_reply, normalise, own_services, site_wishes,
    tunnel_fallback,
};
use crate::cache;
use crate::error::{Failure, Reason, TunnelCause};
use crate::fetch::{AnswerSource, Client, Counted, FetchStats, RequestContext, Upgraded};
use crate::history::{HeldBy, RequestOutcome};
use crate::net::credential::Credential;
use crate::net::stream::{Body, Stream};
use crate::politeness::{Asked, Class, Constraint, RobotsRole};
use crate::scheduler::CacheResult;
use crate::settings::{DIRECT, Https, KeepWaiting, Mode, Policy, RequestFacts, Settings};
use crate::tls::OwnCertificate;
use crate::upstream::offers_login;

pub async fn answer(
    connection: &ClientConnection,
    request: Request<Body>,
    interims: &Interims,
) -> Response<Body> {
    let settings = connection.proxy.settings();
    let access = AccessEntry::new(&settings, connection, request.method(), request.uri());
    let mut record = RequestRecord::new(connection, access);
    let counted = connection
        .proxy
        .tracker
        .begin_request(settings.max_requests);
    let span = tracing::debug_span!("request", id = %record.id);
    let mut pipeline = Pipeline {
        connection,
        settings: &settings,
        record: &mut record,
    };
    let result = if request.method() == Method::CONNECT {
        // Most clients raise an exception for a refused CONNECT, so `max_requests` does not apply
        // to it. Boxed, so that other requests do not carry its size.
        Box::pin(pipeline.connect(request, interims))
            .instrument(span)
            .await
            .map_err(Refusal::from)
    } else {
        pin!(pipeline.forward(request, counted, interims))
            .instrument(span)
            .await
    };
    match result {
        Ok(response) => record.answered(response, None),
        Err(Refusal {
            failure,
            move_to_tunnel,
        }) => {
            let mut response = local_reply::refusal(&failure);
            if ComeBack::follows(&failure) {
                record.come_back.get_or_insert(ComeBack::for_all_hosts(
                    failure.retry_after.unwrap_or_default(),
                ));
            }
            if let Some(move_to_tunnel) = move_to_tunnel {
                move_to_tunnel.apply(&mut response);
            }
            if failure.reason == Reason::BadRequest
                && record.host_stats.is_some()
                && (connection.has_hung_up)()
            {
                // Nobody reads this, so the record says that the client gave up.
                return response;
            }
            record.answered(response, Some(&failure))
        }
    }
}

/// For a CONNECT that was accepted, and in which the client then began plain gRPC. Also gives how
/// long the stream may be silent.
pub async fn open_for_grpc(connection: &ClientConnection) -> Result<(Stream, Duration), Failure> {
    let settings = connection.proxy.settings();
    let Tunnel { origin, fields, .. } = connection.tunnel.as_ref().expect("gRPC is in a tunnel");
    let caller = Caller::admit(&settings, connection.peer, fields)?;
    let mut pipeline = Pipeline {
        connection,
        settings: &settings,
        record: &mut RequestRecord::new(connection, None),
    };
    let context = pipeline.context(
        RequestFacts::of_origin(origin),
        &Method::CONNECT,
        Some(own_services::recognised(&settings, origin)),
        &caller,
        Asked::default(),
    )?;
    let (opened, _) = connection.proxy.fetcher.tunnel(&context).await;
    Ok((opened?, context.policy.stream_timeout))
}

/// The same for a CONNECT in which the client began TLS that the proxy cannot serve. No response
/// can reach that client, so a failure is only recorded.
pub async fn open_for_tls(connection: &ClientConnection) -> Option<(Stream, Duration)> {
    let tunnel = connection.tunnel.as_ref()?;
    if tunnel.origin.host.as_str() == local_reply::PROBE_HOST {
        return None;
    }
    let settings = connection.proxy.settings();
    let access = AccessEntry::new(
        &settings,
        connection,
        &Method::CONNECT,
        &Uri::from_static("*"),
    );
    let mut record = RequestRecord::new(connection, access);
    let mut pipeline = Pipeline {
        connection,
        settings: &settings,
        record: &mut record,
    };
    let opened = pipeline.tunnel_client_tls(tunnel).await;
    match &opened {
        Ok(_) => record.answered(Response::default(), None),
        Err(failure) => record.answered(local_reply::refusal(failure), Some(failure)),
    };
    opened.ok()
}

/// One request on its way, and the record that each step adds to.
struct Pipeline<'a> {
    connection: &'a ClientConnection,
    settings: &'a Arc<Settings>,
    record: &'a mut RequestRecord,
}

/// Why the proxy answers in the site's place.
struct Refusal {
    failure: Failure,
    /// Set if only a tunnel cures the failure.
    move_to_tunnel: Option<Box<tunnel_fallback::Move>>,
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self {
            failure,
            move_to_tunnel: None,
        }
    }
}

impl Pipeline<'_> {
    async fn forward(
        &mut self,
        request: Request<Body>,
        counted: Option<Counted>,
        interims: &Interims,
    ) -> Result<Response<Body>, Refusal> {
        let Self {
            connection,
            settings,
            ..
        } = *self;
        let (mut head, body) = request.into_parts();
        let caller = identify(connection, settings, &head)?;
        let origin = normalise::destination(
            &mut head,
            connection.tunnel.as_ref().map(|tunnel| &tunnel.origin),
        )?;
        let proxy = &connection.proxy;
        let facts = RequestFacts::of_request(&origin, &head);
        let is_probe = origin.host.as_str() == local_reply::PROBE_HOST;
        if is_probe || counted.is_none() {
            self.record.begin_trace(&head.method, &facts);
            counted.ok_or_else(too_many)?;
            return Ok(local_reply::probe(&proxy.leaves));
        }
        let asked = Asked {
            path: head.uri.path_and_query().cloned(),
            credential: Credential::of_request(&head.uri, &head.headers),
        };
        let left_alone = proxy.own_services.policy(settings, &facts);
        let mut context = self.context(facts, &head.method, left_alone, &caller, asked)?;
        headers::check_for_loop(&head.headers, &connection.proxy.via)?;
        if let Some(service) = context.policy.service
            && service.misses_a_contact(&facts, &context.policy)
        {
            proxy.hints.no_contact(service);
        }
        context.counted = counted;
        context.login = connection.logins.for_request(&origin, &head.headers);
        let mode = context.policy.mode();
        // Before our own `Via` is added, which would hide what kind of client this is.
        if !matches!(mode, Mode::Observe { .. }) {
            let library = connection.tunnel.as_ref().and_then(|tunnel| tunnel.library);
            let wish = context.policy.keep_waiting;
            context.hold = interims.start(wish, &head, library, context.deadline);
        }
        let upgrades =
            head.version == Version::HTTP_11 && headers::asks_for_websocket(&head.headers);
        headers::strip(&mut head.headers, upgrades);
        if context.policy.via {
            head.headers
                .append(header::VIA, connection.proxy.via.clone());
        }

        let may_be_redirected = tunnel_fallback::may_be_redirected(&head.headers);
        let is_safe = head.method.is_safe();
        let result = match mode {
            Mode::Enforce => self.enforce(&mut context, head, body).await,
            Mode::Observe { reads_robots_txt } => {
                self.observe(&mut context, head, body, reads_robots_txt)
                    .await
            }
            Mode::Relay => self.relay(&mut context, head, body).await,
        };
        match result {
            Ok(response) => Ok(self.deliver(&context, response)),
            Err(mut failure) => {
                let was_sent = self.record.stats.is_some_and(|stats| stats.was_sent);
                let path = (may_be_redirected && (is_safe || !was_sent))
                    .then_some(&*context.trace.target.path);
                let move_to_tunnel =
                    tunnel_fallback::begin(connection, settings, &context, &mut failure, path);
                site_wishes::name_price(&proxy.fetcher, &context, &mut failure);
                Err(Refusal {
                    failure,
                    move_to_tunnel,
                })
            }
        }
    }

    async fn enforce(
        &mut self,
        context: &mut RequestContext,
        head: request::Parts,
        body: Body,
    ) -> Result<Response<Body>, Failure> {
        let proxy = &self.connection.proxy;
        let admission = proxy
            .robots
            .admit(&proxy.fetcher, self.settings, context, &head)
            .await;
        self.record.stats = Some(FetchStats {
            waited: context.waited,
            ..FetchStats::default()
        });
        let result = match admission {
            Ok(None) => self.fetch(context, Request::from_parts(head, body)).await,
            Ok(Some(mut robots_txt)) => {
                cache::tell(context, &mut robots_txt, CacheResult::Hit, "hit");
                return Ok(robots_txt);
            }
            Err(failure) => Err(failure),
        };
        let response =
            result.inspect_err(|failure| self.note_trouble(context, ComeBack::follows(failure)))?;
        if self.class().is_some_and(|class| class != Class::Page) {
            self.note_trouble(context, false);
        }
        match site_wishes::note(&proxy.fetcher, context, &response, self.class()) {
            Some(refusal) => Err(refusal),
            None => Ok(response),
        }
    }

    /// Notes what `enforce` would have refused. The hooks note what it would have held or retried.
    async fn observe(
        &mut self,
        context: &mut RequestContext,
        head: request::Parts,
        body: Body,
        reads_robots_txt: bool,
    ) -> Result<Response<Body>, Failure> {
        let proxy = &self.connection.proxy;
        if reads_robots_txt {
            proxy
                .robots
                .observe(&proxy.fetcher, self.settings, context, &head);
        }
        let response = self.fetch(context, Request::from_parts(head, body)).await?;
        if site_wishes::note(&proxy.fetcher, context, &response, self.class()).is_some() {
            proxy.fetcher.observer.note_disallowed(context);
        }
        Ok(response)
    }

    async fn relay(
        &mut self,
        context: &mut RequestContext,
        head: request::Parts,
        body: Body,
    ) -> Result<Response<Body>, Failure> {
        let response = self.fetch(context, Request::from_parts(head, body)).await?;
        // The site's wishes are shown, though they are not obeyed.
        site_wishes::note(
            &self.connection.proxy.fetcher,
            context,
            &response,
            self.class(),
        );
        Ok(response)
    }

    async fn fetch(
        &mut self,
        context: &mut RequestContext,
        request: Request<Body>,
    ) -> Result<Response<Body>, Failure> {
        let proxy = &self.connection.proxy;
        let (result, stats) = match context.source {
            AnswerSource::Site => proxy.fetcher.fetch(context, request).await,
            AnswerSource::Cache => proxy.cache.fetch(&proxy.fetcher, context, request).await,
            // Boxed, so that other requests do not carry its size.
            AnswerSource::Store => Box::pin(proxy.cache.replay(context, request)).await,
        };
        self.record.stats = Some(stats);
        result
    }

    /// The class of the site's response. `None` for a stored one.
    fn class(&self) -> Option<Class> {
        self.record.stats?.class
    }

    /// Makes a response fit for the client's connection.
    fn deliver(&self, context: &RequestContext, mut response: Response<Body>) -> Response<Body> {
        let connection = self.connection;
        let site = response.extensions().get().and_then(Upgraded::take);
        headers::strip(response.headers_mut(), site.is_some());
        headers::settle_length(response.headers_mut());
        if response.status() == StatusCode::UNAUTHORIZED
            && connection.tunnel.is_none()
            && offers_login(response.headers())
        {
            // RFC 4559: without this, a browser does not log in through a proxy.
            response.headers_mut().insert(
                "proxy-support",
                HeaderValue::from_static("Session-Based-Authentication"),
            );
        }
        *response.version_mut() = Version::HTTP_11;
        if let Some(site) = site {
            connection.hand_over(Takeover::Splice {
                site: context.spliced(site),
                max_silence: context.policy.stream_timeout,
            });
        }
        response
    }

    /// A client that is refused may wait by itself, and that time is still the budget's doing.
    fn note_trouble(&mut self, context: &RequestContext, is_told_to_wait: bool) {
        let must_wait =
            is_told_to_wait || self.record.stats.is_some_and(|stats| stats.ran_out_of_time);
        if must_wait {
            self.record.come_back = Some(ComeBack::of(context));
        }
        let turn = context.host.budgets.next_turn();
        let (cause, seconds) = match turn.stop {
            Some(stop) => (stop.by, stop.seconds),
            None if must_wait && !turn.wait.is_zero() => (turn.by, turn.wait.as_secs_f64()),
            None => return,
        };
        if cause == Constraint::Blocked {
            context.trace.steps().lockout = Some(RequestOutcome::Blocked);
        }
        context.host.stats.note_stop(HeldBy::Budget(cause), seconds);
    }

    async fn connect(
        &mut self,
        request: Request<Body>,
        interims: &Interims,
    ) -> Result<Response<Body>, Failure> {
        let Self {
            connection,
            settings,
            ..
        } = *self;
        let (head, _) = request.into_parts();
        let caller = identify(connection, settings, &head)?;
        if connection.tunnel.is_some() {
            let message = "A CONNECT cannot pass inside another; to chain proxies, list the next one in a pool.";
            return Err(Failure::new(Reason::BadRequest, message));
        }
        let origin = normalise::connect_target(&head.uri)?;
        headers::check_for_loop(&head.headers, &connection.proxy.via)?;
        let mut response = Response::new(Body::default());
        if let name @ (JOIN_HOST | HOLD_HOST) = origin.host.as_str() {
            let run = connection.proxy.runs.enter(
                &head.headers,
                connection.run.as_ref(),
                connection.proxy.tracker.requests(),
            )?;
            connection.hand_over(if name == JOIN_HOST {
                Takeover::Join(run)
            } else {
                Takeover::Hold(run)
            });
            return Ok(response);
        }
        let facts = RequestFacts::of_origin(&origin);
        let left_alone = connection.proxy.own_services.policy(settings, &facts);
        let auto_tunnel = match left_alone {
            Some(_) => None,
            None => tunnel_fallback::cause(connection, settings, &origin, &caller, &head.headers)?,
        };
        let is_intercepted = left_alone.is_none()
            && auto_tunnel.is_none()
            && settings.rules.policy(&origin).https == Https::Intercept;
        if is_intercepted || origin.host.as_str() == local_reply::PROBE_HOST {
            // Accepted at once, even if it is doomed: to most clients a refused CONNECT is an
            // exception, not a response.
            connection.hand_over(Takeover::Intercept(Tunnel::new(origin, &head)));
            return Ok(response);
        }
        let mut context =
            self.context(facts, &head.method, left_alone, &caller, Asked::default())?;
        // Most clients take an interim response to a CONNECT for a refusal. Of those that a hook
        // sends here, only httpx and aiohttp name their library, and they read past it.
        if tunnel_fallback::has_own_roots(&head.headers)
            && context.policy.keep_waiting != KeepWaiting::Never
        {
            context.hold = interims.start(KeepWaiting::Auto, &head, None, context.deadline);
        }
        connection.hand_over(Takeover::Splice {
            site: self.open_tunnel(&context).await?,
            max_silence: context.policy.stream_timeout,
        });
        match auto_tunnel {
            Some(cause) => tunnel_fallback::announce(&connection.proxy, &context, cause),
            None if context.policy.is_left_alone => {}
            None => connection.proxy.hints.tunnelled(&context.origin.host),
        }
        response
            .headers_mut()
            .insert("proxy-status", HeaderValue::from_static("politeproxy"));
        Ok(response)
    }

    async fn tunnel_client_tls(&mut self, tunnel: &Tunnel) -> Result<(Stream, Duration), Failure> {
        let Tunnel { origin, fields, .. } = tunnel;
        let proxy = &self.connection.proxy;
        let caller =
            Caller::admit(self.settings, self.connection.peer, fields)?.with_headers(fields)?;
        let facts = RequestFacts::of_origin(origin);
        let context = self.context(facts, &Method::CONNECT, None, &caller, Asked::default())?;
        tunnel_fallback::admit_client_tls(proxy, self.settings, origin, &caller)?;
        let site = self.open_tunnel(&context).await?;
        tunnel_fallback::announce(proxy, &context, TunnelCause::ClientTls);
        Ok((site, context.policy.stream_timeout))
    }

    async fn open_tunnel(&mut self, context: &RequestContext) -> Result<Stream, Failure> {
        let (result, stats) = match context.source {
            AnswerSource::Site | AnswerSource::Cache => {
                self.connection.proxy.fetcher.tunnel(context).await
            }
            AnswerSource::Store => (Err(cache::not_stored()), FetchStats::default()),
        };
        self.record.stats = Some(stats);
        result
    }

    /// `left_alone` is the policy for one of the scraper's own services.
    fn context(
        &mut self,
        facts: RequestFacts<'_>,
        method: &Method,
        left_alone: Option<Arc<Policy>>,
        caller: &Caller,
        asked: Asked,
    ) -> Result<RequestContext, Failure> {
        let Self {
            connection,
            settings,
            ..
        } = *self;
        let origin = facts.origin.clone();
        let fetcher = &connection.proxy.fetcher;
        let (mut policy, host, trace) = match left_alone {
            Some(policy) => {
                let trace = self.record.leave_out(method, &facts);
                let host = fetcher.scheduler.unlisted_host(policy.limits());
                (policy, host, trace)
            }
            None => {
                let trace = self.record.begin_trace(method, &facts);
                let (policy, budgets) = settings.rules.resolve(&facts);
                let mut host = fetcher.scheduler.host(&origin.host, &budgets, asked)?;
                if let Some(run) = &connection.run {
                    host.stats.shares = run.shares_of(&origin.host, &host.stats);
                }
                (policy, host, trace)
            }
        };
        if let Some(fail_fast) = caller.fail_fast {
            Arc::make_mut(&mut policy).fail_fast = fail_fast;
        }
        self.record.host_stats = Some(host.stats.clone());
        if policy.deny {
            let message = "A `deny` setting covers this URL, so its site was not asked; `politeproxy check URL` names the rule.";
            return Err(Failure::new(Reason::Denied, message));
        }
        let pool = match caller.pool.as_ref().unwrap_or(&policy.pool).as_str() {
            DIRECT => None,
            name => Some(fetcher.upstream.pool(name).ok_or_else(|| {
                Failure::new(
                    Reason::BadRequest,
                    "Politeproxy-Pool names no configured pool; use a name from [[pools]].",
                )
            })?),
        };
        let max_wait = caller.max_wait.unwrap_or(policy.max_wait);
        Ok(RequestContext {
            trace,
            client: Client {
                id: caller.id,
                has_named_session: caller.session.is_some(),
                run: connection.run.as_ref().map(|run| run.id),
                user: caller.user,
                speaks_http2: connection
                    .tunnel
                    .as_ref()
                    .is_some_and(|tunnel| tunnel.is_http2),
            },
            scraper: self.record.scraper,
            session: caller.session.as_deref().map(Arc::from).or_else(|| {
                pool.as_ref()?.sticky_session(&origin.host, || {
                    caller.alias(fetcher.scheduler.sinks.secret())
                })
            }),
            origin,
            server_name: connection
                .tunnel
                .as_ref()
                .and_then(|tunnel| tunnel.server_name.clone()),
            own_certificate: connection
                .tunnel
                .as_ref()
                .map_or(OwnCertificate::Absent, |tunnel| tunnel.own_certificate),
            source: source(&connection.proxy, &policy),
            host,
            pool,
            login: None,
            hold: None,
            counted: None,
            position: fetcher.scheduler.next_position(caller.id, caller.priority),
            role: RobotsRole::Exempt,
            max_wait,
            deadline: Instant::now() + max_wait,
            waited: Duration::ZERO,
            client_timeout: settings.client_timeout,
            policy,
            has_hung_up: connection.has_hung_up.clone(),
        })
    }
}

fn source(proxy: &Proxy, policy: &Policy) -> AnswerSource {
    if proxy.is_offline && !policy.is_left_alone {
        AnswerSource::Store
    } else if policy.mode() == Mode::Enforce && proxy.cache.is_on(policy) {
        AnswerSource::Cache
    } else {
        AnswerSource::Site
    }
}

fn identify(
    connection: &ClientConnection,
    settings: &Settings,
    head: &request::Parts,
) -> Result<Caller, Failure> {
    // A tunnel's requests are admitted one by one, so that credentials which a reload has withdrawn
    // stop working.
    let fields = connection
        .tunnel
        .as_ref()
        .map_or(&head.headers, |tunnel| &tunnel.fields);
    let caller = Caller::admit(settings, connection.peer, fields)?.with_headers(fields)?;
    if connection.tunnel.is_some() {
        caller.with_headers(&head.headers)
    } else {
        Ok(caller)
    }
}

fn too_many() -> Failure {
    let message =
        "Too many requests are unanswered in all; send fewer at once, or raise `max_requests`.";
    Failure::new(Reason::QueueFull, message).retry_after(Duration::from_secs(1))
}
