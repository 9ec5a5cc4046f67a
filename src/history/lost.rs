//! The URLs whose latest request did not end well, which `politeproxy run` asks about.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::Method;
use lru::LruCache;
use parking_lot::Mutex;

use super::suspects::Suspects;
use super::{Ending, RequestId, RequestOutcome, RunId, Target, Trace};

/// URLs that are worth a later run have their own room, so that a crawl's many 404s cannot push
/// them out.
const MAX_BYTES: [usize; 2] = [48 << 20, 16 << 20];
const MAX_SUSPECT_BYTES: usize = 8 << 10;
const FORBIDDEN: u16 = 403;
const BYTES_PER_URL: usize = size_of::<LostUrl>() + 80;

#[derive(Clone)]
pub struct LostUrl {
    pub target: Target,
    /// These describe its latest request.
    pub id: RequestId,
    pub ending: Ending,
    pub attempts: u32,
    pub waited_seconds: f32,
    /// How many requests for it have failed in a row.
    pub requests: u32,
    /// The count of all requests at its failure.
    at: u64,
    run: Option<RunId>,
}

#[derive(Clone, Copy)]
pub enum LostQuery {
    /// Those that failed after this many requests had come.
    Since(u64),
    /// Those of one run, which began after this many requests had come.
    Run(RunId, u64),
}

#[derive(Default)]
pub struct LostUrls {
    is_in_use: AtomicBool,
    hasher: foldhash::quality::RandomState,
    lists: Mutex<[List; 2]>,
    /// Locked after `lists`.
    suspects: Mutex<Suspects<LostUrl>>,
}

#[derive(smart_default::SmartDefault)]
struct List {
    #[default(LruCache::unbounded_with_hasher(Default::default()))]
    urls: LruCache<u64, Arc<LostUrl>, foldhash::fast::RandomState>,
    bytes: usize,
    /// The count at the failure of the newest URL that had to be dropped.
    dropped_up_to: u64,
}

impl LostUrl {
    fn bytes(&self) -> usize {
        BYTES_PER_URL + self.target.bytes() + self.ending.bytes()
    }
}

impl LostUrls {
    /// A request that ends well takes its URL off its run's list, since the scraper's own retry has
    /// got it.
    pub fn note(&self, trace: &Trace, ending: &Ending, run: Option<RunId>, count: u64) {
        let Target {
            method,
            origin,
            path,
            ..
        } = &trace.target;
        let is_lost = trace.target.is_lost_by(ending);
        let steps = trace.steps();
        let is_suspect = steps.redirect.is_some()
            || ending.outcome == RequestOutcome::Forbidden && ending.status == Some(FORBIDDEN);
        if !is_lost && !is_suspect && !self.is_in_use.load(Relaxed) {
            return;
        }
        // Requests to one URL with different bodies ask for different things.
        let key_of =
            |method: &Method, body: u64| self.hasher.hash_one((run, method, origin, path, body));
        let body = steps.body;
        // It also stands for a request that failed before its body was read, and a GET stands for a
        // HEAD.
        let key = key_of(method, body);
        let lesser = key_of(
            if method == Method::GET {
                &Method::HEAD
            } else {
                method
            },
            0,
        );
        let lists = &mut *self.lists.lock();
        let [earlier, _] =
            [key, lesser].map(|key| lists.iter_mut().find_map(|list| list.remove(key)));
        let suspects = &mut *self.suspects.lock();
        suspects.remove(key);
        let group_of = |place: Option<u64>| self.hasher.hash_one((run, &origin.host, place));
        if is_lost || is_suspect {
            self.is_in_use.store(true, Relaxed);
            let url = LostUrl {
                target: trace.target.clone(),
                id: trace.id,
                ending: ending.clone(),
                attempts: steps.next_attempt() - 1,
                waited_seconds: steps.waited_seconds() as f32,
                requests: earlier
                    .map_or(0, |earlier| earlier.requests)
                    .saturating_add(1),
                at: count,
                run,
            };
            if is_suspect && url.target.bytes() <= MAX_SUSPECT_BYTES {
                suspects.push(key, group_of(steps.redirect), url.clone());
            }
            if is_lost {
                list(lists, key, url);
            }
        }
        let (group, outcome) = match (ending.outcome, steps.lockout) {
            (wall @ RequestOutcome::Redirected, _) => (group_of(steps.redirect), wall),
            (_, Some(lockout)) => (group_of(None), lockout),
            _ => return,
        };
        for (key, mut url) in suspects.take(group) {
            url.ending.outcome = outcome;
            url.at = count;
            lists.iter_mut().find_map(|list| list.remove(key));
            list(lists, key, url);
        }
    }

    /// Oldest first. Also says whether that is all of those that are worth a later run, and all of
    /// the others.
    pub fn find(&self, query: LostQuery) -> (Vec<Arc<LostUrl>>, [bool; 2]) {
        let (run, count) = match query {
            LostQuery::Since(count) => (None, count),
            LostQuery::Run(run, count) => (Some(run), count),
        };
        let lists = self.lists.lock();
        let newer = lists.iter().flat_map(|list| {
            list.urls
                .iter()
                .map(|(_, url)| url)
                .take_while(|url| url.at > count)
        });
        let mut urls: Vec<_> = newer
            .filter(|url| run.is_none() || url.run == run)
            .cloned()
            .collect();
        let is_complete = lists.each_ref().map(|list| list.dropped_up_to <= count);
        drop(lists);
        urls.reverse();
        urls.sort_by_key(|url| url.at);
        (urls, is_complete)
    }
}

fn list(lists: &mut [List; 2], key: u64, url: LostUrl) {
    let index = usize::from(!url.ending.outcome.is_worth_a_later_run());
    lists[index].push(key, url, MAX_BYTES[index]);
}

impl List {
    fn remove(&mut self, key: u64) -> Option<Arc<LostUrl>> {
        self.urls.pop(&key).inspect(|url| self.bytes -= url.bytes())
    }

    fn push(&mut self, key: u64, url: LostUrl, max_bytes: usize) {
        self.bytes += url.bytes();
        self.urls.put(key, Arc::new(url));
        while self.bytes > max_bytes
            && let Some((_, oldest)) = self.urls.pop_lru()
        {
            self.bytes -= oldest.bytes();
            self.dropped_up_to = oldest.at;
        }
    }
}
