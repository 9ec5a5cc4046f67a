//! Notes what a response says about its use or its price, and finds a page whose site says no to
//! the purpose.

use http::Response;

use crate::error::{Failure, Reason};
use crate::fetch::{Fetcher, RequestContext};
use crate::history::Subject;
use crate::politeness::Class;
use crate::signal;
use crate::wishes::Statement;

/// Gives the refusal that the site's wishes call for, if any. `class` is `None` for a stored
/// response.
pub fn note<B>(
    fetcher: &Fetcher,
    context: &RequestContext,
    response: &Response<B>,
    class: Option<Class>,
) -> Option<Failure> {
    let host = &context.origin.host;
    if class == Some(Class::Block) {
        fetcher.wishes.note_block(
            host,
            signal::crawl_price(response.status(), response.headers()),
        );
    }
    let statements = Statement::in_headers(response.headers());
    if statements.is_empty() {
        return None;
    }
    fetcher.wishes.note_headers(host, &statements);
    if !response.status().is_success() || context.subject() != Subject::Page {
        return None;
    }
    let statements: Vec<_> = statements.iter().collect();
    let (statement, purpose) = Statement::refusing(
        &statements,
        &context.policy.purpose,
        &context.trace.target.path,
    )?;
    Some(statement.refusal(purpose, &format!("response of {}", context.origin)))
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
