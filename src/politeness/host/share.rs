//! Gives each request its claim on the site's spare capacity, which decides the queue that it waits
//! in.

use super::HostState;
use crate::politeness::capacity::{Claim, PageKind, ShareRole, Spare};
use crate::politeness::routes::{Section, Server};
use crate::politeness::{HostRequest, QueuePosition, Seconds};

impl<W> HostState<W> {
    pub fn server(&self) -> Option<&Server> {
        self.layout()?.server.as_ref()
    }

    pub fn set_server(&mut self, server: Option<Server>, now: Seconds) {
        self.change_routes(now, |routes, _| routes.set_server(server));
    }

    pub fn set_witness(&mut self, is_witness: bool, now: Seconds) {
        if std::mem::replace(&mut self.is_witness, is_witness) != is_witness {
            self.reroute(now);
        }
    }

    pub(super) fn claim(&self, request: &HostRequest) -> Claim {
        let asked = request.limits.claim;
        let role = match asked.role {
            ShareRole::Host if self.is_witness => ShareRole::Witness,
            ShareRole::Host if self.server().is_some() => ShareRole::Member,
            role => role,
        };
        let spare = self.lanes.main.spare().filter(Spare::has_dear_sections);
        let is_dear = spare
            .zip(request.asked.path.as_ref())
            .is_some_and(|(spare, path)| {
                spare.is_dear(PageKind::of(&Section::of(path.as_str()), path.query()))
            });
        Claim {
            role,
            is_dear,
            ..asked
        }
    }

    /// Sorts the waiting requests again, if other sections are now known to be dear.
    pub fn follow_dear_sections(&mut self, now: Seconds) {
        let dear = self.lanes.main.spare().map(|spare| spare.dear);
        let dear = dear.unwrap_or_default();
        if std::mem::replace(&mut self.sorted_by, dear) != dear {
            self.reroute(now);
        }
    }

    /// The share is a guess, which must not cost a page. So a request that is running out of time
    /// may take all that the site can serve. Returns the id of its new queue.
    pub fn hurry(&mut self, position: QueuePosition, now: Seconds) -> Option<u64> {
        let (waiter, mut request) = self.queues.remove(position)?;
        request.limits.claim.max_share = 1.0;
        Some(self.enqueue(position, waiter, request, now))
    }
}
