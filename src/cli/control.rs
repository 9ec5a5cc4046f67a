//! `status`, `pause` and `resume`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::IsTerminal;
use std::time::Duration;

use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::admin_client::AdminClient;
use super::check::origin_of;
use super::output::{show, tell};
use super::table::{rate, span, table};
use crate::admin::{BudgetReport, FleetReport, HostReport};
use crate::net::stream::BoxError;
use crate::system;

/// A watch on a terminal shows this many of the busiest hosts.
const WATCHED_HOSTS: usize = 40;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

pub async fn status(admin: &AdminClient, json: bool, watch: bool) -> Result<(), BoxError> {
    let is_live = watch && !json && std::io::stdout().is_terminal();
    system::enable_escape_sequences();
    let path = if is_live {
        format!("/api/hosts?sort=-state&limit={WATCHED_HOSTS}")
    } else {
        "/api/hosts".into()
    };
    loop {
        let text = match json {
            true => String::from_utf8_lossy(&admin.get(&path).await?).into(),
            false => hosts(&admin.json::<Vec<HostReport>>(Method::GET, &path).await?),
        };
        let is_shown = show(format!("{}{text}", if is_live { CLEAR_SCREEN } else { "" }));
        warn_of_fleet(admin, "Those keep to their last shares").await;
        if !is_shown || !watch {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn hosts(reports: &[HostReport]) -> String {
    let row = |host: &HostReport| {
        [
            host.host.clone(),
            host.observed
                .as_ref()
                .map(|_| "observed".into())
                .or(host.tunnel_note())
                .map_or(host.state.clone(), |note| format!("{}, {note}", host.state)),
            host.constraint.clone(),
            rate(host.rate),
            if host.observed.is_some() {
                "any".into()
            } else {
                rate(host.rate_limit)
            },
            if host.observed.is_some() {
                host.in_flight.to_string()
            } else {
                format!("{}/{}", host.in_flight, host.concurrency_limit)
            },
            host.queued.to_string(),
            format!("{:.0}%", host.error_ratio * 100.0),
            if host.pause_seconds > 0.0 {
                span(host.pause_seconds)
            } else {
                String::new()
            },
        ]
    };
    let headings = [
        "HOST",
        "STATE",
        "HELD BY",
        ">RATE",
        ">ALLOWED",
        ">IN FLIGHT",
        ">QUEUED",
        ">ERRORS",
        "PAUSE",
    ];
    if reports.is_empty() {
        "No host has been asked for yet.\n".into()
    } else {
        table(headings, reports.iter().map(row)) + &budgets(reports) + &notes(reports)
    }
}

/// Each known service once, and then what the hosts have said. Empty if there is nothing.
fn notes(hosts: &[HostReport]) -> String {
    let services: BTreeSet<String> = hosts
        .iter()
        .flat_map(|host| &host.known_service)
        .map(|it| it.to_string())
        .collect();
    let lines: Vec<String> = services
        .into_iter()
        .chain(hosts.iter().flat_map(HostReport::wishes))
        .collect();
    if lines.is_empty() {
        String::new()
    } else {
        format!("\n{}\n", lines.join("\n"))
    }
}

/// The hosts' other budgets, each once. Empty if there are none.
fn budgets(hosts: &[HostReport]) -> String {
    let by_name: BTreeMap<&str, &BudgetReport> = hosts
        .iter()
        .flat_map(|host| &host.budgets)
        .map(|budget| (budget.name.as_str(), budget))
        .collect();
    let row = |budget: &&BudgetReport| {
        [
            budget.name.clone(),
            budget.constraint.clone(),
            rate(budget.rate_limit),
            budget.queued.to_string(),
            if budget.pause_seconds > 0.0 {
                span(budget.pause_seconds)
            } else {
                String::new()
            },
            match budget.quota_remaining {
                Some(left) => format!("{} Left: {left}.", budget.evidence),
                None => budget.evidence.clone(),
            },
        ]
    };
    let headings = [
        "BUDGET", "HELD BY", ">ALLOWED", ">QUEUED", "PAUSE", "EVIDENCE",
    ];
    if by_name.is_empty() {
        String::new()
    } else {
        format!("\n{}", table(headings, by_name.values().map(row)))
    }
}

pub async fn pause(admin: &AdminClient, host: &str, length: Option<&str>) -> Result<(), BoxError> {
    let query = length
        .map(|length| format!("?for={}", utf8_percent_encode(length, NON_ALPHANUMERIC)))
        .unwrap_or_default();
    let report = change(admin, host, &format!("pause{query}")).await?;
    let preposition = if length.is_some() { "for " } else { "" };
    show(format!(
        "{} is paused {preposition}{}.\n",
        report.budget,
        span(report.pause_seconds)
    ));
    Ok(())
}

pub async fn resume(admin: &AdminClient, host: &str) -> Result<(), BoxError> {
    let HostReport {
        budget,
        pause_seconds,
        ..
    } = change(admin, host, "resume").await?;
    show(if pause_seconds > 0.0 {
        let wait = span(pause_seconds);
        format!(
            "{budget} resumes in {wait}, when the wait that the site asked for, or that of a `quota`, is over; `max_pause` caps the site's waits.\n"
        )
    } else {
        format!("{budget} is resumed.\n")
    });
    Ok(())
}

async fn change(admin: &AdminClient, host: &str, action: &str) -> Result<HostReport, BoxError> {
    let authority = origin_of(host)?.authority();
    warn_of_fleet(
        admin,
        "This will reach the whole fleet only when they are back",
    )
    .await;
    let path = format!(
        "/api/hosts/{}/{action}",
        utf8_percent_encode(&authority, NON_ALPHANUMERIC)
    );
    Ok(admin.json(Method::POST, &path).await?)
}

async fn warn_of_fleet(admin: &AdminClient, consequence: &str) {
    if let Ok(Some(FleetReport {
        cut_off: count @ 1..,
        problem,
        ..
    })) = admin.json(Method::GET, "/api/fleet").await
    {
        let problem = problem.map_or(String::new(), |problem| format!(" {problem}"));
        tell(format!(
            "instances cut off: {count}. {consequence}.{problem}"
        ));
    }
}
