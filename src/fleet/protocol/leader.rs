//! Runs a host's one state machine for the whole fleet. Instances take turns in its queues, as
//! clients do in theirs.

use std::collections::BTreeMap;

use rand::{Rng, RngExt};

use super::follower_state::{FollowerState, Place};
use super::message::{Assignment, Report};
use super::{InstanceId, Members, Shares, leases};
use crate::politeness::remote::{LaneView, Lease, Share};
use crate::politeness::{
    Constraint, Draw, HostState, Lane, LaneId, Limits, QueuePosition, Seconds, Step,
};
use crate::util::hash::hash;

/// Leases replace single grants from the first of these rates, in requests a second, until use
/// falls below the second.
const LEASE_FROM: f64 = 100.0;
const LEASE_UNTIL: f64 = 60.0;
const ALLOCATION_INTERVAL: Seconds = 0.05;
/// A quota is leased only while it would last this long at the full rate.
const QUOTA_RESERVE: Seconds = 1.0;
/// Time for the other instances to say what they have in flight, after a change of leader or the
/// end of leases.
const SETTLING_TIME: Seconds = 0.1;
/// A follower that holds permits reports every second, so after this much silence the leader takes
/// them back.
const SILENCE_LIMIT: Seconds = 3.0;
/// Shares are reviewed this often, given this many recent requests, and replaced when one is this
/// far off.
const SHARES_INTERVAL: Seconds = 1.0;
const SHARES_EVIDENCE: f64 = 4.0;
const SHARES_DRIFT: f64 = 0.1;
/// Grants take their ids from a range that a follower's own ids, which count from one, never reach.
const GRANT_IDS: std::ops::Range<u64> = 1 << 50..1 << 53;

pub struct Leader {
    pub host: HostState<Place>,
    followers: BTreeMap<InstanceId, FollowerState>,
    serial: u64,
    /// The part of the budget that connected instances may use while others are cut off.
    usable_share: Option<Share>,
    /// The constraint that limits the leases, or `None` while requests go by single grants.
    leasing: Option<Constraint>,
    allocate_at: Seconds,
    review_shares_at: Seconds,
    /// A hash of the member list at the last review of shares.
    shares_sent_to: u64,
}

impl Leader {
    pub fn new<W>(own: &HostState<W>, now: Seconds) -> Self {
        Self {
            host: HostState::succeeding(own, now),
            followers: BTreeMap::new(),
            // Serial numbers start above any that this instance used in an earlier term.
            serial: (now * 1e7) as u64,
            usable_share: None,
            leasing: None,
            allocate_at: now,
            review_shares_at: now + SHARES_INTERVAL,
            shares_sent_to: 0,
        }
    }

    /// Delays the first grant, because the last leader may have been granting until `idle_for`
    /// seconds ago.
    pub fn take_over(&mut self, idle_for: Seconds, now: Seconds) {
        self.host.assume_sent(now - idle_for);
        self.host.hold_off(now - idle_for + SETTLING_TIME);
    }

    pub fn heard_at(&self) -> Seconds {
        self.followers
            .values()
            .map(|follower| follower.heard_at)
            .fold(f64::NEG_INFINITY, f64::max)
    }

    pub fn has_nothing_to_keep(&self, me: InstanceId, now: Seconds) -> bool {
        self.followers.keys().all(|&id| id == me) && self.host.has_nothing_to_keep(now)
    }

    pub fn receive_report(
        &mut self,
        from: InstanceId,
        report: Report,
        now: Seconds,
        random: &mut impl Rng,
    ) {
        if !report.is_sound() {
            return;
        }
        let is_urgent =
            report.lease.is_none() || report.events.iter().any(|(_, event, _)| event.is_urgent());
        let follower = self
            .followers
            .entry(from)
            .or_insert_with(|| FollowerState::new(report.limits, now));
        follower.receive_report(report, &mut self.host, now, random);
        if is_urgent {
            self.allocate_at = now;
        }
        self.requeue(from, now);
    }

    /// Sends the assignments that are due, and returns when to step again.
    pub fn step(
        &mut self,
        members: &Members,
        shares: &Shares,
        now: Seconds,
        random: &mut impl Rng,
        mut send: impl FnMut(InstanceId, Assignment),
    ) -> Option<Seconds> {
        self.apply_members(members, shares, now);
        if now >= self.allocate_at {
            self.allocate(members.me, now);
        }
        let wake_at = self.grant(now, random);
        let busy = self
            .followers
            .values()
            .filter(|follower| follower.is_using_the_host(now))
            .count() as u32;
        self.serial += 1;
        let due = self
            .followers
            .iter()
            .filter(|(_, follower)| follower.needs_assignment || self.has_new_cause(follower, now));
        let due: Vec<_> = due
            .map(|(&id, follower)| (id, self.views_for(follower, busy, now)))
            .collect();
        for (id, views) in due {
            let Some(follower) = self.followers.get_mut(&id) else {
                continue;
            };
            follower.needs_assignment = false;
            follower.assigned = (self.serial, now);
            follower.told_causes = views.iter().map(|(_, view)| view.constraint).collect();
            let grants = std::mem::take(&mut follower.grants);
            send(
                id,
                Assignment {
                    serial: self.serial,
                    grants,
                    lease: follower.lease,
                    views,
                },
            );
        }
        wake_at
    }

    /// Returns new shares if use has drifted from `current`, or a new member may not know them.
    /// Shares stay as they are while any instance is or may be cut off, because that instance still
    /// uses the old ones.
    pub fn review_shares(
        &mut self,
        members: &Members,
        current: &Shares,
        now: Seconds,
    ) -> Option<Shares> {
        let is_in_doubt = |(&id, follower): (&InstanceId, &FollowerState)| {
            id != members.me && !follower.is_busy(now) && now - follower.heard_at < SILENCE_LIMIT
        };
        if !members.cut_off.is_empty() {
            // An instance that seems to be back may only have had a late heartbeat delivered, so
            // wait for its reports.
            self.review_shares_at = now + SILENCE_LIMIT;
        }
        if now < self.review_shares_at || self.followers.iter().any(is_in_doubt) {
            return None;
        }
        self.review_shares_at = now + SHARES_INTERVAL;
        let counts = self
            .followers
            .iter()
            .map(|(&id, follower)| (id, follower.sent_lately(now)));
        let has_evidence = counts.clone().map(|(_, count)| count).sum::<f64>() >= SHARES_EVIDENCE;
        let new = has_evidence.then(|| Shares::of_use(counts))?;
        let has_drifted = |&id: &InstanceId| {
            (new.share(id, members) - current.share(id, members)).abs() > SHARES_DRIFT
        };
        let member_list = hash((members.epoch, &members.here));
        let has_new_members = std::mem::replace(&mut self.shares_sent_to, member_list)
            != member_list
            && *current != Shares::default();
        (has_new_members || members.here.iter().any(has_drifted)).then_some(new)
    }

    fn grant(&mut self, now: Seconds, random: &mut impl Rng) -> Option<Seconds> {
        loop {
            let ((id, arrival), permit) = match self.host.poll(now, random) {
                Step::Admit(place, permit) => (place, permit),
                Step::WakeAt(moment) => return Some(moment),
                Step::Idle => return None,
            };
            match self.followers.get_mut(&id) {
                Some(follower) => follower.grant(
                    arrival,
                    random.random_range(GRANT_IDS),
                    permit,
                    self.serial + 1,
                ),
                None => self.host.refund(permit),
            }
            self.requeue(id, now);
        }
    }

    /// An instance has one place in the queues for each draw that it wants grants for.
    fn requeue(&mut self, id: InstanceId, now: Seconds) {
        self.host.queues.take_where(|(owner, _), _, _| *owner == id);
        let Some(follower) = self.followers.get(&id).filter(|_| self.leasing.is_none()) else {
            return;
        };
        for want in follower.wants.iter().filter(|want| want.count > 0) {
            let lanes = want
                .draw
                .lanes
                .iter()
                .map(|(lane, limits)| (lane.clone(), self.bound(*limits, lane)));
            let draw = Draw {
                main: self.bound(want.draw.main, &LaneId::Main),
                lanes: lanes.collect(),
            };
            // Requests that are running out of time must not take turns with later ones.
            let priority = draw.main.claim.haste as i32;
            self.host.enqueue_draw(
                QueuePosition::new(id, priority, want.arrival),
                (id, want.arrival),
                draw,
                now,
            );
        }
    }

    fn requeue_all(&mut self, now: Seconds) {
        let ids: Vec<InstanceId> = self.followers.keys().copied().collect();
        for id in ids {
            self.requeue(id, now);
        }
    }

    /// `limits`, less the shares of the instances that are cut off.
    fn bound(&self, limits: Limits, lane: &LaneId) -> Limits {
        match self.usable_share {
            None => limits,
            Some(usable) if *lane == LaneId::Main => usable.bound(limits),
            Some(usable) => Share::new(
                usable.share,
                self.host.lanes.get(lane).and_then(Lane::learned),
                None,
            )
            .bound(limits),
        }
    }

    /// Releases the permits of absent instances, and sets aside the shares of those that may still
    /// be sending.
    fn apply_members(&mut self, members: &Members, shares: &Shares, now: Seconds) {
        self.followers.retain(|id, follower| {
            let is_silent = now - follower.heard_at > SILENCE_LIMIT;
            let is_cut_off = members.cut_off.contains(id);
            if is_silent || is_cut_off {
                for (_, (permit, _)) in follower.permits.drain() {
                    self.host.release(permit);
                }
            }
            let is_absent = is_cut_off || is_silent && !members.here.contains(id);
            if is_absent {
                self.host.queues.take_where(|(owner, _), _, _| owner == id);
            }
            !is_absent
        });
        let left = 1.0
            - members
                .cut_off
                .iter()
                .map(|&id| shares.share(id, members))
                .sum::<f64>();
        let left = left.max(shares.share(members.me, members));
        let usable_share = (!members.cut_off.is_empty()).then(|| {
            let new = || {
                Share::new(
                    left,
                    self.host.lanes.main.learned(),
                    Some(self.host.lanes.main.rate()),
                )
            };
            let mut usable_share = self.usable_share.unwrap_or_else(new);
            usable_share.share = left;
            usable_share
        });
        if std::mem::replace(&mut self.usable_share, usable_share) != usable_share {
            self.allocate_at = now;
            self.requeue_all(now);
        }
    }

    fn allocate(&mut self, me: InstanceId, now: Seconds) {
        self.allocate_at = now + ALLOCATION_INTERVAL;
        let was_leasing = self.leasing.is_some();
        self.leasing = self.leasable(me, now).map(|whole| {
            leases::allocate(&mut self.followers, whole, now);
            let is_full = |follower: &FollowerState| {
                follower
                    .lease
                    .is_some_and(|lease| follower.permits.len() as u32 >= lease.window)
            };
            let mut backlogged = self
                .followers
                .values()
                .filter(|follower| follower.has_backlog && follower.is_busy(now))
                .peekable();
            let binds = backlogged.peek().is_some();
            let by_window = backlogged.all(is_full);
            Some(self.host.note_leased(by_window, now))
                .filter(|_| binds)
                .unwrap_or(Constraint::None)
        });
        let loses_lease =
            |follower: &&mut FollowerState| self.leasing.is_none() && follower.lease.is_some();
        for follower in self.followers.values_mut().filter(loses_lease) {
            follower.lease = None;
            follower.needs_assignment = true;
            self.host
                .hold_off(now + SETTLING_TIME * f64::from(follower.is_busy(now)));
        }
        if was_leasing != self.leasing.is_some() {
            self.requeue_all(now);
        }
    }

    /// The total rate and window to lend, if the host is fast enough. A leader that is busy alone
    /// needs no leases, because its own grants cost no messages.
    fn leasable(&mut self, me: InstanceId, now: Seconds) -> Option<Lease> {
        let busy = || {
            self.followers
                .iter()
                .filter(|(_, follower)| follower.is_busy(now))
        };
        let least = if self.leasing.is_some() {
            LEASE_UNTIL
        } else {
            LEASE_FROM
        };
        let is_worth_it = busy().any(|(&id, _)| id != me)
            && busy().map(|(_, follower)| follower.rate(now)).sum::<f64>() >= least;
        let limits = busy()
            .map(|(_, follower)| follower.limits)
            .reduce(Limits::strictest)
            .filter(|_| is_worth_it)?;
        let count = busy().count();
        // A lease is for the main lane alone, and knows nothing of Crawl-delay.
        let needs_grants = |follower: &FollowerState| {
            let is_special = |draw: &Draw| !draw.lanes.is_empty() || draw.main.role.has_delay();
            follower.limits.role.has_delay()
                || follower.wants.iter().any(|want| is_special(&want.draw))
        };
        if busy().any(|(_, follower)| needs_grants(follower)) {
            return None;
        }
        let rate =
            self.host
                .leasable_rate(self.bound(limits, &LaneId::Main), QUOTA_RESERVE, now)?;
        let window = self.host.lanes.main.window();
        (rate >= least && window as usize >= count).then_some(Lease { rate, window })
    }

    fn views_for(
        &self,
        follower: &FollowerState,
        busy: u32,
        now: Seconds,
    ) -> Vec<(LaneId, LaneView)> {
        self.lanes_of(follower)
            .map(|(id, lane)| (id.clone(), lane.view(self.constraint(id, now), busy)))
            .collect()
    }

    /// A follower that waits long for a grant would not otherwise hear why.
    fn has_new_cause(&self, follower: &FollowerState, now: Seconds) -> bool {
        let causes = self
            .lanes_of(follower)
            .map(|(id, _)| self.constraint(id, now));
        follower.is_waiting() && !causes.eq(follower.told_causes.iter().copied())
    }

    fn lanes_of<'a>(
        &'a self,
        follower: &'a FollowerState,
    ) -> impl Iterator<Item = (&'a LaneId, &'a Lane)> {
        let is_wanted = |id: &LaneId| {
            follower
                .wants
                .iter()
                .any(|want| want.draw.limits_in(id).is_some())
        };
        self.host
            .lanes
            .iter()
            .filter(move |(id, _)| **id == LaneId::Main || is_wanted(id))
    }

    fn constraint(&self, lane: &LaneId, now: Seconds) -> Constraint {
        let leasing = self.leasing.filter(|_| *lane == LaneId::Main);
        match leasing.unwrap_or_else(|| self.host.constraint(lane, now)) {
            // Followers track pauses and blocks themselves, and know when they end.
            Constraint::Blocked | Constraint::Paused(_) => Constraint::None,
            Constraint::MaxRate | Constraint::MaxConcurrency if self.usable_share.is_some() => {
                Constraint::FleetShare
            }
            other => other,
        }
    }
}
