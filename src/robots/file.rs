//! One origin's robots.txt, as it is kept. Parsed rules take several times the room of their text, so those of a
//! small file are kept only while it is in use.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::rules::RobotsRules;
use crate::net::stream::{self, Body};

/// A file up to this size is parsed again in microseconds. The rules of so many such files are kept.
const SMALL_FILE_BYTES: usize = 4 << 10;
const MAX_PARSED: usize = 1024;

pub struct RobotsFile {
    pub lifetime: Duration,
    /// Whether a challenge page or a spent quota hid the real file, so that this one only guesses that all is allowed.
    pub is_guess: bool,
    pub fetched_at: Instant,
    source: RulesSource,
    /// The response, if it is whole and may be given to any client.
    original: Option<Original>,
}

/// A status, a content type and a body.
type Original = (StatusCode, Option<HeaderValue>, Bytes);

enum RulesSource {
    /// The rules are parsed on demand from the body in `original`.
    Original(Mutex<Weak<RobotsRules>>),
    Parsed(Arc<RobotsRules>),
    AllowsAll,
}

/// Keeps the rules that were parsed last.
#[derive(Default)]
pub struct RecentRules(Mutex<VecDeque<Arc<RobotsRules>>>);

impl RobotsFile {
    pub fn allowing_all(lifetime: Duration) -> Self {
        Self { lifetime, is_guess: false, fetched_at: Instant::now(), source: RulesSource::AllowsAll, original: None }
    }

    pub fn guess(lifetime: Duration) -> Self {
        Self { is_guess: true, ..Self::allowing_all(lifetime) }
    }

    /// `text` is what the rules are read from, if there are any.
    pub fn new(text: Option<&[u8]>, original: Option<Original>, lifetime: Duration) -> Self {
        let source = match (text, &original) {
            (None, _) => RulesSource::AllowsAll,
            (Some(text), Some((_, _, body))) if text.len() <= SMALL_FILE_BYTES && body == text => {
                RulesSource::Original(Mutex::default())
            }
            (Some(text), _) => RulesSource::Parsed(Arc::new(RobotsRules::parse(text))),
        };
        Self { source, original, ..Self::allowing_all(lifetime) }
    }

    pub fn rules(&self, recent: &RecentRules) -> Option<Arc<RobotsRules>> {
        let mut known = match &self.source {
            RulesSource::AllowsAll => return None,
            RulesSource::Parsed(rules) => return Some(rules.clone()),
            RulesSource::Original(known) => known.lock(),
        };
        known.upgrade().or_else(|| {
            let rules = Arc::new(RobotsRules::parse(&self.original.as_ref()?.2));
            *known = Arc::downgrade(&rules);
            let mut recent = recent.0.lock();
            recent.truncate(MAX_PARSED - 1);
            recent.push_front(rules.clone());
            Some(rules)
        })
    }

    pub fn response(&self) -> Option<Response<Body>> {
        let (status, content_type, body) = self.original.clone()?;
        let mut response = Response::new(stream::full(body.clone()));
        *response.status_mut() = status;
        response.headers_mut().extend(content_type.map(|value| (header::CONTENT_TYPE, value)));
        response.headers_mut().insert(header::CONTENT_LENGTH, body.len().into());
        response.headers_mut().insert(header::AGE, self.fetched_at.elapsed().as_secs().into());
        Some(response)
    }

    pub fn bytes(&self) -> usize {
        let original = self.original.as_ref();
        let original = original.map_or(0, |(_, kind, body)| body.len() + kind.as_ref().map_or(0, HeaderValue::len));
        let rules = if let RulesSource::Parsed(rules) = &self.source { rules.bytes() } else { 0 };
        size_of::<Self>() + size_of::<RobotsRules>() + rules + original
    }
}
