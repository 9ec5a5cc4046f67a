//! What the settings, the known services and robots.txt allow a request.

use serde::{Deserialize, Serialize};

use super::{Claim, Seconds, ShareRole};

/// The ceilings of a lane or a group that the user has not set, as a multiple of a host's: out of
/// the way.
const ROOM: u32 = 1000;

/// How robots.txt's Crawl-delay applies to a request.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RobotsRole {
    /// A page. It is sent at least this long after the last page.
    Page(Seconds),
    Exempt,
    /// The fetch of robots.txt itself. The controller ignores it, since a small static file says
    /// nothing about pages.
    Robots,
}

impl RobotsRole {
    pub fn has_delay(self) -> bool {
        matches!(self, Self::Page(delay) if delay > 0.0)
    }
}

/// What the settings and robots.txt allow a request.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub start_rate: f64,
    pub max_rate: f64,
    pub start_concurrency: u32,
    pub max_concurrency: u32,
    pub claim: Claim,
    pub adaptive: bool,
    pub max_pause: Seconds,
    pub min_pause: Seconds,
    /// The first cool-down after a block. `None` turns the breaker off.
    pub cooldown: Option<Seconds>,
    pub role: RobotsRole,
}

impl Limits {
    /// Validates limits that another instance has sent.
    pub fn are_sound(&self) -> bool {
        self.start_rate > 0.0
            && self.max_rate > 0.0
            && self.start_concurrency > 0
            && self.max_concurrency > 0
            && self.claim.max_share > 0.0
    }

    /// For a lane of a host with these limits. It holds nothing back until it has learned a limit
    /// of its own.
    pub fn for_a_lane(self) -> Self {
        let roomy = self.roomy();
        Self {
            start_rate: roomy.max_rate,
            ..roomy
        }
    }

    /// For a group that a host with these limits is in. Its rate starts slowly, and only its hosts
    /// have ceilings.
    pub fn for_a_group(self) -> Self {
        Self {
            adaptive: true,
            ..self.roomy()
        }
    }

    /// For the server that a host with these limits is on. Only its share holds anything back.
    pub fn for_a_server(self) -> Self {
        let claim = Claim {
            role: ShareRole::Server,
            ..self.claim
        };
        Self {
            claim,
            ..self.for_a_lane()
        }
    }

    fn roomy(self) -> Self {
        let window = self.max_concurrency.saturating_mul(ROOM);
        let max_rate = self.max_rate * f64::from(ROOM);
        Self {
            max_rate,
            start_concurrency: window,
            max_concurrency: window,
            cooldown: None,
            ..self
        }
    }

    /// The stricter of each pair of limits, since requests under different rules can share one
    /// budget.
    pub fn strictest(self, other: Self) -> Self {
        Self {
            start_rate: self.start_rate.min(other.start_rate),
            max_rate: self.max_rate.min(other.max_rate),
            start_concurrency: self.start_concurrency.min(other.start_concurrency),
            max_concurrency: self.max_concurrency.min(other.max_concurrency),
            claim: self.claim.strictest(other.claim),
            adaptive: self.adaptive && other.adaptive,
            max_pause: self.max_pause.max(other.max_pause),
            min_pause: self.min_pause.max(other.min_pause),
            cooldown: self.cooldown.or(other.cooldown),
            role: self.role,
        }
    }
}
