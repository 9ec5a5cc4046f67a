//! What a request may take of a site's spare capacity, and what it took.

use serde::{Deserialize, Serialize};

use super::kind::PageKind;
use crate::politeness::Seconds;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub max_share: f64,
    pub role: ShareRole,
    /// Whether its section is known to cost the site far more than others, or has a lower share.
    pub is_dear: bool,
    pub haste: Haste,
}

/// The share is a guess, which must not cost a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Haste {
    None,
    /// It would run out of time, so it waits only for the site to have room.
    Hurried,
    /// It nearly has, so the share does not hold it at all.
    Overdue,
}

/// Which budget keeps a host's share. Where instances disagree, the later one holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ShareRole {
    /// The host's own.
    #[default]
    Host,
    /// The same, but it does not ease off while a neighbour is a witness.
    Bystander,
    /// The same, but its pages go one at a time, to show whether other hosts slow them.
    Witness,
    /// That of the server that the host is on.
    Member,
    /// This budget is that server's.
    Server,
}

impl Claim {
    pub const fn of(max_share: f64) -> Self {
        Self {
            max_share,
            role: ShareRole::Host,
            is_dear: false,
            haste: Haste::None,
        }
    }

    pub fn strictest(self, other: Self) -> Self {
        Self {
            max_share: self.max_share.min(other.max_share),
            role: self.role.max(other.role),
            is_dear: self.is_dear && other.is_dear,
            haste: self.haste.min(other.haste),
        }
    }
}

/// What a request was charged when it was admitted, before its true cost was known.
#[derive(Clone, Copy, Debug)]
pub struct Charge {
    pub claim: Claim,
    /// The seconds of waiting that one second of a worker costs. It is zero if nothing is charged.
    pub(super) price: f64,
    pub(super) estimate: Seconds,
}

impl Charge {
    pub fn free(claim: Claim) -> Self {
        Self {
            claim,
            price: 0.0,
            estimate: 0.0,
        }
    }
}

/// How long a served page took at the site, its body included.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Timing {
    pub kind: PageKind,
    pub took: Seconds,
}

impl Timing {
    /// Validates what another instance has sent.
    pub fn is_sound(&self) -> bool {
        self.took.is_finite() && self.took >= 0.0
    }
}
