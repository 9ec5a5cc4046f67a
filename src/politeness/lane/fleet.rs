//! A lane in a fleet: a follower's, which takes its pace from the leader, and the leader's, which
//! stands for all.

use super::Lane;
use super::lease::{LaneView, Lease, Share};
use crate::politeness::controller::{Controller, slow_start_time};
use crate::politeness::known::{KnownLimits, LaneProgress, Stated};
use crate::politeness::{Constraint, LearnedLimits, Limits, Seconds, ShareRole};

/// The leader takes up to this long to notice that an instance is cut off, and until then may give
/// its share to others.
const TIME_TO_BE_MISSED: Seconds = 1.5;
/// Followers take up to this long to hear of a pause. Requests that they send meanwhile belong to
/// the same incident.
pub const PROPAGATION_TIME: Seconds = 0.25;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    /// Each request needs a grant.
    Granted,
    Leased(Lease),
    /// Redis cannot be used, so the lane's own controller works within this instance's share.
    Fallback(Share),
}

pub struct FollowingLane {
    pace: Pace,
    /// The limits of the whole fleet.
    configured: Limits,
    view: Option<LaneView>,
    pub learned: Option<LearnedLimits>,
    /// What the lane knew of its quota when it joined, and the count of requests that this goes by.
    /// It is for the leader that this instance is about to become.
    from_before: Option<Box<(KnownLimits, u64)>>,
}

impl FollowingLane {
    pub fn configure(&mut self, limits: Limits) -> Limits {
        self.configured = limits;
        if let Pace::Fallback(share) = self.pace {
            share.bound(limits)
        } else {
            limits
        }
    }

    /// Stores new learned limits and caps the view by them, because an idle instance's view is not
    /// updated.
    pub fn learn(&mut self, learned: LearnedLimits) {
        self.learned = Some(learned).filter(|learned| *learned != LearnedLimits::default());
        if let Some(view) = &mut self.view {
            view.rate = view.rate.min(learned.rate.unwrap_or(view.rate));
            view.window = view.window.min(learned.concurrency.unwrap_or(view.window));
        }
    }
}

/// A follower's lane.
impl Lane {
    /// If the lane has been running alone, it will carry on at its present pace as the leader's.
    pub(in crate::politeness) fn join_fleet(&mut self) {
        let has_run = self.gaps.last_admission().is_finite();
        self.following = Some(Box::new(FollowingLane {
            pace: Pace::Granted,
            configured: self.limits(),
            view: has_run.then(|| self.view(self.usage.held_by, 1)),
            learned: self.learned(),
            from_before: has_run.then(|| Box::new((self.known.clone(), self.load.written))),
        }));
    }

    pub fn pace(&self) -> Option<Pace> {
        self.following.as_ref().map(|following| following.pace)
    }

    /// Whether a leader sets the pace.
    pub fn is_following(&self) -> bool {
        matches!(self.pace(), Some(Pace::Granted | Pace::Leased(_)))
    }

    pub(in crate::politeness) fn is_granted(&self) -> bool {
        self.pace() == Some(Pace::Granted)
    }

    /// Takes the pace from the leader: a lease, or else a grant for each request.
    pub(in crate::politeness) fn follow(&mut self, lease: Option<Lease>) {
        let Some(following) = &mut self.following else {
            return;
        };
        following.pace = lease.map_or(Pace::Granted, Pace::Leased);
        self.known = KnownLimits::new(following.configured);
        self.gaps.held_until = 0.0;
    }

    pub(in crate::politeness) fn set_view(&mut self, view: LaneView) {
        if let Some(following) = &mut self.following {
            following.view = Some(view);
        }
    }

    /// Switches to `share` of the fleet's last pace. The first request waits for the `rank`
    /// instances with lower ids, each for at least `least_gap`.
    pub(in crate::politeness) fn fall_back(
        &mut self,
        share: f64,
        rank: usize,
        least_gap: Seconds,
        now: Seconds,
    ) {
        let Some(following) = &mut self.following else {
            return;
        };
        let FollowingLane {
            configured,
            view,
            learned,
            ..
        } = **following;
        let own = Share::new(share, learned, view.map(|view| view.rate));
        let learned_rate = learned.and_then(|learned| learned.rate);
        let start_rate = view
            .map(|view| view.rate)
            .or(learned_rate)
            .unwrap_or(configured.start_rate);
        let start_concurrency = view.map_or(configured.start_concurrency, |view| view.window);
        following.pace = Pace::Fallback(own);
        self.controller = Controller::new(&own.bound(Limits {
            start_rate,
            start_concurrency,
            ..configured
        }));
        self.known.ceilings = own.bound(configured);
        let spare = learned.and_then(|learned| learned.spare);
        self.recall_spare(spare, now - self.learned_at, now);
        if view.is_some() {
            // The others fall back at this same moment, and must not all send at once.
            let gap = (1.0 / start_rate).max(least_gap);
            self.gaps.held_until =
                now + gap.max(TIME_TO_BE_MISSED) + gap * (rank as f64).min(1.0 / share);
        }
    }

    /// The fraction of the site's limits that this instance may use.
    pub(in crate::politeness) fn share(&self) -> f64 {
        if let Some(Pace::Fallback(own)) = self.pace() {
            own.share
        } else {
            1.0
        }
    }

    /// The limits that the settings give, before any cut to this instance's share.
    pub fn configured(&self) -> Limits {
        self.following
            .as_ref()
            .map_or(self.limits(), |following| following.configured)
    }

    /// The rate and window of the whole fleet, or else the lane's own.
    pub fn allowed(&self) -> (f64, u32) {
        let own = || self.view(Constraint::None, 1);
        let view = self.leaders_view().unwrap_or_else(own);
        let rate = view.rate.min(1.0 / view.share_gap);
        (rate, view.window.min(view.share_window))
    }

    /// What really holds a request that this lane holds by `own`.
    pub(in crate::politeness) fn explain(&self, own: Constraint) -> Constraint {
        let is_member = self.limits().claim.role == ShareRole::Member;
        match (self.pace(), own) {
            // Its window is full of requests that wait for its server's share.
            (None, Constraint::Window | Constraint::MaxConcurrency) if is_member => {
                Constraint::Share
            }
            (None, _) | (_, Constraint::Blocked | Constraint::Paused(_)) => own,
            (Some(Pace::Fallback(_)), _) if own.is_a_ceiling() => Constraint::FleetShare,
            (Some(Pace::Fallback(_)), _) => own,
            _ if self.bucket.is_holding => Constraint::Bandwidth,
            _ => self
                .leaders_view()
                .map_or(Constraint::None, |view| view.constraint),
        }
    }

    /// How long `requests` of ours take, while each of the other busy instances sends as many.
    pub(super) fn time_in_a_fleet(&self, requests: f64) -> Option<Seconds> {
        let view = self.leaders_view()?;
        let Limits {
            adaptive, max_rate, ..
        } = self.configured();
        let requests = requests * f64::from(view.busy.max(1));
        let is_starting = adaptive && self.learned().is_none() && view.rate < max_rate;
        Some(if is_starting {
            slow_start_time(requests, view.rate, max_rate)
        } else {
            requests / view.rate
        })
    }

    /// The rate and window that the leader has set, which replace the controller's.
    pub(super) fn lease(&self) -> Option<Lease> {
        match self.pace()? {
            Pace::Granted => self
                .leaders_view()
                .map(|LaneView { rate, window, .. }| Lease { rate, window }),
            Pace::Leased(lease) => Some(lease),
            Pace::Fallback(_) => None,
        }
    }

    pub(super) fn leaders_view(&self) -> Option<LaneView> {
        self.following
            .as_ref()?
            .view
            .filter(|_| self.is_following())
    }
}

/// The leader's lane.
impl Lane {
    /// Makes a leader's lane from what `own`, this instance's lane, knows of the fleet's pace.
    pub(in crate::politeness) fn succeeding(own: &Self, now: Seconds) -> Self {
        let limits = own.configured();
        let mut lane = Self::new(limits, now);
        lane.capacity.clone_from(&own.capacity);
        let following = own.following.as_deref();
        match (
            own.learned(),
            following.and_then(|following| following.view),
        ) {
            (Some(learned), _) => lane.recall(learned, now - own.learned_at, now),
            (None, Some(LaneView { rate, window, .. })) => {
                lane.controller = Controller::new(&Limits {
                    start_rate: rate,
                    start_concurrency: window,
                    ..limits
                });
            }
            (None, None) => {}
        }
        if let Some((known, written)) =
            following.and_then(|following| following.from_before.as_deref())
        {
            lane.known = known.clone();
            lane.load.written = *written;
        }
        if own.last_admission().is_finite() {
            lane.assume_sent(own.last_admission());
        }
        lane
    }

    /// Counts a request as sent at `moment`, because the last leader may have granted one then.
    pub(in crate::politeness) fn assume_sent(&mut self, moment: Seconds) {
        self.gaps.assume_admitted(moment.max(self.last_admission()));
    }

    pub(in crate::politeness) fn hold_off(&mut self, until: Seconds) {
        self.gaps.held_until = self.gaps.held_until.max(until);
    }

    /// Exchanges pauses and learned limits with `own`, through which they reach the fleet and come
    /// from it.
    pub(in crate::politeness) fn sync_with(&mut self, own: &mut Self, now: Seconds) {
        let (our_cause, ours) = self.pause.owed();
        let (their_cause, theirs) = own.pause.owed();
        self.pause_until(their_cause, theirs);
        own.pause_until(our_cause, ours);
        self.pause.operator_pause = own.pause.operator_pause;
        self.recall_send(own.sent_elsewhere());
        // What the fleet had learned of a lane may be read only after the lane was opened.
        if let Some(learned) = own
            .learned()
            .filter(|_| self.usage.attempts == 0 && self.learned().is_none())
        {
            self.recall(learned, now - own.learned_at, now);
        }
        if let Some(following) = &mut own.following {
            following.learned = self.learned();
            following.from_before = None;
            own.capacity = None;
            own.learned_at = self.learned_at;
        }
    }

    /// Stretches an incident of which a follower has just told, over the time that the others take
    /// to hear of it.
    pub(in crate::politeness) fn allow_for_propagation(&mut self, now: Seconds) {
        let before_resuming = self.pause.until() - PROPAGATION_TIME / 10.0;
        self.last_incident = now.max((now + PROPAGATION_TIME).min(before_resuming));
    }

    /// The rate that may be leased for the next `span`. `None` if a quota or the site's share needs
    /// single grants.
    pub(in crate::politeness) fn leasable_rate(&self, span: Seconds, now: Seconds) -> Option<f64> {
        if self.is_felt() {
            return None;
        }
        let next = self
            .load
            .written
            .saturating_add((self.rate() * span) as u64);
        match self.known.hold(
            LaneProgress {
                next,
                in_flight: self.load.in_flight.max(1),
                last_sent: now,
            },
            now,
        ) {
            Stated::Gap(gap) => Some(self.rate().min(1.0 / gap)),
            Stated::Until(_) => None,
        }
    }

    /// Marks the lane as in use while requests go on leases, and returns the constraint that limits
    /// them.
    pub(in crate::politeness) fn note_leased(
        &mut self,
        by_window: bool,
        now: Seconds,
    ) -> Constraint {
        self.gaps.assume_admitted(now);
        match by_window {
            true => self.controller.window_constraint(&self.limits()),
            false => self.controller.rate_constraint(&self.limits()),
        }
    }

    pub fn view(&self, constraint: Constraint, busy: u32) -> LaneView {
        let claim = self.limits().claim;
        LaneView {
            rate: self.rate(),
            window: self.window(),
            share_gap: self.share_gap(claim),
            share_window: self.share_window(claim),
            constraint,
            busy,
        }
    }
}
