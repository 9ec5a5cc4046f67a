//! `check`: validates the settings, and explains those of one URL.

use url::{Position, Url};

use super::output::{show, tell};
use super::table::{rate, span, table};
use crate::admin::ServiceReport;
use crate::identity::Signer;
use crate::net::origin::{Origin, Scheme};
use crate::net::stream::BoxError;
use crate::politeness::routes::{BudgetKind, LearnedBudget, Section};
use crate::scheduler::account;
use crate::settings::{BudgetSpec, DIRECTORY_PATH, Https, QuotaSpec, RequestFacts, Settings};
use crate::state::ledger::{self, Balance, Ledger};
use crate::state::record::{Records, unix_now};
use crate::state::store::StateStore;
use crate::tls;

pub fn check(settings: &Settings, url: Option<&str>) -> Result<(), BoxError> {
    for warning in settings.warnings.iter() {
        tell(warning);
    }
    let roots = tls::check(&settings.tls)?;
    tls::Identities::load(&settings.rules)?;
    settings
        .pools
        .iter()
        .try_for_each(|pool| roots.clone().with(&pool.extra_roots).map(drop))?;
    let signer = settings.identity.as_ref().map(Signer::load).transpose()?;
    let Some(url) = url else {
        show(format!(
            "The settings are valid. Host rules: {}.\n",
            settings.rules.count()
        ));
        if let Some(fleet) = &settings.fleet {
            show(format!(
                "Budgets are shared through Redis at {}.\n",
                fleet.connection().addr()
            ));
        }
        if let Some((identity, signer)) = settings.identity.as_ref().zip(signer) {
            let id = signer.key_id;
            let origin = &identity.directory;
            show(format!(
                "Requests are signed with the key {id}, which sites seek at {origin}{DIRECTORY_PATH}.\n"
            ));
        }
        for pool in &settings.pools {
            show(format!(
                "Exits in pool {:?}: {}.\n",
                pool.name,
                pool.exits().len()
            ));
        }
        return Ok(());
    };
    let origin = origin_of(url)?;
    let path = path_of(url);
    let facts = RequestFacts::of_path(&origin, Some(&path));
    let (policy, mut budgets) = settings.rules.resolve(&facts);
    let host = budgets.pop().ok_or("the rules gave no budget")?;
    let rows = settings
        .rules
        .explain(&facts)
        .into_iter()
        .map(|(key, value, source)| [format!("{key} = {value}"), source]);
    show(format!(
        "{origin} draws on the budget {}.\n\n",
        host.key.as_str()
    ));
    if let Some(service) = policy.service {
        show(format!("{}\n\n", ServiceReport::of(service, true)));
        if settings.rules.lifts_a_published_limit(&facts, &policy) {
            tell(format!(
                "a host rule lifts a limit that {} publishes; keep it only if you have leave",
                service.name
            ));
        }
        if service.misses_a_contact(&facts, &policy) {
            tell(format!(
                "{} asks who is crawling; set `contact`, unless the scraper's User-Agent has one",
                service.name
            ));
        }
    }
    show(other_budgets(
        &host,
        &budgets,
        &Section::of(&path),
        &StateStore::peek(&settings.state_dir),
    ));
    show(quotas(&host, settings));
    let has_path_rule = !settings.rules.path_policies(&origin).is_empty();
    if (has_path_rule || !budgets.is_empty())
        && policy.https == Https::Tunnel
        && origin.scheme == Scheme::Https
    {
        tell(
            "this host is tunnelled, so its paths cannot be seen and rules with `path` do not apply",
        );
    }
    show(table(["SETTING", "FROM"], rows));
    Ok(())
}

/// The budgets that rules give a path, and those that the daemon has learned and saved. Empty if
/// there are none.
fn other_budgets(
    host: &BudgetSpec,
    paths: &[BudgetSpec],
    section: &Section,
    saved: &Records,
) -> String {
    let BudgetSpec {
        key: host,
        limits: ceilings,
        ..
    } = host;
    let state = |name: &str| {
        let record = saved.get(name).cloned().unwrap_or_default();
        let learned = record
            .learned
            .and_then(|learned| learned.limits.rate)
            .map(|learned| format!("learned {}", rate(learned)));
        let pause = record
            .pause
            .map(|pause| format!("paused for {}", span(pause.left(unix_now()))));
        let spare = record.learned.and_then(|learned| learned.limits.spare);
        let spare = spare.map(|spare| format!("can spare {}", rate(spare.pages.into())));
        learned.into_iter().chain(spare).chain(pause)
    };
    let configured = paths.iter().map(
        |BudgetSpec {
             key,
             kind,
             limits,
             yields_to_quota,
             slow_rest,
             max_bandwidth,
             ..
         }| {
            let most = if limits.adaptive {
                limits.max_rate
            } else {
                limits.start_rate
            };
            let most = most.min(ceilings.max_rate);
            let at_once = limits.max_concurrency.min(ceilings.max_concurrency);
            let pace = [
                format!("at most {}", rate(most)),
                format!("{at_once} at once"),
            ];
            let pace: Vec<String> = pace
                .into_iter()
                .chain(max_bandwidth.map(|most| most.to_string()))
                .chain(yields_to_quota.then(|| "until responses count the quota".into()))
                .chain(slow_rest.map(|slow| {
                    format!(
                        "rests {} after a slow answer",
                        span(slow.rest.as_secs_f64())
                    )
                }))
                .chain(state(key.as_str()))
                .collect();
            [
                key.as_str().into(),
                pace.join(", "),
                kind.evidence_from_settings(key.split().1.unwrap_or_default()),
            ]
        },
    );
    let layout = saved
        .get(host.as_str())
        .and_then(|record| record.layout.as_ref());
    let mut rows: Vec<[String; 3]> = configured.collect();
    let mut add = |name: String, evidence: String| {
        let state = state(&name).collect::<Vec<_>>().join(", ");
        rows.push([name, state, evidence]);
    };
    let has_path_rule = paths.iter().any(|path| path.kind == BudgetKind::Path);
    if let Some(layout) = layout.map(|saved| &saved.budgets) {
        for LearnedBudget {
            lane,
            kind,
            evidence,
            ..
        } in layout.budgets_for(section)
        {
            if !has_path_rule || kind != BudgetKind::Part {
                add(host.of_lane(&lane), evidence);
            }
        }
        if let Some(group) = &layout.group {
            add(group.name(), group.evidence());
        }
        if let Some(server) = &layout.server {
            add(server.name(), server.evidence());
        }
    }
    if rows.is_empty() {
        String::new()
    } else {
        format!("{}\n", table(["ALSO DRAWS ON", "PACE", "EVIDENCE"], rows))
    }
}

/// What is left of each declared quota. Empty if there are none.
fn quotas(host: &BudgetSpec, settings: &Settings) -> String {
    let left = |spec: &QuotaSpec| -> Result<String, BoxError> {
        if settings.fleet.is_some() {
            return Ok("Redis keeps the count; see `politeproxy status`".into());
        }
        if !Ledger::path(&settings.state_dir).exists() {
            return Ok(spec.quota.count.to_string());
        }
        let now = ledger::now();
        let accounts = [account(&host.key, spec)];
        let Balance { left, rises_in } =
            Ledger::open(&settings.state_dir)?.balances(&accounts, now)?[0];
        Ok(match rises_in {
            Some(wait) => format!("{left}, and more in {}", span(wait as f64 / 1000.0)),
            None => left.to_string(),
        })
    };
    let row = |spec: &QuotaSpec| {
        let left = left(spec).unwrap_or_else(|error| format!("cannot be read: {error}"));
        [spec.name(&host.key), left]
    };
    if host.quotas.is_empty() {
        String::new()
    } else {
        format!(
            "{}\n",
            table(["QUOTA", "LEFT"], host.quotas.iter().map(row))
        )
    }
}

/// The path and query of what [`origin_of`] has read.
fn path_of(text: &str) -> String {
    let url = if text.contains("://") {
        Url::parse(text)
    } else {
        Url::parse(&format!("https://{text}"))
    };
    url.map_or("/".into(), |url| {
        url[Position::BeforePath..Position::AfterQuery].into()
    })
}

/// Reads a URL, or a bare host as an https one.
pub fn origin_of(text: &str) -> Result<Origin, BoxError> {
    let read = || match text.contains("://") {
        true => Url::parse(text)
            .ok()
            .and_then(|url| Origin::of_url(&url).ok()),
        false => Origin::parse(Scheme::Https, text.split('/').next()?).ok(),
    };
    Ok(read().ok_or(
        "expected a host or an http or https URL, such as example.com or https://example.com/page",
    )?)
}
