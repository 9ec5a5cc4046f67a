//! What has happened on each host in a run. It outlasts the daemon's own totals, which forget an
//! idle host.

use std::collections::BTreeMap;

use crate::admin::{HoldCause, HostReport, HostTotals, LostCount};
use crate::footprint::Footprint;
use crate::history::Finding;

#[derive(Default)]
pub struct Tally(BTreeMap<String, HostTally>);

#[derive(Clone, Default)]
pub struct HostTally {
    pub change: HostTotals,
    pub lost: Vec<LostCount>,
    /// The host as it was last seen.
    pub report: HostReport,
}

impl Tally {
    pub fn update(&mut self, reports: Vec<HostReport>) {
        for mut report in reports {
            let host = self.0.entry(report.host.clone()).or_default();
            // Totals that have fallen are those of a host that the daemon forgot and met again.
            if requests(&report.totals) < requests(&host.report.totals) {
                host.report.totals = HostTotals::default();
            }
            add(&mut host.change, &report.totals, &host.report.totals);
            // The daemon keeps the surveys of the busiest hosts only.
            if report.footprint == Footprint::default() {
                report.footprint = std::mem::take(&mut host.report.footprint);
            }
            host.report = report;
        }
    }

    pub fn set_lost(&mut self, counts: Vec<LostCount>) {
        for host in self.0.values_mut() {
            host.lost.clear();
        }
        for count in counts {
            let host = self.0.entry(count.host.clone()).or_default();
            host.report.host.clone_from(&count.host);
            host.lost.push(count);
        }
    }

    /// On any host, also one that has had no other request.
    pub fn denied(&self) -> u64 {
        self.0.values().map(|host| host.change.denied).sum()
    }

    /// Those that the run has asked for, the busiest first.
    pub fn hosts(&self) -> Vec<&HostTally> {
        let is_used = |host: &&HostTally| {
            requests(&host.change) > 0 || !host.lost.is_empty() || host.report.queued > 0
        };
        let mut hosts: Vec<_> = self.0.values().filter(is_used).collect();
        hosts.sort_by_key(|host| std::cmp::Reverse(requests(&host.change)));
        hosts
    }
}

impl HostTally {
    pub fn sum<'a>(hosts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        for host in hosts {
            add(&mut sum.change, &host.change, &HostTotals::default());
            sum.lost.extend(host.lost.iter().cloned());
        }
        sum
    }

    /// One row for the hosts that a table has no room for, if there are any.
    pub fn of_the_rest(hosts: &[&Self]) -> Option<Self> {
        let mut sum = Self::sum(hosts.iter().copied());
        sum.report.host = format!("{} more", hosts.len());
        (!hosts.is_empty()).then_some(sum)
    }

    pub fn lost_urls(&self) -> u64 {
        self.lost.iter().map(|count| count.urls).sum()
    }

    pub fn findings(&self, finding: Finding) -> u64 {
        self.change.findings.get(&finding).copied().unwrap_or(0)
    }

    /// Each cause's share of a run that took `seconds`, the largest first. They add up to 1.
    pub fn shares(&self, seconds: f64) -> Vec<(HoldCause, f64)> {
        let held: f64 = self.change.held_seconds.values().sum();
        let causes = self
            .change
            .held_seconds
            .iter()
            .map(|(cause, seconds)| (*cause, *seconds));
        let all = causes.chain([(HoldCause::Scraper, (seconds - held).max(0.0))]);
        let mut shares: Vec<_> = all
            .map(|(cause, part)| (cause, part / seconds.max(held)))
            .collect();
        shares.sort_by(|a, b| b.1.total_cmp(&a.1));
        shares
    }
}

pub fn requests(totals: &HostTotals) -> u64 {
    totals.pages + totals.failures + totals.unanswered
}

fn add(sum: &mut HostTotals, now: &HostTotals, before: &HostTotals) {
    macro_rules! add_counts {
        ($($field:ident),*) => { $(sum.$field += now.$field.saturating_sub(before.$field);)* };
    }
    add_counts!(
        pages,
        denied,
        failures,
        unanswered,
        gave_up,
        throttles_absorbed
    );
    add_counts!(delivered, delivered_from_cache, delivered_unchanged);
    add_counts!(site_requests, site_bytes);
    sum.site_seconds += (now.site_seconds - before.site_seconds).max(0.0);
    for (cause, seconds) in &now.held_seconds {
        let change = seconds - before.held_seconds.get(cause).unwrap_or(&0.0);
        *sum.held_seconds.entry(*cause).or_default() += change.max(0.0);
    }
    for (finding, count) in &now.findings {
        *sum.findings.entry(*finding).or_default() +=
            count.saturating_sub(*before.findings.get(finding).unwrap_or(&0));
    }
}

/// How the run went as a whole.
#[derive(Clone, Copy)]
pub struct RunFacts {
    pub seconds: f64,
    pub was_interrupted: bool,
    pub has_parked_requests: bool,
    pub offers_report: bool,
}
