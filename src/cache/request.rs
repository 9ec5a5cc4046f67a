//! A request as the cache sees it.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use http::HeaderMap;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::keys::{CacheKey, Keys};
use super::runs::{FollowedRun, Past};
use crate::fetch::Client;
use crate::settings::{CacheMode, Policy};

/// The parts of a request that the cache needs in order to find or store its response.
pub struct CacheRequest {
    pub url: String,
    pub headers: HeaderMap,
    pub keys: Keys,
    pub client: Client,
    pub policy: Arc<Policy>,
    /// Whether a response of either mode will do.
    pub is_offline: bool,
    /// Runs are followed only under a duration, and offline.
    pub run: Option<FollowedRun>,
    pub past: Past,
    /// When the request came, by both clocks.
    pub at: Instant,
    pub since_1970: Duration,
}

impl CacheRequest {
    pub fn kept_for(&self) -> Option<Duration> {
        if let CacheMode::Keep(span) = self.policy.cache {
            Some(span)
        } else {
            None
        }
    }
}

pub fn since_1970() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// How a page was asked for. This is part of the disk's format. The first release's pages have the
/// default.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Occasion {
    pub(super) preferences: Option<CacheKey>,
    pub(super) referer: Option<CacheKey>,
    /// What the run had written to the site.
    pub(super) writes: CacheKey,
    /// Since 1970.
    pub asked_at: Duration,
}

impl Occasion {
    pub fn of(asked: &CacheRequest) -> Self {
        Self {
            preferences: Some(asked.keys.preferences),
            referer: Some(asked.keys.referer),
            writes: asked.past.writes,
            asked_at: asked.since_1970,
        }
    }
}
