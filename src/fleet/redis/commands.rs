//! The commands that go to Redis, added to a pipeline.

use std::time::Duration;

use redis::{Pipeline, Script};
use tokio::time::Instant;

use super::keys::RedisKeys;
use super::wire::{self, EntryUpdate, Envelope};
use crate::fleet::QuotaQuery;
use crate::fleet::protocol::{FleetCommand, InstanceId, PROTOCOL};
use crate::politeness::{FORGOTTEN_AFTER, Seconds};
use crate::state::record::Record;

const BEAT: &str = include_str!("heartbeat.lua");
const ENTRY: &str = include_str!("entry.lua");
const QUOTA: &str = include_str!("quota.lua");
/// A silent instance whose connection stays open keeps its share for this long.
const LONGEST_PARTITION: Duration = Duration::from_secs(300);

pub struct Commands {
    pub me: InstanceId,
    pub keys: RedisKeys,
    /// A reading of Redis's clock, and a local instant that was no later.
    pub clocks: (Seconds, Instant),
    reclaim_after: Duration,
    beat_hash: String,
    entry_hash: String,
    quota_hash: String,
}

impl Commands {
    pub fn new(me: InstanceId, keys: RedisKeys, reclaim_after: Duration) -> Self {
        let [beat_hash, entry_hash, quota_hash] =
            [BEAT, ENTRY, QUOTA].map(|code| Script::new(code).get_hash().into());
        Self {
            me,
            keys,
            clocks: (0.0, Instant::now()),
            reclaim_after,
            beat_hash,
            entry_hash,
            quota_hash,
        }
    }

    pub fn load_scripts() -> Pipeline {
        let mut pipeline = Pipeline::new();
        for code in [BEAT, ENTRY, QUOTA] {
            pipeline.cmd("SCRIPT").arg("LOAD").arg(code);
        }
        pipeline
    }

    /// Offers `secret` as the fleet's, and reads the one that the fleet has.
    pub fn agree_on_secret(&self, secret: &str) -> Pipeline {
        let mut pipeline = Pipeline::new();
        let key = self.keys.secret();
        let life = FORGOTTEN_AFTER as u64;
        pipeline
            .cmd("SET")
            .arg(&key)
            .arg(secret)
            .arg("NX")
            .arg("EX")
            .arg(life)
            .ignore();
        pipeline
            .cmd("EXPIRE")
            .arg(&key)
            .arg(life)
            .ignore()
            .cmd("GET")
            .arg(&key);
        pipeline
    }

    /// Returns the budget's name if the command's reply must be read.
    pub fn add_command(
        &self,
        pipeline: &mut Pipeline,
        budget: String,
        command: FleetCommand,
        known: Record,
    ) -> Option<String> {
        let update = EntryUpdate::new(self.me, &budget, known, true);
        match command {
            FleetCommand::Claim { replacing, gap } => {
                self.add_update(pipeline, &budget, &update.with_claim(replacing, gap));
                return Some(budget);
            }
            FleetCommand::Read(_) => {
                self.add_update(pipeline, &budget, &update);
                return Some(budget);
            }
            FleetCommand::Shares(shares) => {
                self.add_update(pipeline, &budget, &update.with_shares(shares))
            }
            FleetCommand::Message(to, message) => {
                let envelope = Envelope {
                    protocol: PROTOCOL,
                    from: self.me,
                    budget,
                    message,
                };
                pipeline
                    .cmd("PUBLISH")
                    .arg(self.keys.inbox_channel(to))
                    .arg(wire::to_json(&envelope));
            }
        }
        None
    }

    pub fn add_update(&self, pipeline: &mut Pipeline, budget: &str, update: &EntryUpdate<'_>) {
        let command = pipeline
            .cmd("EVALSHA")
            .arg(&self.entry_hash)
            .arg(1)
            .arg(self.keys.entry(budget));
        let redis_now = self.clocks.0 + self.clocks.1.elapsed().as_secs_f64();
        command
            .arg(self.keys.news_channel())
            .arg(wire::to_json(update))
            .arg(redis_now);
    }

    pub fn add_quota_query(&self, pipeline: &mut Pipeline, query: &QuotaQuery) {
        let command = pipeline
            .cmd("EVALSHA")
            .arg(&self.quota_hash)
            .arg(1 + query.accounts.len())
            .arg(self.keys.members());
        for (account, _) in &query.accounts {
            command.arg(self.keys.quota(account));
        }
        command.arg(self.me).arg(wire::quota_query(query));
    }

    pub fn add_beat(&self, pipeline: &mut Pipeline, status: &str) {
        let command = pipeline
            .cmd("EVALSHA")
            .arg(&self.beat_hash)
            .arg(1)
            .arg(self.keys.members());
        command
            .arg(self.me)
            .arg(status)
            .arg(self.keys.news_channel())
            .arg(self.keys.inbox_prefix());
        command
            .arg(self.reclaim_after.as_secs_f64())
            .arg(LONGEST_PARTITION.max(self.reclaim_after).as_secs());
    }
}
