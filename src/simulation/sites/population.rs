//! Draws sites at random. The controller is tuned on these, and never on a fixed few.

use std::collections::VecDeque;
use std::ops::Range;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::limiters::SiteLimiter;
use super::site::{Refusal, Site};
use crate::politeness::Seconds;

pub const KINDS: [&str; 14] = [
    "token bucket",
    "leaky bucket",
    "deep burst",
    "fixed window",
    "sliding window",
    "counts refusals",
    "penalty",
    "concurrency cap",
    "overload",
    "noisy",
    "shifting",
    "published quota",
    "no limit, noisy",
    "no limit, one 429",
];

/// Long enough for a slow site to serve a few hundred pages.
pub fn crawl_time(rate: f64) -> Seconds {
    (360.0 / rate).max(180.0)
}

pub fn bucket(depth: Seconds) -> SiteLimiter {
    SiteLimiter::Bucket {
        depth,
        spent: 0.0,
        at: 0.0,
    }
}

pub fn workers(slots: usize, queues: bool) -> SiteLimiter {
    SiteLimiter::Workers {
        busy_until: vec![0.0; slots],
        queues,
    }
}

pub fn draw(kind: &str, rates: Range<f64>, seed: u64) -> Site {
    let random = &mut SmallRng::seed_from_u64(
        seed * KINDS.len() as u64 + KINDS.iter().position(|&k| k == kind).unwrap() as u64,
    );
    let rate = spread(random, rates);
    let latency = spread(random, 0.005..3.0);
    // A window holds a whole number of requests, and at least two.
    let length = (spread(random, 1.0..60.0) * rate).round().max(2.0) / rate;
    let fixed = SiteLimiter::FixedWindow {
        length,
        is_aligned: random.random(),
        ends: -length * random.random::<f64>(),
        used: 0.0,
    };
    let sliding = |counts_refused| SiteLimiter::SlidingWindow {
        length,
        counts_refused,
        counted: VecDeque::new(),
    };
    let shallow = bucket(spread(random, 0.2..3.0).max(2.0 / rate));
    let slots = (rate * latency).round().clamp(1.0, 48.0);
    let limiters = match kind {
        "leaky bucket" => vec![
            bucket(0.0),
            SiteLimiter::Shaper {
                depth: spread(random, 0.2..3.0),
                free_at: 0.0,
            },
        ],
        "deep burst" => vec![bucket(spread(random, 5.0..60.0).max(5.0 / rate))],
        "fixed window" => vec![fixed],
        "sliding window" => vec![sliding(false)],
        "counts refusals" => {
            vec![
                sliding(true),
                SiteLimiter::Blended {
                    length,
                    began: 0.0,
                    current: 0.0,
                    previous: 0.0,
                },
            ]
        }
        "penalty" | "published quota" => vec![fixed, sliding(false), shallow],
        "concurrency cap" | "overload" => vec![workers(slots as usize, kind == "overload")],
        "no limit, noisy" | "no limit, one 429" => vec![SiteLimiter::None],
        _ => vec![shallow],
    };
    let refusals: &[Refusal] = match kind {
        "leaky bucket" | "concurrency cap" => &[
            Refusal::Bare503,
            Refusal::Bare503,
            Refusal::Bare429,
            Refusal::RetryAfter,
        ],
        "token bucket" | "deep burst" => &[
            Refusal::RetryAfter,
            Refusal::RetryAfter,
            Refusal::Bare429,
            Refusal::Bare503,
        ],
        "penalty" => &[
            Refusal::RetryAfter,
            Refusal::RetryAfter,
            Refusal::RetryAfter,
            Refusal::Bare429,
        ],
        "noisy" => &[
            Refusal::RetryAfter,
            Refusal::RetryAfter,
            Refusal::Bare429,
            Refusal::Bare503,
        ],
        _ => &[Refusal::RetryAfter, Refusal::Bare429],
    };
    let mut site = Site::new(
        limiters.choose(random).unwrap().clone(),
        rate,
        *refusals.choose(random).unwrap(),
        latency,
    );
    site.round_trip = (latency * random.random_range(0.05..0.5)).min(0.15);
    site.service -= site.round_trip;
    site.slow_share = if random.random_bool(0.25) {
        random.random_range(0.05..0.9)
    } else {
        0.0
    };
    site.scatter = if random.random_bool(0.25) {
        random.random_range(0.2..1.0)
    } else {
        0.0
    };
    match kind {
        "penalty" => site.penalty = spread(random, 2.0..30.0).round(),
        "concurrency cap" | "overload" => {
            site.round_trip = site.round_trip.min(slots / rate * 0.05);
            // A refused client's slot is idle while an answer and the next request are on the wire.
            // A queue hides that.
            site.service = slots / rate
                - if kind == "overload" {
                    0.0
                } else {
                    site.round_trip
                };
        }
        "noisy" => {
            site.noise = (
                spread(random, 0.005..0.1),
                *[0.0, 0.33, 1.0].choose(random).unwrap(),
            )
        }
        "no limit, noisy" => {
            site.noise = (
                spread(random, 0.01..0.25),
                *[0.0, 0.33, 1.0].choose(random).unwrap(),
            )
        }
        "no limit, one 429" => {
            site.stray = Some((
                spread(random, 1.0..200.0) as u64,
                spread(random, 1.0..5.0).round(),
            ))
        }
        "shifting" => {
            let mut change = |when| {
                (
                    crawl_time(rate) * random.random_range(when),
                    rate * spread(random, 0.33..3.0),
                )
            };
            site.rates.extend([change(0.2..0.45), change(0.55..0.8)]);
            // Half of the changes pass, as a site's busy hour does.
            site.rates[2].1 = if random.random() {
                rate
            } else {
                site.rates[2].1
            };
        }
        "published quota" => {
            site.quota_rounding = Some(if random.random_bool(0.2) {
                f64::floor
            } else {
                f64::ceil
            })
        }
        _ => {}
    }
    site
}

/// Even over the logarithm.
pub fn spread(random: &mut SmallRng, range: Range<f64>) -> f64 {
    random.random_range(range.start.ln()..range.end.ln()).exp()
}
