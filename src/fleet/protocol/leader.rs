//! Runs a budget's one gate for the whole fleet. Instances take turns in its queue, as clients do in theirs.

use std::collections::BTreeMap;

use rand::{Rng, RngExt};

use super::member::Member;
use super::message::{Orders, Report};
use super::{Division, Id, Roster, leases};
use crate::politeness::remote::{Grant, Lease, Part, View};
use crate::politeness::{Constraint, Gate, Limits, Place, Seconds, Step};
use crate::util::hash::hash;

/// Leases replace single grants once the fleet sends this many requests a second, and until it sends fewer than this.
const LEASE_FROM: f64 = 100.0;
const LEASE_UNTIL: f64 = 60.0;
const DEAL_INTERVAL: Seconds = 0.05;
/// A quota is leased only while it would last this long at the full rate.
const QUOTA_IN_HAND: Seconds = 1.0;
/// Time for the other instances to say what they have in flight, after a change of steward or the end of leases.
const SETTLING_TIME: Seconds = 0.1;
/// An instance that holds anything reports every second. After this much silence it holds nothing, and had it been
/// cut off, the roster would say so.
const SILENCE: Seconds = 3.0;
/// The division is looked at this often, needs this many recent requests, and is replaced when a share is this far off.
const DIVISION_INTERVAL: Seconds = 1.0;
const DIVISION_EVIDENCE: f64 = 4.0;
const DIVISION_DRIFT: f64 = 0.1;
/// The ids of grants are drawn from a range that an instance's own, which count from one, never reach.
const GRANT_IDS: std::ops::Range<u64> = 1 << 50..1 << 53;

pub struct Steward {
    pub gate: Gate<Id>,
    members: BTreeMap<Id, Member>,
    serial: u64,
    /// What is left of the budget while some instances are cut off.
    part: Option<Part>,
    /// What binds the leases, while there are any.
    leasing: Option<Constraint>,
    deal_at: Seconds,
    divide_at: Seconds,
    /// A hash of the roster that the last division was published to.
    divided_among: u64,
}

impl Steward {
    pub fn new<W>(own: &Gate<W>, now: Seconds) -> Self {
        Self {
            gate: Gate::succeeding(own, now),
            members: BTreeMap::new(),
            // Above any that this instance gave out in an earlier term.
            serial: (now * 1e7) as u64,
            part: None,
            leasing: None,
            deal_at: now,
            divide_at: now + DIVISION_INTERVAL,
            divided_among: 0,
        }
    }

    /// The last steward may have been at work until `rested` ago.
    pub fn take_over(&mut self, rested: Seconds, now: Seconds) {
        self.gate.assume_sent(now - rested);
        self.gate.hold_off(now - rested + SETTLING_TIME);
    }

    pub fn heard_at(&self) -> Seconds {
        self.members.values().map(|member| member.heard_at).fold(f64::NEG_INFINITY, f64::max)
    }

    pub fn hear(&mut self, from: Id, report: Report, now: Seconds, random: &mut impl Rng) {
        if !report.limits.are_sound() {
            return;
        }
        let is_pressing = report.lease.is_none() || report.events.iter().any(|(_, event, _)| event.is_alarming());
        let member = self.members.entry(from).or_insert_with(|| Member::new(report.limits, now));
        member.hear(report, &mut self.gate, now, random);
        if is_pressing {
            self.deal_at = now;
        }
        self.line_up(from, now);
    }

    /// Gives whatever orders are due, and says when to ask again.
    pub fn step(
        &mut self,
        roster: &Roster,
        division: &Division,
        now: Seconds,
        random: &mut impl Rng,
        mut send: impl FnMut(Id, Orders),
    ) -> Option<Seconds> {
        self.follow_roster(roster, division, now);
        if now >= self.deal_at {
            self.deal(roster.me, now);
        }
        let wake_at = self.grant(now, random);
        let busy = self.members.values().filter(|member| member.wants > 0 || member.is_busy(now)).count() as u32;
        let view = View { rate: self.gate.rate(), window: self.gate.window(), constraint: self.constraint(now), busy };
        for (&id, member) in self.members.iter_mut().filter(|(_, member)| member.has_news) {
            (member.has_news, member.ordered) = (false, (self.serial + 1, now));
            send(
                id,
                Orders {
                    serial: self.serial + 1,
                    grants: std::mem::take(&mut member.grants),
                    lease: member.lease,
                    view,
                },
            );
        }
        self.serial += 1;
        wake_at
    }

    /// A new division, if use has moved away from `current`, or some have not heard that one. While anyone is cut off,
    /// or may prove to be, it stands: they go by it.
    pub fn divide(&mut self, roster: &Roster, current: &Division, now: Seconds) -> Option<Division> {
        let is_in_doubt =
            |(&id, member): (&Id, &Member)| id != roster.me && !member.is_busy(now) && now - member.heard_at < SILENCE;
        if !roster.cut_off.is_empty() {
            // One that seems to be back may only have had a late beat delivered, and has had no use yet.
            self.divide_at = now + SILENCE;
        }
        if now < self.divide_at || self.members.iter().any(is_in_doubt) {
            return None;
        }
        self.divide_at = now + DIVISION_INTERVAL;
        let counts = self.members.iter().map(|(&id, member)| (id, member.sent_lately(now)));
        let has_evidence = counts.clone().map(|(_, count)| count).sum::<f64>() >= DIVISION_EVIDENCE;
        let new = has_evidence.then(|| Division::of_use(counts))?;
        let has_drifted = |&id: &Id| (new.share(id, roster) - current.share(id, roster)).abs() > DIVISION_DRIFT;
        let among = hash((roster.epoch, &roster.here));
        let is_unheard = std::mem::replace(&mut self.divided_among, among) != among && *current != Division::default();
        (is_unheard || roster.here.iter().any(has_drifted)).then_some(new)
    }

    fn grant(&mut self, now: Seconds, random: &mut impl Rng) -> Option<Seconds> {
        loop {
            let (id, ticket) = match self.gate.step(now, random) {
                Step::Admit(id, ticket) => (id, ticket),
                Step::WakeAt(moment) => return Some(moment),
                Step::Rest => return None,
            };
            let Some(member) = self.members.get_mut(&id) else {
                self.gate.refund(ticket);
                continue;
            };
            let grant = Grant { id: random.random_range(GRANT_IDS), role: member.limits.role };
            member.tickets.insert(grant.id, (ticket, self.serial + 1));
            member.grants.push(grant);
            (member.wants, member.has_news) = (member.wants.saturating_sub(1), true);
            self.line_up(id, now);
        }
    }

    /// An instance has one place in the queue while it wants grants.
    fn line_up(&mut self, id: Id, now: Seconds) {
        let place = Place::new(id, 0, 0);
        self.gate.queue.remove(place);
        if let Some(member) = self.members.get(&id).filter(|member| member.wants > 0 && self.leasing.is_none()) {
            self.gate.enqueue(place, id, self.bound(member.limits), now);
        }
    }

    fn line_all_up(&mut self, now: Seconds) {
        self.members.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.line_up(id, now));
    }

    fn bound(&self, limits: Limits) -> Limits {
        self.part.map_or(limits, |part| part.bound(limits))
    }

    /// Takes back what absent instances held, and leaves their shares to those that may still be sending.
    fn follow_roster(&mut self, roster: &Roster, division: &Division, now: Seconds) {
        self.members.retain(|id, member| {
            let (is_silent, is_cut_off) = (now - member.heard_at > SILENCE, roster.cut_off.contains(id));
            if is_silent || is_cut_off {
                member.tickets.drain().for_each(|(_, (ticket, _))| self.gate.release(ticket));
            }
            let is_absent = is_cut_off || is_silent && !roster.here.contains(id);
            if is_absent {
                self.gate.queue.remove(Place::new(*id, 0, 0));
            }
            !is_absent
        });
        let left = 1.0 - roster.cut_off.iter().map(|&id| division.share(id, roster)).sum::<f64>();
        let left = left.max(division.share(roster.me, roster));
        let part = (!roster.cut_off.is_empty()).then(|| {
            let mut part = self.part.unwrap_or_else(|| Part::new(left, self.gate.lesson(), Some(self.gate.rate())));
            part.share = left;
            part
        });
        if std::mem::replace(&mut self.part, part) != part {
            self.deal_at = now;
            self.line_all_up(now);
        }
    }

    fn deal(&mut self, me: Id, now: Seconds) {
        self.deal_at = now + DEAL_INTERVAL;
        let was_leasing = self.leasing.is_some();
        self.leasing = self.leasable(me, now).map(|whole| {
            leases::deal(&mut self.members, whole, now);
            let is_full =
                |member: &Member| member.lease.is_some_and(|lease| member.tickets.len() as u32 >= lease.window);
            let mut hungry = self.members.values().filter(|member| member.is_hungry && member.is_busy(now)).peekable();
            let (binds, by_window) = (hungry.peek().is_some(), hungry.all(is_full));
            Some(self.gate.note_leased(by_window, now)).filter(|_| binds).unwrap_or(Constraint::None)
        });
        for member in self.members.values_mut().filter(|member| self.leasing.is_none() && member.lease.is_some()) {
            (member.lease, member.has_news) = (None, true);
            self.gate.hold_off(now + SETTLING_TIME * f64::from(member.is_busy(now)));
        }
        if was_leasing != self.leasing.is_some() {
            self.line_all_up(now);
        }
    }

    /// The whole that is to be dealt out, if the host is fast enough. Our own requests get their grants for nothing.
    fn leasable(&mut self, me: Id, now: Seconds) -> Option<Lease> {
        let busy = || self.members.iter().filter(|(_, member)| member.is_busy(now));
        let least = if self.leasing.is_some() { LEASE_UNTIL } else { LEASE_FROM };
        let is_worth_it =
            busy().any(|(&id, _)| id != me) && busy().map(|(_, member)| member.rate(now)).sum::<f64>() >= least;
        let limits = busy().map(|(_, member)| member.limits).reduce(Limits::strictest).filter(|_| is_worth_it)?;
        let (count, has_delay) = (busy().count(), busy().any(|(_, member)| member.limits.role.has_delay()));
        self.gate.set_limits(self.bound(limits));
        let whole = Lease { rate: self.gate.leasable_rate(QUOTA_IN_HAND, now)?, window: self.gate.window() };
        (whole.rate >= least && whole.window as usize >= count && !has_delay).then_some(whole)
    }

    fn constraint(&self, now: Seconds) -> Constraint {
        match self.leasing.unwrap_or_else(|| self.gate.constraint(now)) {
            // Each instance knows of these itself, and knows when they end.
            Constraint::Blocked | Constraint::Paused(_) => Constraint::None,
            Constraint::MaxRate | Constraint::MaxConcurrency if self.part.is_some() => Constraint::FleetShare,
            other => other,
        }
    }
}
