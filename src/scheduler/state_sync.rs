//! Carries a gate's state to the store and back, between the monotonic clock and Unix time.

use crate::politeness::{Block, Gate, Lesson, Seconds};
use crate::state::record::{Learned, Record, SavedPause, Stop, unix_now};

/// What the store was last told.
#[derive(Default)]
pub struct Scribe {
    paused_until: Option<Seconds>,
    lesson: Option<Lesson>,
    block: Option<Block>,
}

impl Scribe {
    /// For what was saved, which never outranks what the gate has learned or met since.
    pub fn restore<W>(&mut self, gate: &mut Gate<W>, record: Record, now: Seconds) {
        let in_force = |stop: Option<Stop>| stop.filter(|stop| stop.trips > 0);
        let learned = record.learned.filter(|_| gate.lesson().is_none());
        self.apply(
            gate,
            Record { learned, block: in_force(record.block), brake: in_force(record.brake), ..record },
            now,
        );
    }

    /// For news from elsewhere, which is then no news of ours.
    pub fn apply<W>(&mut self, gate: &mut Gate<W>, record: Record, now: Seconds) {
        let unix = unix_now();
        if let Some(learned) = record.learned {
            gate.recall(learned.limits, unix - learned.at, now);
        }
        if let Some(pause) = record.pause {
            gate.impose_pause(pause.cause, pause.left(unix), now);
        }
        if let Some(block) = record.block {
            gate.breaker
                .set((block.trips > 0).then(|| Block { until: now + block.left(unix), trips: block.trips }), now);
        }
        if let Some(brake) = record.brake {
            gate.brake(if brake.trips > 0 { now + brake.left(unix) } else { f64::NEG_INFINITY });
        }
        *self = Self { paused_until: Some(gate.owed_pause().1), lesson: gate.lesson(), block: gate.breaker.block() };
    }

    /// What has changed since the last call.
    pub fn news<W>(&mut self, gate: &Gate<W>, now: Seconds) -> Option<Record> {
        let ((cause, until), lesson, block) = (gate.owed_pause(), gate.lesson(), gate.breaker.block());
        let has_new_pause = until > now && self.paused_until != Some(until);
        if !has_new_pause && self.lesson == lesson && self.block == block {
            return None;
        }
        let at = unix_now();
        let stop = block.map_or(Stop { at, until: at, trips: 0 }, |Block { until, trips }| Stop {
            at,
            until: at + until - now,
            trips,
        });
        let record = Record {
            pause: has_new_pause.then_some(SavedPause { cause, at, until: at + until - now }),
            learned: (self.lesson != lesson).then(|| Learned { at, limits: lesson.unwrap_or_default() }),
            block: (self.block != block).then_some(stop),
            brake: None,
        };
        *self = Self { paused_until: Some(until), lesson, block };
        Some(record)
    }
}
