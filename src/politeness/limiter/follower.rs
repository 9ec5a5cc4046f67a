//! A limiter in a fleet. It keeps its own queue, takes its pace from the budget's leader, and notes what to report.

use std::collections::HashSet;

use super::Limiter;
use crate::politeness::controller::{Controller, slow_start_time};
use crate::politeness::cost::CostTracker;
use crate::politeness::published_pace::PublishedPace;
use crate::politeness::quota::QuotaTracker;
use crate::politeness::remote::{Grant, LeaderView, Lease, PermitEvent, Share};
use crate::politeness::{Constraint, LearnedLimits, Limits, PermitState, RobotsRole, Seconds};

/// The leader takes up to this long to notice that an instance is cut off, and until then may give its share to others.
const TIME_TO_BE_MISSED: Seconds = 1.5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    /// Each request needs a grant.
    Granted,
    Leased(Lease),
    /// Redis cannot be used, so the limiter's own controller works within this instance's share.
    Fallback(Share),
}

pub struct RemotePace {
    pub pace: Pace,
    /// The limits of the whole fleet.
    pub configured: Limits,
    pub view: Option<LeaderView>,
    pub learned: Option<LearnedLimits>,
    pub grants: Vec<Grant>,
    /// A permit's id, what happened to it, and when, if that matters.
    pub events: Vec<(u64, PermitEvent, Option<Seconds>)>,
    pub holding: HashSet<u64>,
    own_ids: u64,
    /// The permits from before this limiter joined the fleet, which have no ids. The leader knows them as 1 to this.
    unnamed: u64,
    /// For the leader that this instance is about to become.
    pub(super) from_before: Option<Box<PublishedLimits>>,
}

/// What a limiter knew of its site's published limits, by its own count of requests, when it joined a fleet.
#[derive(Clone)]
pub(super) struct PublishedLimits {
    pub quota_tracker: Option<QuotaTracker>,
    pub cost: CostTracker,
    pub pace: PublishedPace,
    pub written: u64,
}

impl RemotePace {
    fn new(configured: Limits) -> Self {
        Self {
            pace: Pace::Granted,
            configured,
            view: None,
            learned: None,
            grants: Vec::new(),
            events: Vec::new(),
            holding: HashSet::new(),
            own_ids: 0,
            unnamed: 0,
            from_before: None,
        }
    }

    pub(super) fn configure(&mut self, limits: Limits) -> Limits {
        self.configured = limits;
        self.bound(limits)
    }

    pub(super) fn bound(&self, limits: Limits) -> Limits {
        if let Pace::Fallback(own) = self.pace { own.bound(limits) } else { limits }
    }

    pub(super) fn share(&self) -> f64 {
        if let Pace::Fallback(own) = self.pace { own.share } else { 1.0 }
    }

    /// A page under a Crawl-delay cannot go on a grant that did not keep that delay.
    pub(super) fn has_grant_for(&self, role: RobotsRole) -> bool {
        self.grants.last().is_some_and(|grant| grant.role == role || !role.has_delay())
    }

    pub(super) fn begin(&mut self) -> u64 {
        self.own_ids += 1;
        let id = self.grants.pop().map_or(self.own_ids, |grant| grant.id);
        self.holding.insert(id);
        id
    }

    fn name(&self, id: u64) -> u64 {
        if id == 0 { self.unnamed } else { id }
    }

    pub(super) fn end(&mut self, own_id: u64, how: PermitEvent) {
        let id = self.name(own_id);
        self.unnamed = self.unnamed.saturating_sub(u64::from(own_id == 0));
        self.holding.remove(&id);
        if self.follows() {
            self.events.push((id, how, None));
        }
    }

    /// Stores new learned limits and caps the view by them, because an idle instance's view is not updated.
    pub(super) fn learn(&mut self, learned: LearnedLimits) {
        self.learned = Some(learned).filter(|learned| *learned != LearnedLimits::default());
        if let Some(view) = &mut self.view {
            view.rate = view.rate.min(learned.rate.unwrap_or(view.rate));
            view.window = view.window.min(learned.concurrency.unwrap_or(view.window));
        }
    }

    pub(super) fn explain(&self, own: Constraint) -> Constraint {
        match (self.pace, own) {
            (_, Constraint::Blocked) => own,
            (Pace::Fallback(_), Constraint::MaxRate | Constraint::MaxConcurrency | Constraint::Fixed) => {
                Constraint::FleetShare
            }
            (Pace::Fallback(_), _) => own,
            _ => self.view.map_or(Constraint::None, |view| view.constraint),
        }
    }

    pub(super) fn current_view(&self) -> Option<LeaderView> {
        self.view.filter(|_| self.follows())
    }

    /// How long `requests` of ours take, while each of the other busy instances sends as many.
    pub(super) fn time_for(&self, requests: f64) -> Option<Seconds> {
        let (view, Limits { adaptive, max_rate, .. }) = (self.current_view()?, self.configured);
        let requests = requests * f64::from(view.busy.max(1));
        let is_starting = adaptive && self.learned.is_none() && view.rate < max_rate;
        Some(if is_starting { slow_start_time(requests, view.rate, max_rate) } else { requests / view.rate })
    }

    pub(super) fn follows(&self) -> bool {
        !matches!(self.pace, Pace::Fallback(_))
    }
}

impl<W> Limiter<W> {
    pub fn in_a_fleet(self) -> Self {
        Self { remote: Some(Box::new(RemotePace::new(self.limits))), ..self }
    }

    /// The same for a limiter that has been running alone. As the leader, it will carry on at its present pace.
    pub fn join_fleet(&mut self, now: Seconds) {
        let view = LeaderView { rate: self.rate(), window: self.window(), constraint: self.constraint(now), busy: 1 };
        let unnamed = u64::from(self.in_flight);
        self.remote = Some(Box::new(RemotePace {
            view: Some(view),
            learned: self.learned(),
            holding: (1..=unnamed).collect(),
            own_ids: unnamed,
            unnamed,
            from_before: Some(Box::new(PublishedLimits {
                quota_tracker: self.quota_tracker,
                cost: self.cost.clone(),
                pace: self.published_pace.clone(),
                written: self.written,
            })),
            ..RemotePace::new(self.limits)
        }));
    }

    /// Whether a leader sets the pace. If so, another instance may just have sent a request unknown to this limiter.
    pub fn is_following(&self) -> bool {
        self.remote.as_ref().is_some_and(|remote| remote.follows())
    }

    /// Takes the pace from the leader: a lease, or else a grant for each request.
    pub fn follow(&mut self, lease: Option<Lease>) {
        let Some(remote) = &mut self.remote else { return };
        remote.pace = lease.map_or(Pace::Granted, Pace::Leased);
        (self.limits, self.quota_tracker, self.held_until) = (remote.configured, None, 0.0);
        (self.cost, self.published_pace) = Default::default();
    }

    /// Switches to `share` of the fleet's last pace. The first request waits for the `rank` instances with lower ids.
    pub fn fall_back(&mut self, share: f64, rank: usize, now: Seconds) {
        let Some(remote) = &mut self.remote else { return };
        let (configured, view) = (remote.configured, remote.view);
        let own = Share::new(share, remote.learned, view.map(|view| view.rate));
        let (start_rate, start_concurrency) = match view {
            Some(view) => (view.rate, view.window),
            None => (
                remote.learned.and_then(|learned| learned.rate).unwrap_or(configured.start_rate),
                configured.start_concurrency,
            ),
        };
        (remote.pace, remote.grants, remote.events) = (Pace::Fallback(own), Vec::new(), Vec::new());
        self.controller = Controller::new(&own.bound(Limits { start_rate, start_concurrency, ..configured }));
        self.limits = own.bound(configured);
        if view.is_some() {
            // The others fall back at this same moment, and must not all send at once.
            let gap = (1.0 / start_rate).max(self.crawl_delay.latest);
            self.held_until = now + gap.max(TIME_TO_BE_MISSED) + gap * (rank as f64).min(1.0 / share);
        }
    }

    /// The limits under which requests wait for grants, and how many of them do.
    pub fn wants(&self) -> Option<(Limits, usize)> {
        let (limits, next) =
            self.queue.strictest().zip(self.queue.next_limits()).filter(|_| !self.is_transit_full())?;
        Some((Limits { role: next.role, ..limits }, self.queue.count_like_next()))
    }

    /// Queues an event for the leader. Returns false if there is none, and this limiter must learn from it itself.
    pub(super) fn forward_to_leader(
        &mut self,
        permit: &PermitState,
        now: Seconds,
        event: impl FnOnce() -> PermitEvent,
    ) -> bool {
        let Some(remote) = self.remote.as_mut().filter(|remote| remote.follows()) else { return false };
        remote.events.push((remote.name(permit.id), event(), Some(now)));
        true
    }

    /// The rate and window that the leader has set, which replace the controller's.
    pub(super) fn lease(&self) -> Option<Lease> {
        let remote = self.remote.as_ref()?;
        match remote.pace {
            Pace::Granted => remote.view.map(|LeaderView { rate, window, .. }| Lease { rate, window }),
            Pace::Leased(lease) => Some(lease),
            Pace::Fallback(_) => None,
        }
    }
}
