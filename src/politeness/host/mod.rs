//! One host's state machine: its lanes, the requests that wait for them, and the judge of their
//! outcomes. It takes events, and says which request may go and when to ask again. `W` is whatever
//! the driver needs to wake a request.

mod admission;
mod follower;
mod forecast;
mod leader;
mod outcome;
mod routing;
mod share;

pub use admission::{Clearance, Step};
pub use follower::Following;
pub use forecast::{Forecast, Stoppage};

use super::capacity::{DearSections, ShareRole};
use super::crawl_delay::CrawlDelay;
use super::judge::Judge;
use super::lane::Lanes;
use super::queue::Queues;
use super::remote::PermitEvent;
use super::routes::Learner;
use super::{
    Block, Constraint, Draw, HostRequest, Lane, LaneId, Limits, PermitState, QueuePosition,
    RobotsRole, Seconds,
};
use crate::util::secret::HashSecret;

pub struct HostState<W> {
    pub queues: Queues<W>,
    pub lanes: Lanes,
    /// The requests that have been written, and have had no outcome yet.
    unanswered: u32,
    crawl_delay: CrawlDelay,
    judge: Judge,
    /// What credentials are hashed with, for the names of their quotas.
    pub secret: HashSecret,
    /// `None` until a response has come, or a layout from elsewhere.
    routes: Option<Box<Learner>>,
    has_new_layout: bool,
    /// Its part in finding out whether the hosts at its address slow each other, and when its last
    /// page confirmed that.
    trial_role: Option<(ShareRole, Seconds)>,
    /// The dear sections that the waiting requests were sorted by.
    sorted_by: DearSections,
    has_moved_requests: bool,
    /// Set in a fleet, whose leader decides the pace.
    pub following: Option<Box<Following>>,
    /// Set in a leader that has taken over from another: when that one may last have granted a
    /// request.
    inherited_at: Option<Seconds>,
}

impl<W> HostState<W> {
    pub fn new(limits: Limits, secret: HashSecret, now: Seconds) -> Self {
        Self {
            queues: Queues::default(),
            lanes: Lanes::new(Lane::new(limits, now)),
            unanswered: 0,
            crawl_delay: CrawlDelay::default(),
            judge: Judge::new(now),
            secret,
            routes: None,
            has_new_layout: false,
            trial_role: None,
            sorted_by: DearSections::default(),
            has_moved_requests: false,
            following: None,
            inherited_at: None,
        }
    }

    /// Returns the id of the queue that the request has joined.
    pub fn enqueue(
        &mut self,
        position: QueuePosition,
        waiter: W,
        request: HostRequest,
        now: Seconds,
    ) -> u64 {
        let draw = self.draw(&request);
        self.join(position, waiter, request, draw, now)
    }

    fn join(
        &mut self,
        position: QueuePosition,
        waiter: W,
        request: HostRequest,
        draw: Draw,
        now: Seconds,
    ) -> u64 {
        self.note_arrival(&draw, now);
        self.queues.push(position, waiter, request, draw)
    }

    /// The waiting requests that draw on the same lanes as `request`.
    pub fn queued_with(&self, request: &HostRequest) -> usize {
        self.queues.len_of(&self.draw(request))
    }

    /// While requests under different limits wait for a lane, the strictest hold.
    fn note_arrival(&mut self, draw: &Draw, now: Seconds) {
        if let RobotsRole::Page(delay) = draw.main.role {
            self.crawl_delay.latest = delay;
        }
        self.open_lanes(&draw.lanes, now);
        for (id, limits) in draw.all() {
            let waiting = self.queues.strictest(id);
            self.lanes[id].set_limits(waiting.map_or(limits, |waiting| limits.strictest(waiting)));
            self.lanes[id].note_arrival(waiting.is_some(), now);
        }
    }

    /// Opens those of `lanes` that the host does not have, and keeps the others open.
    pub fn open_lanes(&mut self, lanes: &[(LaneId, Limits)], now: Seconds) {
        for (id, limits) in lanes {
            if let Some(lane) = self.lanes.get_mut(id) {
                lane.usage.wanted_at = now;
                continue;
            }
            let mut lane = Lane::beside(&self.lanes.main, self.unanswered, *limits, now);
            if self.following.is_some() {
                lane.join_fleet();
            }
            // A rule's lane may have been in use elsewhere. A learned one that was would have come
            // with the layout.
            if let Some(moment) = self.inherited_at.filter(|_| !id.is_learned()) {
                lane.assume_sent(moment);
            }
            self.lanes.others.insert(id.clone(), lane);
        }
    }

    pub fn release(&mut self, permit: PermitState) {
        let timing = permit.timing;
        self.end(permit, PermitEvent::Released(timing));
    }

    /// Releases a permit whose attempt never touched the network, and lets the next request have
    /// its turn.
    pub fn refund(&mut self, permit: PermitState) {
        for (id, turn) in permit.turns() {
            if self.lanes[id].refund(turn) && *id == LaneId::Main {
                self.crawl_delay.refund(permit.role());
            }
        }
        self.end(permit, PermitEvent::Refunded);
    }

    fn end(&mut self, mut permit: PermitState, how: PermitEvent) {
        self.note_answered(&mut permit);
        for (id, turn) in permit.turns() {
            self.lanes[id].release(turn);
        }
        let main = &mut self.lanes.main;
        main.settle(
            permit.charge,
            &permit.main,
            permit.is_for_a_page(),
            permit.timing,
        );
        if let Some(following) = &mut self.following {
            following.end(permit.id, how);
        }
    }

    fn note_answered(&mut self, permit: &mut PermitState) {
        if permit.is_written() && !permit.is_answered {
            permit.is_answered = true;
            self.unanswered -= 1;
            for lane in self.lanes.others.values_mut() {
                lane.note_answered(&permit.main);
            }
        }
    }

    /// The block, unless the waiting requests have the circuit breaker turned off.
    pub fn block(&self) -> Option<Block> {
        self.saved_block()
            .filter(|_| self.lanes.main.limits().cooldown.is_some())
    }

    /// A block is the main lane's.
    pub fn block_of(&self, lane: &LaneId) -> Option<Block> {
        self.block().filter(|_| *lane == LaneId::Main)
    }

    pub fn saved_block(&self) -> Option<Block> {
        self.judge.breaker.block()
    }

    /// For an operator, a saved state, or another instance.
    pub fn set_block(&mut self, block: Option<Block>, now: Seconds) {
        self.judge.breaker.set(block, now);
    }

    /// When a block last began or ended.
    pub fn block_changed_at(&self) -> Seconds {
        self.judge.breaker.changed_at
    }

    /// A page from the cache counts as served, so that the 403s around it are not taken for a
    /// block.
    pub fn note_cached_page(&mut self) {
        self.judge.breaker.end_run();
    }

    /// Whether the circuit breaker holds the host until one request has been answered.
    fn is_resting(&self) -> bool {
        let main = &self.lanes.main;
        // In a fleet that is the leader's to know.
        self.judge.breaker.is_resting() && main.limits().cooldown.is_some() && !main.is_following()
    }

    /// What holds the requests of one lane back now.
    pub fn constraint(&self, id: &LaneId, now: Seconds) -> Constraint {
        if self.block_of(id).is_some() {
            return Constraint::Blocked;
        }
        self.lanes[id].constraint(self.queues.held_in(id) > 0, now)
    }

    /// A lane's rate, or what Crawl-delay leaves of it, and its window. In a fleet, they are the
    /// leader's.
    pub fn allowed(&self, id: &LaneId) -> (f64, u32) {
        let (rate, window) = self.lanes[id].allowed();
        (rate.min(1.0 / self.crawl_delay_of(id)), window)
    }

    /// The gap after a request in this lane that a later run would owe.
    pub fn lasting_gap(&self, id: &LaneId) -> Seconds {
        self.lanes[id].lasting_gap().max(self.crawl_delay_of(id))
    }

    /// Counts the last request that another daemon sent, and its last page.
    pub fn recall_send(&mut self, id: &LaneId, moment: Seconds, page: Option<Seconds>) {
        self.lanes[id].recall_send(moment);
        if let Some(page) = page {
            self.crawl_delay.recall(page);
        }
    }

    /// When the last page was written, here or by another daemon.
    pub fn last_page(&self) -> Seconds {
        self.crawl_delay.last_written()
    }

    fn crawl_delay_of(&self, id: &LaneId) -> Seconds {
        match id {
            LaneId::Main => self.crawl_delay.latest,
            _ => 0.0,
        }
    }

    /// Whether forgetting the host would let a request go too soon.
    pub fn owes_a_wait(&self, now: Seconds) -> bool {
        let is_delayed = now
            < self
                .crawl_delay
                .admission_due(RobotsRole::Page(self.crawl_delay.latest));
        let is_blocked = self.block().is_some_and(|block| now < block.until);
        is_delayed || is_blocked || self.lanes.iter().any(|(_, lane)| lane.owes_a_wait(now))
    }

    /// Whether a new state with the same layout would differ only in starting slowly again.
    pub fn has_nothing_to_keep(&self, now: Seconds) -> bool {
        let is_idle = self.queues.is_empty() && !self.owes_a_wait(now);
        let is_untroubled = self
            .lanes
            .iter()
            .all(|(_, lane)| lane.has_nothing_to_keep(now));
        let has_told_all = self
            .following
            .as_ref()
            .is_none_or(|following| following.has_told_all());
        is_idle && is_untroubled && has_told_all && self.judge.breaker.is_untouched()
    }
}
