//! What the API tells a run about itself. Its id is a secret, and is all the authorisation that
//! this needs.

use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::hosts::HostReport;
use super::lost::LostCount;
use crate::proxy::{Proxy, Run};

#[derive(Serialize, Deserialize)]
pub struct RunReport {
    pub requests: u64,
    /// Each host's state, with the totals, the footprint and the queue of this run alone.
    pub hosts: Vec<HostReport>,
    pub lost: Vec<LostCount>,
    /// A host for which the scraper would not take our certificate.
    pub distrusted: Option<String>,
}

impl RunReport {
    pub fn of(run: &Run, proxy: &Proxy) -> Self {
        let scheduler = &proxy.fetcher.scheduler;
        let mut hosts = Vec::new();
        match run.shares() {
            None => hosts.extend(
                scheduler
                    .rows()
                    .0
                    .iter()
                    .map(|row| HostReport::of(row, proxy)),
            ),
            Some(shares) => {
                for (host, share) in shares {
                    let Some(row) = scheduler.row(&host) else {
                        continue;
                    };
                    hosts.push(HostReport {
                        queued: share.waiting(),
                        ..HostReport::of_share(&row, &share, proxy)
                    });
                }
            }
        }
        let lost = LostCount::of(&proxy.lost, run.lost_urls());
        Self {
            requests: run.requests.load(Relaxed),
            hosts,
            lost,
            distrusted: run.distrust.host().map(|host| host.to_string()),
        }
    }
}
