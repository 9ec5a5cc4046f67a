//! Numbers and counts requests, and keeps the URLs that ran out of attempts or time, which `politeproxy run` asks about.

use std::fmt;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use http::{HeaderMap, HeaderName, HeaderValue};
use lru::LruCache;
use parking_lot::Mutex;

use crate::fetch::Counted;
use crate::net::url_path;

const MAX_BYTES: usize = 32 << 20;
const BYTES_PER_URL: usize = 96;

#[derive(smart_default::SmartDefault)]
pub struct RequestTracker {
    /// Random, so that ids differ between instances and across restarts.
    #[default(rand::random())]
    first_id: u64,
    requests: AtomicU64,
    unanswered: Arc<AtomicU32>,
    has_failures: AtomicBool,
    failed: Mutex<Failed>,
}

#[derive(smart_default::SmartDefault)]
struct Failed {
    /// Each with the count of requests at its failure.
    #[default(LruCache::unbounded())]
    urls: LruCache<String, u64>,
    bytes: usize,
    /// The count at the failure of the newest URL that had to be dropped.
    dropped_up_to: u64,
}

/// Names a request in its response and in the log.
#[derive(Clone, Copy)]
pub struct RequestId(u64);

impl RequestId {
    pub fn add_to(self, headers: &mut HeaderMap) {
        const NAME: HeaderName = HeaderName::from_static("politeproxy-request-id");
        // Formatting to a string would cost a second allocation.
        let mut digits = [0; 16];
        _ = write!(&mut digits[..], "{self}");
        headers.insert(NAME, HeaderValue::from_bytes(&digits).expect("it is hexadecimal"));
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

impl RequestTracker {
    /// Gives the request its id, and a guard that counts it as unanswered unless `most` requests are already.
    pub fn begin_request(&self, most: u32) -> (RequestId, Option<Counted>) {
        let id = RequestId(self.first_id.wrapping_add(self.requests.fetch_add(1, Ordering::Relaxed)));
        let others = self.unanswered.fetch_add(1, Ordering::Relaxed);
        let counted = scopeguard::guard(self.unanswered.clone(), |count| _ = count.fetch_sub(1, Ordering::Relaxed));
        (id, (others < most).then(|| Arc::new(counted) as Counted))
    }

    pub fn requests(&self) -> u64 {
        self.requests.load(Ordering::Relaxed)
    }

    pub fn failed(&self, url: String) {
        self.has_failures.store(true, Ordering::Relaxed);
        let (failed, bytes) = (&mut *self.failed.lock(), url.len() + BYTES_PER_URL);
        failed.bytes += if failed.urls.put(url, self.requests()).is_none() { bytes } else { 0 };
        while failed.bytes > MAX_BYTES
            && let Some((oldest, count)) = failed.urls.pop_lru()
        {
            (failed.bytes, failed.dropped_up_to) = (failed.bytes - oldest.len() - BYTES_PER_URL, count);
        }
    }

    /// The scraper's own retry may have got what failed before.
    pub fn succeeded(&self, url: impl FnOnce() -> String) {
        if !self.has_failures.load(Ordering::Relaxed) {
            return;
        }
        let (url, failed) = (url(), &mut *self.failed.lock());
        if failed.urls.pop(&url).is_some() {
            failed.bytes -= url.len() + BYTES_PER_URL;
        }
    }

    /// Those that failed after request number `count` had come, oldest first, and whether that is all of them.
    pub fn failed_since(&self, count: u64) -> (Vec<String>, bool) {
        let failed = self.failed.lock();
        let urls = failed.urls.iter().rev().filter(|&(_, &at)| at > count).map(|(url, _)| url_path::printable(url));
        (urls.collect(), failed.dropped_up_to <= count)
    }
}
