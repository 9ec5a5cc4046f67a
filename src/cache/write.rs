//! A write is a request with an unsafe method, such as POST. It removes the pages of its URL (RFC
//! 9111, section 4.4), ends its session's private pages, and becomes part of its run's past.

use std::sync::Arc;

use http::{Request, Response, header};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use url::{Position, Url};

use super::keys::{CacheKey, WriteHasher};
use super::request::CacheRequest;
use super::runs::FollowedRuns;
use super::sessions;
use super::stores::Store;
use crate::net::origin::Origin;
use crate::net::stream::Body;

/// Takes effect on drop too, because a request may change a page even if its client leaves.
pub struct Write<'a> {
    /// `None` once the write has taken effect, or is cancelled.
    store: Option<Store>,
    runs: &'a Mutex<FollowedRuns>,
    asked: CacheRequest,
    hasher: Arc<Mutex<WriteHasher>>,
    changed_urls: Vec<CacheKey>,
}

impl<'a> Write<'a> {
    /// Also gives the request to send.
    pub fn begin(
        store: Store,
        runs: &'a Mutex<FollowedRuns>,
        asked: CacheRequest,
        mut request: Request<Body>,
    ) -> (Self, Request<Body>) {
        let hasher = Arc::new(Mutex::new(WriteHasher::new(&asked.keys, request.method())));
        if asked.run.is_some() {
            request = request.map(|body| hashed(body, hasher.clone()));
        }
        let changed_urls = vec![asked.keys.url];
        (
            Self {
                store: Some(store),
                runs,
                asked,
                hasher,
                changed_urls,
            },
            request,
        )
    }

    pub fn answered<B>(&mut self, response: &Response<B>, origin: &Origin) {
        if response.status().as_u16() >= 400 {
            self.changed_urls.clear();
            return;
        }
        let Ok(base) = Url::parse(&self.asked.url) else {
            return;
        };
        for name in [header::LOCATION, header::CONTENT_LOCATION] {
            if let Some(value) = response.headers().get(name)
                && let Ok(text) = value.to_str()
                && let Ok(url) = base.join(text)
                && url.origin() == base.origin()
            {
                let url = origin.url(&url[Position::BeforePath..Position::AfterQuery]);
                self.changed_urls.push(self.asked.keys.of_url(&url));
            }
        }
    }

    /// For a write that never reached the site.
    pub fn cancel(&mut self) {
        self.store = None;
    }

    /// Waits for the disk, so that the client's next request does not find an old page.
    pub async fn finish(mut self) {
        if let Some(saving) = self.take_effect() {
            _ = saving.await;
        }
    }

    fn take_effect(&mut self) -> Option<JoinHandle<()>> {
        let store = self.store.take()?;
        if let Some(run) = &self.asked.run {
            self.runs
                .lock()
                .note_write(run, self.asked.keys.site, self.hasher.lock().finish());
        }
        let urls = std::mem::take(&mut self.changed_urls);
        let slots = sessions::written_by(&self.asked);
        store.memory.lock().invalidate(&urls, &slots);
        let disk = store.disk?;
        let runtime = tokio::runtime::Handle::try_current().ok()?;
        Some(runtime.spawn(async move { disk.invalidate(urls, slots).await }))
    }
}

impl Drop for Write<'_> {
    fn drop(&mut self) {
        self.take_effect();
    }
}

fn hashed(body: Body, hasher: Arc<Mutex<WriteHasher>>) -> Body {
    let hashing = body.inspect_frame(move |frame| {
        if let Some(data) = frame.data_ref() {
            hasher.lock().add(data);
        }
    });
    hashing.boxed_unsync()
}
