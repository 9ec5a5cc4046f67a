//! Learns which lanes a request draws on: a published quota, and a part of the site that has a
//! limit of its own. It also finds the hosts that are behind one limiter, or on one server.
//! `docs/budgets.md` says what is promised.

mod coincidence;
mod groups;
mod layout;
mod learner;
mod parts;
mod quotas;
mod servers;
mod tally;
mod trade_off;
mod trend;

pub use super::section::{LONGEST_WORD, Section};
pub use groups::{GroupChange, GroupFinder, Membership, Relation, Sighting};
pub use layout::{BudgetKind, Layout, LearnedBudget};
pub use learner::{Learner, ToldQuota};
pub use parts::{COSTLY_WAIT, PART_PREFIX, Part, Refusal};
pub use quotas::{ANONYMOUS, QuotaId, counted_id};
pub use servers::{Party, Ruling, Server, ServerFinder, Testimony};
pub use trend::Trend;
