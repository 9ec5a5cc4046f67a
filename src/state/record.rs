//! The record of a budget, as saved on disk and in Redis, and how two records are merged.

use std::collections::HashMap;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::politeness::routes::Layout;
use crate::politeness::{FORGOTTEN_AFTER, LearnedLimits, PauseCause, Seconds};

/// Beyond this, the records that would expire first are dropped, and paused ones last.
pub const MAX_RECORDS: usize = 50_000;
/// Beyond this many routes, parts and memberships in all, the oldest layouts are dropped.
const MAX_LAYOUT_SIZE: usize = 50_000;

/// By the budget's name.
pub type Records = HashMap<String, Record>;

/// What is saved of one budget. Its times are Unix times.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<SavedPause>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub learned: Option<SavedLimits>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub block: Option<SavedStop>,
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "brake")]
    pub operator_pause: Option<SavedStop>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<Box<SavedLayout>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent: Option<SavedSend>,
}

/// When the last request was sent, and until when that is worth knowing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedSend {
    pub at: Seconds,
    /// The same for the last page, which is what Crawl-delay counts from.
    #[serde(default)]
    pub page_at: Option<Seconds>,
    pub until: Seconds,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedLayout {
    pub at: Seconds,
    pub budgets: Layout,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedPause {
    pub cause: PauseCause,
    pub at: Seconds,
    pub until: Seconds,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedLimits {
    pub at: Seconds,
    pub limits: LearnedLimits,
}

/// A block or an operator's pause. Either can be lifted, so the newest record wins. Zero `trips`
/// means lifted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedStop {
    pub at: Seconds,
    pub until: Seconds,
    pub trips: u32,
}

/// What is left of a span from `at` to `until`. A clock that was set back does not make it longer
/// than it was.
fn left(at: Seconds, until: Seconds, now: Seconds) -> Seconds {
    until - now.max(at)
}

impl SavedStop {
    pub fn left(&self, now: Seconds) -> Seconds {
        left(self.at, self.until, now)
    }
}

impl SavedPause {
    pub fn left(&self, now: Seconds) -> Seconds {
        left(self.at, self.until, now)
    }
}

impl Record {
    pub fn is_sound(&self) -> bool {
        self.learned.is_none_or(|SavedLimits { limits, .. }| {
            limits.rate.is_none_or(|rate| rate > 0.0)
                && limits.concurrency != Some(0)
                && limits.loss >= 0.0
                && limits.spare.is_none_or(|spare| spare.is_sound())
        }) && self
            .layout
            .as_ref()
            .is_none_or(|layout| layout.budgets.is_sound())
    }

    /// Keeps the pause that ends later, and the newer of each other part.
    pub fn merge(&mut self, other: Self) {
        self.pause = self
            .pause
            .into_iter()
            .chain(other.pause)
            .max_by(|a, b| a.until.total_cmp(&b.until));
        self.learned = self
            .learned
            .into_iter()
            .chain(other.learned)
            .max_by(|a, b| a.at.total_cmp(&b.at));
        self.layout = self
            .layout
            .take()
            .into_iter()
            .chain(other.layout)
            .max_by(|a, b| a.at.total_cmp(&b.at));
        self.sent = self
            .sent
            .into_iter()
            .chain(other.sent)
            .max_by(|a, b| a.at.total_cmp(&b.at));
        for (own, other) in [
            (&mut self.block, other.block),
            (&mut self.operator_pause, other.operator_pause),
        ] {
            *own = own
                .take()
                .into_iter()
                .chain(other)
                .max_by(|a, b| a.at.total_cmp(&b.at));
        }
    }

    /// The parts of this that `other` has too.
    pub fn shared_with(self, other: &Self) -> Self {
        Self {
            pause: self.pause.filter(|_| self.pause == other.pause),
            learned: self.learned.filter(|_| self.learned == other.learned),
            sent: self.sent.filter(|_| self.sent == other.sent),
            block: self.block.filter(|_| self.block == other.block),
            operator_pause: self
                .operator_pause
                .filter(|_| self.operator_pause == other.operator_pause),
            layout: self
                .layout
                .filter(|layout| Some(layout) == other.layout.as_ref()),
        }
    }

    /// The parts of this that `known` lacks, or has in an older form.
    pub fn news_for(mut self, known: &Self) -> Self {
        self.merge(known.clone());
        Self {
            pause: self.pause.filter(|_| self.pause != known.pause),
            learned: self.learned.filter(|_| self.learned != known.learned),
            sent: self.sent.filter(|_| self.sent != known.sent),
            block: self.block.filter(|_| self.block != known.block),
            operator_pause: self
                .operator_pause
                .filter(|_| self.operator_pause != known.operator_pause),
            layout: self
                .layout
                .filter(|layout| Some(layout) != known.layout.as_ref()),
        }
    }

    pub fn has_more_than_a_send(&self) -> bool {
        let only_the_send = Self {
            sent: self.sent,
            ..Self::default()
        };
        *self != only_the_send
    }

    pub fn without_send(self) -> Self {
        Self { sent: None, ..self }
    }

    /// Converts the times from a clock that reads `now` to one that reads `other`.
    pub fn on_clock(mut self, now: Seconds, other: Seconds) -> Self {
        let moved =
            |at: Seconds, until| (other + (at - now).min(0.0), other + left(at, until, now));
        for pause in self.pause.iter_mut() {
            (pause.at, pause.until) = moved(pause.at, pause.until);
        }
        for learned in self.learned.iter_mut() {
            learned.at = moved(learned.at, learned.at).0;
        }
        for layout in self.layout.iter_mut() {
            layout.at = moved(layout.at, layout.at).0;
        }
        for stop in self.block.iter_mut().chain(&mut self.operator_pause) {
            (stop.at, stop.until) = moved(stop.at, stop.until);
        }
        self
    }

    /// When the last pause or block ends, which may be in the past.
    pub fn held_until(&self) -> Option<Seconds> {
        let in_force = [self.block, self.operator_pause]
            .into_iter()
            .flatten()
            .filter(|stop| stop.trips > 0);
        in_force
            .map(|stop| stop.until)
            .chain(self.pause.map(|pause| pause.until))
            .reduce(f64::max)
    }
}

pub fn merge(into: &mut Records, from: Records) {
    for (name, record) in from {
        into.entry(name).or_default().merge(record);
    }
}

pub fn prune(records: &mut Records, now: Seconds) {
    prune_layouts(records, now);
    records.retain(|_, record| {
        record.pause.take_if(|pause| pause.until <= now);
        // One from the future, after the clock was set back, would hide every later one.
        record
            .sent
            .take_if(|sent| !(sent.at - 1.0..sent.until).contains(&now));
        record
            .learned
            .take_if(|learned| (now - learned.at).abs() >= FORGOTTEN_AFTER);
        for stop in [&mut record.block, &mut record.operator_pause] {
            stop.take_if(|stop| now - stop.until >= FORGOTTEN_AFTER);
        }
        *record != Record::default()
    });
    let Some(excess) = records.len().checked_sub(MAX_RECORDS) else {
        return;
    };
    let worth = |record: &Record| {
        let layout_at = record.layout.as_ref().map(|layout| layout.at);
        record
            .held_until()
            .or(record.learned.map(|learned| learned.at))
            .or(layout_at)
            .or(record.sent.map(|sent| sent.at))
    };
    let mut names: Vec<(u64, String)> = records
        .iter()
        .map(|(name, record)| (worth(record).unwrap_or(0.0).ceil() as u64, name.clone()))
        .collect();
    names.sort_unstable();
    for (_, name) in names[..excess].iter() {
        _ = records.remove(name);
    }
}

fn prune_layouts(records: &mut Records, now: Seconds) {
    let mut layouts: Vec<_> = records
        .values_mut()
        .map(|record| &mut record.layout)
        .filter(|layout| layout.is_some())
        .collect();
    layouts.sort_unstable_by_key(|layout| {
        layout
            .as_ref()
            .map(|layout| std::cmp::Reverse(layout.at as u64))
    });
    let mut size = 0;
    for layout in layouts {
        layout.take_if(|layout| {
            size += layout.budgets.size();
            size > MAX_LAYOUT_SIZE || (now - layout.at).abs() >= FORGOTTEN_AFTER
        });
    }
}

pub fn unix_now() -> Seconds {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs_f64()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(until: Option<Seconds>, learned_at: Seconds) -> Record {
        let pause = until.map(|until| SavedPause {
            cause: PauseCause::RetryAfter,
            at: learned_at,
            until,
        });
        Record {
            pause,
            learned: Some(SavedLimits {
                at: learned_at,
                limits: LearnedLimits::default(),
            }),
            ..Record::default()
        }
    }

    #[test]
    fn a_newer_record_never_shortens_a_pause() {
        let mut kept = record(Some(900.0), 100.0);
        kept.merge(record(Some(205.0), 200.0));
        assert_eq!(
            (kept.pause.unwrap().until, kept.learned.unwrap().at),
            (900.0, 200.0)
        );
    }

    #[test]
    fn a_clock_that_was_set_back_does_not_lengthen_a_pause() {
        let pause = record(Some(1060.0), 1000.0).pause.unwrap();
        assert_eq!((pause.left(1010.0), pause.left(0.0)), (50.0, 60.0));
    }

    #[test]
    fn pruning_drops_what_has_expired_and_then_the_oldest_learned_limits() {
        let now = 1e6;
        let mut records: Records = (0..MAX_RECORDS)
            .map(|n| (n.to_string(), record(None, now - n as f64)))
            .collect();
        records.insert("paused".into(), record(Some(now + 5.0), 0.0));
        records.insert("expired".into(), record(Some(now), 0.0));
        prune(&mut records, now);
        assert_eq!(records.len(), MAX_RECORDS);
        assert!(
            records.contains_key("paused") && !records.contains_key(&(MAX_RECORDS - 1).to_string())
        );
    }
}
