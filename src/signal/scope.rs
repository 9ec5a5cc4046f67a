//! Which of a site's quotas a response speaks of.

use http::{HeaderMap, StatusCode};

use super::fields::values;
use super::ietf;
use super::published::{NameSource, QuotaName};
use super::quota::{family, is_from_a_cache};
use super::reading::{Kind, Signal};
use super::times::number;

/// What a response's head says about the reach of its limits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scope {
    /// `None` if the response publishes no limit, and names none.
    pub quota: Option<QuotaName>,
    /// Whether the site says that a refusal concerns only that quota, or that it concerns
    /// everything.
    pub reach: Option<Reach>,
    /// Whether it is a success that no cache has kept. Other responses often leave a quota's fields
    /// out.
    pub is_fresh_page: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    Quota,
    Global,
}

impl Scope {
    /// `signal` is what was read from the same head.
    pub fn read(status: StatusCode, headers: &HeaderMap, signal: &Signal) -> Self {
        let has_quota = signal.quota.or(signal.units).is_some() || !signal.rate_limits.is_empty();
        let reach = if signal.kind == Kind::Served {
            None
        } else {
            reach(headers)
        };
        let quota = (has_quota || reach == Some(Reach::Quota)).then(|| name(headers));
        Self {
            quota,
            reach,
            is_fresh_page: status.is_success() && !is_from_a_cache(headers),
        }
    }
}

fn reach(headers: &HeaderMap) -> Option<Reach> {
    let says = |suffix, word: &str| {
        field(headers, suffix).is_some_and(|value| value.eq_ignore_ascii_case(word))
    };
    if says("-global", "true") || says("-scope", "global") {
        return Some(Reach::Global);
    }
    (field(headers, "-bucket").is_some() && (says("-scope", "user") || says("-scope", "shared")))
        .then_some(Reach::Quota)
}

fn name(headers: &HeaderMap) -> QuotaName {
    let single = |name: String, source| QuotaName {
        names: vec![name],
        source,
        partition: None,
        has_siblings: false,
    };
    let named = |suffix, source| field(headers, suffix).map(|name| single(name.into(), source));
    let size = || number(field(headers, "-limit")?.split([',', ';']).next()?.trim());
    (named("-resource", NameSource::Resource).or_else(|| named("-bucket", NameSource::Bucket)))
        .or_else(|| ietf::name(headers))
        .or_else(|| size().map(|size| single(format!("limit-{size}"), NameSource::Size)))
        .unwrap_or_else(|| single("default".into(), NameSource::None))
}

/// The value of `X-RateLimit` with this suffix, in any of its spellings.
fn field<'a>(headers: &'a HeaderMap, suffix: &str) -> Option<&'a str> {
    let name = headers
        .keys()
        .find(|name| family(name.as_str()).is_some_and(|(_, rest)| rest == suffix))?;
    values(headers, name.as_str()).find(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    fn read(status: u16, head: &str) -> Scope {
        let fields = head.lines().filter_map(|line| line.split_once(": "));
        let headers: HeaderMap = fields
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect();
        let status = StatusCode::from_u16(status).unwrap();
        Scope::read(
            status,
            &headers,
            &Signal::read(status, &headers, SystemTime::now()),
        )
    }

    #[test]
    fn each_way_to_name_a_quota_is_read() {
        for (head, names, source) in [
            (
                "x-ratelimit-remaining: 5\nx-ratelimit-limit: 30\nx-ratelimit-resource: search",
                "search",
                NameSource::Resource,
            ),
            (
                "x-ratelimit-remaining: 5\nx-ratelimit-bucket: abcd1234",
                "abcd1234",
                NameSource::Bucket,
            ),
            (
                "ratelimit: \"search\";r=5;t=9, daily;a=70;w=900",
                "search daily",
                NameSource::Policy,
            ),
            (
                "ratelimit-policy: \"slow\";q=5;w=9",
                "slow",
                NameSource::Policy,
            ),
            (
                "x-rate-limit-remaining: 5\nx-rate-limit-limit: 15",
                "limit-15",
                NameSource::Size,
            ),
            ("x-ratelimit-remaining: 5", "default", NameSource::None),
        ] {
            let quota = read(200, head).quota.unwrap();
            assert_eq!(
                (quota.names.join(" ").as_str(), quota.source),
                (names, source)
            );
        }
        assert_eq!(
            read(200, "ratelimit: \"api\";r=5;t=9;pk=:YWJj:")
                .quota
                .unwrap()
                .partition
                .unwrap(),
            b"abc"
        );
        assert_eq!(read(200, "x-ratelimit-resource: core").quota, None);
    }

    #[test]
    fn a_refusal_can_say_how_far_it_reaches() {
        let reach = |field| {
            read(
                429,
                &format!("retry-after: 5\nx-ratelimit-bucket: a\n{field}"),
            )
            .reach
        };
        assert_eq!(reach("x-ratelimit-scope: shared"), Some(Reach::Quota));
        assert_eq!(reach("x-ratelimit-scope: global"), Some(Reach::Global));
        assert_eq!(
            reach("x-ratelimit-scope: user\nx-ratelimit-global: true"),
            Some(Reach::Global)
        );
        assert_eq!(reach(""), None);
    }
}
