//! A host as the API shows it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::budgets::BudgetReport;
use super::hold_cause::HoldCause;
use super::observed::ObservedReport;
use super::service::ServiceReport;
use crate::error::Reason;
use crate::error::TunnelCause;
use crate::footprint::Footprint;
use crate::history::Finding;
use crate::net::origin::Origin;
use crate::politeness::Constraint;
use crate::politeness::routes::BudgetKind;
use crate::proxy::Proxy;
use crate::scheduler::{
    BudgetStatus, CacheResult, HostEvent, HostRow, HostStats, RetryReason, SLICE_SECONDS, rounded,
};
use crate::wishes::HostWishes;

const STATES: [&str; 4] = ["idle", "active", "paused", "blocked"];

/// `docs/operation.md` describes the fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HostReport {
    pub host: String,
    pub budget: String,
    pub state: String,
    pub constraint: String,
    pub explanation: String,
    pub rate_limit: f64,
    pub concurrency_limit: u32,
    pub learned_rate: Option<f64>,
    pub learned_concurrency: Option<u32>,
    /// What the site was found to spare, and the sentence that says how.
    pub spare_workers: Option<f64>,
    pub share_evidence: Option<String>,
    /// Whether the site is known or suspected to feel the crawl.
    pub feels_the_crawl: bool,
    pub max_share: f64,
    pub max_rate: f64,
    pub max_concurrency: u32,
    pub rate: f64,
    pub rate_last_minute: f64,
    pub error_ratio: f64,
    pub in_flight: u32,
    pub queued: usize,
    pub pause_seconds: f64,
    pub tunnelled: bool,
    /// Why the proxy itself chose to tunnel it.
    pub auto_tunnel: Option<String>,
    pub last_constraint: String,
    /// The requests whose responses caused the present pause or block, and the latest cut.
    pub stopped_by: Option<String>,
    pub cut_by: Option<String>,
    pub observed: Option<ObservedReport>,
    pub known_service: Option<ServiceReport>,
    /// Its `Content-Signal` and `Content-Usage` lines.
    pub content_signals: Vec<String>,
    pub crawl_price: Option<String>,
    pub totals: HostTotals,
    pub footprint: Footprint,
    /// Its lanes, its services and its group.
    pub budgets: Vec<BudgetReport>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<HostHistory>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostTotals {
    /// Responses to clients: those under 400, those that `deny` caused, and the rest.
    pub pages: u64,
    pub denied: u64,
    pub failures: u64,
    /// What the site was sent, the bytes of its bodies, and its time from each request to the end
    /// of the response.
    pub site_requests: u64,
    pub site_bytes: u64,
    pub site_seconds: f64,
    /// Responses whose body came from the cache.
    pub from_cache: u64,
    pub throttles_absorbed: u64,
    pub waited_seconds: f64,
    /// Those of `pages` that are no redirect, refusal or robots.txt, and were not cut short.
    pub delivered: u64,
    pub delivered_from_cache: u64,
    /// Those of them that the site was asked about, and said were unchanged.
    pub delivered_unchanged: u64,
    /// Requests whose client left early, and those of them that had had no response at all.
    pub gave_up: u64,
    pub unanswered: u64,
    pub held_seconds: BTreeMap<HoldCause, f64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub findings: BTreeMap<Finding, u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostHistory {
    pub step_seconds: f64,
    pub attempts: Vec<u32>,
    pub errors: Vec<u32>,
}

/// Which hosts a list shows, and in what order.
pub struct HostQuery<'a> {
    pub search: &'a str,
    /// A field, with `-` before it for the largest first.
    pub sort: &'a str,
    pub offset: usize,
    pub limit: usize,
    pub with_history: bool,
}

impl HostQuery<'_> {
    /// Also gives how many hosts the search found. `None` if the list cannot be sorted by that
    /// field.
    pub fn apply(&self, proxy: &Proxy) -> Option<(Vec<HostReport>, usize)> {
        let field = self.sort.trim_start_matches('-');
        let key: fn(&HostReport) -> (f64, &str) = match field {
            "host" => |report| (0.0, &report.host),
            "state" => |report| {
                (
                    STATES
                        .iter()
                        .position(|&state| state == report.state)
                        .unwrap_or(0) as f64,
                    "",
                )
            },
            "constraint" => |report| (0.0, &report.constraint),
            "rate" => |report| (report.rate, ""),
            "rate_limit" => |report| (report.rate_limit, ""),
            "error_ratio" => |report| (report.error_ratio, ""),
            "in_flight" => |report| (report.in_flight.into(), ""),
            "queued" => |report| (report.queued as f64, ""),
            "pause_seconds" => |report| (report.pause_seconds, ""),
            _ => return None,
        };
        let search = self.search.to_lowercase();
        let mut rows = proxy.fetcher.scheduler.rows().0;
        rows.sort_unstable_by(|a, b| a.host.cmp(&b.host));
        let mut found: Vec<(HostReport, &HostRow)> = rows
            .iter()
            .map(|row| (HostReport::of(row, proxy), row))
            .collect();
        found.retain(|(report, _)| match search.as_str() {
            "tunnelled" => report.tunnelled,
            state if STATES.contains(&state) => report.state == state,
            text => report.host.contains(text) || report.constraint == text,
        });
        found.sort_by(|(a, _), (b, _)| {
            let (a, b) = if field == self.sort {
                (key(a), key(b))
            } else {
                (key(b), key(a))
            };
            a.0.total_cmp(&b.0).then(a.1.cmp(b.1))
        });
        let count = found.len();
        let shown = found.into_iter().skip(self.offset).take(self.limit);
        let with_history = |(mut report, row): (HostReport, &HostRow)| {
            let history = self.with_history.then(|| row.stats.history());
            report.history = history.map(|(attempts, errors)| HostHistory {
                step_seconds: SLICE_SECONDS,
                attempts,
                errors,
            });
            report
        };
        Some((shown.map(with_history).collect(), count))
    }
}

impl HostTotals {
    pub fn of(events: &[(HostEvent, u64)]) -> Self {
        let mut totals = Self::default();
        let mut not_pages = 0;
        for &(event, count) in events {
            match event {
                HostEvent::ClientResponse(..400) => totals.pages += count,
                HostEvent::ClientResponse(_) => totals.failures += count,
                HostEvent::Cache(result) if result != CacheResult::Miss => {
                    totals.from_cache += count
                }
                HostEvent::Retry(RetryReason::Throttled) => totals.throttles_absorbed += count,
                HostEvent::Waited => totals.waited_seconds = count as f64 / 1000.0,
                HostEvent::NotAPage => not_pages = count,
                HostEvent::CachedPage => totals.delivered_from_cache = count,
                HostEvent::UnchangedPage => totals.delivered_unchanged = count,
                HostEvent::Refusal(Reason::Denied) => totals.denied = count,
                HostEvent::SiteRequest => totals.site_requests = count,
                HostEvent::SiteBytes => totals.site_bytes = count,
                HostEvent::SiteTime => totals.site_seconds = count as f64 / 1e6,
                HostEvent::StreamedPage => totals.delivered = count,
                HostEvent::Unanswered => totals.unanswered = count,
                HostEvent::GaveUp => totals.gave_up = count,
                HostEvent::Held(cause) => {
                    *totals.held_seconds.entry(cause.into()).or_default() += count as f64 / 1e6
                }
                HostEvent::Observed(finding) => _ = totals.findings.insert(finding, count),
                _ => {}
            }
        }
        Self {
            delivered: totals.delivered + totals.pages.saturating_sub(not_pages),
            failures: totals.failures.saturating_sub(totals.denied),
            ..totals
        }
    }
}

impl HostReport {
    /// How the commands say that the host is tunnelled, if it is.
    pub fn tunnel_note(&self) -> Option<String> {
        let automatic = self
            .auto_tunnel
            .as_ref()
            .map(|cause| format!("tunnelled automatically for {cause}"));
        automatic.or(self.tunnelled.then(|| "tunnelled".into()))
    }

    /// What the host is known or has been seen to ask of crawlers, a line each.
    pub fn wishes(&self) -> impl Iterator<Item = String> {
        let host = &self.host;
        let lines = &self.content_signals;
        let signals = (!lines.is_empty()).then(|| format!("{host} says {}", lines.join("; ")));
        let price = self
            .crawl_price
            .as_ref()
            .map(|price| format!("{host} asked {price} for a page; the proxy never pays"));
        signals.into_iter().chain(price)
    }

    pub fn of(row: &HostRow, proxy: &Proxy) -> Self {
        Self::of_share(row, &row.stats, proxy)
    }

    /// With the totals and the footprint of `share`.
    pub fn of_share(row: &HostRow, share: &HostStats, proxy: &Proxy) -> Self {
        let (status, linked) = row.status();
        let minute = row.stats.last_minute();
        let just_now = row.stats.just_now();
        let BudgetStatus {
            rate,
            window,
            in_flight,
            pause,
            constraint,
            limits,
            learned,
            ..
        } = status;
        let queued = status.queued + row.stats.waiting_outside_queue();
        let state = match pause {
            _ if status.blocked.is_some() => "blocked",
            Some(_) => "paused",
            None if in_flight > 0 || queued > 0 || just_now.attempts > 0 => "active",
            None => "idle",
        };
        let events = share.totals();
        let has_only_tunnels =
            row.stats.total(HostEvent::TunnelOpened) > 0 && !row.stats.has_answered();
        // One client's roots or TLS say nothing of a host whose other clients are intercepted.
        let is_of_the_host = |cause: &_| {
            has_only_tunnels || !matches!(cause, TunnelCause::OwnRoots | TunnelCause::ClientTls)
        };
        let auto_tunnel = row.stats.auto_tunnel().filter(is_of_the_host);
        let settings = proxy.settings();
        let origin = Origin::https(row.host.clone());
        let known_service = settings.rules.policy(&origin).service.map(|service| {
            let has_its_budget = linked.iter().any(|one| one.kind == BudgetKind::Service);
            ServiceReport::of(
                service,
                has_its_budget || settings.rules.is_slowed_by_service(&origin),
            )
        });
        let max_share = limits.claim.max_share;
        let share_evidence = learned.spare.map(|spare| spare.evidence(max_share));
        let HostWishes {
            in_robots_txt: mut content_signals,
            mut in_headers,
            price,
        } = proxy.fetcher.wishes.of(&row.host);
        let footprint = proxy.fetcher.footprints.of(share.survey);
        let explanation = match (&known_service, constraint) {
            (
                Some(service),
                Constraint::MaxRate | Constraint::MaxConcurrency | Constraint::Fixed,
            ) if service.applies => {
                format!(
                    "Held at a ceiling. {} allows {}.",
                    service.name, service.limits
                )
            }
            (_, Constraint::Share) => share_evidence
                .as_deref()
                .unwrap_or(constraint.explanation())
                .into(),
            _ if constraint.is_a_ceiling() && footprint.has_a_trap() => {
                "Held at a configured ceiling. The crawl seems to be in a trap.".into()
            }
            _ if constraint.is_a_ceiling() && status.is_felt => {
                "Held at a configured ceiling. The site gets slower under more load.".into()
            }
            _ => constraint.explanation().into(),
        };
        in_headers.retain(|line| !content_signals.contains(line));
        content_signals.append(&mut in_headers);
        Self {
            host: row.host.to_string(),
            budget: row.budget_name().into(),
            state: state.into(),
            constraint: constraint.as_str().into(),
            explanation,
            rate_limit: rounded(rate),
            concurrency_limit: window,
            learned_rate: learned.rate.map(rounded),
            learned_concurrency: learned.concurrency,
            spare_workers: learned.spare.map(|spare| rounded(spare.workers.into())),
            share_evidence,
            feels_the_crawl: status.is_felt,
            max_share,
            max_rate: rounded(limits.max_rate),
            max_concurrency: limits.max_concurrency,
            rate: rounded(just_now.rate()),
            rate_last_minute: rounded(minute.rate()),
            error_ratio: rounded(minute.error_ratio()),
            in_flight,
            queued,
            pause_seconds: (status.stopped_for() * 10.0).ceil() / 10.0,
            auto_tunnel: auto_tunnel.map(|cause| cause.as_str().into()),
            tunnelled: auto_tunnel.is_some() || has_only_tunnels,
            last_constraint: if status.blocked.is_some() {
                constraint
            } else {
                status.last_constraint
            }
            .as_str()
            .into(),
            stopped_by: status.stopped_by.map(|id| id.to_string()),
            cut_by: status.cut_by.map(|id| id.to_string()),
            known_service,
            content_signals,
            crawl_price: price,
            observed: proxy
                .fetcher
                .observer
                .host(&row.host)
                .map(ObservedReport::from),
            totals: HostTotals::of(&events),
            footprint,
            budgets: linked.into_iter().map(BudgetReport::from).collect(),
            history: None,
        }
    }
}
