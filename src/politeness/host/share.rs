//! Gives each request its claim on the site's spare capacity, which decides the queue that it waits
//! in.

use super::HostState;
use crate::politeness::capacity::{Claim, Haste, PageKind, ShareRole, Spare};
use crate::politeness::routes::{Section, Server};
use crate::politeness::{HostRequest, QueuePosition, Seconds};

const LONGEST_SILENCE: Seconds = 10.0;

impl<W> HostState<W> {
    pub fn server(&self) -> Option<&Server> {
        self.layout()?.server.as_ref()
    }

    pub fn set_server(&mut self, server: Option<Server>, now: Seconds) {
        self.change_routes(now, |routes, _| routes.set_server(server));
    }

    pub fn is_on_trial(&self) -> bool {
        self.trial_role.is_some()
    }

    /// One long download may hold a witness's other pages back, so that none ends its trial.
    pub fn is_stuck_on_trial(&self, now: Seconds) -> bool {
        self.trial_role
            .is_some_and(|(_, at)| now - at > LONGEST_SILENCE)
    }

    pub fn set_trial_role(&mut self, role: Option<ShareRole>, now: Seconds) {
        let before = std::mem::replace(&mut self.trial_role, role.map(|role| (role, now)));
        if before.map(|(role, _)| role) != role {
            self.reroute(now);
        }
    }

    pub(super) fn claim(&self, request: &HostRequest) -> Claim {
        let asked = request.limits.claim;
        let as_member = self.server().map(|_| ShareRole::Member);
        let role = self
            .trial_role
            .map(|(role, _)| role)
            .or(as_member)
            .unwrap_or(asked.role);
        let spare = self.lanes.main.spare().filter(Spare::has_dear_sections);
        let is_dear = spare
            .zip(request.asked.path.as_ref())
            .is_some_and(|(spare, path)| {
                spare.is_dear(PageKind::of(&Section::of(path.as_str()), path.query()))
            });
        Claim {
            role,
            is_dear: is_dear || asked.is_dear,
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

    /// Whether those ahead of a waiting request could only just be served in the `slack` that it has
    /// before it needs this `haste`.
    pub fn is_late(
        &self,
        request: &HostRequest,
        position: QueuePosition,
        haste: Haste,
        slack: Seconds,
    ) -> bool {
        let claim = self.claim(request);
        // Dear pages without a window would stop the site, so no forecast is reason enough for that.
        if claim.is_dear && haste == Haste::Overdue {
            return slack <= 0.0;
        }
        let ahead = self.ahead_in_share(claim, Some(position));
        self.lanes.main.wait_in_haste(claim, ahead) >= slack
    }

    /// Returns the id of the request's new queue.
    pub fn hurry(&mut self, position: QueuePosition, haste: Haste, now: Seconds) -> Option<u64> {
        let (waiter, mut request) = self.queues.remove(position)?;
        request.limits.claim.haste = haste;
        Some(self.enqueue(position, waiter, request, now))
    }

    /// Cheap pages do not wait for dear ones, and all wait for those in a hurry.
    pub(super) fn ahead_in_share(&self, claim: Claim, position: Option<QueuePosition>) -> usize {
        let ahead = self.queues.iter().map(|queue| match queue.draw.main.claim {
            other if other.is_dear != claim.is_dear => 0,
            other if other.haste > Haste::None => queue.len(),
            _ => queue.ahead_of(position),
        });
        ahead.sum()
    }
}
