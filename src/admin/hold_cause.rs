//! What a host's time went on, as the API names it and a run reads it.

use serde::{Deserialize, Serialize};

use crate::history::HeldBy;
use crate::politeness::{Constraint, PauseCause};

/// `docs/diagnosis.md` describes them.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum HoldCause {
    Backoff,
    Bandwidth,
    Blocked,
    CrawlDelay,
    Exit,
    FixedPace,
    FleetShare,
    LearnedRate,
    MaxConcurrency,
    MaxRate,
    None,
    Operator,
    Queue,
    Quota,
    Retry,
    RetryAfter,
    RobotsTxt,
    /// The time between a client's requests. The daemon does not count it, since it is what the
    /// others leave of a run.
    Scraper,
    Share,
    SharedFetch,
    Site,
    SlowStart,
    Window,
}

impl From<HeldBy> for HoldCause {
    fn from(held_by: HeldBy) -> Self {
        match held_by {
            HeldBy::Budget(constraint) => match constraint {
                Constraint::None => Self::None,
                Constraint::Paused(PauseCause::RetryAfter) => Self::RetryAfter,
                Constraint::Paused(PauseCause::Backoff) => Self::Backoff,
                Constraint::Paused(PauseCause::Operator) => Self::Operator,
                Constraint::Paused(PauseCause::Quota) | Constraint::Quota => Self::Quota,
                Constraint::Blocked => Self::Blocked,
                Constraint::CrawlDelay => Self::CrawlDelay,
                Constraint::LearnedRate => Self::LearnedRate,
                Constraint::Window => Self::Window,
                Constraint::Share => Self::Share,
                Constraint::Bandwidth => Self::Bandwidth,
                Constraint::MaxRate => Self::MaxRate,
                Constraint::MaxConcurrency => Self::MaxConcurrency,
                Constraint::Fixed => Self::FixedPace,
                Constraint::FleetShare => Self::FleetShare,
            },
            HeldBy::SlowStart => Self::SlowStart,
            HeldBy::Queue => Self::Queue,
            HeldBy::Retry => Self::Retry,
            HeldBy::RobotsTxt => Self::RobotsTxt,
            HeldBy::Exit => Self::Exit,
            HeldBy::SharedFetch => Self::SharedFetch,
            HeldBy::Site => Self::Site,
        }
    }
}
