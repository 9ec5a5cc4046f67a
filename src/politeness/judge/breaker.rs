//! Stops a crawl that the site has blocked, since retrying a block makes it permanent. A run of
//! bare 403s from a host that was serving pages may be only a lock-out, so the host first gets a
//! rest and one more request.

use crate::politeness::Seconds;

/// This many different URLs, forbidden with no page served between them, are a run.
const FORBIDDEN_RUN: usize = 8;
/// On a host that is known to lock out with 403s, this many attempts are a run.
const LOCKOUT_RUN: usize = 2;
/// The rest after a run. It outlasts mod_evasive's usual 10 s, which every request in that time
/// would begin anew.
const FIRST_REST: Seconds = 12.0;
/// A rest grows to what the host has needed, up to this, which is within the default `max_wait`.
const LONGEST_REST: Seconds = 120.0;
/// The cool-down doubles after each probe that fails, up to this.
const LONGEST_COOLDOWN: Seconds = 6.0 * 3600.0;

/// What a response says about a block.
#[derive(Clone, Copy, Debug, PartialEq)]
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
    /// When a block last began or ended.
    pub changed_at: Seconds,
    /// When a rest last began. What was sent before that, or before `changed_at`, says nothing
    /// about the state since.
    pub rested_at: Seconds,
    /// The different URLs of the present run of 403s, and its attempts.
    forbidden: Vec<u64>,
    attempts: usize,
    phase: Phase,
    /// The rest that has ended a lock-out on this host.
    known_rest: Option<Seconds>,
    /// Whether a 403 has been seen to go away on a retry.
    pub expects_lockout: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Phase {
    #[default]
    NothingServed,
    Serving,
    /// The host rests for this long, and then one request at a time is sent.
    Resting(Seconds),
    /// That rest did not help, so a full run is now a block.
    RestFailed(Seconds),
}

impl Breaker {
    pub fn block(&self) -> Option<Block> {
        self.block
    }

    pub fn set(&mut self, block: Option<Block>, now: Seconds) {
        self.block = block;
        self.changed_at = now;
        self.clear_run();
        if let (Phase::Resting(rest), Some(_)) = (self.phase, block) {
            self.phase = Phase::RestFailed(rest);
        }
    }

    pub fn is_untouched(&self) -> bool {
        self.block.is_none() && self.forbidden.is_empty() && self.changed_at == 0.0
    }

    pub fn was_serving(&self) -> bool {
        matches!(self.phase, Phase::Serving | Phase::Resting(_))
    }

    pub fn is_resting(&self) -> bool {
        matches!(self.phase, Phase::Resting(_))
    }

    pub fn is_in_a_run(&self) -> bool {
        !self.forbidden.is_empty()
    }

    /// A page from the cache breaks a run too, but it cannot answer for a host that is resting.
    pub fn end_run(&mut self) {
        if !self.is_resting() {
            self.clear_run();
        }
    }

    fn clear_run(&mut self) {
        self.forbidden = Vec::new();
        self.attempts = 0;
    }

    /// Returns the length of a rest, if one begins now.
    pub fn watch(
        &mut self,
        signal: BlockSignal,
        sent_at: Seconds,
        cooldown: Seconds,
        now: Seconds,
    ) -> Option<Seconds> {
        match (signal, self.block) {
            _ if sent_at < self.changed_at.max(self.rested_at) => {}
            (BlockSignal::Served, _) => self.served(cooldown, now),
            (BlockSignal::Forbidden(url), None) => return self.forbidden(url, cooldown, now),
            (BlockSignal::Unserved, None) => {}
            (BlockSignal::Challenge, _) | (_, Some(_)) => self.trip(cooldown, now),
        }
        None
    }

    fn served(&mut self, cooldown: Seconds, now: Seconds) {
        match (self.phase, self.block) {
            (Phase::Resting(rest), _) => self.known_rest = Some(rest),
            (Phase::RestFailed(rest), Some(Block { trips: 1, .. }))
                if rest + cooldown <= LONGEST_REST =>
            {
                self.known_rest = Some(rest + cooldown);
            }
            _ => {}
        }
        if self.block.is_some() {
            self.set(None, now);
        }
        self.clear_run();
        self.phase = Phase::Serving;
    }

    fn forbidden(&mut self, url: u64, cooldown: Seconds, now: Seconds) -> Option<Seconds> {
        if !self.forbidden.contains(&url) {
            self.forbidden.push(url);
        }
        self.attempts = self.attempts.saturating_add(1);
        let is_run = self.forbidden.len() >= FORBIDDEN_RUN;
        // Where 403s are retried, a few URLs make many attempts.
        let longest = if self.known_rest.is_some() {
            LOCKOUT_RUN
        } else {
            FORBIDDEN_RUN
        };
        let is_lockout = self.expects_lockout && self.attempts >= longest;
        match self.phase {
            Phase::Serving if is_run || is_lockout => {
                let rest = self.known_rest.unwrap_or(FIRST_REST.min(cooldown));
                self.phase = Phase::Resting(rest);
                self.rested_at = now;
                return Some(rest);
            }
            _ if is_run => self.trip(cooldown, now),
            // The short run was no lock-out, or not the one that was known.
            Phase::Resting(rest) => {
                self.phase = Phase::RestFailed(rest);
                self.known_rest = None;
            }
            _ => {}
        }
        None
    }

    fn trip(&mut self, cooldown: Seconds, now: Seconds) {
        let trips = self.block.map_or(0, |block| block.trips);
        let rest = (cooldown * f64::from(trips.min(32)).exp2()).min(LONGEST_COOLDOWN.max(cooldown));
        self.set(
            Some(Block {
                until: now + rest,
                trips: trips.saturating_add(1),
            }),
            now,
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(block_signals: impl IntoIterator<Item = BlockSignal>) -> Option<Block> {
        let mut breaker = Breaker::default();
        for block_signal in block_signals {
            _ = breaker.watch(block_signal, 0.0, 60.0, 0.0);
        }
        breaker.block()
    }

    #[test]
    fn only_an_unbroken_run_of_different_urls_is_a_block() {
        assert!(after((0..8).map(BlockSignal::Forbidden)).is_some());
        assert!(after((0..100).map(|n| BlockSignal::Forbidden(n % 3))).is_none());
        assert!(
            after((0..100).map(|n| if n % 7 == 0 {
                BlockSignal::Served
            } else {
                BlockSignal::Forbidden(n)
            }))
            .is_none()
        );
    }

    #[test]
    fn each_failed_probe_doubles_the_cool_down_and_stragglers_change_nothing() {
        let mut breaker = Breaker::default();
        breaker.watch(BlockSignal::Challenge, 1.0, 60.0, 2.0);
        breaker.watch(BlockSignal::Challenge, 1.5, 60.0, 3.0);
        breaker.watch(BlockSignal::Served, 1.5, 60.0, 3.0);
        assert_eq!(
            breaker.block(),
            Some(Block {
                until: 62.0,
                trips: 1
            })
        );
        breaker.watch(BlockSignal::Unserved, 62.0, 60.0, 63.0);
        assert_eq!(
            breaker.block(),
            Some(Block {
                until: 183.0,
                trips: 2
            })
        );
        breaker.watch(BlockSignal::Served, 183.0, 60.0, 184.0);
        assert_eq!(breaker.block(), None);
    }

    /// Serves a page, and then gives 403s until a rest begins. Returns how many that took, and the
    /// rest.
    fn run_until_rest(breaker: &mut Breaker, now: Seconds) -> (u64, Seconds) {
        breaker.watch(BlockSignal::Served, now, 60.0, now);
        (1..20)
            .find_map(|url| {
                Some((
                    url,
                    breaker.watch(BlockSignal::Forbidden(url), now, 60.0, now)?,
                ))
            })
            .unwrap()
    }

    #[test]
    fn a_run_from_a_serving_host_is_a_block_only_if_it_outlasts_a_rest() {
        let mut breaker = Breaker::default();
        assert_eq!(run_until_rest(&mut breaker, 1.0), (8, 12.0));
        breaker.watch(BlockSignal::Forbidden(9), 0.9, 60.0, 1.1);
        assert!(breaker.is_resting() && breaker.block().is_none());
        breaker.watch(BlockSignal::Forbidden(1), 13.0, 60.0, 13.0);
        assert_eq!(
            breaker.block(),
            Some(Block {
                until: 73.0,
                trips: 1
            })
        );
        assert_eq!(
            run_until_rest(&mut breaker, 73.0),
            (8, 72.0),
            "the next rest is as long as this one had to be"
        );
    }

    #[test]
    fn neither_resume_nor_a_cached_page_ends_a_rest() {
        let mut breaker = Breaker::default();
        run_until_rest(&mut breaker, 1.0);
        breaker.end_run();
        breaker.watch(BlockSignal::Forbidden(1), 13.0, 60.0, 13.0);
        assert!(breaker.block().is_some());
        run_until_rest(&mut breaker, 73.0);
        breaker.set(None, 74.0);
        assert!(breaker.is_resting());
    }

    #[test]
    fn a_known_lock_out_is_stopped_at_once_and_a_short_run_is_never_a_block() {
        let mut breaker = Breaker {
            expects_lockout: true,
            ..Breaker::default()
        };
        assert_eq!(
            [1.0, 20.0].map(|now| run_until_rest(&mut breaker, now)),
            [(8, 12.0), (2, 12.0)]
        );
        breaker.watch(BlockSignal::Forbidden(1), 32.0, 60.0, 32.0);
        assert!(!breaker.is_resting() && breaker.block().is_none());
    }
}
