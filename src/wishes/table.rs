//! What each host has been seen to say, for the status and the summary. Nothing is decided from it.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::HeaderValue;
use lru::LruCache;
use parking_lot::Mutex;

use super::statement::{Statement, shown};
use crate::net::origin::Host;

const MAX_HOSTS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const MAX_LINES: usize = 8;

#[derive(Clone, Default)]
pub struct HostWishes {
    pub in_robots_txt: Vec<String>,
    pub in_headers: Vec<String>,
    /// What the latest block asked for a page, if it asked for money.
    pub price: Option<String>,
}

#[derive(smart_default::SmartDefault)]
pub struct Wishes {
    #[default(Mutex::new(LruCache::sparse(MAX_HOSTS)))]
    hosts: Mutex<LruCache<Host, HostWishes>>,
    /// Spares requests the lock until some host has said something.
    is_in_use: AtomicBool,
}

impl Wishes {
    pub fn of(&self, host: &Host) -> HostWishes {
        self.hosts.lock().peek(host).cloned().unwrap_or_default()
    }

    pub fn note_robots_txt(&self, host: &Host, statements: &[&Statement]) {
        let texts = || {
            statements
                .iter()
                .take(MAX_LINES)
                .map(|statement| &statement.text)
        };
        self.change(host, !statements.is_empty(), |known| {
            if !texts().eq(&known.in_robots_txt) {
                known.in_robots_txt = texts().cloned().collect();
            }
        });
    }

    /// Pages can differ, so the latest few statements are kept.
    pub fn note_headers(&self, host: &Host, statements: &[Statement]) {
        for Statement { text, .. } in statements {
            self.change(
                host,
                true,
                |HostWishes {
                     in_headers: known, ..
                 }| {
                    if !known.contains(text) {
                        known.drain(..known.len().saturating_sub(MAX_LINES - 1));
                        known.push(text.clone());
                    }
                },
            );
        }
    }

    pub fn note_block(&self, host: &Host, price: Option<&HeaderValue>) {
        let price = price.map(|price| shown(price.as_bytes()));
        self.change(host, price.is_some(), |known| {
            if price.is_some() && known.price != price {
                tracing::warn!(
                    host = host.as_str(),
                    price,
                    "host charges for crawling; the proxy never pays"
                );
            }
            known.price = price;
        });
    }

    fn change(&self, host: &Host, has_news: bool, change: impl FnOnce(&mut HostWishes)) {
        if has_news {
            self.is_in_use.store(true, Relaxed);
            change(
                self.hosts
                    .lock()
                    .get_or_insert_mut_ref(host, HostWishes::default),
            );
        } else if self.is_in_use.load(Relaxed)
            && let Some(known) = self.hosts.lock().peek_mut(host)
        {
            change(known);
        }
    }
}
