//! Takes a response to the budgets that it concerns, and to what learns which budgets there are.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::layout::HostLayout;
use super::{Budget, BudgetKind, Permit, State};
use crate::history::Trace;
use crate::net::credential::Credential;
use crate::politeness::routes::{Attribution, COSTLY_WAIT, Part, Section, ToldQuota};
use crate::politeness::{BlockSignal, PauseCause, PermitState, RetryAdvice, RobotsRole, Seconds};
use crate::scheduler::effects::{Allowance, Causes};
use crate::signal::{Kind, NameSource, QuotaName, Scope, Signal};

/// A longer name, or one with other characters, may hold a secret, and is hashed.
const LONGEST_QUOTA_NAME: usize = 20;
const MAX_QUOTA_NAMES: usize = 4;

impl Permit {
    pub fn report(&self, signal: &Signal, scope: &Scope, block_signal: Option<BlockSignal>) {
        let Some((host, hosts_state)) = self.of(BudgetKind::Host) else { return };
        let mut layout = host.layout();
        let section = self.asked.path.as_ref().map(|path| Section::of(path.as_str()));
        let (quota, quota_is_narrower) =
            section.as_ref().and_then(|section| self.learn_quota(host, &mut layout, section, signal, scope)).unzip();
        let mut attribution = Attribution {
            has_quota: quota.is_some(),
            quota_is_narrower: quota_is_narrower == Some(true),
            reach: scope.reach,
            ..self.attribution()
        };
        let (mut retests_host, now) = (false, host.clock.now());
        if let Some(section) = &section {
            retests_host = self.learn_part(host, &mut layout, section, signal, &attribution, now);
            attribution.part_is_convincing = layout.learner.is_convinced(section);
        }
        self.note_use(&mut layout, quota.as_ref(), signal, now);
        let changes = host.learn_group(&mut layout, self, signal, &attribution);
        // A quota's budget must know that it is spent before the layout lets a request look it up.
        if let Some(quota) = quota.as_ref().filter(|quota| !self.holds(quota)) {
            quota.hear_unasked(self, hosts_state, attribution.signal_for(BudgetKind::Quota, signal));
        }
        drop(layout);
        attribution.has_group &= host.change_groups(changes, self, signal);

        for (index, (budget, state)) in self.held.iter().enumerate() {
            let is_told =
                budget.kind != BudgetKind::Quota || quota.as_ref().is_some_and(|own| Arc::ptr_eq(own, budget));
            let seen = match is_told {
                // Only the narrowest path learns from a failure, but a wait may be for any of them.
                true if budget.kind == BudgetKind::Path && index > 0 && signal.kind != Kind::Served => {
                    Signal { kind: Kind::Broken, ..attribution.signal_for(budget.kind, signal) }
                }
                true => attribution.signal_for(budget.kind, signal),
                false => Signal::bare(if signal.kind == Kind::Served { Kind::Served } else { Kind::Broken }),
            };
            let is_host = budget.kind == BudgetKind::Host;
            budget.hear(
                (state, self.trace.as_ref()),
                seen,
                is_host && signal.kind == Kind::Throttled,
                block_signal.filter(|_| is_host),
            );
        }
        if retests_host {
            host.wants_retest.store(true, Relaxed);
        }
    }

    /// What the budget that learns from such a failure advises for the request.
    pub fn retry_advice(&self, signal: &Signal) -> RetryAdvice {
        let learner = (signal.kind != Kind::Served).then(|| self.of(self.attribution().learner(signal))).flatten();
        learner.map_or(RetryAdvice::None, |(budget, state)| {
            budget.read(|limiter, now| limiter.retry_advice(state, signal.kind, now))
        })
    }

    fn attribution(&self) -> Attribution {
        let [has_path, has_part, has_group] =
            [BudgetKind::Path, BudgetKind::Part, BudgetKind::Group].map(|kind| self.of(kind).is_some());
        Attribution { has_path, has_part, has_group, ..Attribution::default() }
    }

    /// Returns the budget of the response's quota, and whether that is known to leave some of the host out.
    fn learn_quota(
        &self,
        host: &Arc<Budget>,
        layout: &mut HostLayout,
        section: &Section,
        signal: &Signal,
        scope: &Scope,
    ) -> Option<(Arc<Budget>, bool)> {
        let shows_no_quota = scope.is_fresh_page && signal.kind == Kind::Served && self.role != RobotsRole::Robots;
        if scope.quota.is_none() && !(shows_no_quota && self.of(BudgetKind::Quota).is_some()) {
            return None;
        }
        let is_bucket = scope.quota.as_ref().is_some_and(|quota| quota.source == NameSource::Bucket);
        let owner = host.owner(&self.asked, is_bucket || layout.learner.layout().quotas.has_buckets());
        let (learner, now) = (&mut layout.learner, host.clock.now());
        let quota = match &scope.quota {
            Some(name) => learner.quota_told(&owner, section, host.made_safe(name, self.asked.credential), signal, now),
            None => {
                learner.no_quota_told(&owner, section, now);
                None
            }
        };
        host.apply_layout(layout);
        let quota = quota?;
        let has_siblings = scope.quota.as_ref().is_some_and(|name| name.has_siblings);
        let is_narrower = signal.wait.is_some()
            && layout.learner.layout().quotas.is_narrower_than_host(&quota, section, has_siblings);
        Some((layout.find(&quota.name())?.clone(), is_narrower))
    }

    /// Returns whether the host's past refusals are now put down to a part.
    fn learn_part(
        &self,
        host: &Arc<Budget>,
        layout: &mut HostLayout,
        section: &Section,
        signal: &Signal,
        attribution: &Attribution,
        now: Seconds,
    ) -> bool {
        if attribution.has_path || self.role == RobotsRole::Robots || self.is_retry {
            return false;
        }
        let HostLayout { learner, linked, .. } = &mut *layout;
        learner.answered(section, now);
        let may_be_parts = matches!(signal.kind, Kind::Throttled | Kind::Unavailable | Kind::Failed)
            && attribution.reach.is_none()
            && attribution.learner(signal) != BudgetKind::Quota
            && host.is_adaptive();
        if !may_be_parts {
            let retests_host = signal.kind == Kind::Served && learner.served(section, now);
            host.apply_layout(layout);
            return retests_host;
        }
        let learned_rate = |part: Option<&Part>| {
            let budget = match part.map(Part::name) {
                Some(name) => &linked.iter().find(|linked| linked.scope() == name)?.budget,
                None => host,
            };
            budget.read(|limiter, _| limiter.learned()?.rate)
        };
        let retests_host = learner.refused(section, signal, learned_rate, (self.sent_at(), now));
        for name in learner.take_retests() {
            let part = linked.iter().find(|linked| linked.scope() == name).map(|linked| &linked.budget);
            let is_cheap =
                |part: &Budget| part.read(|limiter, _| limiter.learned()).is_some_and(|own| own.loss <= COSTLY_WAIT);
            if let Some(part) = part.filter(|part| is_cheap(part)) {
                part.wants_retest.store(true, Relaxed);
            }
        }
        host.apply_layout(layout);
        retests_host
    }

    /// The status of a host shows the sub-budgets that are in use.
    fn note_use(&self, layout: &mut HostLayout, quota: Option<&Arc<Budget>>, signal: &Signal, now: f64) {
        let (is_page, mut is_linked) = (self.role != RobotsRole::Robots, false);
        for linked in &mut layout.linked {
            let is_its_quota = quota.is_some_and(|quota| Arc::ptr_eq(quota, &linked.budget));
            if let Some(count) = signal.quota.filter(|_| is_its_quota) {
                linked.count = Some((count.remaining, count.reset.map(|reset| now + reset)));
            }
            if is_page && (is_its_quota || linked.budget.kind.is_sub_budget() && self.holds(&linked.budget)) {
                (linked.used_at, is_linked) = (now, true);
            }
        }
        if is_page && !is_linked && !layout.linked.is_empty() {
            layout.unlinked_used_at = now;
        }
    }

    pub(super) fn sent_at(&self) -> f64 {
        self.of(BudgetKind::Host).map_or(0.0, |(_, state)| state.sent_at())
    }
}

impl Budget {
    /// `is_throttle` is for a host, whose `min_pause` holds whichever budget a throttle is put down to.
    fn hear(
        self: &Arc<Self>,
        (permit, trace): (&PermitState, Option<&Arc<Trace>>),
        seen: Signal,
        is_throttle: bool,
        block_signal: Option<BlockSignal>,
    ) {
        // Refusals that were already on their way would teach the same limit again, so the retest waits for a page.
        let retests_limit =
            seen.kind == Kind::Served && self.wants_retest.load(Relaxed) && self.wants_retest.swap(false, Relaxed);
        let is_trouble = is_throttle || seen.kind != Kind::Served || seen.wait.is_some();
        self.react(trace, is_trouble, |State { limiter, refusals, random, .. }, now| {
            *refusals += u64::from(seen.kind == Kind::Throttled);
            limiter.report(permit, &Signal { retests_limit, ..seen }, now, random);
            if is_throttle {
                limiter.impose_pause(PauseCause::Backoff, limiter.limits().min_pause, now);
            }
            block_signal.into_iter().for_each(|seen| limiter.watch(permit, seen, now));
        });
    }

    /// Applies a response, and notes in its request's trace what that does to the budget.
    pub(super) fn react(
        self: &Arc<Self>,
        trace: Option<&Arc<Trace>>,
        is_trouble: bool,
        apply: impl FnOnce(&mut State, Seconds),
    ) {
        let (state, now) = (&mut *self.lock(), self.clock.now());
        let before = Allowance::of(&state.limiter);
        apply(state, now);
        if let Some(trace) = trace {
            let after = Allowance::of(&state.limiter);
            Causes::note(&mut state.causes, self.key.as_str(), trace, [before, after], now);
            if is_trouble && state.election.is_some() {
                state.causes.get_or_insert_default().await_leader(trace, after, now);
            }
        }
        self.dispatch(state, now);
    }

    /// For a quota that a request turned out to draw on. `sent` is its permit from the host.
    fn hear_unasked(self: &Arc<Self>, request: &Permit, sent: &PermitState, seen: Signal) {
        let role = if request.role == RobotsRole::Robots { request.role } else { RobotsRole::Exempt };
        let permit = self.lock().limiter.adopt_written(role, sent.target, sent.sent_at());
        self.hear((&permit, request.trace.as_ref()), seen, false, None);
        self.update(|limiter, _| limiter.release(permit));
    }

    pub(super) fn is_adaptive(&self) -> bool {
        self.read(|limiter, _| limiter.limits().adaptive)
    }

    /// A quota's name reaches disk, Redis, metrics and logs.
    fn made_safe(&self, QuotaName { names, source, partition, .. }: &QuotaName, sent: Option<Credential>) -> ToldQuota {
        let secret = self.sinks.secret();
        let is_plain = |name: &str| {
            (1..=LONGEST_QUOTA_NAME).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
                && !sent.is_some_and(|credential| credential.is(name))
        };
        let safe = |name: &String| if is_plain(name) { name.to_ascii_lowercase() } else { secret.hash(name) };
        let mut names: Vec<String> = names.iter().take(MAX_QUOTA_NAMES).map(safe).collect();
        names.sort();
        ToldQuota { name: names.join("+"), source: *source, partition: partition.as_ref().map(|key| secret.hash(key)) }
    }
}
