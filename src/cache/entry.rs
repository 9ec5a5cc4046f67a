//! A stored response, and the rules of RFC 9111 for a shared cache. Pure: the clocks are arguments.
//! The http-cache-semantics crate would keep each request's headers, credentials included.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header, response};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::arrival::Arrival;
use super::body::StoredBody;
use super::directives::{self, Directives};
use super::keys::CacheKey;
use super::redirects::Lead;
use super::request::{CacheRequest, Occasion};
use super::validators::{date, opaque_tag};
use super::{cookies, reply};
use crate::net::stream::Body;

/// The memory that a header field takes beyond its text, and that an entry takes beyond its fields.
const BYTES_PER_FIELD: usize = 192;
const BYTES_PER_ENTRY: usize = 512;
/// Each 304 can add fields. Beyond this much memory, it updates only those that caching and
/// sessions need.
const MAX_RENEWED_HEAD_BYTES: usize = 32 << 10;

#[derive(Clone)]
pub struct CacheEntry {
    pub identity: CacheKey,
    pub varies_by: Vec<HeaderName>,
    pub head: response::Parts,
    pub body: StoredBody,
    pub received: Arrival,
    pub terms: Terms,
    pub occasion: Occasion,
    pub lead: Lead,
    /// Where it is on disk.
    pub row: Option<i64>,
}

/// Who may be given a response, and when. This is part of the disk's format.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Terms {
    variant: CacheKey,
    /// Whether it was stored under a duration, which overrules the site.
    pub is_kept: bool,
    /// The one client that may have it, if it sets cookies.
    client: Option<u64>,
    pub starts_session: bool,
    pub age_when_received: Duration,
    lifetime: Duration,
    may_go_stale: bool,
    stale_while_revalidate: Duration,
    stale_if_error: Duration,
}

impl CacheEntry {
    /// Makes an entry with no body yet. `None` if the response may not be stored, or could never be
    /// reused.
    pub fn new(
        asked: &CacheRequest,
        head: &response::Parts,
        latency: Duration,
        now: (Instant, SystemTime),
    ) -> Option<Self> {
        let headers = &head.headers;
        let ignored = &asked.policy.cache_ignore_headers;
        let mut vary = directives::items(headers, &header::VARY);
        let is_varied_by_all = vary.iter().any(|name| name == "*");
        let standard = || standard_terms(asked, head, latency, now.1).filter(|_| !is_varied_by_all);
        let mut terms = match asked.kept_for() {
            Some(lifetime) if is_worth_keeping(head.status) => Terms {
                lifetime,
                ..Terms::default()
            },
            // A page that is missing is asked for again, but an offline run must meet it too.
            Some(_) => {
                standard().or(matches!(head.status.as_u16(), 404 | 410).then(Terms::default))?
            }
            None => standard()?,
        };
        if asked.kept_for().is_some() {
            vary.retain(|name| name != "*");
            // A client that names its sessions, or says that cookies make no difference, keeps them
            // apart itself.
            let may_share_cookies =
                asked.client.has_named_session || ignored.contains(&header::COOKIE);
            terms.is_kept = true;
            terms.client = headers
                .contains_key(header::SET_COOKIE)
                .then_some(asked.client.id);
            terms.starts_session =
                !may_share_cookies && cookies::starts_session(&asked.headers, headers);
        }
        // The next client would get the page without the cookie that it may need.
        if !terms.is_kept && headers.contains_key(header::SET_COOKIE) {
            return None;
        }
        vary.retain(|name| !ignored.iter().any(|ignored| ignored == name.as_str()));
        // A redirect often depends on a cookie, and would loop if it were given to a request that
        // has it.
        vary.extend(
            (head.status.is_redirection() && ignored.contains(&header::COOKIE))
                .then(|| "cookie".into()),
        );
        // Sites forget `Vary: Accept-Encoding`, and a client cannot read a coding that it did not
        // ask for.
        vary.extend(
            headers
                .contains_key(header::CONTENT_ENCODING)
                .then(|| "accept-encoding".into()),
        );
        let varies_by = vary
            .iter()
            .map(|name| name.parse().ok())
            .collect::<Option<_>>()?;
        Some(Self::with(asked, head, terms, varies_by, now))
    }

    /// An entry that suits any request with these keys, and is never fresh.
    pub fn for_anyone(
        asked: &CacheRequest,
        head: &response::Parts,
        now: (Instant, SystemTime),
    ) -> Self {
        let mut entry = Self::with(asked, head, Terms::default(), Vec::new(), now);
        entry.occasion = Occasion::default();
        entry.head.headers.remove(header::SET_COOKIE);
        entry
    }

    fn with(
        asked: &CacheRequest,
        head: &response::Parts,
        terms: Terms,
        varies_by: Vec<HeaderName>,
        now: (Instant, SystemTime),
    ) -> Self {
        let mut head = storable(head);
        cookies::make_replayable(&mut head.headers, now.1);
        Self {
            identity: asked.keys.identity,
            terms: Terms {
                variant: asked.keys.variant(&asked.headers, &varies_by),
                ..terms
            },
            occasion: Occasion::of(asked),
            lead: Lead::of(&head, asked),
            varies_by,
            head,
            body: StoredBody::Memory(Default::default()),
            received: Arrival::at(now.0),
            row: None,
        }
    }

    /// With the duration that is set now, and not the one that it was stored under.
    pub fn under(mut self, asked: &CacheRequest) -> Self {
        match asked.kept_for().filter(|_| self.terms.is_kept) {
            Some(span) if is_worth_keeping(self.head.status) => self.terms.lifetime = span,
            // The site is to be asked each time, whatever it has said.
            Some(Duration::ZERO) => return self.expired(),
            _ => {}
        }
        self
    }

    /// A copy that is stale, and may not be served stale.
    pub fn expired(&self) -> Self {
        let terms = Terms {
            lifetime: Duration::ZERO,
            may_go_stale: false,
            stale_while_revalidate: Duration::ZERO,
            stale_if_error: Duration::ZERO,
            ..self.terms
        };
        Self {
            terms,
            ..self.clone()
        }
    }

    /// The same, and it cannot be revalidated either. It only marks the place for the site's next
    /// answer.
    pub fn ended(&self) -> Self {
        let mut ended = self.expired();
        ended.head.headers.remove(header::ETAG);
        ended.head.headers.remove(header::LAST_MODIFIED);
        ended
    }

    /// Whether the request has this entry's identity and mode, and what its `Vary` names.
    pub fn suits(&self, asked: &CacheRequest) -> bool {
        self.identity == asked.keys.identity
            && (asked.is_offline || self.terms.is_kept == asked.kept_for().is_some())
            && self
                .terms
                .client
                .is_none_or(|client| client == asked.client.id)
            && self.terms.variant == asked.keys.variant(&asked.headers, &self.varies_by)
    }

    /// How long it stays fresh. `None` once it is stale.
    pub fn time_left(&self, now: Instant) -> Option<Duration> {
        self.terms
            .lifetime
            .checked_sub(self.age(now))
            .filter(|left| !left.is_zero())
    }

    /// The same in seconds, and negative once it is stale.
    pub fn ttl(&self, now: Instant) -> i64 {
        (self.terms.lifetime.as_secs_f64() - self.age(now).as_secs_f64()).floor() as i64
    }

    /// Whether the entry may answer a request with these directives without revalidation.
    pub fn satisfies(&self, directives: &Directives, now: Instant) -> bool {
        self.satisfies_within(
            seconds(directives.max_stale.filter(|_| self.terms.may_go_stale)),
            directives,
            now,
        )
    }

    pub fn may_serve_while_revalidating(&self, directives: &Directives, now: Instant) -> bool {
        !self.terms.starts_session
            && self.satisfies_within(self.terms.stale_while_revalidate, directives, now)
    }

    pub fn may_serve_on_error(&self, directives: &Directives, now: Instant) -> bool {
        let asked_for = seconds(
            directives
                .stale_if_error
                .filter(|_| self.terms.may_go_stale),
        );
        let extra = self.terms.stale_if_error.max(asked_for);
        !extra.is_zero() && self.satisfies_within(extra, directives, now)
    }

    fn satisfies_within(&self, extra: Duration, directives: &Directives, now: Instant) -> bool {
        let age = self.age(now);
        !directives.no_cache
            && !directives.no_store
            && directives
                .max_age
                .is_none_or(|most| age < Duration::from_secs(most))
            && age + seconds(directives.min_fresh) < self.terms.lifetime + extra
    }

    /// The conditional header fields that revalidate this entry.
    pub fn conditions(&self) -> Vec<(HeaderName, HeaderValue)> {
        let headers = &self.head.headers;
        let mut conditions = Vec::new();
        if let Some(tag) = headers.get(header::ETAG) {
            conditions.push((header::IF_NONE_MATCH, tag.clone()));
        }
        // A page that was sent in the second of its last change may have changed again in it (RFC
        // 9110, 8.8.2.2).
        if let Some(changed) = headers.get(header::LAST_MODIFIED)
            && headers.get(header::DATE) != Some(changed)
        {
            conditions.push((header::IF_MODIFIED_SINCE, changed.clone()));
        }
        conditions
    }

    /// Whether a 304 with these fields is about this response, and not another version (RFC 9111,
    /// 4.3.4). Tags are compared weakly, because nginx weakens one only where it compresses.
    pub fn is_confirmed_by(&self, fresh: &HeaderMap) -> bool {
        let [own_tag, tag] = [&self.head.headers, fresh].map(|fields| fields.get(header::ETAG));
        match (own_tag, tag) {
            (Some(own), Some(tag)) => opaque_tag(own.as_bytes()) == opaque_tag(tag.as_bytes()),
            _ => {
                let [own, told] =
                    [&self.head.headers, fresh].map(|fields| date(fields, header::LAST_MODIFIED));
                own.zip(told).is_none_or(|(own, told)| told <= own)
            }
        }
    }

    /// This response, updated with the header fields of a 304.
    pub fn renewed(&self, fresh: &HeaderMap) -> response::Parts {
        let mut head = self.whole_head();
        for name in [header::AGE, header::DATE]
            .into_iter()
            .filter(|name| !fresh.contains_key(name))
        {
            _ = head.headers.remove(name);
        }
        let kept = head
            .headers
            .iter()
            .filter(|(name, _)| !fresh.contains_key(*name));
        let has_room = kept.chain(fresh).map(field_bytes).sum::<usize>() <= MAX_RENEWED_HEAD_BYTES;
        let is_taken = |name: &HeaderName| match name.as_str() {
            "content-length" | "content-encoding" | "transfer-encoding" => false,
            "age" | "cache-control" | "date" | "etag" | "expires" | "last-modified"
            | "set-cookie" | "vary" => true,
            _ => has_room,
        };
        let updates = fresh.iter().filter(|(name, _)| is_taken(name));
        head.headers.extend(
            updates
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect::<HeaderMap>(),
        );
        head
    }

    pub fn response(&self, request: &HeaderMap, now: Instant) -> Response<Body> {
        let mut head = self.whole_head();
        head.headers
            .insert(header::AGE, self.age(now).as_secs().into());
        reply::respond(head, &self.body, request)
    }

    fn whole_head(&self) -> response::Parts {
        let mut head = self.head.clone();
        if head.status != StatusCode::NO_CONTENT {
            head.headers
                .insert(header::CONTENT_LENGTH, self.body.len().into());
        }
        head
    }

    pub fn bytes(&self) -> usize {
        BYTES_PER_ENTRY
            + self.head.headers.iter().map(field_bytes).sum::<usize>()
            + self.body.len() as usize
    }

    pub fn age(&self, now: Instant) -> Duration {
        self.terms.age_when_received + self.received.age(now)
    }
}

fn seconds(directive: Option<u64>) -> Duration {
    Duration::from_secs(directive.unwrap_or(0))
}

fn field_bytes((name, value): (&HeaderName, &HeaderValue)) -> usize {
    name.as_str().len() + value.len() + BYTES_PER_FIELD
}

fn is_worth_keeping(status: StatusCode) -> bool {
    matches!(status.as_u16(), 200 | 203 | 204 | 301..=303 | 307 | 308)
}

/// The terms that the site gives. `None` if the response may not be stored, or could never be
/// reused.
fn standard_terms(
    asked: &CacheRequest,
    head: &response::Parts,
    latency: Duration,
    now: SystemTime,
) -> Option<Terms> {
    let headers = &head.headers;
    let told = Directives::read(&head.headers);
    let made_at = date(headers, header::DATE).unwrap_or(now);
    let stated = stated_lifetime(headers, &told, now);
    let told_age = directives::items(headers, &header::AGE)
        .first()
        .and_then(|age| directives::seconds(age));
    // `Date` is in whole seconds, so a fraction of a second does not count as age.
    let apparent_age =
        Duration::from_secs(now.duration_since(made_at).unwrap_or_default().as_secs());
    // `s-maxage` forbids stale responses only where the site does not allow them by name.
    let allowed = |directive: Option<u64>| {
        seconds(directive.filter(|_| !told.must_revalidate && !told.no_cache))
    };
    let terms = Terms {
        age_when_received: apparent_age.max(seconds(told_age) + latency),
        lifetime: stated.filter(|_| !told.no_cache).unwrap_or_default(),
        may_go_stale: !(told.must_revalidate || told.no_cache || told.s_maxage.is_some()),
        stale_while_revalidate: allowed(told.stale_while_revalidate),
        stale_if_error: allowed(told.stale_if_error),
        ..Terms::default()
    };
    let is_useful = terms.lifetime + terms.stale_while_revalidate.max(terms.stale_if_error)
        > terms.age_when_received
        || headers.contains_key(header::ETAG)
        || headers.contains_key(header::LAST_MODIFIED);
    (is_useful && may_be_stored(asked, head, &told, stated.is_some())).then_some(terms)
}

/// How long the site says that a response which came at `now` stays fresh.
pub fn stated_lifetime(
    headers: &HeaderMap,
    told: &Directives,
    now: SystemTime,
) -> Option<Duration> {
    if let Some(seconds) = told.s_maxage.or(told.max_age) {
        return Some(Duration::from_secs(seconds));
    }
    if !headers.contains_key(header::EXPIRES) {
        return None;
    }
    let made_at = date(headers, header::DATE).unwrap_or(now);
    let expiry = date(headers, header::EXPIRES).unwrap_or(made_at);
    Some(expiry.duration_since(made_at).unwrap_or_default())
}

fn may_be_stored(
    asked: &CacheRequest,
    head: &response::Parts,
    told: &Directives,
    has_lifetime: bool,
) -> bool {
    let has_storable_status = match head.status.as_u16() {
        200 | 203 | 204 | 300 | 301 | 308 | 404 | 405 | 410 | 414 => true,
        302 | 303 | 307 => has_lifetime,
        _ => false,
    };
    let is_authorised = asked.headers.contains_key(header::AUTHORIZATION)
        && !told.is_for_all()
        && !told.must_revalidate;
    has_storable_status && !told.no_store && !told.private && !is_authorised
}

/// Drops the fields of one client, connection or moment. Values are copied, so that they keep no
/// read buffer alive.
fn storable(head: &response::Parts) -> response::Parts {
    let is_kept = |name: &HeaderName| {
        !matches!(
            name.as_str(),
            "set-cookie2" | "authentication-info" | "transfer-encoding" | "trailer" | "retry-after"
        )
    };
    let copy = |(name, value): (&HeaderName, &HeaderValue)| {
        Some((
            name.clone(),
            HeaderValue::from_bytes(value.as_bytes()).ok()?,
        ))
    };
    let (mut kept, ()) = Response::new(()).into_parts();
    kept.status = head.status;
    kept.headers = head
        .headers
        .iter()
        .filter(|(name, _)| is_kept(name))
        .filter_map(copy)
        .collect();
    kept
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::cache::keys::Keys;
    use crate::cache::runs::Past;
    use crate::fetch::Client;
    use crate::settings::{CacheMode, Policy};

    const DATE: &str = "Fri, 25 Dec 2026 10:00:00 GMT";

    fn fields(text: &str) -> HeaderMap {
        let field = |line: &str| {
            line.split_once(": ")
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
        };
        text.split('|').filter_map(field).collect()
    }

    pub fn request(mode: CacheMode, text: &str) -> CacheRequest {
        CacheRequest {
            url: String::new(),
            headers: fields(text),
            keys: Keys::default(),
            client: Client {
                id: 1,
                has_named_session: false,
                speaks_http2: false,
                run: None,
                user: None,
            },
            policy: Policy {
                cache: mode,
                ..Policy::default()
            }
            .into(),
            is_offline: false,
            run: None,
            past: Past::default(),
            at: Instant::now(),
            since_1970: Duration::ZERO,
        }
    }

    pub fn entry(
        mode: CacheMode,
        request: &str,
        status: u16,
        response: &str,
    ) -> Option<CacheEntry> {
        let (mut head, ()) = Response::builder()
            .status(status)
            .body(())
            .unwrap()
            .into_parts();
        head.headers = fields(response);
        let asked = self::request(mode, request);
        CacheEntry::new(
            &asked,
            &head,
            Duration::ZERO,
            (Instant::now(), httpdate::parse_http_date(DATE).unwrap()),
        )
    }

    fn fresh_for(mode: CacheMode, request: &str, status: u16, response: &str) -> Option<u64> {
        entry(mode, request, status, response).map(|entry| {
            entry
                .time_left(entry.received.instant().unwrap())
                .unwrap_or_default()
                .as_secs()
        })
    }

    #[test]
    fn only_explicit_freshness_counts_and_only_what_may_be_shared_is_stored() {
        for (request, status, response, expected) in [
            ("", 200, "cache-control: MAX-AGE=60", Some(60)),
            (
                "",
                200,
                "cache-control: max-age=60, s-maxage=\"5\"|expires: 0",
                Some(5),
            ),
            ("", 200, "cache-control: max-age=60|age: 45", Some(15)),
            (
                "",
                200,
                "cache-control: max-age=60|date: Fri, 25 Dec 2026 09:59:50 GMT",
                Some(50),
            ),
            (
                "",
                200,
                "expires: Fri, 25 Dec 2026 11:00:30 GMT|date: Fri, 25 Dec 2026 11:00:00 GMT",
                Some(30),
            ),
            (
                "",
                200,
                "cache-control: max-age=99999999999999999999999",
                Some(1 << 31),
            ),
            ("", 200, "cache-control: x=\"max-age=60, public\"", None),
            (
                "",
                200,
                "last-modified: Mon, 01 Jan 2001 00:00:00 GMT",
                Some(0),
            ),
            (
                "",
                200,
                "cache-control: no-cache, max-age=60|etag: \"a\"",
                Some(0),
            ),
            ("", 200, "expires: FRI, 25 dec 2026 10:00:30 gmt", Some(30)),
            ("", 200, "expires: friday, 25-DEC-26 10:00:30 GMT", Some(30)),
            ("", 200, "expires: -1", None),
            ("", 200, "cache-control: max-age=60, private=\"a, b\"", None),
            (
                "",
                200,
                "cache-control: max-age=60|cache-control: no-store",
                None,
            ),
            ("", 200, "cache-control: max-age=60|vary: accept, *", None),
            (
                "",
                200,
                "cache-control: public, max-age=60|set-cookie: a=b",
                None,
            ),
            ("authorization: x", 200, "cache-control: max-age=60", None),
            (
                "authorization: x",
                200,
                "cache-control: public, max-age=60",
                Some(60),
            ),
            ("", 404, "cache-control: max-age=60", Some(60)),
            ("", 206, "cache-control: max-age=60", None),
            ("", 403, "cache-control: max-age=60", None),
        ] {
            assert_eq!(
                fresh_for(CacheMode::Standard, request, status, response),
                expected,
                "{status} {response}"
            );
        }
    }

    #[test]
    fn a_duration_overrules_the_site_for_successes_alone() {
        let kept = |status| {
            fresh_for(
                CacheMode::Keep(Duration::from_secs(9)),
                "",
                status,
                "cache-control: no-store|vary: *|age: 99",
            )
        };
        assert_eq!(
            [200, 301, 302, 404, 500].map(kept),
            [Some(9), Some(9), Some(9), Some(0), None]
        );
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
            (
                "max-age=60, must-revalidate",
                "cache-control: max-stale",
                70,
                false,
            ),
        ] {
            let entry = entry(
                CacheMode::Standard,
                "",
                200,
                &format!("cache-control: {response}"),
            )
            .unwrap();
            let now = entry.received.instant().unwrap() + Duration::from_secs(age);
            assert_eq!(
                entry.satisfies(&Directives::read(&fields(request)), now),
                expected,
                "{response} {request}"
            );
        }
    }

    #[test]
    fn a_304_confirms_only_the_version_that_it_names() {
        let stored = entry(
            CacheMode::Standard,
            "",
            200,
            &format!("etag: W/\"a\"|last-modified: {DATE}"),
        )
        .unwrap();
        for (fresh, is_confirmed) in [
            ("", true),
            ("etag: \"a\"", true),
            ("etag: \"b\"", false),
            ("etag: W/\"b\"", false),
            ("last-modified: Fri, 25 Dec 2026 09:00:00 GMT", true),
            ("last-modified: Fri, 25 Dec 2026 11:00:00 GMT", false),
        ] {
            assert_eq!(
                stored.is_confirmed_by(&fields(fresh)),
                is_confirmed,
                "{fresh}"
            );
        }
    }

    #[test]
    fn a_date_cannot_revalidate_a_page_that_was_sent_in_the_second_of_its_change() {
        for (changed, conditions) in [(DATE, 0), ("Fri, 25 Dec 2026 09:59:59 GMT", 1)] {
            let stored = entry(
                CacheMode::Standard,
                "",
                200,
                &format!("date: {DATE}|last-modified: {changed}"),
            );
            assert_eq!(stored.unwrap().conditions().len(), conditions);
        }
    }

    #[test]
    fn revalidations_do_not_grow_an_entry_for_ever() {
        let mut stored = entry(CacheMode::Standard, "", 200, "etag: \"a\"").unwrap();
        for turn in 0..2000 {
            stored.head = stored.renewed(&fields(&format!(
                "x-{turn}: v|cache-control: max-age={turn}"
            )));
        }
        assert!(stored.bytes() < 2 * MAX_RENEWED_HEAD_BYTES);
        assert_eq!(stored.head.headers["cache-control"], "max-age=1999");
    }

    #[test]
    fn a_compressed_body_is_only_for_clients_that_asked_alike() {
        let entry = entry(
            CacheMode::Standard,
            "accept-encoding: br",
            200,
            "cache-control: max-age=9|content-encoding: br",
        )
        .unwrap();
        let suits = |text| entry.suits(&request(CacheMode::Standard, text));
        assert!(suits("accept-encoding: br") && !suits(""));
    }

    #[test]
    fn lists_that_differ_only_in_spelling_are_one_variant() {
        let stored = "cache-control: max-age=9|vary: accept-language";
        let entry = entry(
            CacheMode::Standard,
            "accept-language: en,de;q=0.5",
            200,
            stored,
        )
        .unwrap();
        let suits = |text: &str| {
            entry.suits(&request(
                CacheMode::Standard,
                &format!("accept-language: {text}"),
            ))
        };
        assert_eq!(
            [
                "EN, de ; q=0.5",
                "en|accept-language: de;q=0.5",
                "de,en;q=0.5"
            ]
            .map(suits),
            [true, true, false]
        );
    }

    #[test]
    fn a_stale_page_is_served_only_as_far_as_it_is_allowed() {
        for (response, request, age, expected) in [
            (
                "max-age=60, stale-while-revalidate=30",
                "",
                89,
                (true, false),
            ),
            (
                "max-age=60, stale-while-revalidate=30, stale-if-error=99",
                "",
                90,
                (false, true),
            ),
            (
                "s-maxage=0, stale-while-revalidate=30",
                "",
                1,
                (true, false),
            ),
            (
                "max-age=60, stale-if-error=30, must-revalidate",
                "cache-control: stale-if-error=30",
                61,
                (false, false),
            ),
            (
                "max-age=60",
                "cache-control: stale-if-error=30",
                61,
                (false, true),
            ),
            (
                "max-age=60, stale-while-revalidate=30, stale-if-error=30",
                "pragma: no-cache",
                61,
                (false, false),
            ),
        ] {
            let entry = entry(
                CacheMode::Standard,
                "",
                200,
                &format!("cache-control: {response}"),
            )
            .unwrap();
            let asked = Directives::read(&fields(request));
            let now = entry.received.instant().unwrap() + Duration::from_secs(age);
            let found = (
                entry.may_serve_while_revalidating(&asked, now),
                entry.may_serve_on_error(&asked, now),
            );
            assert_eq!(found, expected, "{response} {request}");
        }
    }
}
