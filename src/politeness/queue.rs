//! The requests that wait for one host. Clients take turns; within a client, priority and then age decide.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Bound;

use super::Limits;

/// A request's position in the queue. A retry uses its old position, and so stays ahead of newer requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueuePosition {
    client: u64,
    priority: Reverse<i32>,
    arrival: u64,
}

impl QueuePosition {
    /// `arrival` must be unique, and grow with time.
    pub fn new(client: u64, priority: i32, arrival: u64) -> Self {
        Self { client, priority: Reverse(priority), arrival }
    }

    /// A position ahead of the same client's other requests.
    pub fn as_urgent(self) -> Self {
        Self { priority: Reverse(i32::MAX), ..self }
    }

    /// The position that the same request would get if it were sent again now.
    pub fn as_newest(self) -> Self {
        Self { arrival: u64::MAX, ..self }
    }
}

pub struct Queue<W> {
    waiting: BTreeMap<QueuePosition, (W, Limits)>,
    /// How many wait under each of the rules that share this queue.
    limits: Vec<(Limits, usize)>,
    last_client: u64,
}

impl<W> Default for Queue<W> {
    fn default() -> Self {
        Self { waiting: BTreeMap::new(), limits: Vec::new(), last_client: 0 }
    }
}

impl<W> Queue<W> {
    pub(super) fn push(&mut self, position: QueuePosition, waiter: W, limits: Limits) {
        self.waiting.insert(position, (waiter, limits));
        match self.limits.iter_mut().find(|(known, _)| *known == limits) {
            Some((_, count)) => *count += 1,
            None => self.limits.push((limits, 1)),
        }
    }

    pub(super) fn strictest(&self) -> Option<Limits> {
        self.limits.iter().map(|&(limits, _)| limits).reduce(Limits::strictest)
    }

    /// The limits of the request whose turn is next.
    pub(super) fn next_limits(&self) -> Option<Limits> {
        self.next().map(|(_, &(_, limits))| limits)
    }

    /// How many wait under those same limits.
    pub(super) fn count_like_next(&self) -> usize {
        let next = self.next_limits();
        self.limits.iter().find(|(limits, _)| Some(*limits) == next).map_or(0, |&(_, count)| count)
    }

    pub fn pop(&mut self) -> Option<W> {
        let position = *self.next()?.0;
        self.last_client = position.client;
        self.remove(position)
    }

    fn next(&self) -> Option<(&QueuePosition, &(W, Limits))> {
        let after_last_client = Bound::Excluded(QueuePosition::new(self.last_client, i32::MIN, u64::MAX));
        self.waiting.range((after_last_client, Bound::Unbounded)).next().or_else(|| self.waiting.first_key_value())
    }

    pub fn remove(&mut self, position: QueuePosition) -> Option<W> {
        let (waiter, limits) = self.waiting.remove(&position)?;
        self.limits.retain_mut(|(known, count)| {
            *count -= usize::from(*known == limits);
            *count > 0
        });
        if self.waiting.is_empty() {
            // An emptied map keeps a node, which would be most of what an idle host costs.
            (self.waiting, self.limits) = (BTreeMap::new(), Vec::new());
        }
        Some(waiter)
    }

    pub fn remove_where(&mut self, leaves: impl Fn(&W, &Limits) -> bool) -> Vec<W> {
        let positions: Vec<QueuePosition> = self
            .waiting
            .iter()
            .filter(|(_, (waiter, limits))| leaves(waiter, limits))
            .map(|(&position, _)| position)
            .collect();
        positions.into_iter().filter_map(|position| self.remove(position)).collect()
    }

    /// How many would go before `position` if nothing else arrived.
    pub fn ahead_of(&self, position: QueuePosition) -> usize {
        let own = self.waiting.range(QueuePosition::new(position.client, i32::MAX, 0)..position).count();
        // Each other client gets at most as many turns meanwhile.
        let mut ahead = own;
        let mut next = self.waiting.keys().next();
        while let Some(&first) = next {
            let last = QueuePosition::new(first.client, i32::MIN, u64::MAX);
            if first.client != position.client {
                ahead += self.waiting.range(first..=last).take(own + 1).count();
            }
            next = self.waiting.range((Bound::Excluded(last), Bound::Unbounded)).next().map(|(position, _)| position);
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

    fn queue_of(requests: &[(u64, i32, &'static str)]) -> Queue<&'static str> {
        let mut queue = Queue::default();
        for (arrival, &(client, priority, name)) in requests.iter().enumerate() {
            queue.push(QueuePosition::new(client, priority, arrival as u64), name, super::super::tests::FIXED);
        }
        queue
    }

    fn drain(mut queue: Queue<&'static str>) -> Vec<&'static str> {
        std::iter::from_fn(|| queue.pop()).collect()
    }

    #[test]
    fn clients_take_turns() {
        let queue = queue_of(&[(1, 0, "a1"), (1, 0, "a2"), (1, 0, "a3"), (2, 0, "b1"), (2, 0, "b2")]);
        assert_eq!(drain(queue), ["a1", "b1", "a2", "b2", "a3"]);
    }

    #[test]
    fn priority_orders_only_a_clients_own_requests() {
        let queue = queue_of(&[(1, -1, "last"), (1, 9, "urgent"), (1, 9, "urgent too"), (2, 0, "other")]);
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
