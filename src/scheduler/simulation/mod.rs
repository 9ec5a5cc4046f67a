//! Crawls scripted sites through the real scheduler in virtual time, for tests of several budgets at once.
//! A seed decides all that happens.

mod report;
mod sites;
mod tests;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::{join, join_all};
use http::{HeaderMap, StatusCode, Uri};
use tokio::time::{Instant, sleep, timeout};

use self::sites::{Limiters, Reply};
use super::{AcquireOptions, Asked, Environment, Scheduler, StateSinks};
use crate::net::credential::Credential;
use crate::net::origin::{Host, Origin, Scheme};
use crate::politeness::RobotsRole;
use crate::settings::{RequestFacts, Rules};
use crate::signal::{Kind, Scope, Signal};
use crate::state::store::StateStore;
use crate::util::hash::hash;
use crate::util::secret::HashSecret;

/// A request this soon after a refusal was already on its way.
const GRACE: f64 = 0.15;
const MAX_ATTEMPTS: u32 = 6;
/// When every simulation begins, in Unix time.
const START: Duration = Duration::from_secs(1_800_000_000);

/// Fetches `url` with each number in turn in place of `#`, as fast as pages come.
pub struct Scraper {
    pub url: String,
    pub workers: usize,
}

pub fn scraper(url: impl Into<String>, workers: usize) -> Scraper {
    Scraper { url: url.into(), workers }
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// Pages a second, for each scraper.
    pub rates: Vec<f64>,
    pub refusals: u32,
    /// Requests that came during a silence of their own limiter.
    pub early: u32,
    /// When each request came, and its URL.
    pub requests: Vec<(f64, Uri)>,
}

impl Outcome {
    pub fn refused(&self) -> f64 {
        f64::from(self.refusals) / self.requests.len() as f64
    }

    pub fn goodput(&self, limits: &[f64]) -> f64 {
        self.rates.iter().zip(limits).map(|(rate, limit)| (rate / limit).min(1.0)).sum::<f64>() / limits.len() as f64
    }
}

pub struct Lab {
    pub scheduler: Scheduler,
    rules: Rules,
    began: Instant,
    limiters: RefCell<Limiters>,
    /// From when until when each limiter has asked for silence.
    silences: RefCell<Vec<(String, f64, f64)>>,
    numbers: Cell<u64>,
}

impl Lab {
    /// `SEED` in the environment tries the tests with another seed.
    pub fn new(settings: &str) -> Self {
        let seed = std::env::var("SEED").map_or(0, |text| text.parse().unwrap());
        Self::seeded(settings, seed)
    }

    pub fn seeded(settings: &str, seed: u64) -> Self {
        let began = Instant::now();
        let wall_clock = Box::new(move || (START + began.elapsed()).as_secs_f64());
        let mut store = StateStore::default();
        store.secret = HashSecret::of_text(&seed.to_string());
        let sinks = Arc::new(StateSinks { store: Arc::new(store), fleet: None });
        Self {
            scheduler: Scheduler::with_environment(sinks, Environment { seed, wall_clock }),
            rules: crate::settings::tests::load(settings, &[], &[]).unwrap().rules,
            began,
            limiters: RefCell::default(),
            silences: RefCell::default(),
            numbers: Cell::default(),
        }
    }

    fn wall_time(&self) -> SystemTime {
        UNIX_EPOCH + START + self.began.elapsed()
    }

    /// The names of a host's other budgets.
    pub fn budgets(&self, host: &str) -> Vec<String> {
        let row = self.scheduler.row(&Host::parse(host).unwrap()).unwrap();
        let mut names: Vec<String> = row.budget.host_status().1.into_iter().map(|linked| linked.name).collect();
        names.sort();
        names
    }

    pub async fn crawl(
        &self,
        seconds: f64,
        scrapers: &[Scraper],
        site: impl Fn(&mut Limiters, &Uri) -> Reply,
    ) -> Outcome {
        let outcome = RefCell::new(Outcome { rates: vec![0.0; scrapers.len()], ..Outcome::default() });
        let work = async |index: usize| {
            loop {
                let url = scrapers[index].url.replace('#', &self.numbers.replace(self.numbers.get() + 1).to_string());
                if self.fetch(&format!("http://{url}").parse().unwrap(), &site, &outcome).await {
                    outcome.borrow_mut().rates[index] += 1.0 / seconds;
                }
            }
        };
        let workers = scrapers.iter().enumerate().flat_map(|(index, scraper)| vec![index; scraper.workers]).map(&work);
        let sweeps = async {
            loop {
                sleep(Duration::from_secs(15)).await;
                self.scheduler.sweep();
            }
        };
        _ = timeout(Duration::from_secs_f64(seconds), join(join_all(workers), sweeps)).await;
        outcome.into_inner()
    }

    async fn fetch(&self, url: &Uri, site: &impl Fn(&mut Limiters, &Uri) -> Reply, outcome: &RefCell<Outcome>) -> bool {
        let origin = Origin::parse(Scheme::Http, url.host().unwrap()).unwrap();
        let path = url.path_and_query().cloned();
        let specs = self.rules.resolve(&RequestFacts::of_path(&origin, path.as_ref().map(|path| path.as_str()))).1;
        let asked = Asked { path, credential: Credential::of_request(url, &HeaderMap::new()) };
        let host = self.scheduler.host(&origin.host, &specs, asked).unwrap();
        let (position, deadline) = (self.scheduler.next_position(0, 0), Instant::now() + Duration::from_secs(150));
        let options = AcquireOptions {
            position,
            role: RobotsRole::Page(0.0),
            max_queue: 1000,
            deadline,
            fail_fast: false,
            recorder: None,
        };
        let mut attempts = 0;
        while attempts < MAX_ATTEMPTS {
            let Ok(mut permit) = host.budgets.acquire(&options).await else { return false };
            permit.describe(Some(hash(url.to_string())), attempts > 0, Some(([192, 0, 2, 1], 80).into()));
            if !permit.wait_to_write().await {
                continue;
            }
            attempts += 1;
            let reply = self.ask(url, site, &mut outcome.borrow_mut());
            let latency = if reply.status == 200 { 55 + hash(url.to_string()) % 50 } else { 20 };
            sleep(Duration::from_millis(latency)).await;
            let status = StatusCode::from_u16(reply.status).unwrap();
            let headers =
                reply.fields.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            let signal = Signal::read(status, &headers, self.wall_time());
            permit.report(&signal, &Scope::read(status, &headers, &signal), None);
            drop(permit);
            match (signal.kind, signal.wait) {
                (Kind::Served, _) => return true,
                (_, None) => sleep(Duration::from_millis(600)).await,
                _ => {}
            }
        }
        false
    }

    fn ask(&self, url: &Uri, site: &impl Fn(&mut Limiters, &Uri) -> Reply, outcome: &mut Outcome) -> Reply {
        let (now, limiters, silences) =
            (self.began.elapsed().as_secs_f64(), &mut *self.limiters.borrow_mut(), &mut *self.silences.borrow_mut());
        limiters.now = now;
        let reply = site(limiters, url);
        silences.retain(|&(_, _, end)| now < end - 0.005);
        outcome.early +=
            u32::from(silences.iter().any(|(limiter, start, _)| *limiter == reply.limiter && *start < now));
        outcome.refusals += u32::from(reply.status != 200);
        outcome.requests.push((now, url.clone()));
        silences.extend((reply.silence > 0.0).then(|| (reply.limiter.clone(), now + GRACE, now + reply.silence)));
        reply
    }
}
