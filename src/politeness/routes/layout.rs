//! What a host has learned of its lanes and its group, and the evidence for each.

use serde::{Deserialize, Serialize};

use super::groups::Membership;
use super::parts::{self, Part};
use super::quotas::{self, QuotaId, QuotaRoutes};
use super::servers::Server;
use crate::politeness::LaneId;
use crate::politeness::section::Section;

/// What a budget is for, as users are told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum BudgetKind {
    Path,
    /// A limit that a known service publishes. It only paces, and carries a wait to the service's
    /// other hosts.
    Service,
    Quota,
    /// A quota that the settings declare. It is no lane, and sets no pace.
    Declared,
    Part,
    /// Also one that a rule makes several hosts share.
    Host,
    Group,
    /// Hosts on one server, which have one share of it.
    Server,
}

impl BudgetKind {
    /// Why a budget exists that the settings have made. `name` is its name within its host or
    /// service.
    pub fn evidence_from_settings(self, name: &str) -> String {
        match self {
            Self::Path => format!(
                "A host rule sets a pace for {}.",
                name.trim_start_matches("path:")
            ),
            _ => "The service publishes this limit.".into(),
        }
    }
}

/// A lane that responses have shown.
pub struct LearnedBudget {
    pub lane: LaneId,
    pub kind: BudgetKind,
    pub evidence: String,
    /// The sections that it is known to cover.
    pub paths: Vec<String>,
}

/// What is known of a host's other budgets. It is saved and shared as it stands, so its spelling is
/// fixed. Empty lists are left out, because Redis's Lua would turn them into objects.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    #[serde(default, skip_serializing_if = "QuotaRoutes::is_empty")]
    pub quotas: QuotaRoutes,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Membership>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<Server>,
}

impl Layout {
    /// The number of things that it lists.
    pub fn size(&self) -> usize {
        let links = usize::from(self.group.is_some()) + usize::from(self.server.is_some());
        self.quotas.len() + self.parts.len() + links
    }

    /// Validates a layout from disk or from another instance.
    pub fn is_sound(&self) -> bool {
        self.quotas.len() <= quotas::MAX_ROUTES && self.parts.len() <= parts::MAX_PARTS
    }

    pub fn part_of(&self, section: &Section) -> Option<&Part> {
        parts::find(&self.parts, section)
    }

    pub fn lanes(&self) -> impl Iterator<Item = LaneId> {
        self.quotas
            .quotas()
            .map(QuotaId::lane)
            .chain(self.parts.iter().map(Part::lane))
    }

    pub fn budgets(&self) -> Vec<LearnedBudget> {
        self.describe(self.quotas.quotas(), self.parts.iter())
    }

    /// The lanes that a request for `section` may draw on, with one credential or another.
    pub fn budgets_for(&self, section: &Section) -> Vec<LearnedBudget> {
        self.describe(
            self.quotas.for_any_credential(section),
            self.part_of(section).into_iter(),
        )
    }

    fn describe<'a>(
        &self,
        quotas: impl Iterator<Item = &'a QuotaId>,
        parts: impl Iterator<Item = &'a Part>,
    ) -> Vec<LearnedBudget> {
        let quotas = quotas.map(|quota| LearnedBudget {
            lane: quota.lane(),
            kind: BudgetKind::Quota,
            evidence: quota.evidence(),
            paths: self.quotas.sections_of(quota),
        });
        let parts = parts.map(|part| LearnedBudget {
            lane: part.lane(),
            kind: BudgetKind::Part,
            evidence: part.evidence(),
            paths: vec![part.section.to_string()],
        });
        quotas.chain(parts).collect()
    }
}
