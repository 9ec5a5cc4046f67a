//! Snapshots of a host as its clients find it, and of its lanes, services and group, for the API
//! and the metrics.

use super::books::LaneBook;
use super::links::Links;
use super::{Budget, State};
use crate::history::RequestId;
use crate::politeness::routes::{BudgetKind, Layout};
use crate::politeness::{
    CONSTRAINT_LINGER, Constraint, HostState, LaneId, LearnedLimits, Limits, PauseCause, Seconds,
};
use crate::scheduler::DeclaredQuota;
use crate::util::secret::HashSecret;

/// A lane is in use if it had a page within this time of the host's last.
const IN_USE: Seconds = 60.0;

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
    /// Whether the site is known or suspected to feel the crawl.
    pub is_felt: bool,
    pub attempts: u64,
    /// The requests whose responses caused the present pause or block, and the latest cut.
    pub stopped_by: Option<RequestId>,
    pub cut_by: Option<RequestId>,
    /// The waiting requests that this very budget holds.
    pub held: usize,
    held_until: Seconds,
    answered_at: Seconds,
}

/// One of a host's lanes or services, its group, or its server.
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
}

impl BudgetStatus {
    /// Of a host that has no budget, because it has nothing to remember.
    pub(in crate::scheduler) fn dormant(limits: Limits) -> Self {
        Self::of(
            &HostState::<()>::new(limits, HashSecret::of_text(""), 0.0),
            &LaneId::Main,
            0.0,
        )
    }

    fn of<W>(host: &HostState<W>, id: &LaneId, now: Seconds) -> Self {
        let lane = &host.lanes[id];
        let (rate, window) = host.allowed(id);
        let drawing = host
            .queues
            .iter()
            .filter(|queue| queue.draw.limits_in(id).is_some());
        Self {
            rate,
            window,
            in_flight: lane.in_flight(),
            queued: drawing.map(|queue| queue.len()).sum(),
            pause: lane.pause(now),
            blocked: host.block_of(id).map(|block| (block.until - now).max(0.0)),
            constraint: host.constraint(id, now),
            last_constraint: lane.usage.held_by,
            limits: lane.limits(),
            learned: LearnedLimits {
                spare: lane.spare().filter(|_| lane.limits().adaptive),
                ..lane.learned().unwrap_or_default()
            },
            is_felt: lane.is_felt(),
            attempts: lane.usage.attempts,
            stopped_by: None,
            cut_by: None,
            held: host.queues.held_in(id),
            held_until: lane.usage.held_until,
            answered_at: lane.usage.answered_at,
        }
    }

    /// What is left of a pause, or of a block's cool-down.
    pub fn stopped_for(&self) -> Seconds {
        self.pause
            .map_or(0.0, |(_, seconds)| seconds)
            .max(self.blocked.unwrap_or(0.0))
    }

    /// Takes on what holds `other` back, since that holds the host's requests too.
    fn join(&mut self, other: &Self, covers_all: bool) {
        if other.constraint != Constraint::None && self.pause.is_none() && self.blocked.is_none() {
            let is_only_pause = matches!(other.constraint, Constraint::Paused(_)) && !covers_all;
            // A pause of one lane among several displaces only another such pause.
            let may_displace = !is_only_pause || matches!(self.constraint, Constraint::Paused(_));
            if self.constraint == Constraint::None || may_displace && other.held > self.held {
                self.constraint = other.constraint;
                self.held = other.held;
            }
        }
        if other.last_constraint != Constraint::None
            && other.held_until + CONSTRAINT_LINGER > self.held_until
        {
            self.last_constraint = other.last_constraint;
            self.held_until = other.held_until;
        }
        if covers_all {
            self.rate = self.rate.min(other.rate);
            self.window = self.window.min(other.window);
            self.learned.rate = self
                .learned
                .rate
                .into_iter()
                .chain(other.learned.rate)
                .reduce(f64::min);
            self.learned.concurrency = self
                .learned
                .concurrency
                .into_iter()
                .chain(other.learned.concurrency)
                .min();
            self.learned.spare = other.learned.spare.or(self.learned.spare);
            self.cut_by = other.cut_by.or(self.cut_by);
            self.stop_with(other);
        }
    }

    fn stop_with(
        &mut self,
        &Self {
            pause, stopped_by, ..
        }: &Self,
    ) {
        if let Some((cause, _)) =
            pause.filter(|&(_, seconds)| self.pause.is_none_or(|(_, own)| seconds > own))
        {
            self.pause = pause;
            self.stopped_by = if self.blocked.is_some() {
                self.stopped_by
            } else {
                stopped_by
            };
            self.constraint = if self.blocked.is_some() {
                self.constraint
            } else {
                Constraint::Paused(cause)
            };
        }
    }
}

impl Budget {
    /// The host as its clients find it: paused if all that they use is paused, and with every queue
    /// counted.
    pub fn status(&self) -> (BudgetStatus, Vec<LinkedStatus>) {
        let state = self.state.lock();
        let now = self.now();
        let mut host = state.status_of(state.books.main(), now);
        let unwritten = state.host.lanes.main.unwritten();
        let mut linked = state.lane_statuses(now);
        let services = state.links.services.clone();
        let Links { group, server, .. } = &state.links;
        let group = group
            .iter()
            .map(|(own, budget)| (own.evidence(), budget.clone()));
        let server = server
            .iter()
            .map(|(own, budget)| (own.evidence(), budget.clone()));
        let wider: Vec<_> = group.chain(server).collect();
        drop(state);

        for service in services {
            let evidence = BudgetKind::Service.evidence_from_settings(service.key.as_str());
            let service = service.as_linked(evidence);
            host.queued += service.status.queued;
            linked.push(service);
        }
        for narrower in &mut linked {
            narrower.status.rate = narrower.status.rate.min(host.rate);
            narrower.status.window = narrower.status.window.min(host.window);
        }
        join_those_in_use(&mut host, &linked);
        if !wider.is_empty() {
            // A request that has its host's permit is still waiting, for theirs.
            host.in_flight -= unwritten;
            host.queued += unwritten as usize;
        }
        for (evidence, budget) in wider {
            let budget = budget.as_linked(evidence);
            host.join(&budget.status, true);
            linked.push(budget);
        }
        for quota in self.context.sinks.quotas.of(&self.key) {
            let declared = quota.as_linked(&host);
            host.queued += declared.status.queued;
            host.join(&declared.status, quota.spec.paths.is_none());
            linked.push(declared);
        }
        (host, linked)
    }

    fn as_linked(&self, evidence: String) -> LinkedStatus {
        let state = self.state.lock();
        state.linked_status(
            state.books.main(),
            self.kind,
            evidence,
            Vec::new(),
            self.now(),
        )
    }
}

impl DeclaredQuota {
    /// It has no pace of its own, so it shows its `host`'s.
    fn as_linked(&self, host: &BudgetStatus) -> LinkedStatus {
        let own = self.status();
        let pause = own.spent_for().map(|seconds| (PauseCause::Quota, seconds));
        let constraint = pause.map_or(Constraint::None, |(cause, _)| Constraint::Paused(cause));
        let quota = self.spec.quota;
        let evidence = match own.trouble {
            Some(trouble) => format!("The settings declare {quota}, and {trouble}."),
            None => format!("The settings declare {quota}."),
        };
        LinkedStatus {
            name: self.name.clone(),
            kind: BudgetKind::Declared,
            evidence,
            paths: Vec::from_iter(self.spec.paths.clone()),
            status: BudgetStatus {
                rate: host.rate,
                window: host.window,
                queued: own.waiting,
                held: own.waiting,
                pause,
                constraint,
                last_constraint: constraint,
                held_until: host.held_until,
                attempts: own.taken,
                ..BudgetStatus::dormant(host.limits)
            },
            refusals: 0,
            count: own.left.map(|left| (left.into(), own.rises_in)),
        }
    }
}

impl State {
    fn status_of(&self, book: &LaneBook, now: Seconds) -> BudgetStatus {
        BudgetStatus {
            stopped_by: book.stopped_by(&self.host, now),
            cut_by: book.causes.as_ref().and_then(|causes| causes.cut),
            ..BudgetStatus::of(&self.host, &book.lane, now)
        }
    }

    /// A lane that has left the layout stays open for a while, and is not shown.
    fn lane_statuses(&self, now: Seconds) -> Vec<LinkedStatus> {
        let mut learned = self.host.layout().map(Layout::budgets).unwrap_or_default();
        let mut statuses = Vec::new();
        for book in self.books.iter() {
            if let LaneId::Path(name) = &book.lane {
                let evidence = BudgetKind::Path.evidence_from_settings(name);
                let patterns = vec![name.trim_start_matches("path:").into()];
                statuses.push(self.linked_status(book, BudgetKind::Path, evidence, patterns, now));
            } else if let Some(index) = learned.iter().position(|one| one.lane == book.lane) {
                let one = learned.swap_remove(index);
                statuses.push(self.linked_status(book, one.kind, one.evidence, one.paths, now));
            }
        }
        statuses
    }

    fn linked_status(
        &self,
        book: &LaneBook,
        kind: BudgetKind,
        evidence: String,
        paths: Vec<String>,
        now: Seconds,
    ) -> LinkedStatus {
        let mut status = self.status_of(book, now);
        // The ceilings of a learned budget are only there to be out of the way.
        for constraint in [&mut status.constraint, &mut status.last_constraint] {
            if constraint.is_a_ceiling() && !matches!(kind, BudgetKind::Path | BudgetKind::Service)
            {
                *constraint = Constraint::None;
            }
        }
        let usage = &self.host.lanes[&book.lane].usage;
        let count = usage
            .count
            .filter(|(_, reset)| reset.is_none_or(|reset| reset > now));
        LinkedStatus {
            name: book.name.to_string(),
            kind,
            evidence,
            paths,
            status,
            refusals: usage.throttles,
            count: count.map(|(remaining, reset)| (remaining, reset.map(|reset| reset - now))),
        }
    }
}

fn join_those_in_use(host: &mut BudgetStatus, narrower: &[LinkedStatus]) {
    let last_use = narrower
        .iter()
        .map(|one| one.status.answered_at)
        .fold(host.answered_at, f64::max);
    let is_in_use = |one: &&LinkedStatus| {
        // With no page yet, as after a restart, a quota is what the host's requests will meet.
        let counts = last_use.is_finite() || one.kind == BudgetKind::Quota;
        one.status.queued > 0 || counts && one.status.answered_at >= last_use - IN_USE
    };
    let in_use: Vec<&BudgetStatus> = narrower
        .iter()
        .filter(is_in_use)
        .map(|one| &one.status)
        .collect();
    // A path or a part is by its nature not all of the host.
    let has_rest = narrower.iter().all(|one| one.kind != BudgetKind::Quota)
        || host.answered_at > last_use - IN_USE;
    for status in &in_use {
        host.join(status, in_use.len() == 1 && !has_rest);
    }
    let shortest = in_use
        .iter()
        .min_by(|a, b| a.stopped_for().total_cmp(&b.stopped_for()));
    if let Some(shortest) = shortest.filter(|_| !has_rest) {
        host.stop_with(shortest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Policy;

    #[test]
    fn a_host_is_held_by_the_lane_that_holds_most_of_its_requests() {
        let state = HostState::<()>::new(Policy::default().limits(), HashSecret::of_text(""), 0.0);
        let idle = BudgetStatus::of(&state, &LaneId::Main, 0.0);
        let lane = |cause, held| BudgetStatus {
            constraint: Constraint::Paused(cause),
            held,
            ..idle
        };
        let empty = lane(PauseCause::Quota, 0);
        let busy = lane(PauseCause::RetryAfter, 5);
        for lanes in [[empty, busy], [busy, empty]] {
            let mut host = idle;
            for lane in &lanes {
                host.join(lane, false);
            }
            assert_eq!(host.constraint, busy.constraint);
        }
    }
}
