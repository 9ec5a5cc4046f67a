//! Tells a client that can wait by itself, such as the Scrapy add-on, that its request ran out of
//! time and not of hope.

use std::time::Duration;

use http::{HeaderMap, HeaderName};

use crate::error::{Failure, Reason};
use crate::fetch::RequestContext;

const HOST_WAIT: HeaderName = HeaderName::from_static("politeproxy-host-wait");
const MAX_ATTEMPTS: HeaderName = HeaderName::from_static("politeproxy-max-attempts");

#[derive(Clone, Copy)]
pub struct ComeBack {
    /// What any request for the host would wait. It is less than `Retry-After` if that is for one
    /// URL, path or key.
    host_wait: Duration,
    max_attempts: u32,
}

impl ComeBack {
    pub fn of(context: &RequestContext) -> Self {
        Self {
            host_wait: context.host.budgets.hosts_wait(),
            max_attempts: context.policy.max_attempts,
        }
    }

    /// For a refusal that comes before there is a host, such as that of a daemon which is shutting
    /// down.
    pub fn for_all_hosts(wait: Duration) -> Self {
        Self {
            host_wait: wait,
            max_attempts: u32::MAX,
        }
    }

    /// Whether a refusal says only that the site cannot be asked yet.
    pub fn follows(failure: &Failure) -> bool {
        failure.retry_after.is_some() || failure.reason == Reason::PoolDown
    }

    pub fn add_to(self, headers: &mut HeaderMap) {
        headers.insert(
            HOST_WAIT,
            (self.host_wait.as_secs_f64().ceil() as u64).into(),
        );
        headers.insert(MAX_ATTEMPTS, self.max_attempts.into());
    }
}
