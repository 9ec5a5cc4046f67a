//! The budgets that settings give a request.

use std::sync::Arc;
use std::time::Duration;

use super::bandwidth::MaxBandwidth;
use super::quota::Quota;
use crate::net::origin::Host;
use crate::politeness::routes::BudgetKind;
use crate::politeness::{LaneId, Limits};

/// A budget that a request draws on, and the limits that the rules set for it.
pub struct BudgetSpec {
    pub key: BudgetKey,
    pub kind: BudgetKind,
    pub limits: Limits,
    /// Whether it holds only until the host's responses count a quota.
    pub yields_to_quota: bool,
    pub slow_rest: Option<SlowRest>,
    pub max_bandwidth: MaxBandwidth,
    /// In a host's budget, the quotas that are declared for the request.
    pub quotas: Vec<QuotaSpec>,
}

/// A declared quota, for all of a host's budget or for the paths of one rule.
#[derive(Clone, PartialEq)]
pub struct QuotaSpec {
    pub quota: Quota,
    pub paths: Option<String>,
}

impl QuotaSpec {
    /// What its requests are counted under. A change of the quota's count leaves that as it is.
    pub fn scope(&self, host: &BudgetKey) -> String {
        format!("{}{}", host.as_str(), self.for_paths())
    }

    pub fn name(&self, host: &BudgetKey) -> String {
        format!("{} quota:{}{}", host.as_str(), self.quota, self.for_paths())
    }

    fn for_paths(&self) -> String {
        let paths = self.paths.as_ref();
        paths.map_or(String::new(), |paths| format!(" path:{paths}"))
    }
}

/// An attempt that takes longer than `slower_than` keeps its place in the window for `rest` more.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SlowRest {
    pub slower_than: Duration,
    pub rest: Duration,
}

impl BudgetSpec {
    pub fn new(key: BudgetKey, kind: BudgetKind, limits: Limits) -> Self {
        Self {
            key,
            kind,
            limits,
            yields_to_quota: false,
            slow_rest: None,
            max_bandwidth: None,
            quotas: Vec::new(),
        }
    }

    /// Set if it is a lane of the request's host.
    pub fn lane(&self) -> Option<LaneId> {
        let name = self
            .key
            .split()
            .1
            .filter(|_| self.kind == BudgetKind::Path)?;
        Some(LaneId::Path(name.into()))
    }
}

/// Names what shares a rate, a window and a pause.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum BudgetKey {
    Host(Host),
    /// `domain:example.com`, `rule:` and the rule's patterns, `known:` and a service, or
    /// `group:example.com`.
    Shared(Arc<str>),
    /// A host's budget or a known service, a space, and what it is for within that:
    /// `example.com path:/search`.
    Within(Arc<str>),
}

impl BudgetKey {
    /// The reverse of `as_str`.
    pub fn named(name: &str) -> Self {
        match Host::parse(name) {
            Ok(host) => Self::Host(host),
            Err(_) if name.contains(' ') => Self::Within(name.into()),
            Err(_) => Self::Shared(name.into()),
        }
    }

    pub fn within(&self, scope: &str) -> Self {
        Self::Within(format!("{} {scope}", self.as_str()).into())
    }

    /// The name of one of this budget's lanes.
    pub fn of_lane(&self, lane: &LaneId) -> String {
        match lane.name() {
            Some(name) => format!("{} {name}", self.as_str()),
            None => self.as_str().into(),
        }
    }

    /// The name of the budget that this one is within, or its own, and what it is for there.
    pub fn split(&self) -> (&str, Option<&str>) {
        self.as_str()
            .split_once(' ')
            .map_or((self.as_str(), None), |(wider, scope)| (wider, Some(scope)))
    }

    pub fn as_str(&self) -> &str {
        match self {
            Self::Host(host) => host.as_str(),
            Self::Shared(name) | Self::Within(name) => name,
        }
    }
}
