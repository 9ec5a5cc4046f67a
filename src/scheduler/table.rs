//! Every host that the daemon knows, with its counts and the budget that it draws on.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::budget::{Budget, BudgetContext, BudgetStatus, LinkedStatus, RequestBudgets};
use super::host_stats::{FORGET_AFTER, HostStats};
use super::request_stats::RequestStats;
use crate::net::origin::Host;
use crate::politeness::{Asked, Limits, RobotsRole, Seconds};
use crate::settings::{BudgetKey, BudgetSpec};

const MAX_HOSTS: usize = 200_000;
/// Hosts with metric series of their own. The rest are summed under one label.
pub const MAX_LABELLED_HOSTS: usize = 1000;

/// Beyond this many, idle hosts that have shown no limit become dormant: they give up their
/// budgets, and start slowly when they are next used.
pub const MAX_AWAKE: usize = 4096;
/// A host is idle after this long. A full table forgets such hosts.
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
        &self.budgets.host
    }
}

pub struct HostRow {
    pub host: Host,
    pub is_labelled: bool,
    pub stats: Arc<HostStats>,
    slot: Slot,
}

impl HostRow {
    /// `None` for a dormant host.
    pub fn budget(&self) -> Option<&Arc<Budget>> {
        self.slot.budget()
    }

    pub fn budget_name(&self) -> &str {
        self.budget()
            .map_or(self.host.as_str(), |budget| budget.key.as_str())
    }

    pub fn status(&self) -> (BudgetStatus, Vec<LinkedStatus>) {
        match &self.slot {
            Slot::Awake(budget) => budget.status(),
            Slot::Dormant(limits) => (BudgetStatus::dormant(**limits), Vec::new()),
        }
    }
}

#[derive(Clone)]
enum Slot {
    Awake(Arc<Budget>),
    Dormant(Arc<Limits>),
}

impl Slot {
    fn budget(&self) -> Option<&Arc<Budget>> {
        match self {
            Self::Awake(budget) => Some(budget),
            Self::Dormant(_) => None,
        }
    }
}

struct Entry {
    /// The host is in use while anything else holds these.
    stats: Arc<HostStats>,
    slot: Slot,
    is_labelled: bool,
    last_used: Seconds,
}

impl Entry {
    fn row(&self, host: &Host) -> HostRow {
        HostRow {
            host: host.clone(),
            is_labelled: self.is_labelled,
            stats: self.stats.clone(),
            slot: self.slot.clone(),
        }
    }

    fn is_idle_for(&self, span: Seconds, now: Seconds) -> bool {
        now - self.last_used >= span && Arc::strong_count(&self.stats) == 1
    }
}

pub struct HostTable {
    context: Arc<BudgetContext>,
    hosts: HashMap<Host, Entry>,
    /// The hosts that are awake, in the order in which they are next considered for dormancy.
    awake: VecDeque<Host>,
    /// The limits of the host that last became dormant. Most have the same, and share this.
    usual_limits: Option<Arc<Limits>>,
    labelled: usize,
    pub others: Arc<HostStats>,
    last_crowded_sweep: Seconds,
}

impl HostTable {
    pub fn new(context: Arc<BudgetContext>) -> Self {
        Self {
            others: Arc::new(HostStats::new(context.clock)),
            context,
            hosts: HashMap::default(),
            awake: VecDeque::new(),
            usual_limits: None,
            labelled: 0,
            last_crowded_sweep: f64::MIN,
        }
    }

    /// The stats and the budget of a host. `None` if the table is full of hosts that are in use or
    /// paused.
    pub fn enter(
        &mut self,
        host: &Host,
        spec: &BudgetSpec,
    ) -> Option<(Arc<HostStats>, Arc<Budget>)> {
        let now = self.context.clock.now();
        let mut was_awake = false;
        if let Some(entry) = self.hosts.get_mut(host) {
            entry.last_used = now;
            match entry.slot.budget() {
                Some(budget) if budget.key == spec.key => {
                    return Some((entry.stats.clone(), budget.clone()));
                }
                other => was_awake = other.is_some(),
            }
        } else if !self.make_room(now) {
            return None;
        }
        let budget = self.context.budget(&spec.key, spec.kind, spec.limits);
        if budget.key.as_str() != host.as_str() {
            budget.restore(host.as_str());
        }
        let slot = Slot::Awake(budget.clone());
        let entry = self.hosts.entry(host.clone()).or_insert_with(|| {
            let is_labelled = self.labelled < MAX_LABELLED_HOSTS;
            self.labelled += usize::from(is_labelled);
            Entry {
                stats: Arc::new(HostStats::new(self.context.clock)),
                slot: slot.clone(),
                is_labelled,
                last_used: now,
            }
        });
        entry.slot = slot;
        let stats = entry.stats.clone();
        if !was_awake {
            self.awake.push_back(host.clone());
            self.make_some_dormant(now);
        }
        Some((stats, budget))
    }

    /// A request's budgets, without entering its host. `None` if nothing is known that could hold
    /// it.
    pub fn peek(&self, specs: &[BudgetSpec], asked: Asked) -> Option<RequestBudgets> {
        let (own, others) = specs.split_last()?;
        let context = &self.context;
        let is_known =
            context.find(&own.key).is_some() || context.sinks.store.get(own.key.as_str()).is_some();
        let budget = is_known.then(|| context.budget(&own.key, own.kind, own.limits))?;
        Some(RequestBudgets::of_specs(budget, own, others, asked))
    }

    /// Two hosts are considered for each that wakes, so the cost does not grow with the table.
    fn make_some_dormant(&mut self, now: Seconds) {
        for _ in 0..self.awake.len().saturating_sub(MAX_AWAKE).min(2) {
            let Some(host) = self.awake.pop_front() else {
                return;
            };
            let Some(entry) = self.hosts.get_mut(&host) else {
                continue;
            };
            let Some(budget) = entry.slot.budget() else {
                continue;
            };
            let is_own = matches!(budget.key, BudgetKey::Host(_));
            if !(is_own && entry.is_idle_for(DORMANT_AFTER, now) && self.context.retire(budget)) {
                self.awake.push_back(host);
                continue;
            }
            let limits = Limits {
                role: RobotsRole::Exempt,
                ..budget.read(|host, _| host.lanes.main.limits())
            };
            self.usual_limits.take_if(|usual| **usual != limits);
            entry.slot = Slot::Dormant(
                self.usual_limits
                    .get_or_insert_with(|| Arc::new(limits))
                    .clone(),
            );
        }
    }

    pub fn rows(&self) -> Vec<HostRow> {
        self.hosts
            .iter()
            .map(|(host, entry)| entry.row(host))
            .collect()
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
            self.forget_idle(DORMANT_AFTER);
        }
        self.hosts.len() < MAX_HOSTS
    }

    fn forget_idle(&mut self, idle_for: Seconds) {
        let now = self.context.clock.now();
        self.hosts.retain(|_, entry| {
            let stays = !entry.is_idle_for(idle_for, now)
                || entry.slot.budget().is_some_and(|own| own.owes_a_wait());
            if !stays && !entry.is_labelled {
                self.others.absorb(&entry.stats.totals());
            }
            stays
        });
        self.awake.retain(|host| self.hosts.contains_key(host));
        self.labelled = self
            .hosts
            .values()
            .filter(|entry| entry.is_labelled)
            .count();
    }
}
