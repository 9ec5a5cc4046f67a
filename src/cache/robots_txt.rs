//! Keeps robots.txt on disk, for hosts whose pages are kept there.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, response};
use tokio::time::Instant;

use super::Cache;
use super::body::StoredBody;
use super::entry::CacheEntry;
use super::keys::Keys;
use super::request::CacheRequest;
use crate::fetch::RequestContext;

impl Cache {
    /// The response as the site sent it, and its age.
    pub async fn saved_robots_txt(
        &self,
        context: &RequestContext,
    ) -> Option<(response::Parts, Bytes, Duration)> {
        let entry = self
            .store(context)
            .await
            .disk?
            .get(&self.robots_request(context))
            .await?;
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
        if let Some(disk) = self.store(context).await.disk {
            let asked = self.robots_request(context);
            let entry = CacheEntry::for_anyone(&asked, head, (Instant::now(), SystemTime::now()));
            disk.put(asked, entry, disk.space.spool(body.into()), None, None)
                .await;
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
