//! `[[hosts]]` rules: which policy and which budgets a request gets.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::budget::{BudgetKey, BudgetSpec, QuotaSpec};
use super::error::SettingsError;
use super::host_pattern::Pattern;
use super::inherited::{InheritedProxy, NoProxy};
use super::known_services::KnownService;
use super::layers::{SettingsSection, Source, Spot};
use super::path_patterns::Paths;
use super::path_rules::{self, adds_a_limit};
use super::policy::{KEYS, Mode, Overrides, Policy, Sharing};
use super::pools::DIRECT;
use super::request_facts::RequestFacts;
use super::service_rules::ServiceEntry;
use super::site_tls::ClientFiles;
use crate::net::origin::Origin;
use crate::politeness::Claim;
use crate::politeness::routes::BudgetKind;

#[derive(Debug)]
pub struct Rules {
    defaults: Arc<Policy>,
    default_overrides: Overrides,
    has_preferred_pool: bool,
    /// The defaults for each inherited proxy, and the hosts that are exempt from those.
    inherited: Vec<(InheritedProxy, Arc<Policy>)>,
    no_proxy: NoProxy,
    rules: Vec<Rule>,
}

#[derive(Debug)]
struct Rule {
    patterns: Vec<Pattern>,
    paths: Option<Paths>,
    overrides: Overrides,
    /// Whether it has a `path`, and makes a budget for that.
    paces_paths: bool,
}

impl Rules {
    pub fn read(
        root: &mut SettingsSection,
        of_flags: Vec<SettingsSection>,
    ) -> Result<Self, SettingsError> {
        let mut section = root.section("defaults")?;
        let default_overrides = Overrides::read(&mut section)?;
        section.finish()?;
        let mut defaults = Policy::default();
        default_overrides.apply_to(&mut defaults);
        let rules = of_flags
            .into_iter()
            .chain(root.sections("hosts")?)
            .map(Rule::read)
            .collect::<Result<_, _>>()?;
        Ok(Self {
            defaults: Arc::new(defaults),
            default_overrides,
            has_preferred_pool: false,
            inherited: Vec::new(),
            no_proxy: NoProxy::default(),
            rules,
        })
    }

    /// Makes `pool` the default, unless a flag or a variable names another.
    pub fn prefer_pool(&mut self, pool: &str) {
        if !self
            .default_overrides
            .pool
            .as_ref()
            .is_some_and(is_above_files)
        {
            Arc::make_mut(&mut self.defaults).pool = pool.into();
            self.has_preferred_pool = true;
        }
    }

    pub fn default_max_wait(&self) -> Duration {
        self.defaults.max_wait
    }

    pub fn default_pool(&self) -> &str {
        &self.defaults.pool
    }

    /// Whether the settings name the default pool, be it `direct`.
    pub fn names_a_default_pool(&self) -> bool {
        self.has_preferred_pool || self.default_overrides.pool.is_some()
    }

    /// Whether the default pool stands before an inherited proxy. As a variable, that beats
    /// `direct` in a file.
    pub fn has_own_route(&self) -> bool {
        self.defaults.pool != DIRECT
            || self
                .default_overrides
                .pool
                .as_ref()
                .is_some_and(is_above_files)
    }

    pub(super) fn inherit(&mut self, proxies: &[InheritedProxy], no_proxy: NoProxy) {
        for proxy in proxies {
            let policy = Policy {
                pool: proxy.pool_name(),
                ..(*self.defaults).clone()
            };
            self.inherited.push((proxy.clone(), Arc::new(policy)));
        }
        self.no_proxy = no_proxy;
    }

    /// A request's policy, and the budgets that rules give it: those of its paths, a known
    /// service's, and then its host's.
    pub fn resolve(&self, facts: &RequestFacts<'_>) -> (Arc<Policy>, SmallVec<[BudgetSpec; 1]>) {
        let mut policy = self.policy(facts.origin);
        let origin = facts.origin;
        let mut host = BudgetSpec::new(
            self.budget(origin, &policy),
            BudgetKind::Host,
            policy.limits(),
        );
        let rules: Vec<&Rule> = self
            .for_path(facts)
            .filter(|rule| rule.paths.is_some())
            .collect();
        host.max_bandwidth = policy.max_bandwidth;
        host.quotas = quotas(&policy, &rules);
        let is_exempt = self.exempts_for_a_credential(facts);
        if rules.is_empty() && policy.service.is_none() && !is_exempt {
            return (policy, [host].into());
        }
        let mut budgets = path_budgets(&host.key, &policy, rules);
        let own = Arc::make_mut(&mut policy);
        for rule in self.for_path(facts).rev() {
            rule.overrides.apply_to(own);
        }
        host.limits.claim = Claim {
            // The host's other pages must not wait out what these owe.
            is_dear: own.max_share.0 < host.limits.claim.max_share,
            ..own.limits().claim
        };
        if is_exempt {
            own.exempt_from_robots_txt();
        }
        if let Some(service) = own.service {
            let hosts_entry = self.entry(service, RequestFacts::of_origin(origin));
            host.limits = hosts_entry.host_limits(host.limits);
            let entry = self.entry(service, *facts);
            budgets.extend(entry.budgets(facts, own, &host));
            if let Some(path) = facts.path {
                entry.apply_to_path(origin, path, own);
            }
        }
        budgets.push(host);
        (policy, budgets)
    }

    /// The budgets of all of an origin's paths, and then its host's.
    pub fn all_budgets(&self, origin: &Origin) -> SmallVec<[BudgetSpec; 1]> {
        let (policy, mut host) = self.resolve(&RequestFacts::of_origin(origin));
        let rules: Vec<&Rule> = self
            .rules
            .iter()
            .filter(|rule| rule.matches(origin))
            .collect();
        host[0].quotas = quotas(&policy, &rules);
        path_budgets(&host[0].key, &policy, rules)
            .into_iter()
            .chain(host)
            .collect()
    }

    /// The policy of a whole origin, for what is settled before there is a request.
    pub fn policy(&self, origin: &Origin) -> Arc<Policy> {
        let mut policy = self.own_policy(origin);
        if let Some(service) = KnownService::of(origin).filter(|_| policy.known_services) {
            self.entry(service, RequestFacts::of_origin(origin))
                .apply_to_host(Arc::make_mut(&mut policy));
        }
        policy
    }

    pub fn denies(&self, facts: &RequestFacts<'_>) -> bool {
        self.resolve(facts).0.deny
    }

    /// The policy for one of the scraper's own services. It goes as it would without us: by the
    /// scraper's own proxy, if it has one.
    pub fn left_alone(&self, origin: &Origin) -> Arc<Policy> {
        let inherited = self.inherited_policy(origin);
        let pool = inherited.map_or(DIRECT, |policy| &policy.pool);
        Arc::new(Policy::left_alone(pool.into()))
    }

    /// What each rule with a `path` makes of the origin's policy.
    pub fn path_policies(&self, origin: &Origin) -> Vec<Policy> {
        let mut policies = Vec::new();
        for rule in self
            .rules
            .iter()
            .filter(|rule| rule.paths.is_some() && rule.matches(origin))
        {
            let mut policy = Arc::unwrap_or_clone(self.policy(origin));
            rule.overrides.apply_to(&mut policy);
            policies.push(policy);
        }
        policies
    }

    /// Each key, its value for a request, and what gave it. The pace keys are the host's, or a
    /// known service's.
    pub fn explain(&self, facts: &RequestFacts<'_>) -> Vec<(&'static str, String, String)> {
        let mut host = (*self.policy(facts.origin)).clone();
        let request = self.resolve(facts).0;
        let entry = host.service.map(|service| self.entry(service, *facts));
        for ceilings in entry
            .iter()
            .flat_map(|entry| entry.path_ceilings(facts, &request))
        {
            ceilings.lower(&mut host);
        }
        let users_host = self.own_policy(facts.origin);
        let mut users_request = (*users_host).clone();
        for rule in self.for_path(facts).rev() {
            rule.overrides.apply_to(&mut users_request);
        }
        let explain = |(&key, (value, users_value)): (&&'static str, (String, String))| {
            let mut rules = self
                .for_path(facts)
                .filter(|rule| !adds_a_limit(key) || rule.paths.is_none());
            let is_exempt = key == "robots" && self.exempts_for_a_credential(facts);
            let from_credential =
                (is_exempt && value != users_value).then(|| "the request's API credential".into());
            let from_service = host
                .service
                .filter(|_| value != users_value)
                .map(|service| format!("the known service {}", service.name));
            let from_rule =
                rules.find_map(|rule| Some(format!("{} ({rule})", rule.overrides.spot(key)?)));
            let from_upstream =
                (key == "pool" && self.has_preferred_pool).then(|| "`upstream`".into());
            let from_defaults = self.default_overrides.spot(key).map(Spot::to_string);
            let source = from_credential
                .or(from_service)
                .or(from_rule)
                .or(from_upstream)
                .or(from_defaults);
            (key, value, source.unwrap_or("the default".into()))
        };
        KEYS.iter()
            .zip(shown(&host, &request).zip(shown(&users_host, &users_request)))
            .map(explain)
            .collect()
    }

    /// Whether a known service gives the whole origin lower ceilings than the user's settings do.
    pub fn is_slowed_by_service(&self, origin: &Origin) -> bool {
        let own = self.own_policy(origin).limits();
        let (_, budgets) = self.resolve(&RequestFacts::of_origin(origin));
        budgets.iter().any(|one| {
            one.limits.max_rate < own.max_rate || one.limits.max_concurrency < own.max_concurrency
        })
    }

    pub fn lifts_a_published_limit(&self, facts: &RequestFacts<'_>, policy: &Policy) -> bool {
        policy
            .service
            .is_some_and(|service| self.entry(service, *facts).is_lifted(facts, policy))
    }

    pub fn count(&self) -> usize {
        self.rules.len()
    }

    pub fn budget(&self, origin: &Origin, policy: &Policy) -> BudgetKey {
        let host = &origin.host;
        let shared = match policy.budget {
            Sharing::Host => None,
            Sharing::Service => policy.service.and_then(KnownService::hosts_budget),
            Sharing::Domain if host.ip().is_some() => None,
            Sharing::Domain => {
                psl::domain_str(host.as_str()).map(|domain| format!("domain:{domain}"))
            }
            Sharing::Rule => {
                let asking = self
                    .matching(origin)
                    .find(|rule| rule.overrides.budget.is_some());
                let rule = asking.or_else(|| self.matching(origin).next());
                rule.map(Rule::budget_name)
                    .or_else(|| policy.service?.hosts_budget())
            }
        };
        shared.map_or_else(
            || BudgetKey::Host(host.clone()),
            |name| BudgetKey::Shared(name.into()),
        )
    }

    pub fn pools_named(&self) -> impl Iterator<Item = &(String, Spot)> {
        let all = self
            .rules
            .iter()
            .map(|rule| &rule.overrides)
            .chain([&self.default_overrides]);
        all.filter_map(|overrides| overrides.pool.as_ref())
    }

    pub fn client_files(&self) -> impl Iterator<Item = (ClientFiles, &Spot, &Spot)> {
        let all = self
            .rules
            .iter()
            .map(|rule| &rule.overrides)
            .chain([&self.default_overrides]);
        all.filter_map(Overrides::client_files)
    }

    /// A warning for each `verify = false`.
    pub fn unverified(&self) -> impl Iterator<Item = String> {
        let all = self
            .rules
            .iter()
            .map(|rule| (&rule.overrides, rule.matches_text()));
        all.chain([(&self.default_overrides, "any host".into())]).filter_map(|(overrides, hosts)| {
            let (_, spot) = overrides.verify.as_ref().filter(|(verifies, _)| !verifies)?;
            Some(format!("{spot}: verify = false accepts any certificate from {hosts}, so others can pose as the site"))
        })
    }

    /// A warning for each `quota` or `max_bandwidth` that its own mode makes void.
    pub fn unenforced(&self) -> impl Iterator<Item = String> {
        let all = self.rules.iter().map(|rule| &rule.overrides);
        all.chain([&self.default_overrides])
            .filter_map(|overrides| {
                let mut policy = (*self.defaults).clone();
                overrides.apply_to(&mut policy);
                let quota = overrides
                    .quota
                    .as_ref()
                    .filter(|(quotas, _)| !quotas.is_empty());
                let bandwidth = overrides
                    .max_bandwidth
                    .as_ref()
                    .filter(|(most, _)| most.is_some());
                let spot = quota.map(|set| &set.1).or(bandwidth.map(|set| &set.1))?;
                (policy.mode() != Mode::Enforce).then(|| {
                    format!("{spot}: this is not kept while `observe` is on or `polite` is off")
                })
            })
    }

    /// Whether robots.txt is not for this request. A rule that sets `robots` has the last word.
    fn exempts_for_a_credential(&self, facts: &RequestFacts<'_>) -> bool {
        let sets_robots = |rule: &Rule| rule.overrides.robots.is_some();
        facts.has_api_credential() && !self.for_path(facts).any(sets_robots)
    }

    /// A key is lifted by a rule that names the host and sets that key, unless a rule for any host
    /// has set it first.
    fn entry<'a>(
        &'a self,
        service: &'static KnownService,
        facts: RequestFacts<'a>,
    ) -> ServiceEntry<impl Fn(&str) -> Option<&'a Overrides> + 'a> {
        let names_host = move |rule: &Rule| {
            rule.patterns
                .iter()
                .any(|pattern| pattern.names(facts.origin))
        };
        let rule_for = move |key: &str| {
            let setting = || {
                self.for_path(&facts)
                    .filter(|rule| rule.overrides.spot(key).is_some())
            };
            let of_host = || {
                setting()
                    .find(|rule| rule.paths.is_none())
                    .filter(|rule| names_host(rule))
            };
            setting()
                .find(|rule| rule.paths.is_some() && names_host(rule))
                .or_else(of_host)
                .map(|rule| &rule.overrides)
        };
        ServiceEntry { service, rule_for }
    }

    /// What the user's settings alone give an origin.
    fn own_policy(&self, origin: &Origin) -> Arc<Policy> {
        let inherited = self
            .inherited_policy(origin)
            .filter(|_| !self.has_own_route());
        let mut policy = inherited.unwrap_or(&self.defaults).clone();
        // Last to first, so that the first rule to set a key wins.
        for rule in self.matching(origin).rev() {
            rule.overrides.apply_to(Arc::make_mut(&mut policy));
        }
        policy
    }

    fn inherited_policy(&self, origin: &Origin) -> Option<&Arc<Policy>> {
        let mut policies = self.inherited.iter();
        let (_, policy) = policies.find(|(proxy, _)| proxy.serves(origin))?;
        (!self.no_proxy.exempts(origin)).then_some(policy)
    }

    /// The rules for all of an origin.
    fn matching(&self, origin: &Origin) -> impl DoubleEndedIterator<Item = &Rule> {
        self.rules
            .iter()
            .filter(|rule| rule.paths.is_none() && rule.matches(origin))
    }

    /// The same, and those for the request's path.
    fn for_path(&self, facts: &RequestFacts<'_>) -> impl DoubleEndedIterator<Item = &Rule> {
        let has_path = |paths: &Paths| facts.path.is_some_and(|path| paths.matches(path));
        self.rules.iter().filter(move |rule| {
            rule.matches(facts.origin) && rule.paths.as_ref().is_none_or(has_path)
        })
    }
}

fn is_above_files((_, spot): &(String, Spot)) -> bool {
    !matches!(spot.source, Source::File(_))
}

/// In the order of `KEYS`.
fn shown(host: &Policy, request: &Policy) -> impl Iterator<Item = String> {
    let limits = host.limits();
    let host = Policy {
        start_rate: limits.start_rate,
        start_concurrency: limits.start_concurrency,
        ..host.clone()
    };
    let is_hosts = |key| adds_a_limit(key) || key == "budget";
    let values = host.shown().into_iter().zip(request.shown());
    KEYS.iter()
        .zip(values)
        .map(move |(&key, (hosts, own))| if is_hosts(key) { hosts } else { own })
}

/// The host's, and then those of `rules` that have a `path`. Of rules with the same, the first wins.
fn quotas(host: &Policy, rules: &[&Rule]) -> Vec<QuotaSpec> {
    let mut declared = SmallVec::<[_; 2]>::new();
    declared.push((None, &host.quota));
    for rule in rules {
        if let (Some(paths), Some((quotas, _))) = (&rule.paths, &rule.overrides.quota)
            && declared
                .iter()
                .all(|(known, _)| *known != Some(&paths.text))
        {
            declared.push((Some(&paths.text), quotas));
        }
    }
    let specs = declared.into_iter().flat_map(|(paths, quotas)| {
        quotas.iter().map(move |&quota| QuotaSpec {
            quota,
            paths: paths.cloned(),
        })
    });
    specs.collect()
}

/// Rules with the same `path` make one budget. Longer patterns come first, as the narrowest.
fn path_budgets(host: &BudgetKey, policy: &Policy, rules: Vec<&Rule>) -> SmallVec<[BudgetSpec; 1]> {
    let pacing = rules.into_iter().filter(|rule| rule.paces_paths);
    let mut rules: Vec<(&str, &Overrides)> = pacing
        .filter_map(|rule| Some((rule.paths.as_ref()?.text.as_str(), &rule.overrides)))
        .collect();
    rules.sort_by_key(|&(text, _)| (std::cmp::Reverse(text.len()), text));
    let spec = |alike: &[(&str, &Overrides)]| {
        let key = host.within(&format!("path:{}", alike[0].0));
        path_rules::budget(key, policy, alike.iter().map(|&(_, overrides)| overrides))
    };
    rules.chunk_by(|a, b| a.0 == b.0).map(spec).collect()
}

impl std::fmt::Display for Rule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "match = {}", self.matches_text())?;
        self.paths
            .iter()
            .try_for_each(|paths| write!(f, ", path = {}", paths.text))
    }
}

impl Rule {
    fn read(mut section: SettingsSection) -> Result<Self, SettingsError> {
        let patterns = section.get("match", Pattern::parse_list)?;
        let paths = section.get("path", Paths::parse)?;
        let overrides = Overrides::read(&mut section)?;
        let missing = section.required(
            "match",
            r#"name the rule's hosts, as in match = "*.example.com""#,
        );
        section.finish()?;
        paths
            .iter()
            .try_for_each(|_| path_rules::check(&overrides))?;
        let paces_paths = paths.is_some() && path_rules::sets_a_pace(&overrides);
        Ok(Self {
            patterns: patterns
                .filter(|patterns| !patterns.is_empty())
                .ok_or(missing)?,
            paths,
            overrides,
            paces_paths,
        })
    }

    fn matches(&self, origin: &Origin) -> bool {
        self.patterns.iter().any(|pattern| pattern.matches(origin))
    }

    /// Made of the patterns rather than the rule's position, so that it survives edits to other
    /// rules.
    fn budget_name(&self) -> String {
        format!("rule:{}", self.matches_text())
    }

    fn matches_text(&self) -> String {
        self.patterns
            .iter()
            .map(|pattern| pattern.text.as_str())
            .collect::<Vec<_>>()
            .join(",")
    }
}
