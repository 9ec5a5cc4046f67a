//! Prometheus metrics, read off the host table at each scrape. The crate's labelled vectors would
//! hash labels on the hot path, and keep counting through the handles of removed series.

use std::collections::{BTreeMap, HashSet};

use prometheus::TextEncoder;
use prometheus::core::Collector;
use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};

use super::budgets::BudgetReport;
use super::disclosure::Disclosure;
use super::fleet::FleetReport;
use super::pools::{PoolReport, TrafficReport};
use crate::error::Reason;
use crate::fetch::Fetcher;
use crate::footprint::Footprint;
use crate::proxy::Proxy;
use crate::scheduler::{CacheResult, HostEvent, HostRow, OTHER_STATUS, Recent, RetryReason};

/// The label of hosts beyond the cap.
const OTHER: &str = "_other";

/// A name after `politeproxy_`, and its help.
type Name = (&'static str, &'static str);

const SITE_RESPONSES: Name = (
    "site_responses_total",
    "Responses from sites, absorbed ones included.",
);
const SITE_ERRORS: Name = (
    "site_errors_total",
    "Attempts that got no response, or only part of one.",
);
const SITE_REQUESTS: Name = (
    "site_requests_total",
    "Requests and tunnels that the site was sent.",
);
const SITE_BYTES: Name = (
    "site_bytes_total",
    "Bytes of the bodies of responses, as the site sent them.",
);
const SITE_SECONDS: Name = (
    "site_seconds_total",
    "Time from sending each attempt to the end of its response.",
);
const SECTION_SHARE: Name = (
    "host_section_share",
    "Share of the site's requests, bytes or seconds that each of its dearest sections took.",
);
const WASTE: Name = (
    "host_waste",
    "1 for each kind of waste that the host's crawl has shown.",
);
const CLIENT_RESPONSES: Name = ("client_responses_total", "Responses that clients got.");
const RETRIES: Name = ("retries_total", "Attempts after a request's first.");
const REFUSALS: Name = (
    "refusals_total",
    "Responses that the proxy made itself, by Politeproxy-Reason.",
);
const ERROR_RATIO: Name = (
    "host_error_ratio",
    "Share of the last minute's attempts that were throttled, blocked or failed.",
);
const RATE_LIMIT: Name = (
    "host_rate_limit",
    "Requests per second that the host is allowed now.",
);
const CONCURRENCY_LIMIT: Name = (
    "host_concurrency_limit",
    "Requests that the host may have in flight now.",
);
const SPARE_WORKERS: Name = (
    "host_spare_workers",
    "Workers that the site was found to spare. The crawl keeps to max_share of them.",
);
const SHARE_INFO: Name = (
    "host_share_info",
    "1 for a host that is held to a share, with the evidence.",
);
const IN_FLIGHT: Name = ("host_in_flight", "Requests in flight.");
const QUEUED: Name = ("host_queued", "Requests waiting for a turn or backing off.");
const PAUSE: Name = ("host_pause_seconds", "Time left of the host's pause.");

const BLOCKED: Name = ("host_blocked", "1 while the host's breaker is open.");
const WAITED: Name = ("waited_seconds_total", "Time that requests were held.");
const HELD: Name = (
    "host_held_seconds_total",
    "Time in which each cause held the host, counted once for all its requests.",
);
const GAVE_UP: Name = (
    "client_gave_up_total",
    "Requests whose client left before it had the whole response.",
);
const OBSERVED: Name = (
    "observed_total",
    "Observed requests that were refused, early, disallowed or repeated.",
);
const CACHE_REQUESTS: Name = (
    "cache_requests_total",
    "Requests that the cache took part in, by what it did.",
);
const SAVED: Name = (
    "requests_saved_total",
    "Requests that were answered without asking the site.",
);
const CACHE_BYTES: Name = ("cache_bytes", "Memory that stored responses hold.");
const FLEET_DEGRADED: Name = (
    "fleet_degraded",
    "1 while this instance cannot use Redis, and keeps to its last shares.",
);
const FLEET_INSTANCES: Name = (
    "fleet_instances",
    "Instances that are connected or cut off, as this one sees them.",
);
const FLEET_OPERATIONS: Name = (
    "fleet_redis_operations_total",
    "Commands sent to Redis. A script counts as one.",
);
const POOL_EXITS: Name = (
    "pool_exits",
    "Exits of the pool that are up, paused or ejected.",
);
const POOL_IN_FLIGHT: Name = (
    "pool_in_flight",
    "Requests and tunnels that are using the pool.",
);
const EXIT_UP: Name = (
    "exit_up",
    "1 if the exit is in use, 0 if it is paused or ejected.",
);
const POOL_TRAFFIC: [Name; 3] = [
    ("pool_requests_total", "Tries through the pool's exits."),
    (
        "pool_errors_total",
        "Failures that were put down to the pool's exits.",
    ),
    ("pool_bytes_total", "Bytes to and from the pool's exits."),
];
const EXIT_TRAFFIC: [Name; 3] = [
    ("exit_requests_total", "Tries through the exit."),
    (
        "exit_errors_total",
        "Failures that were put down to the exit.",
    ),
    ("exit_bytes_total", "Bytes to and from the exit."),
];
const BUDGET_INFO: Name = (
    "budget_info",
    "1 for each of a host's other budgets, with the evidence that made it.",
);
const BUDGET_GAUGES: [Name; 6] = [
    (
        "budget_rate_limit",
        "Requests per second that the budget is allowed now.",
    ),
    (
        "budget_concurrency_limit",
        "Requests that the budget may have in flight now.",
    ),
    ("budget_in_flight", "The budget's requests in flight."),
    (
        "budget_queued",
        "Requests waiting for a turn in the budget.",
    ),
    ("budget_pause_seconds", "Time left of the budget's pause."),
    (
        "budget_quota_remaining",
        "Requests that are left of the quota.",
    ),
];
const BUDGET_ATTEMPTS: Name = ("budget_attempts_total", "Attempts that drew on the budget.");
const BUDGET_THROTTLES: Name = (
    "budget_throttles_total",
    "Throttles that were put down to the budget.",
);
/// Pairs of a host and one of its other budgets that have series.
const MAX_LABELLED_BUDGETS: usize = 2000;
/// Exits of one pool with series of their own. The pool's series count them all.
const MAX_LABELLED_EXITS: usize = 100;

pub fn render(proxy: &Proxy, disclosure: Disclosure) -> String {
    let Fetcher {
        scheduler,
        upstream,
        footprints,
        ..
    } = &*proxy.fetcher;
    let mut families = Families::default();
    families.gauge(CACHE_BYTES, &[], proxy.cache.bytes() as f64);
    let (rows, mut other_totals) = scheduler.rows();
    let (mut labelled, others): (Vec<_>, Vec<_>) =
        rows.into_iter().partition(|row| row.is_labelled);
    labelled.sort_by(|a, b| a.host.cmp(&b.host));
    let mut budgets = HashSet::new();
    let mut listed = 0;
    for row in &labelled {
        let host = row.host.as_str();
        let (status, linked) = row.status();
        families.add_totals(host, row.stats.totals());
        families.add_load(host, std::slice::from_ref(row));
        let mut footprint = footprints.of(row.stats.survey);
        disclosure.footprint(&mut footprint);
        families.add_footprint(host, &footprint);
        families.gauge(RATE_LIMIT, &[("host", host)], status.rate);
        families.gauge(CONCURRENCY_LIMIT, &[("host", host)], status.window.into());
        families.gauge(PAUSE, &[("host", host)], status.stopped_for());
        families.gauge(BLOCKED, &[("host", host)], status.blocked.is_some().into());
        if let Some(spare) = status.learned.spare {
            let evidence = spare.evidence(status.limits.claim.max_share);
            families.gauge(SPARE_WORKERS, &[("host", host)], spare.workers.into());
            families.gauge(SHARE_INFO, &[("host", host), ("evidence", &evidence)], 1.0);
        }
        for mut budget in linked
            .into_iter()
            .take(MAX_LABELLED_BUDGETS - listed)
            .map(BudgetReport::from)
        {
            listed += 1;
            disclosure.budget(&mut budget);
            families.add_budget(host, &budget, budgets.insert(budget.name.clone()));
        }
    }
    for (event, count) in others.iter().flat_map(|row| row.stats.totals()) {
        match other_totals.iter_mut().find(|(known, _)| *known == event) {
            Some((_, total)) => *total += count,
            None => other_totals.push((event, count)),
        }
    }
    if !others.is_empty() || !other_totals.is_empty() {
        families.add_totals(OTHER, other_totals);
        families.add_load(OTHER, &others);
    }
    for pool in upstream.pools().iter() {
        families.add_pool(&PoolReport::of(pool, MAX_LABELLED_EXITS));
    }
    for report in FleetReport::of(proxy).iter() {
        families.add_fleet(report);
    }
    let histograms = [&scheduler.queue_wait, &scheduler.site_latency]
        .into_iter()
        .flat_map(Collector::collect);
    let families: Vec<MetricFamily> = families.0.into_values().chain(histograms).collect();
    TextEncoder::new()
        .encode_to_string(&families)
        .expect("every family has a name and a metric")
}

#[derive(Default)]
struct Families(BTreeMap<&'static str, MetricFamily>);

impl Families {
    fn add_totals(&mut self, host: &str, mut totals: Vec<(HostEvent, u64)>) {
        for event in foreseen_events() {
            if !totals.iter().any(|(known, _)| *known == event) {
                totals.push((event, 0));
            }
        }
        let is_saving = |event| {
            matches!(
                event,
                HostEvent::Cache(CacheResult::Hit | CacheResult::Collapsed)
            )
        };
        let saved = totals
            .iter()
            .filter(|(event, _)| is_saving(*event))
            .map(|&(_, total)| total as f64)
            .sum();
        self.counter(SAVED, &[("host", host)], saved);
        let label = |name, value: &'static str| Some((name, String::from(value)));
        for (event, total) in totals {
            let (name, label) = match event {
                HostEvent::SiteRequest => (SITE_REQUESTS, None),
                HostEvent::SiteBytes => (SITE_BYTES, None),
                HostEvent::SiteTime => (SITE_SECONDS, None),
                HostEvent::SiteResponse(code) => (SITE_RESPONSES, Some(("code", code_label(code)))),
                HostEvent::SiteError(kind) => (SITE_ERRORS, label("kind", kind.as_str())),
                HostEvent::CutShort => (SITE_ERRORS, label("kind", "cut-short")),
                HostEvent::TunnelOpened
                | HostEvent::NotAPage
                | HostEvent::StreamedPage
                | HostEvent::Unanswered
                | HostEvent::CachedPage
                | HostEvent::UnchangedPage => continue,
                HostEvent::GaveUp => (GAVE_UP, None),
                HostEvent::Held(cause) => (HELD, label("cause", cause.as_str())),
                HostEvent::Observed(finding) => (OBSERVED, label("finding", finding.into())),
                HostEvent::Waited => (WAITED, None),
                HostEvent::Cache(result) => (CACHE_REQUESTS, label("result", result.as_str())),
                HostEvent::ClientResponse(code) => {
                    (CLIENT_RESPONSES, Some(("code", code_label(code))))
                }
                HostEvent::Retry(reason) => (RETRIES, label("reason", reason.as_str())),
                HostEvent::Refusal(reason) => (REFUSALS, label("reason", reason.as_str())),
            };
            let per_unit = match event {
                HostEvent::SiteTime | HostEvent::Held(_) => 1e6,
                HostEvent::Waited => 1e3,
                _ => 1.0,
            };
            let mut labels = vec![("host", host)];
            labels.extend(label.as_ref().map(|(name, value)| (*name, value.as_str())));
            self.counter(name, &labels, total as f64 / per_unit);
        }
    }

    fn add_footprint(&mut self, host: &str, footprint: &Footprint) {
        for cost in &footprint.sections {
            for (of, share) in [
                ("requests", cost.share_of_requests),
                ("bytes", cost.share_of_bytes),
                ("seconds", cost.share_of_seconds),
            ] {
                let labels = [("host", host), ("section", &cost.section), ("of", of)];
                self.gauge(SECTION_SHARE, &labels, share);
            }
        }
        for waste in &footprint.waste {
            self.gauge(WASTE, &[("host", host), ("kind", waste.kind.into())], 1.0);
        }
    }

    fn add_load(&mut self, host: &str, rows: &[HostRow]) {
        let mut recent = Recent::default();
        let mut in_flight = 0;
        let mut queued = 0;
        let mut budgets = HashSet::new();
        for row in rows {
            let minute = row.stats.last_minute();
            recent.attempts += minute.attempts;
            recent.errors += minute.errors;
            queued += row.stats.waiting_outside_queue();
            if row
                .budget()
                .is_some_and(|budget| budgets.insert(&budget.key))
            {
                let status = row.status().0;
                in_flight += status.in_flight;
                queued += status.queued;
            }
        }
        self.gauge(ERROR_RATIO, &[("host", host)], recent.error_ratio());
        self.gauge(IN_FLIGHT, &[("host", host)], in_flight.into());
        self.gauge(QUEUED, &[("host", host)], queued as f64);
    }

    /// A budget that hosts share has its figures once, so that sums are right.
    fn add_budget(&mut self, host: &str, report: &BudgetReport, is_first: bool) {
        let labels = [
            ("host", host),
            ("budget", &report.name),
            ("kind", &report.kind),
            ("evidence", &report.evidence),
        ];
        self.gauge(BUDGET_INFO, &labels, 1.0);
        if !is_first {
            return;
        }
        let own = [
            report.rate_limit,
            report.concurrency_limit.into(),
            report.in_flight.into(),
            report.queued as f64,
        ];
        let values = own
            .into_iter()
            .chain([report.pause_seconds])
            .chain(report.quota_remaining.map(|left| left as f64));
        for (name, value) in BUDGET_GAUGES.into_iter().zip(values) {
            self.gauge(name, &labels[1..3], value);
        }
        self.counter(BUDGET_ATTEMPTS, &labels[1..3], report.attempts as f64);
        self.counter(BUDGET_THROTTLES, &labels[1..3], report.throttles as f64);
    }

    fn add_fleet(&mut self, report: &FleetReport) {
        self.gauge(FLEET_DEGRADED, &[], report.degraded.into());
        self.gauge(
            FLEET_INSTANCES,
            &[("state", "connected")],
            report.connected as f64,
        );
        self.gauge(
            FLEET_INSTANCES,
            &[("state", "cut-off")],
            report.cut_off as f64,
        );
        self.counter(FLEET_OPERATIONS, &[], report.redis_operations as f64);
    }

    fn add_pool(&mut self, report: &PoolReport) {
        let pool = ("pool", report.name.as_str());
        for (state, count) in [
            ("up", report.up),
            ("paused", report.paused),
            ("ejected", report.ejected),
        ] {
            self.gauge(POOL_EXITS, &[pool, ("state", state)], count as f64);
        }
        self.gauge(POOL_IN_FLIGHT, &[pool], report.in_flight.into());
        self.add_traffic(POOL_TRAFFIC, &[pool], &report.traffic);
        for exit in &report.exits {
            let labels = [pool, ("exit", &exit.exit)];
            self.gauge(EXIT_UP, &labels, (exit.state == "up").into());
            self.add_traffic(EXIT_TRAFFIC, &labels, &exit.traffic);
        }
    }

    fn add_traffic(
        &mut self,
        [requests, errors, bytes]: [Name; 3],
        labels: &[(&str, &str)],
        traffic: &TrafficReport,
    ) {
        self.counter(requests, labels, traffic.requests as f64);
        self.counter(errors, labels, traffic.errors as f64);
        for (direction, total) in [
            ("sent", traffic.bytes_sent),
            ("received", traffic.bytes_received),
        ] {
            self.counter(
                bytes,
                &[labels, &[("direction", direction)]].concat(),
                total as f64,
            );
        }
    }

    fn counter(&mut self, name: Name, labels: &[(&str, &str)], total: f64) {
        let mut metric = labelled(labels);
        let mut counter = proto::Counter::default();
        counter.set_value(total);
        metric.set_counter(counter);
        self.add(name, MetricType::COUNTER, metric);
    }

    fn gauge(&mut self, name: Name, labels: &[(&str, &str)], value: f64) {
        let mut metric = labelled(labels);
        let mut gauge = proto::Gauge::default();
        gauge.set_value(value);
        metric.set_gauge(gauge);
        self.add(name, MetricType::GAUGE, metric);
    }

    fn add(&mut self, (name, help): Name, kind: MetricType, metric: Metric) {
        let family = self.0.entry(name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(format!("politeproxy_{name}"));
            family.set_help(help.into());
            family.set_field_type(kind);
            family
        });
        family.mut_metric().push(metric);
    }
}

/// These have a series from the start, because a rate cannot show the event that makes its series.
fn foreseen_events() -> impl Iterator<Item = HostEvent> {
    use Reason::*;
    let codes = [200, 403, 429, 500, 502, 503, 504];
    let errors = [Dns, Connect, Tls, Timeout, BadResponse];
    let refusals = [Paused, QueueTimeout, QueueFull, Blocked];
    let retries = [RetryReason::Throttled, RetryReason::ServerError];
    [HostEvent::CutShort, HostEvent::GaveUp]
        .into_iter()
        .chain([
            HostEvent::SiteRequest,
            HostEvent::SiteBytes,
            HostEvent::SiteTime,
        ])
        .chain(codes.map(HostEvent::SiteResponse))
        .chain(codes.map(HostEvent::ClientResponse))
        .chain(errors.map(HostEvent::SiteError))
        .chain(refusals.map(HostEvent::Refusal))
        .chain(retries.map(HostEvent::Retry))
}

fn code_label(code: u16) -> String {
    if code == OTHER_STATUS {
        OTHER.into()
    } else {
        code.to_string()
    }
}

fn labelled(labels: &[(&str, &str)]) -> Metric {
    let pair = |&(name, value): &(&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value.into());
        pair
    };
    Metric::from_label(labels.iter().map(pair).collect())
}
