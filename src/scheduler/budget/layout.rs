//! Keeps the budgets that a host's layout calls for, and saves and shares that layout.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use http::uri::PathAndQuery;
use parking_lot::{MappedMutexGuard, MutexGuard};

use super::{Budget, BudgetKind};
use crate::net::credential::Credential;
use crate::politeness::routes::{ANONYMOUS, Layout, Learner, Part, QuotaId, Relation, Section, counted_id};
use crate::politeness::{Limits, Seconds};
use crate::settings::{BudgetKey, BudgetSpec};
use crate::state::record::{Record, SavedLayout};

/// A learned budget that has known of no limit for this long is dropped. So is an unused one that takes up room.
const NEEDLESS_AFTER: Seconds = 600.0;
/// A layout that is in use is saved again this often, so that it does not expire.
const SAVE_AGAIN_AFTER: Seconds = 6.0 * 3600.0;

/// What decides a request's learned budgets. A tunnel has neither.
#[derive(Clone, Default)]
pub struct Asked {
    pub path: Option<PathAndQuery>,
    pub credential: Option<Credential>,
}

/// The learned budgets that apply to one request.
#[derive(Default)]
pub struct LearnedBudgets {
    pub quota: Option<Arc<Budget>>,
    pub part: Option<Arc<Budget>>,
    pub group: Option<Arc<Budget>>,
}

#[derive(smart_default::SmartDefault)]
pub(super) struct HostLayout {
    pub learner: Learner,
    pub linked: Vec<Linked>,
    /// When a page was last served that drew on no sub-budget.
    #[default(f64::NEG_INFINITY)]
    pub unlinked_used_at: Seconds,
    /// Found when it is first needed.
    pub domain: Option<Option<Relation>>,
    pub address: Option<SocketAddr>,
    pub pages: u32,
    /// In Unix time.
    saved_at: Seconds,
}

/// One of a host's sub-budgets, or its group.
pub(super) struct Linked {
    pub budget: Arc<Budget>,
    pub used_at: Seconds,
    /// What was last heard to be left of a quota, and when that is reset.
    pub count: Option<(u64, Option<Seconds>)>,
    needed_at: Seconds,
}

impl Linked {
    fn new(budget: Arc<Budget>, now: Seconds) -> Self {
        Self { budget, used_at: f64::NEG_INFINITY, count: None, needed_at: now }
    }

    /// Its name within the host, or a group's whole name.
    pub fn scope(&self) -> &str {
        self.budget.key.split().1.unwrap_or(self.budget.key.as_str())
    }
}

impl HostLayout {
    pub fn find(&self, scope: &str) -> Option<&Arc<Budget>> {
        self.linked.iter().find(|linked| linked.scope() == scope).map(|linked| &linked.budget)
    }

    pub fn group(&self) -> Option<&Arc<Budget>> {
        self.linked.iter().map(|linked| &linked.budget).find(|budget| budget.kind == BudgetKind::Group)
    }
}

impl Budget {
    pub(super) fn layout(&self) -> MappedMutexGuard<'_, HostLayout> {
        MutexGuard::map(self.layout.lock(), |layout| &mut **layout.get_or_insert_default())
    }

    /// It goes up whenever a request's learned budgets may have changed, and is zero while there are none.
    pub(super) fn layout_version(&self) -> u32 {
        self.layout_version.load(Acquire)
    }

    /// A user's rule for a path takes the place of a learned part.
    pub(super) fn learned_budgets(&self, asked: &Asked, has_path_rule: bool) -> LearnedBudgets {
        if self.layout_version() == 0 {
            return LearnedBudgets::default();
        }
        let host = self.layout();
        let (layout, group) = (host.learner.layout(), host.group().cloned());
        let Some(section) = asked.path.as_ref().map(|path| Section::of(path.as_str())) else {
            return LearnedBudgets { group, ..LearnedBudgets::default() };
        };
        let quota = layout.quotas.find(&self.owner(asked, layout.quotas.has_buckets()), &section);
        let part = layout.part_of(&section).filter(|_| !has_path_rule);
        let find = |scope: Option<String>| host.find(&scope?).cloned();
        LearnedBudgets { quota: find(quota.map(QuotaId::name)), part: find(part.map(Part::name)), group }
    }

    pub(super) fn counts_a_quota(&self) -> bool {
        self.layout_version() > 0 && self.layout().linked.iter().any(|linked| linked.budget.kind == BudgetKind::Quota)
    }

    /// Whose count a request adds to, as text that is safe to save and show.
    pub(super) fn owner(&self, asked: &Asked, has_buckets: bool) -> String {
        match (asked.credential, asked.path.as_ref().filter(|_| has_buckets).and_then(|path| counted_id(path.path()))) {
            (None, None) => ANONYMOUS.into(),
            owner => self.sinks.secret().hash(owner),
        }
    }

    /// The budget of a rule with a `path`.
    pub(in crate::scheduler) fn path_budget(
        self: &Arc<Self>,
        BudgetSpec { key, limits, .. }: &BudgetSpec,
    ) -> Arc<Budget> {
        let mut host = self.layout();
        if let Some(linked) = host.linked.iter().find(|linked| linked.budget.key == *key) {
            return linked.budget.clone();
        }
        let budget = self.other_budget(key, *limits);
        let paused = self.directory.paused_paths.lock().clone();
        paused.iter().filter(|old| share_a_pattern(old, key)).for_each(|old| budget.restore(old.as_str()));
        host.linked.push(Linked::new(budget.clone(), self.clock.now()));
        self.directory.insert(self);
        budget
    }

    /// Takes over a layout from the store or the fleet.
    pub(in crate::scheduler) fn adopt_layout(self: &Arc<Self>, saved: SavedLayout) {
        if self.kind != BudgetKind::Host {
            return;
        }
        let mut host = self.layout();
        host.saved_at = saved.at;
        if *host.learner.layout() != saved.budgets {
            host.learner.adopt(saved.budgets);
            self.link_budgets(&mut host);
        }
    }

    /// Call after anything that may have changed the layout.
    pub(super) fn apply_layout(self: &Arc<Self>, host: &mut HostLayout) {
        if host.learner.take_change() {
            self.link_budgets(host);
            self.save_layout(host);
        }
    }

    /// Drops the budgets that are no longer needed.
    pub(super) fn review_layout(self: &Arc<Self>) {
        let (mut layout, now) = (self.layout.lock(), self.clock.now());
        let Some(host) = layout.as_deref_mut().filter(|host| !host.linked.is_empty()) else { return };
        for linked in &mut host.linked {
            let is_needed = match linked.budget.kind {
                BudgetKind::Part | BudgetKind::Group => linked.budget.read(|limiter, _| limiter.learned().is_some()),
                _ => Arc::strong_count(&linked.budget) > 1 || now - linked.used_at < NEEDLESS_AFTER,
            };
            if is_needed
                || linked.budget.is_stopped()
                || linked.budget.kind.is_from_a_rule() && !linked.budget.expected_wait().is_zero()
            {
                linked.needed_at = now;
            }
        }
        let HostLayout { learner, linked, .. } = host;
        let is_needless = |linked: &Linked| now - linked.needed_at > NEEDLESS_AFTER;
        learner.tidy(|scope| linked.iter().any(|linked| linked.scope() == scope && is_needless(linked)));
        linked.retain(|linked| !linked.budget.kind.is_from_a_rule() || !is_needless(linked));
        self.apply_layout(host);
        if !host.learner.layout().is_empty() && self.environment.unix_now() - host.saved_at > SAVE_AGAIN_AFTER {
            self.save_layout(host);
        }
    }

    /// Frees what a broad crawl need not keep. A layout stays, since it is small and costs refusals to learn.
    pub(super) fn make_layout_dormant(&self) {
        self.layout.lock().take_if(|host| {
            let mut sub_budgets = host.linked.iter().filter(|linked| linked.budget.kind != BudgetKind::Group);
            sub_budgets.all(|linked| Arc::strong_count(&linked.budget) == 1 && linked.budget.make_dormant())
                && host.learner.layout().is_empty()
        });
    }

    pub(in crate::scheduler) fn has_layout(&self) -> bool {
        self.layout.lock().is_some()
    }

    pub(super) fn any_sub_budget(&self, test: impl Fn(&Budget) -> bool) -> bool {
        let layout = self.layout.lock();
        layout
            .iter()
            .flat_map(|host| &host.linked)
            .any(|linked| linked.budget.kind.is_sub_budget() && test(&linked.budget))
    }

    fn link_budgets(self: &Arc<Self>, host: &mut HostLayout) {
        let HostLayout { learner, linked, .. } = host;
        let (wanted, limits) = (learner.layout().budgets(), self.read(|limiter, _| limiter.configured()));
        // Requests that wait in these budgets may now belong in others.
        self.layout_version.fetch_add(1, Release);
        linked.retain(|linked| {
            let (kind, scope) = (linked.budget.kind, linked.scope());
            let stays = kind.is_from_a_rule() || wanted.iter().any(|(name, _)| name == scope);
            if matches!(kind, BudgetKind::Quota | BudgetKind::Service) || kind == BudgetKind::Part && !stays {
                linked.budget.send_waiters_back();
            }
            if kind == BudgetKind::Group && !stays {
                self.directory.groups.lock().note_left(scope, self.key.as_str());
            }
            if kind != BudgetKind::Quota && !stays {
                tracing::info!(host = self.key.as_str(), budget = linked.budget.key.as_str(), "budget dropped");
            }
            stays
        });
        for (scope, evidence) in wanted {
            if linked.iter().all(|linked| linked.scope() != scope) {
                let is_group = learner.layout().group.as_ref().is_some_and(|group| group.name() == scope);
                let budget = match is_group {
                    true => self.other_budget(&BudgetKey::Shared(scope.into()), limits.for_a_group()),
                    false => self.other_budget(&self.key.within(&scope), limits.for_a_sub_budget()),
                };
                tracing::info!(host = self.key.as_str(), budget = budget.key.as_str(), evidence, "budget added");
                linked.push(Linked::new(budget, self.clock.now()));
            }
        }
        self.directory.insert(self);
    }

    fn other_budget(&self, key: &BudgetKey, limits: Limits) -> Arc<Budget> {
        let new = || {
            Budget::new(
                key.clone(),
                limits,
                self.clock,
                self.environment.clone(),
                self.sinks.clone(),
                self.directory.clone(),
            )
        };
        self.directory.get_or_insert(key, new)
    }

    fn save_layout(&self, host: &mut HostLayout) {
        // The newest layout wins, so this one must be newer than the last even if the clock was set back.
        host.saved_at = self.environment.unix_now().max(host.saved_at + 1e-4);
        let budgets: Layout = host.learner.layout().clone();
        let layout = Some(Box::new(SavedLayout { at: host.saved_at, budgets }));
        self.sinks.note(self.key.as_str(), Record { layout, ..Record::default() });
    }
}

fn share_a_pattern(one: &BudgetKey, other: &BudgetKey) -> bool {
    fn patterns(key: &BudgetKey) -> impl Iterator<Item = &str> {
        key.split().1.and_then(|scope| scope.strip_prefix("path:")).into_iter().flat_map(|list| list.split(','))
    }
    one.split().0 == other.split().0 && patterns(one).any(|own| patterns(other).any(|pattern| pattern == own))
}
