//! A host's other budgets as the API shows them.

use serde::{Deserialize, Serialize};

use crate::politeness::routes::BudgetKind;
use crate::scheduler::{LinkedStatus, rounded};

/// `docs/budgets.md` describes the fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BudgetReport {
    pub name: String,
    pub kind: String,
    pub evidence: String,
    pub paths: Vec<String>,
    pub constraint: String,
    pub rate_limit: f64,
    pub concurrency_limit: u32,
    pub learned_rate: Option<f64>,
    pub in_flight: u32,
    pub queued: usize,
    pub pause_seconds: f64,
    pub quota_remaining: Option<u64>,
    pub quota_reset_seconds: Option<f64>,
    pub attempts: u64,
    pub throttles: u64,
    pub stopped_by: Option<String>,
    pub cut_by: Option<String>,
}

impl BudgetReport {
    pub fn is_declared(&self) -> bool {
        self.is(BudgetKind::Declared)
    }

    pub(super) fn is(&self, kind: BudgetKind) -> bool {
        self.kind == <&str>::from(kind)
    }
}

impl From<LinkedStatus> for BudgetReport {
    fn from(
        LinkedStatus {
            name,
            kind,
            evidence,
            paths,
            status,
            refusals,
            count,
            ..
        }: LinkedStatus,
    ) -> Self {
        let remaining = count.map(|count| count.0);
        let reset = count.and_then(|count| count.1);
        // A quota that is spread until its reset allows this much. One that is spent shows as a
        // pause.
        let spread = remaining
            .zip(reset)
            .filter(|&(left, _)| left > 0 && kind == BudgetKind::Quota)
            .map(|(left, reset)| left as f64 / reset);
        Self {
            name,
            kind: <&str>::from(kind).into(),
            evidence,
            paths,
            constraint: status.constraint.as_str().into(),
            rate_limit: rounded(spread.map_or(status.rate, |spread| spread.min(status.rate))),
            concurrency_limit: status.window,
            learned_rate: status.learned.rate.map(rounded),
            in_flight: status.in_flight,
            queued: status.held,
            pause_seconds: (status.stopped_for() * 10.0).ceil() / 10.0,
            quota_remaining: remaining,
            quota_reset_seconds: reset.map(f64::ceil),
            attempts: status.attempts,
            throttles: refusals,
            stopped_by: status.stopped_by.map(|id| id.to_string()),
            cut_by: status.cut_by.map(|id| id.to_string()),
        }
    }
}
