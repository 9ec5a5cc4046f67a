//! For hosts with `observe`: notes what the proxy would have done, had it been allowed to act.

use std::num::NonZeroUsize;
use std::sync::Arc;

use http::{Method, StatusCode, header, request};
use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::RequestContext;
use crate::history::Finding;
use crate::net::origin::Host;
use crate::politeness::{Class, Observation, Seconds};
use crate::signal::Signal;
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

/// One request to an observed host.
pub struct ObservedRequest {
    observer: Arc<Observer>,
    context: RequestContext,
    /// A hash of the URL, or `None` for the proxy's own request for robots.txt.
    page: Option<u64>,
    asks_for_whole_page: bool,
}

impl Observer {
    pub fn host(&self, host: &Host) -> Option<ObservedHost> {
        self.hosts.lock().peek(host).cloned()
    }

    /// Whether the site has asked for a wait that is not over.
    pub fn is_in_a_wait(&self, host: &Host) -> bool {
        self.change(host, |known, now| now < known.observation.wait_until)
    }

    pub fn note_crawl_delay(&self, host: &Host, delay: Seconds) {
        self.change(host, |known, _| known.crawl_delay = Some(delay));
    }

    /// Forgets the hosts that a reload has stopped observing.
    pub fn keep_only(&self, is_observed: impl Fn(&Host) -> bool) {
        let hosts = &mut *self.hosts.lock();
        let gone: Vec<Host> = hosts
            .iter()
            .map(|(host, _)| host)
            .filter(|host| !is_observed(host))
            .cloned()
            .collect();
        for host in &gone {
            hosts.pop(host);
        }
    }

    pub fn note_disallowed(&self, context: &RequestContext) {
        context.note_finding(Finding::Disallowed);
        let path = context
            .trace
            .target
            .path
            .split('?')
            .next()
            .unwrap_or_default();
        let path: String = crate::net::redact::url(path)
            .chars()
            .take(MAX_EXAMPLE_CHARS)
            .collect();
        self.change(
            &context.origin.host,
            |ObservedHost {
                 disallowed_paths: paths,
                 ..
             },
             _| {
                if paths.len() < MAX_EXAMPLES && !paths.contains(&path) {
                    paths.push(path);
                }
            },
        );
    }

    fn change<T>(&self, host: &Host, change: impl FnOnce(&mut ObservedHost, Seconds) -> T) -> T {
        change(
            self.hosts
                .lock()
                .get_or_insert_mut_ref(host, ObservedHost::default),
            self.began.elapsed().as_secs_f64(),
        )
    }
}

impl ObservedRequest {
    pub fn new(
        observer: &Arc<Observer>,
        context: &RequestContext,
        head: &request::Parts,
        page: Option<u64>,
    ) -> Self {
        Self {
            observer: observer.clone(),
            context: context.clone(),
            page,
            asks_for_whole_page: head.method == Method::GET
                && !head.headers.contains_key(header::RANGE),
        }
    }

    pub fn note_send(&self) {
        if self.page.is_some() && self.observer.is_in_a_wait(&self.context.origin.host) {
            self.context.note_finding(Finding::Early);
        }
    }

    pub fn note_response(&self, status: StatusCode, signal: &Signal) {
        let Self {
            observer, context, ..
        } = self;
        observer.change(
            &context.origin.host,
            |ObservedHost { observation, .. }, now| {
                observation.note_wait(signal, context.policy.max_pause.as_secs_f64(), now);
                if self.page.is_some() {
                    observation.note_page(signal, now);
                }
            },
        );
        let Some(page) = self.page else { return };
        let is_whole_page = self.asks_for_whole_page && status == StatusCode::OK;
        let credential = context.host.budgets.request.asked.credential;
        let is_repeated = || {
            observer
                .pages
                .lock()
                .put(hash((page, credential)), ())
                .is_some()
        };
        match Class::of(signal.kind) {
            Class::Throttle | Class::Overload => context.note_finding(Finding::Throttled),
            Class::Block => context.note_finding(Finding::Blocked),
            Class::Page if is_whole_page && is_repeated() => {
                context.note_finding(Finding::Repeated)
            }
            _ => {}
        }
    }
}
