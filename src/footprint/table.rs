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
/// A host is looked over for traps after each so many responses.
const LOOK_EVERY: u64 = 32;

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
    /// The kinds of trap that `note` has given.
    told: Vec<WasteKind>,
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
    pub fn note(
        &self,
        id: SurveyId,
        visit: &Visit<'_>,
        requests: impl FnOnce() -> u64,
    ) -> Vec<Waste> {
        let Some(entry) = self.enter(id, requests) else {
            return Vec::new();
        };
        let Entry {
            survey,
            visits,
            told,
        } = &mut *entry.lock();
        let now = this_month();
        survey.note(visit, now);
        *visits += 1;
        if !visits.is_multiple_of(LOOK_EVERY) {
            return Vec::new();
        }
        let mut news = survey.traps(now);
        news.retain(|trap| trap.is_a_trap() && !told.contains(&trap.kind));
        told.extend(news.iter().map(|trap| trap.kind));
        news
    }

    /// `sitemap` is one that the site's robots.txt offers.
    pub fn of(&self, id: SurveyId, sitemap: Option<&str>) -> Footprint {
        let entry = self.surveys.lock().peek(&id).cloned();
        let footprint = entry.map(|entry| entry.lock().survey.footprint(sitemap, this_month()));
        footprint.unwrap_or_default()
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
