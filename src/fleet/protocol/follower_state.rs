//! What a leader knows of one instance.

use std::collections::HashMap;

use rand::Rng;

use super::InstanceId;
use super::message::Report;
use crate::politeness::remote::{Grant, Lease, PermitEvent};
use crate::politeness::{Constraint, Draw, HostState, Limits, PermitState, Seconds};

/// An assignment that the follower has not acknowledged after this long is taken as lost.
const ASSIGNMENT_LOST_AFTER: Seconds = 2.0;
/// An instance counts as busy for this long after a report. It gives up its lease sooner.
const BUSY_FOR: Seconds = 0.75;
/// One that reads a long response reports only every second.
const READING_FOR: Seconds = 1.5;
/// A follower's use is averaged over a short span for leases, and over a longer one for shares.
const LEASE_SPAN: Seconds = 0.25;
const SHARES_SPAN: Seconds = 3.0;

/// Names a place in the leader's queue: whose it is, and its `Want::arrival`.
pub type Place = (InstanceId, u64);

/// The requests that wait at an instance for the same lanes. They have one place in the leader's
/// queue.
pub struct Want {
    pub draw: Draw,
    pub count: usize,
    /// It is renewed with each grant, so that an instance's draws take turns.
    pub arrival: u64,
}

pub struct FollowerState {
    pub limits: Limits,
    pub wants: Vec<Want>,
    arrivals: u64,
    /// The grants that it has not acknowledged, each with the serial number of its assignment.
    unread: Vec<(u64, Draw)>,
    /// Whether requests waited at both of its last two reports.
    pub has_backlog: bool,
    pub heard_at: Seconds,
    uses_bandwidth: bool,
    pub lease: Option<Lease>,
    /// The window in its last report. A follower keeps to its old lease until it has read the new
    /// one.
    pub reported_window: u32,
    pub grants: Vec<Grant>,
    pub needs_assignment: bool,
    /// What held each of its lanes, by its latest assignment.
    pub told_causes: Vec<Constraint>,
    /// The serial number of its latest assignment, and when that was sent.
    pub assigned: (u64, Seconds),
    /// Its permits by id, each with the serial number of the assignment that granted it, or zero if
    /// none did.
    pub permits: HashMap<u64, (PermitState, u64)>,
    /// The requests sent as of `heard_at`, decaying over `LEASE_SPAN` and `SHARES_SPAN`.
    sent: [f64; 2],
}

impl FollowerState {
    pub fn new(limits: Limits, now: Seconds) -> Self {
        Self {
            limits,
            wants: Vec::new(),
            arrivals: 0,
            unread: Vec::new(),
            has_backlog: false,
            heard_at: now,
            uses_bandwidth: false,
            lease: None,
            reported_window: 0,
            grants: Vec::new(),
            needs_assignment: false,
            told_causes: Vec::new(),
            assigned: (0, now),
            permits: HashMap::new(),
            sent: [0.0; 2],
        }
    }

    pub fn receive_report(
        &mut self,
        report: Report,
        host: &mut HostState<Place>,
        now: Seconds,
        random: &mut impl Rng,
    ) {
        self.sent = self.sent_as_of(now);
        self.limits = report.limits;
        self.heard_at = now;
        self.uses_bandwidth = report.uses_bandwidth;
        // It must hear how many it shares the bandwidth with.
        self.needs_assignment |= report.uses_bandwidth && report.holding.is_some();
        for lane in &report.misled {
            host.note_misled(lane);
        }
        for (id, event, microseconds) in report.events {
            self.replay(
                id,
                event,
                host,
                now - f64::from(microseconds) / 1e6,
                now,
                random,
            );
        }
        let seen = if now - self.assigned.1 > ASSIGNMENT_LOST_AFTER {
            u64::MAX
        } else {
            report.seen
        };
        if let Some(holding) = report.holding {
            self.keep_only(holding, seen, host, now);
        }
        if seen >= self.assigned.0 {
            self.lease = report.lease;
        }
        self.reported_window = report.lease.map_or(0, |lease| lease.window);
        self.has_backlog =
            !report.wants.is_empty() && (self.is_waiting() || report.lease.is_none());
        self.unread.retain(|(serial, _)| *serial > seen);
        let earlier = std::mem::take(&mut self.wants);
        for (draw, count) in report.wants {
            let unread = self
                .unread
                .iter()
                .filter(|(_, granted)| *granted == draw)
                .count();
            self.arrivals += 1;
            let arrival = earlier
                .iter()
                .find(|want| want.draw == draw)
                .map_or(self.arrivals, |want| want.arrival);
            self.wants.push(Want {
                draw,
                count: count.saturating_sub(unread),
                arrival,
            });
        }
    }

    /// Notes a grant for the want that has this `arrival`. It goes with the assignment that has
    /// this `serial`.
    pub fn grant(&mut self, arrival: u64, id: u64, permit: PermitState, serial: u64) {
        let is_check = permit.is_check;
        self.permits.insert(id, (permit, serial));
        let Some(want) = self.wants.iter_mut().find(|want| want.arrival == arrival) else {
            return;
        };
        self.arrivals += 1;
        want.arrival = self.arrivals;
        want.count = want.count.saturating_sub(1);
        self.unread.push((serial, want.draw.clone()));
        self.grants.push(Grant {
            id,
            draw: want.draw.clone(),
            is_check,
        });
        self.needs_assignment = true;
    }

    pub fn is_waiting(&self) -> bool {
        self.wants.iter().any(|want| want.count > 0)
    }

    fn replay(
        &mut self,
        id: u64,
        event: PermitEvent,
        host: &mut HostState<Place>,
        at: Seconds,
        now: Seconds,
        random: &mut impl Rng,
    ) {
        let (mut permit, serial) = match self.permits.remove(&id) {
            Some(known) => known,
            None if matches!(event, PermitEvent::Released(_) | PermitEvent::Refunded) => return,
            None => (host.adopt(self.limits, at), 0),
        };
        if let PermitEvent::Sent {
            waited,
            filled,
            target,
        } = event
        {
            permit.target = target;
            self.sent = self.sent.map(|count| count + 1.0);
            // On a lease, only the sender knows what held a request back.
            if serial == 0 {
                permit.main.waited_for_pace = waited;
                permit.main.filled_window = filled;
            }
        }
        // This leader does not know when an earlier leader's request was sent, so it learns nothing
        // from the response. The follower still obeys any wait in it.
        if serial == 0 && !permit.is_written() && matches!(event, PermitEvent::Ended(_)) {
            self.permits.insert(id, (permit, serial));
            return;
        }
        self.permits.extend(
            host.replay(permit, event, at, now, random)
                .map(|permit| (id, (permit, serial))),
        );
    }

    fn keep_only(
        &mut self,
        mut holding: Vec<u64>,
        seen: u64,
        host: &mut HostState<Place>,
        now: Seconds,
    ) {
        holding.sort_unstable();
        let ended = self
            .permits
            .extract_if(|id, (_, serial)| *serial <= seen && holding.binary_search(id).is_err());
        for (_, (permit, _)) in ended {
            host.release(permit);
        }
        for id in holding {
            self.permits
                .entry(id)
                .or_insert_with(|| (host.adopt(self.limits, now), 0));
        }
    }

    pub fn is_using_the_host(&self, now: Seconds) -> bool {
        let is_reading = self.uses_bandwidth && now - self.heard_at < READING_FOR;
        is_reading || self.is_waiting() || self.is_busy(now)
    }

    pub fn is_busy(&self, now: Seconds) -> bool {
        now - self.heard_at < BUSY_FOR
    }

    pub fn rate(&self, now: Seconds) -> f64 {
        self.sent_as_of(now)[0] / LEASE_SPAN
    }

    pub fn sent_lately(&self, now: Seconds) -> f64 {
        self.sent_as_of(now)[1]
    }

    fn sent_as_of(&self, now: Seconds) -> [f64; 2] {
        let fade = |span: Seconds| ((self.heard_at - now) / span).exp();
        [
            self.sent[0] * fade(LEASE_SPAN),
            self.sent[1] * fade(SHARES_SPAN),
        ]
    }
}
