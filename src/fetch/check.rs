//! The circuit breaker's check: one plain GET for a page that the site has served before. It goes
//! on the permit of the request that was next in line, and as that request's client.

use std::sync::Arc;

use http::{HeaderName, Request, Uri, header, request};
use tokio::time::Instant;

use super::body::upload::Upload;
use super::good_pages::GoodPage;
use super::request::HttpFetch;
use super::send::UNATTENDED_TIMEOUT;
use super::{FetchStats, RequestContext};
use crate::history::Ending;
use crate::net::credential::{Credential, names_a_credential};
use crate::politeness::{Asked, Class};
use crate::scheduler::Permit;
use crate::settings::Policy;

impl HttpFetch<'_> {
    /// Gives `permit` back if no good page is known, and so this request must be the check itself.
    pub(super) async fn check(&mut self, mut permit: Permit) -> Option<Permit> {
        let fetcher = self.attempts.fetcher;
        let waiting = self.attempts.context;
        let site = fetcher.good_pages.of(waiting);
        self.attempts.failover.cancel_reservation();
        let Some((page, mut head)) = site
            .page
            .filter(|page| page.may_be_asked_by(waiting))
            .and_then(|page| Some((page.url, plain_get(&page, self.head)?)))
        else {
            self.attempts.failover.pin(site.refused_exit);
            return Some(permit);
        };
        let began = Instant::now();
        let mut context = RequestContext {
            policy: Arc::new(Policy {
                max_attempts: 1,
                response_timeout: waiting.policy.response_timeout.min(UNATTENDED_TIMEOUT),
                ..(*waiting.policy).clone()
            }),
            hold: None,
            ..waiting.clone()
        };
        // No page with a quota of its own is kept for a check.
        context.host.budgets.drop_path_quotas();
        context.host.budgets.request.asked = Asked {
            path: head.uri.path_and_query().cloned(),
            credential: Credential::of_request(&head.uri, &head.headers),
        };
        let open = context.begin_own_trace(fetcher, &head.uri);
        // The client may leave meanwhile, which drops this future.
        let open = scopeguard::guard(open, |open| fetcher.history.finish(&open, Ending::GAVE_UP));
        permit.trace = Some(context.trace.clone());
        let mut fetch = HttpFetch::new(
            fetcher,
            &context,
            &mut head,
            Upload::Empty,
            self.address,
            Some(page),
        );
        fetch.attempts.failover.pin(site.refused_exit);
        let result = fetch.run_once(permit).await;
        let stats @ FetchStats { class, .. } = fetch.attempts.stats();
        if stats.attempts > 0 && class != Some(Class::Page) {
            fetcher.good_pages.forget(waiting, page);
        }
        let open = scopeguard::ScopeGuard::into_inner(open);
        context.finish_own_trace(fetcher, &open, result.as_ref(), stats);
        self.attempts.stats.waited += began.elapsed();
        None
    }
}

/// No login is kept for this. A page that was served to one gets that of the waiting request.
fn plain_get(page: &GoodPage, waiting: &request::Parts) -> Option<request::Parts> {
    let is_wanted = |name: &HeaderName| {
        let is_login = name == header::COOKIE || names_a_credential(name.as_str());
        !is_about_one_request(name) && (!is_login || page.drawbacks.was_logged_in)
    };
    let mut head = Request::new(()).into_parts().0;
    head.uri = Uri::try_from(&*page.path).ok()?;
    for (name, value) in waiting.headers.iter().filter(|(name, _)| is_wanted(name)) {
        head.headers.append(name, value.clone());
    }
    Some(head)
}

/// Other fields say who asks, and a site may refuse a request that lacks them.
fn is_about_one_request(name: &HeaderName) -> bool {
    const BEGINNINGS: [&str; 11] = [
        "connection",
        "content-",
        "expect",
        "idempotency-",
        "if-",
        "range",
        "sec-websocket-",
        "signature",
        "transfer-encoding",
        "upgrade",
        "x-http-method",
    ];
    BEGINNINGS
        .iter()
        .any(|start| name.as_str().starts_with(start))
}
