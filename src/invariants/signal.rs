//! The input is a status, and then a `name: value` on each line.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::{HeaderValue, StatusCode, header};

use super::message::{Field, field};
use crate::politeness::Class;
use crate::signal::{Kind, RateLimit, Signal, body};

const LONGEST_WAIT: f64 = 2_147_483_648.0;
const DATE: &str = "Fri, 25 Dec 2026 10:00:00 GMT";

pub fn check(input: &[u8]) {
    let mut lines = input.split(|&byte| byte == b'\n');
    let Some(status) = lines
        .next()
        .and_then(|line| StatusCode::from_bytes(line).ok())
    else {
        return;
    };
    let fields: Vec<Field> = lines.filter_map(field).collect();
    let now = httpdate::parse_http_date(DATE).expect("it is a date");
    let read = |fields: &[Field], now: SystemTime| {
        let headers = fields.iter().cloned().collect();
        let signal = Signal::read(status, &headers, now);
        assert_eq!(
            Signal::read_in_full(status, &headers, now),
            signal,
            "the early return must change nothing"
        );
        signal
    };
    let after = |name, value| [&[(name, HeaderValue::from_static(value))], &fields[..]].concat();
    let signal = read(&fields, now);

    assert!(
        signal
            .wait
            .is_none_or(|wait| wait > 0.0 && wait <= LONGEST_WAIT),
        "{signal:?}"
    );
    let reset = signal.quota.and_then(|quota| quota.reset);
    assert!(
        reset.is_none_or(|reset| (0.0..=LONGEST_WAIT).contains(&reset)),
        "{signal:?}"
    );
    assert!(
        !signal.is_reset || signal.wait == reset || signal.kind == Kind::Throttled,
        "{signal:?}"
    );
    assert!(
        signal.rate_limits.iter().all(RateLimit::is_sound),
        "{signal:?}"
    );
    let names_an_error = fields.iter().any(|(name, _)| name == "mediawiki-api-error");
    assert!(
        status.as_u16() >= 400 || names_an_error || !Class::of(signal.kind).is_worth_retrying(),
        "{signal:?}"
    );
    assert!(
        status.as_u16() != 429 || matches!(signal.kind, Kind::Throttled | Kind::Blocked),
        "{signal:?}"
    );

    let mut by_name = fields.clone();
    by_name.sort_by(|a, b| a.0.as_str().cmp(b.0.as_str()));
    let gist = |signal: &Signal| {
        (
            signal.kind,
            signal.wait,
            signal.quota.map(|quota| quota.remaining),
        )
    };
    assert_eq!(
        gist(&read(&by_name, now)),
        gist(&signal),
        "the order of fields must not count"
    );

    let dated = after(header::DATE, DATE);
    assert_eq!(
        read(&dated, now),
        read(&dated, UNIX_EPOCH + Duration::from_secs(1)),
        "the site's clock must rule"
    );

    // The same bytes serve as a body, which may hold anything.
    let throttle = body::throttle(
        status,
        &String::from_utf8_lossy(input.get(4..).unwrap_or_default()),
    );
    assert!(
        throttle
            .and_then(|throttle| throttle.wait)
            .is_none_or(|wait| wait > 0.0 && wait <= LONGEST_WAIT)
    );
    body::is_challenge(status, &String::from_utf8_lossy(input));
    let text = String::from_utf8_lossy(input.get(4..).unwrap_or_default());
    assert!(body::backoff(&text).is_none_or(|wait| wait > 0.0 && wait <= LONGEST_WAIT));
    assert!(
        body::throttle(StatusCode::OK, &text).is_none()
            || body::may_tell_of_a_limit(text.as_bytes(), true),
        "the quick test must pass every refusal"
    );

    // A success may be a cache's replay, and the wait on a served page may not be meant for the
    // host.
    if !status.is_success() && signal.kind != Kind::Served {
        let asked = signal.wait.filter(|_| !signal.is_reset).unwrap_or(0.0);
        assert_eq!(
            read(&after(header::RETRY_AFTER, "30s"), now).wait,
            Some(asked.max(30.0)),
            "the longest wait must hold"
        );
    }
}
