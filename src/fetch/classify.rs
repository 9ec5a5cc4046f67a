//! Decides what a response is: by its head, and where that leaves doubt by the beginning of its body.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use memchr::memmem;
use tokio::time::Instant;

use super::body::download::Transfer;
use super::body::read_ahead::{Memory, READ_AHEAD_TIME, ReadAhead, Stop};
use super::markers::Markers;
use crate::net::stream::Body;
use crate::net::{charset, content_encoding};
use crate::settings::Policy;
use crate::signal::{self, Kind, Signal, body};

/// A user's markers are searched for in this much of a body, as sent and as decoded.
const SEARCHED_BYTES: usize = 64 << 10;
const SEARCHED_TEXT_BYTES: usize = 256 << 10;
/// A refusal or a challenge is short. A longer body is a page.
const SMALL_BYTES: usize = 32 << 10;
/// How long an error's body is waited for. The limiter hears nothing of the response meanwhile.
const ERROR_TIME: Duration = Duration::from_secs(1);
/// How long the head of a success waits for its body to begin. The head alone is of little use to a client.
const FIRST_BYTES_TIME: Duration = Duration::from_millis(250);
/// How long the rest is then waited for. A refusal is written in one go, so only a late packet is allowed for.
const NEXT_BYTES_TIME: Duration = Duration::from_millis(60);

/// `is_banned` is for an exit's report of a ban.
pub fn by_head<B>(policy: &Policy, response: &Response<B>, is_banned: bool) -> Signal {
    let signal = Signal::read(response.status(), response.headers(), SystemTime::now());
    if is_banned || Markers::of_a_block(policy).match_head(response) {
        reread(Kind::Blocked, response)
    } else if signal.kind != Kind::Blocked && Markers::of_a_throttle(policy).match_head(response) {
        reread(Kind::Throttled, response)
    } else {
        signal
    }
}

fn reread<B>(kind: Kind, response: &Response<B>) -> Signal {
    Signal::read_as(kind, response.status(), response.headers(), SystemTime::now())
}

/// A look at a body that may change what its response means.
pub struct BodyCheck<'a> {
    policy: &'a Policy,
    has_markers: bool,
    may_be_throttle: bool,
    may_be_challenge: bool,
    /// How long the body is waited for. `None` for what is probably a page, which must not be held up.
    time: Option<Duration>,
    /// Whether the head already calls for a pause, which must not wait for the body. That can then only show a block.
    pub is_after_report: bool,
}

impl<'a> BodyCheck<'a> {
    /// `None` if the head settles it. `is_page` is false for robots.txt, which may well hold a user's marker.
    pub fn plan(
        policy: &'a Policy,
        response: &Response<Body>,
        signal: &Signal,
        transfer: &Transfer,
        is_page: bool,
    ) -> Option<Self> {
        if signal.kind == Kind::Blocked || !transfer.has_an_end() || response.body().is_end_stream() {
            return None;
        }
        let (status, headers) = (response.status(), response.headers());
        // A small page that is here already can be cleared without copying it.
        if let Transfer::Complete(page) = transfer
            && status.is_success()
            && signal.quota.is_none()
            && policy.block_text.is_empty()
            && policy.throttle_text.is_empty()
            && !headers.contains_key(header::CONTENT_ENCODING)
            && !body::may_be_challenge(page)
        {
            return None;
        }
        let (is_complete, is_small) =
            (matches!(transfer, Transfer::Complete(_)), response.body().size_hint().lower() <= SMALL_BYTES as u64);
        let is_plain_refusal = signal.kind == Kind::Throttled || signal.wait.is_some() && signal.kind != Kind::Served;
        // A bare 429 may name its wait in a body that is only a frame behind its head.
        let seeks_wait = is_plain_refusal && signal.wait.is_none() && is_small && policy.block_text.is_empty();
        let may_wait_for_body = is_complete || !is_plain_refusal || seeks_wait;
        // GraphQL refuses with a 200. Only a spent quota makes that worth a look.
        let may_be_graphql = status == StatusCode::OK
            && signal.quota.is_some_and(|quota| quota.remaining == 0)
            && has_type(headers, "json");
        let may_be_throttle = may_wait_for_body && is_small && (body::may_hide_a_throttle(status) || may_be_graphql);
        let has_throttle_text = may_wait_for_body && is_page && !policy.throttle_text.is_empty();
        let has_markers = has_throttle_text || is_page && !policy.block_text.is_empty();
        let is_suspect = signal::sets_anubis_cookie(headers);
        let may_be_challenge = is_small && (may_be_throttle || is_suspect || has_type(headers, "html"));
        let time = match () {
            _ if seeks_wait => Some(NEXT_BYTES_TIME),
            _ if has_markers => Some(READ_AHEAD_TIME),
            _ if is_complete || is_suspect || body::may_hide_a_throttle(status) => Some(ERROR_TIME),
            _ => None,
        };
        let is_after_report = !is_complete
            && !seeks_wait
            && (is_plain_refusal || signal.wait.is_some() && !may_be_throttle && !has_throttle_text);
        let check = Self { policy, has_markers, may_be_throttle, may_be_challenge, time, is_after_report };
        (has_markers || may_be_challenge).then_some(check)
    }

    /// Amends `signal`. The client still gets every byte of the body.
    pub async fn run(self, response: &mut Response<Body>, signal: &mut Signal, memory: &Memory) {
        let (read, stop) = self.read(std::mem::take(response.body_mut()), memory).await;
        self.judge(response, read.beginning(), stop == Stop::End, signal);
        *response.body_mut() = read.boxed_unsync();
    }

    async fn read(&self, body: Body, memory: &Memory) -> (ReadAhead, Stop) {
        let max_bytes = if self.has_markers { SEARCHED_BYTES } else { SMALL_BYTES };
        if let Some(time) = self.time {
            return ReadAhead::read(body, max_bytes, Instant::now() + time, memory).await;
        }
        let (first, stop) = ReadAhead::read(body, 0, Instant::now() + FIRST_BYTES_TIME, memory).await;
        // A challenge shows in a document's head. Once its body has begun, a client has something to show.
        let has_begun = memmem::find(first.beginning(), b"<body").is_some();
        if stop != Stop::TooLong || has_begun && !self.may_be_throttle {
            return (first, stop);
        }
        ReadAhead::read(first.boxed_unsync(), max_bytes, Instant::now() + NEXT_BYTES_TIME, memory).await
    }

    fn judge(&self, response: &Response<Body>, beginning: &[u8], has_ended: bool, signal: &mut Signal) {
        let (status, headers) = (response.status(), response.headers());
        let limit = if self.has_markers { SEARCHED_TEXT_BYTES } else { SMALL_BYTES };
        let Some((bytes, is_whole)) = content_encoding::decode(headers, beginning, limit) else { return };
        // Most pages end here, before any work on their text.
        if !self.has_markers && !self.may_be_throttle && !body::may_be_challenge(&bytes) {
            return;
        }
        let text = charset::decode(headers, &bytes);
        let lower_case = if self.has_markers { text.to_lowercase() } else { String::new() };
        if Markers::of_a_block(self.policy).match_text(&lower_case)
            || self.may_be_challenge && body::is_challenge(status, &text)
        {
            *signal = reread(Kind::Blocked, response);
            return;
        }
        if self.is_after_report {
            return;
        }
        let is_small = has_ended && is_whole && bytes.len() <= SMALL_BYTES;
        let throttle = (self.may_be_throttle && is_small).then(|| body::throttle(status, &text)).flatten();
        if throttle.is_some() || Markers::of_a_throttle(self.policy).match_text(&lower_case) {
            *signal = reread(Kind::Throttled, response);
            signal.wait = signal.wait.or(throttle.and_then(|throttle| throttle.wait));
        }
    }
}

/// Whether the media type ends in `suffix`, as `text/html` and `application/problem+json` do.
fn has_type(headers: &HeaderMap, suffix: &str) -> bool {
    let value = headers.get(header::CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
    let media_type = value.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii();
    let start = media_type.len().checked_sub(suffix.len());
    start.is_some_and(|start| media_type[start..].eq_ignore_ascii_case(suffix.as_bytes()))
}
