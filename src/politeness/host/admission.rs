//! Checks all of a request's lanes in one step, and checks them again just before the request is
//! written.

use rand::Rng;
use smallvec::SmallVec;

use super::HostState;
use crate::politeness::lane::NotYet;
use crate::politeness::remote::PermitEvent;
use crate::politeness::{
    Cause, Claim, Constraint, Draw, Haste, Hold, HostRequest, Lane, LaneId, Limits, Pace,
    PermitState, RobotsRole, Seconds,
};

#[expect(
    clippy::large_enum_variant,
    reason = "it is never stored, and a box would cost each request"
)]
pub enum Step<W> {
    Admit(W, PermitState),
    WakeAt(Seconds),
    /// Nothing changes until the next event.
    Idle,
}

#[derive(Debug, PartialEq)]
pub enum Clearance {
    Go,
    AskAgainAt(Seconds),
    /// Since the permit was given a pause has begun, or the request's lanes have changed. Release
    /// it and queue again.
    Requeue,
}

impl<W> HostState<W> {
    /// Call after every event, until it answers something other than `Admit`.
    pub fn poll(&mut self, now: Seconds, random: &mut impl Rng) -> Step<W> {
        self.apply_strictest_limits();
        // The queues are taken out meanwhile, since a check changes what the lanes know.
        let mut queues = std::mem::take(&mut self.queues);
        let mut reserved = SmallVec::<[Hold; 2]>::new();
        // Set for cheap or dear pages once one of them waits for a place under the share. Later ones
        // with a larger share would otherwise take every place that comes free.
        let mut kept_place: [Option<Hold>; 2] = [None, None];
        let mut wake_at = None;
        let mut ready = None;
        for (index, queue) in queues.in_turn().iter_mut().enumerate() {
            let kept = reserved
                .iter()
                .find(|kept| queue.draw.limits_in(&kept.lane).is_some())
                .cloned();
            let Claim { is_dear, haste, .. } = queue.draw.main.claim;
            let place = &mut kept_place[usize::from(is_dear)];
            let kept = kept.or_else(|| place.clone().filter(|_| haste == Haste::None));
            queue.hold = self.check(&queue.draw, now).err().or(kept);
            let Some(hold) = &queue.hold else {
                ready = Some((index, queue.draw.clone()));
                break;
            };
            wake_at = hold.until.into_iter().chain(wake_at).reduce(f64::min);
            // A follower leaves the rest to its leader, or it would turn the leader's grants down.
            if self.lanes.main.is_following() {
                continue;
            }
            if hold.by == Constraint::Share && hold.until.is_none() {
                *place = Some(hold.clone());
            }
            if queue.draw.lanes.len() > 1 {
                reserved.extend(self.lanes_to_reserve(&queue.draw, hold, now));
            }
        }
        self.queues = queues;
        if let Some((index, draw)) = ready {
            let (waiter, request) = self.queues.pop(index).expect("no queue is empty");
            return Step::Admit(waiter, self.admit(request, &draw, now, random));
        }
        // The end of a pause is news even if nothing waits.
        let pause_ends = self
            .lanes
            .iter()
            .filter_map(|(_, lane)| lane.check_pause(now).err()?.until);
        pause_ends
            .chain(wake_at)
            .reduce(f64::min)
            .map_or(Step::Idle, Step::WakeAt)
    }

    /// Admits a request without queueing it, if nothing waits. In a fleet the leader must hear of
    /// it first.
    pub fn admit_at_once(
        &mut self,
        request: &HostRequest,
        now: Seconds,
        random: &mut impl Rng,
    ) -> Option<PermitState> {
        if !self.queues.is_empty() || self.following.is_some() {
            return None;
        }
        let draw = self.draw(request);
        self.note_arrival(&draw, now);
        self.check(&draw, now).ok()?;
        Some(self.admit(request.clone(), &draw, now, random))
    }

    fn apply_strictest_limits(&mut self) {
        for queue in self.queues.iter() {
            for (id, own) in queue.draw.all() {
                self.lanes[id].set_limits(self.queues.strictest(id).unwrap_or(own));
            }
        }
    }

    /// A request with two lanes would never find both free if others kept taking each. So one that
    /// is next in turn keeps the lanes that it might find taken when it can go.
    fn lanes_to_reserve(
        &self,
        draw: &Draw,
        hold: &Hold,
        now: Seconds,
    ) -> impl Iterator<Item = Hold> {
        let is_needed = move |lane: &Lane| match hold.until {
            Some(until) => until - now < lane.turn_length(now),
            None => lane.in_flight() + 1 >= lane.window(),
        };
        let needed = draw
            .lanes
            .iter()
            .filter(move |(id, _)| is_needed(&self.lanes[id]));
        needed.map(|(id, _)| Hold {
            lane: id.clone(),
            by: Constraint::None,
            until: hold.until,
        })
    }

    /// Finds what holds a request, and tells that lane.
    fn check(&mut self, draw: &Draw, now: Seconds) -> Result<(), Hold> {
        let Some((lane, not_yet)) = self.stop(draw, now).or_else(|| self.pace(draw, now)) else {
            return Ok(());
        };
        let lane = lane.clone();
        self.lanes[&lane].note_held(not_yet, now);
        Err(Hold {
            by: self.lanes[&lane].explain(not_yet.by),
            lane,
            until: not_yet.until,
        })
    }

    /// The pause that ends last, or else a block or a rest.
    fn stop<'a>(&self, draw: &'a Draw, now: Seconds) -> Option<(&'a LaneId, NotYet)> {
        let pauses = draw
            .all()
            .filter_map(|(id, _)| Some((id, self.lanes[id].check_pause(now).err()?)));
        if let Some(longest) = pauses.reduce(later) {
            return Some(longest);
        }
        let main = &self.lanes.main;
        // After its cool-down, one request at a time probes a block.
        if let Some(block) = self
            .block()
            .filter(|block| now < block.until || main.in_flight() > 0)
        {
            let until = Some(block.until).filter(|&until| now < until);
            return Some((
                &LaneId::Main,
                NotYet {
                    by: Constraint::Blocked,
                    until,
                },
            ));
        }
        // The first request after a rest goes alone. A download from before the rest does not hold
        // it back.
        let is_probing =
            main.in_flight() > 0 && main.last_admission() > self.judge.breaker.rested_at;
        (self.is_resting() && is_probing).then_some((
            &LaneId::Main,
            NotYet {
                by: Constraint::LearnedRate,
                until: None,
            },
        ))
    }

    /// The lane whose window or pace holds the request longest. The main lane is asked last, so
    /// that it grows only while it is what holds requests back.
    fn pace<'a>(&self, draw: &'a Draw, now: Seconds) -> Option<(&'a LaneId, NotYet)> {
        if self.needs_a_grant(draw) {
            return self.await_grant(draw);
        }
        let holds = draw
            .lanes
            .iter()
            .filter_map(|(id, _)| Some((id, self.lanes[id].check_pace(now).err()?)));
        holds.reduce(later).or_else(|| {
            let own = self
                .lanes
                .main
                .check_pace(now)
                .err()
                .map(|not_yet| (&LaneId::Main, not_yet));
            let Limits { role, claim, .. } = self.share_of(draw.main);
            let share = self.lanes.main.check_share(claim, now).err();
            let share = share.map(|not_yet| (&LaneId::Main, not_yet));
            let until = Some(self.crawl_delay.admission_due(role)).filter(|&due| now < due);
            let delay = until.map(|_| {
                (
                    &LaneId::Main,
                    NotYet {
                        by: Constraint::CrawlDelay,
                        until,
                    },
                )
            });
            share.into_iter().chain(own).chain(delay).reduce(later)
        })
    }

    /// A lease is for the main lane alone.
    fn needs_a_grant(&self, draw: &Draw) -> bool {
        match self.lanes.main.pace() {
            Some(Pace::Granted) => true,
            Some(Pace::Leased(_)) => !draw.lanes.is_empty(),
            Some(Pace::Fallback(_)) | None => false,
        }
    }

    fn await_grant<'a>(&self, draw: &'a Draw) -> Option<(&'a LaneId, NotYet)> {
        if self
            .following
            .as_ref()
            .is_some_and(|following| following.has_grant_for(draw))
        {
            return None;
        }
        let is_holding =
            |id: &&LaneId| self.lanes[*id].explain(Constraint::None) != Constraint::None;
        let lane = draw
            .all()
            .map(|(id, _)| id)
            .find(is_holding)
            .unwrap_or(&LaneId::Main);
        Some((
            lane,
            NotYet {
                by: Constraint::None,
                until: None,
            },
        ))
    }

    fn admit(
        &mut self,
        request: HostRequest,
        draw: &Draw,
        now: Seconds,
        random: &mut impl Rng,
    ) -> PermitState {
        let role = draw.main.role;
        self.crawl_delay.admitted(role, now);
        let (id, is_leaders_check) = self
            .following
            .as_mut()
            .map_or((0, false), |following| following.begin(draw));
        let wants_a_check = self.is_resting() && self.judge.breaker.wants_a_check();
        let claim = self.share_of(draw.main).claim;
        PermitState {
            request,
            charge: self.lanes.main.charge(claim, now),
            timing: None,
            main: self.lanes.main.admit(role, now, random),
            lanes: draw
                .lanes
                .iter()
                .map(|(id, _)| (id.clone(), self.lanes[id].admit(role, now, random)))
                .collect(),
            id,
            in_group: self.membership().is_some(),
            target: None,
            is_check: is_leaders_check || wants_a_check && role != RobotsRole::Robots,
            is_answered: false,
            cause: Cause::default(),
        }
    }

    /// The last check before writing: a handshake can bunch requests, or last into a new pause.
    pub fn check_write(&self, permit: &PermitState, now: Seconds) -> Clearance {
        let heeds_blocks = permit.request.limits.cooldown.is_some();
        let is_blocked = self
            .saved_block()
            .is_some_and(|block| heeds_blocks && permit.sent_at() < block.until);
        let has_paused = permit
            .turns()
            .any(|(id, turn)| self.lanes[id].has_paused_since(turn));
        if is_blocked || has_paused || !self.is_rightly_routed(permit) {
            return Clearance::Requeue;
        }
        let delay = self
            .crawl_delay
            .write_due(self.share_of(permit.request.limits).role);
        let due = permit
            .turns()
            .map(|(id, _)| self.lanes[id].write_due())
            .fold(delay, f64::max);
        if now < due {
            Clearance::AskAgainAt(due)
        } else {
            Clearance::Go
        }
    }

    /// Records a write that `check_write` has allowed.
    pub fn commit_write(&mut self, permit: &mut PermitState, now: Seconds) {
        let is_page = permit.is_for_a_page();
        self.crawl_delay.written(permit.role(), now);
        self.unanswered += 1;
        for (id, turn) in permit.turns_mut() {
            self.lanes[id].space_write(now);
            self.lanes[id].count_write(turn, is_page, now);
        }
        let sent = || PermitEvent::Sent {
            waited: permit.main.waited_for_pace,
            filled: permit.main.filled_window,
            target: permit.target,
        };
        self.tell_leader(permit, now, sent);
    }

    /// Both steps, for a request that draws on no other host's budget.
    pub fn clear(&mut self, permit: &mut PermitState, now: Seconds) -> Clearance {
        let clearance = self.check_write(permit, now);
        if clearance == Clearance::Go {
            self.commit_write(permit, now);
        }
        clearance
    }
}

/// Of two holds, the one that ends later. One that waits for an event has no end in sight.
fn later<'a>(one: (&'a LaneId, NotYet), other: (&'a LaneId, NotYet)) -> (&'a LaneId, NotYet) {
    let end = |(_, not_yet): (&LaneId, NotYet)| not_yet.until.unwrap_or(Seconds::INFINITY);
    if end(other) > end(one) { other } else { one }
}
