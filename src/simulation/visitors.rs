//! Crawls of sites that have no limiter, scored as their visitors feel them.

use std::ops::Range;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::crawl::Crawl;
use super::scenarios::limits::DEFAULTS;
use super::sites::population::spread;
use super::sites::server::{Plan, Server};
use super::world::World;
use crate::politeness::{Claim, Limits, Seconds};

pub const SMALL: [&str; 9] = [
    "one-worker",
    "blog",
    "forge",
    "far-blog",
    "rush-hour",
    "one-server",
    "three-domains",
    "uneven-blog",
    "quick",
];
/// Going slower helps nobody on these.
pub const LARGE: [&str; 10] = [
    "big-fast",
    "big-slow",
    "big-mixed",
    "far-static",
    "one-by-one",
    "cdn",
    "tide",
    "slow-exits",
    "hiccups",
    "edge-cache",
];
const FIRST_MINUTE: Range<Seconds> = 0.0..60.0;
const STEADY: Range<Seconds> = 60.0..180.0;

/// A server, and the scraper that crawls it.
pub struct Case {
    pub plan: Plan,
    pub round_trip: Seconds,
    pub hosts: usize,
    pub workers: usize,
    /// The share of the crawl's pages that are under `/blame`.
    pub dear_share: f64,
}

#[derive(Debug)]
pub struct Felt {
    /// The crawl's work, as a share of what visitors leave, and of what is fair.
    pub taken: f64,
    pub pace: f64,
    pub slowdown: f64,
    pub first_minute: f64,
}

impl Case {
    pub fn of(plan: Plan) -> Self {
        Self {
            plan,
            round_trip: 0.03,
            hosts: 1,
            workers: 16,
            dear_share: 0.0,
        }
    }

    pub fn drawn(kind: &str, seed: u64) -> Self {
        let random = &mut SmallRng::seed_from_u64(seed);
        let mut draw = |range| spread(random, range);
        let mut case = Self::of(match kind {
            "one-worker" => Plan::new(1, draw(0.15..0.4), draw(0.15..0.3)),
            "blog" | "uneven-blog" => Plan::new(
                draw(2.0..4.0).round() as usize,
                draw(0.4..0.9),
                draw(0.2..0.4),
            ),
            "forge" => Plan::new(2, draw(0.03..0.06), 0.2),
            "far-blog" => Plan::new(2, draw(0.25..0.4), 0.25),
            "rush-hour" => Plan::new(4, draw(0.3..0.5), draw(0.1..0.2)),
            "one-server" | "three-domains" => Plan::new(6, draw(0.2..0.4), 0.25),
            "quick" => Plan::new(1, draw(0.09..0.15), 0.25),
            "big-fast" | "big-mixed" | "hiccups" | "slow-exits" => {
                Plan::new(100, draw(0.1..0.2), 0.02)
            }
            "big-slow" | "one-by-one" => Plan::new(100, draw(0.5..1.2), 0.02),
            "far-static" | "tide" | "edge-cache" => Plan::new(100, 0.003, 0.0001),
            _ => Plan::new(200, draw(0.2..0.4), 0.02),
        });
        match kind {
            "forge" | "big-mixed" | "slow-exits" => {
                case.plan.dear_cost = draw(1.5..3.0);
                case.dear_share = 1.0 / 8.0;
            }
            "far-blog" | "far-static" => case.round_trip = draw(0.2..0.4),
            "rush-hour" => case.plan.rush = Some((draw(80.0..100.0)..1e9, draw(0.7..0.8))),
            "one-server" => case.hosts = 10,
            "three-domains" => case.hosts = 3,
            "cdn" => case.hosts = 5,
            "big-slow" | "uneven-blog" => case.plan.scatter = 0.8,
            "one-by-one" => case.workers = 1,
            "tide" => {
                case.plan.delay =
                    |now, random| spread(random, 0.05..1.2) * (1.0 + (now / 12.0).sin() / 2.0);
            }
            "hiccups" => {
                case.plan.delay = |now, _| (3.0 - now % 25.0).max(0.0) * f64::from(now > 20.0)
            }
            "edge-cache" => case.plan.delay = |_, random| 0.3 * f64::from(random.random_bool(0.5)),
            _ => {}
        }
        if kind == "slow-exits" {
            case.plan.delay = |_, random| f64::from(random.random_bool(0.2));
        }
        case
    }

    pub fn crawl(&self, limits: Limits, fleet_size: Option<usize>, seed: u64) -> Crawl {
        let mut world = World::new(World::default().site, limits, seed);
        world.site.round_trip = self.round_trip;
        world.max_wait = 150.0;
        world.dear_share = self.dear_share;
        let mut crawl = Crawl::of(world, fleet_size, seed);
        self.add_to(&mut crawl, "site", seed);
        crawl
    }

    /// All of a crawl's hosts are at one address.
    pub fn add_to(&self, crawl: &mut Crawl, name: &'static str, seed: u64) {
        let scraper = crawl.servers.len();
        let server = Server::new(self.plan.clone(), name, seed + scraper as u64);
        crawl.servers.push(server);
        for number in 0..self.hosts {
            let host = match number {
                0 => format!("{name}.test"),
                _ => format!("{name}{number}.test"),
            };
            for worker in 0..self.workers {
                crawl.add_worker(worker % crawl.size(), scraper, &format!("{host}/page/#"));
            }
        }
    }

    /// Runs a crawl of this case alone.
    pub fn felt(&self, crawl: &mut Crawl) -> Felt {
        let server = &crawl.run_until(STEADY.end).servers[0];
        let Plan {
            cost, dear_cost, ..
        } = self.plan;
        let cost = cost + (dear_cost - cost) * self.dear_share;
        let random = &mut SmallRng::seed_from_u64(0);
        let delays = (600..1800).map(|tenth| (self.plan.delay)(f64::from(tenth) / 10.0, random));
        let time = cost + self.round_trip + delays.sum::<f64>() / 1200.0;
        let at_once = f64::from(DEFAULTS.max_concurrency).min(self.workers as f64);
        let ceiling = DEFAULTS.max_rate.min(at_once / time) * cost * self.hosts as f64;
        let fair = (self.plan.spare(&STEADY)).map(|workers| ceiling.min(workers / 3.0));
        Felt {
            taken: server.taken(STEADY),
            pace: server.work(&STEADY) / fair.sum::<f64>(),
            slowdown: server.slowdown(STEADY),
            first_minute: server.slowdown(FIRST_MINUTE),
        }
    }
}

pub fn felt(kind: &str, fleet_size: Option<usize>, seed: u64) -> Felt {
    let case = Case::drawn(kind, seed);
    case.felt(&mut case.crawl(DEFAULTS, fleet_size, seed))
}

#[test]
#[ignore = "benches/controller runs it"]
fn visitors_figures() {
    println!("\n| Site | Taken | Pace | Slowdown | First minute |\n|---|---|---|---|---|");
    for kind in SMALL.into_iter().chain(LARGE) {
        let runs: Vec<Felt> = super::report::seeds()
            .map(|seed| felt(kind, None, seed))
            .collect();
        let cell = |of: fn(&Felt) -> f64| {
            let mut values: Vec<f64> = runs.iter().map(of).collect();
            values.sort_by(f64::total_cmp);
            let mean = values.iter().sum::<f64>() / values.len() as f64;
            format!(
                "{mean:.2} ({:.2} to {:.2})",
                values[0],
                values[values.len() - 1]
            )
        };
        let cells = [
            cell(|run| run.taken),
            cell(|run| run.pace),
            cell(|run| run.slowdown),
            cell(|run| run.first_minute),
        ];
        println!("| {kind} | {} |", cells.join(" | "));
    }
}

/// The pages that a scraper with this timeout loses.
pub fn lost_to(timeout: Seconds, kind: &str, limits: Limits, seed: u64) -> u64 {
    let mut crawl = Case::drawn(kind, seed).crawl(limits, None, seed);
    crawl.timeout = Some(timeout);
    crawl.run_until(STEADY.end).lost
}

#[test]
#[ignore = "benches/controller runs it"]
fn timeouts_figures() {
    println!("\n| Pages lost, and with no share | In 15 s | 30 s | 60 s |\n|---|---|---|---|");
    let no_share = Limits {
        claim: Claim::of(1.0),
        ..DEFAULTS
    };
    for kind in SMALL {
        let mean = |timeout, limits| {
            let lost = super::report::seeds().map(|seed| lost_to(timeout, kind, limits, seed));
            lost.sum::<u64>() as f64 / super::report::seeds().count() as f64
        };
        let cells = [15.0, 30.0, 60.0].map(|timeout| {
            let [with, without] = [DEFAULTS, no_share].map(|limits| mean(timeout, limits));
            format!("{with:.1}, {without:.1}")
        });
        println!("| {kind} | {} |", cells.join(" | "));
    }
}
