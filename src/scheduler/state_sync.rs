//! Converts a limiter's state to records and back, and so between the monotonic clock and Unix time.

use crate::politeness::{Block, LearnedLimits, Limiter, Seconds};
use crate::state::record::{Record, SavedLimits, SavedPause, Stop};

/// What the store was last told.
#[derive(Default)]
pub struct StateSync {
    paused_until: Option<Seconds>,
    learned: Option<LearnedLimits>,
    block: Option<Block>,
}

impl StateSync {
    /// Applies a saved record, except where the limiter has learned something newer.
    pub fn restore<W>(&mut self, limiter: &mut Limiter<W>, record: Record, now: Seconds, unix: Seconds) {
        let in_force = |stop: Option<Stop>| stop.filter(|stop| stop.trips > 0);
        let learned = record.learned.filter(|_| limiter.learned().is_none());
        let (block, operator_pause) = (in_force(record.block), in_force(record.operator_pause));
        self.apply(limiter, Record { learned, block, operator_pause, ..record }, now, unix);
    }

    /// Applies a record from the store or the fleet. `changes` will not report it again.
    pub fn apply<W>(&mut self, limiter: &mut Limiter<W>, record: Record, now: Seconds, unix: Seconds) {
        if let Some(learned) = record.learned {
            limiter.recall(learned.limits, unix - learned.at, now);
        }
        if let Some(pause) = record.pause {
            limiter.impose_pause(pause.cause, pause.left(unix), now);
        }
        if let Some(block) = record.block {
            let in_force = (block.trips > 0).then(|| Block { until: now + block.left(unix), trips: block.trips });
            limiter.breaker.set(in_force, now);
        }
        if let Some(pause) = record.operator_pause {
            limiter.set_operator_pause(if pause.trips > 0 { now + pause.left(unix) } else { f64::NEG_INFINITY });
        }
        let paused_until = Some(limiter.owed_pause().1);
        *self = Self { paused_until, learned: limiter.learned(), block: limiter.breaker.block() };
    }

    /// What has changed since the last call. The wall clock is read only if something has.
    pub fn changes<W>(
        &mut self,
        limiter: &Limiter<W>,
        now: Seconds,
        unix_now: impl FnOnce() -> Seconds,
    ) -> Option<Record> {
        let ((cause, until), learned, block) = (limiter.owed_pause(), limiter.learned(), limiter.breaker.block());
        let has_new_pause = until > now && self.paused_until != Some(until);
        if !has_new_pause && self.learned == learned && self.block == block {
            return None;
        }
        let at = unix_now();
        let lifted = Stop { at, until: at, trips: 0 };
        let stop = block.map_or(lifted, |Block { until, trips }| Stop { at, until: at + until - now, trips });
        let record = Record {
            pause: has_new_pause.then_some(SavedPause { cause, at, until: at + until - now }),
            learned: (self.learned != learned).then(|| SavedLimits { at, limits: learned.unwrap_or_default() }),
            block: (self.block != block).then_some(stop),
            ..Record::default()
        };
        *self = Self { paused_until: Some(until), learned, block };
        Some(record)
    }
}
