//! What `run` prints at its end.

use std::collections::BTreeMap;

use super::advice::advice;
use super::footprint::{self, Findings};
use super::progress::stop_notices;
use super::tally::{HostTally, RunFacts, Tally, requests};
use crate::admin::HoldCause;
use crate::cli::table::{counted, span, table};
use crate::history::Finding;

/// A table shows the busiest hosts, and one line for the rest.
const SHOWN_HOSTS: usize = 30;
/// A host's row names this many causes at most, and none that took less of the run than this.
const SHOWN_CAUSES: usize = 4;
const LEAST_SHARE: f64 = 0.02;
/// If other hosts were held for this much of the run, the scraper may have been waiting for them.
const OTHERS_SHARE: f64 = 0.25;

pub struct Summary {
    pub tables: String,
    pub notes: Vec<String>,
    /// The rules that would end the run's traps, ready to paste.
    pub rules: String,
}

impl Summary {
    /// Empty if no host was asked for.
    pub fn of(tally: &Tally, run: RunFacts) -> Self {
        let hosts = tally.hosts();
        let denied = tally.denied();
        if hosts.is_empty() {
            let note = format!(
                "no site was asked, since `deny` covered {}",
                counted(denied, "request")
            );
            return Self {
                tables: String::new(),
                notes: Vec::from_iter((denied > 0).then_some(note)),
                rules: String::new(),
            };
        }
        let all = HostTally::sum(hosts.iter().copied());
        let (shown, rest) = hosts.split_at(hosts.len().min(SHOWN_HOSTS));
        let others = HostTally::of_the_rest(rest);
        let rows = shown
            .iter()
            .map(|host| row(host, held_by(host, &all, run.seconds)));
        let headings = [
            "HOST",
            ">PAGES",
            ">LOST",
            ">THROTTLES ABSORBED",
            ">CACHED",
            ">GAVE UP",
            "HELD BY",
        ];
        let mut tables = table(
            headings,
            rows.chain(others.as_ref().map(|others| row(others, String::new()))),
        );
        let observed: Vec<_> = shown
            .iter()
            .copied()
            .filter(|host| host.report.observed.is_some())
            .collect();
        let mut notes = vec![totals(&all, denied, run.seconds)];
        notes.extend(losses(&all, run.offers_report));
        if !observed.is_empty() {
            tables += &format!("\n{}", observations(&observed, others.as_ref()));
            notes.extend(disallowed(&observed));
        }
        tables += &footprint::costs(&hosts);
        notes.extend(footprint::quotas(&hosts));
        notes.extend(
            hosts
                .iter()
                .flat_map(|host| host.report.wishes())
                .take(SHOWN_HOSTS),
        );
        notes.extend(hosts.iter().copied().filter_map(share).take(SHOWN_HOSTS));
        notes.extend(stop_notices(hosts.iter().map(|host| &host.report)));
        let findings = Findings::of(&hosts);
        notes.extend(findings.notes());
        if run.has_parked_requests {
            // The advice would be to wait longer in the proxy, which parking makes needless.
            notes.push(
                "requests that were still parked count as lost here; JOBDIR keeps them".into(),
            );
        } else if let Some(advice) = advice(&hosts, run) {
            notes.push(format!("to do better: {advice}"));
        }
        Self {
            tables,
            notes,
            rules: findings.rules(),
        }
    }
}

fn row(host: &HostTally, held_by: String) -> [String; 7] {
    let change = &host.change;
    let counts = [
        change.delivered,
        host.lost_urls(),
        change.throttles_absorbed,
        change.delivered_from_cache,
        change.gave_up,
    ];
    let [pages, lost, throttles, cached, gave_up] = counts.map(|count| count.to_string());
    [
        host.report.host.clone(),
        pages,
        lost,
        throttles,
        cached,
        gave_up,
        held_by,
    ]
}

fn held_by(host: &HostTally, all: &HostTally, seconds: f64) -> String {
    let held = |tally: &HostTally| tally.change.held_seconds.values().sum::<f64>();
    let were_others_busy = held(all) - held(host) > OTHERS_SHARE * seconds;
    let shares = host
        .shares(seconds)
        .into_iter()
        .filter(|&(_, share)| share >= LEAST_SHARE)
        .take(SHOWN_CAUSES);
    let named = |(cause, share): (HoldCause, f64)| {
        let name = match cause {
            HoldCause::Scraper if host.report.tunnelled => "open tunnels or the scraper",
            HoldCause::Scraper if were_others_busy => "the scraper itself or other hosts",
            HoldCause::Scraper => "the scraper itself",
            HoldCause::Site => "the site's answers",
            other => other.into(),
        };
        format!("{name} {:.0}%", share * 100.0)
    };
    let tunnelled = host.report.tunnel_note().map_or(String::new(), |note| {
        format!(" ({note}: counts are of tunnels)")
    });
    shares.map(named).collect::<Vec<_>>().join(", ") + &tunnelled
}

fn share(host: &HostTally) -> Option<String> {
    host.change.held_seconds.get(&HoldCause::Share)?;
    let evidence = host.report.share_evidence.as_ref()?;
    Some(format!("{} felt the crawl. {evidence}", host.report.host))
}

fn totals(all: &HostTally, denied: u64, seconds: f64) -> String {
    let pages = all.change.delivered;
    let cached = all.change.delivered_from_cache;
    let unchanged = all.change.delivered_unchanged;
    let mut line = format!("{} in {}", counted(pages, "page"), span(seconds));
    if cached > 0 {
        line += &format!("; pages from the cache: {cached} of {pages}");
    }
    if unchanged > 0 {
        let hits = counted(cached.saturating_sub(unchanged), "hit");
        line += &format!(" ({unchanged} unchanged, {hits})");
    }
    if denied > 0 {
        line += &format!("; {} denied", counted(denied, "request"));
    }
    line
}

fn losses(all: &HostTally, offers_report: bool) -> Option<String> {
    let mut by_reason = BTreeMap::<&str, u64>::new();
    for count in all.lost.iter() {
        *by_reason.entry(count.reason.as_str()).or_default() += count.urls;
    }
    let mut by_reason: Vec<_> = by_reason.into_iter().collect();
    by_reason.sort_by_key(|&(_, urls)| std::cmp::Reverse(urls));
    let reasons: Vec<_> = by_reason
        .iter()
        .map(|(reason, urls)| format!("{urls} {reason}"))
        .collect();
    let retryable: u64 = all
        .lost
        .iter()
        .filter(|count| count.retryable)
        .map(|count| count.urls)
        .sum();
    let hint = if offers_report {
        "; --report FILE lists them"
    } else {
        ""
    };
    let lost = counted(all.lost_urls(), "URL");
    (!reasons.is_empty()).then(|| {
        format!(
            "{lost} lost ({}); another try can help {retryable}{hint}",
            reasons.join(", ")
        )
    })
}

fn observations(hosts: &[&HostTally], others: Option<&HostTally>) -> String {
    let row = |host: &HostTally| {
        let [throttled, blocked, early, disallowed, repeated] = [
            Finding::Throttled,
            Finding::Blocked,
            Finding::Early,
            Finding::Disallowed,
            Finding::Repeated,
        ]
        .map(|finding| host.findings(finding).to_string());
        let limit = host
            .report
            .observed
            .as_ref()
            .map_or(String::new(), |observed| observed.evidence.clone());
        [
            host.report.host.clone(),
            requests(&host.change).to_string(),
            throttled,
            blocked,
            early,
            disallowed,
            repeated,
            limit,
        ]
    };
    let headings = [
        "OBSERVED",
        ">REQUESTS",
        ">429 OR THE LIKE",
        ">BLOCKED",
        ">INTO A RETRY-AFTER",
        ">AGAINST ROBOTS.TXT",
        ">FETCHED TWICE",
        "LIMIT",
    ];
    table(headings, hosts.iter().copied().chain(others).map(row))
}

fn disallowed(hosts: &[&HostTally]) -> Vec<String> {
    let line = |host: &&HostTally| {
        let paths = &host.report.observed.as_ref()?.disallowed_paths;
        let is_news = host.findings(Finding::Disallowed) > 0;
        (is_news && !paths.is_empty()).then(|| {
            format!(
                "the robots.txt of {} forbids paths such as {}",
                host.report.host,
                paths.join(" ")
            )
        })
    };
    hosts.iter().filter_map(line).collect()
}
