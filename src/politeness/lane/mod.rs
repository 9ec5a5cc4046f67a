//! One rate, window and pause. A host has a main lane, and one for each path rule, quota and part.
//! A lane keeps time and count: it holds no request, and judges no response.

mod bandwidth;
mod capacity;
mod earlier_runs;
mod fleet;
mod gaps;
mod lease;
mod pacer;
mod pause;
mod set;
mod status;

use rand::Rng;

use bandwidth::Bucket;
use fleet::FollowingLane;
pub use fleet::{PROPAGATION_TIME, Pace};
use gaps::Gaps;
pub use gaps::JITTER;
pub use lease::{LaneView, Lease, Share};
#[cfg(test)]
pub use pacer::TIMER_SLACK;
use pause::Pause;
pub use set::Lanes;
pub use status::CONSTRAINT_LINGER;
use status::Usage;

use super::capacity::Capacity;
use super::controller::{Controller, LearnedLimits, Lesson, Turn};
use super::known::{Balance, KnownLimits, LaneProgress, Stated};
use super::{Constraint, Limits, MEMORY, PauseCause, RobotsRole, Seconds};
use crate::signal::Signal;

pub struct Lane {
    known: KnownLimits,
    pub(super) controller: Controller,
    /// `None` until a page has been timed, and in all but a main lane.
    capacity: Option<Box<Capacity>>,
    pause: Pause,
    gaps: Gaps,
    bucket: Bucket,
    load: Load,
    /// One incident, one reaction: a request sent before this says nothing new.
    pub(super) last_incident: Seconds,
    learned_at: Seconds,
    /// Whether the refusals that it has learned from have since been put down to another lane.
    pub(super) is_misled: bool,
    pub usage: Usage,
    /// Set in a fleet, whose leader decides the pace.
    following: Option<Box<FollowingLane>>,
}

#[derive(Clone, Copy, Default)]
struct Load {
    in_flight: u32,
    /// Those of them that are for dear pages.
    dear: u32,
    /// The requests in flight that have not been written yet.
    unwritten: u32,
    /// The number of the last request that was written. The count goes on from the main lane's when
    /// this one opened.
    written: u64,
    opened_at: u64,
    /// The requests from before then that have had no outcome yet.
    earlier: u32,
}

/// Why a lane cannot admit a request now.
#[derive(Clone, Copy)]
pub struct NotYet {
    pub by: Constraint,
    /// `None` if it waits for an event, and not for a time.
    pub until: Option<Seconds>,
}

impl Lane {
    pub(super) fn new(limits: Limits, now: Seconds) -> Self {
        Self {
            known: KnownLimits::new(limits),
            controller: Controller::new(&limits),
            capacity: None,
            pause: Pause::default(),
            gaps: Gaps::default(),
            bucket: Bucket::default(),
            load: Load::default(),
            last_incident: f64::NEG_INFINITY,
            learned_at: now,
            is_misled: false,
            usage: Usage::new(now),
            following: None,
        }
    }

    /// For a lane that opens while `unanswered` requests are on their way, any of which may prove to
    /// have drawn on it.
    pub(super) fn beside(main: &Self, unanswered: u32, limits: Limits, now: Seconds) -> Self {
        let written = main.load.written;
        let load = Load {
            written,
            opened_at: written,
            earlier: unanswered,
            ..Load::default()
        };
        Self {
            load,
            ..Self::new(limits, now)
        }
    }

    pub(super) fn set_limits(&mut self, limits: Limits) {
        self.known.ceilings = self
            .following
            .as_mut()
            .map_or(limits, |following| following.configure(limits));
    }

    /// Call when a request comes. After a long rest the controller starts again, from what is left
    /// of its limits.
    pub(super) fn note_arrival(&mut self, has_queue: bool, now: Seconds) {
        self.usage.wanted_at = now;
        let idle_for =
            now - (self.gaps.last_admission() + 1.0 / self.rate()).max(self.pause.until());
        let is_idle = !has_queue && self.load.in_flight == 0 && idle_for.is_finite();
        if is_idle && idle_for > MEMORY {
            self.recall(
                self.learned().unwrap_or_default(),
                now - self.learned_at,
                now,
            );
        }
    }

    pub(super) fn check_pause(&self, now: Seconds) -> Result<(), NotYet> {
        match self.pause.cause(now) {
            Some(cause) => Err(NotYet {
                by: Constraint::Paused(cause),
                until: Some(self.pause.until()),
            }),
            None => Ok(()),
        }
    }

    /// Whether the window and the pace allow a request now.
    pub(super) fn check_pace(&self, now: Seconds) -> Result<(), NotYet> {
        if self.load.in_flight >= self.window() {
            let by = match self.bucket.is_holding {
                true => Constraint::Bandwidth,
                false => self.controller.window_constraint(&self.limits()),
            };
            return Err(NotYet { by, until: None });
        }
        let (gap, by) = self.gap(self.load.in_flight + self.load.earlier, now)?;
        let due = self.gaps.admission_due(gap).max(self.due_after_others());
        if now < due {
            Err(NotYet {
                by,
                until: Some(due),
            })
        } else {
            Ok(())
        }
    }

    /// The time from the last admission to the next, and what sets it.
    fn gap(&self, in_flight: u32, now: Seconds) -> Result<(Seconds, Constraint), NotYet> {
        let next = self.load.written + u64::from(self.load.unwritten) + 1;
        let progress = LaneProgress {
            next,
            in_flight,
            last_sent: self.gaps.last_admission(),
        };
        let stated = match self.known.hold(progress, now) {
            Stated::Until(until) => {
                return Err(NotYet {
                    by: Constraint::Quota,
                    until,
                });
            }
            Stated::Gap(gap) => gap / self.share(),
        };
        let own = self.gaps.stretch() / self.rate();
        match own >= stated {
            true => Ok((own, self.controller.rate_constraint(&self.limits()))),
            false => Ok((stated, Constraint::Quota)),
        }
    }

    /// The time that a request takes from the lane's other requests.
    pub(super) fn turn_length(&self, now: Seconds) -> Seconds {
        self.gap(self.load.in_flight, now)
            .map_or(0.0, |(gap, _)| gap)
    }

    /// Notes what held a request. A limit grows only while it holds requests back.
    pub(super) fn note_held(&mut self, NotYet { by, until }: NotYet, now: Seconds) {
        if until.is_some()
            && matches!(
                by,
                Constraint::LearnedRate | Constraint::MaxRate | Constraint::Fixed
            )
        {
            self.gaps.has_held = true;
        }
        self.usage.note_held(self.explain(by), until.unwrap_or(now));
    }

    pub(super) fn admit(&mut self, role: RobotsRole, now: Seconds, random: &mut impl Rng) -> Turn {
        let gap = if self.is_granted() {
            0.0
        } else {
            self.turn_length(now)
        };
        let limits = self.limits();
        let is_starting = role == RobotsRole::Robots && limits.adaptive && self.learned().is_none();
        self.gaps.admitted(gap, now, random);
        if is_starting {
            self.gaps
                .shorten_after_robots_txt(self.rate(), limits.max_rate);
        }
        self.issue(now)
    }

    /// Gives a turn without asking the pace, for a request that has gone already.
    pub(super) fn issue(&mut self, now: Seconds) -> Turn {
        self.load.in_flight += 1;
        self.load.unwritten += 1;
        Turn {
            sent_at: now,
            in_flight: self.load.in_flight,
            filled_window: self.load.in_flight >= self.window(),
            waited_for_pace: std::mem::take(&mut self.gaps.has_held),
            ..Turn::default()
        }
    }

    /// Whether a pause has come between a turn and its write. Those who waited through one would
    /// all go at its end.
    pub(super) fn has_paused_since(&self, turn: &Turn) -> bool {
        turn.sent_at < self.pause.until()
    }

    /// A handshake can bunch requests that were admitted at their pace.
    pub(super) fn write_due(&self) -> Seconds {
        self.gaps.write_due(self.rate(), self.limits().max_rate)
    }

    pub(super) fn space_write(&mut self, now: Seconds) {
        self.gaps.written(self.rate(), self.limits().max_rate, now);
    }

    pub(super) fn count_write(&mut self, turn: &mut Turn, is_page: bool, now: Seconds) {
        self.usage.attempts += 1;
        self.load.written += 1;
        self.load.unwritten -= 1;
        turn.number = self.load.written;
        turn.sent_at = now;
        // A leader hears late of requests from before an incident. They must not start the
        // controller's next cycle.
        if is_page && !self.is_following() && now >= self.last_incident {
            self.controller.on_sent(turn);
        }
    }

    /// Gives a turn to a request that only its response has put in this lane. `main` is its turn in
    /// the main lane.
    pub(super) fn count_in(&mut self, main: &Turn, is_page: bool) -> Turn {
        let mut turn = self.issue(main.sent_at);
        if self.was_sent_before_opening(main) {
            self.usage.attempts += 1;
            self.load.unwritten -= 1;
            turn.number = main.number;
        } else {
            self.count_write(&mut turn, is_page, main.sent_at);
        }
        turn
    }

    pub(super) fn release(&mut self, turn: &Turn) {
        self.load.unwritten -= u32::from(turn.number == 0);
        self.load.in_flight -= 1;
    }

    /// For the outcome of any of the host's attempts. `main` is its turn in the main lane.
    pub(super) fn note_answered(&mut self, main: &Turn) {
        self.load.earlier -= u32::from(self.was_sent_before_opening(main));
    }

    fn was_sent_before_opening(&self, main: &Turn) -> bool {
        (1..=self.load.opened_at).contains(&main.number)
    }

    /// Lets the next request have the gap that `turn` did not use. False if another has gone since.
    pub(super) fn refund(&mut self, turn: &Turn) -> bool {
        self.gaps.has_held |= turn.waited_for_pace;
        self.gaps.refund(turn.sent_at)
    }

    /// Takes in what a response publishes. `signal` is `None` if that is nothing, or is another
    /// lane's to keep.
    pub(super) fn note_published(
        &mut self,
        turn: &Turn,
        signal: Option<&Signal>,
        is_served: bool,
        now: Seconds,
    ) -> Balance {
        if let Some(quota) = signal.and_then(|signal| signal.quota) {
            self.usage.count = Some((quota.remaining, quota.reset.map(|reset| now + reset)));
        }
        if self.is_following() {
            return Balance::default();
        }
        self.known.update(turn, signal, is_served, now)
    }

    /// Every pause of a lane begins here, be it the judge's, another instance's or a saved one.
    pub fn pause_until(&mut self, cause: PauseCause, until: Seconds) {
        self.pause.extend(cause, until);
    }

    /// Sets the end of an operator's pause, or with a past moment lifts it.
    pub fn set_operator_pause(&mut self, until: Seconds) {
        self.pause.operator_pause = until;
    }

    /// Applies what the judge has drawn from the response to `turn`. Any pause has begun by now.
    pub(super) fn learn(&mut self, lesson: Lesson, turn: &Turn, now: Seconds) {
        let resume_at = self.pause.owed().1.max(now);
        self.controller
            .learn(lesson, turn, &self.known.ceilings, resume_at);
    }

    /// Notes that the lane has met a limit or an outage, so that what is already on its way says
    /// nothing new.
    pub(super) fn note_incident(&mut self, now: Seconds) {
        self.last_incident = now;
        self.learned_at = now;
    }

    /// Starts afresh from what was learned `age` ago.
    pub fn recall(&mut self, learned: LearnedLimits, age: Seconds, now: Seconds) {
        self.learned_at = now - age;
        if !self.is_following() {
            self.recall_spare(learned.spare, age, now);
        }
        match &mut self.following {
            Some(following) => following.learn(learned),
            None => self.controller = Controller::recall(learned, age, &self.known.ceilings),
        }
    }
}
