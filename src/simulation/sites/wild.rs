//! Draws sites that have no one clean limiter, or no clean refusal. A scraper with a dozen workers
//! crawls each.

use std::collections::VecDeque;
use std::ops::Range;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::limiters::SiteLimiter;
use super::population::{bucket, crawl_time, spread, workers};
use super::site::{Refusal, Site};
use crate::politeness::Seconds;
use crate::simulation::crawl::{Crawl, ample_limits};

pub const WILD_KINDS: [&str; 12] = [
    "closes, token bucket",
    "closes, leaky bucket",
    "closes, window",
    "closes, concurrency cap",
    "bare 503, window",
    "long stray wait",
    "long stray wait, no limit",
    "two tiers",
    "rival",
    "edge cache",
    "delays, then 503",
    "heavy tail",
];
const WORKERS: u32 = 12;

pub fn fixed_window(length: Seconds, ends: Seconds) -> SiteLimiter {
    SiteLimiter::FixedWindow {
        length,
        is_aligned: true,
        ends,
        used: 0.0,
    }
}

pub fn sliding_window(length: Seconds) -> SiteLimiter {
    SiteLimiter::SlidingWindow {
        length,
        counts_refused: false,
        counted: VecDeque::new(),
    }
}

/// A crawl by a dozen workers that has not begun.
pub fn small_crawl(site: Site, seed: u64) -> Crawl {
    let limits = ample_limits(&site);
    let mut crawl = Crawl::idle(site, limits, seed);
    crawl.add_workers(WORKERS);
    crawl
}

pub fn crawl_wild_site(kind: &str, rates: Range<f64>, seed: u64) -> Crawl {
    let site = draw_wild(kind, rates, seed);
    let seconds = crawl_time(site.capacity(1.0));
    let mut crawl = small_crawl(site, seed);
    crawl.run_until(seconds);
    crawl
}

pub fn draw_wild(kind: &str, rates: Range<f64>, seed: u64) -> Site {
    let index = WILD_KINDS.iter().position(|&k| k == kind).unwrap();
    let random = &mut SmallRng::seed_from_u64(!(seed * WILD_KINDS.len() as u64 + index as u64));
    let rate = spread(random, rates);
    // The workers must be enough to reach the limit.
    let latency = spread(random, 0.01..0.5).min(4.0 / rate);
    let whole = |length: Seconds| (length * rate).round().max(2.0) / rate;
    let length = whole(spread(random, 1.0..30.0));
    let phase = random.random::<f64>();
    let window = if random.random() {
        fixed_window(length, -length * phase)
    } else {
        sliding_window(length)
    };
    let burst = spread(random, 3.0..30.0);
    let open = *[Refusal::RetryAfter, Refusal::RetryAfter, Refusal::Bare429]
        .choose(random)
        .unwrap();
    let mut site = Site::new(bucket(burst / rate), rate, open, latency);
    site.round_trip = latency * random.random_range(0.05..0.3);
    site.service -= site.round_trip;
    match kind {
        "closes, token bucket" => site.refusal = Refusal::Failure,
        "closes, leaky bucket" => {
            site.limiter = bucket(0.0);
            site.refusal = Refusal::Failure;
        }
        "closes, window" => {
            site.limiter = window;
            site.refusal = Refusal::Failure;
        }
        "closes, concurrency cap" => {
            let slots = random.random_range(1..=8);
            site.limiter = workers(slots, false);
            site.refusal = Refusal::Failure;
            site.round_trip = site.round_trip.min(slots as f64 / rate * 0.05);
            site.service = slots as f64 / rate - site.round_trip;
        }
        "bare 503, window" => {
            site.limiter = window;
            site.refusal = Refusal::Bare503;
        }
        "long stray wait" | "long stray wait, no limit" => {
            site.limiter = if kind == "long stray wait" {
                site.limiter
            } else {
                SiteLimiter::None
            };
            site.stray = Some((
                spread(random, 2.0..100.0) as u64,
                spread(random, 10.0..60.0).round(),
            ));
        }
        "two tiers" => {
            let length = whole(30.0);
            let quick = rate * spread(random, 1.5..6.0);
            site.limiter = fixed_window(length, -length * phase);
            site.refusal = Refusal::RetryAfter;
            site.first_tier = Some((bucket(burst / quick), quick));
        }
        "rival" => {
            let total = rate / (1.0 - random.random_range(0.15..0.5));
            site.rates[0].1 = total;
            site.rival.0 = total - rate;
            site.limiter = bucket(spread(random, 8.0..40.0) / total);
        }
        "edge cache" => {
            site.cached_share = random.random_range(0.2..0.7);
            site.rates[0].1 *= 1.0 - site.cached_share;
            site.limiter = bucket(spread(random, 5.0..30.0) / site.rates[0].1);
        }
        "delays, then 503" => {
            site.limiter = SiteLimiter::Shaper {
                depth: burst / rate,
                free_at: 0.0,
            };
            site.refusal = Refusal::Bare503;
        }
        _ => site.scatter = random.random_range(0.7..1.2),
    }
    site
}
