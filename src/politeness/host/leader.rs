//! What a leader needs of the host state that it runs for a whole fleet. Its followers have done
//! the routing.

use rand::Rng;

use super::HostState;
use crate::politeness::capacity::Timing;
use crate::politeness::judge::Breaker;
use crate::politeness::remote::PermitEvent;
use crate::politeness::{
    Cause, Constraint, Draw, HostRequest, Lane, LaneId, Limits, PermitState, QueuePosition,
    RobotsRole, Seconds,
};

impl<Place> HostState<Place> {
    /// Makes a new leader's state from what `own`, this instance's state, knows of the fleet's
    /// pace.
    pub fn succeeding<W>(own: &HostState<W>, now: Seconds) -> Self {
        let mut state = Self::new(own.lanes.main.configured(), own.secret, now);
        state.judge.breaker = Breaker::succeeding(&own.judge.breaker);
        state.lanes.main = Lane::succeeding(&own.lanes.main, now);
        for (id, lane) in &own.lanes.others {
            state
                .lanes
                .others
                .insert(id.clone(), Lane::succeeding(lane, now));
        }
        if own.lanes.main.last_admission().is_finite() {
            state
                .crawl_delay
                .written(RobotsRole::Page(0.0), own.lanes.main.last_admission());
        }
        state
    }

    /// Counts a request as sent at `moment`, because the last leader may have granted one then.
    pub fn assume_sent(&mut self, moment: Seconds) {
        self.inherited_at = Some(moment);
        self.crawl_delay.written(
            RobotsRole::Page(0.0),
            moment.max(self.lanes.main.last_admission()),
        );
        for (_, lane) in self.lanes.iter_mut() {
            lane.assume_sent(moment);
        }
    }

    pub fn hold_off(&mut self, until: Seconds) {
        self.lanes.main.hold_off(until);
    }

    /// Exchanges lanes, pauses, blocks and learned limits with `own`, through which they reach the
    /// fleet and come from it.
    pub fn sync_with<W>(&mut self, own: &mut HostState<W>, now: Seconds) {
        for (id, lane) in self.lanes.iter_mut() {
            if own.lanes.get(id).is_none() || lane.usage.wanted_at > own.lanes[id].usage.wanted_at {
                own.open_lanes(&[(id.clone(), lane.limits())], lane.usage.wanted_at);
            }
            lane.sync_with(&mut own.lanes[id], now);
        }
        self.crawl_delay.recall(own.last_page());
        let ours = &mut self.judge.breaker;
        let theirs = &mut own.judge.breaker;
        if ours.block() == theirs.block() {
            return;
        }
        match ours.changed_at > theirs.changed_at {
            true => theirs.set(ours.block(), ours.changed_at),
            false => ours.set(theirs.block(), theirs.changed_at),
        }
    }

    pub fn enqueue_draw(
        &mut self,
        position: QueuePosition,
        place: Place,
        draw: Draw,
        now: Seconds,
    ) {
        self.join(position, place, HostRequest::plain(draw.main), draw, now);
    }

    /// Issues a permit for a request that this leader did not grant, such as one sent on a lease.
    pub fn adopt(&mut self, limits: Limits, at: Seconds) -> PermitState {
        PermitState {
            request: HostRequest::plain(limits),
            charge: self.lanes.main.charge(limits.claim, at),
            timing: None,
            main: self.lanes.main.issue(at),
            lanes: Vec::new(),
            id: 0,
            in_group: false,
            target: None,
            is_check: false,
            is_answered: false,
            cause: Cause::default(),
        }
    }

    /// Applies an event that happened at a follower at time `at`. Returns the permit unless the
    /// event ended it.
    pub fn replay(
        &mut self,
        mut permit: PermitState,
        event: PermitEvent,
        at: Seconds,
        now: Seconds,
        random: &mut impl Rng,
    ) -> Option<PermitState> {
        match event {
            PermitEvent::Sent { .. } if permit.is_written() => {}
            PermitEvent::Sent { .. } => self.commit_write(&mut permit, at),
            PermitEvent::Ended(ended) => {
                self.hear(&mut permit, &ended.0, &ended.1, at, random);
                for (id, _) in permit.turns() {
                    if self.lanes[id].last_incident == at {
                        self.lanes[id].allow_for_propagation(now);
                    }
                }
            }
            PermitEvent::Released(timing) => {
                permit.timing = timing.filter(Timing::is_sound);
                self.release(permit);
                return None;
            }
            PermitEvent::Refunded => {
                self.refund(permit);
                return None;
            }
        }
        Some(permit)
    }

    /// The rate that may be leased for the next `span`. `None` if a block, a Crawl-delay, a quota
    /// or a lane that has been in use within that time needs single grants.
    pub fn leasable_rate(&mut self, limits: Limits, span: Seconds, now: Seconds) -> Option<f64> {
        let uses_lanes = self
            .lanes
            .others
            .values()
            .any(|lane| now - lane.usage.wanted_at < span);
        if uses_lanes
            || self.block().is_some()
            || self.is_resting()
            || self.crawl_delay.latest > 0.0
        {
            return None;
        }
        self.lanes.main.set_limits(limits);
        self.lanes.main.leasable_rate(span, now)
    }

    /// Marks the host as in use while requests go on leases, and returns the constraint that limits
    /// them.
    pub fn note_leased(&mut self, by_window: bool, now: Seconds) -> Constraint {
        self.lanes[&LaneId::Main].note_leased(by_window, now)
    }
}
