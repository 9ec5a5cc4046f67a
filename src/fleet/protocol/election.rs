//! Finds or becomes a budget's leader, and falls back to this instance's share when Redis cannot be
//! used.

use foldhash::HashMap;
use rand::Rng;
use serde::{Deserialize, Serialize};

use super::follower::Follower;
use super::leader::Leader;
use super::{InstanceId, Members, Message, RedisState, Shares};
use crate::politeness::remote::PermitEvent;
use crate::politeness::{HostState, LaneId, Seconds};

/// A claim that gets no answer is made again after this long.
const CLAIM_TIMEOUT: Seconds = 1.0;
/// An instance that has turned its own grant down takes the next this much later, so that it cannot spin.
const REGRANT_GAP: Seconds = 0.01;
/// A budget in use is claimed this often, so that its entry does not expire. A term is trusted for
/// twice as long.
const REFRESH_INTERVAL: Seconds = 60.0;
/// How long an entry in a format that we do not know is left alone before another look.
const NEWER_FORMAT_WAIT: Seconds = 10.0;
/// After its last report, a leader keeps renewing its claim for the first time, and stays in memory
/// for the second.
const LEADER_ACTIVE_FOR: Seconds = 3.0;
const LEADER_KEPT_FOR: Seconds = 600.0;

/// What a budget's entry in Redis says of its leader.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LeaderTerm {
    pub leader: InstanceId,
    /// When the term began, on Redis's clock.
    pub term: Seconds,
    /// If there was a leader before, the time between the last claim under that one and this term.
    pub interval: Option<Seconds>,
}

/// What an election needs sent to Redis.
#[derive(Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "nearly every command is a message, so a box would save nothing"
)]
pub enum FleetCommand {
    /// Asks who the leader is, and makes this instance the leader if there is none or it is
    /// `replacing`. The entry must outlast `gap`, the time between two requests.
    Claim {
        replacing: Option<InstanceId>,
        gap: Seconds,
    },
    /// Asks for the entry of one of the host's lanes.
    Read(LaneId),
    Message(InstanceId, Message),
    Shares(Shares),
}

pub enum NextPoll {
    /// The host has a new assignment. Step it, and poll again.
    Again,
    WakeAt(Option<Seconds>),
}

#[derive(smart_default::SmartDefault)]
pub struct Election {
    pub shares: Shares,
    term: Option<LeaderTerm>,
    /// Until when `term` is trusted.
    #[default(f64::NEG_INFINITY)]
    confirmed_until: Seconds,
    has_resigned: bool,
    #[default(f64::NEG_INFINITY)]
    claim_at: Seconds,
    #[default(f64::NEG_INFINITY)]
    newer_format_until: Seconds,
    epoch: u64,
    /// The lanes whose entries have been asked for in this epoch, and until when each answer is
    /// waited for.
    lanes_read: HashMap<LaneId, Seconds>,
    follower: Follower,
    leader: Option<Box<Leader>>,
}

impl Election {
    pub fn new(shares: Shares) -> Self {
        Self {
            shares,
            ..Self::default()
        }
    }

    /// Drops an outdated lease, and starts or ends the fallback. Call it before the host steps.
    pub fn prepare<W>(&mut self, host: &mut HostState<W>, members: &Members, now: Seconds) {
        let has_new_epoch = std::mem::replace(&mut self.epoch, members.epoch) != members.epoch;
        let is_following = host.lanes.main.is_following();
        if members.redis == RedisState::Degraded || now < self.newer_format_until {
            let rank = members
                .here
                .iter()
                .chain(&members.cut_off)
                .filter(|&&id| id < members.me)
                .count();
            // In a new epoch, the fleet may have another size.
            host.fall_back(
                self.shares.share(members.me, members),
                rank,
                is_following || has_new_epoch,
                now,
            );
            return;
        }
        if !is_following || has_new_epoch {
            self.confirmed_until = f64::NEG_INFINITY;
            self.claim_at = now;
            self.lanes_read.clear();
            self.follower.start_over();
            host.follow(None);
        }
        if self.current_leader(members, now).is_none() {
            host.follow(None);
        }
        self.follower.drop_lapsed_lease(host, now);
    }

    /// Sends any claim, report or assignment that is due. Call it after the host has stepped.
    pub fn poll<W>(
        &mut self,
        host: &mut HostState<W>,
        members: &Members,
        now: Seconds,
        random: &mut impl Rng,
        mut send: impl FnMut(FleetCommand),
    ) -> NextPoll {
        let is_wanted = !host.queues.is_empty() || host.lanes.main.in_flight() > 0;
        let Some(following) = host
            .following
            .as_mut()
            .filter(|_| members.redis == RedisState::Connected)
        else {
            return NextPoll::WakeAt(None);
        };
        if now < self.newer_format_until {
            return NextPoll::WakeAt(is_wanted.then_some(self.newer_format_until));
        }
        let has_unused_grants = !following.grants.is_empty();
        following.events.extend(
            following
                .grants
                .drain(..)
                .map(|unused| (unused.id, PermitEvent::Refunded, None)),
        );
        let is_leading = self
            .leader
            .as_ref()
            .is_some_and(|leader| now - leader.heard_at() < LEADER_ACTIVE_FOR);
        let has_news = !following.events.is_empty() || host.lanes.use_bandwidth(now);
        let is_active = is_wanted || is_leading || has_news;
        let leader_id = self.current_leader(members, now);
        if leader_id.is_none() {
            self.claim_at = self.claim_at.min(now + CLAIM_TIMEOUT);
        }
        if is_active {
            let awaited_until = self.read_lanes(host, now, &mut send);
            self.claim_if_due(host, members, now, &mut send);
            if awaited_until.is_some() {
                return NextPoll::WakeAt(awaited_until);
            }
        }
        match leader_id {
            None => NextPoll::WakeAt(is_active.then_some(self.claim_at)),
            Some(leader) if leader == members.me => match self
                .lead(host, members, now, random, send)
            {
                NextPoll::Again if has_unused_grants => NextPoll::WakeAt(Some(now + REGRANT_GAP)),
                next => next,
            },
            Some(leader) => {
                if let Some(report) = self.follower.report_if_due(host, false, now) {
                    send(FleetCommand::Message(leader, Message::Report(report)));
                }
                NextPoll::WakeAt(self.follower.due(host, false, now))
            }
        }
    }

    fn claim_if_due<W>(
        &mut self,
        host: &HostState<W>,
        members: &Members,
        now: Seconds,
        send: impl FnOnce(FleetCommand),
    ) {
        let replacing = self
            .term
            .filter(|_| self.is_vacant(members))
            .map(|old| old.leader);
        let has_just_lost_its_leader = replacing.is_some() && self.confirmed_until > now;
        if now >= self.claim_at || has_just_lost_its_leader {
            send(FleetCommand::Claim {
                replacing,
                gap: 1.0 / host.allowed(&LaneId::Main).0,
            });
            self.claim_at = now + CLAIM_TIMEOUT;
            if replacing.is_some() {
                self.confirmed_until = f64::NEG_INFINITY;
            }
        }
    }

    /// A lane may have been paused before this instance came, so no request goes until its entry
    /// has been read. Returns until when an answer is still waited for.
    fn read_lanes<W>(
        &mut self,
        host: &HostState<W>,
        now: Seconds,
        mut send: impl FnMut(FleetCommand),
    ) -> Option<Seconds> {
        for (lane, _) in host.lanes.iter().filter(|(lane, _)| **lane != LaneId::Main) {
            if !self.lanes_read.contains_key(lane) {
                self.lanes_read.insert(lane.clone(), now + CLAIM_TIMEOUT);
                send(FleetCommand::Read(lane.clone()));
            }
        }
        self.lanes_read
            .values()
            .copied()
            .filter(|&until| now < until)
            .reduce(f64::min)
    }

    pub fn note_read(&mut self, lane: LaneId) {
        self.lanes_read
            .entry(lane)
            .and_modify(|until| *until = f64::NEG_INFINITY);
    }

    /// Forgets the lanes that `host` has closed, and has the leader close its own.
    pub fn tidy<W>(&mut self, host: &HostState<W>, now: Seconds) {
        self.lanes_read
            .retain(|lane, _| host.lanes.get(lane).is_some());
        if let Some(leader) = &mut self.leader {
            leader.host.tidy(now);
        }
    }

    fn lead<W>(
        &mut self,
        host: &mut HostState<W>,
        members: &Members,
        now: Seconds,
        random: &mut impl Rng,
        mut send: impl FnMut(FleetCommand),
    ) -> NextPoll {
        let leader = self
            .leader
            .get_or_insert_with(|| Box::new(Leader::new(host, now)));
        leader.host.sync_with(host, now);
        if let Some(report) = self.follower.report_if_due(host, true, now) {
            leader.receive_report(members.me, report, now, random);
            leader.host.sync_with(host, now);
        }
        let mut own_assignment = None;
        let wake_at = leader.step(
            members,
            &self.shares,
            now,
            random,
            |to, assignment| match to == members.me {
                true => own_assignment = Some(assignment),
                false => send(FleetCommand::Message(to, Message::Assignment(assignment))),
            },
        );
        // The leader adopts new shares only when Redis publishes them, because it may be cut off
        // and not know yet.
        if let Some(shares) = leader.review_shares(members, &self.shares, now) {
            send(FleetCommand::Shares(shares));
        }
        match own_assignment {
            Some(assignment) => {
                self.follower.apply_assignment(assignment, host);
                NextPoll::Again
            }
            None => NextPoll::WakeAt(
                wake_at
                    .into_iter()
                    .chain(self.follower.due(host, true, now))
                    .reduce(f64::min),
            ),
        }
    }

    /// Handles a message from another instance, and returns the reply if one is due at once.
    pub fn read<W>(
        &mut self,
        from: InstanceId,
        message: Message,
        host: &mut HostState<W>,
        members: &Members,
        now: Seconds,
        random: &mut impl Rng,
    ) -> Option<Message> {
        let is_from_leader = self.term.is_some_and(|term| term.leader == from);
        match message {
            _ if members.redis != RedisState::Connected || now < self.newer_format_until => {}
            Message::Report(_)
                if self
                    .current_leader(members, now)
                    .is_some_and(|leader| leader != members.me) =>
            {
                return Some(Message::Resigned);
            }
            // The sender may have learned that this instance is the leader before this instance
            // has.
            Message::Report(report) => {
                let leader = self
                    .leader
                    .get_or_insert_with(|| Box::new(Leader::new(host, now)));
                leader.host.sync_with(host, now);
                leader.receive_report(from, report, now, random);
                leader.host.sync_with(host, now);
            }
            Message::Assignment(assignment) if is_from_leader && assignment.is_sound() => {
                self.follower.apply_assignment(assignment, host)
            }
            Message::Resigned if is_from_leader => self.has_resigned = true,
            Message::Assignment(_) | Message::Resigned => {}
        }
        None
    }

    pub fn set_term<W>(
        &mut self,
        new: LeaderTerm,
        host: &mut HostState<W>,
        me: InstanceId,
        now: Seconds,
    ) {
        let old = self.term;
        // The reply to a claim can arrive after the announcement of a later term.
        if old.is_some_and(|old| new.term < old.term) && now < self.confirmed_until {
            return;
        }
        self.term = Some(new);
        self.has_resigned = false;
        self.leader.take_if(|_| new.leader != me);
        self.claim_at = now + REFRESH_INTERVAL;
        self.confirmed_until = now + 2.0 * REFRESH_INTERVAL;
        if old.is_some_and(|old| {
            old.leader == new.leader && (old.term == new.term || new.interval.is_none())
        }) {
            return;
        }
        self.follower = Follower::default();
        host.follow(None);
        if new.leader != me {
            return;
        }
        // Redis gives no interval if it has lost the last term. If this instance saw one, that
        // leader may just have sent.
        let idle_for = new
            .interval
            .map(|interval| (interval - REFRESH_INTERVAL).max(0.0))
            .or(old.map(|_| 0.0));
        let leader = self
            .leader
            .get_or_insert_with(|| Box::new(Leader::new(host, now)));
        if let Some(idle_for) = idle_for {
            leader.take_over(idle_for, now);
        }
    }

    /// Keeps to this instance's share for a while, because a later release wrote the entry. True
    /// the first time.
    pub fn yield_to_newer_format(&mut self, now: Seconds) -> bool {
        self.leader = None;
        std::mem::replace(&mut self.newer_format_until, now + NEWER_FORMAT_WAIT).is_infinite()
    }

    pub fn is_leader(&self, now: Seconds) -> bool {
        self.leader
            .as_ref()
            .is_some_and(|leader| now - leader.heard_at() < LEADER_KEPT_FOR)
    }

    /// Whether a new election would lose nothing that another instance relies on.
    pub fn has_nothing_to_keep(&self, me: InstanceId, now: Seconds) -> bool {
        self.leader
            .as_ref()
            .is_none_or(|leader| leader.has_nothing_to_keep(me, now))
    }

    fn current_leader(&self, members: &Members, now: Seconds) -> Option<InstanceId> {
        self.term
            .filter(|_| now < self.confirmed_until && !self.is_vacant(members))
            .map(|term| term.leader)
    }

    /// Whether the leader has resigned or gone. A member list from before its term may not include
    /// it yet.
    fn is_vacant(&self, members: &Members) -> bool {
        let has_gone =
            |term: LeaderTerm| term.term < members.as_of && !members.here.contains(&term.leader);
        self.has_resigned || self.term.is_some_and(has_gone)
    }
}
