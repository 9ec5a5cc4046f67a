//! Keeps robots.txt on disk, so that runs one after another ask for it once.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, response};
use tokio::time::Instant;

use super::Cache;
use super::body::StoredBody;
use super::disk::DiskStore;
use super::entry::CacheEntry;
use super::keys::Keys;
use super::request::CacheRequest;
use crate::fetch::{AnswerSource, RequestContext};
use crate::settings::Mode;

impl Cache {
    /// The response as the site sent it, and its age.
    pub async fn saved_robots_txt(
        &self,
        context: &RequestContext,
    ) -> Option<(response::Parts, Bytes, Duration)> {
        let disk = self.robots_store(context).await?;
        let entry = disk.get(&self.robots_request(context)).await?;
        let age = entry.age(Instant::now());
        if let StoredBody::Memory(body) = entry.body {
            Some((entry.head, body, age))
        } else {
            None
        }
    }

    pub async fn save_robots_txt(
        &self,
        context: &RequestContext,
        head: &response::Parts,
        body: &[u8],
    ) {
        if let Some(disk) = self.robots_store(context).await {
            let asked = self.robots_request(context);
            let entry = CacheEntry::for_anyone(&asked, head, (Instant::now(), SystemTime::now()));
            disk.put(asked, entry, disk.space.spool(body.into()), None, None)
                .await;
        }
    }

    /// Observing stores nothing.
    async fn robots_store(&self, context: &RequestContext) -> Option<Arc<DiskStore>> {
        match context.policy.mode() {
            Mode::Observe { .. } if context.source != AnswerSource::Store => None,
            _ => self.disk().await,
        }
    }

    fn robots_request(&self, context: &RequestContext) -> Arc<CacheRequest> {
        Arc::new(CacheRequest {
            keys: Keys::of_robots_txt(self.secret, context),
            // It is kept for its day whatever the mode, as offline.
            is_offline: true,
            ..self.request(context, "/robots.txt", HeaderMap::new(), None)
        })
    }
}
