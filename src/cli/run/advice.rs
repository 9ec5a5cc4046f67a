//! The one change that would have helped a run most, if any would. Lost URLs come before speed.

use super::tally::{HostTally, RunFacts};
use crate::admin::{HoldCause, HostReport};
use crate::cli::table::{counted, span};
use crate::error::Reason;
use crate::history::{Finding, RequestOutcome};
use crate::politeness::Constraint;

/// Advice is given if causes that have a cure held a host for this share of a run, and for this
/// long.
const NOTABLE_SHARE: f64 = 0.5;
const NOTABLE_SECONDS: f64 = 2.0;
/// A client that leaves sooner than this has hardly been held.
const HELD_SECONDS: f64 = 0.5;
/// The causes that the proxy's own settings do not decide.
const NOT_THE_PROXYS: [HoldCause; 2] = [HoldCause::Scraper, HoldCause::Site];

pub fn advice(hosts: &[&HostTally], run: RunFacts) -> Option<String> {
    for_losses(hosts, run)
        .or_else(|| for_observed(hosts))
        .or_else(|| for_speed(hosts, run.seconds))
}

fn for_losses(hosts: &[&HostTally], run: RunFacts) -> Option<String> {
    let mut counts: Vec<_> = hosts
        .iter()
        .flat_map(|host| host.lost.iter().map(move |count| (host, count)))
        .collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(count.urls));
    let pages: u64 = hosts.iter().map(|host| host.change.delivered).sum();
    let for_lost = counts.into_iter().find_map(|(tally, count)| {
        let host = &count.host;
        let held = count.longest_wait_seconds;
        let is_observed = tally.report.observed.is_some();
        let is_paused = !is_observed && tally.report.pause_seconds > 0.0;
        let was_blocked = is_observed
            || tally.report.constraint == Constraint::Blocked.as_str()
            || tally.change.held_seconds.contains_key(&HoldCause::Blocked);
        let outlasted = || {
            format!("the pause of {host} outlasted `max_wait`; raise that and the scraper's timeout, or run the lost URLs later")
        };
        Some(match count.reason {
            RequestOutcome::ClientGaveUp if run.was_interrupted => return None,
            RequestOutcome::ClientGaveUp if held >= HELD_SECONDS => format!(
                "the scraper gave up on a request that had been held for {}; raise its timeout above `max_wait`, or lower `max_wait`",
                span(held)
            ),
            RequestOutcome::ClientGaveUp => format!("the scraper left before {host} had answered in full; if its timeout did that, raise it"),
            RequestOutcome::Refused(Reason::Paused) if tally.report.budgets.iter().any(|one| one.is_declared() && one.pause_seconds > 0.0) => {
                format!("the `quota` of {host} is spent; run the lost URLs when more of it is left")
            }
            RequestOutcome::Refused(Reason::Paused) if is_paused => outlasted(),
            RequestOutcome::Throttled if is_paused && held >= HELD_SECONDS => outlasted(),
            RequestOutcome::Refused(Reason::Paused | Reason::QueueTimeout) => format!("requests for {host} ran out of time; raise `max_wait` and the scraper's timeout, or send fewer at once"),
            RequestOutcome::Throttled if !is_observed => format!(
                "{host} still refused when the attempts or the time ran out; raise `max_attempts` or `max_wait`"
            ),
            RequestOutcome::Refused(Reason::QueueFull) => format!("send fewer requests to {host} at once, or raise `max_queue` or `max_requests`"),
            RequestOutcome::Blocked | RequestOutcome::Refused(Reason::Blocked) | RequestOutcome::PaymentRequired if tally.report.crawl_price.is_some() => {
                format!("{host} charges for crawling; agree terms with the site before trying again")
            }
            RequestOutcome::Blocked if !was_blocked => format!("{host} answered some URLs with a challenge; leave those out, or ask the site for access"),
            RequestOutcome::Redirected => format!("{host} redirected many URLs to one place, as at a login wall, so the crawl was slowed; log in, or fetch fewer pages at a time"),
            RequestOutcome::Blocked | RequestOutcome::Refused(Reason::Blocked) => format!("{host} has blocked the crawl; ask the site for access before trying again"),
            RequestOutcome::Refused(Reason::Robots) if count.urls > pages => format!(
                "the robots.txt of {host} forbids this crawl; use the site's API or data dumps, or ask it for access. If you have its leave, \
                 pass --set robots=delay-only, or --set robots_agent=NAME if the file allows your crawler by name"
            ),
            RequestOutcome::Refused(Reason::Tls) => format!("TLS with {host} failed; the report or `politeproxy tail` names the cause and its cure"),
            RequestOutcome::Refused(Reason::PoolDown | Reason::UpstreamProxy) => "the pool's exits failed; the status page gives each one's last error".into(),
            RequestOutcome::Refused(Reason::Offline) => "some pages are not stored; fetch them once with --cache and without --offline".into(),
            _ => return None,
        })
    });
    let gave_up: u64 = hosts.iter().map(|host| host.change.gave_up).sum();
    let were_got_later = hosts
        .iter()
        .flat_map(|host| &host.lost)
        .all(|count| count.reason != RequestOutcome::ClientGaveUp);
    for_lost.or_else(|| {
        let requests = counted(gave_up, "request");
        (gave_up > 0 && were_got_later).then(|| {
            format!("the scraper gave up on {requests}, and had to ask again; raise its timeout above `max_wait`")
        })
    })
}

fn for_observed(hosts: &[&HostTally]) -> Option<String> {
    let sum = |finding| hosts.iter().map(|host| host.findings(finding)).sum::<u64>();
    let is_too_fast = |host: &&&HostTally| {
        host.report
            .observed
            .as_ref()
            .is_some_and(|seen| seen.outruns_crawl_delay)
    };
    if let Some(host) = hosts.iter().find(is_too_fast) {
        return Some(format!(
            "without `observe`, the proxy would slow {} to the Crawl-delay in its robots.txt",
            host.report.host
        ));
    }
    match (sum(Finding::Throttled), sum(Finding::Repeated)) {
        (0, 0) => None,
        (0, repeated) => Some(format!(
            "without `observe`, --cache would spare the sites {}",
            counted(repeated, "request")
        )),
        (refused, _) => Some(format!(
            "without `observe`, the proxy would slow down and retry where sites refused {}",
            counted(refused, "request")
        )),
    }
}

/// The run is as slow as the host that was held longest.
fn for_speed(hosts: &[&HostTally], seconds: f64) -> Option<String> {
    // A crawl in a trap would only waste faster.
    if hosts.iter().any(|host| host.report.footprint.has_a_trap()) {
        return None;
    }
    let idle_share = |host: &HostTally| {
        host.shares(seconds)
            .iter()
            .find(|(cause, _)| *cause == HoldCause::Scraper)
            .map_or(0.0, |part| part.1)
    };
    let slowest = hosts
        .iter()
        .map(|host| (idle_share(host), host))
        .min_by(|a, b| a.0.total_cmp(&b.0))?
        .1;
    let busy: f64 = hosts.iter().map(|host| 1.0 - idle_share(host)).sum();
    let is_cached = hosts
        .iter()
        .all(|host| host.change.delivered_from_cache == host.change.delivered);
    // In a tunnel the proxy cannot tell the scraper's time from the site's.
    let is_unclear = is_cached
        || slowest.report.observed.is_some()
        || hosts.iter().any(|host| host.report.tunnelled);
    let shares = slowest
        .shares(seconds)
        .into_iter()
        .filter(|(cause, _)| !(is_unclear && NOT_THE_PROXYS.contains(cause)));
    let curable: Vec<_> = shares
        .filter_map(|(cause, share)| Some((cure(cause, &slowest.report, busy)?, share)))
        .collect();
    let share: f64 = curable.iter().map(|(_, share)| share).sum();
    curable
        .into_iter()
        .next()
        .map(|(cure, _)| cure)
        .filter(|_| share >= NOTABLE_SHARE && share * seconds >= NOTABLE_SECONDS)
}

/// `busy` adds up the share of the run in which each host was held.
fn cure(
    cause: HoldCause,
    HostReport {
        host,
        known_service,
        feels_the_crawl,
        ..
    }: &HostReport,
    busy: f64,
) -> Option<String> {
    if let (Some(service), HoldCause::MaxRate | HoldCause::MaxConcurrency | HoldCause::FixedPace) =
        (known_service, cause)
        && service.applies
    {
        return Some(format!(
            "{host} was held at a ceiling; {} allows {}",
            service.name, service.limits
        ));
    }
    let asks_for_more = matches!(
        cause,
        HoldCause::Scraper
            | HoldCause::Site
            | HoldCause::MaxRate
            | HoldCause::MaxConcurrency
            | HoldCause::SlowStart
    );
    Some(match cause {
        _ if asks_for_more && *feels_the_crawl => return None,
        // A scraper that visits hosts in turn leaves each idle, though it waits for one of them all
        // the time.
        HoldCause::Scraper if busy >= NOTABLE_SHARE => "each host was idle for most of the run; let the scraper work on several hosts at once".into(),
        HoldCause::Scraper => "the scraper itself set the pace; take out its own delay or let it send more at once, and the proxy will keep to the limits".into(),
        HoldCause::Site => format!("the scraper mostly waited for {host} to answer; let it send more requests at once"),
        HoldCause::MaxRate => format!("{host} was held at the ceiling `max_rate`; raise that, if the site allows more"),
        HoldCause::MaxConcurrency => format!("{host} was held at the ceiling `max_concurrency`; raise that, if the site allows more"),
        HoldCause::FixedPace => format!("{host} was held at `start_rate` and `start_concurrency`, since `adaptive` is off; raise them, or turn it on"),
        HoldCause::SlowStart => format!("{host} showed no limit while its pace was rising; for runs this short, raise `start_rate` and `start_concurrency`"),
        HoldCause::Exit => format!("requests for {host} waited for an exit; see the pool's limits and health on the status page"),
        HoldCause::Operator => format!("{host} was paused by hand; `politeproxy resume {host}` lifts that"),
        HoldCause::FleetShare => "part of the fleet was cut off from Redis; `politeproxy status` says why".into(),
        // The rest are the site's own limits, which no setting should get round.
        _ => return None,
    })
}
