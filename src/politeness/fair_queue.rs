//! A queue in which clients take turns. Within a client, priority and then age decide.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Bound;

/// A request's position in the queue. A retry uses its old position, and so stays ahead of newer
/// requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueuePosition {
    client: u64,
    priority: Reverse<i32>,
    arrival: u64,
}

impl QueuePosition {
    /// `arrival` must be unique, and grow with time.
    pub fn new(client: u64, priority: i32, arrival: u64) -> Self {
        Self {
            client,
            priority: Reverse(priority),
            arrival,
        }
    }

    /// A position ahead of the same client's other requests.
    pub fn as_urgent(self) -> Self {
        Self {
            priority: Reverse(i32::MAX),
            ..self
        }
    }

    pub fn is_urgent(self) -> bool {
        self == self.as_urgent()
    }

    pub fn client(self) -> u64 {
        self.client
    }

    /// Sorts positions in the order of their turns, when `last_client` has just had one.
    pub fn rank_after(self, last_client: u64) -> impl Ord {
        (self.client <= last_client, self)
    }

    /// The position that the same request would get if it were sent again now.
    pub fn as_newest(self) -> Self {
        Self {
            arrival: u64::MAX,
            ..self
        }
    }
}

pub struct FairQueue<T> {
    waiting: BTreeMap<QueuePosition, T>,
    last_client: u64,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        Self {
            waiting: BTreeMap::new(),
            last_client: 0,
        }
    }
}

impl<T> FairQueue<T> {
    pub fn push(&mut self, position: QueuePosition, item: T) {
        self.waiting.insert(position, item);
    }

    /// The item whose turn is next.
    pub fn next(&self) -> Option<(&QueuePosition, &T)> {
        let after = Bound::Excluded(QueuePosition::new(self.last_client, i32::MIN, u64::MAX));
        self.waiting
            .range((after, Bound::Unbounded))
            .next()
            .or_else(|| self.waiting.first_key_value())
    }

    pub fn take_where(
        &mut self,
        leaves: impl Fn(&T) -> bool,
    ) -> impl Iterator<Item = (QueuePosition, T)> {
        let positions: Vec<_> = self
            .iter()
            .filter(|(_, item)| leaves(item))
            .map(|(position, _)| *position)
            .collect();
        positions
            .into_iter()
            .filter_map(|position| Some((position, self.remove(position)?)))
    }

    pub fn pop(&mut self) -> Option<T> {
        let position = *self.next()?.0;
        self.last_client = position.client;
        self.remove(position)
    }

    pub fn remove(&mut self, position: QueuePosition) -> Option<T> {
        let item = self.waiting.remove(&position)?;
        if self.waiting.is_empty() {
            // An emptied map keeps a node, which would be most of what an idle host costs.
            self.waiting = BTreeMap::new();
        }
        Some(item)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&QueuePosition, &T)> {
        self.waiting.iter()
    }

    /// How many would go before `position` if nothing else arrived.
    pub fn ahead_of(&self, position: QueuePosition) -> usize {
        let own = self
            .waiting
            .range(QueuePosition::new(position.client, i32::MAX, 0)..position)
            .count();
        // Each other client gets at most as many turns meanwhile.
        let mut ahead = own;
        let mut next = self.waiting.keys().next();
        while let Some(&first) = next {
            let last = QueuePosition::new(first.client, i32::MIN, u64::MAX);
            if first.client != position.client {
                ahead += self.waiting.range(first..=last).take(own + 1).count();
            }
            next = self
                .waiting
                .range((Bound::Excluded(last), Bound::Unbounded))
                .next()
                .map(|(position, _)| position);
        }
        ahead
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue_of(requests: &[(u64, i32, &'static str)]) -> FairQueue<&'static str> {
        let mut queue = FairQueue::default();
        for (arrival, &(client, priority, name)) in requests.iter().enumerate() {
            queue.push(QueuePosition::new(client, priority, arrival as u64), name);
        }
        queue
    }

    fn drain(mut queue: FairQueue<&'static str>) -> Vec<&'static str> {
        std::iter::from_fn(|| queue.pop()).collect()
    }

    #[test]
    fn clients_take_turns() {
        let queue = queue_of(&[
            (1, 0, "a1"),
            (1, 0, "a2"),
            (1, 0, "a3"),
            (2, 0, "b1"),
            (2, 0, "b2"),
        ]);
        assert_eq!(drain(queue), ["a1", "b1", "a2", "b2", "a3"]);
    }

    #[test]
    fn priority_orders_only_a_clients_own_requests() {
        let queue = queue_of(&[
            (1, -1, "last"),
            (1, 9, "urgent"),
            (1, 9, "urgent too"),
            (2, 0, "other"),
        ]);
        assert_eq!(drain(queue), ["urgent", "other", "urgent too", "last"]);
    }

    #[test]
    fn a_newcomer_is_not_behind_a_greedy_clients_whole_backlog() {
        let queue = queue_of(&[(1, 0, "a"); 50]);
        assert_eq!(queue.ahead_of(QueuePosition::new(2, 0, 50)), 1);
        assert_eq!(queue.ahead_of(QueuePosition::new(1, 0, 50)), 50);
        assert_eq!(queue.ahead_of(QueuePosition::new(1, 1, 50)), 0);
    }
}
