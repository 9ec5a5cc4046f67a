//! What a leader knows of one instance.

use std::collections::HashMap;

use rand::Rng;

use super::InstanceId;
use super::message::Report;
use crate::politeness::remote::{Grant, Lease, PermitEvent};
use crate::politeness::{Limiter, Limits, PermitState, Seconds};

/// An assignment that the follower has not acknowledged after this long is taken as lost.
const ASSIGNMENT_LOST_AFTER: Seconds = 2.0;
/// An instance counts as busy for this long after a report. It gives up its lease sooner.
const BUSY_FOR: Seconds = 0.75;
/// A follower's use is averaged over a short span for leases, and over a longer one for shares.
const LEASE_SPAN: Seconds = 0.25;
const SHARES_SPAN: Seconds = 3.0;

pub struct FollowerState {
    pub limits: Limits,
    pub wants: usize,
    /// Whether requests waited at both of its last two reports.
    pub has_backlog: bool,
    pub heard_at: Seconds,
    pub lease: Option<Lease>,
    /// The window in its last report. A follower keeps to its old lease until it has read the new one.
    pub reported_window: u32,
    pub grants: Vec<Grant>,
    pub needs_assignment: bool,
    /// The serial number of its latest assignment, and when that was sent.
    pub assigned: (u64, Seconds),
    /// Its permits by id, each with the serial number of the assignment that granted it, or zero if none did.
    pub permits: HashMap<u64, (PermitState, u64)>,
    /// The requests sent as of `heard_at`, decaying over `LEASE_SPAN` and `SHARES_SPAN`.
    sent: [f64; 2],
}

impl FollowerState {
    pub fn new(limits: Limits, now: Seconds) -> Self {
        Self {
            limits,
            wants: 0,
            has_backlog: false,
            heard_at: now,
            lease: None,
            reported_window: 0,
            grants: Vec::new(),
            needs_assignment: false,
            assigned: (0, now),
            permits: HashMap::new(),
            sent: [0.0; 2],
        }
    }

    pub fn receive_report(
        &mut self,
        report: Report,
        limiter: &mut Limiter<InstanceId>,
        now: Seconds,
        random: &mut impl Rng,
    ) {
        self.sent = self.sent_as_of(now);
        (self.limits, self.heard_at) = (report.limits, now);
        for (id, event, microseconds) in report.events {
            self.replay(id, event, limiter, (now - f64::from(microseconds) / 1e6, now), random);
        }
        let seen = if now - self.assigned.1 > ASSIGNMENT_LOST_AFTER { u64::MAX } else { report.seen };
        if let Some(holding) = report.holding {
            self.keep_only(holding, seen, limiter, now);
        }
        if seen >= self.assigned.0 {
            self.lease = report.lease;
        }
        self.reported_window = report.lease.map_or(0, |lease| lease.window);
        self.has_backlog = report.wants > 0 && (self.wants > 0 || report.lease.is_none());
        let is_behind = seen < self.assigned.0;
        let unread_grants =
            if is_behind { self.permits.values().filter(|(_, serial)| *serial > seen).count() } else { 0 };
        self.wants = report.wants.saturating_sub(unread_grants);
    }

    fn replay(
        &mut self,
        id: u64,
        event: PermitEvent,
        limiter: &mut Limiter<InstanceId>,
        times: (Seconds, Seconds),
        random: &mut impl Rng,
    ) {
        let (mut permit, serial) = match self.permits.remove(&id) {
            Some(known) => known,
            None if matches!(event, PermitEvent::Released | PermitEvent::Refunded) => return,
            None => (limiter.adopt(&self.limits, times.0), 0),
        };
        if let PermitEvent::Sent { waited, filled, target } = event {
            permit.target = target;
            self.sent = self.sent.map(|count| count + 1.0);
            // On a lease, only the sender knows what held a request back.
            if serial == 0 {
                (permit.waited_for_pace, permit.filled_window) = (waited, filled);
            }
        }
        // This leader does not know when an earlier leader's request was sent, so it learns nothing from the response.
        // The follower still obeys any wait in it.
        if serial == 0 && permit.number == 0 && matches!(event, PermitEvent::Answered(_)) {
            self.permits.insert(id, (permit, serial));
            return;
        }
        self.permits.extend(limiter.replay(permit, event, times, random).map(|permit| (id, (permit, serial))));
    }

    fn keep_only(&mut self, mut holding: Vec<u64>, seen: u64, limiter: &mut Limiter<InstanceId>, now: Seconds) {
        holding.sort_unstable();
        let ended = self.permits.extract_if(|id, (_, serial)| *serial <= seen && holding.binary_search(id).is_err());
        ended.for_each(|(_, (permit, _))| limiter.release(permit));
        for id in holding {
            self.permits.entry(id).or_insert_with(|| (limiter.adopt(&self.limits, now), 0));
        }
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
        [self.sent[0] * fade(LEASE_SPAN), self.sent[1] * fade(SHARES_SPAN)]
    }
}
