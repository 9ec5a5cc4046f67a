//! The URLs that did not end well, as the API shows them.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::requests::shown_url;
use crate::history::{LostQuery, LostUrl, LostUrls, RequestOutcome};
use crate::net::url_path;
use crate::scheduler::rounded;

/// Those that are worth a later run, exactly as they were asked for.
#[derive(Serialize, Deserialize)]
pub struct FailedUrls {
    pub urls: Vec<String>,
    pub is_complete: bool,
}

/// All of them, with their secrets masked.
#[derive(Serialize, Deserialize)]
pub struct LostList {
    pub urls: Vec<LostReport>,
    pub is_complete: bool,
}

/// A line of `run --report`.
#[derive(Serialize, Deserialize)]
pub struct LostReport {
    pub url: String,
    pub status: Option<u16>,
    pub reason: RequestOutcome,
    pub retryable: bool,
    pub explanation: String,
    pub method: String,
    pub requests: u32,
    pub attempts: u32,
    pub waited_seconds: f64,
    pub id: String,
}

/// How many URLs of one host were lost for one reason. It names none, so anyone who may list hosts
/// may read it.
#[derive(Clone, Serialize, Deserialize)]
pub struct LostCount {
    pub host: String,
    pub reason: RequestOutcome,
    pub retryable: bool,
    pub urls: u64,
    /// The longest that one of them was held.
    pub longest_wait_seconds: f64,
}

impl FailedUrls {
    pub fn of(lost: &LostUrls, query: LostQuery) -> Self {
        let (all, [is_complete, _]) = lost.find(query);
        let mut seen = HashSet::new();
        // A tunnel has no path, and so no URL.
        let listed = all
            .iter()
            .filter(|url| url.ending.outcome.is_worth_a_later_run() && !url.target.path.is_empty());
        let urls = listed.map(|url| url_path::printable(&url.target.origin.url(&url.target.path)));
        Self {
            urls: urls.filter(|url| seen.insert(url.clone())).collect(),
            is_complete,
        }
    }
}

impl LostList {
    pub fn of(lost: &LostUrls, query: LostQuery) -> Self {
        let (all, is_complete) = lost.find(query);
        Self {
            urls: all.iter().map(|url| LostReport::of(url)).collect(),
            is_complete: is_complete == [true; 2],
        }
    }
}

impl LostReport {
    fn of(url: &LostUrl) -> Self {
        Self {
            url: shown_url(&url.target),
            status: url.ending.status,
            reason: url.ending.outcome,
            retryable: url.ending.outcome.is_retryable(),
            explanation: url_path::printable(url.ending.explanation()),
            method: url.target.method.to_string(),
            requests: url.requests,
            attempts: url.attempts,
            waited_seconds: rounded(url.waited_seconds.into()),
            id: url.id.to_string(),
        }
    }
}

impl LostCount {
    pub fn of(lost: &LostUrls, query: LostQuery) -> Vec<Self> {
        let all = lost.find(query).0;
        let mut counts = BTreeMap::new();
        for url in &all {
            let host = url.target.origin.host.as_str();
            let reason = url.ending.outcome;
            // By name, since the site's `blocked` and the proxy's are one reason to the reader.
            let count = counts
                .entry((host, reason.as_str()))
                .or_insert_with(|| Self {
                    host: host.into(),
                    reason,
                    retryable: reason.is_retryable(),
                    urls: 0,
                    longest_wait_seconds: 0.0,
                });
            count.urls += 1;
            count.longest_wait_seconds = count
                .longest_wait_seconds
                .max(rounded(url.waited_seconds.into()));
        }
        counts.into_values().collect()
    }
}
