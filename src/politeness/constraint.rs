//! What holds a host's requests back.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Constraint {
    None,
    Paused(PauseCause),
    Blocked,
    Quota,
    CrawlDelay,
    /// Slow start, or the limit that refusals have shown.
    LearnedRate,
    Window,
    /// `max_share` of what the site can spare.
    Share,
    MaxRate,
    MaxConcurrency,
    /// `max_bandwidth` slows the responses that fill the window.
    Bandwidth,
    /// The start values, with `adaptive = false`.
    Fixed,
    /// Part of the fleet is out of touch with Redis.
    FleetShare,
}

impl Constraint {
    /// Whether the settings, and not the site, set it.
    pub fn is_a_ceiling(self) -> bool {
        matches!(self, Self::MaxRate | Self::MaxConcurrency | Self::Fixed)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Paused(cause) => cause.as_str(),
            Self::Blocked => "blocked",
            Self::CrawlDelay => "crawl-delay",
            Self::Quota => "quota",
            Self::LearnedRate => "learned-rate",
            Self::Window => "window",
            Self::FleetShare => "fleet-share",
            Self::Share => "share",
            Self::Bandwidth => "bandwidth",
            Self::MaxRate | Self::MaxConcurrency | Self::Fixed => "ceiling",
        }
    }

    pub fn explanation(self) -> &'static str {
        match self {
            Self::None => "Nothing holds this host back; the clients set the pace.",
            Self::Paused(PauseCause::RetryAfter) => "The site asked for a pause.",
            Self::Paused(PauseCause::Quota) => "A quota is spent for now.",
            Self::Paused(PauseCause::Backoff) => {
                "The site refused or kept failing, and gave no wait."
            }
            Self::Quota => "The site's published quota is being spread until its reset.",
            Self::Paused(PauseCause::Operator) => {
                "An operator paused this host; `politeproxy resume` lifts that."
            }
            Self::Blocked => {
                "The site has blocked the crawl. One request will probe after the cool-down, or after `politeproxy resume`."
            }
            Self::CrawlDelay => "robots.txt asks for this gap between pages.",
            Self::LearnedRate => "Requests go at the rate learned so far.",
            Self::Window => "As many requests are in flight as the site has been seen to take.",
            Self::FleetShare => {
                "Held to a fixed share of the budget, since this or another instance is cut off."
            }
            Self::Share => {
                "The site has become slower, and the crawl is testing whether it is the cause."
            }
            Self::MaxRate => "Held at the configured ceiling `max_rate`; raise it to go faster.",
            Self::MaxConcurrency => {
                "Held at the configured ceiling `max_concurrency`; raise it to go faster."
            }
            Self::Bandwidth => "Responses are read no faster than `max_bandwidth` allows.",
            Self::Fixed => "Held at `start_rate` and `start_concurrency`, since `adaptive` is off.",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PauseCause {
    /// The site said how long.
    RetryAfter,
    /// A quota is spent, be it one that the site publishes or one that the settings declare.
    Quota,
    /// The site refused or kept failing, and gave no hint.
    Backoff,
    /// `politeproxy pause`.
    Operator,
}

impl PauseCause {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::RetryAfter => "retry-after",
            Self::Quota => "quota",
            Self::Backoff => "backoff",
            Self::Operator => "operator",
        }
    }
}
