//! The budgets of one request: its host, which checks all its lanes at once, and any that span
//! hosts.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::uri::PathAndQuery;
use scopeguard::ScopeGuard;
use tokio::time::{Instant, timeout};

use super::{AcquireOptions, BandwidthLimits, Budget, BudgetForecast, Permit, Waiter};
use crate::error::Failure;
use crate::net::origin::Host;
use crate::politeness::{
    Asked, Constraint, Forecast, HostRequest, HostState, LaneId, Limits, PermitState,
    QueuePosition, RobotsRole, Seconds,
};
use crate::scheduler::DeclaredQuota;
use crate::settings::{BudgetSpec, SlowRest};

/// A request keeps its place in a service's window for this long while its host holds it. The gaps
/// of a host that is starting slowly are shorter.
const LONGEST_IDLE_PLACE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct RequestBudgets {
    pub host: Arc<Budget>,
    pub request: HostRequest,
    /// Set if a rule has put the host in a budget of another name.
    member: Option<Host>,
    /// The slowest first, so that a request holds no place in a fast one while it waits for a slow
    /// one.
    services: Vec<Service>,
    pub bandwidth: BandwidthLimits,
    pub quotas: Vec<Arc<DeclaredQuota>>,
}

#[derive(Clone)]
struct Service {
    budget: Arc<Budget>,
    limits: Limits,
    yields_to_quota: bool,
    slow_rest: Option<SlowRest>,
}

impl RequestBudgets {
    /// The host's own, and no other.
    pub fn of(host: Arc<Budget>, limits: Limits, asked: Asked) -> Self {
        Self {
            host,
            request: HostRequest {
                limits,
                paths: Vec::new(),
                asked,
            },
            member: None,
            services: Vec::new(),
            bandwidth: BandwidthLimits::default(),
            quotas: Vec::new(),
        }
    }

    /// `others` are the budgets that the settings give the request besides its host's.
    pub fn of_specs(
        host: Arc<Budget>,
        own: &BudgetSpec,
        others: &[BudgetSpec],
        asked: Asked,
    ) -> Self {
        let mut budgets = Self::of(host, own.limits, asked);
        let host = &budgets.host;
        budgets.bandwidth.add(host, LaneId::Main, own.max_bandwidth);
        budgets.quotas = host.context.sinks.quotas.enter(&own.key, &own.quotas);
        if others.is_empty() {
            return budgets;
        }
        for spec in others {
            let most = spec.max_bandwidth;
            if let Some(lane) = spec.lane() {
                budgets.bandwidth.add(host, lane.clone(), most);
                budgets.request.paths.push((lane, spec.limits));
                continue;
            }
            let budget = host.context.budget(&spec.key, spec.kind, spec.limits);
            budgets.bandwidth.add(&budget, LaneId::Main, most);
            budgets.services.push(Service {
                budget,
                limits: spec.limits,
                yields_to_quota: spec.yields_to_quota,
                slow_rest: spec.slow_rest,
            });
        }
        budgets
            .services
            .sort_by(|a, b| a.limits.max_rate.total_cmp(&b.limits.max_rate));
        budgets.host.link(
            &budgets.request.paths,
            budgets.services.iter().map(|service| &service.budget),
        );
        budgets
    }

    pub(in crate::scheduler) fn of_host(mut self, host: &Host) -> Self {
        self.member = (self.host.key.as_str() != host.as_str()).then(|| host.clone());
        self
    }

    /// robots.txt is fetched with no credential, and outside the budgets of the path that needed
    /// it.
    pub fn for_robots_txt(&self) -> Self {
        let asked = Asked {
            path: Some(PathAndQuery::from_static("/robots.txt")),
            credential: None,
        };
        Self {
            member: self.member.clone(),
            ..Self::of(self.host.clone(), self.request.limits, asked)
        }
    }

    /// For the request at `position` in the queues, or with `None` behind all that wait.
    pub fn forecast(&self, position: Option<QueuePosition>) -> BudgetForecast {
        self.forecast_by(|host, request, now| host.forecast(request, position, now))
    }

    /// The same if nothing were queued.
    pub fn next_turn(&self) -> BudgetForecast {
        self.forecast_by(HostState::next_turn)
    }

    pub fn drop_path_quotas(&mut self) {
        self.quotas.retain(|quota| quota.spec.paths.is_none());
    }

    /// Whether any of the request's lanes in its host is paused.
    pub fn is_host_paused(&self) -> bool {
        let turn = self
            .host
            .read(|host, now| host.next_turn(&self.request, now));
        turn.stop
            .is_some_and(|stop| matches!(stop.by, Constraint::Paused(_)))
    }

    /// How long a request for any path or key of the host would wait, behind those that are queued.
    pub fn hosts_wait(&self) -> Duration {
        let mut for_any = Self::of(self.host.clone(), self.request.limits, Asked::default());
        for_any.quotas.clone_from(&self.quotas);
        for_any.drop_path_quotas();
        for_any.forecast(None).wait
    }

    fn forecast_by(
        &self,
        ask: impl Fn(&HostState<Waiter>, &HostRequest, Seconds) -> Forecast,
    ) -> BudgetForecast {
        let of = |budget: &Budget, request: &HostRequest| {
            budget.named(budget.read(|host, now| ask(host, request, now)))
        };
        let mut forecast = of(&self.host, &self.request_now());
        for service in self.services.iter().filter(|service| self.applies(service)) {
            forecast = forecast.and(of(&service.budget, &HostRequest::plain(service.limits)));
        }
        if let Some(group) = self.host.group() {
            forecast = forecast.and(of(
                &group,
                &HostRequest::plain(self.request.limits.for_a_group()),
            ));
        }
        if let Some(server) = self.server() {
            forecast = forecast.and(of(&server, &on_a_server(&self.request)));
        }
        let spent = self.quotas.iter().filter_map(|quota| quota.forecast());
        spent.fold(forecast, BudgetForecast::and)
    }

    /// With the lanes that are paused for it under other rules.
    fn request_now(&self) -> HostRequest {
        let mut request = self.request.clone();
        self.host
            .add_paused_paths(&mut request, self.member.as_ref());
        request
    }

    fn server(&self) -> Option<Arc<Budget>> {
        self.host.server().filter(|_| self.request.limits.adaptive)
    }

    /// Waits for a permit in every budget. Dropping the future gives back those that it has.
    pub async fn acquire(&self, options: &AcquireOptions<'_>) -> Result<Permit, Failure> {
        let limits = Limits {
            role: options.role,
            ..self.request.limits
        };
        let request = HostRequest {
            limits,
            ..self.request_now()
        };
        let (permit, in_group) = if self.services.is_empty() {
            let state = self.host.acquire(&request, options).await?;
            self.with_hosts_turn(Permit::default(), state)
        } else {
            Box::pin(self.acquire_with_services(&request, options)).await?
        };
        let mut permit = scopeguard::guard(permit, Permit::refund);
        let group = if in_group { self.host.group() } else { None };
        if let Some(group) = group {
            let request = across_hosts(limits.for_a_group(), options.role);
            let state = Box::pin(group.acquire(&request, options)).await?;
            permit.add(&group, state, None);
        }
        // Last, so that its load is that of requests which are on their way.
        if let Some(server) = permit.may_be_on_a_server().then(|| self.server()).flatten() {
            let mut options = *options;
            options.time_limit.rounds = self.rounds_at_server();
            let state = Box::pin(server.acquire(&on_a_server(&request), &options)).await?;
            permit.add(&server, state, None);
        }
        Ok(ScopeGuard::into_inner(permit))
    }

    /// Each windowful of the requests behind this one at its host will wait for the server as long
    /// again, and must be in time too.
    fn rounds_at_server(&self) -> f64 {
        self.host.read(|host, _| {
            let queued: usize = host.queues.iter().map(|queue| queue.len()).sum();
            1.0 + queued as f64 / f64::from(host.lanes.main.window())
        })
    }

    /// One slow or paused host must not fill a window that a service's other hosts need. So a
    /// request that its host holds for long gives its places back, and takes them again after its
    /// turn there. That is the other order, but no deadlock, since a request that has the places
    /// gives them up in the same way.
    async fn acquire_with_services(
        &self,
        request: &HostRequest,
        options: &AcquireOptions<'_>,
    ) -> Result<(Permit, bool), Failure> {
        let places = self.acquire_services(request, options).await?;
        let places = scopeguard::guard(places, Permit::refund);
        let mut turn = pin!(self.host.acquire(request, options));
        let unlimited = request.limits.for_a_lane().max_concurrency;
        let has_window = |service: &Service| service.limits.max_concurrency < unlimited;
        let state = if self.services.iter().any(has_window) {
            timeout(LONGEST_IDLE_PLACE, &mut turn).await.ok()
        } else {
            Some((&mut turn).await)
        };
        if let Some(state) = state.transpose()? {
            return Ok(self.with_hosts_turn(ScopeGuard::into_inner(places), state));
        }
        drop(places);
        let state = turn.await?;
        let (permit, in_group) = self.with_hosts_turn(Permit::default(), state);
        Ok((self.acquire_each_service(permit, options).await?, in_group))
    }

    /// Also says whether the host was in a group when it gave the turn.
    fn with_hosts_turn(&self, mut permit: Permit, state: PermitState) -> (Permit, bool) {
        let in_group = state.in_group;
        permit.add(&self.host, state, None);
        permit.member.clone_from(&self.member);
        (permit, in_group)
    }

    /// A service's other requests must not wait while this one waits for a slow or paused lane. So
    /// it then gives its places back, and comes again once it has had its turn in that lane.
    async fn acquire_services(
        &self,
        request: &HostRequest,
        options: &AcquireOptions<'_>,
    ) -> Result<Permit, Failure> {
        let now = Instant::now();
        if options.fail_fast
            && now + self.forecast(Some(options.position)).wait > options.deadline.max(now)
        {
            return Err(self.forecast(Some(options.position.as_newest())).refusal());
        }
        let gaps = self
            .services
            .iter()
            .map(|service| 1.0 / service.limits.max_rate);
        let shortest_gap = gaps.fold(Seconds::INFINITY, f64::min);
        loop {
            let permit = self
                .acquire_each_service(Permit::default(), options)
                .await?;
            let turn = self.host.read(|host, now| host.next_turn(request, now));
            if turn.lane == LaneId::Main || turn.wait <= shortest_gap {
                return Ok(permit);
            }
            permit.refund();
            let asked_at = self.host.now();
            let state = self.host.acquire(request, options).await?;
            let was_held = state.sent_at() - asked_at > turn.wait / 2.0;
            self.host.update(|host, _| host.refund(state));
            // A forecast that was wrong would be wrong again at once, and again.
            if !was_held {
                return self.acquire_each_service(Permit::default(), options).await;
            }
        }
    }

    /// Adds the services' places to `permit`.
    async fn acquire_each_service(
        &self,
        permit: Permit,
        options: &AcquireOptions<'_>,
    ) -> Result<Permit, Failure> {
        let mut permit = scopeguard::guard(permit, Permit::refund);
        for service in &self.services {
            let quota_found = self.host.quota_found.notified();
            if !self.applies(service) {
                continue;
            }
            let request = across_hosts(service.limits, options.role);
            tokio::select! {
                biased;
                state = service.budget.acquire(&request, options) => permit.add(&service.budget, state?, service.slow_rest),
                () = quota_found, if service.yields_to_quota => {}
            }
        }
        Ok(ScopeGuard::into_inner(permit))
    }

    fn applies(&self, service: &Service) -> bool {
        !(service.yields_to_quota && self.host.read(|host, _| host.counts_a_quota()))
    }
}

/// A server needs the path, to tell dear pages from cheap ones.
fn on_a_server(request: &HostRequest) -> HostRequest {
    HostRequest {
        asked: request.asked.clone(),
        ..across_hosts(request.limits.for_a_server(), request.limits.role)
    }
}

/// A request as a budget of several hosts sees it. Crawl-delay is the host's to keep.
fn across_hosts(limits: Limits, role: RobotsRole) -> HostRequest {
    let role = if role == RobotsRole::Robots {
        RobotsRole::Robots
    } else {
        RobotsRole::Exempt
    };
    HostRequest::plain(Limits { role, ..limits })
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;
    use crate::politeness::Outcome;
    use crate::politeness::routes::BudgetKind;
    use crate::scheduler::{Scheduler, TimeLimit};
    use crate::settings::{BudgetKey, Policy};
    use crate::signal::{Kind, Scope, Signal};

    /// For a host of a service that allows one request at once, and asks for 5 s after a slow one.
    fn budgets(scheduler: &Scheduler, host: &str, max_rate: f64) -> RequestBudgets {
        let policy = Policy {
            start_rate: max_rate,
            max_rate,
            adaptive: false,
            ..Policy::default()
        };
        let limits = Limits {
            start_rate: 1000.0,
            max_rate: 1000.0,
            start_concurrency: 1,
            max_concurrency: 1,
            ..policy.limits()
        };
        let key = BudgetKey::named("known:a service:api");
        let mut service = BudgetSpec::new(key, BudgetKind::Service, limits);
        service.slow_rest = Some(SlowRest {
            slower_than: Duration::from_secs(1),
            rest: Duration::from_secs(5),
        });
        let own = BudgetSpec::new(BudgetKey::named(host), BudgetKind::Host, policy.limits());
        let host = Host::parse(host).unwrap();
        let handle = scheduler.host(&host, &[service, own], Asked::default());
        handle.unwrap().budgets
    }

    /// Makes an attempt that takes `seconds`, and gives the moment at which it was written.
    async fn attempt(scheduler: &Scheduler, budgets: &RequestBudgets, seconds: f64) -> Instant {
        let options = AcquireOptions {
            recorder: None,
            position: scheduler.next_position(0, 0),
            role: RobotsRole::Exempt,
            max_queue: 100,
            deadline: Instant::now() + Duration::from_secs(600),
            time_limit: TimeLimit::new(Duration::from_secs(600), None),
            fail_fast: false,
        };
        let mut permit = budgets.acquire(&options).await.unwrap();
        assert!(permit.wait_to_write().await);
        let written = Instant::now();
        sleep(Duration::from_secs_f64(seconds)).await;
        let served = Outcome::Response(Signal::bare(Kind::Served));
        permit.report(&served, &Scope::default());
        written
    }

    #[tokio::test(start_paused = true)]
    async fn a_services_window_spans_its_hosts_and_rests_after_a_slow_answer() {
        for (seconds, gap) in [(0.9, 0.9), (1.5, 6.5)] {
            let scheduler = Scheduler::new(Arc::default());
            let one = budgets(&scheduler, "a.test", 100.0);
            let other = budgets(&scheduler, "b.test", 100.0);
            let (first, second) = tokio::join!(
                attempt(&scheduler, &one, seconds),
                attempt(&scheduler, &other, 0.0)
            );
            let found = (second - first).as_secs_f64();
            assert!((found - gap).abs() < 0.05, "{seconds}: {found}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_host_does_not_fill_the_window_and_still_keeps_to_it() {
        let scheduler = Scheduler::new(Arc::default());
        let slow = budgets(&scheduler, "a.test", 1.0 / 60.0);
        let fast = budgets(&scheduler, "b.test", 100.0);
        let began = attempt(&scheduler, &slow, 0.0).await;
        let (held, other) = tokio::join!(
            attempt(&scheduler, &slow, 0.0),
            attempt(&scheduler, &fast, 90.0)
        );
        assert!(other - began < Duration::from_secs(3));
        assert!(held - other >= Duration::from_secs(90));
    }
}
