//! The routes under `/api`.

use std::cmp::Reverse;
use std::net::SocketAddr;
use std::time::Duration;

use http::{Method, Request, Response, StatusCode};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::disclosure::Disclosure;
use super::fleet::FleetReport;
use super::guard::{AdminGuard, Denial};
use super::hosts::{HostQuery, HostReport};
use super::lost::{FailedUrls, LostCount, LostList};
use super::pools::PoolReport;
use super::requests::{RequestReport, TailReport};
use super::responses::{not_found, reply, wrong_method};
use super::runs::RunReport;
use super::wait::WaitForecast;
use crate::history::{Changes, LostQuery, Steps, Trace};
use crate::net::origin::{Origin, Scheme};
use crate::net::stream::Body;
use crate::proxy::Proxy;
use crate::scheduler::HostRow;
use crate::settings::{Mode, parse_duration};

/// A pause with no end: a century.
const UNTIL_RESUMED: Duration = Duration::from_secs(100 * 365 * 86_400);
const LISTED_REQUESTS: usize = 100;
const UNKNOWN_REQUEST: Denial = (
    StatusCode::NOT_FOUND,
    "No such request is kept; it is too old, or came through another instance or before a restart. /api/requests lists those that are.\n",
);
const UNKNOWN_RUN: Denial = (
    StatusCode::NOT_FOUND,
    "The daemon knows no such run; it may have been restarted.\n",
);
const NO_URL: Denial = (
    StatusCode::BAD_REQUEST,
    "`url` must be an http or https URL, percent-encoded, such as /api/wait?url=https://example.com/page.\n",
);
const UNKNOWN_SORT: Denial = (
    StatusCode::BAD_REQUEST,
    "`sort` must be host, state, constraint, rate, rate_limit, error_ratio, in_flight, queued or pause_seconds.\n",
);

#[derive(Serialize, Deserialize)]
pub struct DaemonInfo {
    pub version: String,
    pub listen: SocketAddr,
    pub ca_bundle: String,
    pub requests: u64,
    pub pools: Vec<String>,
    /// That of a request for which no rule or header names one.
    pub default_pool: String,
    pub default_exits: Vec<String>,
}

type Reply = Result<Response<Body>, Denial>;

pub fn route<B>(proxy: &Proxy, guard: &AdminGuard<'_>, request: &Request<B>, path: &str) -> Reply {
    let words: Vec<&str> = path.trim_end_matches('/').split('/').collect();
    let is_change = matches!(words[..], ["hosts", _, "pause" | "resume"]);
    if is_change != (request.method() == Method::POST)
        || !matches!(*request.method(), Method::GET | Method::HEAD | Method::POST)
    {
        return Ok(wrong_method(if is_change { "POST" } else { "GET, HEAD" }));
    }
    let disclosure = Disclosure::to(proxy, guard, request.headers());
    let shown = |mut report: HostReport| {
        disclosure.host(&mut report);
        report
    };
    // A URL may hold a key, so reading URLs needs the same authorisation as a change.
    if is_change || matches!(words[..], ["failed" | "lost" | "tail"] | ["requests", ..]) {
        guard.check_changing(request.headers())?;
    } else {
        guard.check_reading(request.headers())?;
    }
    let query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let parameter = |name: &str| {
        query
            .into_iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value)
    };
    let number = |name: &str| parameter(name).and_then(|text| text.parse::<usize>().ok());
    let since = LostQuery::Since(number("since").unwrap_or(0) as u64);
    let history = &proxy.fetcher.history;
    Ok(match words[..] {
        ["hosts"] => {
            let search = parameter("search").unwrap_or_default();
            let sort = parameter("sort").unwrap_or("host".into());
            let offset = number("offset").unwrap_or(0);
            let limit = number("limit").unwrap_or(usize::MAX);
            let with_history = parameter("history").is_some();
            let selection = HostQuery {
                search: search.trim(),
                sort: &sort,
                offset,
                limit,
                with_history,
            };
            let (reports, count) = selection.apply(proxy).ok_or(UNKNOWN_SORT)?;
            let mut response = json(&reports.into_iter().map(shown).collect::<Vec<_>>());
            response.headers_mut().insert("x-total-count", count.into());
            response
        }
        ["hosts", name] => json(&shown(host(proxy, name, None, None)?)),
        ["hosts", name, action] if is_change => json(&host(
            proxy,
            name,
            Some(action),
            parameter("for").as_deref(),
        )?),
        ["info"] => json(&DaemonInfo {
            version: env!("CARGO_PKG_VERSION").into(),
            listen: proxy.settings().listen,
            ca_bundle: proxy.leaves.bundle_path().to_string_lossy().into(),
            requests: proxy.tracker.requests(),
            pools: proxy
                .settings()
                .pools
                .iter()
                .map(|pool| pool.name.clone())
                .collect(),
            default_pool: proxy.settings().rules.default_pool().into(),
            default_exits: proxy.settings().default_exits(),
        }),
        ["roots"] => json(&*proxy.roots.read()),
        ["runs", id, ref rest @ ..] => {
            let run = id
                .parse()
                .ok()
                .and_then(|id| proxy.runs.find(id))
                .ok_or(UNKNOWN_RUN)?;
            match rest {
                [] => {
                    let report = RunReport::of(&run, proxy);
                    // A run's footprint is made of its own URLs.
                    let own = |host: HostReport| HostReport {
                        footprint: host.footprint.clone(),
                        ..shown(host)
                    };
                    json(&RunReport {
                        hosts: report.hosts.into_iter().map(own).collect(),
                        ..report
                    })
                }
                ["failed"] => json(&FailedUrls::of(&proxy.lost, run.lost_urls())),
                ["lost"] => json(&LostList::of(&proxy.lost, run.lost_urls())),
                // The first call makes the run keep them.
                ["settled"] => json(
                    &run.settled
                        .lock()
                        .get_or_insert_default()
                        .keys(parameter("finished").is_some()),
                ),
                _ => not_found(),
            }
        }
        ["wait"] => json(
            &parameter("url")
                .and_then(|url| WaitForecast::of(proxy, &url, disclosure))
                .ok_or(NO_URL)?,
        ),
        ["fleet"] => json(&FleetReport::of(proxy)),
        ["failed"] => json(&FailedUrls::of(&proxy.lost, since)),
        ["lost"] => json(&LostList::of(&proxy.lost, since)),
        ["lost", "counts"] => json(&LostCount::of(&proxy.lost, since)),
        ["requests"] => {
            let is_wanted = match parameter("only").as_deref().unwrap_or_default() {
                "" => |_: &Steps| true,
                "failed" => |steps: &Steps| steps.has_failed,
                "troubled" => Steps::is_troubled,
                "effects" => Steps::has_effects,
                "open" => |steps: &Steps| steps.ending.is_none(),
                _ => {
                    return Err((
                        StatusCode::BAD_REQUEST,
                        "`only` must be failed, troubled, effects or open.\n",
                    ));
                }
            };
            let mut traces = history.find(of_host(parameter("host").as_deref())?);
            traces.retain(|trace| is_wanted(&trace.steps()));
            // A long queue would otherwise fill the list with requests that have done nothing yet.
            traces.sort_by_cached_key(|trace| {
                let steps = trace.steps();
                Reverse((
                    steps.ending.is_some() || !steps.attempts.is_empty(),
                    trace.began,
                ))
            });
            let listed = traces
                .iter()
                .take(number("limit").unwrap_or(LISTED_REQUESTS));
            let mut response = json(
                &listed
                    .map(|trace| RequestReport::of(trace))
                    .collect::<Vec<_>>(),
            );
            response
                .headers_mut()
                .insert("x-total-count", traces.len().into());
            response
        }
        ["requests", id] => {
            let id = id.parse().ok();
            json(&RequestReport::of(
                history
                    .find(|trace| Some(trace.id) == id)
                    .first()
                    .ok_or(UNKNOWN_REQUEST)?,
            ))
        }
        ["tail"] => {
            let Changes {
                traces,
                cursor,
                is_complete,
            } = history.changes(
                number("after").unwrap_or(0) as u64,
                of_host(parameter("host").as_deref())?,
            );
            let newest = &traces[traces
                .len()
                .saturating_sub(number("limit").unwrap_or(usize::MAX))..];
            json(&TailReport {
                cursor,
                is_complete,
                requests: newest
                    .iter()
                    .map(|trace| RequestReport::of(trace))
                    .collect(),
            })
        }
        ["pools"] => {
            let listed = number("exits").unwrap_or(usize::MAX);
            json(
                &proxy
                    .fetcher
                    .upstream
                    .pools()
                    .iter()
                    .map(|pool| PoolReport::of(pool, listed))
                    .collect::<Vec<_>>(),
            )
        }
        _ => not_found(),
    })
}

fn origin_named(name: &str) -> Result<Origin, Denial> {
    let message = "That is not a host; give a name or an IP address, such as example.com.\n";
    Origin::parse(Scheme::Https, name).map_err(|_| (StatusCode::BAD_REQUEST, message))
}

/// With no name, every request is wanted.
fn of_host(name: Option<&str>) -> Result<impl Fn(&Trace) -> bool + use<>, Denial> {
    let host = name
        .filter(|name| !name.is_empty())
        .map(origin_named)
        .transpose()?
        .map(|origin| origin.host);
    Ok(move |trace: &Trace| {
        host.as_ref()
            .is_none_or(|host| *host == trace.target.origin.host)
    })
}

fn host(
    proxy: &Proxy,
    name: &str,
    action: Option<&str>,
    span: Option<&str>,
) -> Result<HostReport, Denial> {
    let origin = origin_named(&percent_decode_str(name).decode_utf8_lossy())?;
    let span = span.map_or(Some(UNTIL_RESUMED), parse_duration);
    let span = span.ok_or((
        StatusCode::BAD_REQUEST,
        "`for` must be a duration of up to a year, such as 90s, 10m or 2h.\n",
    ))?;
    if action == Some("pause") && proxy.settings().rules.policy(&origin).mode() != Mode::Enforce {
        let message = "That host has polite = false or observe = true, so nothing holds it; change that, and reload.\n";
        return Err((StatusCode::CONFLICT, message));
    }
    let find = || proxy.fetcher.scheduler.row(&origin.host);
    // A host can be paused before its first request. A reload, or a rule for one port, may have
    // given it two budgets.
    let known = find();
    let last_used = known.as_ref().and_then(HostRow::budget);
    // In a fleet, another instance may know a host that this one does not.
    let may_be_known = known.is_some() || proxy.fetcher.scheduler.sinks.shared_fleet().is_some();
    let is_entered = action == Some("pause") || action.is_some() && may_be_known;
    let configured = is_entered
        .then(|| proxy.host(&origin).ok())
        .flatten()
        .map(|host| host.budget().clone());
    for budget in last_used.into_iter().chain(&configured) {
        match action {
            Some("pause") => budget.pause(span),
            Some(_) => budget.resume(origin.host.as_str()),
            None => {}
        }
    }
    let row = find().ok_or((
        StatusCode::NOT_FOUND,
        "No such host is known; /api/hosts lists those that are.\n",
    ))?;
    Ok(HostReport::of(&row, proxy))
}

fn json(value: &impl Serialize) -> Response<Body> {
    reply(
        StatusCode::OK,
        "application/json",
        serde_json::to_string(value).expect("every key is text") + "\n",
    )
}
