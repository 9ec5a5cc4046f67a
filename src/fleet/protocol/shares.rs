//! The split of a budget that applies while Redis is down. It is agreed beforehand, and the shares
//! add up to one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{InstanceId, Members};

/// This much of a budget goes by use. The rest is split evenly, so that an idle instance can still
/// start.
const BY_USE: f64 = 0.9;

/// Each instance's fraction of the recent requests. An empty map gives even shares.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shares(BTreeMap<InstanceId, f64>);

impl Shares {
    pub(super) fn of_use(counts: impl Iterator<Item = (InstanceId, f64)> + Clone) -> Self {
        let total: f64 = counts.clone().map(|(_, count)| count).sum();
        let parts = counts.map(|(id, count)| (id, (count / total * 100.0).floor() / 100.0));
        Self(parts.filter(|&(_, part)| part > 0.0).collect())
    }

    pub(super) fn share(&self, id: InstanceId, members: &Members) -> f64 {
        let by_use =
            |id: &InstanceId| BY_USE * self.0.get(id).map_or(0.0, |part| part.clamp(0.0, 1.0));
        let taken: f64 = members
            .here
            .iter()
            .chain(&members.cut_off)
            .map(by_use)
            .sum();
        by_use(&id) + (1.0 - taken.min(BY_USE)) / members.size as f64
    }
}
