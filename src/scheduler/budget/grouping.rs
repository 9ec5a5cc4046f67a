//! Shows a host's responses to the finder of groups, and moves hosts into and out of groups as it says.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::layout::HostLayout;
use super::{Budget, BudgetKind, Permit};
use crate::politeness::routes::{Attribution, GroupChange, GroupFinder, Relation, Sighting};
use crate::politeness::{FIRST_PAUSE, PauseCause, Seconds};
use crate::settings::BudgetKey;
use crate::signal::{Kind, Signal};

/// Another instance's refused request is taken to have left this long before its pause is heard of.
const REMOTE_LATENCY: Seconds = 0.5;
/// A host that joins with this share of its group's rate changes what the group can have.
const LARGE_SHARE: f64 = 0.5;

impl Budget {
    pub(super) fn learn_group(
        self: &Arc<Self>,
        layout: &mut HostLayout,
        permit: &Permit,
        signal: &Signal,
        attribution: &Attribution,
    ) -> Vec<GroupChange> {
        layout.address = permit.address.or(layout.address);
        if signal.kind == Kind::Served {
            let changes = match self.directory.has_families.load(Relaxed) || layout.group().is_some() {
                true => {
                    self.show(layout, |finder, seen, now| Vec::from_iter(finder.served(seen, self.instances(), now)))
                }
                false => Vec::new(),
            };
            layout.pages = layout.pages.saturating_add(1);
            return changes;
        }
        let learner = attribution.learner(signal);
        let is_evidence = matches!(signal.kind, Kind::Throttled | Kind::Unavailable)
            && !permit.is_retry
            && (!learner.is_sub_budget() || learner == BudgetKind::Part && !attribution.part_is_convincing);
        if is_evidence {
            self.show_refusal(layout, signal.kind == Kind::Throttled, permit.sent_at())
        } else {
            Vec::new()
        }
    }

    /// Applies `changes`, which a response to `permit` caused. Returns whether the host is in a group.
    pub(super) fn change_groups(self: &Arc<Self>, changes: Vec<GroupChange>, permit: &Permit, signal: &Signal) -> bool {
        self.apply_changes(changes);
        let Some(group) = (self.layout_version() > 0).then(|| self.layout().group().cloned()).flatten() else {
            return false;
        };
        // The request left before its host joined, but the refusal is the group's all the same.
        if signal.kind == Kind::Throttled && permit.held.len() == 1 && !signal.is_reset {
            let (cause, wait) =
                signal.wait.map_or((PauseCause::Backoff, FIRST_PAUSE), |wait| (PauseCause::RetryAfter, wait));
            group.update(|limiter, now| limiter.impose_pause(cause, wait, now));
        }
        true
    }

    /// For a pause that another instance has just begun.
    pub(in crate::scheduler) fn note_remote_refusal(self: &Arc<Self>, cause: PauseCause, left: Seconds) {
        if !matches!((&self.key, cause), (BudgetKey::Host(_), PauseCause::RetryAfter | PauseCause::Backoff)) {
            return;
        }
        let changes = self.show_refusal(&mut self.layout(), true, self.clock.now() - REMOTE_LATENCY);
        let has_joined = changes.iter().any(|change| matches!(change, GroupChange::Join(..)));
        self.apply_changes(changes);
        if let Some(group) = self.layout().group().filter(|_| has_joined) {
            group.update(|limiter, now| limiter.impose_pause(cause, left, now));
        }
    }

    fn show_refusal(self: &Arc<Self>, layout: &mut HostLayout, is_plain: bool, sent_at: Seconds) -> Vec<GroupChange> {
        self.directory.insert(self);
        self.show(layout, |finder, seen, now| finder.refused(seen, is_plain, sent_at, now))
    }

    /// Hosts that a rule has put together, or whose pace is fixed, are left as the user set them.
    fn show(
        self: &Arc<Self>,
        layout: &mut HostLayout,
        see: impl FnOnce(&mut GroupFinder, &Sighting<'_>, Seconds) -> Vec<GroupChange>,
    ) -> Vec<GroupChange> {
        let BudgetKey::Host(host) = &self.key else { return Vec::new() };
        if host.ip().is_some() || !self.is_adaptive() {
            return Vec::new();
        }
        let domain = layout.domain.get_or_insert_with(|| Relation::by_domain(host.as_str())).clone();
        let relations: SmallVec<[Relation; 2]> =
            domain.into_iter().chain(layout.address.map(Relation::Address)).collect();
        let (membership, earlier_pages) =
            (layout.learner.layout().group.as_ref(), f64::from(layout.pages) * self.instances());
        let seen = Sighting { host, relations: &relations, membership, earlier_pages };
        let mut finder = self.directory.groups.lock();
        let changes = see(&mut finder, &seen, self.clock.now());
        self.directory.has_families.store(!finder.is_empty(), Relaxed);
        changes
    }

    /// An instance sees only its own pages, but hears of every instance's pauses.
    fn instances(&self) -> f64 {
        self.sinks.fleet.as_ref().map_or(1, |fleet| fleet.members().here.len().max(1)) as f64
    }

    fn apply_changes(self: &Arc<Self>, changes: Vec<GroupChange>) {
        for change in changes {
            let (name, membership) = match change {
                GroupChange::Join(name, membership) => (name, Some(membership)),
                GroupChange::Leave(name) => (name, None),
            };
            let key = BudgetKey::Host(name);
            let host = if key == self.key { Some(self.clone()) } else { self.directory.get(&key) };
            let Some(host) = host else { continue };
            let mut layout = host.layout();
            // What a host learned before it joined was the group's limit. What a group learned may have been a leaver's.
            let mistaken = if membership.is_some() { Some(&host) } else { layout.group() };
            mistaken.into_iter().for_each(|budget| budget.wants_retest.store(true, Relaxed));
            layout.learner.set_group(membership);
            host.apply_layout(&mut layout);
            // A group that was refused while this host took much of the limit from outside has learned too low a rate.
            let rate = |budget: &Self| budget.read(|limiter, _| limiter.rate());
            if let Some(group) = layout.group().filter(|group| rate(&host) > LARGE_SHARE * rate(group)) {
                group.wants_retest.store(true, Relaxed);
            }
        }
    }
}
