//! Judges crawls from the site's side.

use std::ops::Range;

use crate::simulation::crawl::Crawl;
use crate::simulation::sites::limiters::SiteLimiter;
use crate::simulation::sites::population::{crawl_time, draw};

#[derive(Clone, Copy, Debug)]
pub struct Score {
    /// Pages served over the site's steady limit, cold start included, at most 1.
    pub goodput: f64,
    /// The share of requests that the site had to refuse because of the load.
    pub refused: f64,
    /// The site's mean time for a page, over that when it is idle.
    pub slowdown: f64,
}

impl Score {
    pub fn of(crawl: &Crawl) -> Self {
        let pages: Vec<f64> = crawl
            .visits
            .iter()
            .filter(|visit| visit.is_served)
            .map(|visit| visit.takes)
            .collect();
        // Under `max_rate`, a request that fails has used its turn.
        let usable = if let SiteLimiter::None = crawl.site.limiter {
            1.0 - crawl.site.noise.0
        } else {
            1.0
        };
        // No one can crawl through a long stray wait.
        let usable = usable
            * (1.0
                - crawl
                    .site
                    .stray
                    .map_or(0.0, |(_, wait)| if wait >= 10.0 { wait } else { 0.0 })
                    / crawl.now);
        Self {
            goodput: (pages.len() as f64 / (crawl.site.capacity(crawl.now) * usable)).min(1.0),
            refused: crawl
                .visits
                .iter()
                .filter(|visit| visit.is_provoked)
                .count() as f64
                / crawl.visits.len() as f64,
            slowdown: pages.iter().sum::<f64>() / pages.len() as f64 / crawl.site.service,
        }
    }

    pub fn of_drawn_site(kind: &str, rates: Range<f64>, seed: u64) -> Self {
        let site = draw(kind, rates, seed);
        let seconds = crawl_time(site.rate_at(0.0));
        Self::of(Crawl::new(site, seed).run_until(seconds))
    }

    pub fn mean(scores: &[Self]) -> Self {
        let mean =
            |field: fn(&Self) -> f64| scores.iter().map(field).sum::<f64>() / scores.len() as f64;
        Self {
            goodput: mean(|score| score.goodput),
            refused: mean(|score| score.refused),
            slowdown: mean(|score| score.slowdown),
        }
    }
}
