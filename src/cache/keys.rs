//! Cache keys. They are keyed hashes, so that no credential is stored and a client cannot craft a collision. They are
//! part of the disk's format, so they hash plain bytes and not what `Hash` makes of a type.

use std::hash::Hasher;
use std::os::unix::ffi::OsStrExt;

use http::{HeaderMap, HeaderName, header};
use siphasher::sip128::{Hasher128, SipHasher24};

use super::directives;
use crate::fetch::RequestContext;
use crate::state::secret::HashSecret;

pub type CacheKey = u128;

/// The identity under which robots.txt is kept, for every client.
pub const ROBOTS_IDENTITY: CacheKey = 0;

#[derive(Clone, Copy, Default)]
pub struct Keys {
    pub url: CacheKey,
    /// Stands for all the URLs of an origin.
    pub site: CacheKey,
    /// Identifies the client as the site could.
    pub identity: CacheKey,
    /// Encrypts a head on disk. It is never stored, so it takes the same request to read the cookies there.
    pub seal: CacheKey,
}

#[derive(Clone, Copy)]
struct KeyHasher(SipHasher24);

impl KeyHasher {
    fn new(secret: &[u8; 16]) -> Self {
        Self(SipHasher24::new_with_key(secret))
    }

    fn with(mut self, part: impl AsRef<[u8]>) -> Self {
        self.0.write(&(part.as_ref().len() as u64).to_le_bytes());
        self.0.write(part.as_ref());
        self
    }

    fn with_all(self, parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        parts.into_iter().fold(self, |hasher, part| hasher.with("+").with(part)).with("end")
    }

    fn finish(self, purpose: &str) -> CacheKey {
        self.with(purpose).0.finish128().as_u128()
    }
}

impl Keys {
    /// Any header that is not known to be harmless may be a credential.
    pub fn of_request(secret: HashSecret, context: &RequestContext, url: &str, headers: &HeaderMap) -> Self {
        let (ignored, tls) = (&context.policy.cache_ignore_headers, context.policy.tls());
        let mut telling: Vec<_> =
            headers.iter().filter(|(name, _)| !is_harmless(name.as_str()) && !ignored.contains(name)).collect();
        telling.sort_by_key(|(name, _)| name.as_str());
        let caller = KeyHasher::new(secret.as_bytes())
            .with_all(telling.into_iter().flat_map(|(name, value)| [name.as_ref(), value.as_bytes()]))
            // A page that was stored while its cookie was ignored must not pass for one that had none.
            .with_all(ignored)
            .with_all(context.server_name.as_ref().map(|name| name.as_str()))
            .with([u8::from(tls.accepts_any)])
            .with_all(tls.client.as_ref().map(|files| files.cert.as_os_str().as_bytes()))
            .with_all(context.pool.as_ref().map(|pool| &pool.name))
            .with_all(context.session.as_deref());
        Self {
            url: self::url(secret, url),
            site: self::url(secret, &context.origin.url("")),
            identity: caller.finish("identity"),
            seal: caller.with(url).finish("seal"),
        }
    }

    pub fn of_robots_txt(secret: HashSecret, context: &RequestContext) -> Self {
        let site = KeyHasher::new(secret.as_bytes())
            .with(context.origin.url("/"))
            .with_all(context.server_name.as_ref().map(|name| name.as_str()))
            .with([u8::from(context.policy.verify)]);
        Self { url: site.finish("robots"), site: 0, identity: ROBOTS_IDENTITY, seal: site.finish("seal") }
    }

    pub fn variant(&self, headers: &HeaderMap, varies_by: &[HeaderName]) -> CacheKey {
        let add = |hasher: KeyHasher, name: &HeaderName| match name.as_str().starts_with("accept") {
            // In these lists, spaces and letter case mean nothing.
            true => hasher
                .with([u8::from(headers.contains_key(name))])
                .with_all(directives::items(headers, name).iter().map(|item| item.replace([' ', '\t'], ""))),
            false => hasher.with_all(headers.get_all(name)),
        };
        varies_by.iter().fold(KeyHasher::new(&self.seal.to_le_bytes()), add).finish("variant")
    }

    /// The single-flight key: the URL, the identity, and the header fields that sites usually vary by.
    pub fn shared_fetch(&self, headers: &HeaderMap) -> CacheKey {
        self.variant(headers, &[header::ACCEPT, header::ACCEPT_ENCODING, header::ACCEPT_LANGUAGE])
    }
}

pub fn url(secret: HashSecret, url: &str) -> CacheKey {
    KeyHasher::new(secret.as_bytes()).with(url).finish("url")
}

fn is_harmless(name: &str) -> bool {
    let is_usual = matches!(
        name,
        "accept"
            | "accept-charset"
            | "accept-encoding"
            | "accept-language"
            | "cache-control"
            | "content-length"
            | "dnt"
            | "if-modified-since"
            | "if-none-match"
            | "if-range"
            | "pragma"
            | "priority"
            | "range"
            | "referer"
            | "sec-gpc"
            | "sec-purpose"
            | "upgrade-insecure-requests"
            | "user-agent"
            | "via"
    );
    is_usual || name.starts_with("sec-fetch-") || name.starts_with("sec-ch-") || is_for_tracing(name)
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
    const BEGINNINGS: [&str; 7] = ["amz-sdk-", "grpc-trace-", "ot-tracer-", "sw8", "x-b3-", "x-datadog-", "x-instana-"];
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
        || BEGINNINGS.iter().any(|beginning| name.starts_with(beginning))
        || ENDINGS.iter().any(|ending| name.ends_with(ending))
}
