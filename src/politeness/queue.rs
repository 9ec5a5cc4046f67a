//! The requests that wait for one host, and the limits under which they do.

use super::Limits;
use super::fair_queue::{FairQueue, QueuePosition};

pub struct Queue<W> {
    waiting: FairQueue<(W, Limits)>,
    /// How many wait under each of the rules that share this queue.
    limits: Vec<(Limits, usize)>,
}

impl<W> Default for Queue<W> {
    fn default() -> Self {
        Self { waiting: FairQueue::default(), limits: Vec::new() }
    }
}

impl<W> Queue<W> {
    pub(super) fn push(&mut self, position: QueuePosition, waiter: W, limits: Limits) {
        self.waiting.push(position, (waiter, limits));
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
        match self.limits[..] {
            [(only, _)] => Some(only),
            _ => self.waiting.next().map(|(_, &(_, limits))| limits),
        }
    }

    /// How many wait under those same limits.
    pub(super) fn count_like_next(&self) -> usize {
        let next = self.next_limits();
        self.limits.iter().find(|(limits, _)| Some(*limits) == next).map_or(0, |&(_, count)| count)
    }

    pub fn pop(&mut self) -> Option<W> {
        self.waiting.pop().map(|left| self.uncount(left))
    }

    pub fn remove(&mut self, position: QueuePosition) -> Option<W> {
        self.waiting.remove(position).map(|left| self.uncount(left))
    }

    fn uncount(&mut self, (waiter, limits): (W, Limits)) -> W {
        self.limits.retain_mut(|(known, count)| {
            *count -= usize::from(*known == limits);
            *count > 0
        });
        if self.limits.is_empty() {
            self.limits = Vec::new();
        }
        waiter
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

    pub fn ahead_of(&self, position: QueuePosition) -> usize {
        self.waiting.ahead_of(position)
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }
}
