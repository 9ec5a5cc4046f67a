//! Notes what a response says about its use or its price, and withholds a page whose site says no to the purpose.

use http::Response;

use crate::error::{Failure, Reason};
use crate::fetch::{Fetcher, RequestContext};
use crate::history::Subject;
use crate::signal::{self, Kind};
use crate::wishes::Statement;

/// `kind` is `None` for a stored response.
pub fn check<B>(
    fetcher: &Fetcher,
    context: &RequestContext,
    response: &Response<B>,
    kind: Option<Kind>,
) -> Result<(), Failure> {
    let (host, policy, path) = (&context.origin.host, &context.policy, &*context.trace.target.path);
    if kind == Some(Kind::Blocked) {
        fetcher.wishes.note_block(host, signal::crawl_price(response.status(), response.headers()));
    }
    let statements = Statement::in_headers(response.headers());
    if statements.is_empty() {
        return Ok(());
    }
    fetcher.wishes.note_headers(host, &statements);
    let is_page = response.status().is_success() && context.subject() == Subject::Page;
    match Statement::refusing(&statements.iter().collect::<Vec<_>>(), &policy.purpose, path).filter(|_| is_page) {
        Some((statement, purpose)) if policy.is_enforced() => {
            Err(statement.refusal(purpose, &format!("response of {}", context.origin)))
        }
        Some(_) if policy.observe => {
            fetcher.observer.note_disallowed(context);
            Ok(())
        }
        _ => Ok(()),
    }
}

/// The refusal for a host that has been stopped says so if the cause was a price.
pub fn name_price(fetcher: &Fetcher, context: &RequestContext, failure: &mut Failure) {
    let host = &context.origin.host;
    if failure.reason == Reason::Blocked
        && let Some(price) = fetcher.wishes.of(host).price
    {
        failure.message = format!(
            "{host} charges {price} for a page, and the proxy never pays, so it has stopped this host but for a rare check; agree terms with the site, and then run `politeproxy resume`."
        );
    }
}
