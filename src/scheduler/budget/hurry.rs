//! Makes a site's share give way before it costs a waiting request its page, by `max_wait` or by the
//! client's own timeout.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Budget;
use crate::history::QueueWait;
use crate::politeness::{Haste, HostRequest, QueuePosition};
use crate::scheduler::patience::{Asker, Limit};

/// The parts of a request's time by which it must hurry, and be free of the share. The rest is for
/// the site, and for retries.
const HURRIED_BY: f64 = 0.5;
const OVERDUE_BY: f64 = 0.625;
/// Allows for a site that serves less than it was found to.
const MARGIN: f64 = 1.5;
/// A request looks whether it should hurry after this part of the time that it has waited, or of
/// `max_wait` if that is short.
const LOOKS: u32 = 16;
const USUAL_LOOK: Duration = Duration::from_millis(250);
const SHORTEST_LOOK: Duration = Duration::from_millis(100);

/// What one request's wait for the share must fit in.
#[derive(Clone, Copy)]
pub struct TimeLimit {
    max_wait: Duration,
    /// `None` if no client waits for it.
    asker: Option<Asker>,
    /// The waits like its own, one after another, that must all fit.
    pub(super) rounds: f64,
}

impl TimeLimit {
    pub fn new(max_wait: Duration, asker: Option<Asker>) -> Self {
        Self {
            max_wait,
            asker,
            rounds: 1.0,
        }
    }
}

/// Watches over one request in one budget's queue.
pub(super) struct Hurry<'a> {
    pub budget: &'a Arc<Budget>,
    pub request: &'a HostRequest,
    pub position: QueuePosition,
    pub wait: Option<Arc<QueueWait>>,
    pub limit: TimeLimit,
    pub deadline: Instant,
    pub haste: Haste,
    pub is_scout: bool,
}

impl Hurry<'_> {
    /// The share may come to hold the request only later, as after a pause, so it goes on looking.
    pub fn look_after(&self, waited: Duration) -> Duration {
        let longest = (self.limit.max_wait / LOOKS).max(SHORTEST_LOOK);
        (waited / LOOKS).max(USUAL_LOOK).min(longest)
    }

    pub fn look(&mut self) {
        if !self.budget.read(|host, _| host.lanes.main.is_felt()) {
            return;
        }
        let reserve = |part: f64| self.limit.max_wait.mul_f64(1.0 - part);
        let left = |part| (self.deadline - Instant::now()).saturating_sub(reserve(part));
        if let Some(haste) = self.needed_haste(left) {
            self.raise_to(haste);
        }
        if let Some(asker) = self.limit.asker {
            self.mind_the_client(asker);
        }
    }

    fn mind_the_client(&mut self, asker: Asker) {
        let scrapers = &self.budget.context.scrapers;
        let limit = scrapers.note_waiting(asker);
        let needed = match limit {
            // It has waited this long before, so no time need be kept in hand.
            Limit::AtLeast(borne) => Some(Haste::Hurried)
                .filter(|&haste| self.haste < haste && self.is_late(haste, asker.left(borne))),
            Limit::Timeout(timeout) | Limit::Doubted(timeout) => {
                self.needed_haste(|part| asker.left(timeout.mul_f64(part)))
            }
        };
        let Some(haste) = needed else { return };
        let may_be_risked = self.haste == Haste::None && !matches!(limit, Limit::Timeout(_));
        if may_be_risked && scrapers.may_scout(asker, self.position) {
            self.is_scout = true;
        } else {
            self.raise_to(haste);
        }
    }

    /// `left` gives what remains of a part of the request's time. `None` if it needs no more haste
    /// than it has.
    fn needed_haste(&self, left: impl Fn(f64) -> Duration) -> Option<Haste> {
        let stages = [(Haste::Hurried, HURRIED_BY), (Haste::Overdue, OVERDUE_BY)];
        let ahead = stages.into_iter().filter(|&(haste, _)| self.haste < haste);
        let due = ahead.take_while(|&(haste, part)| {
            self.is_late(haste, left(part).div_f64(MARGIN * self.limit.rounds))
        });
        due.map(|(haste, _)| haste).last()
    }

    fn is_late(&self, haste: Haste, left: Duration) -> bool {
        let slack = left.as_secs_f64();
        self.budget
            .read(|host, _| host.is_late(self.request, self.position, haste, slack))
    }

    fn raise_to(&mut self, haste: Haste) {
        self.haste = haste;
        self.end_scouting();
        let state = &mut *self.budget.lock();
        let now = self.budget.now();
        let Some(queue) = state.host.hurry(self.position, haste, now) else {
            return;
        };
        if let Some(wait) = &self.wait {
            wait.follow(state.queue_logs.of(queue));
        }
        self.budget.dispatch(state, now);
    }

    fn end_scouting(&mut self) {
        let was_scout = std::mem::take(&mut self.is_scout);
        if let Some(asker) = self.limit.asker.filter(|_| was_scout) {
            let scrapers = &self.budget.context.scrapers;
            scrapers.end_scouting(asker, self.position);
        }
    }
}

impl Drop for Hurry<'_> {
    fn drop(&mut self) {
        self.end_scouting();
    }
}
