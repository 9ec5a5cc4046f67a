//! Every host that the daemon knows, and the budgets that they draw on.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::budget::{Asked, Budget, Directory, RequestBudgets};
use super::clock::Clock;
use super::environment::Environment;
use super::host_stats::HostStats;
use super::request_stats::RequestStats;
use super::sinks::StateSinks;
use crate::net::origin::Host;
use crate::politeness::{Limits, RobotsRole, Seconds};
use crate::settings::{BudgetKey, BudgetSpec};

const MAX_HOSTS: usize = 200_000;
/// Hosts with metric series of their own. The rest are summed under one label.
pub const MAX_LABELLED_HOSTS: usize = 1000;
const FORGET_AFTER: Seconds = 3600.0;
/// A full table forgets hosts that have been idle for this long.
const FORGET_SOONER_AFTER: Seconds = 10.0;

/// Beyond this many, idle hosts that have shown no limit become dormant: they give up their budgets, and
/// start slowly when they are next used.
pub const MAX_AWAKE: usize = 4096;
const DORMANT_AFTER: Seconds = 0.25;

/// A request's host and budgets. While a handle exists, the host is not forgotten.
#[derive(Clone)]
pub struct HostHandle {
    pub stats: RequestStats,
    pub budgets: RequestBudgets,
}

impl HostHandle {
    /// The host's own budget.
    pub fn budget(&self) -> &Arc<Budget> {
        &self.budgets.host.budget
    }
}

pub struct HostRow {
    pub host: Host,
    pub is_labelled: bool,
    pub stats: Arc<HostStats>,
    /// For a dormant host this is a placeholder, which shows the right state and must not be changed.
    pub budget: Arc<Budget>,
}

impl HostRow {
    pub fn own_budget(&self) -> Option<&Arc<Budget>> {
        Some(&self.budget).filter(|budget| !is_placeholder(budget))
    }

    pub fn budget_name(&self) -> &str {
        self.own_budget().map_or(self.host.as_str(), |budget| budget.key.as_str())
    }
}

struct Entry {
    /// The host is in use while anything else holds these.
    stats: Arc<HostStats>,
    budget: Arc<Budget>,
    is_labelled: bool,
    is_awake: bool,
    last_used: Seconds,
}

impl Entry {
    fn row(&self, host: &Host) -> HostRow {
        let Self { is_labelled, stats, budget, .. } = self;
        HostRow { host: host.clone(), is_labelled: *is_labelled, stats: stats.clone(), budget: budget.clone() }
    }
}

pub struct HostTable {
    clock: Clock,
    environment: Arc<Environment>,
    sinks: Arc<StateSinks>,
    directory: Arc<Directory>,
    hosts: HashMap<Host, Entry>,
    pub budgets: HashMap<BudgetKey, Arc<Budget>>,
    /// The hosts that are awake, in the order in which they are next considered for dormancy.
    awake: VecDeque<Host>,
    /// What dormant hosts have in place of a budget: one for each set of limits.
    placeholders: Vec<Arc<Budget>>,
    labelled: usize,
    pub others: Arc<HostStats>,
    last_crowded_sweep: Seconds,
}

impl HostTable {
    pub fn new(clock: Clock, environment: Arc<Environment>, sinks: Arc<StateSinks>, directory: Arc<Directory>) -> Self {
        let others = Arc::new(HostStats::new(clock));
        Self {
            clock,
            environment,
            sinks,
            directory,
            hosts: HashMap::default(),
            budgets: HashMap::default(),
            awake: VecDeque::new(),
            placeholders: Vec::new(),
            labelled: 0,
            others,
            last_crowded_sweep: f64::MIN,
        }
    }

    /// `None` if the table is full of hosts that are in use or paused. The host's own budget is the last of `specs`.
    pub fn handle(&mut self, host: &Host, specs: &[BudgetSpec], asked: Asked) -> Option<HostHandle> {
        let now = self.clock.now();
        if !self.hosts.contains_key(host) && !self.make_room(now) {
            return None;
        }
        let (own, paths) = specs.split_last()?;
        let budget = self.budget(own);
        let mut is_new_budget = false;
        let entry = self.hosts.entry(host.clone()).or_insert_with(|| {
            let (is_labelled, stats) = (self.labelled < MAX_LABELLED_HOSTS, Arc::new(HostStats::new(self.clock)));
            (self.labelled, is_new_budget) = (self.labelled + usize::from(is_labelled), true);
            Entry { stats, budget: budget.clone(), is_labelled, is_awake: false, last_used: now }
        });
        if (is_new_budget || !Arc::ptr_eq(&entry.budget, &budget)) && budget.key.as_str() != host.as_str() {
            budget.restore(host.as_str());
        }
        (entry.budget, entry.last_used) = (budget.clone(), now);
        let budgets = RequestBudgets::of(budget, own.limits, paths, asked);
        let handle = HostHandle { stats: entry.stats.clone().into(), budgets };
        if !std::mem::replace(&mut entry.is_awake, true) {
            self.awake.push_back(host.clone());
            self.make_some_dormant(now);
        }
        Some(handle)
    }

    /// A request's budgets, without entering its host. `None` if nothing is known that could hold it.
    pub fn peek(&mut self, specs: &[BudgetSpec], asked: Asked) -> Option<RequestBudgets> {
        let (own, paths) = specs.split_last()?;
        let is_known = self.budgets.contains_key(&own.key) || self.sinks.store.get(own.key.as_str()).is_some();
        let budget = is_known.then(|| self.budget(own))?;
        Some(RequestBudgets::of(budget, own.limits, paths, asked))
    }

    fn budget(&mut self, BudgetSpec { key, limits, .. }: &BudgetSpec) -> Arc<Budget> {
        let new = || {
            let budget = Arc::new(Budget::new(
                key.clone(),
                *limits,
                self.clock,
                self.environment.clone(),
                self.sinks.clone(),
                self.directory.clone(),
            ));
            let saved = self.sinks.store.get(key.as_str()).and_then(|record| record.layout);
            saved.into_iter().for_each(|layout| budget.adopt_layout(*layout));
            budget
        };
        self.budgets.entry(key.clone()).or_insert_with(new).clone()
    }

    /// Two hosts are considered for each that wakes, so the cost does not grow with the table.
    fn make_some_dormant(&mut self, now: Seconds) {
        for _ in 0..self.awake.len().saturating_sub(MAX_AWAKE).min(2) {
            let Some(host) = self.awake.pop_front() else { return };
            let Some(Entry { budget, stats, is_awake, last_used, .. }) = self.hosts.get_mut(&host) else { continue };
            let is_idle = now - *last_used > DORMANT_AFTER && Arc::strong_count(stats) == 1;
            *is_awake = !(is_idle && matches!(budget.key, BudgetKey::Host(_)) && budget.make_dormant());
            if *is_awake {
                self.awake.push_back(host);
            } else if !budget.has_layout() && Arc::strong_count(budget) == 2 {
                // Only this entry and `budgets` hold it, and a new one would be no different.
                self.budgets.remove(&budget.key);
                let limits = Limits { role: RobotsRole::Exempt, ..budget.limits() };
                let known = self.placeholders.iter().find(|placeholder| placeholder.limits() == limits).cloned();
                *budget = known.unwrap_or_else(|| {
                    let key = BudgetKey::Within("".into());
                    let placeholder = Arc::new(Budget::new(
                        key,
                        limits,
                        self.clock,
                        self.environment.clone(),
                        self.sinks.clone(),
                        self.directory.clone(),
                    ));
                    self.placeholders.push(placeholder.clone());
                    placeholder
                });
            }
        }
    }

    pub fn rows(&self) -> Vec<HostRow> {
        self.hosts.iter().map(|(host, entry)| entry.row(host)).collect()
    }

    pub fn row(&self, host: &Host) -> Option<HostRow> {
        Some(self.hosts.get(host)?.row(host))
    }

    pub fn sweep(&mut self) {
        self.forget_idle(FORGET_AFTER);
    }

    fn make_room(&mut self, now: Seconds) -> bool {
        // A sweep reads the whole table, so a crowd of new hosts must not cause one each.
        if self.hosts.len() >= MAX_HOSTS && now - self.last_crowded_sweep >= 1.0 {
            self.last_crowded_sweep = now;
            self.forget_idle(FORGET_SOONER_AFTER);
        }
        self.hosts.len() < MAX_HOSTS
    }

    fn forget_idle(&mut self, idle_for: Seconds) {
        let now = self.clock.now();
        self.hosts.retain(|_, entry| {
            let stays =
                now - entry.last_used < idle_for || Arc::strong_count(&entry.stats) > 1 || entry.budget.owes_a_wait();
            if !stays && !entry.is_labelled {
                self.others.absorb(&entry.stats.totals());
            }
            stays
        });
        self.awake.retain(|host| self.hosts.contains_key(host));
        self.labelled = self.hosts.values().filter(|entry| entry.is_labelled).count();
        self.budgets.retain(|_, budget| Arc::strong_count(budget) > 1);
        self.placeholders.retain(|budget| Arc::strong_count(budget) > 1);
    }
}

fn is_placeholder(budget: &Budget) -> bool {
    budget.key.as_str().is_empty()
}
