//! Chance and the time of day, which reach budgets only through here, so that a simulation can fix
//! both.

use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::politeness::Seconds;
use crate::settings::BudgetKey;
use crate::state::record::unix_now;
use crate::util::hash::hash;

pub struct Environment {
    pub seed: u64,
    /// Reads Unix time.
    pub wall_clock: Box<dyn Fn() -> Seconds + Send + Sync>,
}

impl Environment {
    pub fn real() -> Self {
        Self {
            seed: rand::random(),
            wall_clock: Box::new(unix_now),
        }
    }

    /// A generator for one budget's jitter. With `now` in its seed, a budget that is made again
    /// repeats nothing.
    pub fn random_for(&self, key: &BudgetKey, now: Seconds) -> SmallRng {
        SmallRng::seed_from_u64(hash((self.seed, key.as_str(), now.to_bits())))
    }

    pub fn unix_now(&self) -> Seconds {
        (self.wall_clock)()
    }
}
