//! Keeps a pool's exits sorted by how soon each is to be used, so that choosing one does not walk
//! the list.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use tokio::time::Instant;

/// Where an exit is filed. It must be removed under the very key that it was inserted with.
#[derive(Clone, Copy, Default)]
pub struct IndexKey {
    pub readiness: Readiness,
    pub is_ejected: bool,
    /// When an ejected exit that is not in use may be tried, if every exit is ejected.
    pub last_resort_at: Option<Instant>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Readiness {
    /// Its rank, lowest first, and when it last worked.
    Ready(Rank, Option<Instant>),
    RestsUntil(Instant),
    /// Up, and at its cap.
    Full,
    #[default]
    OnTrial,
}

/// The bits of two floats that are not negative, which sort as the floats do.
pub type Rank = (u64, u64);

/// Exits are known by their positions in the list.
#[derive(Default)]
pub struct ExitIndex {
    pub ready: BTreeSet<(Rank, usize)>,
    /// The ready exits that have worked, latest first.
    pub known_good: BTreeSet<(Reverse<Instant>, usize)>,
    pub resting: BTreeSet<(Instant, usize)>,
    pub last_resorts: BTreeSet<(Instant, usize)>,
    pub full: usize,
    pub ejected: usize,
}

impl ExitIndex {
    pub fn insert(&mut self, position: usize, key: IndexKey) {
        match key.readiness {
            Readiness::Ready(rank, worked) => {
                self.ready.insert((rank, position));
                self.known_good
                    .extend(worked.map(|at| (Reverse(at), position)));
            }
            Readiness::RestsUntil(at) => _ = self.resting.insert((at, position)),
            Readiness::Full => self.full += 1,
            Readiness::OnTrial => {}
        }
        self.last_resorts
            .extend(key.last_resort_at.map(|at| (at, position)));
        self.ejected += usize::from(key.is_ejected);
    }

    pub fn remove(&mut self, position: usize, key: IndexKey) {
        match key.readiness {
            Readiness::Ready(rank, worked) => {
                self.ready.remove(&(rank, position));
                worked.inspect(|&at| _ = self.known_good.remove(&(Reverse(at), position)));
            }
            Readiness::RestsUntil(at) => _ = self.resting.remove(&(at, position)),
            Readiness::Full => self.full -= 1,
            Readiness::OnTrial => {}
        }
        key.last_resort_at
            .inspect(|&at| _ = self.last_resorts.remove(&(at, position)));
        self.ejected -= usize::from(key.is_ejected);
    }
}
