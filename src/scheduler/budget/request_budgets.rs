//! The budgets of one request: its host, which checks all its lanes at once, and any that span
//! hosts.

use std::sync::Arc;
use std::time::Duration;

use http::uri::PathAndQuery;
use scopeguard::ScopeGuard;
use tokio::time::Instant;

use super::{AcquireOptions, Budget, BudgetForecast, Permit, Waiter};
use crate::error::Failure;
use crate::politeness::{
    Asked, Forecast, HostRequest, HostState, LaneId, Limits, QueuePosition, RobotsRole, Seconds,
};
use crate::settings::BudgetSpec;

#[derive(Clone)]
pub struct RequestBudgets {
    pub host: Arc<Budget>,
    pub request: HostRequest,
    /// The slowest first, so that a request holds no place in a fast one while it waits for a slow
    /// one.
    services: Vec<Service>,
}

#[derive(Clone)]
struct Service {
    budget: Arc<Budget>,
    limits: Limits,
    yields_to_quota: bool,
}

impl RequestBudgets {
    /// `others` are the budgets that the settings give the request besides its host's.
    pub fn of(host: Arc<Budget>, limits: Limits, others: &[BudgetSpec], asked: Asked) -> Self {
        let mut budgets = Self {
            host,
            request: HostRequest {
                limits,
                paths: Vec::new(),
                asked,
            },
            services: Vec::new(),
        };
        if others.is_empty() {
            return budgets;
        }
        for spec @ &BudgetSpec {
            ref key,
            kind,
            limits,
            yields_to_quota,
        } in others
        {
            match spec.lane() {
                Some(lane) => budgets.request.paths.push((lane, limits)),
                None => {
                    let budget = budgets.host.context.budget(key, kind, limits);
                    budgets.services.push(Service {
                        budget,
                        limits,
                        yields_to_quota,
                    });
                }
            }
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

    /// robots.txt is fetched with no credential, and outside the budgets of the path that needed
    /// it.
    pub fn for_robots_txt(&self) -> Self {
        let asked = Asked {
            path: Some(PathAndQuery::from_static("/robots.txt")),
            credential: None,
        };
        Self::of(self.host.clone(), self.request.limits, &[], asked)
    }

    /// For the request at `position` in the queues, or with `None` behind all that wait.
    pub fn forecast(&self, position: Option<QueuePosition>) -> BudgetForecast {
        self.forecast_by(|host, request, now| host.forecast(request, position, now))
    }

    /// The same if nothing were queued.
    pub fn next_turn(&self) -> BudgetForecast {
        self.forecast_by(HostState::next_turn)
    }

    /// How long a request for any path or key of the host would wait, behind those that are queued.
    pub fn hosts_wait(&self) -> Duration {
        Self::of(
            self.host.clone(),
            self.request.limits,
            &[],
            Asked::default(),
        )
        .forecast(None)
        .wait
    }

    fn forecast_by(
        &self,
        ask: impl Fn(&HostState<Waiter>, &HostRequest, Seconds) -> Forecast,
    ) -> BudgetForecast {
        let of = |budget: &Budget, request: &HostRequest| {
            budget.named(budget.read(|host, now| ask(host, request, now)))
        };
        let mut forecast = of(&self.host, &self.request);
        for service in self.services.iter().filter(|service| self.applies(service)) {
            forecast = forecast.and(of(&service.budget, &HostRequest::plain(service.limits)));
        }
        if let Some(group) = self.host.group() {
            forecast = forecast.and(of(
                &group,
                &HostRequest::plain(self.request.limits.for_a_group()),
            ));
        }
        forecast
    }

    /// Waits for a permit in every budget. Dropping the future gives back those that it has.
    pub async fn acquire(&self, options: &AcquireOptions<'_>) -> Result<Permit, Failure> {
        let mut permit = scopeguard::guard(Permit::default(), Permit::refund);
        let limits = Limits {
            role: options.role,
            ..self.request.limits
        };
        let request = HostRequest {
            limits,
            ..self.request.clone()
        };
        if !self.services.is_empty() {
            *permit = Box::pin(self.acquire_services(&request, options)).await?;
        }
        let state = self.host.acquire(&request, options).await?;
        let group = if state.in_group {
            self.host.group()
        } else {
            None
        };
        permit.add(&self.host, state);
        if let Some(group) = group {
            let request = across_hosts(limits.for_a_group(), options);
            permit.add(&group, Box::pin(group.acquire(&request, options)).await?);
        }
        Ok(ScopeGuard::into_inner(permit))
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
            let permit = self.acquire_each_service(options).await?;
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
                return self.acquire_each_service(options).await;
            }
        }
    }

    async fn acquire_each_service(&self, options: &AcquireOptions<'_>) -> Result<Permit, Failure> {
        let mut permit = scopeguard::guard(Permit::default(), Permit::refund);
        for service in &self.services {
            let quota_found = self.host.quota_found.notified();
            if !self.applies(service) {
                continue;
            }
            let request = across_hosts(service.limits, options);
            tokio::select! {
                biased;
                state = service.budget.acquire(&request, options) => permit.add(&service.budget, state?),
                () = quota_found, if service.yields_to_quota => {}
            }
        }
        Ok(ScopeGuard::into_inner(permit))
    }

    fn applies(&self, service: &Service) -> bool {
        !(service.yields_to_quota && self.host.read(|host, _| host.counts_a_quota()))
    }
}

/// A request as a service or a group sees it. Crawl-delay is the host's to keep.
fn across_hosts(limits: Limits, options: &AcquireOptions<'_>) -> HostRequest {
    let role = if options.role == RobotsRole::Robots {
        RobotsRole::Robots
    } else {
        RobotsRole::Exempt
    };
    HostRequest::plain(Limits { role, ..limits })
}
