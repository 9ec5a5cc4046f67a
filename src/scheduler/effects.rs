//! Ties each pause, cut and block of a budget to the response that caused it.

use std::sync::Arc;

use crate::history::{Change, Effect, RequestId, Trace};
use crate::politeness::{HostState, LaneId, PauseCause, Seconds};

/// In a fleet the leader decides, and its answer comes within this time of the response.
const LEADERS_ANSWER_TIME: Seconds = 2.0;
/// Requests that were in flight repeat the same wait a moment later, which is no new pause.
pub const SAME_PAUSE: Seconds = 1.0;
/// A rate that falls to this share, or below, has been cut.
const CUT: f64 = 0.98;

/// The part of a lane's state that a response can make stricter.
#[derive(Clone, Copy)]
pub struct Allowance {
    pause: (PauseCause, Seconds),
    blocked_until: Seconds,
    rate: f64,
    window: u32,
}

impl Allowance {
    pub fn of<W>(host: &HostState<W>, lane: &LaneId) -> Self {
        let (rate, window) = host.allowed(lane);
        let blocked_until = host
            .block_of(lane)
            .map_or(f64::NEG_INFINITY, |block| block.until);
        Self {
            pause: host.lanes[lane].owed_pause(),
            blocked_until,
            rate,
            window,
        }
    }

    /// What a lane allowed before the response that opened it.
    pub fn unstopped(self) -> Self {
        Self {
            pause: (self.pause.0, f64::NEG_INFINITY),
            ..self
        }
    }

    fn changes_since(self, old: Self, now: Seconds) -> impl Iterator<Item = Change> {
        let Self {
            pause: (cause, until),
            blocked_until,
            rate,
            window,
        } = self;
        let is_new_pause = until > now && (old.pause.1 <= now || until > old.pause.1 + SAME_PAUSE);
        [
            (blocked_until > old.blocked_until.max(now)).then_some(Change::Block {
                seconds: blocked_until - now,
            }),
            is_new_pause.then_some(Change::Pause {
                cause,
                seconds: until - now,
            }),
            (rate <= old.rate * CUT).then_some(Change::RateCut {
                from: old.rate,
                to: rate,
            }),
            (window < old.window).then_some(Change::ConcurrencyCut {
                from: old.window,
                to: window,
            }),
        ]
        .into_iter()
        .flatten()
    }
}

/// A budget has this from its first pause or cut on.
#[derive(Default)]
pub struct Causes {
    /// With the end of the pause or block.
    stop: Option<(RequestId, Seconds)>,
    pub cut: Option<RequestId>,
    /// A response that a fleet's leader has yet to act on, when it came, and the state before that.
    pending: Option<(Arc<Trace>, Seconds, Allowance)>,
}

impl Causes {
    /// `None` if the pause that ends at `until` came from elsewhere: an operator, another instance
    /// or a saved state.
    pub fn of_stop(&self, until: Seconds) -> Option<RequestId> {
        self.stop
            .filter(|&(_, end)| until <= end + SAME_PAUSE)
            .map(|(id, _)| id)
    }

    /// Puts down to `trace` whatever has changed from `before` to `after`.
    pub fn note(
        slot: &mut Option<Box<Self>>,
        budget: &str,
        trace: &Trace,
        before: Allowance,
        after: Allowance,
        now: Seconds,
    ) {
        for change in after.changes_since(before, now) {
            let causes = slot.get_or_insert_default();
            match change {
                Change::Pause { .. } | Change::Block { .. } => {
                    causes.stop = Some((trace.id, after.pause.1.max(after.blocked_until)))
                }
                Change::RateCut { .. } | Change::ConcurrencyCut { .. } => {
                    causes.cut = Some(trace.id)
                }
            }
            if let Some((_, _, before)) = &mut causes.pending {
                *before = after;
            }
            trace.note_effect(Effect {
                budget: budget.into(),
                change,
            });
        }
    }

    /// The first of several refusals is the one that the leader acts on.
    pub fn await_leader(&mut self, trace: &Arc<Trace>, allowance: Allowance, now: Seconds) {
        if self
            .pending
            .as_ref()
            .is_none_or(|(_, at, _)| now - at > LEADERS_ANSWER_TIME)
        {
            self.pending = Some((trace.clone(), now, allowance));
        }
    }

    pub fn note_leaders_answer(
        slot: &mut Option<Box<Self>>,
        budget: &str,
        after: impl FnOnce() -> Allowance,
        now: Seconds,
    ) {
        let Some(causes) = slot else { return };
        causes
            .pending
            .take_if(|(_, at, _)| now - *at > LEADERS_ANSWER_TIME);
        if let Some((trace, _, before)) = causes.pending.clone() {
            Self::note(slot, budget, &trace, before, after(), now);
        }
    }
}
