//! What can be read of a lane.

use super::Lane;
use crate::politeness::{Constraint, LearnedLimits, Limits, MEMORY, PauseCause, Seconds};

/// A constraint is still reported for this long after it last held a request, since one worker
/// often leaves the queue empty.
pub const CONSTRAINT_LINGER: Seconds = 2.0;

/// What a lane has been doing. Nothing is decided by it, except when the lane is closed.
pub struct Usage {
    /// When a request last came for the lane.
    pub wanted_at: Seconds,
    /// When a page was last answered in it. In the main lane, that is a page which drew on no
    /// other.
    pub answered_at: Seconds,
    pub attempts: u64,
    /// The throttles that were put down to it.
    pub throttles: u64,
    /// What was last heard to be left of its quota, and when that is reset.
    pub count: Option<(u64, Option<Seconds>)>,
    /// What last held a request back, however long ago, and until when.
    pub held_by: Constraint,
    pub held_until: Seconds,
    needed_at: Seconds,
}

impl Usage {
    pub(super) fn new(now: Seconds) -> Self {
        Self {
            wanted_at: now,
            answered_at: f64::NEG_INFINITY,
            attempts: 0,
            throttles: 0,
            count: None,
            held_by: Constraint::None,
            held_until: now,
            needed_at: now,
        }
    }

    pub fn note_held(&mut self, by: Constraint, until: Seconds) {
        self.held_by = by;
        self.held_until = until;
    }
}

impl Lane {
    /// The wait of a request with `ahead` others before it, if the site goes on serving, and what
    /// sets that wait. No request goes for `stopped_for` seconds.
    pub(in crate::politeness) fn forecast(
        &self,
        ahead: usize,
        stopped_for: Seconds,
        now: Seconds,
    ) -> (Seconds, Constraint) {
        let own = (
            1.0 / self.rate(),
            self.explain(self.controller.rate_constraint(&self.limits())),
        );
        let ((gap, by), spent_until) = match self.gap(0, now) {
            Ok((gap, Constraint::Quota)) if gap.is_finite() => ((gap, Constraint::Quota), None),
            Ok(_) => (own, None),
            Err(not_yet) => (own, not_yet.until),
        };
        let first = self.gaps.last_admission() + gap;
        let first = first
            .max(self.due_after_others())
            .max(self.pause.until())
            .max(spent_until.unwrap_or(now));
        let ahead = ahead as f64;
        let paced = self
            .time_in_a_fleet(ahead)
            .unwrap_or_else(|| self.controller.time_for(ahead, &self.limits()));
        // A count that is spent sets the wait of the first request only, as its pause does.
        let spread = if by == Constraint::Quota && self.pause.cause(now).is_none() {
            ahead * gap
        } else {
            0.0
        };
        let by = if spent_until.is_some() {
            Constraint::Quota
        } else {
            by
        };
        ((first - now).max(stopped_for) + paced.max(spread), by)
    }

    /// `is_holding` is whether requests wait for this lane now.
    pub(in crate::politeness) fn constraint(&self, is_holding: bool, now: Seconds) -> Constraint {
        let Usage {
            held_by,
            held_until,
            ..
        } = self.usage;
        let lingers = now < held_until + CONSTRAINT_LINGER;
        match (self.pause.cause(now), held_by) {
            (Some(cause), _) => Constraint::Paused(cause),
            (None, Constraint::Paused(_) | Constraint::Blocked) => Constraint::None,
            _ if is_holding || lingers => held_by,
            _ => Constraint::None,
        }
    }

    /// Whether closing the lane would let a request go too soon.
    pub fn owes_a_wait(&self, now: Seconds) -> bool {
        self.load.in_flight > 0 || self.forecast(0, 0.0, now).0 > 0.0
    }

    /// Whether no request has come for a long time, and closing the lane would let none go too
    /// soon.
    pub fn is_idle(&self, now: Seconds) -> bool {
        now - self.usage.wanted_at > MEMORY && !self.owes_a_wait(now)
    }

    /// Call this now and then. A lane is needed while it knows of a limit, is paused, or
    /// `is_in_use`.
    pub fn note_need(&mut self, is_in_use: bool, now: Seconds) {
        if is_in_use || self.learned().is_some() || self.pause(now).is_some() {
            self.usage.needed_at = now;
        }
    }

    pub fn is_needless(&self, now: Seconds) -> bool {
        now - self.usage.needed_at > MEMORY
    }

    /// Whether a new lane would differ only in starting slowly again.
    pub(in crate::politeness) fn has_nothing_to_keep(&self, now: Seconds) -> bool {
        let is_untroubled = self.last_incident.is_infinite() && !self.known.has_a_count();
        is_untroubled && !self.owes_a_wait(now) && self.learned().is_none()
    }

    /// The cause of its pause, and the seconds that are left.
    pub fn pause(&self, now: Seconds) -> Option<(PauseCause, Seconds)> {
        Some((self.pause.cause(now)?, self.pause.until() - now))
    }

    /// The cause and end of the last pause that was no operator's.
    pub fn owed_pause(&self) -> (PauseCause, Seconds) {
        self.pause.owed()
    }

    pub fn last_admission(&self) -> Seconds {
        self.gaps.last_admission()
    }

    /// What is worth remembering of the site's limits, if it has shown any.
    pub fn learned(&self) -> Option<LearnedLimits> {
        match &self.following {
            Some(following) => following.learned,
            None => Some(LearnedLimits {
                spare: self.spare(),
                ..self.controller.learned()
            })
            .filter(|learned| *learned != LearnedLimits::default()),
        }
    }

    pub fn limits(&self) -> Limits {
        self.known.ceilings
    }

    pub fn rate(&self) -> f64 {
        self.lease().map_or_else(
            || self.controller.rate(&self.known.ceilings),
            |lease| lease.rate,
        )
    }

    pub fn window(&self) -> u32 {
        self.lease().map_or_else(
            || self.controller.window(&self.known.ceilings),
            |lease| lease.window,
        )
    }

    pub fn in_flight(&self) -> u32 {
        self.load.in_flight
    }

    /// The requests in flight that have not been written yet.
    pub fn unwritten(&self) -> u32 {
        self.load.unwritten
    }
}
