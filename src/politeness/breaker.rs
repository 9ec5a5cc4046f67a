//! Stops a crawl that the site has blocked, since retrying a block makes it permanent.

use serde::{Deserialize, Serialize};

use super::Seconds;

/// This many different URLs, forbidden with no page served between them, are a block.
const FORBIDDEN_RUN: usize = 8;
/// The cool-down doubles after each probe that fails, up to this.
const LONGEST_COOLDOWN: Seconds = 6.0 * 3600.0;

/// What a response says about a block.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum BlockSignal {
    Served,
    /// A bare 403, with a hash of its URL.
    Forbidden(u64),
    Challenge,
    /// Anything else. It matters only as the answer to a probe.
    Unserved,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    /// When a probe may go.
    pub until: Seconds,
    pub trips: u32,
}

#[derive(Debug, Default)]
pub struct Breaker {
    block: Option<Block>,
    /// What was sent before the last change says nothing about the state since.
    pub changed_at: Seconds,
    forbidden: Vec<u64>,
}

impl Breaker {
    pub fn block(&self) -> Option<Block> {
        self.block
    }

    pub fn set(&mut self, block: Option<Block>, now: Seconds) {
        *self = Self { block, changed_at: now, forbidden: Vec::new() };
    }

    pub fn is_untouched(&self) -> bool {
        self.block.is_none() && self.forbidden.is_empty() && self.changed_at == 0.0
    }

    pub fn end_run(&mut self) {
        self.forbidden.clear();
    }

    pub fn watch(&mut self, block_signal: BlockSignal, sent_at: Seconds, cooldown: Seconds, now: Seconds) {
        match block_signal {
            _ if sent_at < self.changed_at => return,
            BlockSignal::Served if self.block.is_some() => return self.set(None, now),
            BlockSignal::Served => return self.forbidden.clear(),
            BlockSignal::Forbidden(url) if self.block.is_none() => {
                self.forbidden.retain(|&seen| seen != url);
                self.forbidden.push(url);
                if self.forbidden.len() < FORBIDDEN_RUN {
                    return;
                }
            }
            BlockSignal::Unserved if self.block.is_none() => return,
            BlockSignal::Forbidden(_) | BlockSignal::Challenge | BlockSignal::Unserved => {}
        }
        let trips = self.block.map_or(0, |block| block.trips);
        let rest = (cooldown * f64::from(trips.min(32)).exp2()).min(LONGEST_COOLDOWN.max(cooldown));
        self.set(Some(Block { until: now + rest, trips: trips.saturating_add(1) }), now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(block_signals: impl IntoIterator<Item = BlockSignal>) -> Option<Block> {
        let mut breaker = Breaker::default();
        block_signals.into_iter().for_each(|block_signal| breaker.watch(block_signal, 0.0, 60.0, 0.0));
        breaker.block()
    }

    #[test]
    fn only_an_unbroken_run_of_different_urls_is_a_block() {
        assert!(after((0..8).map(BlockSignal::Forbidden)).is_some());
        assert!(after((0..100).map(|n| BlockSignal::Forbidden(n % 3))).is_none());
        assert!(
            after((0..100).map(|n| if n % 7 == 0 { BlockSignal::Served } else { BlockSignal::Forbidden(n) })).is_none()
        );
    }

    #[test]
    fn each_failed_probe_doubles_the_cool_down_and_stragglers_change_nothing() {
        let mut breaker = Breaker::default();
        breaker.watch(BlockSignal::Challenge, 1.0, 60.0, 2.0);
        breaker.watch(BlockSignal::Challenge, 1.5, 60.0, 3.0);
        breaker.watch(BlockSignal::Served, 1.5, 60.0, 3.0);
        assert_eq!(breaker.block(), Some(Block { until: 62.0, trips: 1 }));
        breaker.watch(BlockSignal::Unserved, 62.0, 60.0, 63.0);
        assert_eq!(breaker.block(), Some(Block { until: 183.0, trips: 2 }));
        breaker.watch(BlockSignal::Served, 183.0, 60.0, 184.0);
        assert_eq!(breaker.block(), None);
    }
}
