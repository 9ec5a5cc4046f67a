//! Obeys robots.txt.

mod agent;
mod cache;
mod download;
mod file;
mod observe;
mod retries;
pub mod rules;
mod subresource;
mod texts;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Method, Response, header, request};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use cache::{FetchStatus, Lookup, RobotsCache, Setback};
use file::{RecentRules, RobotsFile};
use rules::{RobotsRule, RobotsVerdict};
use subresource::is_subresource;

use crate::cache::Cache;
use crate::error::{Failure, Reason};
use crate::fetch::{Fetcher, RequestContext};
use crate::history::{HeldBy, Subject};
use crate::identity::OWN_AGENT;
use crate::net::stream::Body;
use crate::politeness::{Constraint, RobotsRole};
use crate::settings::{Policy, RobotsMode, Settings, Subresources};
use crate::wishes::Statement;

/// A request that is not paused waits at least this long for the first download, however short its
/// `max_wait`.
const FIRST_FETCH_TIME: Duration = Duration::from_secs(2);
/// After waiting for robots.txt, a request has at least this long to get its own permit.
const TIME_AFTER_FETCH: Duration = Duration::from_millis(300);
/// A refusal quotes this much of a rule.
const QUOTED_BYTES: usize = 200;

pub struct Robots {
    cache: RobotsCache,
    recent: Arc<RecentRules>,
}

impl Robots {
    /// `pages` keeps each robots.txt across restarts.
    pub fn new(pages: Cache) -> Self {
        Self {
            cache: RobotsCache::new(pages),
            recent: Arc::default(),
        }
    }

    /// Applies Crawl-delay to the request, or refuses it. A request for robots.txt itself gets the
    /// cached response.
    pub async fn admit(
        &self,
        fetcher: &Arc<Fetcher>,
        settings: &Arc<Settings>,
        context: &mut RequestContext,
        head: &request::Parts,
    ) -> Result<Option<Response<Body>>, Failure> {
        if exempt(context, head) {
            return Ok(None);
        }
        let policy = context.policy.clone();
        let user_agent = head.headers.get(header::USER_AGENT);
        let file = match self.cache.look_up(fetcher, settings, context, user_agent) {
            Lookup::Found(file) => file,
            Lookup::Pending(_, waiting) if waiting >= policy.max_queue as usize => {
                let message = format!(
                    "Too many requests wait for the robots.txt of {}; send fewer at once, or raise `max_queue`.",
                    context.origin
                );
                return Err(
                    Failure::new(Reason::QueueFull, message).retry_after(Duration::from_secs(1))
                );
            }
            Lookup::Pending(status, _) => match Box::pin(wait(fetcher, context, status)).await? {
                Some(file) => file,
                None => return Ok(None),
            },
        };
        if context.subject() == Subject::RobotsTxt
            && matches!(head.method, Method::GET | Method::HEAD)
        {
            return Ok(file.response());
        }
        let is_undelayed = policy.subresources == Subresources::Undelayed && is_subresource(head);
        let keeps_delay = policy.robots != RobotsMode::PurposeOnly && !is_undelayed;
        if keeps_delay {
            context.role = RobotsRole::Page(0.0);
        }
        let Some(rules) = file.rules(&self.recent) else {
            return Ok(None);
        };
        let verdict = rules.judge(&agent_of(&policy, user_agent), &context.trace.target.path);
        if let Some(refusal) = heed(fetcher, context, &verdict) {
            return Err(refusal);
        }
        if is_undelayed && verdict.delay.is_some() {
            pass_the_pages(context);
        }
        if keeps_delay {
            context.role = RobotsRole::Page(
                verdict
                    .delay
                    .unwrap_or(0.0)
                    .min(policy.max_pause.as_secs_f64()),
            );
        }
        Ok(None)
    }
}

/// Whether robots.txt has no say in this request.
fn exempt(context: &mut RequestContext, head: &request::Parts) -> bool {
    if context.policy.robots == RobotsMode::Ignore {
        return true;
    }
    let is_exempt = context.policy.subresources == Subresources::Exempt && is_subresource(head);
    if is_exempt {
        pass_the_pages(context);
    }
    is_exempt
}

/// Or a subresource would wait behind a page that Crawl-delay is holding.
fn pass_the_pages(context: &mut RequestContext) {
    context.position = context.position.as_urgent();
}

/// Notes the site's statements, and gives the refusal that the verdict calls for, if any.
fn heed(
    fetcher: &Fetcher,
    context: &RequestContext,
    verdict: &RobotsVerdict<'_>,
) -> Option<Failure> {
    fetcher
        .wishes
        .note_robots_txt(&context.origin.host, &verdict.statements);
    if let Some(url) = verdict.sitemap {
        let stats = &context.host.stats;
        for totals in stats.shares.iter().chain([&**stats]) {
            fetcher.footprints.note_sitemap(totals.survey, url);
        }
    }
    let forbidden_by = match context.policy.robots {
        RobotsMode::Obey => verdict.forbidden_by,
        RobotsMode::PurposeOnly => None,
        RobotsMode::DelayOnly | RobotsMode::Ignore => return None,
    };
    forbidden_by
        .map(|rule| forbidden(context, rule))
        .or_else(|| {
            let path = &context.trace.target.path;
            let (statement, purpose) =
                Statement::refusing(&verdict.statements, &context.policy.purpose, path)?;
            Some(statement.refusal(purpose, &format!("robots.txt of {}", context.origin)))
        })
}

fn agent_of<'a>(policy: &'a Policy, user_agent: Option<&'a HeaderValue>) -> Cow<'a, str> {
    match policy.robots_agent.as_str() {
        "" if !policy.contact.is_empty() && user_agent.is_none_or(HeaderValue::is_empty) => {
            OWN_AGENT.into()
        }
        "" => String::from_utf8_lossy(user_agent.map_or(&[], |value| value.as_bytes())),
        named => named.into(),
    }
}

/// The fetch has no credential, so what holds it back says nothing about a request that has one.
/// Where a rule has such a request obey the file, it still waits for the few tries after a throttle.
fn goes_without(context: &RequestContext, setback: Option<&Setback>) -> bool {
    let budgets = &context.host.budgets;
    if budgets.request.asked.credential.is_none() {
        return false;
    }
    let is_throttled = setback.is_some_and(|setback| setback.is_throttle);
    let only_fetch_is_paused =
        budgets.for_robots_txt().next_turn().stop.is_some() && budgets.next_turn().stop.is_none();
    only_fetch_is_paused || is_throttled && context.policy.robots == RobotsMode::PurposeOnly
}

/// `None` if the request goes on without the file.
async fn wait(
    fetcher: &Fetcher,
    context: &mut RequestContext,
    mut status: watch::Receiver<FetchStatus>,
) -> Result<Option<Arc<RobotsFile>>, Failure> {
    let budgets = context.host.budgets.for_robots_txt();
    let is_paused = || {
        budgets
            .next_turn()
            .stop
            .is_some_and(|stop| matches!(stop.by, Constraint::Paused(_)))
    };
    let began = Instant::now();
    let turn = budgets.next_turn().wait;
    let deadline = context.deadline;
    let fail_fast = context.policy.fail_fast;
    let first_deadline = if !is_paused() {
        deadline.max(began + FIRST_FETCH_TIME)
    } else {
        deadline
    };
    let outcome = async {
        loop {
            let retry = match status.borrow_and_update().clone() {
                FetchStatus::Ready(file) => return Ok(Some(file)),
                FetchStatus::Failed(failure) => return Err(failure),
                FetchStatus::Waiting(retry) => retry,
            };
            if goes_without(context, retry.as_ref()) {
                return Ok(None);
            }
            let next_try = retry.as_ref().map_or(began + turn, |setback| {
                let next_turn = Instant::now() + budgets.next_turn().wait;
                setback.holds_until.max(next_turn)
            });
            let limit = if retry.is_some() {
                deadline
            } else {
                first_deadline
            };
            if fail_fast && next_try > limit
                || !matches!(timeout_at(limit, status.changed()).await, Ok(Ok(())))
            {
                return Err(match retry {
                    Some(Setback { problem, .. }) => {
                        unreachable(context, &problem).retry_after(next_try - Instant::now())
                    }
                    None if began + turn > limit || is_paused() => budgets
                        .forecast(Some(context.position.as_newest()))
                        .refusal(),
                    None => unreachable(context, "has not come yet").retry_after(FIRST_FETCH_TIME),
                });
            }
        }
    };
    let outcome = context
        .wait_outside_queue(fetcher, HeldBy::RobotsTxt, outcome)
        .await;
    context.waited += began.elapsed();
    context.deadline = deadline.max(Instant::now() + TIME_AFTER_FETCH);
    outcome?
}

fn forbidden(context: &RequestContext, rule: &RobotsRule) -> Failure {
    let pattern = rule.pattern.as_bytes();
    let pattern = String::from_utf8_lossy(&pattern[..pattern.len().min(QUOTED_BYTES)]);
    let message = format!(
        "The robots.txt of {} forbids this URL (line {}, \"Disallow: {pattern}\"); if you have the site's leave, set robots = \"delay-only\" or \"ignore\" for this host.",
        context.origin, rule.line
    );
    Failure::new(Reason::Robots, message)
}

fn unreachable(context: &RequestContext, problem: &str) -> Failure {
    let message = format!(
        "The robots.txt of {} {problem}, so its rules are unknown; try again later, or set robots = \"ignore\" for this host.",
        context.origin
    );
    Failure::new(Reason::RobotsUnreachable, message)
}
