//! Decides when an instance reports to a budget's leader, and builds the report.

use super::message::{Assignment, Report};
use crate::politeness::remote::{Lease, PermitEvent};
use crate::politeness::{Draw, HostState, Pace, Seconds};

/// On a lease, reports go this often, or with this many events. A lease lapses once they have
/// stopped for this long.
const BATCH_TIME: Seconds = 0.05;
const BATCH_EVENTS: usize = 2048;
const LEASE_LIFE: Seconds = 0.5;
/// A served page's release usually follows its head within this time, and the two then share a
/// report.
const LINGER: Seconds = 0.02;
/// While anything waits, is in flight or is being read, a full report goes this often.
const FULL_REPORT_INTERVAL: Seconds = 1.0;
/// A leader that knows of this many waiting requests need not hear of one more until the next
/// report.
const ENOUGH_WANTS: usize = 2;

#[derive(smart_default::SmartDefault)]
pub struct Follower {
    seen: u64,
    /// The queued requests that the leader knows of.
    told: Vec<(Draw, usize)>,
    #[default(f64::NEG_INFINITY)]
    reported_at: Seconds,
    #[default(f64::NEG_INFINITY)]
    full_report_at: Seconds,
}

impl Follower {
    /// Forgets what has been reported, because the leader may have missed any of it.
    pub fn start_over(&mut self) {
        *self = Self {
            seen: self.seen,
            ..Self::default()
        };
    }

    pub fn apply_assignment<W>(&mut self, assignment: Assignment, host: &mut HostState<W>) {
        self.seen = assignment.serial;
        for (draw, count) in &mut self.told {
            *count = count.saturating_sub(
                assignment
                    .grants
                    .iter()
                    .filter(|grant| grant.draw == *draw)
                    .count(),
            );
        }
        host.follow(assignment.lease);
        host.set_views(&assignment.views);
        if let Some(following) = &mut host.following {
            following.grants.extend(assignment.grants);
        }
    }

    /// Gives up a lease whose reports have stopped, because the leader will soon lend it to others.
    pub fn drop_lapsed_lease<W>(&self, host: &mut HostState<W>, now: Seconds) {
        if lease(host).is_some() && now - self.reported_at > LEASE_LIFE {
            host.follow(None);
        }
    }

    /// When the next report is due. A report to a leader in this same instance is free, so it is
    /// not delayed.
    pub fn due<W>(&self, host: &HostState<W>, is_local: bool, now: Seconds) -> Option<Seconds> {
        let following = host.following.as_ref()?;
        let events = &following.events;
        let wants = host.wants(now);
        let next = if lease(host).is_some() {
            let is_urgent = events
                .iter()
                .rev()
                .take(2)
                .any(|(_, event, _)| event.is_urgent());
            let wait = if is_urgent || events.len() >= BATCH_EVENTS {
                0.0
            } else {
                BATCH_TIME
            };
            (!events.is_empty() || !wants.is_empty()).then_some(self.reported_at + wait)
        } else if wants
            .iter()
            .any(|(draw, count)| self.must_tell_of(draw, *count))
        {
            Some(now)
        } else {
            let due = |(_, event, at): &(u64, PermitEvent, Option<Seconds>)| {
                at.filter(|_| !is_local && event.can_linger())
                    .map_or(now, |at| at + LINGER)
            };
            events.iter().map(due).reduce(f64::min)
        };
        let is_busy =
            !following.holding.is_empty() || !wants.is_empty() || host.lanes.use_bandwidth(now);
        next.into_iter()
            .chain(is_busy.then_some(self.full_report_at))
            .reduce(f64::min)
    }

    pub fn report_if_due<W>(
        &mut self,
        host: &mut HostState<W>,
        is_local: bool,
        now: Seconds,
    ) -> Option<Report> {
        self.due(host, is_local, now).filter(|&due| due <= now)?;
        self.told = host.wants(now);
        self.reported_at = now;
        let is_full = now >= self.full_report_at;
        if is_full {
            self.full_report_at = now + FULL_REPORT_INTERVAL;
        }
        let limits = host.lanes.main.configured();
        let lease = lease(host);
        let uses_bandwidth = host.lanes.use_bandwidth(now);
        let following = host.following.as_mut()?;
        let age = |at: Option<Seconds>| at.map_or(0, |at| ((now - at) * 1e6) as u32);
        Some(Report {
            seen: self.seen,
            limits,
            wants: self.told.clone(),
            misled: std::mem::take(&mut following.misled),
            lease,
            uses_bandwidth,
            events: following
                .events
                .drain(..)
                .map(|(id, event, at)| (id, event, age(at)))
                .collect(),
            holding: is_full.then(|| following.holding.iter().copied().collect()),
        })
    }

    fn must_tell_of(&self, draw: &Draw, count: usize) -> bool {
        let told = self
            .told
            .iter()
            .find(|(known, _)| known == draw)
            .map_or(0, |(_, told)| *told);
        count > told && told < ENOUGH_WANTS
    }
}

fn lease<W>(host: &HostState<W>) -> Option<Lease> {
    match host.lanes.main.pace()? {
        Pace::Leased(lease) => Some(lease),
        Pace::Granted | Pace::Fallback(_) => None,
    }
}
