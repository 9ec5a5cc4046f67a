//! Places a session at an exit by rendezvous hashing, which gives it the same exit after a restart.

use crate::util::hash::hash;

/// A longer list is split into buckets. A bucket is drawn first, so that a new session does not
/// hash every exit.
const MAX_UNSPLIT: usize = 2048;
const BUCKETS: usize = 256;

#[derive(Default)]
pub struct Rendezvous(Vec<Bucket>);

#[derive(Clone, Default)]
struct Bucket {
    /// Each exit's position, id and weight.
    exits: Vec<(usize, u64, u32)>,
    weight: f64,
}

impl Rendezvous {
    /// Takes each exit's id and weight.
    pub fn new(exits: impl ExactSizeIterator<Item = (u64, u32)>) -> Self {
        let count = if exits.len() > MAX_UNSPLIT {
            BUCKETS
        } else {
            1
        };
        let mut buckets = vec![Bucket::default(); count];
        for (position, (id, weight)) in exits.enumerate() {
            let bucket = &mut buckets[id as usize % count];
            bucket.exits.push((position, id, weight));
            bucket.weight += f64::from(weight);
        }
        Self(buckets)
    }

    /// The position of the session's first choice among the exits that `is_fit` accepts.
    pub fn place(&self, session: &str, is_fit: impl Fn(usize) -> bool) -> Option<usize> {
        let is_usable =
            |bucket: &Bucket| bucket.exits.iter().any(|&(position, ..)| is_fit(position));
        let buckets = self
            .0
            .iter()
            .zip(0u64..)
            .filter(|(bucket, _)| is_usable(bucket));
        let bucket = lowest(
            buckets.map(|(bucket, number)| (draw(hash((session, number)), bucket.weight), bucket)),
        )?;
        let exits = bucket
            .exits
            .iter()
            .filter(|&&(position, ..)| is_fit(position));
        lowest(
            exits.map(|&(position, id, weight)| {
                (draw(hash((session, id)), weight.into()), position)
            }),
        )
    }
}

/// Turns random bits into a draw. The chance of drawing the lowest is proportional to the weight.
pub fn draw(bits: u64, weight: f64) -> f64 {
    -(bits.max(1) as f64 / u64::MAX as f64).ln() / weight
}

fn lowest<T>(draws: impl Iterator<Item = (f64, T)>) -> Option<T> {
    draws
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, item)| item)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_long_list_is_shared_by_weight_without_a_look_at_every_exit() {
        let rendezvous =
            Rendezvous::new((0..30_000).map(|n| (hash(n), if n % 2 == 0 { 1 } else { 3 })));
        let looks = Cell::new(0);
        let is_fit = |_| {
            looks.set(looks.get() + 1);
            true
        };
        let heavy = (0..400)
            .filter(|n| rendezvous.place(&n.to_string(), is_fit).unwrap() % 2 == 1)
            .count();
        assert!(
            (270..330).contains(&heavy) && looks.get() < 400 * 500,
            "{heavy} {looks:?}"
        );
        assert_eq!(rendezvous.place("a", |position| position == 77), Some(77));
    }
}
