//! While exits are busy, only one of a host's requests waits for them at a time, and the rest wait
//! here for their turn. Otherwise exits would go to requests that their host's pace does not let
//! use them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::politeness::{FairQueue, QueuePosition};

/// A key is here while a request has its turn.
#[derive(Clone, Default)]
pub struct Turns(Arc<Mutex<HashMap<u64, FairQueue<oneshot::Sender<()>>>>>);

/// A request's turn, or its place in the queue for it. Dropping it gives either up.
pub struct ExitTurn {
    turns: Turns,
    key: u64,
    position: QueuePosition,
    call: Option<oneshot::Receiver<()>>,
}

impl Turns {
    pub fn join(&self, key: u64, position: QueuePosition) -> ExitTurn {
        let call = match self.0.lock().entry(key) {
            Entry::Vacant(free) => {
                free.insert(FairQueue::default());
                None
            }
            Entry::Occupied(mut taken) => {
                let (sender, call) = oneshot::channel();
                taken.get_mut().push(position, sender);
                Some(call)
            }
        };
        ExitTurn {
            turns: self.clone(),
            key,
            position,
            call,
        }
    }
}

impl ExitTurn {
    pub fn has_come(&self) -> bool {
        self.call.is_none()
    }

    pub async fn wait(&mut self) {
        if let Some(call) = &mut self.call {
            _ = call.await;
            self.call = None;
        }
    }
}

impl Drop for ExitTurn {
    fn drop(&mut self) {
        if let Entry::Occupied(mut queue) = self.turns.0.lock().entry(self.key)
            && queue.get_mut().remove(self.position).is_none()
        {
            match queue.get_mut().pop() {
                Some(next) => _ = next.send(()),
                None => _ = queue.remove(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_turn_passes_by_priority_and_over_requests_that_have_left() {
        let turns = Turns::default();
        let join = |priority, arrival| turns.join(7, QueuePosition::new(0, priority, arrival));
        let first = join(0, 1);
        let mut usual = join(0, 2);
        let urgent = join(5, 3);
        let leaving = join(9, 4);
        assert!(first.has_come() && turns.join(8, QueuePosition::new(0, 0, 5)).has_come());
        drop((leaving, first));
        assert!(usual.wait().now_or_never().is_none());
        drop(urgent);
        assert!(usual.wait().now_or_never().is_some());
        drop(usual);
        assert!(turns.0.lock().is_empty());
    }
}
