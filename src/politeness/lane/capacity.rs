//! A main lane's share of what its site can spare. In a fleet only the leader's lane keeps it.

use super::{Lane, NotYet};
use crate::politeness::capacity::{
    Capacity, Charge, Claim, Haste, Sample, ShareRole, Spare, Timing,
};
use crate::politeness::controller::Turn;
use crate::politeness::{Constraint, FORGOTTEN_AFTER, Seconds};

impl Lane {
    pub fn spare(&self) -> Option<Spare> {
        match &self.following {
            Some(following) => following.learned?.spare,
            None => self.capacity.as_ref()?.spare(),
        }
    }

    /// In a fleet, one instance's trial holds for all.
    fn role(&self, claim: Claim) -> ShareRole {
        claim.role.max(self.limits().claim.role)
    }

    fn keeps_share(&self, claim: Claim) -> bool {
        self.limits().adaptive && !self.is_following() && claim.role != ShareRole::Member
    }

    fn capacity_for(&self, claim: Claim) -> Option<&Capacity> {
        self.capacity.as_deref().filter(|_| self.keeps_share(claim))
    }

    /// Whether the site is known or suspected to feel the crawl.
    pub fn is_felt(&self) -> bool {
        let claim = self.limits().claim;
        let is_kept_elsewhere = !matches!(claim.role, ShareRole::Host | ShareRole::Server);
        let is_suspected = self.capacity_for(claim).is_some_and(Capacity::is_felt);
        self.limits().adaptive && (is_kept_elsewhere || is_suspected || self.spare().is_some())
    }

    pub(super) fn share_window(&self, claim: Claim) -> u32 {
        match self.capacity_for(claim) {
            _ if !self.keeps_share(claim) || claim.haste == Haste::Overdue => u32::MAX,
            _ if self.role(claim) == ShareRole::Witness => 1,
            Some(capacity) => capacity.window(claim),
            None if claim.role == ShareRole::Server => 1,
            None => u32::MAX,
        }
    }

    pub(super) fn share_gap(&self, claim: Claim) -> Seconds {
        match self.leaders_view() {
            Some(view) => view.share_gap,
            None => self.capacity_for(claim).map_or(0.0, |own| own.gap(claim)),
        }
    }

    pub(in crate::politeness) fn check_share(
        &self,
        claim: Claim,
        now: Seconds,
    ) -> Result<(), NotYet> {
        let in_flight = match claim.is_dear {
            _ if self.role(claim) == ShareRole::Witness => self.load.in_flight,
            true => self.load.dear,
            false => self.load.in_flight.saturating_sub(self.load.dear),
        };
        let by = Constraint::Share;
        if in_flight >= self.share_window(claim) {
            return Err(NotYet { by, until: None });
        }
        let due = self.capacity_for(claim).and_then(|own| own.due(claim));
        match due.filter(|&due| now < due) {
            None => Ok(()),
            until => Err(NotYet { by, until }),
        }
    }

    /// The wait that the share gives a request with `ahead` others before it.
    pub(in crate::politeness) fn share_wait(
        &self,
        claim: Claim,
        ahead: usize,
        now: Seconds,
    ) -> Seconds {
        let due = self.capacity_for(claim).and_then(|own| own.due(claim));
        let until_due = due.map_or(0.0, |due| (due - now).max(0.0));
        until_due + self.in_the_fleet(ahead) * self.share_gap(claim)
    }

    /// The time to serve it, if the crawl took all that the site can spare.
    pub(in crate::politeness) fn wait_in_haste(&self, claim: Claim, ahead: usize) -> Seconds {
        // A busy site's surcharge is a price, and not time that its pages take.
        let surcharge = self.capacity_for(claim).map_or(1.0, Capacity::surcharge);
        let gap = self.share_gap(claim) * claim.max_share / surcharge;
        (1.0 + self.in_the_fleet(ahead)) * gap
    }

    /// Each of the other busy instances is taken to have as many waiting.
    fn in_the_fleet(&self, waiting: usize) -> f64 {
        let instances = self.leaders_view().map_or(1, |view| view.busy.max(1));
        waiting as f64 * f64::from(instances)
    }

    pub(in crate::politeness) fn charge(&mut self, claim: Claim, now: Seconds) -> Charge {
        self.load.dear += u32::from(claim.is_dear);
        if claim.role == ShareRole::Member {
            // What it had found was its part of the server's capacity.
            self.capacity = None;
        }
        let keeps_share = self.keeps_share(claim);
        match self.capacity.as_mut().filter(|_| keeps_share) {
            Some(capacity) => capacity.admit(claim, now),
            None => Charge::free(claim),
        }
    }

    /// Call once for each `charge`. A request that was written and has no `timing` is left at the
    /// cost that was expected.
    pub(in crate::politeness) fn settle(
        &mut self,
        charge: Charge,
        turn: &Turn,
        is_page: bool,
        timing: Option<Timing>,
    ) {
        let claim = charge.claim;
        self.load.dear -= u32::from(claim.is_dear);
        if !self.keeps_share(claim) {
            return;
        }
        let Some(Timing { kind, took }) = timing.filter(|_| turn.number > 0) else {
            if let Some(capacity) = self.capacity.as_mut().filter(|_| turn.number == 0) {
                capacity.settle(charge, 0.0);
            }
            return;
        };
        let role = self.role(claim);
        let capacity = self.capacity.get_or_insert_default();
        if !is_page {
            capacity.settle(charge, 0.0);
            return capacity.note_robots_txt(took);
        }
        capacity.settle(charge, took);
        let page = Sample {
            kind,
            sent_at: turn.sent_at,
            took,
            load: turn.in_flight,
            // A loop's next request comes when the last has been answered.
            had_waited: turn.waited_for_pace || turn.in_flight > 1,
        };
        let before = capacity.spare();
        capacity.note_page(page, Claim { role, ..claim });
        if capacity.spare() != before {
            self.learned_at = page.ended_at();
        }
    }

    /// What the lane has seen itself is newer than a record of the same finding.
    pub(super) fn recall_spare(&mut self, spare: Option<Spare>, age: Seconds, now: Seconds) {
        if self.capacity.as_ref().and_then(|own| own.spare()) != spare {
            let spare = spare.filter(|_| age < FORGOTTEN_AFTER);
            self.capacity = spare.map(|spare| Box::new(Capacity::recall(spare, age, now)));
        }
    }
}
