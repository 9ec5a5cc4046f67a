//! Decides when an instance reports to a budget's leader, and builds the report.

use super::message::{Assignment, Report};
use crate::politeness::remote::PermitEvent;
use crate::politeness::{Limiter, Limits, Pace, Seconds};

/// On a lease, reports go this often, or with this many events. A lease lapses once they have stopped for this long.
const BATCH_TIME: Seconds = 0.05;
const BATCH_EVENTS: usize = 2048;
const LEASE_LIFE: Seconds = 0.5;
/// A served page's release usually follows its head within this time, and the two then share a report.
const LINGER: Seconds = 0.02;
/// While anything waits or is in flight, a full report goes this often.
const FULL_REPORT_INTERVAL: Seconds = 1.0;
/// A leader that knows of this many waiting requests need not hear of one more until the next report.
const ENOUGH_WANTS: usize = 2;

#[derive(smart_default::SmartDefault)]
pub struct Follower {
    seen: u64,
    /// The limits and number of queued requests that the leader knows of.
    told: Option<(Limits, usize)>,
    #[default(f64::NEG_INFINITY)]
    reported_at: Seconds,
    #[default(f64::NEG_INFINITY)]
    full_report_at: Seconds,
}

impl Follower {
    /// Forgets what has been reported, because the leader may have missed any of it.
    pub fn start_over(&mut self) {
        *self = Self { seen: self.seen, ..Self::default() };
    }

    pub fn apply_assignment<W>(&mut self, assignment: Assignment, limiter: &mut Limiter<W>) {
        self.seen = assignment.serial;
        self.told.iter_mut().for_each(|(_, count)| *count = count.saturating_sub(assignment.grants.len()));
        limiter.follow(assignment.lease);
        if let Some(remote) = &mut limiter.remote {
            remote.view = Some(assignment.view);
            remote.grants.extend(assignment.grants);
        }
    }

    /// Gives up a lease whose reports have stopped, because the leader will soon lend it to others.
    pub fn drop_lapsed_lease<W>(&self, limiter: &mut Limiter<W>, now: Seconds) {
        let is_leased = limiter.remote.as_ref().is_some_and(|remote| matches!(remote.pace, Pace::Leased(_)));
        if is_leased && now - self.reported_at > LEASE_LIFE {
            limiter.follow(None);
        }
    }

    /// When the next report is due. A report to a leader in this same instance is free, so it is not delayed.
    pub fn due<W>(&self, limiter: &Limiter<W>, is_local: bool, now: Seconds) -> Option<Seconds> {
        let (remote, wants) = (limiter.remote.as_ref()?, limiter.wants());
        let paused_until = limiter.pause(now).map(|(_, seconds)| now + seconds);
        let full = match (remote.holding.is_empty(), wants) {
            (true, None) => None,
            (true, Some(_)) => Some(self.full_report_at.max(paused_until.unwrap_or(now))),
            (false, _) => Some(self.full_report_at),
        };
        let is_urgent = || remote.events.iter().rev().take(2).any(|(_, event, _)| event.is_urgent());
        let next = if let Pace::Leased(_) = remote.pace {
            let has_changes = !remote.events.is_empty() || wants.is_some() && paused_until.is_none();
            let wait = if is_urgent() || remote.events.len() >= BATCH_EVENTS { 0.0 } else { BATCH_TIME };
            has_changes.then_some(self.reported_at + wait)
        } else {
            let wants_more = wants.is_some_and(|(limits, count)| {
                self.told.is_none_or(|(known, told)| known != limits || count > told && told < ENOUGH_WANTS)
            });
            let can_linger = |event: &PermitEvent| match event {
                PermitEvent::Answered(signal) => signal.quota.is_none() && !event.is_urgent(),
                PermitEvent::Seen(_) => !event.is_urgent(),
                _ => false,
            };
            let due = |(_, event, at): &(u64, PermitEvent, Option<Seconds>)| {
                at.filter(|_| !is_local && can_linger(event)).map_or(now, |at| at + LINGER)
            };
            if wants_more { Some(now) } else { remote.events.iter().map(due).reduce(f64::min) }
        };
        next.into_iter().chain(full).reduce(f64::min)
    }

    pub fn report_if_due<W>(&mut self, limiter: &mut Limiter<W>, is_local: bool, now: Seconds) -> Option<Report> {
        self.due(limiter, is_local, now).filter(|&due| due <= now)?;
        let (wants, remote) = (limiter.wants(), limiter.remote.as_mut()?);
        let is_full = now >= self.full_report_at;
        (self.told, self.reported_at) = (wants, now);
        if is_full {
            self.full_report_at = now + FULL_REPORT_INTERVAL;
        }
        let age = |at: Option<Seconds>| at.map_or(0, |at| ((now - at) * 1e6) as u32);
        let events = std::mem::take(&mut remote.events);
        Some(Report {
            seen: self.seen,
            limits: wants.map_or(remote.configured, |(limits, _)| limits),
            wants: wants.map_or(0, |(_, count)| count),
            lease: if let Pace::Leased(lease) = remote.pace { Some(lease) } else { None },
            events: events.into_iter().map(|(id, event, at)| (id, event, age(at))).collect(),
            holding: is_full.then(|| remote.holding.iter().copied().collect()),
        })
    }
}
