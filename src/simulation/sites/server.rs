//! A server with no limiter. Its few workers serve the crawl and the site's own visitors, in order
//! of arrival.

use std::ops::Range;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::politeness::Seconds;
use crate::simulation::world::Page;

#[derive(Clone, Debug)]
pub struct Plan {
    pub workers: usize,
    /// The mean seconds of one worker for an ordinary page.
    pub cost: Seconds,
    /// The standard deviation of the logarithm of that.
    pub scatter: f64,
    /// The share of the workers that visitors use, and the share within a rush.
    pub visitors: f64,
    pub rush: Option<(Range<Seconds>, f64)>,
    /// The cost of a page under `/blame`.
    pub dear_cost: Seconds,
    /// What the network adds to a page's time, at a moment.
    pub delay: fn(Seconds, &mut SmallRng) -> Seconds,
}

pub struct Server {
    pub plan: Plan,
    /// What the names of its hosts begin with.
    pub prefix: &'static str,
    /// When each worker is free, and when it would be if there were no crawl.
    free_at: [Vec<Seconds>; 2],
    next_visitor: Seconds,
    /// When each visitor came, and how long the page took with the crawl and without.
    visits: Vec<(Seconds, [Seconds; 2])>,
    /// When each of the crawl's pages came, and what it cost.
    crawled: Vec<(Seconds, Seconds)>,
    random: SmallRng,
}

impl Plan {
    pub fn new(workers: usize, cost: Seconds, visitors: f64) -> Self {
        Self {
            workers,
            cost,
            scatter: 0.3,
            visitors,
            rush: None,
            dear_cost: cost,
            delay: |_, _| 0.0,
        }
    }

    fn visitors_at(&self, now: Seconds) -> f64 {
        let rush = self.rush.as_ref().filter(|(span, _)| span.contains(&now));
        rush.map_or(self.visitors, |(_, share)| *share)
    }

    /// The workers that visitors leave, in each second.
    pub fn spare(&self, span: &Range<Seconds>) -> impl Iterator<Item = f64> {
        (span.start as u32..span.end as u32)
            .map(|second| (1.0 - self.visitors_at(second.into())) * self.workers as f64)
    }
}

impl Server {
    pub fn new(plan: Plan, prefix: &'static str, seed: u64) -> Self {
        Self {
            free_at: [vec![0.0; plan.workers], vec![0.0; plan.workers]],
            plan,
            prefix,
            next_visitor: 0.0,
            visits: Vec::new(),
            crawled: Vec::new(),
            random: SmallRng::seed_from_u64(seed),
        }
    }

    /// Returns how long the page takes.
    pub fn answer(&mut self, page: &Page, now: Seconds) -> Seconds {
        self.admit_visitors(now);
        let cost = match page.path.as_str() {
            "/robots.txt" => return 0.0,
            path if path.starts_with("/blame") => self.draw_cost(self.plan.dear_cost),
            _ => self.draw_cost(self.plan.cost),
        };
        self.crawled.push((now, cost));
        serve(&mut self.free_at[0], now, cost) + (self.plan.delay)(now, &mut self.random)
    }

    fn admit_visitors(&mut self, until: Seconds) {
        while self.next_visitor <= until {
            let at = self.next_visitor;
            let cost = self.draw_cost(self.plan.cost);
            let took = self.free_at.each_mut().map(|own| serve(own, at, cost));
            self.visits.push((at, took));
            let rate = self.plan.visitors_at(at) * self.plan.workers as f64 / self.plan.cost;
            self.next_visitor -= (1.0 - self.random.random::<f64>()).ln() / rate;
        }
    }

    fn draw_cost(&mut self, mean: Seconds) -> Seconds {
        // The sum of three is near enough to normal.
        let normal: f64 = (0..3).map(|_| self.random.random_range(-1.0..1.0)).sum();
        mean * (self.plan.scatter * (normal - self.plan.scatter / 2.0)).exp()
    }

    /// The workers' seconds that the crawl used.
    pub fn work(&self, span: &Range<Seconds>) -> Seconds {
        let within = self.crawled.iter().filter(|(at, _)| span.contains(at));
        within.map(|(_, cost)| cost).sum()
    }

    /// The same as a share of what visitors left.
    pub fn taken(&self, span: Range<Seconds>) -> f64 {
        self.work(&span) / self.plan.spare(&span).sum::<f64>()
    }

    /// Visitors' mean time for a page, over that with no crawl.
    pub fn slowdown(&self, span: Range<Seconds>) -> f64 {
        let within = || self.visits.iter().filter(|(at, _)| span.contains(at));
        let [with, without] = [0, 1].map(|one| within().map(|(_, took)| took[one]).sum::<f64>());
        with / without
    }
}

fn serve(free_at: &mut [Seconds], now: Seconds, cost: Seconds) -> Seconds {
    let next = free_at.iter_mut().min_by(|a, b| a.total_cmp(b)).unwrap();
    *next = next.max(now) + cost;
    *next - now
}
