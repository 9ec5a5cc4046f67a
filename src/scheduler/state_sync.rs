//! Converts a lane's state to records and back, and so between the monotonic clock and Unix time.

use crate::politeness::{Block, HostState, LaneId, LearnedLimits, Seconds};
use crate::state::record::{Record, SavedLimits, SavedPause, SavedStop};

/// What the store was last told of one lane. A block is the main lane's.
#[derive(Default)]
pub struct StateSync {
    paused_until: Seconds,
    learned: Option<LearnedLimits>,
    block: Option<Block>,
}

impl StateSync {
    /// Applies a record from the store or the fleet. `changes` will not report it again.
    pub fn apply<W>(
        &mut self,
        host: &mut HostState<W>,
        id: &LaneId,
        record: Record,
        now: Seconds,
        unix: Seconds,
    ) {
        if let Some(sent) = record.sent {
            let moment = |at: Seconds| now - (unix - at).max(0.0);
            host.recall_send(id, moment(sent.at), sent.page_at.map(moment));
        }
        let lane = &mut host.lanes[id];
        if let Some(learned) = record.learned {
            lane.recall(learned.limits, unix - learned.at, now);
            self.learned = lane.learned();
        }
        if let Some(pause) = record.pause {
            let until = now + pause.left(unix).min(lane.limits().max_pause);
            lane.pause_until(pause.cause, until);
            self.paused_until = self.paused_until.max(until);
        }
        if let Some(pause) = record.operator_pause {
            lane.set_operator_pause(if pause.trips > 0 {
                now + pause.left(unix)
            } else {
                f64::NEG_INFINITY
            });
        }
        if let Some(block) = record.block.filter(|_| *id == LaneId::Main) {
            self.block = (block.trips > 0).then(|| Block {
                until: now + block.left(unix),
                trips: block.trips,
            });
            host.set_block(self.block, now);
        }
    }

    /// What has changed since the last call. The wall clock is read only if something has.
    pub fn changes<W>(
        &mut self,
        host: &HostState<W>,
        id: &LaneId,
        now: Seconds,
        unix_now: impl FnOnce() -> Seconds,
    ) -> Option<Record> {
        let (cause, until) = host.lanes[id].owed_pause();
        let learned = host.lanes[id].learned();
        let block = host.saved_block().filter(|_| *id == LaneId::Main);
        let has_new_pause = until > now.max(self.paused_until);
        if !has_new_pause && self.learned == learned && self.block == block {
            return None;
        }
        let at = unix_now();
        let lifted = SavedStop {
            at,
            until: at,
            trips: 0,
        };
        let stop = block.map_or(lifted, |Block { until, trips }| SavedStop {
            at,
            until: at + until - now,
            trips,
        });
        let record = Record {
            pause: has_new_pause.then_some(SavedPause {
                cause,
                at,
                until: at + until - now,
            }),
            learned: (self.learned != learned).then(|| SavedLimits {
                at,
                limits: learned.unwrap_or_default(),
            }),
            block: (self.block != block).then_some(stop),
            ..Record::default()
        };
        *self = Self {
            paused_until: until,
            learned,
            block,
        };
        Some(record)
    }
}
