//! What a run's summary says of its cost to the sites.

use indexmap::IndexSet;

use super::tally::HostTally;
use crate::admin::BudgetReport;
use crate::cli::table::{short_span, size, table};
use crate::footprint::{SectionCost, Waste};

const SHOWN_HOSTS: usize = 10;
const SHOWN_SECTIONS: usize = 2;
const SHOWN_WASTE: usize = 4;

/// The dearest hosts, and one line for the rest. Empty if no site was asked.
pub fn costs(hosts: &[&HostTally]) -> String {
    let mut hosts = hosts.to_vec();
    hosts.retain(|host| host.change.site_requests > 0);
    hosts.sort_by(|a, b| b.change.site_seconds.total_cmp(&a.change.site_seconds));
    let (shown, rest) = hosts.split_at(hosts.len().min(SHOWN_HOSTS));
    let others = HostTally::of_the_rest(rest);
    let rows = shown.iter().copied().chain(&others);
    let headings = [
        "FOOTPRINT",
        ">REQUESTS",
        ">BYTES",
        ">SITE'S TIME",
        "DEAREST SECTIONS",
    ];
    if shown.is_empty() {
        String::new()
    } else {
        format!("\n{}", table(headings, rows.map(row)))
    }
}

fn row(host: &HostTally) -> [String; 5] {
    let seconds = host.change.site_seconds;
    let sections = host.report.footprint.sections.iter().take(SHOWN_SECTIONS);
    [
        host.report.host.clone(),
        host.change.site_requests.to_string(),
        size(host.change.site_bytes),
        // A tunnel shows none.
        if seconds > 0.0 {
            short_span(seconds)
        } else {
            "-".into()
        },
        sections.map(section).collect::<Vec<_>>().join(", "),
    ]
}

fn section(cost: &SectionCost) -> String {
    let percent = |share: f64| (share * 100.0).round();
    let (time, bytes) = (percent(cost.share_of_seconds), percent(cost.share_of_bytes));
    if time >= bytes {
        format!("{} {time}% of time", cost.section)
    } else {
        format!("{} {bytes}% of bytes", cost.section)
    }
}

/// What is left of each declared quota.
pub fn quotas(hosts: &[&HostTally]) -> Vec<String> {
    let budgets = hosts.iter().flat_map(|host| &host.report.budgets);
    let declared = budgets.filter(|budget| budget.is_declared());
    let line = |budget: &BudgetReport| {
        Some(format!(
            "{} has {} left",
            budget.name, budget.quota_remaining?
        ))
    };
    let lines: IndexSet<String> = declared.filter_map(line).collect();
    lines.into_iter().take(SHOWN_HOSTS).collect()
}

/// The traps first, and then the rest by how busy their hosts were.
pub struct Findings<'a>(Vec<(&'a str, &'a Waste)>);

impl<'a> Findings<'a> {
    pub fn of(hosts: &[&'a HostTally]) -> Self {
        let reports = hosts.iter().map(|host| &host.report);
        let mut found: Vec<_> = reports
            .flat_map(|host| {
                host.footprint
                    .waste
                    .iter()
                    .map(|waste| (&*host.host, waste))
            })
            .collect();
        found.sort_by_key(|(_, waste)| !waste.is_a_trap());
        found.truncate(SHOWN_WASTE);
        Self(found)
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(host, waste)| {
            let example = waste.example.as_ref();
            let example = example.map_or(String::new(), |path| format!(" ({path})"));
            format!("waste at {host}{example}: {}", waste.text)
        })
    }

    /// As a settings file has them. Empty if there is no trap.
    pub fn rules(&self) -> String {
        let rules = self.0.iter().filter_map(|(host, waste)| waste.rule(host));
        rules.map(|rule| format!("\n{rule}")).collect()
    }
}
