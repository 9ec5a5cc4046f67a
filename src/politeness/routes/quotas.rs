//! Learns which published quota a request draws on, from its credential and its section.

use serde::{Deserialize, Serialize};

use crate::politeness::LaneId;
use crate::politeness::section::Section;
use crate::signal::NameSource;

pub const MAX_ROUTES: usize = 128;
/// Further credentials are all known as `OTHERS`, and so share their quotas.
const MAX_CREDENTIALS: usize = 32;
pub const MAX_QUOTAS: usize = 64;
/// Names that sites give to their main quota.
const GENERAL_NAMES: [&str; 4] = ["core", "default", "global", "api"];

/// These stand where a credential's hash would.
pub const ANONYMOUS: &str = "none";
const OTHERS: &str = "others";

/// One count that a site keeps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuotaId {
    /// Policies that apply together are joined with `+`.
    pub name: String,
    pub source: NameSource,
    /// A keyed hash of the credential, or of the site's partition key.
    pub owner: String,
}

impl QuotaId {
    pub fn lane(&self) -> LaneId {
        LaneId::Quota(format!("quota:{} key:{}", self.name, self.owner).into())
    }

    pub fn evidence(&self) -> String {
        let named = match self.source {
            NameSource::Resource => "names this quota in X-RateLimit-Resource",
            NameSource::Bucket => "names this quota in X-RateLimit-Bucket",
            NameSource::Policy => "names this quota in its RateLimit fields",
            NameSource::Size => "publishes a quota of this size",
            NameSource::None => "publishes a quota",
        };
        let whose = match self.owner.as_str() {
            ANONYMOUS => "requests with no credential",
            OTHERS => "the credentials for which this host has no room",
            // Only a saved layout has this owner.
            "shared" => "several credentials",
            _ if self.source == NameSource::Bucket => {
                "one credential and any channel, guild or webhook in its paths"
            }
            _ => "one credential",
        };
        format!("The site {named}, for {whose}.")
    }

    /// Whether the name itself says that the quota is for some of the site, such as `section`.
    fn is_specific(&self, section: &Section) -> bool {
        let is_named = match self.source {
            NameSource::Resource | NameSource::Bucket => true,
            // A policy's name more often tells of its window, as "burst" and "daily" do.
            NameSource::Policy => section
                .as_str()
                .split(['/', '?', '$'])
                .any(|segment| segment == self.name),
            NameSource::Size | NameSource::None => false,
        };
        is_named && !GENERAL_NAMES.contains(&self.name.as_str())
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.name
            .split('+')
            .any(|name| other.name.split('+').any(|other| other == name))
    }
}

/// An example of a request, and the quota that it drew on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Route {
    credential: String,
    section: Section,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    quota: Option<QuotaId>,
}

/// A request is taken to draw on the quota of the examples that are most like it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct QuotaRoutes(Vec<Route>);

impl QuotaRoutes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn find(&self, credential: &str, section: &Section) -> Option<&QuotaId> {
        let (likeness, nearest) = self.nearest(self.known_as(credential), section);
        let votes = |route: &Route| {
            nearest
                .iter()
                .filter(|other| other.quota == route.quota)
                .count()
        };
        // Where nothing like it is known, a quota for one section is no guide.
        let applies = |route: &&&Route| {
            let is_specific = |quota: &QuotaId| {
                quota.is_specific(&route.section) && !is_widespread(&nearest, quota)
            };
            route
                .quota
                .as_ref()
                .is_some_and(|quota| likeness > 0 || !is_specific(quota))
        };
        nearest
            .iter()
            .filter(applies)
            .max_by_key(|route| votes(route))?
            .quota
            .as_ref()
    }

    /// The quota that this very section and credential last drew on.
    pub fn last_seen(&self, credential: &str, section: &Section) -> Option<&QuotaId> {
        self.of(self.known_as(credential))
            .find(|route| route.section == *section)?
            .quota
            .as_ref()
    }

    /// The quota that a response is about. `partition` is the hash of the site's own key for the
    /// count, if it gave one.
    pub fn identify(
        &self,
        credential: &str,
        section: &Section,
        name: String,
        source: NameSource,
        partition: Option<String>,
    ) -> QuotaId {
        let credential = self.known_as(credential);
        let known = match source {
            // A refusal often has fewer fields than a page.
            NameSource::None => self.find(credential, section),
            _ if partition.is_some() && credential != OTHERS => None,
            _ => self
                .of(credential)
                .filter_map(|route| route.quota.as_ref())
                .find(|quota| quota.name == name),
        };
        let owner = partition
            .filter(|_| credential != OTHERS)
            .unwrap_or(credential.into());
        known.cloned().unwrap_or(QuotaId {
            name,
            source,
            owner,
        })
    }

    /// Whether a request that drew on `quota`, or on none, shows anything new that there is room
    /// for.
    pub fn is_news(&self, credential: &str, section: &Section, quota: Option<&QuotaId>) -> bool {
        let expected = self.find(credential, section);
        let Some(quota) = quota else {
            // Some responses leave the fields out, so only an unknown section is taken to have no
            // quota.
            return expected.is_some() && self.nearest(self.known_as(credential), section).0 == 0;
        };
        if expected != Some(quota) {
            return self.has(quota) || self.quotas().count() < MAX_QUOTAS;
        }
        let (likeness, nearest) = self.nearest(self.known_as(credential), section);
        likeness == 0 && !is_widespread(&nearest, quota)
    }

    pub fn add(&mut self, credential: &str, section: &Section, quota: Option<QuotaId>) {
        let credential = self.known_as(credential).to_owned();
        self.push(Route {
            credential,
            section: section.clone(),
            quota,
        });
    }

    pub fn is_used_by_another(&self, quota: &QuotaId, credential: &str) -> bool {
        self.0
            .iter()
            .any(|route| route.quota.as_ref() == Some(quota) && route.credential != credential)
    }

    /// Once a site has counted two credentials as one, new ones are taken to belong there too.
    pub fn set_for_new_credentials(&mut self, example: Option<(&Section, &QuotaId)>) {
        match example {
            Some((section, quota)) => self.push(Route {
                credential: OTHERS.into(),
                section: section.clone(),
                quota: Some(quota.clone()),
            }),
            None => self.0.retain(|route| route.credential != OTHERS),
        }
    }

    /// The quotas that a new credential, for which there is room, has been taken to draw on.
    pub fn guessed_for(&self, credential: &str) -> impl Iterator<Item = &QuotaId> {
        let is_guess = self.known_as(credential) == OTHERS && !self.is_crowded();
        self.of(OTHERS)
            .filter_map(|route| route.quota.as_ref())
            .filter(move |_| is_guess)
    }

    /// Forgets the routes to the quotas that `is_outdated` picks, so that they are learned afresh.
    pub fn forget(&mut self, is_outdated: impl Fn(&QuotaId) -> bool) {
        self.0
            .retain(|route| !route.quota.as_ref().is_some_and(&is_outdated));
        let with_quotas: Vec<String> = self
            .0
            .iter()
            .filter(|route| route.quota.is_some())
            .map(|route| route.credential.clone())
            .collect();
        self.0
            .retain(|route| with_quotas.contains(&route.credential));
    }

    /// Whether the site has shown that `quota`, which `section` draws on, leaves some of the host
    /// out.
    pub fn is_narrower_than_host(
        &self,
        quota: &QuotaId,
        section: &Section,
        has_siblings: bool,
    ) -> bool {
        match quota.source {
            NameSource::Resource | NameSource::Bucket => true,
            NameSource::Policy => {
                let is_apart =
                    |other: &QuotaId| other.source == NameSource::Policy && !other.overlaps(quota);
                quota.is_specific(section) || !has_siblings && self.quotas().any(is_apart)
            }
            NameSource::Size | NameSource::None => false,
        }
    }

    pub fn has(&self, quota: &QuotaId) -> bool {
        self.0
            .iter()
            .any(|route| route.quota.as_ref() == Some(quota))
    }

    pub fn has_buckets(&self) -> bool {
        self.0
            .iter()
            .filter_map(|route| route.quota.as_ref())
            .any(|quota| quota.source == NameSource::Bucket)
    }

    pub fn is_crowded(&self) -> bool {
        self.credentials().count() >= MAX_CREDENTIALS || self.quotas().count() >= MAX_QUOTAS
    }

    /// Each quota once.
    pub fn quotas(&self) -> impl Iterator<Item = &QuotaId> {
        let is_first = |&(index, route): &(usize, &Route)| {
            self.0[..index]
                .iter()
                .all(|other| other.quota != route.quota)
        };
        self.0
            .iter()
            .enumerate()
            .filter(is_first)
            .filter_map(|(_, route)| route.quota.as_ref())
    }

    /// The quotas that a request for `section` draws on, with one credential or another.
    pub fn for_any_credential(&self, section: &Section) -> impl Iterator<Item = &QuotaId> {
        self.quotas().filter(move |&quota| {
            self.credentials()
                .any(|known| self.find(known, section) == Some(quota))
        })
    }

    /// The sections in which `quota` has been seen.
    pub fn sections_of(&self, quota: &QuotaId) -> Vec<String> {
        let routes = self
            .0
            .iter()
            .filter(|route| route.quota.as_ref() == Some(quota));
        let mut sections: Vec<String> = routes.map(|route| route.section.to_string()).collect();
        sections.sort();
        sections.dedup();
        sections
    }

    fn push(&mut self, route: Route) {
        self.0.retain(|known| {
            (&known.credential, &known.section) != (&route.credential, &route.section)
        });
        if self.0.len() >= MAX_ROUTES {
            let examples = |index: &usize| {
                self.0
                    .iter()
                    .filter(|other| other.quota == self.0[*index].quota)
                    .count()
            };
            let oldest_of_the_most = (0..self.0.len()).rev().max_by_key(examples).unwrap_or(0);
            self.0.remove(oldest_of_the_most);
        }
        self.0.push(route);
    }

    fn known_as<'a>(&self, credential: &'a str) -> &'a str {
        let is_own = credential == ANONYMOUS
            || self.of(credential).next().is_some()
            || self.of(OTHERS).next().is_none() && self.credentials().count() < MAX_CREDENTIALS;
        if is_own { credential } else { OTHERS }
    }

    fn credentials(&self) -> impl Iterator<Item = &str> {
        let is_first = |&(index, route): &(usize, &Route)| {
            self.0[..index]
                .iter()
                .all(|other| other.credential != route.credential)
        };
        self.0
            .iter()
            .enumerate()
            .filter(is_first)
            .map(|(_, route)| route.credential.as_str())
    }

    fn of<'a>(&'a self, credential: &str) -> impl Iterator<Item = &'a Route> {
        self.0
            .iter()
            .filter(move |route| route.credential == credential)
    }

    fn nearest(&self, credential: &str, section: &Section) -> (usize, Vec<&Route>) {
        let likeness = self
            .of(credential)
            .map(|route| section.likeness(&route.section))
            .max()
            .unwrap_or(0);
        (
            likeness,
            self.of(credential)
                .filter(|route| section.likeness(&route.section) == likeness)
                .collect(),
        )
    }
}

/// Discord's buckets leave out the channel, guild or webhook, each of which is counted apart.
pub fn counted_id(path: &str) -> Option<&str> {
    path.split('/')
        .skip_while(|segment| !["channels", "guilds", "webhooks"].contains(segment))
        .nth(1)
}

/// Whether `quota` has been seen in two unlike sections, and so is taken to cover every section
/// that is not known.
fn is_widespread(routes: &[&Route], quota: &QuotaId) -> bool {
    let mut sections = routes
        .iter()
        .filter(|route| route.quota.as_ref() == Some(quota))
        .map(|route| &route.section);
    sections
        .next()
        .is_some_and(|first| sections.any(|other| first.likeness(other) == 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn teach(
        routes: &mut QuotaRoutes,
        credential: &str,
        path: &str,
        name: Option<&str>,
        source: NameSource,
    ) {
        let section = Section::of(path);
        let quota =
            name.map(|name| routes.identify(credential, &section, name.into(), source, None));
        if routes.is_news(credential, &section, quota.as_ref()) {
            routes.add(credential, &section, quota);
        }
    }

    fn taught(source: NameSource, examples: &[(&str, Option<&str>)]) -> QuotaRoutes {
        let mut routes = QuotaRoutes::default();
        for &(path, name) in examples.iter() {
            teach(&mut routes, "a", path, name, source);
        }
        routes
    }

    fn names<const N: usize>(routes: &QuotaRoutes, paths: [&str; N]) -> [String; N] {
        paths.map(|path| {
            routes
                .find("a", &Section::of(path))
                .map_or("-".into(), |quota| quota.name.clone())
        })
    }

    #[test]
    fn a_request_draws_on_the_quota_of_its_nearest_example() {
        let examples = [
            ("/repos/o/r", Some("core")),
            ("/search/issues?q=1", Some("search")),
            ("/search/code?q=1", Some("code")),
        ];
        let paths = [
            "/repos/p/s/issues",
            "/search/issues?q=2",
            "/search/code",
            "/users/x",
        ];
        assert_eq!(
            names(&taught(NameSource::Resource, &examples), paths),
            ["core", "search", "code", "core"]
        );
    }

    #[test]
    fn a_quota_that_is_named_for_one_section_covers_others_only_once_it_is_seen_in_two() {
        for source in [NameSource::Resource, NameSource::Policy] {
            let mut routes = taught(source, &[("/search?q=1", Some("search"))]);
            assert_eq!(names(&routes, ["/search/x", "/item/1"]), ["search", "-"]);
            teach(&mut routes, "a", "/find", Some("search"), source);
            assert_eq!(names(&routes, ["/item/1"]), ["search"]);
        }
        assert_eq!(
            names(
                &taught(NameSource::Policy, &[("/search", Some("burst"))]),
                ["/item/1"]
            ),
            ["burst"]
        );
    }

    #[test]
    fn a_section_with_no_quota_goes_free_but_a_page_that_omits_the_fields_changes_nothing() {
        let routes = taught(
            NameSource::Size,
            &[
                ("/data/1", Some("limit-9")),
                ("/blog/1", None),
                ("/data/x", None),
            ],
        );
        assert_eq!(
            names(&routes, ["/data/x", "/blog/2", "/other"]),
            ["limit-9", "-", "limit-9"]
        );
    }

    #[test]
    fn endless_credentials_names_and_paths_fill_only_so_much() {
        let mut routes = QuotaRoutes::default();
        for number in 0..200 {
            teach(
                &mut routes,
                &number.to_string(),
                "/a",
                Some("core"),
                NameSource::Resource,
            );
        }
        assert_eq!(routes.quotas().count(), MAX_CREDENTIALS + 1);
        assert_eq!(
            routes.find("new", &Section::of("/a")).unwrap().owner,
            OTHERS
        );
        for number in 0..600 {
            let path = format!(
                "/{}/{}",
                "b".repeat(1 + number % 20),
                "c".repeat(1 + number / 40)
            );
            teach(
                &mut routes,
                "1",
                &path,
                Some(&format!("n{}", number % 70)),
                NameSource::Bucket,
            );
        }
        assert!(routes.quotas().count() <= MAX_QUOTAS && routes.len() == MAX_ROUTES);
        assert_eq!(routes.find("2", &Section::of("/a")).unwrap().owner, "2");
    }
}
