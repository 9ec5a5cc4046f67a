//! What happened on each host while a scraper ran: the change in the daemon's totals.

use std::collections::BTreeMap;

use super::table::{span, table};
use crate::admin::{HostReport, HostTotals};

/// The table shows the busiest hosts, and one line for the rest.
const SHOWN_HOSTS: usize = 30;

#[derive(Default)]
pub struct Summary(BTreeMap<String, Line>);

#[derive(Clone, Default)]
struct Line {
    last_seen: HostTotals,
    change: HostTotals,
    held_by: String,
}

impl Summary {
    pub fn starting_from(reports: Vec<HostReport>) -> Self {
        let line = |report: HostReport| (report.host, Line { last_seen: report.totals, ..Line::default() });
        Self(reports.into_iter().map(line).collect())
    }

    pub fn update(&mut self, reports: Vec<HostReport>) {
        for report in reports {
            let tunnelled =
                report.tunnel_note().map_or(String::new(), |note| format!(" ({note}: counts are of tunnels)"));
            let line = self.0.entry(report.host).or_default();
            // Totals that have fallen are those of a host that the daemon forgot and met again.
            let has_fallen = responses(&report.totals) < responses(&line.last_seen);
            let before = if has_fallen { HostTotals::default() } else { line.last_seen };
            add(&mut line.change, &report.totals, &before);
            (line.last_seen, line.held_by) = (report.totals, report.last_constraint + &tunnelled);
        }
    }

    /// How many responses came from the cache, and how many there were.
    pub fn cached_share(&self) -> (u64, u64) {
        self.0
            .values()
            .fold((0, 0), |(cached, all), line| (cached + line.change.from_cache, all + responses(&line.change)))
    }

    /// Empty if no host was asked for.
    pub fn text(&self) -> String {
        let mut lines: Vec<(String, Line)> =
            self.0.clone().into_iter().filter(|(_, line)| responses(&line.change) > 0).collect();
        lines.sort_by_key(|(_, line)| std::cmp::Reverse(responses(&line.change)));
        if lines.len() > SHOWN_HOSTS {
            let (rest, mut sum) = (lines.split_off(SHOWN_HOSTS - 1), Line::default());
            rest.iter().for_each(|(_, line)| add(&mut sum.change, &line.change, &HostTotals::default()));
            lines.push((format!("{} more", rest.len()), sum));
        }
        let row = |(host, Line { change, held_by, .. }): (String, Line)| {
            let HostTotals { pages, failures, throttles_absorbed: throttles, waited_seconds, .. } = change;
            [host, pages.to_string(), failures.to_string(), throttles.to_string(), span(waited_seconds), held_by]
        };
        let headings = ["HOST", ">PAGES", ">FAILED", ">THROTTLES ABSORBED", ">WAITED", "HELD BY"];
        if lines.is_empty() { String::new() } else { table(headings, lines.into_iter().map(row)) }
    }
}

fn responses(totals: &HostTotals) -> u64 {
    totals.pages + totals.failures
}

fn add(sum: &mut HostTotals, now: &HostTotals, before: &HostTotals) {
    sum.pages += now.pages.saturating_sub(before.pages);
    sum.from_cache += now.from_cache.saturating_sub(before.from_cache);
    sum.failures += now.failures.saturating_sub(before.failures);
    sum.throttles_absorbed += now.throttles_absorbed.saturating_sub(before.throttles_absorbed);
    sum.waited_seconds += (now.waited_seconds - before.waited_seconds).max(0.0);
}
