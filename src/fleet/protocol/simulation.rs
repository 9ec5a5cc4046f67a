//! Several instances crawl one site through the real `Election`, with a model of Redis between them.

use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::{Election, FleetCommand, InstanceId, LeaderTerm, Members, Message, NextPoll, RedisState, Shares};
use crate::politeness::simulation::crawl::{Crawl, Visit};
use crate::politeness::simulation::score::Score;
use crate::politeness::simulation::site::Site;
use crate::politeness::{Clearance, Limiter, Limits, PauseCause, PermitState, QueuePosition, Seconds, Step, backoff};
use crate::signal::{Kind, Signal};

/// From one instance through Redis to another.
const HOP: Seconds = 0.002;
const TIMER_LAG: Seconds = 0.001;

pub struct FleetCrawl {
    /// Holds the site, the limits, the time and the visits.
    pub crawl: Crawl,
    /// For each visit, who made it and how many were then at the site.
    pub visitors: Vec<(usize, u32)>,
    pub messages: u64,
    pub lost_share: f64,
    instances: Vec<Instance>,
    term: Option<LeaderTerm>,
    at_the_site: u32,
    random: SmallRng,
    events: BTreeMap<(u64, u64), (usize, Event)>,
    scheduled: u64,
}

struct Instance {
    limiter: Limiter<()>,
    election: Election,
    members: Members,
    paused_until: Seconds,
    wake_at: Option<Seconds>,
    is_dead: bool,
}

enum Event {
    Wake,
    Enqueue,
    Write(PermitState),
    Answer(PermitState, Signal),
    Message(InstanceId, Vec<u8>),
    LeaderTerm(LeaderTerm),
    Shares(Shares),
    Pause(Seconds),
}

impl FleetCrawl {
    /// `workers` gives the number of workers at each instance.
    pub fn new(site: Site, limits: Limits, workers: &[u32], seed: u64) -> Self {
        let (size, here) = (workers.len(), (0..workers.len() as InstanceId).collect::<Vec<_>>());
        let instance = |me| Instance {
            limiter: Limiter::new(limits, 0.0).in_a_fleet(),
            election: Election::new(Shares::default()),
            members: Members {
                me,
                redis: RedisState::Connected,
                here: here.clone(),
                cut_off: vec![],
                size,
                epoch: 1,
                as_of: 0.0,
            },
            paused_until: 0.0,
            wake_at: None,
            is_dead: false,
        };
        let mut fleet = Self {
            crawl: Crawl::idle(site, limits, seed),
            visitors: Vec::new(),
            messages: 0,
            lost_share: 0.0,
            instances: here.iter().copied().map(instance).collect(),
            term: None,
            at_the_site: 0,
            random: SmallRng::seed_from_u64(seed),
            events: BTreeMap::new(),
            scheduled: 0,
        };
        workers.iter().enumerate().for_each(|(index, &count)| fleet.add_workers(index, count));
        fleet
    }

    pub fn add_workers(&mut self, index: usize, count: u32) {
        (0..count).for_each(|_| self.schedule(0.0, index, Event::Enqueue));
    }

    pub fn score(&self) -> Score {
        Score::of(&self.crawl)
    }

    pub fn leader(&self) -> usize {
        self.term.unwrap().leader as usize
    }

    pub fn kill(&mut self, index: usize) {
        self.instances[index].is_dead = true;
    }

    /// Gives every instance the member list that it would come to see.
    pub fn set_members(&mut self, here: &[InstanceId], cut_off: &[InstanceId]) {
        for index in 0..self.instances.len() {
            let members = &mut self.instances[index].members;
            if here.contains(&members.me) {
                members.epoch += u64::from(members.redis == RedisState::Degraded);
                (members.here, members.cut_off, members.size) =
                    (here.into(), cut_off.into(), here.len() + cut_off.len());
                (members.redis, members.as_of) = (RedisState::Connected, self.crawl.now);
            } else {
                members.redis = RedisState::Degraded;
            }
            self.schedule(0.0, index, Event::Wake);
        }
    }

    /// Makes `believers` take `here` for the whole fleet, whatever the rest think.
    pub fn set_members_of(&mut self, believers: &[usize], here: &[InstanceId]) {
        for &index in believers {
            (self.instances[index].members.here, self.instances[index].members.cut_off) = (here.into(), Vec::new());
        }
    }

    pub fn run_until(&mut self, end: Seconds) -> &mut Self {
        while let Some(entry) = self.events.first_entry().filter(|entry| f64::from_bits(entry.key().0) < end) {
            let ((at, _), (index, event)) = entry.remove_entry();
            self.crawl.now = f64::from_bits(at);
            self.at_the_site -= u32::from(matches!(event, Event::Answer(..)));
            if !self.instances[index].is_dead {
                self.handle(index, event);
                self.dispatch(index);
            }
        }
        self.crawl.now = end;
        self
    }

    fn handle(&mut self, index: usize, event: Event) {
        let (Instance { limiter, election, members, paused_until, wake_at, .. }, now) =
            (&mut self.instances[index], self.crawl.now);
        election.prepare(limiter, members, now);
        match event {
            Event::Wake => _ = wake_at.take_if(|moment| *moment <= now),
            Event::Enqueue => {
                self.scheduled += 1;
                limiter.enqueue(QueuePosition::new(0, 0, self.scheduled), (), self.crawl.limits, now);
            }
            Event::Write(mut permit) => match limiter.clear(&mut permit, now) {
                Clearance::Go => self.visit(index, permit),
                Clearance::AskAgainAt(moment) => {
                    self.schedule(moment - now + TIMER_LAG / 2.0, index, Event::Write(permit))
                }
                Clearance::Paused => {
                    limiter.release(permit);
                    self.schedule(0.0, index, Event::Enqueue);
                }
            },
            Event::Answer(permit, signal) => {
                limiter.report(&permit, &signal, now, &mut self.random);
                limiter.release(permit);
                let backs_off = signal.kind.is_worth_retrying() && signal.wait.is_none();
                let wait = if backs_off { backoff(1, &mut self.random) } else { 0.0 };
                if self.crawl.backlog > 0 {
                    self.schedule(wait, index, Event::Enqueue);
                }
            }
            Event::Message(from, json) => {
                let message: Message = serde_json::from_slice(&json).unwrap();
                if let Some(answer) = election.read((from, message), limiter, members, now, &mut self.random) {
                    self.send(index, FleetCommand::Message(from, answer));
                }
            }
            Event::LeaderTerm(term) => election.set_term(term, limiter, members.me, now),
            Event::Shares(shares) => election.shares = shares,
            Event::Pause(until) => {
                limiter.impose_pause(PauseCause::RetryAfter, until - now, now);
                *paused_until = limiter.owed_pause().1;
            }
        }
    }

    fn visit(&mut self, index: usize, permit: PermitState) {
        let (at, allowed_rate) = (self.crawl.now, self.instances[index].limiter.rate());
        let reply = self.crawl.site.answer(at, &mut self.random);
        let (is_served, is_provoked, takes) = (reply.signal.kind == Kind::Served, reply.is_provoked, reply.takes);
        self.at_the_site += 1;
        self.crawl.visits.push(Visit { at, is_served, is_provoked, takes, allowed_rate });
        self.visitors.push((index, self.at_the_site));
        self.schedule(takes + self.crawl.site.round_trip, index, Event::Answer(permit, reply.signal));
    }

    fn dispatch(&mut self, index: usize) {
        let (Instance { limiter, election, members, paused_until, wake_at, .. }, now) =
            (&mut self.instances[index], self.crawl.now);
        let (mut permits, mut commands) = (Vec::new(), Vec::new());
        election.prepare(limiter, members, now);
        let moment = loop {
            let own = match limiter.step(now, &mut self.random) {
                Step::Admit((), permit) => {
                    permits.push(permit);
                    continue;
                }
                Step::WakeAt(moment) => Some(moment),
                Step::Idle => None,
            };
            if let NextPoll::WakeAt(moment) =
                election.poll(limiter, members, now, &mut self.random, |command| commands.push(command))
            {
                break own.into_iter().chain(moment).reduce(f64::min);
            }
        };
        let until = limiter.owed_pause().1;
        let is_news = until > now && std::mem::replace(paused_until, until) != until;
        if let Some(moment) = moment.filter(|&moment| wake_at.is_none_or(|armed| moment < armed)) {
            *wake_at = Some(moment);
            let lag = TIMER_LAG * self.random.random_range(0.01..1.0);
            self.schedule((moment - now).max(0.0) + lag, index, Event::Wake);
        }
        if is_news {
            self.publish(index, || Event::Pause(until));
        }
        permits.into_iter().for_each(|permit| self.schedule(0.0, index, Event::Write(permit)));
        commands.into_iter().for_each(|command| self.send(index, command));
    }

    fn send(&mut self, from: usize, command: FleetCommand) {
        self.messages += 1;
        match command {
            FleetCommand::Message(..) if self.random.random_bool(self.lost_share) => {}
            FleetCommand::Message(to, message) => self.schedule(
                HOP,
                to as usize,
                Event::Message(from as InstanceId, serde_json::to_vec(&message).unwrap()),
            ),
            FleetCommand::Shares(shares) => {
                self.publish(from, || Event::Shares(shares.clone()));
                self.schedule(HOP, from, Event::Shares(shares));
            }
            FleetCommand::Claim { replacing, .. } => {
                let new =
                    LeaderTerm { leader: from as InstanceId, term: self.crawl.now, interval: replacing.map(|_| 0.0) };
                if self.term.is_none_or(|old| Some(old.leader) == replacing) {
                    self.term = Some(new);
                    self.publish(from, || Event::LeaderTerm(new));
                }
                self.schedule(HOP, from, Event::LeaderTerm(self.term.unwrap()));
            }
        }
    }

    fn publish(&mut self, from: usize, event: impl Fn() -> Event) {
        let is_connected = |index: usize| self.instances[index].members.redis == RedisState::Connected;
        let receivers = (0..self.instances.len()).filter(|&to| to != from && is_connected(from) && is_connected(to));
        receivers.collect::<Vec<_>>().into_iter().for_each(|to| self.schedule(HOP, to, event()));
    }

    fn schedule(&mut self, delay: Seconds, index: usize, event: Event) {
        self.scheduled += 1;
        self.events.insert(((self.crawl.now + delay).to_bits(), self.scheduled), (index, event));
    }
}
