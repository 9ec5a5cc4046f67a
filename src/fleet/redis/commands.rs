//! The commands that go to Redis, added to a pipeline.

use std::time::Duration;

use redis::{Pipeline, Script};
use tokio::time::Instant;

use super::keys::Names;
use super::wire::{self, FORMAT, Letter, Word};
use crate::fleet::protocol::{Dispatch, Id};
use crate::politeness::Seconds;
use crate::state::record::Record;

const BEAT: &str = include_str!("heartbeat.lua");
const ENTRY: &str = include_str!("entry.lua");
/// A silent instance whose connection stays open keeps its share for this long.
const LONGEST_PARTITION: Duration = Duration::from_secs(300);

pub struct Commands {
    pub me: Id,
    pub names: Names,
    /// A reading of Redis's clock, and a moment of ours that was no later.
    pub clocks: (Seconds, Instant),
    reclaim_after: Duration,
    beat_hash: String,
    entry_hash: String,
}

impl Commands {
    pub fn new(me: Id, names: Names, reclaim_after: Duration) -> Self {
        let [beat_hash, entry_hash] = [BEAT, ENTRY].map(|code| Script::new(code).get_hash().into());
        Self { me, names, clocks: (0.0, Instant::now()), reclaim_after, beat_hash, entry_hash }
    }

    pub fn loading_scripts() -> Pipeline {
        let mut pipeline = Pipeline::new();
        pipeline.cmd("SCRIPT").arg("LOAD").arg(BEAT).cmd("SCRIPT").arg("LOAD").arg(ENTRY);
        pipeline
    }

    /// Gives the budget back if the command's answer is wanted.
    pub fn add_dispatch(
        &self,
        pipeline: &mut Pipeline,
        budget: String,
        dispatch: Dispatch,
        known: Record,
    ) -> Option<String> {
        let word = Word::new(self.me, &budget, known, true);
        match dispatch {
            Dispatch::Claim { replacing, gap } => {
                self.add_word(pipeline, &budget, &word.claiming(replacing, gap));
                return Some(budget);
            }
            Dispatch::Division(division) => self.add_word(pipeline, &budget, &word.dividing(division)),
            Dispatch::Mail(to, mail) => {
                let letter = Letter { format: FORMAT, from: self.me, budget, mail };
                pipeline.cmd("PUBLISH").arg(self.names.letterbox(to)).arg(wire::to_json(&letter));
            }
        }
        None
    }

    pub fn add_word(&self, pipeline: &mut Pipeline, budget: &str, word: &Word<'_>) {
        let command = pipeline.cmd("EVALSHA").arg(&self.entry_hash).arg(1).arg(self.names.entry(budget));
        command
            .arg(self.names.news())
            .arg(wire::to_json(word))
            .arg(self.clocks.0 + self.clocks.1.elapsed().as_secs_f64());
    }

    pub fn add_beat(&self, pipeline: &mut Pipeline, standing: &str) {
        let command = pipeline.cmd("EVALSHA").arg(&self.beat_hash).arg(1).arg(self.names.roll());
        command.arg(self.me).arg(standing).arg(self.names.news()).arg(self.names.letterboxes());
        command.arg(self.reclaim_after.as_secs_f64()).arg(LONGEST_PARTITION.max(self.reclaim_after).as_secs());
    }
}
