//! The surveys of the busiest hosts, and the bound on the work that they take.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::date::Month;
use super::survey::{Footprint, Survey};
use super::waste::WasteKind;
use super::{Visit, Waste};

const MAX_SURVEYS: NonZeroUsize = NonZeroUsize::new(128).unwrap();
/// A full table takes in a host only after so many requests, so that a broad crawl does not push
/// the busy hosts out.
const LEAST_REQUESTS: u64 = 20;
/// So many responses are examined at once, and then so many a second.
const BURST: f64 = 2000.0;
const RATE: f64 = 200.0;
/// So many are surveyed together, and then looked over for traps. One at a time, each would find
/// the processor's caches cold.
const BATCH: u64 = 64;

/// Names the totals that a survey belongs to: a host's, or one run's share of them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SurveyId(u32);

impl SurveyId {
    pub fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

#[derive(Default)]
struct Entry {
    survey: Survey,
    visits: u64,
    unread: Vec<Visit>,
    /// The kinds of trap that `note` has given.
    told: Vec<WasteKind>,
}

impl Entry {
    fn up_to_date(&mut self, now: Month) -> &Survey {
        for visit in self.unread.drain(..) {
            self.survey.note(&visit, now);
        }
        &self.survey
    }
}

#[derive(smart_default::SmartDefault)]
pub struct Footprints {
    #[default(Mutex::new(LruCache::sparse(MAX_SURVEYS)))]
    surveys: Mutex<LruCache<SurveyId, Arc<Mutex<Entry>>>>,
    /// How many more responses could be examined, and when.
    #[default(Mutex::new((BURST, Instant::now())))]
    allowance: Mutex<(f64, Instant)>,
}

impl Footprints {
    /// Whether a response that comes `now` is to be examined.
    pub fn has_time(&self, now: Instant) -> bool {
        let (left, at) = &mut *self.allowance.lock();
        *left = BURST.min(*left + RATE * (now - *at).as_secs_f64());
        *at = now.max(*at);
        let has_time = *left >= 1.0;
        *left -= f64::from(has_time);
        has_time
    }

    /// `requests` gives how many the host has had. Returns the traps that are news.
    pub fn note(&self, id: SurveyId, visit: Visit, requests: impl FnOnce() -> u64) -> Vec<Waste> {
        let Some(entry) = self.enter(id, requests) else {
            return Vec::new();
        };
        let entry = &mut *entry.lock();
        entry.unread.push(visit);
        entry.visits += 1;
        if !entry.visits.is_multiple_of(BATCH) {
            return Vec::new();
        }
        let now = this_month();
        let mut news = entry.up_to_date(now).traps(now);
        news.retain(|trap| trap.is_a_trap() && !entry.told.contains(&trap.kind));
        entry.told.extend(news.iter().map(|trap| trap.kind));
        news
    }

    /// `url` is one that the site's robots.txt offers. It takes no other host's place.
    pub fn note_sitemap(&self, id: SurveyId, url: &str) {
        if let Some(entry) = self.enter(id, || 0) {
            entry.lock().survey.note_sitemap(url);
        }
    }

    pub fn of(&self, id: SurveyId) -> Footprint {
        let Some(entry) = self.surveys.lock().peek(&id).cloned() else {
            return Footprint::default();
        };
        let now = this_month();
        entry.lock().up_to_date(now).footprint(now)
    }

    fn enter(&self, id: SurveyId, requests: impl FnOnce() -> u64) -> Option<Arc<Mutex<Entry>>> {
        let mut surveys = self.surveys.lock();
        let has_room = surveys.len() < MAX_SURVEYS.get() || surveys.contains(&id);
        (has_room || requests() >= LEAST_REQUESTS)
            .then(|| surveys.get_or_insert(id, Arc::default).clone())
    }
}

fn this_month() -> Month {
    let today = jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::now());
    Month::from(today.year()) * 12 + Month::from(today.month()) - 1
}
