//! Learns which budgets a request draws on besides its host's: a published quota, a part of the site that has a limit
//! of its own, and a group of hosts behind one limiter. Pure: time is an argument. `docs/budgets.md` has the rules.

mod attribution;
mod coincidence;
mod groups;
mod learner;
mod parts;
mod quotas;
mod section;
mod sharing;
mod tally;

use serde::{Deserialize, Serialize};

pub use attribution::{Attribution, BudgetKind, COSTLY_WAIT};
pub use groups::{GroupChange, GroupFinder, Membership, Relation, Sighting};
pub use learner::{Learner, ToldQuota};
pub use parts::Part;
pub use quotas::{ANONYMOUS, QuotaId, QuotaRoutes, counted_id};
pub use section::Section;

/// What is known of a host's other budgets. It is saved and shared as it stands, so its spelling is fixed. Empty
/// lists are left out, because Redis's Lua would turn them into objects.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    #[serde(default, skip_serializing_if = "QuotaRoutes::is_empty")]
    pub quotas: QuotaRoutes,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Membership>,
}

impl Layout {
    pub fn is_empty(&self) -> bool {
        self.size() == 0
    }

    /// The number of things that it lists.
    pub fn size(&self) -> usize {
        self.quotas.len() + self.parts.len() + usize::from(self.group.is_some())
    }

    /// Validates a layout from disk or from another instance.
    pub fn is_sound(&self) -> bool {
        self.quotas.len() <= quotas::MAX_ROUTES && self.parts.len() <= parts::MAX_PARTS
    }

    pub fn part_of(&self, section: &Section) -> Option<&Part> {
        parts::find(&self.parts, section)
    }

    /// The name of each budget, and the evidence for it. Only a group's name stands alone: the others are within a host.
    pub fn budgets(&self) -> Vec<(String, String)> {
        self.describe(self.quotas.quotas(), self.parts.iter())
    }

    /// The same for the budgets that a request for `section` may draw on, with one credential or another.
    pub fn budgets_for(&self, section: &Section) -> Vec<(String, String)> {
        self.describe(self.quotas.for_any_credential(section), self.part_of(section).into_iter())
    }

    /// What the budget with this name is known to cover.
    pub fn paths_of(&self, name: &str) -> Vec<String> {
        match name.split_once(':') {
            Some(("path" | "part", paths)) => vec![paths.into()],
            _ => self
                .quotas
                .quotas()
                .filter(|quota| quota.name() == name)
                .flat_map(|quota| self.quotas.sections_of(quota))
                .collect(),
        }
    }

    fn describe<'a>(
        &self,
        quotas: impl Iterator<Item = &'a QuotaId>,
        parts: impl Iterator<Item = &'a Part>,
    ) -> Vec<(String, String)> {
        let (quotas, parts) = (quotas.map(|it| (it.name(), it.evidence())), parts.map(|it| (it.name(), it.evidence())));
        quotas.chain(parts).chain(self.group.iter().map(|it| (it.name(), it.evidence()))).collect()
    }
}

/// The evidence for a budget that a rule has made, from its name within the host.
pub fn path_evidence(name: &str) -> String {
    match name.strip_prefix("path:") {
        Some(paths) => format!("A host rule sets a pace for {paths}."),
        None => "The service publishes this limit.".into(),
    }
}
