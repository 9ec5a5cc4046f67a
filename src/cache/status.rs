//! What the cache gives back, and what it says of its part in that.

use http::{HeaderValue, Response, header};

use crate::error::{Failure, Reason};
use crate::fetch::{FetchStats, RequestContext};
use crate::net::stream::Body;
use crate::scheduler::{CacheResult, HostEvent};

pub type CacheOutcome = (Result<Response<Body>, Failure>, FetchStats);

/// Counts what the cache did, and says it in `Cache-Status` (RFC 9211).
pub fn tell(
    context: &RequestContext,
    response: &mut Response<Body>,
    result: CacheResult,
    detail: &str,
) {
    context.host.stats.count(HostEvent::Cache(result));
    context.trace.steps().cache = Some(result.as_str());
    let status = HeaderValue::try_from(format!("politeproxy; {detail}"))
        .expect("it is plain text of our own");
    response.headers_mut().append(header::CACHE_STATUS, status);
}

/// The refusal of a request that `offline` keeps from its site.
pub fn not_stored() -> Failure {
    let message = "The proxy is offline, and has no stored answer; fetch it once with --cache and the same cookies and headers. Only GETs that succeed and have a length or chunks are stored.";
    Failure::new(Reason::Offline, message)
}
