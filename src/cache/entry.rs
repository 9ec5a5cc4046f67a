//! A stored response, and the rules of RFC 9111 for a shared cache. Pure: the clocks are arguments.
//! The http-cache-semantics crate would keep each request's headers, credentials included.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header, response};
use tokio::time::Instant;

use super::directives::{self, Directives};
use super::keys::{self, CacheKey};
use crate::net::stream::{self, Body};
use crate::settings::CacheMode;

/// The memory that a header field takes beyond its text, and that an entry takes beyond its fields.
const BYTES_PER_FIELD: usize = 192;
const BYTES_PER_ENTRY: usize = 512;
/// Each 304 can add fields. Beyond this much memory, it updates only those that caching and sessions need.
const MAX_RENEWED_HEAD_BYTES: usize = 32 << 10;

#[derive(Clone)]
pub struct CacheEntry {
    pub identity: CacheKey,
    varies_by: Vec<HeaderName>,
    variant: CacheKey,
    head: response::Parts,
    body: Bytes,
    received_at: Instant,
    age_when_received: Duration,
    lifetime: Duration,
    may_go_stale: bool,
}

/// The parts of a request that the cache needs in order to store its response.
pub struct CacheRequest {
    pub headers: HeaderMap,
    pub identity: CacheKey,
    pub mode: CacheMode,
}

impl CacheEntry {
    /// Makes an entry with no body yet. `None` if the response may not be stored, or could never be reused.
    pub fn new(
        asked: &CacheRequest,
        head: &response::Parts,
        latency: Duration,
        now: (Instant, SystemTime),
    ) -> Option<Self> {
        let (headers, told) = (&head.headers, Directives::read(&head.headers));
        let mut vary = directives::items(headers, &header::VARY);
        let (lifetime, age_when_received) = match asked.mode {
            CacheMode::Keep(span) if is_worth_keeping(head) => {
                // A site that expects no caching may not send an accurate `Vary`, so the usual fields are assumed.
                vary.retain(|name| name != "*");
                vary.extend(["accept".into(), "accept-language".into()]);
                (span, Duration::ZERO)
            }
            _ => {
                let made_at = date(headers, header::DATE).unwrap_or(now.1);
                let until_expiry = || {
                    date(headers, header::EXPIRES)
                        .and_then(|expiry| expiry.duration_since(made_at).ok())
                        .unwrap_or_default()
                };
                let stated = told
                    .s_maxage
                    .or(told.max_age)
                    .map(Duration::from_secs)
                    .or(headers.contains_key(header::EXPIRES).then(until_expiry));
                if !may_be_stored(asked, head, &told, stated.is_some()) || vary.iter().any(|name| name == "*") {
                    return None;
                }
                let told_age = directives::items(headers, &header::AGE)
                    .first()
                    .and_then(|age| directives::seconds(age))
                    .unwrap_or(0);
                // `Date` is in whole seconds, so a fraction of a second does not count as age.
                let apparent_age = Duration::from_secs(now.1.duration_since(made_at).unwrap_or_default().as_secs());
                (
                    stated.filter(|_| !told.no_cache).unwrap_or_default(),
                    apparent_age.max(Duration::from_secs(told_age) + latency),
                )
            }
        };
        // Sites forget `Vary: Accept-Encoding`, and a client cannot read a coding that it did not ask for.
        vary.extend(headers.contains_key(header::CONTENT_ENCODING).then(|| "accept-encoding".into()));
        let varies_by: Vec<HeaderName> = vary.iter().map(|name| name.parse().ok()).collect::<Option<_>>()?;
        let is_useful = lifetime > age_when_received
            || headers.contains_key(header::ETAG)
            || headers.contains_key(header::LAST_MODIFIED);
        is_useful.then(|| Self {
            identity: asked.identity,
            variant: keys::variant(&asked.headers, &varies_by),
            varies_by,
            head: shareable(head),
            body: Bytes::new(),
            received_at: now.0,
            age_when_received,
            lifetime,
            may_go_stale: !(told.must_revalidate || told.no_cache || told.s_maxage.is_some()),
        })
    }

    pub fn with_body(mut self, body: Bytes) -> Self {
        if self.head.status != StatusCode::NO_CONTENT {
            self.head.headers.insert(header::CONTENT_LENGTH, body.len().into());
        }
        Self { body, ..self }
    }

    pub fn suits(&self, identity: CacheKey, request: &HeaderMap) -> bool {
        self.identity == identity && self.variant == keys::variant(request, &self.varies_by)
    }

    /// How long it stays fresh. `None` once it is stale.
    pub fn time_left(&self, now: Instant) -> Option<Duration> {
        self.lifetime.checked_sub(self.age(now)).filter(|left| !left.is_zero())
    }

    /// Whether the entry may answer a request with these directives without revalidation.
    pub fn satisfies(&self, directives: &Directives, now: Instant) -> bool {
        let (age, seconds) = (self.age(now), |directive: Option<u64>| Duration::from_secs(directive.unwrap_or(0)));
        let lifetime = self.lifetime + seconds(directives.max_stale.filter(|_| self.may_go_stale));
        !directives.no_cache
            && directives.max_age.is_none_or(|most| age < Duration::from_secs(most))
            && age + seconds(directives.min_fresh) < lifetime
    }

    /// The conditional header fields that revalidate this entry.
    pub fn conditions(&self) -> Vec<(HeaderName, HeaderValue)> {
        let pairs = [(header::IF_NONE_MATCH, header::ETAG), (header::IF_MODIFIED_SINCE, header::LAST_MODIFIED)];
        pairs
            .into_iter()
            .filter_map(|(condition, validator)| Some((condition, self.head.headers.get(validator)?.clone())))
            .collect()
    }

    /// Whether a 304 with these fields is about this response, and not another version (RFC 9111, 4.3.4). Tags are
    /// compared weakly, because nginx weakens one only where it compresses.
    pub fn is_confirmed_by(&self, fresh: &HeaderMap) -> bool {
        let [own_tag, tag] = [&self.head.headers, fresh].map(|fields| fields.get(header::ETAG));
        match (own_tag, tag) {
            (Some(own), Some(tag)) => opaque_tag(own.as_bytes()) == opaque_tag(tag.as_bytes()),
            _ => {
                let [own, told] = [&self.head.headers, fresh].map(|fields| date(fields, header::LAST_MODIFIED));
                own.zip(told).is_none_or(|(own, told)| told <= own)
            }
        }
    }

    /// This response, updated with the header fields of a 304.
    pub fn renewed(&self, fresh: &HeaderMap) -> (response::Parts, Bytes) {
        let mut head = self.head.clone();
        [header::AGE, header::DATE]
            .into_iter()
            .filter(|name| !fresh.contains_key(name))
            .for_each(|name| _ = head.headers.remove(name));
        let kept = head.headers.iter().filter(|(name, _)| !fresh.contains_key(*name));
        let has_room = kept.chain(fresh).map(field_bytes).sum::<usize>() <= MAX_RENEWED_HEAD_BYTES;
        let is_taken = |name: &HeaderName| match name.as_str() {
            "content-length" | "content-encoding" | "transfer-encoding" => false,
            "age" | "cache-control" | "date" | "etag" | "expires" | "last-modified" | "set-cookie" | "vary" => true,
            _ => has_room,
        };
        let updates = fresh.iter().filter(|(name, _)| is_taken(name));
        head.headers.extend(updates.map(|(name, value)| (name.clone(), value.clone())).collect::<HeaderMap>());
        (head, self.body.clone())
    }

    pub fn response(&self, request: &HeaderMap, now: Instant) -> Response<Body> {
        let mut head = self.head.clone();
        head.headers.insert(header::AGE, self.age(now).as_secs().into());
        respond(head, self.body.clone(), request)
    }

    pub fn bytes(&self) -> usize {
        BYTES_PER_ENTRY + self.head.headers.iter().map(field_bytes).sum::<usize>() + self.body.len()
    }

    fn age(&self, now: Instant) -> Duration {
        self.age_when_received + (now - self.received_at)
    }
}

/// Builds the response, or a 304 if the client's conditional fields show that it has this version already.
pub fn respond(mut head: response::Parts, body: Bytes, request: &HeaderMap) -> Response<Body> {
    let has_it = if request.contains_key(header::IF_NONE_MATCH) {
        let own = head.headers.get(header::ETAG).map(|tag| opaque_tag(tag.as_bytes()));
        let mut tags = request
            .get_all(header::IF_NONE_MATCH)
            .iter()
            .flat_map(|line| line.as_bytes().split(|&byte| byte == b','))
            .map(opaque_tag);
        tags.any(|tag| tag == b"*" || Some(tag) == own)
    } else {
        date(&head.headers, header::LAST_MODIFIED)
            .zip(date(request, header::IF_MODIFIED_SINCE))
            .is_some_and(|(changed, seen)| changed <= seen)
    };
    if !has_it || head.status != StatusCode::OK {
        return Response::from_parts(head, stream::full(body));
    }
    head.status = StatusCode::NOT_MODIFIED;
    head.extensions.remove::<crate::net::http1::ReasonPhrase>();
    head.headers.remove(header::CONTENT_LENGTH);
    Response::from_parts(head, Body::default())
}

fn opaque_tag(tag: &[u8]) -> &[u8] {
    tag.trim_ascii().strip_prefix(b"W/").unwrap_or(tag.trim_ascii())
}

fn field_bytes((name, value): (&HeaderName, &HeaderValue)) -> usize {
    name.as_str().len() + value.len() + BYTES_PER_FIELD
}

fn date(headers: &HeaderMap, name: HeaderName) -> Option<SystemTime> {
    httpdate::parse_http_date(headers.get(name)?.to_str().ok()?).ok()
}

fn is_worth_keeping(head: &response::Parts) -> bool {
    // Cookies are not stored, and without its cookie a redirect that sets one would loop for ever.
    matches!(head.status.as_u16(), 200 | 203 | 204)
        || matches!(head.status.as_u16(), 301..=303 | 307 | 308) && !head.headers.contains_key(header::SET_COOKIE)
}

fn may_be_stored(asked: &CacheRequest, head: &response::Parts, told: &Directives, has_lifetime: bool) -> bool {
    let is_for_all = told.public || told.s_maxage.is_some();
    let has_storable_status = match head.status.as_u16() {
        200 | 203 | 204 | 300 | 301 | 308 | 404 | 405 | 410 | 414 => true,
        302 | 303 | 307 => has_lifetime,
        _ => false,
    };
    // The next client would get the page without the cookie that it may need.
    let starts_session = head.headers.contains_key(header::SET_COOKIE) && !is_for_all;
    let is_authorised = asked.headers.contains_key(header::AUTHORIZATION) && !is_for_all && !told.must_revalidate;
    has_storable_status && !told.no_store && !told.private && !starts_session && !is_authorised
}

/// Drops the fields of one client, connection or moment. Values are copied, so that they keep no read buffer alive.
fn shareable(head: &response::Parts) -> response::Parts {
    let is_kept = |name: &HeaderName| {
        !matches!(
            name.as_str(),
            "set-cookie" | "set-cookie2" | "authentication-info" | "transfer-encoding" | "trailer" | "retry-after"
        )
    };
    let copy = |(name, value): (&HeaderName, &HeaderValue)| {
        Some((name.clone(), HeaderValue::from_bytes(value.as_bytes()).ok()?))
    };
    let (mut kept, ()) = Response::new(()).into_parts();
    (kept.status, kept.headers) =
        (head.status, head.headers.iter().filter(|(name, _)| is_kept(name)).filter_map(copy).collect());
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    const DATE: &str = "Fri, 25 Dec 2026 10:00:00 GMT";

    fn fields(text: &str) -> HeaderMap {
        let field =
            |line: &str| line.split_once(": ").map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        text.split('|').filter_map(field).collect()
    }

    fn entry(mode: CacheMode, request: &str, status: u16, response: &str) -> Option<CacheEntry> {
        let (mut head, ()) = Response::builder().status(status).body(()).unwrap().into_parts();
        head.headers = fields(response);
        let asked = CacheRequest { headers: fields(request), identity: 0, mode };
        CacheEntry::new(&asked, &head, Duration::ZERO, (Instant::now(), httpdate::parse_http_date(DATE).unwrap()))
    }

    fn fresh_for(mode: CacheMode, request: &str, status: u16, response: &str) -> Option<u64> {
        entry(mode, request, status, response)
            .map(|entry| entry.time_left(entry.received_at).unwrap_or_default().as_secs())
    }

    #[test]
    fn only_explicit_freshness_counts_and_only_what_may_be_shared_is_stored() {
        for (request, status, response, expected) in [
            ("", 200, "cache-control: MAX-AGE=60", Some(60)),
            ("", 200, "cache-control: max-age=60, s-maxage=\"5\"|expires: 0", Some(5)),
            ("", 200, "cache-control: max-age=60|age: 45", Some(15)),
            ("", 200, "cache-control: max-age=60|date: Fri, 25 Dec 2026 09:59:50 GMT", Some(50)),
            ("", 200, "expires: Fri, 25 Dec 2026 11:00:30 GMT|date: Fri, 25 Dec 2026 11:00:00 GMT", Some(30)),
            ("", 200, "cache-control: max-age=99999999999999999999999", Some(1 << 31)),
            ("", 200, "cache-control: x=\"max-age=60, public\"", None),
            ("", 200, "last-modified: Mon, 01 Jan 2001 00:00:00 GMT", Some(0)),
            ("", 200, "cache-control: no-cache, max-age=60|etag: \"a\"", Some(0)),
            ("", 200, "expires: -1", None),
            ("", 200, "cache-control: max-age=60, private=\"a, b\"", None),
            ("", 200, "cache-control: max-age=60|cache-control: no-store", None),
            ("", 200, "cache-control: max-age=60|vary: accept, *", None),
            ("", 200, "cache-control: max-age=60|set-cookie: a=b", None),
            ("authorization: x", 200, "cache-control: max-age=60", None),
            ("authorization: x", 200, "cache-control: public, max-age=60", Some(60)),
            ("", 404, "cache-control: max-age=60", Some(60)),
            ("", 206, "cache-control: max-age=60", None),
            ("", 403, "cache-control: max-age=60", None),
        ] {
            assert_eq!(fresh_for(CacheMode::Standard, request, status, response), expected, "{status} {response}");
        }
    }

    #[test]
    fn a_duration_overrules_the_site_for_successes_alone() {
        let kept = |status| {
            fresh_for(CacheMode::Keep(Duration::from_secs(9)), "", status, "cache-control: no-store|vary: *|age: 99")
        };
        assert_eq!([200, 301, 302, 404, 500].map(kept), [Some(9), Some(9), Some(9), None, None]);
    }

    #[test]
    fn a_clients_directives_narrow_or_widen_what_it_takes() {
        for (response, request, age, expected) in [
            ("max-age=60", "", 59, true),
            ("max-age=60", "", 60, false),
            ("max-age=60", "pragma: no-cache", 0, false),
            ("max-age=60", "cache-control: max-age=0", 0, false),
            ("max-age=60", "cache-control: min-fresh=20", 45, false),
            ("max-age=60", "cache-control: max-stale=20", 70, true),
            ("max-age=60, must-revalidate", "cache-control: max-stale", 70, false),
        ] {
            let entry = entry(CacheMode::Standard, "", 200, &format!("cache-control: {response}")).unwrap();
            let now = entry.received_at + Duration::from_secs(age);
            assert_eq!(entry.satisfies(&Directives::read(&fields(request)), now), expected, "{response} {request}");
        }
    }

    #[test]
    fn a_304_confirms_only_the_version_that_it_names() {
        let stored = entry(CacheMode::Standard, "", 200, &format!("etag: W/\"a\"|last-modified: {DATE}")).unwrap();
        for (fresh, is_confirmed) in [
            ("", true),
            ("etag: \"a\"", true),
            ("etag: \"b\"", false),
            ("etag: W/\"b\"", false),
            ("last-modified: Fri, 25 Dec 2026 09:00:00 GMT", true),
            ("last-modified: Fri, 25 Dec 2026 11:00:00 GMT", false),
        ] {
            assert_eq!(stored.is_confirmed_by(&fields(fresh)), is_confirmed, "{fresh}");
        }
    }

    #[test]
    fn revalidations_do_not_grow_an_entry_for_ever() {
        let mut stored = entry(CacheMode::Standard, "", 200, "etag: \"a\"").unwrap();
        for turn in 0..2000 {
            stored.head = stored.renewed(&fields(&format!("x-{turn}: v|cache-control: max-age={turn}"))).0;
        }
        assert!(stored.bytes() < 2 * MAX_RENEWED_HEAD_BYTES);
        assert_eq!(stored.head.headers["cache-control"], "max-age=1999");
    }

    #[test]
    fn a_compressed_body_is_only_for_clients_that_asked_alike() {
        let entry =
            entry(CacheMode::Standard, "accept-encoding: br", 200, "cache-control: max-age=9|content-encoding: br")
                .unwrap();
        assert!(entry.suits(0, &fields("accept-encoding: br")) && !entry.suits(0, &fields("")));
    }
}
