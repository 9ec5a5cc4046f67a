//! What a request, or a host, spends time on.

use crate::politeness::{Constraint, PauseCause};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeldBy {
    Budget(Constraint),
    /// The rate or window is still rising, and the site has shown no limit.
    SlowStart,
    /// Requests ahead of it, which wait for a wider budget or for a fleet's leader.
    Queue,
    /// The backoff before a retry.
    Retry,
    RobotsTxt,
    Exit,
    /// An identical request's fetch.
    SharedFetch,
    /// Connecting, waiting for the response, and reading it.
    Site,
}

impl HeldBy {
    pub const SPENT_QUOTA: Self = Self::Budget(Constraint::Paused(PauseCause::Quota));

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Budget(Constraint::MaxRate) => "max-rate",
            Self::Budget(Constraint::MaxConcurrency) => "max-concurrency",
            Self::Budget(Constraint::Fixed) => "fixed-pace",
            Self::Budget(constraint) => constraint.as_str(),
            Self::SlowStart => "slow-start",
            Self::Queue => "queue",
            Self::Retry => "retry",
            Self::RobotsTxt => "robots-txt",
            Self::Exit => "exit",
            Self::SharedFetch => "shared-fetch",
            Self::Site => "site",
        }
    }

    pub fn is_a_stop(self) -> bool {
        matches!(
            self,
            Self::Budget(Constraint::Paused(_) | Constraint::Blocked)
        )
    }
}
