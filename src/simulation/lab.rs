//! Crawls of scripted sites under real settings, for what takes several paths, keys or hosts to
//! show.

use http::Uri;

use super::crawl::Crawl;
use super::sites::scripted::{Limiters, Script, ScriptedReply};
use super::world::World;
use crate::politeness::{RobotsRole, Seconds};

/// Fetches `url` with each number in turn in place of `#`, as fast as pages come.
pub struct Scraper {
    pub url: String,
    pub workers: usize,
}

pub fn scraper(url: impl Into<String>, workers: usize) -> Scraper {
    Scraper {
        url: url.into(),
        workers,
    }
}

pub fn shops(count: usize, workers: usize) -> Vec<Scraper> {
    (0..count)
        .map(|number| scraper(format!("shop{number}.mall.test/page/#"), workers))
        .collect()
}

#[derive(Debug)]
pub struct Tally {
    /// Pages a second, for each scraper.
    pub rates: Vec<f64>,
    pub refusals: u32,
    /// Requests that came during a wait that their own limiter had asked for.
    pub early: u32,
    /// When each request came, and from which scraper.
    pub requests: Vec<(Seconds, usize)>,
}

impl Tally {
    pub fn refused(&self) -> f64 {
        f64::from(self.refusals) / self.requests.len() as f64
    }

    pub fn goodput(&self, limits: &[f64]) -> f64 {
        self.rates
            .iter()
            .zip(limits)
            .map(|(rate, limit)| (rate / limit).min(1.0))
            .sum::<f64>()
            / limits.len() as f64
    }
}

pub struct Lab {
    crawl: Crawl,
    /// The instances that the workers are dealt out to.
    pub instances: Vec<usize>,
}

impl Lab {
    /// `SEED` in the environment tries the tests with another seed.
    pub fn new(settings: &str) -> Self {
        Self::seeded(settings, None, seed_to_try())
    }

    pub fn in_a_fleet(settings: &str, size: usize) -> Self {
        Self::seeded(settings, Some(size), seed_to_try())
    }

    pub fn seeded(settings: &str, fleet_size: Option<usize>, seed: u64) -> Self {
        let World { site, limits, .. } = World::default();
        let mut world = World::new(site, limits, seed);
        world.rules = Some(
            crate::settings::tests::load(settings, &[], &[])
                .unwrap()
                .rules,
        );
        world.limits.role = RobotsRole::Page(0.0);
        world.max_wait = 150.0;
        Self {
            crawl: Crawl::of(world, fleet_size, seed),
            instances: (0..fleet_size.unwrap_or(1)).collect(),
        }
    }

    /// The names of a host's other budgets.
    pub fn budgets(&self, host: &str) -> Vec<String> {
        let (_, linked) = self.crawl.status_of(self.instances[0], host);
        let mut names: Vec<String> = linked.into_iter().map(|linked| linked.name).collect();
        names.sort();
        names
    }

    pub fn redis(&self) -> &crate::fleet::model::RedisModel {
        self.crawl.redis()
    }

    /// The site's limiters, and all that the proxy knows, carry over from the last call.
    pub fn crawl(
        &mut self,
        seconds: Seconds,
        scrapers: &[Scraper],
        site: impl Fn(&mut Limiters, &Uri) -> ScriptedReply + 'static,
    ) -> Tally {
        let crawl = &mut self.crawl;
        crawl.script = Some(Script::new(site, crawl.script.take()));
        let mut instances = self.instances.iter().cycle();
        for (index, scraper) in scrapers.iter().enumerate() {
            for &instance in instances.by_ref().take(scraper.workers) {
                crawl.add_worker(instance, index, &scraper.url);
            }
        }
        crawl.run_until(crawl.now + seconds);
        for &instance in &self.instances {
            crawl.stop_workers(instance);
        }
        let mut tally = Tally {
            rates: vec![0.0; scrapers.len()],
            refusals: 0,
            early: 0,
            requests: Vec::new(),
        };
        for visit in crawl.visits.drain(..) {
            tally.rates[visit.scraper] += f64::from(visit.is_served) / seconds;
            tally.refusals += u32::from(!visit.is_served);
            tally.early += u32::from(visit.is_early);
            tally.requests.push((visit.at, visit.scraper));
        }
        tally
    }
}

fn seed_to_try() -> u64 {
    std::env::var("SEED").map_or(0, |text| text.parse().unwrap())
}
