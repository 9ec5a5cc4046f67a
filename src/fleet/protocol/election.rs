//! One instance's place in a shared budget: who the steward is, and what to do when there is none to be had.

use rand::Rng;

use super::follower::Reporter;
use super::leader::Steward;
use super::{Division, Id, Mail, Roster, Touch};
use crate::politeness::Pace;
use crate::politeness::remote::Event;
use crate::politeness::{Gate, Seconds};

/// A claim that gets no answer is made again after this long.
const CLAIM_PATIENCE: Seconds = 1.0;
/// A budget in use is claimed this often, which keeps its entry alive. After twice that, the entry is not relied on.
const REFRESH: Seconds = 60.0;
/// How long an entry in a format that we do not know is left alone before another look.
const FOREIGN_TIME: Seconds = 10.0;
/// A steward counts as at work for this long after a report, and is worth keeping for this long.
const AT_WORK: Seconds = 3.0;
const WORTH_KEEPING: Seconds = 600.0;

/// What a budget's entry in Redis says of its steward.
#[derive(Clone, Copy, Debug)]
pub struct Appointment {
    pub steward: Id,
    /// When it was made, on Redis's clock.
    pub term: Seconds,
    /// If there was a steward before, the time between the last claim under that one and this term.
    pub interval: Option<Seconds>,
}

/// What a seat needs sent.
#[derive(Debug)]
pub enum Dispatch {
    /// Asks who the steward is, and offers to be it if there is none, or in place of this one. The entry must outlast
    /// the `gap` between two requests.
    Claim {
        replacing: Option<Id>,
        gap: Seconds,
    },
    Mail(Id, Mail),
    Division(Division),
}

pub enum Turn {
    /// The gate has new orders: step it, and attend again.
    Again,
    WakeAt(Option<Seconds>),
}

pub struct Seat {
    pub division: Division,
    appointment: Option<Appointment>,
    /// Until when the appointment is relied on.
    confirmed_until: Seconds,
    has_resigned: bool,
    claim_at: Seconds,
    foreign_until: Seconds,
    epoch: u64,
    reporter: Reporter,
    steward: Option<Box<Steward>>,
}

impl Seat {
    pub fn new(division: Division) -> Self {
        Self {
            division,
            appointment: None,
            confirmed_until: f64::NEG_INFINITY,
            has_resigned: false,
            claim_at: f64::NEG_INFINITY,
            foreign_until: f64::NEG_INFINITY,
            epoch: 0,
            reporter: Reporter::default(),
            steward: None,
        }
    }

    /// Call before the gate steps, so that it goes by nothing that has ceased to hold.
    pub fn prepare<W>(&mut self, gate: &mut Gate<W>, roster: &Roster, now: Seconds) {
        let is_alone = gate.ration.as_ref().is_some_and(|ration| matches!(ration.pace, Pace::Alone(_)));
        if roster.touch == Touch::Degraded || now < self.foreign_until {
            if !is_alone {
                let rank = roster.here.iter().chain(&roster.cut_off).filter(|&&id| id < roster.me).count();
                gate.go_alone(self.division.share(roster.me, roster), rank, now);
            }
            return;
        }
        if is_alone || self.epoch != roster.epoch {
            (self.epoch, self.confirmed_until, self.claim_at) = (roster.epoch, f64::NEG_INFINITY, now);
            self.reporter.start_over();
            gate.follow(None);
        }
        if self.steward_in_office(roster, now).is_none() {
            gate.follow(None);
        }
        self.reporter.drop_lapsed_lease(gate, now);
    }

    /// Call after the gate has stepped.
    pub fn attend<W>(
        &mut self,
        gate: &mut Gate<W>,
        roster: &Roster,
        now: Seconds,
        random: &mut impl Rng,
        mut send: impl FnMut(Dispatch),
    ) -> Turn {
        let (is_wanted, gap) = (!gate.queue.is_empty() || gate.in_flight() > 0, 1.0 / gate.allowed().0);
        let Some(ration) = gate.ration.as_mut().filter(|_| roster.touch == Touch::Connected) else {
            return Turn::WakeAt(None);
        };
        if now < self.foreign_until {
            return Turn::WakeAt(is_wanted.then_some(self.foreign_until));
        }
        ration.events.extend(ration.grants.drain(..).map(|unused| (unused.id, Event::Refunded, None)));
        let is_at_work = self.steward.as_ref().is_some_and(|steward| now - steward.heard_at() < AT_WORK);
        let (is_active, in_office) =
            (is_wanted || is_at_work || !ration.events.is_empty(), self.steward_in_office(roster, now));
        if in_office.is_none() {
            self.claim_at = self.claim_at.min(now + CLAIM_PATIENCE);
        }
        if is_active && now >= self.claim_at || is_active && self.is_vacant(roster) && self.confirmed_until > now {
            let replacing = self.appointment.filter(|_| self.is_vacant(roster)).map(|old| old.steward);
            send(Dispatch::Claim { replacing, gap });
            self.claim_at = now + CLAIM_PATIENCE;
            if replacing.is_some() {
                self.confirmed_until = f64::NEG_INFINITY;
            }
        }
        match in_office {
            None => Turn::WakeAt(is_active.then_some(self.claim_at)),
            Some(steward) if steward == roster.me => self.serve(gate, roster, now, random, send),
            Some(steward) => {
                if self.reporter.due(gate, false, now).is_some_and(|due| due <= now) {
                    self.reporter
                        .report(gate, now)
                        .into_iter()
                        .for_each(|report| send(Dispatch::Mail(steward, Mail::Report(report))));
                }
                Turn::WakeAt(self.reporter.due(gate, false, now))
            }
        }
    }

    fn serve<W>(
        &mut self,
        gate: &mut Gate<W>,
        roster: &Roster,
        now: Seconds,
        random: &mut impl Rng,
        mut send: impl FnMut(Dispatch),
    ) -> Turn {
        let steward = self.steward.get_or_insert_with(|| Box::new(Steward::new(gate, now)));
        steward.gate.agree_with(gate);
        if self.reporter.due(gate, true, now).is_some_and(|due| due <= now) {
            self.reporter.report(gate, now).into_iter().for_each(|report| steward.hear(roster.me, report, now, random));
            steward.gate.agree_with(gate);
        }
        let mut own_orders = None;
        let wake_at = steward.step(roster, &self.division, now, random, |to, orders| match to == roster.me {
            true => own_orders = Some(orders),
            false => send(Dispatch::Mail(to, Mail::Orders(orders))),
        });
        // It holds for us too only once it has come back from Redis: we may be cut off and not know it yet.
        if let Some(division) = steward.divide(roster, &self.division, now) {
            send(Dispatch::Division(division));
        }
        match own_orders {
            Some(orders) => {
                self.reporter.obey(orders, gate);
                Turn::Again
            }
            None => Turn::WakeAt(wake_at.into_iter().chain(self.reporter.due(gate, true, now)).reduce(f64::min)),
        }
    }

    /// Gives the answer, if the mail needs one at once.
    pub fn read<W>(
        &mut self,
        (from, mail): (Id, Mail),
        gate: &mut Gate<W>,
        roster: &Roster,
        now: Seconds,
        random: &mut impl Rng,
    ) -> Option<Mail> {
        let is_from_steward = self.appointment.is_some_and(|appointment| appointment.steward == from);
        match mail {
            _ if roster.touch != Touch::Connected || now < self.foreign_until => {}
            Mail::Report(_) if self.steward_in_office(roster, now).is_some_and(|steward| steward != roster.me) => {
                return Some(Mail::Resigned);
            }
            // It may have heard of our appointment before we have.
            Mail::Report(report) => {
                let steward = self.steward.get_or_insert_with(|| Box::new(Steward::new(gate, now)));
                steward.gate.agree_with(gate);
                steward.hear(from, report, now, random);
            }
            Mail::Orders(orders) if is_from_steward && orders.are_sound() => self.reporter.obey(orders, gate),
            Mail::Resigned if is_from_steward => self.has_resigned = true,
            Mail::Orders(_) | Mail::Resigned => {}
        }
        None
    }

    pub fn appoint<W>(&mut self, new: Appointment, gate: &mut Gate<W>, me: Id, now: Seconds) {
        let old = self.appointment;
        // An answer to a claim can be overtaken by later news.
        if old.is_some_and(|old| new.term < old.term) && now < self.confirmed_until {
            return;
        }
        (self.appointment, self.has_resigned) = (Some(new), false);
        self.steward.take_if(|_| new.steward != me);
        (self.claim_at, self.confirmed_until) = (now + REFRESH, now + 2.0 * REFRESH);
        if old.is_some_and(|old| old.steward == new.steward && (old.term == new.term || new.interval.is_none())) {
            return;
        }
        self.reporter = Reporter::default();
        gate.follow(None);
        if new.steward != me {
            return;
        }
        // Where Redis has forgotten the last steward, we may not have.
        let rested = new.interval.map(|interval| (interval - REFRESH).max(0.0)).or(old.map(|_| 0.0));
        let steward = self.steward.get_or_insert_with(|| Box::new(Steward::new(gate, now)));
        rested.into_iter().for_each(|rested| steward.take_over(rested, now));
    }

    /// The budget's entry was written by a later release. True the first time.
    pub fn stand_aside(&mut self, now: Seconds) -> bool {
        self.steward = None;
        std::mem::replace(&mut self.foreign_until, now + FOREIGN_TIME).is_infinite()
    }

    pub fn is_steward(&self, now: Seconds) -> bool {
        self.steward.as_ref().is_some_and(|steward| now - steward.heard_at() < WORTH_KEEPING)
    }

    fn steward_in_office(&self, roster: &Roster, now: Seconds) -> Option<Id> {
        self.appointment
            .filter(|_| now < self.confirmed_until && !self.is_vacant(roster))
            .map(|appointment| appointment.steward)
    }

    /// A roster that was read before an appointment may not list its steward yet.
    fn is_vacant(&self, roster: &Roster) -> bool {
        self.has_resigned
            || self
                .appointment
                .is_some_and(|Appointment { steward, term, .. }| term < roster.as_of && !roster.here.contains(&steward))
    }
}
