//! Snapshots of a budget, and of a host with its other budgets, for the API and the metrics.

use super::layout::Linked;
use super::slot::BudgetSlot;
use super::{Budget, BudgetKind};
use crate::history::RequestId;
use crate::politeness::routes::path_evidence;
use crate::politeness::{Constraint, LearnedLimits, Limits, PauseCause, Seconds};

/// A sub-budget is in use if it had a page within this time of the host's last.
const IN_USE: Seconds = 60.0;
/// A sub-budget's constraint is the last if it held a request within this time of the host's.
const RECENT: Seconds = 2.0;

#[derive(Clone, Copy)]
pub struct BudgetStatus {
    pub rate: f64,
    pub window: u32,
    pub in_flight: u32,
    pub queued: usize,
    pub pause: Option<(PauseCause, Seconds)>,
    /// Seconds until a probe may go, if the host is blocked.
    pub blocked: Option<Seconds>,
    pub constraint: Constraint,
    pub last_constraint: Constraint,
    pub limits: Limits,
    pub learned: LearnedLimits,
    pub attempts: u64,
    /// The requests whose responses caused the present pause or block, and the latest cut.
    pub stopped_by: Option<RequestId>,
    pub cut_by: Option<RequestId>,
    held_until: Seconds,
}

/// One of a host's sub-budgets, or its group.
pub struct LinkedStatus {
    pub name: String,
    pub kind: BudgetKind,
    pub evidence: String,
    /// The sections or patterns that it is known to cover.
    pub paths: Vec<String>,
    pub status: BudgetStatus,
    pub refusals: u64,
    /// What is left of a quota, and the seconds until its reset.
    pub count: Option<(u64, Option<Seconds>)>,
    is_in_use: bool,
}

impl BudgetStatus {
    /// What is left of a pause, or of a block's cool-down.
    pub fn stopped_for(&self) -> Seconds {
        self.pause.map_or(0.0, |(_, seconds)| seconds).max(self.blocked.unwrap_or(0.0))
    }

    /// Takes on what holds `other` back, since that holds the host's requests too.
    fn join(&mut self, other: &Self, covers_all: bool) {
        if other.constraint != Constraint::None && self.pause.is_none() && self.blocked.is_none() {
            let is_only_pause = matches!(other.constraint, Constraint::Paused(_)) && !covers_all;
            if self.constraint == Constraint::None || !is_only_pause && other.queued > self.queued {
                self.constraint = other.constraint;
            }
        }
        if other.last_constraint != Constraint::None && other.held_until + RECENT > self.held_until {
            (self.last_constraint, self.held_until) = (other.last_constraint, other.held_until);
        }
        if covers_all {
            (self.rate, self.window) = (self.rate.min(other.rate), self.window.min(other.window));
            self.learned.rate = self.learned.rate.into_iter().chain(other.learned.rate).reduce(f64::min);
            self.learned.concurrency = self.learned.concurrency.into_iter().chain(other.learned.concurrency).min();
            self.cut_by = other.cut_by.or(self.cut_by);
            self.stop_with(other);
        }
    }

    fn stop_with(&mut self, &Self { pause, stopped_by, .. }: &Self) {
        if let Some((cause, _)) = pause.filter(|&(_, seconds)| self.pause.is_none_or(|(_, own)| seconds > own)) {
            self.pause = pause;
            self.stopped_by = if self.blocked.is_some() { self.stopped_by } else { stopped_by };
            self.constraint = if self.blocked.is_some() { self.constraint } else { Constraint::Paused(cause) };
        }
    }
}

impl Budget {
    pub fn status(&self) -> BudgetStatus {
        let (stopped_by, cut_by) = match &*self.slot.lock() {
            BudgetSlot::Awake(state) => {
                (state.stopped_by(self.clock.now()), state.causes.as_ref().and_then(|causes| causes.cut))
            }
            BudgetSlot::Dormant(_) => (None, None),
        };
        self.read(|limiter, now| BudgetStatus {
            stopped_by,
            cut_by,
            rate: limiter.allowed().0,
            window: limiter.allowed().1,
            in_flight: limiter.in_flight(),
            queued: limiter.queue.len(),
            pause: limiter.pause(now),
            blocked: limiter.block().map(|block| (block.until - now).max(0.0)),
            constraint: limiter.constraint(now),
            last_constraint: limiter.last_constraint().0,
            limits: limiter.limits(),
            learned: limiter.learned().unwrap_or_default(),
            attempts: limiter.written(),
            held_until: limiter.last_constraint().1,
        })
    }

    /// The host as its clients find it: paused if all that they use is paused, and with every queue counted.
    pub fn host_status(&self) -> (BudgetStatus, Vec<LinkedStatus>) {
        let (mut host, (linked, has_unlinked_use)) = (self.status(), self.linked_statuses());
        let in_use: Vec<&BudgetStatus> =
            linked.iter().filter(|one| one.kind.is_sub_budget() && one.is_in_use).map(|one| &one.status).collect();
        for status in &in_use {
            host.join(status, in_use.len() == 1 && !has_unlinked_use);
        }
        let left = |status: &BudgetStatus| status.pause.map_or(0.0, |(_, seconds)| seconds);
        if let Some(shortest) = in_use.iter().min_by(|a, b| left(a).total_cmp(&left(b))).filter(|_| !has_unlinked_use) {
            host.stop_with(shortest);
        }
        for LinkedStatus { kind, status, .. } in &linked {
            let waiting = match kind {
                BudgetKind::Group => {
                    host.join(status, true);
                    let unwritten = self.read(|limiter, _| limiter.unwritten()).min(host.in_flight);
                    host.in_flight -= unwritten;
                    unwritten as usize
                }
                _ => status.queued,
            };
            host.queued += waiting;
        }
        (host, linked)
    }

    /// Also says whether some of the host's pages draw on no sub-budget.
    fn linked_statuses(&self) -> (Vec<LinkedStatus>, bool) {
        let (layout, now) = (self.layout.lock(), self.clock.now());
        let Some(host) = layout.as_deref().filter(|host| !host.linked.is_empty()) else { return (Vec::new(), true) };
        let last_use = host.linked.iter().map(|linked| linked.used_at).fold(host.unlinked_used_at, f64::max);
        let (layout, own) = (host.learner.layout(), self.status());
        let evidence = layout.budgets();
        let describe = |linked: &Linked| {
            let (Linked { budget, used_at, count, .. }, scope) = (linked, linked.scope());
            let count = count.filter(|(_, reset)| reset.is_none_or(|reset| reset > now));
            let status = shown(budget, &own);
            LinkedStatus {
                name: budget.key.as_str().into(),
                kind: budget.kind,
                evidence: evidence
                    .iter()
                    .find(|(name, _)| name == scope)
                    .map_or_else(|| path_evidence(scope), |known| known.1.clone()),
                paths: layout.paths_of(scope),
                refusals: budget.refusals(),
                count: count.map(|(remaining, reset)| (remaining, reset.map(|reset| reset - now))),
                // With no page yet, as after a restart, a quota is what the host's requests will meet.
                is_in_use: status.queued > 0
                    || *used_at >= last_use - IN_USE && (last_use.is_finite() || budget.kind == BudgetKind::Quota),
                status,
            }
        };
        // A path or a part is by its nature not all of the host.
        let has_rest = host.linked.iter().all(|linked| linked.budget.kind != BudgetKind::Quota);
        (host.linked.iter().map(describe).collect(), has_rest || host.unlinked_used_at > last_use - IN_USE)
    }
}

/// A budget's own ceilings are only there to be out of the way, so its host's are shown in their place.
fn shown(budget: &Budget, host: &BudgetStatus) -> BudgetStatus {
    let mut status = budget.status();
    if budget.kind.is_sub_budget() {
        (status.rate, status.window) = (status.rate.min(host.rate), status.window.min(host.window));
    }
    let is_loose = |constraint: &&mut Constraint| {
        !budget.kind.is_from_a_rule()
            && matches!(constraint, Constraint::MaxRate | Constraint::MaxConcurrency | Constraint::Fixed)
    };
    [&mut status.constraint, &mut status.last_constraint]
        .into_iter()
        .filter(is_loose)
        .for_each(|loose| *loose = Constraint::None);
    status
}
