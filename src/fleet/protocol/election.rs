//! Finds or becomes a budget's leader, and falls back to this instance's share when Redis cannot be used.

use rand::Rng;
use serde::{Deserialize, Serialize};

use super::follower::Follower;
use super::leader::Leader;
use super::{InstanceId, Members, Message, RedisState, Shares};
use crate::politeness::remote::PermitEvent;
use crate::politeness::{Limiter, Seconds};

/// A claim that gets no answer is made again after this long.
const CLAIM_TIMEOUT: Seconds = 1.0;
/// A budget in use is claimed this often, so that its entry does not expire. A term is trusted for twice as long.
const REFRESH_INTERVAL: Seconds = 60.0;
/// How long an entry in a format that we do not know is left alone before another look.
const NEWER_FORMAT_WAIT: Seconds = 10.0;
/// After its last report, a leader keeps renewing its claim for the first time, and stays in memory for the second.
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
pub enum FleetCommand {
    /// Asks who the leader is, and makes this instance the leader if there is none or it is `replacing`. The entry must
    /// outlast `gap`, the time between two requests.
    Claim {
        replacing: Option<InstanceId>,
        gap: Seconds,
    },
    Message(InstanceId, Message),
    Shares(Shares),
}

pub enum NextPoll {
    /// The limiter has a new assignment. Step it, and poll again.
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
    follower: Follower,
    leader: Option<Box<Leader>>,
}

impl Election {
    pub fn new(shares: Shares) -> Self {
        Self { shares, ..Self::default() }
    }

    /// Drops an outdated lease, and starts or ends the fallback. Call it before the limiter steps.
    pub fn prepare<W>(&mut self, limiter: &mut Limiter<W>, members: &Members, now: Seconds) {
        let is_following = limiter.is_following();
        if members.redis == RedisState::Degraded || now < self.newer_format_until {
            // In a new epoch, the fleet may have another size.
            if is_following || self.epoch != members.epoch {
                self.epoch = members.epoch;
                let rank = members.here.iter().chain(&members.cut_off).filter(|&&id| id < members.me).count();
                limiter.fall_back(self.shares.share(members.me, members), rank, now);
            }
            return;
        }
        if !is_following || self.epoch != members.epoch {
            (self.epoch, self.confirmed_until, self.claim_at) = (members.epoch, f64::NEG_INFINITY, now);
            self.follower.start_over();
            limiter.follow(None);
        }
        if self.current_leader(members, now).is_none() {
            limiter.follow(None);
        }
        self.follower.drop_lapsed_lease(limiter, now);
    }

    /// Sends any claim, report or assignment that is due. Call it after the limiter has stepped.
    pub fn poll<W>(
        &mut self,
        limiter: &mut Limiter<W>,
        members: &Members,
        now: Seconds,
        random: &mut impl Rng,
        mut send: impl FnMut(FleetCommand),
    ) -> NextPoll {
        let (is_wanted, gap) = (!limiter.queue.is_empty() || limiter.in_flight() > 0, 1.0 / limiter.allowed().0);
        let Some(remote) = limiter.remote.as_mut().filter(|_| members.redis == RedisState::Connected) else {
            return NextPoll::WakeAt(None);
        };
        if now < self.newer_format_until {
            return NextPoll::WakeAt(is_wanted.then_some(self.newer_format_until));
        }
        remote.events.extend(remote.grants.drain(..).map(|unused| (unused.id, PermitEvent::Refunded, None)));
        let is_leading = self.leader.as_ref().is_some_and(|leader| now - leader.heard_at() < LEADER_ACTIVE_FOR);
        let (is_active, leader_id) =
            (is_wanted || is_leading || !remote.events.is_empty(), self.current_leader(members, now));
        if leader_id.is_none() {
            self.claim_at = self.claim_at.min(now + CLAIM_TIMEOUT);
        }
        if is_active && now >= self.claim_at || is_active && self.is_vacant(members) && self.confirmed_until > now {
            let replacing = self.term.filter(|_| self.is_vacant(members)).map(|old| old.leader);
            send(FleetCommand::Claim { replacing, gap });
            self.claim_at = now + CLAIM_TIMEOUT;
            if replacing.is_some() {
                self.confirmed_until = f64::NEG_INFINITY;
            }
        }
        match leader_id {
            None => NextPoll::WakeAt(is_active.then_some(self.claim_at)),
            Some(leader) if leader == members.me => self.lead(limiter, members, now, random, send),
            Some(leader) => {
                if let Some(report) = self.follower.report_if_due(limiter, false, now) {
                    send(FleetCommand::Message(leader, Message::Report(report)));
                }
                NextPoll::WakeAt(self.follower.due(limiter, false, now))
            }
        }
    }

    fn lead<W>(
        &mut self,
        limiter: &mut Limiter<W>,
        members: &Members,
        now: Seconds,
        random: &mut impl Rng,
        mut send: impl FnMut(FleetCommand),
    ) -> NextPoll {
        let leader = self.leader.get_or_insert_with(|| Box::new(Leader::new(limiter, now)));
        leader.limiter.sync_with(limiter);
        if let Some(report) = self.follower.report_if_due(limiter, true, now) {
            leader.receive_report(members.me, report, now, random);
            leader.limiter.sync_with(limiter);
        }
        let mut own_assignment = None;
        let wake_at = leader.step(members, &self.shares, now, random, |to, assignment| match to == members.me {
            true => own_assignment = Some(assignment),
            false => send(FleetCommand::Message(to, Message::Assignment(assignment))),
        });
        // The leader adopts new shares only when Redis publishes them, because it may be cut off and not know yet.
        if let Some(shares) = leader.review_shares(members, &self.shares, now) {
            send(FleetCommand::Shares(shares));
        }
        match own_assignment {
            Some(assignment) => {
                self.follower.apply_assignment(assignment, limiter);
                NextPoll::Again
            }
            None => NextPoll::WakeAt(wake_at.into_iter().chain(self.follower.due(limiter, true, now)).reduce(f64::min)),
        }
    }

    /// Handles a message from another instance, and returns the reply if one is due at once.
    pub fn read<W>(
        &mut self,
        (from, message): (InstanceId, Message),
        limiter: &mut Limiter<W>,
        members: &Members,
        now: Seconds,
        random: &mut impl Rng,
    ) -> Option<Message> {
        let is_from_leader = self.term.is_some_and(|term| term.leader == from);
        match message {
            _ if members.redis != RedisState::Connected || now < self.newer_format_until => {}
            Message::Report(_) if self.current_leader(members, now).is_some_and(|leader| leader != members.me) => {
                return Some(Message::Resigned);
            }
            // The sender may have learned that this instance is the leader before this instance has.
            Message::Report(report) => {
                let leader = self.leader.get_or_insert_with(|| Box::new(Leader::new(limiter, now)));
                leader.limiter.sync_with(limiter);
                leader.receive_report(from, report, now, random);
            }
            Message::Assignment(assignment) if is_from_leader && assignment.is_sound() => {
                self.follower.apply_assignment(assignment, limiter)
            }
            Message::Resigned if is_from_leader => self.has_resigned = true,
            Message::Assignment(_) | Message::Resigned => {}
        }
        None
    }

    pub fn set_term<W>(&mut self, new: LeaderTerm, limiter: &mut Limiter<W>, me: InstanceId, now: Seconds) {
        let old = self.term;
        // The reply to a claim can arrive after the announcement of a later term.
        if old.is_some_and(|old| new.term < old.term) && now < self.confirmed_until {
            return;
        }
        (self.term, self.has_resigned) = (Some(new), false);
        self.leader.take_if(|_| new.leader != me);
        (self.claim_at, self.confirmed_until) = (now + REFRESH_INTERVAL, now + 2.0 * REFRESH_INTERVAL);
        if old.is_some_and(|old| old.leader == new.leader && (old.term == new.term || new.interval.is_none())) {
            return;
        }
        self.follower = Follower::default();
        limiter.follow(None);
        if new.leader != me {
            return;
        }
        // Redis gives no interval if it has lost the last term. If this instance saw one, that leader may just have
        // sent.
        let idle_for = new.interval.map(|interval| (interval - REFRESH_INTERVAL).max(0.0)).or(old.map(|_| 0.0));
        let leader = self.leader.get_or_insert_with(|| Box::new(Leader::new(limiter, now)));
        idle_for.into_iter().for_each(|idle_for| leader.take_over(idle_for, now));
    }

    /// Keeps to this instance's share for a while, because a later release wrote the entry. True the first time.
    pub fn yield_to_newer_format(&mut self, now: Seconds) -> bool {
        self.leader = None;
        std::mem::replace(&mut self.newer_format_until, now + NEWER_FORMAT_WAIT).is_infinite()
    }

    pub fn is_leader(&self, now: Seconds) -> bool {
        self.leader.as_ref().is_some_and(|leader| now - leader.heard_at() < LEADER_KEPT_FOR)
    }

    /// Whether a new election would lose nothing that another instance relies on.
    pub fn has_nothing_to_keep(&self, me: InstanceId, now: Seconds) -> bool {
        self.leader.as_ref().is_none_or(|leader| leader.has_nothing_to_keep(me, now))
    }

    fn current_leader(&self, members: &Members, now: Seconds) -> Option<InstanceId> {
        self.term.filter(|_| now < self.confirmed_until && !self.is_vacant(members)).map(|term| term.leader)
    }

    /// Whether the leader has resigned or gone. A member list from before its term may not include it yet.
    fn is_vacant(&self, members: &Members) -> bool {
        let has_gone = |term: LeaderTerm| term.term < members.as_of && !members.here.contains(&term.leader);
        self.has_resigned || self.term.is_some_and(has_gone)
    }
}
