//! Counts recent requests by a name, such as their section, in bounded memory.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use crate::politeness::Seconds;

/// Beyond this many names, a new one replaces the rarest.
pub const MAX_NAMES: usize = 64;
/// The counts are halved once they hold this many requests and this much time.
const ENOUGH_REQUESTS: f32 = 64.0;
const ENOUGH_TIME: Seconds = 10.0;

#[derive(Debug, Default)]
pub struct RecentCounts {
    counts: Vec<(u32, f32)>,
    total: f32,
    halved_at: Seconds,
}

impl RecentCounts {
    /// Counts one request under each of `names`.
    pub fn add<'a>(&mut self, names: impl IntoIterator<Item = &'a str>, now: Seconds) {
        if self.total >= ENOUGH_REQUESTS && now - self.halved_at >= ENOUGH_TIME {
            for (_, count) in self.counts.iter_mut() {
                *count /= 2.0;
            }
            self.total /= 2.0;
            self.halved_at = now;
        }
        self.total += 1.0;
        for key in names.into_iter().map(key) {
            if let Some((_, count)) = self.counts.iter_mut().find(|(known, _)| *known == key) {
                *count += 1.0;
                continue;
            }
            if self.counts.len() >= MAX_NAMES {
                // The oldest of the rarest goes, so that a new name gets time to be seen again.
                let rarest =
                    (0..MAX_NAMES).min_by(|&a, &b| self.counts[a].1.total_cmp(&self.counts[b].1));
                self.counts.remove(rarest.unwrap_or(0));
            }
            self.counts.push((key, 1.0));
        }
    }

    pub fn count(&self, name: &str) -> f64 {
        let key = key(name);
        self.counts
            .iter()
            .find(|(known, _)| *known == key)
            .map_or(0.0, |&(_, count)| count.into())
    }

    pub fn total(&self) -> f64 {
        self.total.into()
    }
}

fn key(name: &str) -> u32 {
    FixedState::default().hash_one(name) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_common_name_outlasts_endless_rare_ones_and_fades_when_it_stops() {
        let mut tally = RecentCounts::default();
        for number in 0..4000 {
            let rare = number.to_string();
            tally.add(
                [if number % 4 == 0 { "common" } else { &rare }],
                f64::from(number) / 10.0,
            );
        }
        assert!(
            tally.counts.len() == MAX_NAMES
                && (tally.count("common") / tally.total() - 0.25).abs() < 0.02
        );
        for number in 4000..5000 {
            tally.add(["other"], f64::from(number) / 10.0);
        }
        assert!(tally.count("common") / tally.total() < 0.01);
    }
}
