//! The cookies that a kept page sets again when it is replayed.

use std::time::SystemTime;

use http::{HeaderMap, HeaderValue, header};

use crate::signal::read_date;

/// Whether `response` gives a cookie that `request` did not have. Whoever gets it is then a new
/// visitor to the site.
pub fn starts_session(request: &HeaderMap, response: &HeaderMap) -> bool {
    let sent = || request.get_all(header::COOKIE).into_iter().flat_map(pairs);
    let mut set = response
        .get_all(header::SET_COOKIE)
        .into_iter()
        .filter_map(|cookie| pairs(cookie).next());
    set.any(|(name, value)| !value.is_empty() && !sent().any(|(known, _)| known == name))
}

/// The `name=value` of each cookie that `response` sets.
pub fn set(response: &HeaderMap) -> Vec<&[u8]> {
    response
        .get_all(header::SET_COOKIE)
        .into_iter()
        .filter_map(|cookie| parts(cookie).next())
        .collect()
}

/// The cookies of a `Cookie`, or the cookie and attributes of a `Set-Cookie`.
pub fn parts(value: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    value
        .as_bytes()
        .split(|&byte| byte == b';')
        .map(<[u8]>::trim_ascii)
}

/// Adds a `Max-Age` to each cookie that has only an `Expires`, so that it lasts as long each time
/// that it is replayed.
pub fn make_replayable(response: &mut HeaderMap, now: SystemTime) {
    for (_, cookie) in response
        .iter_mut()
        .filter(|(name, _)| *name == header::SET_COOKIE)
    {
        let attribute = |wanted: &[u8]| {
            pairs(cookie)
                .skip(1)
                .find(|(name, _)| name.eq_ignore_ascii_case(wanted))
        };
        let expiry = attribute(b"expires").filter(|_| attribute(b"max-age").is_none());
        let expiry = expiry
            .and_then(|(_, date)| read_date(&String::from_utf8_lossy(date).replace('-', " ")));
        if let Some(left) = expiry.and_then(|expiry| expiry.duration_since(now).ok()) {
            let longer = [
                cookie.as_bytes(),
                format!("; Max-Age={}", left.as_secs() + 1).as_bytes(),
            ]
            .concat();
            *cookie =
                HeaderValue::from_bytes(&longer).expect("it is a valid value, and plain text");
        }
    }
}

fn pairs(value: &HeaderValue) -> impl Iterator<Item = (&[u8], &[u8])> {
    parts(value).map(|pair| match memchr::memchr(b'=', pair) {
        Some(at) => (pair[..at].trim_ascii(), pair[at + 1..].trim_ascii()),
        None => (&b""[..], pair),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one(name: header::HeaderName, value: &'static str) -> HeaderMap {
        HeaderMap::from_iter([(name, HeaderValue::from_static(value))])
    }

    #[test]
    fn only_a_new_cookie_starts_a_session() {
        for (set, expected) in [
            ("sid=2; Path=/", false),
            ("path=1", true),
            ("old=; Max-Age=0", false),
        ] {
            let sent = one(header::COOKIE, "lang=en; sid=1");
            assert_eq!(
                starts_session(&sent, &one(header::SET_COOKIE, set)),
                expected,
                "{set}"
            );
        }
    }

    #[test]
    fn a_replayed_cookie_has_not_expired_and_a_deleted_one_stays_deleted() {
        let now = httpdate::parse_http_date("Fri, 25 Dec 2026 10:00:00 GMT").unwrap();
        for (set, added) in [
            ("a=1; expires=Fri, 25-Dec-2026 10:01:00 GMT", "; Max-Age=61"),
            ("a=1; Expires=Fri, 25 Dec 2026 10:01:00 GMT; Max-Age=5", ""),
            ("a=; Expires=Thu, 01 Jan 1970 00:00:01 GMT", ""),
            ("a=1", ""),
        ] {
            let mut response = one(header::SET_COOKIE, set);
            make_replayable(&mut response, now);
            assert_eq!(response[header::SET_COOKIE], format!("{set}{added}"));
        }
    }
}
