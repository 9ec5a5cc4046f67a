//! For hosts with `observe`: notes what the proxy would have done, had it been allowed to act.

use std::num::NonZeroUsize;

use http::{Method, StatusCode, header, request};
use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::RequestContext;
use crate::history::Finding;
use crate::net::origin::Host;
use crate::politeness::{Observation, Seconds};
use crate::signal::{Kind, Signal};
use crate::util::hash::hash;

const MAX_HOSTS: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();
const MAX_PAGES: NonZeroUsize = NonZeroUsize::new(262_144).unwrap();
/// So many of a host's forbidden paths are kept as examples, each cut to this length.
const MAX_EXAMPLES: usize = 5;
const MAX_EXAMPLE_CHARS: usize = 120;

#[derive(smart_default::SmartDefault)]
pub struct Observer {
    #[default(Instant::now())]
    began: Instant,
    #[default(Mutex::new(LruCache::sparse(MAX_HOSTS)))]
    hosts: Mutex<LruCache<Host, ObservedHost>>,
    /// Hashes of the pages that have been served.
    #[default(Mutex::new(LruCache::sparse(MAX_PAGES)))]
    pages: Mutex<LruCache<u64, ()>>,
}

#[derive(Clone, Default)]
pub struct ObservedHost {
    pub observation: Observation,
    pub disallowed_paths: Vec<String>,
    pub crawl_delay: Option<Seconds>,
}

impl Observer {
    pub fn host(&self, host: &Host) -> Option<ObservedHost> {
        self.hosts.lock().peek(host).cloned()
    }

    /// Whether the site has asked for a wait that is not over.
    pub fn is_in_a_wait(&self, host: &Host) -> bool {
        self.change(host, |known, now| now < known.observation.wait_until)
    }

    /// `page` is a hash of the URL, or `None` for the proxy's own request for robots.txt.
    pub fn note_response(
        &self,
        context: &RequestContext,
        (head, page): (&request::Parts, Option<u64>),
        status: StatusCode,
        signal: &Signal,
    ) {
        self.change(&context.origin.host, |ObservedHost { observation, .. }, now| {
            observation.note_wait(signal, context.policy.max_pause.as_secs_f64(), now);
            page.inspect(|_| observation.note_page(signal, now));
        });
        let Some(page) = page else { return };
        let is_whole_page =
            head.method == Method::GET && status == StatusCode::OK && !head.headers.contains_key(header::RANGE);
        let is_repeated = || self.pages.lock().put(hash((page, context.host.budgets.asked.credential)), ()).is_some();
        match signal.kind {
            Kind::Throttled | Kind::Unavailable | Kind::Deferred => context.note_finding(Finding::Throttled),
            Kind::Blocked => context.note_finding(Finding::Blocked),
            Kind::Served if is_whole_page && is_repeated() => context.note_finding(Finding::Repeated),
            _ => {}
        }
    }

    pub fn note_crawl_delay(&self, host: &Host, delay: Seconds) {
        self.change(host, |known, _| known.crawl_delay = Some(delay));
    }

    /// Forgets the hosts that a reload has stopped observing.
    pub fn keep_only(&self, is_observed: impl Fn(&Host) -> bool) {
        let hosts = &mut *self.hosts.lock();
        let gone: Vec<Host> = hosts.iter().map(|(host, _)| host).filter(|host| !is_observed(host)).cloned().collect();
        gone.iter().for_each(|host| _ = hosts.pop(host));
    }

    pub fn note_disallowed(&self, context: &RequestContext) {
        context.note_finding(Finding::Disallowed);
        let path = context.trace.target.path.split('?').next().unwrap_or_default();
        let path: String = crate::net::redact::url(path).chars().take(MAX_EXAMPLE_CHARS).collect();
        self.change(&context.origin.host, |ObservedHost { disallowed_paths: paths, .. }, _| {
            if paths.len() < MAX_EXAMPLES && !paths.contains(&path) {
                paths.push(path);
            }
        });
    }

    fn change<T>(&self, host: &Host, change: impl FnOnce(&mut ObservedHost, Seconds) -> T) -> T {
        change(self.hosts.lock().get_or_insert_mut_ref(host, ObservedHost::default), self.began.elapsed().as_secs_f64())
    }
}
