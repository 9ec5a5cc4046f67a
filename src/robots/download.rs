//! One try at fetching an origin's robots.txt.

use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use encoding_rs_io::DecodeReaderBytesBuilder;
use http::{HeaderMap, HeaderValue, Request, StatusCode, Uri, header, response};
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout};
use url::{Position, Url};

use super::file::RobotsFile;
use super::retries::Throttle;
use super::texts::TextStore;
use crate::cache::Cache;
use crate::error::{Failure, Reason};
use crate::fetch::{AnswerSource, Fetcher, RequestContext, UNATTENDED_TIMEOUT};
use crate::net::content_encoding;
use crate::net::origin::Origin;
use crate::net::stream::Body;
use crate::politeness::{Asked, Class};
use crate::scheduler;
use crate::settings::{Policy, RequestFacts, RetryMethods, Settings};
use crate::signal::{Kind, Signal};

/// RFC 9309 asks for at least 500 KiB, and five redirects.
const MAX_BYTES: usize = 512 << 10;
const MAX_REDIRECTS: usize = 5;
/// An error page is kept, to answer a client's own request, only if it is this small.
const MAX_ERROR_BYTES: usize = 16 << 10;
/// The body of a refusal is not worth a longer wait.
const REFUSAL_TIME: Duration = Duration::from_secs(1);
const LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// A challenge hides the real file, which is asked for again soon, and as soon as a block begins or
/// ends.
const CHALLENGE_LIFETIME: Duration = Duration::from_secs(600);

pub enum DownloadError {
    /// The site was reached but gave no usable file. `problem` completes the sentence "robots.txt
    /// ...". `wait` is the one that the site named, or zero.
    NotYet { problem: String, wait: Duration },
    /// A 429 or the like. `stand_in` is for the case that the file is given up.
    Throttled {
        problem: String,
        throttle: Throttle,
        stand_in: RobotsFile,
    },
    /// An exit failed after the request was written, so another may do better.
    Exit(Failure),
    /// The request got no permit from the host's budget.
    NoPermit,
    /// A failure that the client's own request would meet too.
    Final(Failure),
}

impl DownloadError {
    fn not_yet(problem: &str) -> Self {
        Self::NotYet {
            problem: problem.into(),
            wait: Duration::ZERO,
        }
    }
}

pub async fn fetch(
    fetcher: &Fetcher,
    settings: &Settings,
    first: &RequestContext,
    user_agent: Option<&HeaderValue>,
    texts: &TextStore,
    pages: &Cache,
) -> Result<RobotsFile, DownloadError> {
    match (pages.saved_robots_txt(first).await, first.source) {
        (Some((head, sent, _)), AnswerSource::Store) => {
            return parse(&head, Some(&sent), LIFETIME, texts);
        }
        (None, AnswerSource::Store) => return Ok(RobotsFile::guess(CHALLENGE_LIFETIME)),
        (Some((head, sent, age)), _) if age < LIFETIME => {
            return parse(&head, Some(&sent), LIFETIME - age, texts);
        }
        _ => {}
    }
    let mut context = first.clone();
    let mut path = Uri::from_static("/robots.txt");
    for redirects in 0..=MAX_REDIRECTS {
        context.host.budgets = context.host.budgets.for_robots_txt();
        // The caller retries, and not the attempt loop, because waiting requests must see each
        // outcome.
        let policy = (*context.policy).clone();
        context.policy = Arc::new(Policy {
            retry_methods: RetryMethods::Only(Vec::new()),
            response_timeout: policy.response_timeout.min(UNATTENDED_TIMEOUT),
            fail_fast: false,
            max_queue: u32::MAX,
            ..policy
        });
        context.deadline = Instant::now()
            + context
                .policy
                .max_wait
                .max(context.policy.connect_timeout.direct());
        let name = context.server_name.as_ref().unwrap_or(&context.origin.host);
        let host = Origin {
            host: name.clone(),
            ..context.origin
        }
        .host_field();
        let mut request = Request::get(&path)
            .header(header::HOST, &host)
            .body(Body::default())
            .expect("the host and path are valid");
        request
            .headers_mut()
            .extend(user_agent.map(|value| (header::USER_AGENT, value.clone())));
        request
            .headers_mut()
            .insert(header::ACCEPT, HeaderValue::from_static("*/*"));
        request
            .headers_mut()
            .insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        let trace = context.begin_own_trace(fetcher, &path);
        let (result, stats) = fetcher.fetch(&context, request).await;
        context.finish_own_trace(fetcher, &trace, result.as_ref(), stats);
        let response =
            result.map_err(|failure| download_error(failure, stats.was_sent, redirects > 0))?;
        if !response.status().is_redirection() {
            let (head, body) = response.into_parts();
            // All is allowed for now, so that the next request shows the challenge to its client
            // and to the breaker.
            if stats.class == Some(Class::Block) {
                return Ok(RobotsFile::guess(CHALLENGE_LIFETIME));
            }
            let problem = format!("answered {}", head.status.as_u16());
            let wait = named_wait(&head, &context.policy);
            if head.status.as_u16() >= 500 {
                return Err(DownloadError::NotYet { problem, wait });
            }
            if stats.class == Some(Class::Throttle) {
                let stop = first.host.budgets.for_robots_txt().next_turn().stop;
                let paused_for = scheduler::duration(stop.map_or(0.0, |stop| stop.seconds));
                return Err(DownloadError::Throttled {
                    problem,
                    throttle: Throttle { wait, paused_for },
                    stand_in: stand_in(&head, body, texts).await,
                });
            }
            let sent = timeout(
                context.policy.response_timeout,
                read_up_to(body, max_bytes(&head)),
            )
            .await
            .ok()
            .flatten();
            let file = parse(&head, sent.as_deref(), LIFETIME, texts)?;
            if let Some(sent) = &sent {
                pages.save_robots_txt(first, &head, sent).await;
            }
            return Ok(file);
        }
        let url = format!("{}://{host}{path}", context.origin.scheme.as_str());
        let Some((origin, next)) = location(&url, response.headers()) else {
            break;
        };
        // A file that may not be asked for is one that is not there.
        let facts = RequestFacts::of_path(&origin, Some(next.path()));
        if origin.host != first.origin.host && settings.rules.denies(&facts) {
            break;
        }
        context = redirected(fetcher, settings, first, origin).map_err(DownloadError::Final)?;
        path = next;
    }
    Ok(RobotsFile::allowing_all(LIFETIME))
}

/// The wait that a response names, within `max_pause`. Zero if it names none.
fn named_wait(head: &response::Parts, policy: &Policy) -> Duration {
    let signal = Signal::read_as(
        Kind::Throttled,
        head.status,
        &head.headers,
        SystemTime::now(),
    );
    scheduler::duration(signal.wait.unwrap_or(0.0)).min(policy.max_pause)
}

/// Allows all, and answers a client's own request for the file with the site's refusal. Passed on,
/// that request would be throttled as a page is, and pause the host.
async fn stand_in(head: &response::Parts, body: Body, texts: &TextStore) -> RobotsFile {
    let sent = timeout(REFUSAL_TIME, read_up_to(body, MAX_ERROR_BYTES)).await;
    let decoded = sent
        .ok()
        .flatten()
        .and_then(|sent| content_encoding::decode(&head.headers, &sent, MAX_ERROR_BYTES));
    let text = match &decoded {
        Some((text, true)) => &text[..],
        _ => &[],
    };
    let original = (head.status, head.headers.get(header::CONTENT_TYPE), text);
    let mut file = RobotsFile::new(None, Some(original), Duration::ZERO, texts);
    file.is_guess = true;
    file
}

fn download_error(failure: Failure, was_sent: bool, is_redirected: bool) -> DownloadError {
    match failure.reason {
        Reason::Paused | Reason::QueueTimeout | Reason::BadRequest => DownloadError::NoPermit,
        Reason::Timeout | Reason::BadResponse if was_sent => {
            DownloadError::not_yet("got no usable answer")
        }
        Reason::UpstreamProxy if was_sent => DownloadError::Exit(failure),
        Reason::DestinationDenied | Reason::Loop if is_redirected => {
            let message = "The site's robots.txt redirects to a denied address; allow that in `access.allow_destinations`, or set robots = \"ignore\" for this host.";
            DownloadError::Final(Failure::new(Reason::RobotsUnreachable, message))
        }
        _ if is_redirected => {
            let cure = if failure.reason == Reason::Tls {
                " Or set robots = \"ignore\" for the first host."
            } else {
                ""
            };
            let message = format!("The site's robots.txt redirects: {failure}{cure}");
            // It is the other site that would need the tunnel.
            DownloadError::Final(Failure {
                message,
                tunnel_cause: None,
                ..failure
            })
        }
        _ => DownloadError::Final(failure),
    }
}

fn location(base: &str, headers: &HeaderMap) -> Option<(Origin, Uri)> {
    let location = headers.get(header::LOCATION)?;
    let (origin, url) = Origin::of_location(&Url::parse(base).ok()?, location.as_bytes())?;
    Some((
        origin,
        url[Position::BeforePath..Position::AfterQuery]
            .parse()
            .ok()?,
    ))
}

/// The context for a redirect. It has the new host's policy and budget, but keeps the first
/// request's pool.
fn redirected(
    fetcher: &Fetcher,
    settings: &Settings,
    first: &RequestContext,
    origin: Origin,
) -> Result<RequestContext, Failure> {
    let (policy, budgets) = settings.rules.resolve(&RequestFacts::of_origin(&origin));
    let host = fetcher
        .scheduler
        .host(&origin.host, &budgets, Asked::default())?;
    let pool = first
        .pool
        .clone()
        .or_else(|| fetcher.upstream.pool(&policy.pool));
    Ok(RequestContext {
        origin,
        server_name: None,
        policy,
        host,
        pool,
        ..first.clone()
    })
}

fn max_bytes(head: &response::Parts) -> usize {
    if head.status.is_success() {
        MAX_BYTES
    } else {
        MAX_ERROR_BYTES
    }
}

/// `sent` is `None` if the body broke off.
fn parse(
    head: &response::Parts,
    sent: Option<&[u8]>,
    lifetime: Duration,
    texts: &TextStore,
) -> Result<RobotsFile, DownloadError> {
    let max_bytes = max_bytes(head);
    let decoded = sent.and_then(|sent| content_encoding::decode(&head.headers, sent, max_bytes));
    let is_cut =
        |text: &[u8]| text.len() == max_bytes || sent.is_some_and(|sent| sent.len() > max_bytes);
    let text = match &decoded {
        _ if !head.status.is_success() => None,
        Some((body, true)) => Some(without_utf16(body)),
        // The last, partial line is dropped, because a truncated pattern would match too many
        // paths.
        Some((body, false)) if is_cut(body) => {
            let mut text = without_utf16(body);
            text.truncate(
                text.iter()
                    .rposition(|byte| b"\r\n".contains(byte))
                    .unwrap_or(0),
            );
            Some(text)
        }
        _ => {
            return Err(DownloadError::not_yet("broke off or cannot be decoded"));
        }
    };
    let whole = decoded
        .as_ref()
        .filter(|(_, is_whole)| *is_whole && head.status != StatusCode::UNAUTHORIZED);
    let original = whole.map(|(body, _)| {
        (
            head.status,
            head.headers.get(header::CONTENT_TYPE),
            &body[..],
        )
    });
    Ok(RobotsFile::new(text.as_deref(), original, lifetime, texts))
}

/// UTF-16 with a byte order mark becomes UTF-8. Rules match bytes, so any other file stays as it
/// is.
fn without_utf16(body: &[u8]) -> Vec<u8> {
    let mut text = Vec::new();
    let mut reader = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .build(body);
    reader.read_to_end(&mut text).expect("it is all in memory");
    text
}

async fn read_up_to(mut body: Body, max_bytes: usize) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    while bytes.len() <= max_bytes
        && let Some(frame) = body.frame().await
    {
        bytes.extend_from_slice(frame.ok()?.data_ref().map_or(&[], |data| data));
    }
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::robots::rules::RobotsRules;

    #[test]
    fn a_file_forbids_the_same_however_it_was_saved() {
        let text = "\u{feff}User-agent: *\r\nDisallow: /café\r\n";
        for (file, path) in [
            (text.as_bytes().to_vec(), "/caf%C3%A9"),
            (
                text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
                "/caf%C3%A9",
            ),
            (
                text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
                "/caf%C3%A9",
            ),
            (b"User-agent: *\nDisallow: /caf\xe9\n".to_vec(), "/caf%E9"),
        ] {
            let rules = RobotsRules::parse(&without_utf16(&file));
            assert!(rules.judge("bot", path).forbidden_by.is_some(), "{file:?}");
        }
    }
}
