//! What a host and the leader of its fleet tell each other. These go through Redis, so a change
//! makes a new protocol.

use serde::{Deserialize, Serialize};

use super::capacity::Timing;
pub use super::lane::{LaneView, Lease, Share};
use super::{AttemptTarget, Attribution, Draw, Outcome};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PermitEvent {
    /// `waited` is whether the sender's rate delayed the request, and `filled` whether it filled
    /// the sender's window.
    Sent {
        waited: bool,
        filled: bool,
        target: Option<AttemptTarget>,
    },
    /// Only the sender knows the path, and so which lanes the outcome concerns.
    Ended(Box<(Outcome, Attribution)>),
    Released(Option<Timing>),
    Refunded,
}

impl PermitEvent {
    /// Whether it may call for a pause, a cut or a block.
    pub fn is_urgent(&self) -> bool {
        matches!(self, Self::Ended(ended) if ended.0.is_trouble())
    }

    /// Whether the leader loses nothing by hearing of it a moment later, with the permit's release.
    pub fn can_linger(&self) -> bool {
        let has_count = |outcome: &Outcome| {
            outcome
                .signal()
                .is_some_and(|signal| signal.quota.is_some())
        };
        matches!(self, Self::Ended(ended) if !ended.0.is_trouble() && !has_count(&ended.0))
    }
}

/// The leader's permission to send one request now.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub id: u64,
    pub draw: Draw,
    pub is_check: bool,
}
