//! Answers from disk alone, whatever a page's age.

use std::sync::Arc;

use http::{Request, request};

use super::entry::CacheEntry;
use super::request::CacheRequest;
use super::status::{CacheOutcome, not_stored};
use super::{Cache, hit, may_be_answered};
use crate::fetch::{FetchStats, RequestContext};
use crate::net::stream::Body;
use crate::scheduler::CacheResult;

impl Cache {
    /// It is given no fetcher, and so cannot reach a site.
    pub async fn replay(&self, context: &RequestContext, request: Request<Body>) -> CacheOutcome {
        if may_be_answered(context, &request) {
            let (head, _) = request.into_parts();
            if let Some(entry) = self.stored(context, &head).await {
                return hit(context, &entry, &head.headers, CacheResult::Hit);
            }
        }
        (
            Err(not_stored()),
            FetchStats {
                waited: context.waited,
                ..FetchStats::default()
            },
        )
    }

    async fn stored(&self, context: &RequestContext, head: &request::Parts) -> Option<CacheEntry> {
        let disk = self.store(context).await.disk?;
        // The run is followed whatever the mode, since the page may have been kept for a duration.
        let run = self.runs.lock().of(&context.client);
        let asked = CacheRequest {
            is_offline: true,
            ..self.note_read(context, head, Some(run))
        };
        disk.get(&Arc::new(asked)).await
    }
}
