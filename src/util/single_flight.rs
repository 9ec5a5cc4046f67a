//! Runs identical work once. The first caller for a key does the work, and the others wait for it.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

/// The work in progress, by key. `V` is the status that waiters see.
#[derive(Clone)]
pub struct SingleFlight<K, V>(Arc<Mutex<HashMap<K, watch::Sender<V>>>>);

pub enum Joined<K: Hash + Eq, V> {
    Run(RunGuard<K, V>),
    Wait(watch::Receiver<V>),
}

/// Held by the caller that does the work. Dropping it frees the key and wakes the waiters.
pub struct RunGuard<K: Hash + Eq, V> {
    pub key: K,
    status: watch::Sender<V>,
    running: SingleFlight<K, V>,
}

impl<K, V> Default for SingleFlight<K, V> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: Hash + Eq + Clone, V> SingleFlight<K, V> {
    /// If this call starts the work, waiters see `initial` until the guard publishes another
    /// status.
    pub fn join(&self, key: K, initial: V) -> Joined<K, V> {
        let mut running = self.0.lock();
        if let Some(status) = running.get(&key) {
            return Joined::Wait(status.subscribe());
        }
        let status = watch::Sender::new(initial);
        running.insert(key.clone(), status.clone());
        Joined::Run(RunGuard {
            key,
            status,
            running: Self(self.0.clone()),
        })
    }

    pub fn waiters(&self, key: &K) -> usize {
        self.0
            .lock()
            .get(key)
            .map_or(0, watch::Sender::receiver_count)
    }
}

impl<K: Hash + Eq, V> RunGuard<K, V> {
    pub fn subscribe(&self) -> watch::Receiver<V> {
        self.status.subscribe()
    }

    pub fn has_waiters(&self) -> bool {
        self.status.receiver_count() > 0
    }

    pub fn publish(&self, status: V) {
        self.status.send_replace(status);
    }

    pub fn finish(self, status: V) {
        self.publish(status);
    }
}

impl<K: Hash + Eq, V> Drop for RunGuard<K, V> {
    fn drop(&mut self) {
        self.running.0.lock().remove(&self.key);
    }
}

#[cfg(test)]
mod tests {
    use super::Joined::{Run, Wait};
    use super::*;

    #[tokio::test]
    async fn one_caller_for_each_key_runs_and_the_others_get_its_result() {
        let work = SingleFlight::default();
        let (Run(guard), Wait(mut status), Run(_)) =
            (work.join("a", 0), work.join("a", 1), work.join("b", 0))
        else {
            panic!("only the first caller for each key should run")
        };
        assert_eq!(*status.borrow(), 0);
        guard.finish(2);
        status.changed().await.unwrap();
        assert_eq!(*status.borrow(), 2);
    }

    #[tokio::test]
    async fn a_dropped_guard_wakes_its_waiters_and_frees_the_key() {
        let work = SingleFlight::default();
        let (Run(guard), Wait(mut status)) = (work.join("a", ()), work.join("a", ())) else {
            panic!()
        };
        drop(guard);
        assert!(status.changed().await.is_err());
        assert!(matches!(work.join("a", ()), Run(_)));
    }

    #[test]
    fn a_waiter_is_counted_until_it_leaves() {
        let work = SingleFlight::default();
        let (Run(guard), waiter) = (work.join("a", ()), work.join("a", ())) else {
            panic!()
        };
        assert_eq!((guard.has_waiters(), work.waiters(&"a")), (true, 1));
        drop(waiter);
        assert_eq!((guard.has_waiters(), work.waiters(&"a")), (false, 0));
    }
}
