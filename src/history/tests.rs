use std::time::Duration;

use http::{HeaderMap, Method, StatusCode};
use tokio::time::advance;

use super::*;
use crate::net::credential::Credential;
use crate::net::origin::{Origin, Scheme};
use crate::politeness::Class;
use crate::politeness::{Constraint, PauseCause};

const PAUSE: HeldBy = HeldBy::Budget(Constraint::Paused(PauseCause::RetryAfter));
const PACE: HeldBy = HeldBy::Budget(Constraint::MaxRate);

fn begin(history: &History, method: Method, host: &str, path: &str) -> OpenTrace {
    let origin = Origin::parse(Scheme::Http, host).unwrap();
    history.begin(history.next_id(), Target::of_client(method, origin, path))
}

fn ending(status: u16) -> Ending {
    let kind = if status == 500 {
        Class::Fault
    } else {
        Class::Page
    };
    Ending::of_response(StatusCode::from_u16(status).unwrap(), Some(kind))
}

fn request(history: &History, host: &str, path: &str, status: u16) -> RequestId {
    let open = begin(history, Method::GET, host, path);
    history.finish(&open, ending(status));
    open.trace.id
}

fn causes(spans: &[Span]) -> Vec<(HeldBy, f64)> {
    spans
        .iter()
        .map(|span| (span.cause, span.seconds))
        .collect()
}

#[test]
fn a_busy_host_pushes_out_neither_a_quiet_host_nor_its_own_failures() {
    let history = History::default();
    let earlier = [("quiet.test", 200), ("busy.test", 500), ("busy.test", 200)];
    let ids = earlier.map(|(host, status)| request(&history, host, "/", status));
    for _ in 0..20_000 {
        request(&history, "busy.test", "/", 200);
    }
    assert_eq!(
        ids.map(|id| history.find(|trace| trace.id == id).len()),
        [1, 1, 0]
    );
}

#[test]
fn the_history_is_bounded_however_many_hosts_and_however_long_their_urls() {
    let history = History::default();
    let path = "/long".repeat(2000);
    for number in 0..5000 {
        request(&history, &format!("h{number}.test"), &path, 200);
    }
    assert!((100..160).contains(&history.find(|_| true).len()));
    assert!(!history.changes(0, |_| true).is_complete);
}

#[tokio::test(start_paused = true)]
async fn a_follower_sees_each_ending_once_and_a_long_wait_before_it_ends() {
    let history = History::default();
    let mut cursor = 0;
    let mut news = |history: &History| {
        let changes = history.changes(cursor, |_| true);
        cursor = changes.cursor;
        changes
            .traces
            .iter()
            .map(|trace| trace.id)
            .collect::<Vec<_>>()
    };
    let held = begin(&history, Method::GET, "a.test", "/");
    let done = request(&history, "a.test", "/", 200);
    held.trace.begin_wait(WaitSource::Known(PAUSE));
    assert_eq!([news(&history), news(&history)], [vec![done], vec![]]);
    advance(Duration::from_secs(3)).await;
    assert_eq!(
        [news(&history), news(&history), news(&history)].concat(),
        [held.trace.id]
    );
}

#[tokio::test(start_paused = true)]
async fn a_wait_is_split_among_the_causes_that_held_its_queue_meanwhile() {
    let held = |cause, budget: &str, caused_by| {
        Some(Span {
            cause,
            seconds: 0.0,
            budget: Some(budget.into()),
            caused_by,
        })
    };
    let first = Arc::<QueueLog>::default();
    let second = Arc::<QueueLog>::default();
    first.note(held(PACE, "a.test quota:core", None));
    advance(Duration::from_secs(100)).await;
    let wait = Arc::<QueueWait>::default();
    wait.follow(first.clone());
    advance(Duration::from_secs(2)).await;
    first.note(held(PAUSE, "a.test", Some(RequestId(7))));
    advance(Duration::from_secs(10)).await;
    wait.follow(second.clone());
    second.note(held(PAUSE, "a.test", Some(RequestId(7))));
    advance(Duration::from_secs(20)).await;
    let spans = WaitSource::Queue(wait).spans(32.0);
    assert_eq!(causes(&spans), [(PAUSE, 30.0), (PACE, 2.0)]);
    assert_eq!(
        (spans[0].caused_by, spans[0].budget.as_deref()),
        (Some(RequestId(7)), Some("a.test"))
    );
}

#[test]
fn a_url_is_lost_once_however_often_it_fails_and_not_if_it_is_got_later() {
    let history = History::default();
    let lost = LostUrls::default();
    let requests = [
        (Method::GET, "/broken", 500),
        (Method::GET, "/flaky", 500),
        (Method::POST, "/form", 500),
        (Method::GET, "/robots.txt", 404),
        (Method::GET, "/gone", 500),
        (Method::GET, "/gone", 404),
        (Method::GET, "/broken", 500),
        (Method::GET, "/flaky", 200),
        (Method::GET, "/form", 200),
    ];
    for ((method, path, status), count) in requests.into_iter().zip(1..) {
        lost.note(
            &begin(&history, method, "a.test", path).trace,
            &ending(status),
            None,
            count,
        );
    }
    let urls = lost.find(LostQuery::Since(0)).0;
    let seen: Vec<_> = urls
        .iter()
        .map(|url| (&*url.target.path, url.ending.outcome.as_str(), url.requests))
        .collect();
    assert_eq!(
        seen,
        [
            ("/form", "server-error", 1),
            ("/gone", "not-found", 2),
            ("/broken", "server-error", 2)
        ]
    );
    assert_eq!(lost.find(LostQuery::Since(6)).0.len(), 1);
}

#[test]
fn only_fields_about_limits_are_kept_and_a_repeated_credential_is_masked() {
    let fields = [
        ("retry-after", "30"),
        ("x-ratelimit-scope", "user=hunter2; w=60"),
        ("x-ratelimit-key", "anything"),
        ("set-cookie", "a=b"),
        ("x-internal", "1"),
        ("server", "nginx"),
    ];
    let headers = fields
        .into_iter()
        .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
        .collect();
    let sent = Credential::of_request(&"/?key=hunter2".parse().unwrap(), &HeaderMap::new());
    assert_eq!(
        LimitHeaders::of(&headers, true, |_| false, sent).to_string(),
        format!(
            r#"{{"retry-after": "30", "x-ratelimit-scope": "user={}; w=60", "x-ratelimit-key": "{}", "server": "nginx"}}"#,
            crate::net::redact::mask("hunter2"),
            crate::net::redact::mask("anything"),
        )
    );
}
