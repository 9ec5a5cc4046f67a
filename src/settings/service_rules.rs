//! What a known service makes of a request's policy and budgets, where the user's rules leave that
//! to it.

use super::bandwidth;
use super::budget::{BudgetKey, BudgetSpec};
use super::contact::SenderProof;
use super::known_services::{Ceilings, KnownService, ServicePath};
use super::policy::{Overrides, Policy, Sharing};
use super::request_facts::RequestFacts;
use crate::net::origin::Origin;
use crate::politeness::Limits;
use crate::politeness::routes::BudgetKind;

/// Requests that leave evenly arrive unevenly, so a published rate is kept with this much to spare.
pub(super) const SHARE_OF_RATE: f64 = 0.95;

/// A service, and for each key the user's own rule, if one takes that key out of its hands.
pub struct ServiceEntry<F> {
    pub service: &'static KnownService,
    pub rule_for: F,
}

impl<'a, F: Fn(&str) -> Option<&'a Overrides>> ServiceEntry<F> {
    pub fn apply_to_host(&self, policy: &mut Policy) {
        policy.service = Some(self.service);
        self.in_force(self.service.ceilings).lower(policy);
        if let Some(pause) = self
            .service
            .min_pause
            .filter(|_| (self.rule_for)("min_pause").is_none())
        {
            policy.min_pause = policy.min_pause.max(pause);
            if (self.rule_for)("max_pause").is_none() {
                policy.max_pause = policy.max_pause.max(pause);
            }
        }
        if (self.rule_for)("block_statuses").is_none() {
            policy.block_statuses.extend(&self.service.block_statuses);
        }
        // To leave a budget that a user's rule shares would raise that rule's ceiling.
        if self.service.shares_a_budget
            && policy.budget != Sharing::Rule
            && (self.rule_for)("budget").is_none()
        {
            policy.budget = Sharing::Service;
        }
    }

    pub fn host_limits(&self, limits: Limits) -> Limits {
        limits.strictest(self.in_force(self.service.ceilings).in_place_of(limits))
    }

    /// `/w/api.php/../index.php` is no API, so every reading of the path must match.
    pub fn apply_to_path(&self, origin: &Origin, path: &str, policy: &mut Policy) {
        let is_api = self.service.paths.iter().any(|rule| {
            rule.skips_robots && rule.is_for(origin) && rule.paths.always_matches(path)
        });
        if is_api && (self.rule_for)("robots").is_none() {
            policy.exempt_from_robots_txt();
        }
    }

    /// All the service's hosts share each.
    pub fn budgets(
        &self,
        facts: &RequestFacts<'_>,
        policy: &Policy,
        host: &BudgetSpec,
    ) -> Vec<BudgetSpec> {
        let spec = |(rule, ceilings): (&ServicePath, Ceilings)| BudgetSpec {
            key: BudgetKey::Shared(self.service.budget_name().into())
                .within(&format!("service:{}", rule.name)),
            limits: ceilings.in_place_of(host.limits.for_a_lane()),
            kind: BudgetKind::Service,
            yields_to_quota: rule.until_counted,
            slow_rest: rule.slow_rest,
            max_bandwidth: ceilings.max_bandwidth,
            quotas: Vec::new(),
        };
        self.paced_paths(facts, policy).map(spec).collect()
    }

    pub fn path_ceilings(&self, facts: &RequestFacts<'_>, policy: &Policy) -> Vec<Ceilings> {
        self.paced_paths(facts, policy)
            .map(|(_, ceilings)| ceilings)
            .collect()
    }

    fn paths(
        &self,
        facts: &RequestFacts<'_>,
        policy: &Policy,
    ) -> impl Iterator<Item = &ServicePath> {
        let applies = move |rule: &&ServicePath| {
            rule.is_for(facts.origin)
                && facts.path.is_some_and(|path| rule.paths.matches(path))
                && !rule
                    .unless
                    .iter()
                    .any(|sender| sender.is_shown_by(facts, &policy.contact))
        };
        self.service.paths.iter().filter(applies)
    }

    fn paced_paths(
        &self,
        facts: &RequestFacts<'_>,
        policy: &Policy,
    ) -> impl Iterator<Item = (&ServicePath, Ceilings)> {
        let rules = self
            .paths(facts, policy)
            .map(|rule| (rule, self.in_force(rule.ceilings)));
        rules.filter(|(_, ceilings)| *ceilings != Ceilings::default())
    }

    /// Whether a user's rule lifts a ceiling that this request would have.
    pub fn is_lifted(&self, facts: &RequestFacts<'_>, policy: &Policy) -> bool {
        let paths = self.paths(facts, policy).map(|rule| rule.ceilings);
        paths
            .chain([self.service.ceilings])
            .any(|ceilings| self.in_force(ceilings) != ceilings)
    }

    /// A rule that asks for less lifts nothing, since the ceiling may cover other hosts too.
    fn in_force(&self, ceilings: Ceilings) -> Ceilings {
        let rate = (self.rule_for)("max_rate").and_then(|rule| rule.max_rate.as_ref());
        let window =
            (self.rule_for)("max_concurrency").and_then(|rule| rule.max_concurrency.as_ref());
        let flow = (self.rule_for)("max_bandwidth").and_then(|rule| rule.max_bandwidth.as_ref());
        Ceilings {
            max_bandwidth: ceilings.max_bandwidth.filter(|&ceiling| {
                flow.is_none_or(|(own, _)| own.is_some_and(|own| own <= ceiling))
            }),
            max_rate: ceilings
                .max_rate
                .filter(|ceiling| rate.is_none_or(|(own, _)| own <= ceiling)),
            max_concurrency: ceilings
                .max_concurrency
                .filter(|ceiling| window.is_none_or(|(own, _)| own <= ceiling)),
        }
    }
}

impl KnownService {
    pub fn misses_a_contact(&self, facts: &RequestFacts<'_>, policy: &Policy) -> bool {
        self.asks_for_contact
            && ![SenderProof::Contact, SenderProof::Email]
                .iter()
                .any(|sender| sender.is_shown_by(facts, &policy.contact))
    }
}

impl Ceilings {
    pub fn lower(self, policy: &mut Policy) {
        policy.max_rate = policy.max_rate.min(self.max_rate.unwrap_or(f64::INFINITY));
        policy.max_concurrency = policy
            .max_concurrency
            .min(self.max_concurrency.unwrap_or(u32::MAX));
        policy.max_bandwidth = bandwidth::lower(policy.max_bandwidth, self.max_bandwidth);
    }

    fn in_place_of(self, limits: Limits) -> Limits {
        let rate = self
            .max_rate
            .map_or(limits.max_rate, |rate| rate * SHARE_OF_RATE);
        let window = self.max_concurrency.unwrap_or(limits.max_concurrency);
        Limits {
            start_rate: rate,
            max_rate: rate,
            start_concurrency: window,
            max_concurrency: window,
            ..limits
        }
    }
}
