//! The requests that wait for one host. Those with the same draw share a queue, so a slow lane
//! holds up no other.

use super::fair_queue::{FairQueue, QueuePosition};
use super::{Constraint, Draw, HostRequest, LaneId, Limits, Seconds};

/// What keeps a request from going now.
#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub lane: LaneId,
    pub by: Constraint,
    /// `None` if it waits for an event, and not for a time.
    pub until: Option<Seconds>,
}

/// It is never empty.
pub struct Queue<W> {
    /// No other queue of the host has had it.
    pub id: u64,
    pub draw: Draw,
    /// What held its first request when it was last looked at.
    pub hold: Option<Hold>,
    waiting: FairQueue<(W, HostRequest)>,
}

pub struct Queues<W> {
    queues: Vec<Queue<W>>,
    made: u64,
    /// Clients take turns in each queue. Among queues that are ready, this decides.
    last_client: u64,
}

impl<W> Default for Queues<W> {
    fn default() -> Self {
        Self {
            queues: Vec::new(),
            made: 0,
            last_client: 0,
        }
    }
}

impl<W> Queue<W> {
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn waiters(&self) -> impl Iterator<Item = &W> {
        self.waiting.iter().map(|(_, (waiter, _))| waiter)
    }

    pub fn ahead_of(&self, position: Option<QueuePosition>) -> usize {
        position.map_or(self.len(), |position| self.waiting.ahead_of(position))
    }

    /// The lane that holds it. One that has not been looked at yet waits for the main lane.
    pub fn held_in(&self) -> &LaneId {
        self.hold.as_ref().map_or(&LaneId::Main, |hold| &hold.lane)
    }
}

impl<W> Queues<W> {
    pub fn iter(&self) -> impl Iterator<Item = &Queue<W>> {
        self.queues.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub fn len_of(&self, draw: &Draw) -> usize {
        self.iter()
            .filter(|queue| queue.draw.lanes == draw.lanes)
            .map(Queue::len)
            .sum()
    }

    pub fn held_in(&self, lane: &LaneId) -> usize {
        self.iter()
            .filter(|queue| queue.held_in() == lane)
            .map(Queue::len)
            .sum()
    }

    /// The strictest limits under which any request waits for `lane`.
    pub(super) fn strictest(&self, lane: &LaneId) -> Option<Limits> {
        self.iter()
            .filter_map(|queue| queue.draw.limits_in(lane))
            .reduce(Limits::strictest)
    }

    /// Returns the id of the queue.
    pub(super) fn push(
        &mut self,
        position: QueuePosition,
        waiter: W,
        request: HostRequest,
        draw: Draw,
    ) -> u64 {
        let index = self
            .queues
            .iter()
            .position(|queue| queue.draw == draw)
            .unwrap_or_else(|| {
                self.made += 1;
                self.queues.push(Queue {
                    id: self.made,
                    draw,
                    hold: None,
                    waiting: FairQueue::default(),
                });
                self.queues.len() - 1
            });
        self.queues[index].waiting.push(position, (waiter, request));
        self.queues[index].id
    }

    /// Puts the queues in the order in which their first requests have their turns.
    pub(super) fn in_turn(&mut self) -> &mut [Queue<W>] {
        let last_client = self.last_client;
        self.queues.sort_by_key(|queue| {
            queue
                .waiting
                .next()
                .map(|(next, _)| next.rank_after(last_client))
        });
        &mut self.queues
    }

    /// Takes the request whose turn is next in the queue at `index`.
    pub(super) fn pop(&mut self, index: usize) -> Option<(W, HostRequest)> {
        let waiting = &mut self.queues.get_mut(index)?.waiting;
        self.last_client = waiting.next()?.0.client();
        let next = waiting.pop();
        self.drop_empty();
        next
    }

    pub fn remove(&mut self, position: QueuePosition) -> Option<(W, HostRequest)> {
        let removed = self
            .queues
            .iter_mut()
            .find_map(|queue| queue.waiting.remove(position))?;
        self.drop_empty();
        Some(removed)
    }

    pub fn take_where(
        &mut self,
        leaves: impl Fn(&W, &HostRequest, &Draw) -> bool,
    ) -> Vec<(QueuePosition, W, HostRequest)> {
        let mut left = Vec::new();
        for Queue { draw, waiting, .. } in &mut self.queues {
            let taken = waiting.take_where(|(waiter, request)| leaves(waiter, request, draw));
            left.extend(taken.map(|(position, (waiter, request))| (position, waiter, request)));
        }
        self.drop_empty();
        left
    }

    fn drop_empty(&mut self) {
        self.queues.retain(|queue| !queue.waiting.is_empty());
        if self.queues.is_empty() {
            // The spare room would be much of what an idle host costs.
            self.queues = Vec::new();
        }
    }
}
