//! Notices that several credentials draw on one count, as they do when a site counts by address or by account.
//! Treating them apart would let more keys send more requests into a spent quota.

use crate::politeness::Seconds;

const MAX_NAMES: usize = 16;
/// Resets are rounded, so those of one count differ by up to this.
const SAME_RESET: Seconds = 2.0;
/// One count falls by up to this from one response to the next, since some responses overtake others.
const MOST_FALL: u64 = 3;
/// Credentials are taken to share a count at this score, and no longer once it has fallen from the second to zero.
const SHARED_AT: u32 = 5;
const TOP_SCORE: u32 = 8;
const CONTRADICTION: u32 = 2;

/// What one response said of its quota.
#[derive(Clone, Debug)]
pub struct Reading {
    pub name: String,
    pub credential: String,
    /// Whether the credential is already taken to share its count.
    pub is_shared: bool,
    pub remaining: u64,
    pub resets_at: Option<Seconds>,
    /// Whether this was a refusal of a credential that had not been seen to spend anything.
    pub is_refused_unspent: bool,
}

#[derive(Debug, PartialEq)]
pub enum Sharing {
    Begins(Vec<String>),
    Ends,
}

#[derive(Debug, Default)]
pub struct SharingDetector(Vec<Series>);

/// The readings of the quotas that have one name.
#[derive(Debug)]
struct Series {
    last: Reading,
    /// The credentials whose counts have just run on from each other, and how often.
    run: Vec<String>,
    score: u32,
    /// Contradictions, less confirmations, among credentials that are taken to share.
    doubt: u32,
}

impl SharingDetector {
    pub fn observe(&mut self, reading: Reading, now: Seconds) -> Option<Sharing> {
        if let Some(series) = self.0.iter_mut().find(|series| series.last.name == reading.name) {
            return series.observe(reading, now);
        }
        self.0.truncate(MAX_NAMES - 1);
        self.0.insert(0, Series { last: reading, run: Vec::new(), score: 0, doubt: 0 });
        None
    }
}

impl Series {
    fn observe(&mut self, new: Reading, now: Seconds) -> Option<Sharing> {
        let old = std::mem::replace(&mut self.last, new.clone());
        if old.credential == new.credential || old.resets_at.is_some_and(|reset| now > reset - SAME_RESET / 2.0) {
            return None;
        }
        let has_same_reset = old.resets_at.zip(new.resets_at).is_none_or(|(a, b)| (a - b).abs() <= SAME_RESET);
        let fall = old.remaining.checked_sub(new.remaining).filter(|_| has_same_reset);
        let is_spent_for_both = fall == Some(0) && new.remaining == 0;
        let runs_on = fall.is_some_and(|fall| (1..=MOST_FALL).contains(&fall));
        if old.is_shared && new.is_shared {
            // Other instances' requests make a count fall further, so only one that does not fall tells against it.
            self.doubt = match fall {
                Some(1..) => self.doubt.saturating_sub(1),
                _ if is_spent_for_both => self.doubt,
                _ => self.doubt + CONTRADICTION,
            };
            return (self.doubt >= TOP_SCORE).then(|| {
                self.doubt = 0;
                Sharing::Ends
            });
        }
        if !(runs_on || is_spent_for_both && new.is_refused_unspent) {
            (self.run, self.score) = (Vec::new(), 0);
            return None;
        }
        self.run.extend([old.credential, new.credential]);
        self.score += if runs_on { 1 } else { SHARED_AT };
        (self.score >= SHARED_AT).then(|| {
            (self.score, self.doubt) = (0, 0);
            Sharing::Begins(std::mem::take(&mut self.run))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first verdict on readings such as `a99`. A `!` marks the refusal of a new credential.
    fn verdict(readings: &str, is_shared: bool) -> Option<Sharing> {
        let mut detector = SharingDetector::default();
        readings.split(' ').find_map(|text| {
            let (credential, remaining) = (text[..1].into(), text[1..].trim_end_matches('!').parse().unwrap());
            let (name, resets_at, is_refused_unspent) = ("core".into(), Some(60.0), text.ends_with('!'));
            detector.observe(Reading { name, credential, is_shared, remaining, resets_at, is_refused_unspent }, 0.0)
        })
    }

    #[test]
    fn counts_that_run_on_from_each_other_are_one() {
        for readings in ["a99 b98 a97 b96 a95 b94", "a19 a18 b17 b16 c15 d13 a12 b11", "a1 a0 b0!"] {
            assert!(matches!(verdict(readings, false), Some(Sharing::Begins(_))), "{readings}");
        }
    }

    #[test]
    fn counts_that_are_only_alike_are_not() {
        for readings in ["a99 b99 a98 b98 a97 b97 a96 b96", "a50 b49 a49 a48 b48 a47 a46 b47", "a0 b0 a0 b0", "a5 b0!"]
        {
            assert_eq!(verdict(readings, false), None, "{readings}");
        }
    }

    #[test]
    fn sharing_ends_when_the_counts_part_but_not_for_responses_out_of_order() {
        assert_eq!(verdict("a99 b19 a98 b18 a97 b17 a96 b16 a95 b15 a94 b14 a93 b13 a92", true), Some(Sharing::Ends));
        assert_eq!(verdict("a99 b97 a98 b96 a95 b90 a89", true), None);
    }
}
