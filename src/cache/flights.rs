//! The GETs that are on their way, so that an identical one can wait for the same answer.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::keys::CacheKey;

/// After an answer that could not be shared, nobody waits for that request again for this long.
const UNSHARED_FOR: Duration = Duration::from_secs(600);
const MAX_UNSHARED: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();

#[derive(Clone, Default)]
pub struct Flights(Arc<Mutex<State>>);

struct State {
    leaders: HashMap<CacheKey, watch::Sender<Landing>>,
    unshared: LruCache<CacheKey, Instant>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Landing {
    /// The leader never got an answer, so a follower leads next.
    Abandoned,
    /// Followers look in the store, and otherwise all go at once.
    Landed,
}

pub enum Seat {
    Leader(Leader),
    Follower(watch::Receiver<Landing>),
    Alone,
}

/// Dropping it lets the followers go.
pub struct Leader {
    flights: Flights,
    key: CacheKey,
    sender: watch::Sender<Landing>,
}

impl Default for State {
    fn default() -> Self {
        Self { leaders: HashMap::new(), unshared: LruCache::sparse(MAX_UNSHARED) }
    }
}

impl Flights {
    pub fn board(&self, key: CacheKey) -> Seat {
        let mut state = self.0.lock();
        if state.unshared.peek(&key).is_some_and(|at| at.elapsed() < UNSHARED_FOR) {
            return Seat::Alone;
        }
        if let Some(sender) = state.leaders.get(&key) {
            return Seat::Follower(sender.subscribe());
        }
        let sender = watch::Sender::new(Landing::Abandoned);
        state.leaders.insert(key, sender.clone());
        Seat::Leader(Leader { flights: self.clone(), key, sender })
    }

    pub fn followers(&self, key: CacheKey) -> usize {
        self.0.lock().leaders.get(&key).map_or(0, watch::Sender::receiver_count)
    }
}

impl Leader {
    pub fn has_followers(&self) -> bool {
        self.sender.receiver_count() > 0
    }

    pub fn land(self) {
        self.sender.send_replace(Landing::Landed);
    }

    /// For a page that the site served, and that is for its own client alone.
    pub fn land_unshared(self) {
        self.flights.0.lock().unshared.put(self.key, Instant::now());
        self.land();
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        self.flights.0.lock().leaders.remove(&self.key);
    }
}
