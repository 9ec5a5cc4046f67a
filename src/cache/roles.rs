//! The part that each request header plays in telling two requests apart.

use http::{HeaderMap, HeaderName};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It may be a credential, as may any header that is not known. Which these are is part of the
    /// disk's format.
    Identity,
    /// It says what kind of page is wanted. Sites forget `Vary`, so it always counts.
    Preference,
    /// The same, but it also depends on the order of a crawl.
    Referer,
    /// It cannot change the page, or the cache itself obeys it.
    None,
}

impl Role {
    /// The headers that have this role and are not ignored, in the order of their names.
    pub fn names_in<'a>(
        self,
        headers: &'a HeaderMap,
        ignored: &[HeaderName],
    ) -> Vec<&'a HeaderName> {
        let has_role =
            |name: &&HeaderName| Self::of(name.as_str()) == self && !ignored.contains(name);
        let mut names: Vec<_> = headers.keys().filter(has_role).collect();
        names.sort_by_key(|name| name.as_str());
        names
    }

    fn of(name: &str) -> Self {
        match name {
            "accept" | "accept-charset" | "accept-encoding" | "accept-language" => Self::Preference,
            "dnt" | "sec-gpc" | "sec-purpose" | "upgrade-insecure-requests" | "user-agent" => {
                Self::Preference
            }
            "referer" => Self::Referer,
            "cache-control" | "if-modified-since" | "if-none-match" | "if-range" | "pragma"
            | "range" => Self::None,
            "content-length" | "priority" | "via" => Self::None,
            _ if name.starts_with("sec-fetch-") || name.starts_with("sec-ch-") => Self::Preference,
            _ if is_for_tracing(name) => Self::None,
            _ => Self::Identity,
        }
    }
}

fn is_for_tracing(name: &str) -> bool {
    const NAMES: [&str; 10] = [
        "b3",
        "baggage",
        "newrelic",
        "request-context",
        "sentry-trace",
        "x-client-data",
        "x-cloud-trace-context",
        "x-dynatrace",
        "x-ot-span-context",
        "x-request-start",
    ];
    const BEGINNINGS: [&str; 7] = [
        "amz-sdk-",
        "grpc-trace-",
        "ot-tracer-",
        "sw8",
        "x-b3-",
        "x-datadog-",
        "x-instana-",
    ];
    const ENDINGS: [&str; 9] = [
        "correlation-id",
        "correlationid",
        "request-id",
        "requestid",
        "span-id",
        "trace-id",
        "traceid",
        "traceparent",
        "tracestate",
    ];
    NAMES.contains(&name)
        || BEGINNINGS
            .iter()
            .any(|beginning| name.starts_with(beginning))
        || ENDINGS.iter().any(|ending| name.ends_with(ending))
}
