//! For hosts with `observe`: finds the requests that robots.txt forbids, and holds none of them up.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, header, request};
use tokio::time::timeout;

use super::cache::{FetchStatus, Lookup};
use super::file::{RecentRules, RobotsFile};
use super::{Robots, agent_of, exempt, heed};
use crate::fetch::{Fetcher, RequestContext};
use crate::settings::Settings;

/// A request that came before its robots.txt is judged when that comes, if it does so in this time.
const DOWNLOAD_TIME: Duration = Duration::from_secs(60);
const MAX_UNJUDGED: usize = 1000;

impl Robots {
    pub fn observe(
        &self,
        fetcher: &Arc<Fetcher>,
        settings: &Arc<Settings>,
        context: &mut RequestContext,
        head: &request::Parts,
    ) {
        // Wider than `Subject::RobotsTxt`, since a query makes no difference here.
        if exempt(context, head) || head.uri.path() == "/robots.txt" {
            return;
        }
        // Neither the download nor the judging may count against `max_requests`.
        let context = &RequestContext {
            counted: None,
            ..context.clone()
        };
        let user_agent = head.headers.get(header::USER_AGENT);
        // The client may ignore a site's wait, but the proxy's own request does not.
        let lookup = match fetcher.observer.is_in_a_wait(&context.origin.host) {
            true => self.cache.known(context).map(Lookup::Found),
            false => Some(self.cache.look_up(fetcher, settings, context, user_agent)),
        };
        match lookup {
            Some(Lookup::Found(file)) => judge(fetcher, context, &file, &self.recent, user_agent),
            Some(Lookup::Pending(mut status, waiting)) if waiting < MAX_UNJUDGED => {
                let fetcher = fetcher.clone();
                let recent = self.recent.clone();
                let user_agent = user_agent.cloned();
                let context = context.clone();
                tokio::spawn(async move {
                    let outcome =
                        status.wait_for(|status| !matches!(status, FetchStatus::Waiting(None)));
                    if let Ok(Ok(status)) = timeout(DOWNLOAD_TIME, outcome).await
                        && let FetchStatus::Ready(file) = &*status
                    {
                        judge(&fetcher, &context, file, &recent, user_agent.as_ref());
                    }
                });
            }
            _ => {}
        }
    }
}

fn judge(
    fetcher: &Fetcher,
    context: &RequestContext,
    file: &Arc<RobotsFile>,
    recent: &RecentRules,
    user_agent: Option<&HeaderValue>,
) {
    let agent = agent_of(&context.policy, user_agent);
    let path = &context.trace.target.path;
    let Some(rules) = file.rules(recent) else {
        return;
    };
    let verdict = rules.judge(&agent, path);
    if let Some(delay) = verdict.delay.filter(|&delay| delay > 0.0) {
        fetcher
            .observer
            .note_crawl_delay(&context.origin.host, delay);
    }
    if heed(fetcher, context, &verdict).is_some() {
        fetcher.observer.note_disallowed(context);
    }
}
