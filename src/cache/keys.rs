//! Cache keys. They are keyed hashes, so that no credential is stored and a client cannot craft a collision.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

use http::{HeaderMap, HeaderName, HeaderValue, header};

use crate::fetch::RequestContext;

pub type CacheKey = u128;

static SECRETS: LazyLock<[RandomState; 2]> = LazyLock::new(Default::default);

fn key(value: impl Hash) -> CacheKey {
    CacheKey::from(SECRETS[0].hash_one(&value)) << 64 | CacheKey::from(SECRETS[1].hash_one(&value))
}

pub fn url(context: &RequestContext, path_and_query: &str) -> CacheKey {
    key((&context.origin, path_and_query))
}

/// Identifies the client as the site could. Any header that is not known to be harmless may be a credential.
pub fn identity(context: &RequestContext, headers: &HeaderMap) -> CacheKey {
    let mut telling: Vec<(&str, &HeaderValue)> =
        headers.iter().map(|(name, value)| (name.as_str(), value)).filter(|(name, _)| !is_harmless(name)).collect();
    telling.sort_by_key(|&(name, _)| name);
    key((
        telling,
        &context.server_name,
        context.policy.tls(),
        context.pool.as_ref().map(|pool| &pool.name),
        &context.session,
        context.policy.cache,
    ))
}

pub fn variant(headers: &HeaderMap, varies_by: &[HeaderName]) -> CacheKey {
    key(varies_by.iter().map(|name| headers.get_all(name).iter().collect()).collect::<Vec<Vec<_>>>())
}

/// The single-flight key: the URL, the identity, and the header fields that sites usually vary by.
pub fn shared_fetch(url: CacheKey, identity: CacheKey, headers: &HeaderMap) -> CacheKey {
    key((
        url,
        identity,
        [header::ACCEPT, header::ACCEPT_ENCODING, header::ACCEPT_LANGUAGE].map(|name| headers.get(name)),
    ))
}

fn is_harmless(name: &str) -> bool {
    const HARMLESS: [&str; 17] = [
        "accept",
        "accept-charset",
        "accept-encoding",
        "accept-language",
        "cache-control",
        "content-length",
        "dnt",
        "if-modified-since",
        "if-none-match",
        "pragma",
        "priority",
        "referer",
        "sec-gpc",
        "sec-purpose",
        "upgrade-insecure-requests",
        "user-agent",
        "via",
    ];
    HARMLESS.contains(&name) || name.starts_with("sec-fetch-") || name.starts_with("sec-ch-")
}
