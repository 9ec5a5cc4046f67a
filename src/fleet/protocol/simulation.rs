//! Several instances crawl one site through the seats that ship, with a model of Redis between them.

use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::{Appointment, Dispatch, Division, Id, Mail, Roster, Seat, Touch, Turn};
use crate::politeness::simulation::crawl::{Crawl, Visit};
use crate::politeness::simulation::score::Score;
use crate::politeness::simulation::site::Site;
use crate::politeness::{Cause, Clearance, Gate, Limits, Place, Seconds, Step, Ticket, backoff};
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
    appointment: Option<Appointment>,
    at_the_site: u32,
    random: SmallRng,
    events: BTreeMap<(u64, u64), (usize, Event)>,
    scheduled: u64,
}

struct Instance {
    gate: Gate<()>,
    seat: Seat,
    roster: Roster,
    paused_until: Seconds,
    wake_at: Option<Seconds>,
    is_dead: bool,
}

enum Event {
    Wake,
    Enqueue,
    Write(Ticket),
    Answer(Ticket, Signal),
    Mail(Id, Vec<u8>),
    Appointment(Appointment),
    Division(Division),
    Pause(Seconds),
}

impl FleetCrawl {
    /// Each instance has so many workers.
    pub fn new(site: Site, limits: Limits, workers: &[u32], seed: u64) -> Self {
        let (size, here) = (workers.len(), (0..workers.len() as Id).collect::<Vec<_>>());
        let instance = |me| Instance {
            gate: Gate::new(limits, 0.0).in_a_fleet(),
            seat: Seat::new(Division::default()),
            roster: Roster {
                me,
                touch: Touch::Connected,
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
            appointment: None,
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

    pub fn steward(&self) -> usize {
        self.appointment.unwrap().steward as usize
    }

    pub fn kill(&mut self, index: usize) {
        self.instances[index].is_dead = true;
    }

    /// Gives every instance the roster that it would come to see.
    pub fn set_rosters(&mut self, here: &[Id], cut_off: &[Id]) {
        for index in 0..self.instances.len() {
            let roster = &mut self.instances[index].roster;
            if here.contains(&roster.me) {
                roster.epoch += u64::from(roster.touch == Touch::Degraded);
                (roster.here, roster.cut_off, roster.size) = (here.into(), cut_off.into(), here.len() + cut_off.len());
                (roster.touch, roster.as_of) = (Touch::Connected, self.crawl.now);
            } else {
                roster.touch = Touch::Degraded;
            }
            self.schedule(0.0, index, Event::Wake);
        }
    }

    /// Makes `believers` take `here` for the whole fleet, whatever the rest think.
    pub fn set_roster_of(&mut self, believers: &[usize], here: &[Id]) {
        for &index in believers {
            (self.instances[index].roster.here, self.instances[index].roster.cut_off) = (here.into(), Vec::new());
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
        let (Instance { gate, seat, roster, paused_until, wake_at, .. }, now) =
            (&mut self.instances[index], self.crawl.now);
        seat.prepare(gate, roster, now);
        match event {
            Event::Wake => _ = wake_at.take_if(|moment| *moment <= now),
            Event::Enqueue => {
                self.scheduled += 1;
                gate.enqueue(Place::new(0, 0, self.scheduled), (), self.crawl.limits, now);
            }
            Event::Write(mut ticket) => match gate.clear(&mut ticket, now) {
                Clearance::Go => self.visit(index, ticket),
                Clearance::AskAgainAt(moment) => {
                    self.schedule(moment - now + TIMER_LAG / 2.0, index, Event::Write(ticket))
                }
                Clearance::Paused => {
                    gate.release(ticket);
                    self.schedule(0.0, index, Event::Enqueue);
                }
            },
            Event::Answer(ticket, signal) => {
                gate.report(&ticket, &signal, now, &mut self.random);
                gate.release(ticket);
                let backs_off = signal.kind.is_worth_retrying() && signal.wait.is_none();
                let wait = if backs_off { backoff(1, &mut self.random) } else { 0.0 };
                if self.crawl.backlog > 0 {
                    self.schedule(wait, index, Event::Enqueue);
                }
            }
            Event::Mail(from, json) => {
                let mail: Mail = serde_json::from_slice(&json).unwrap();
                if let Some(answer) = seat.read((from, mail), gate, roster, now, &mut self.random) {
                    self.send(index, Dispatch::Mail(from, answer));
                }
            }
            Event::Appointment(appointment) => seat.appoint(appointment, gate, roster.me, now),
            Event::Division(division) => seat.division = division,
            Event::Pause(until) => {
                gate.impose_pause(Cause::RetryAfter, until - now, now);
                *paused_until = gate.owed_pause().1;
            }
        }
    }

    fn visit(&mut self, index: usize, ticket: Ticket) {
        let (at, allowed_rate) = (self.crawl.now, self.instances[index].gate.rate());
        let reply = self.crawl.site.answer(at, &mut self.random);
        let (is_served, is_provoked, takes) = (reply.signal.kind == Kind::Served, reply.is_provoked, reply.takes);
        self.at_the_site += 1;
        self.crawl.visits.push(Visit { at, is_served, is_provoked, takes, allowed_rate });
        self.visitors.push((index, self.at_the_site));
        self.schedule(takes + self.crawl.site.round_trip, index, Event::Answer(ticket, reply.signal));
    }

    fn dispatch(&mut self, index: usize) {
        let (Instance { gate, seat, roster, paused_until, wake_at, .. }, now) =
            (&mut self.instances[index], self.crawl.now);
        let (mut tickets, mut dispatches) = (Vec::new(), Vec::new());
        seat.prepare(gate, roster, now);
        let moment = loop {
            let own = match gate.step(now, &mut self.random) {
                Step::Admit((), ticket) => {
                    tickets.push(ticket);
                    continue;
                }
                Step::WakeAt(moment) => Some(moment),
                Step::Rest => None,
            };
            if let Turn::WakeAt(moment) =
                seat.attend(gate, roster, now, &mut self.random, |dispatch| dispatches.push(dispatch))
            {
                break own.into_iter().chain(moment).reduce(f64::min);
            }
        };
        let until = gate.owed_pause().1;
        let is_news = until > now && std::mem::replace(paused_until, until) != until;
        if let Some(moment) = moment.filter(|&moment| wake_at.is_none_or(|armed| moment < armed)) {
            *wake_at = Some(moment);
            let lag = TIMER_LAG * self.random.random_range(0.01..1.0);
            self.schedule((moment - now).max(0.0) + lag, index, Event::Wake);
        }
        if is_news {
            self.publish(index, || Event::Pause(until));
        }
        tickets.into_iter().for_each(|ticket| self.schedule(0.0, index, Event::Write(ticket)));
        dispatches.into_iter().for_each(|dispatch| self.send(index, dispatch));
    }

    fn send(&mut self, from: usize, dispatch: Dispatch) {
        self.messages += 1;
        match dispatch {
            Dispatch::Mail(..) if self.random.random_bool(self.lost_share) => {}
            Dispatch::Mail(to, mail) => {
                self.schedule(HOP, to as usize, Event::Mail(from as Id, serde_json::to_vec(&mail).unwrap()))
            }
            Dispatch::Division(division) => {
                self.publish(from, || Event::Division(division.clone()));
                self.schedule(HOP, from, Event::Division(division));
            }
            Dispatch::Claim { replacing, .. } => {
                let new = Appointment { steward: from as Id, term: self.crawl.now, interval: replacing.map(|_| 0.0) };
                if self.appointment.is_none_or(|old| Some(old.steward) == replacing) {
                    self.appointment = Some(new);
                    self.publish(from, || Event::Appointment(new));
                }
                self.schedule(HOP, from, Event::Appointment(self.appointment.unwrap()));
            }
        }
    }

    fn publish(&mut self, from: usize, event: impl Fn() -> Event) {
        let is_connected = |index: usize| self.instances[index].roster.touch == Touch::Connected;
        let hearers = (0..self.instances.len()).filter(|&to| to != from && is_connected(from) && is_connected(to));
        hearers.collect::<Vec<_>>().into_iter().for_each(|to| self.schedule(HOP, to, event()));
    }

    fn schedule(&mut self, delay: Seconds, index: usize, event: Event) {
        self.scheduled += 1;
        self.events.insert(((self.crawl.now + delay).to_bits(), self.scheduled), (index, event));
    }
}
