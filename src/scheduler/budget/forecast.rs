//! A forecast with its budget's name, and what it tells a request that gets no permit.

use std::time::Duration;

use super::Budget;
use crate::error::{Failure, Reason};
use crate::politeness::{Constraint, Forecast, LaneId, PauseCause, Seconds, Stoppage};
use crate::scheduler::DeclaredQuota;
use crate::scheduler::clock::duration;

/// A longer pause is one with no end, and the client is asked to look again after `ENDLESS_RETRY`.
const LONGEST_TIMED: Seconds = 400.0 * 86_400.0;
const ENDLESS_RETRY: Duration = Duration::from_secs(60);

pub struct BudgetForecast {
    pub wait: Duration,
    /// What holds the request longest, and in which budget. It is `Constraint::None` if there is no
    /// wait.
    pub by: Constraint,
    pub budget: String,
    pub stop: Option<Stoppage>,
}

impl Budget {
    pub(super) fn named(&self, forecast: Forecast) -> BudgetForecast {
        let Forecast {
            wait,
            lane,
            by,
            stop,
        } = forecast;
        BudgetForecast {
            wait: duration(wait),
            by,
            budget: self.key.of_lane(&lane),
            stop,
        }
    }
}

impl DeclaredQuota {
    /// `None` unless it is spent.
    pub(super) fn forecast(&self) -> Option<BudgetForecast> {
        let seconds = self.status().spent_for()?;
        let by = Constraint::Paused(PauseCause::Quota);
        Some(BudgetForecast {
            wait: duration(seconds),
            by,
            budget: self.name.clone(),
            stop: Some(Stoppage {
                lane: LaneId::Main,
                by,
                seconds,
            }),
        })
    }
}

impl BudgetForecast {
    /// For a request that needs both budgets. A pause or block explains a wait better than a pace
    /// does.
    pub(super) fn and(self, other: Self) -> Self {
        let wait = self.wait.max(other.wait);
        let weight = |one: &Self| {
            (
                one.stop.as_ref().map(|stop| duration(stop.seconds)),
                one.wait,
            )
        };
        let longer = if weight(&other) > weight(&self) {
            other
        } else {
            self
        };
        Self { wait, ..longer }
    }

    /// For a request that cannot wait so long.
    pub fn refusal(&self) -> Failure {
        let name = &self.budget;
        let seconds = self.stop.as_ref().map_or(0.0, |stop| stop.seconds.ceil());
        let (reason, message) = match self.stop.as_ref().map(|stop| stop.by) {
            Some(Constraint::Paused(PauseCause::Operator)) if seconds > LONGEST_TIMED => {
                let message = format!("{name} is paused until `politeproxy resume` is run.");
                return Failure::new(Reason::Paused, message).retry_after(ENDLESS_RETRY);
            }
            Some(Constraint::Blocked) => {
                let cure = "mend the cause, and then run `politeproxy resume`";
                (
                    Reason::Blocked,
                    format!(
                        "{name} has blocked this crawl, so nothing is sent for {seconds:.0} s; {cure}."
                    ),
                )
            }
            Some(_) => (
                Reason::Paused,
                format!("{name} is paused for another {seconds:.0} s; try again then."),
            ),
            None => {
                let cause = if self.by == Constraint::CrawlDelay {
                    ", at its robots.txt's Crawl-delay,"
                } else {
                    ""
                };
                let cure = "try again later, or send fewer requests at once";
                (
                    Reason::QueueTimeout,
                    format!(
                        "The queue for {name}{cause} is longer than `max_wait` allows; {cure}."
                    ),
                )
            }
        };
        Failure::new(reason, message).retry_after(self.wait)
    }

    /// For a request that finds no room in the queue. `self` is for the request at its head.
    pub fn queue_full(&self) -> Failure {
        let message = format!(
            "The queue for {} is full; send fewer requests at once, or raise `max_queue`.",
            self.budget
        );
        Failure::new(Reason::QueueFull, message).retry_after(self.wait)
    }
}
