//! `[[hosts]]` rules: which policy and which budget a destination gets.

use std::sync::Arc;

use config::ValueKind;
use http::{HeaderValue, header, request};
use smallvec::SmallVec;

use super::SettingsError;
use super::layers::{Section, Source, Spot};
use super::policy::{KEYS, Overrides, Policy, Sharing};
use super::values::{self, Invalid};
use crate::net::origin::{Host, Origin, split_port};
use crate::politeness::Limits;

#[derive(Debug)]
pub struct Rules {
    defaults: Arc<Policy>,
    default_overrides: Overrides,
    has_preferred_pool: bool,
    rules: Vec<Rule>,
}

#[derive(Debug)]
struct Rule {
    patterns: Vec<Pattern>,
    overrides: Overrides,
}

/// What rules may know of a request. A tunnel shows only its origin.
#[derive(Clone, Copy)]
#[expect(dead_code, reason = "today's rules match only the origin")]
pub struct RequestFacts<'a> {
    pub origin: &'a Origin,
    /// With the query.
    pub path: Option<&'a str>,
    /// The `Authorization` field. A budget's name reaches disk and Redis, so it may hold only a keyed hash of this.
    pub credential: Option<&'a HeaderValue>,
}

impl<'a> RequestFacts<'a> {
    pub fn of_origin(origin: &'a Origin) -> Self {
        Self { origin, path: None, credential: None }
    }

    pub fn of_request(origin: &'a Origin, head: &'a request::Parts) -> Self {
        let path = head.uri.path_and_query().map(|path| path.as_str());
        Self { origin, path, credential: head.headers.get(header::AUTHORIZATION) }
    }
}

/// A budget that a request draws on, and the limits that the rules set for it.
pub struct BudgetSpec {
    pub key: BudgetKey,
    pub limits: Limits,
}

/// Names what shares a rate, a window and a pause.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum BudgetKey {
    Host(Host),
    /// `domain:example.com`, or `rule:` and the rule's patterns.
    Shared(Arc<str>),
}

impl BudgetKey {
    /// The reverse of `as_str`.
    pub fn named(name: &str) -> Self {
        Host::parse(name).map_or_else(|_| Self::Shared(name.into()), Self::Host)
    }
    pub fn as_str(&self) -> &str {
        match self {
            Self::Host(host) => host.as_str(),
            Self::Shared(name) => name,
        }
    }
}

impl Rules {
    pub fn read(root: &mut Section) -> Result<Self, SettingsError> {
        let mut section = root.section("defaults")?;
        let default_overrides = Overrides::read(&mut section)?;
        section.finish()?;
        let mut defaults = Policy::default();
        default_overrides.apply_to(&mut defaults);
        let rules = root.sections("hosts")?.into_iter().map(Rule::read).collect::<Result<_, _>>()?;
        Ok(Self { defaults: Arc::new(defaults), default_overrides, has_preferred_pool: false, rules })
    }

    /// Makes `pool` the default, unless the environment names another.
    pub fn prefer_pool(&mut self, pool: &str) {
        if !self.default_overrides.pool.as_ref().is_some_and(|(_, spot)| spot.source == Source::Environment) {
            Arc::make_mut(&mut self.defaults).pool = pool.into();
            self.has_preferred_pool = true;
        }
    }

    /// A request's policy, and its budgets: the narrowest first, and the host's last.
    pub fn resolve(&self, facts: &RequestFacts<'_>) -> (Arc<Policy>, SmallVec<[BudgetSpec; 1]>) {
        let policy = self.policy(facts.origin);
        let host = BudgetSpec { key: self.budget(facts.origin, &policy), limits: policy.limits() };
        (policy, [host].into())
    }

    /// The policy of a whole origin, for what is settled before there is a request.
    pub fn policy(&self, origin: &Origin) -> Arc<Policy> {
        let mut policy = self.defaults.clone();
        // Last to first, so that the first rule to set a key wins.
        for rule in self.matching(origin).rev() {
            rule.overrides.apply_to(Arc::make_mut(&mut policy));
        }
        policy
    }

    /// Each key, its value for `origin`, and what gave it.
    pub fn explain(&self, origin: &Origin) -> Vec<(&'static str, String, String)> {
        let source = |(index, key): (usize, &str)| {
            let from_rule = self
                .matching(origin)
                .find_map(|rule| Some(format!("{} (match = {})", rule.overrides.spots()[index]?, rule.matches_text())));
            let from_upstream = (key == "pool" && self.has_preferred_pool).then(|| "`upstream`".into());
            let from_defaults = self.default_overrides.spots()[index].map(Spot::to_string);
            from_rule.or(from_upstream).or(from_defaults).unwrap_or("the default".into())
        };
        let sources = KEYS.iter().copied().enumerate().map(source);
        let policy = self.policy(origin);
        let limits = policy.limits();
        let in_force =
            Policy { start_rate: limits.start_rate, start_concurrency: limits.start_concurrency, ..(*policy).clone() };
        KEYS.iter().zip(in_force.shown()).zip(sources).map(|((&key, value), source)| (key, value, source)).collect()
    }

    pub fn count(&self) -> usize {
        self.rules.len()
    }

    pub fn budget(&self, origin: &Origin, policy: &Policy) -> BudgetKey {
        let host = &origin.host;
        let shared = match policy.budget {
            Sharing::Host => None,
            Sharing::Domain if host.ip().is_some() => None,
            Sharing::Domain => psl::domain_str(host.as_str()).map(|domain| format!("domain:{domain}")),
            Sharing::Rule => {
                let asking = self.matching(origin).find(|rule| rule.overrides.budget.is_some());
                asking.or_else(|| self.matching(origin).next()).map(Rule::budget_name)
            }
        };
        shared.map_or_else(|| BudgetKey::Host(host.clone()), |name| BudgetKey::Shared(name.into()))
    }

    pub fn pools_named(&self) -> impl Iterator<Item = &(String, Spot)> {
        let all = self.rules.iter().map(|rule| &rule.overrides).chain([&self.default_overrides]);
        all.filter_map(|overrides| overrides.pool.as_ref())
    }

    fn matching(&self, origin: &Origin) -> impl DoubleEndedIterator<Item = &Rule> {
        self.rules.iter().filter(|rule| rule.patterns.iter().any(|pattern| pattern.matches(origin)))
    }
}

impl Rule {
    fn read(mut section: Section) -> Result<Self, SettingsError> {
        let patterns = section.get("match", |value| values::list(value, Pattern::parse))?;
        let overrides = Overrides::read(&mut section)?;
        let missing = section.missing("match", r#"name the rule's hosts, as in match = "*.example.com""#);
        section.finish()?;
        Ok(Self { patterns: patterns.filter(|patterns| !patterns.is_empty()).ok_or(missing)?, overrides })
    }

    /// Made of the patterns rather than the rule's position, so that it survives edits to other rules.
    fn budget_name(&self) -> String {
        format!("rule:{}", self.matches_text())
    }

    fn matches_text(&self) -> String {
        self.patterns.iter().map(|pattern| pattern.text.as_str()).collect::<Vec<_>>().join(",")
    }
}

#[derive(Debug)]
struct Pattern {
    text: String,
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Debug)]
enum Hosts {
    All,
    Below(Host),
    Exactly(Host),
}

impl Pattern {
    fn parse(value: &ValueKind) -> Result<Self, Invalid> {
        let what = r#"a host with no scheme or path, such as "example.com", "*.example.com" or "example.com:8443""#;
        values::scalar(value, what, |text| {
            let (name, port) = split_port(text).ok()?;
            let hosts = match name.strip_prefix("*.") {
                _ if name == "*" => Hosts::All,
                Some(parent) => Hosts::Below(Host::parse(parent).ok().filter(|parent| parent.ip().is_none())?),
                None => Hosts::Exactly(Host::parse(name).ok()?),
            };
            Some(Self { text: text.to_lowercase(), hosts, port })
        })
    }

    fn matches(&self, origin: &Origin) -> bool {
        self.port.is_none_or(|port| port == origin.port)
            && match &self.hosts {
                Hosts::All => true,
                Hosts::Below(parent) => origin.host.is_below(parent.as_str()),
                Hosts::Exactly(host) => origin.host == *host,
            }
    }
}
