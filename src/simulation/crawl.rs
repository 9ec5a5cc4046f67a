//! A crawl: its world, the instances of the proxy, and their workers, on a runtime of their own.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinHandle, LocalSet};
use tokio::time::{Instant, sleep, sleep_until};

use super::sites::limiters::SiteLimiter;
use super::sites::site::Site;
use super::worker::Worker;
use super::world::{START, World};
use crate::fleet::model::RedisModel;
use crate::net::origin::{Host, Origin, Scheme};
use crate::politeness::{Asked, Claim, LearnedLimits, Limits, RobotsRole, Seconds};
use crate::scheduler::{
    BudgetForecast, BudgetStatus, Environment, LinkedStatus, Scheduler, StateSinks, duration,
};
use crate::state::record::{Record, SavedLimits};
use crate::state::store::StateStore;
use crate::util::secret::HashSecret;

/// The host of a crawl that has one site.
const HOST: &str = "site.test";
const SWEEP_INTERVAL: Duration = Duration::from_secs(15);

/// It reads as its world.
pub struct Crawl {
    /// It is lent to the workers while they run.
    world: World,
    lent: Rc<RefCell<World>>,
    instances: Vec<Arc<Scheduler>>,
    redis: Option<RedisModel>,
    /// Each with the index of its instance.
    workers: Vec<(usize, JoinHandle<()>)>,
    began: Instant,
    tasks: LocalSet,
    runtime: Runtime,
}

impl Crawl {
    /// With the default start values, and ceilings and workers to spare.
    pub fn new(site: Site, seed: u64) -> Self {
        let limits = ample_limits(&site);
        let mut crawl = Self::idle(site, limits, seed);
        crawl.add_workers(limits.max_concurrency);
        crawl
    }

    pub fn idle(site: Site, limits: Limits, seed: u64) -> Self {
        Self::of(World::new(site, limits, seed), None, seed)
    }

    /// `workers` gives the number of workers at each instance.
    pub fn in_a_fleet(site: Site, limits: Limits, workers: &[u32], seed: u64) -> Self {
        let mut crawl = Self::of(World::new(site, limits, seed), Some(workers.len()), seed);
        for (instance, &count) in workers.iter().enumerate() {
            crawl.add_workers_at(instance, count);
        }
        crawl
    }

    pub fn of(world: World, fleet_size: Option<usize>, seed: u64) -> Self {
        let runtime = Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();
        let _entered = runtime.enter();
        let began = Instant::now();
        let tasks = LocalSet::new();
        let secret = HashSecret::of_text(&seed.to_string());
        let redis = fleet_size.map(|size| RedisModel::new(size, secret, seed));
        let mut instances = Vec::new();
        for index in 0..fleet_size.unwrap_or(1) {
            let mut store = StateStore::default();
            store.secret = secret;
            let connection = redis.as_ref().map(|redis| redis.connect(&tasks));
            let fleet = connection.as_ref().map(|(fleet, _)| fleet.clone());
            let wall_clock = Box::new(move || (START + began.elapsed()).as_secs_f64());
            let environment = Environment {
                seed: seed ^ (index as u64) << 48,
                wall_clock,
            };
            let sinks = Arc::new(StateSinks::new(Arc::new(store), fleet));
            let scheduler = Arc::new(Scheduler::with_environment(sinks, environment));
            if let Some((fleet, inbox)) = connection {
                tasks.spawn_local(scheduler.clone().follow_fleet(fleet, inbox));
            }
            tasks.spawn_local(keep_swept(scheduler.clone()));
            instances.push(scheduler);
        }
        drop(_entered);
        Self {
            world,
            lent: Rc::default(),
            instances,
            redis,
            workers: Vec::new(),
            began,
            tasks,
            runtime,
        }
    }

    pub fn size(&self) -> usize {
        self.instances.len()
    }

    pub fn add_workers(&mut self, count: u32) {
        self.add_workers_at(0, count);
    }

    pub fn add_workers_at(&mut self, instance: usize, count: u32) {
        for _ in 0..count {
            self.add_worker(instance, 0, &format!("{HOST}/page/#"));
        }
    }

    pub fn add_worker(&mut self, instance: usize, scraper: usize, url: &str) {
        let worker = Worker {
            world: self.lent.clone(),
            scheduler: self.instances[instance].clone(),
            began: self.began,
            url: url.into(),
            scraper,
            instance,
        };
        self.workers
            .push((instance, self.tasks.spawn_local(worker.run())));
    }

    pub fn stop_workers(&mut self, instance: usize) {
        for (_, worker) in self.workers.extract_if(.., |(own, _)| *own == instance) {
            worker.abort();
        }
    }

    pub fn run_until(&mut self, end: Seconds) -> &mut Self {
        std::mem::swap(&mut self.world, &mut self.lent.borrow_mut());
        self.tasks.block_on(&self.runtime, async {
            sleep_until(self.began + duration(end)).await
        });
        std::mem::swap(&mut self.world, &mut self.lent.borrow_mut());
        self.world.now = end;
        self
    }

    pub fn redis(&self) -> &RedisModel {
        self.redis.as_ref().unwrap()
    }

    pub fn leader(&self) -> usize {
        self.redis().leader(HOST)
    }

    pub fn kill(&mut self, instance: usize) {
        self.redis().cut(instance);
        self.stop_workers(instance);
    }

    /// Before the crawl begins, gives it limits that were saved `age` seconds ago.
    pub fn recall(&self, limits: LearnedLimits, age: Seconds) {
        let learned = Some(SavedLimits {
            at: START.as_secs_f64() - age,
            limits,
        });
        self.instances[0].sinks.store.note(
            HOST,
            Record {
                learned,
                ..Record::default()
            },
        );
    }

    pub fn status_of(&self, instance: usize, host: &str) -> (BudgetStatus, Vec<LinkedStatus>) {
        let _entered = self.runtime.enter();
        self.instances[instance]
            .row(&Host::parse(host).unwrap())
            .unwrap()
            .status()
    }

    pub fn status(&self) -> BudgetStatus {
        self.status_of(0, HOST).0
    }

    pub fn learned(&self) -> Option<LearnedLimits> {
        Some(self.status().learned).filter(|learned| *learned != LearnedLimits::default())
    }

    /// For a request that came now.
    pub fn forecast(&self) -> BudgetForecast {
        let _entered = self.runtime.enter();
        let origin = Origin::parse(Scheme::Http, HOST).unwrap();
        let specs = self.budgets(&origin, "/");
        self.instances[0]
            .peek(&origin.host, &specs, Asked::default())
            .unwrap()
            .forecast(None)
    }
}

impl Deref for Crawl {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Crawl {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

impl Drop for Crawl {
    /// Workers give their permits back as they are dropped, which needs the runtime.
    fn drop(&mut self) {
        let _entered = self.runtime.enter();
        self.tasks = LocalSet::new();
    }
}

/// The default start values, and ceilings that leave the site to set the pace.
pub fn ample_limits(site: &Site) -> Limits {
    let top = site.rates.iter().map(|&(_, rate)| rate).fold(0.0, f64::max);
    // A site that queues has no limit but its capacity, so it is scored on all of that.
    let queues = matches!(
        site.limiter,
        SiteLimiter::Workers { queues: true, .. } | SiteLimiter::Shaper { .. }
    );
    let is_open = matches!(site.limiter, SiteLimiter::None);
    Limits {
        start_rate: if is_open { top.min(1.0) } else { 1.0 },
        max_rate: if is_open {
            top
        } else {
            (top * 10.0).max(200.0)
        },
        start_concurrency: 2,
        max_concurrency: (4.0 * top * (site.service + site.round_trip)).max(64.0) as u32,
        claim: Claim::of(if queues { 1.0 } else { 0.33 }),
        adaptive: true,
        max_pause: 86_400.0,
        min_pause: 0.0,
        cooldown: Some(60.0),
        role: RobotsRole::Page(0.0),
    }
}

async fn keep_swept(scheduler: Arc<Scheduler>) {
    loop {
        sleep(SWEEP_INTERVAL).await;
        scheduler.sweep();
    }
}
