//! The limits that services publish, from `known_services.toml`. They only ever tighten a user's
//! pace.

use std::sync::LazyLock;
use std::time::Duration;

use super::bandwidth::{self, MaxBandwidth};
use super::budget::SlowRest;
use super::contact::SenderProof;
use super::error::SettingsError;
use super::host_pattern::Pattern;
use super::layers::SettingsSection;
use super::path_patterns::Paths;
use super::values::{self, choice};
use crate::net::origin::{Host, Origin};

static SERVICES: LazyLock<Vec<KnownService>> = LazyLock::new(|| {
    let read = || {
        let mut root =
            SettingsSection::of_text("known_services.toml", include_str!("known_services.toml"))?;
        root.sections("hosts")?
            .into_iter()
            .map(KnownService::read)
            .collect::<Result<_, _>>()
    };
    read().expect("the tests read this file")
});

/// Spares a request for any other host the reading of every pattern.
static DOMAINS: LazyLock<foldhash::HashSet<&str>> = LazyLock::new(|| {
    SERVICES
        .iter()
        .flat_map(|service| &service.patterns)
        .filter_map(Pattern::host)
        .map(last_two_labels)
        .collect()
});

#[derive(Debug)]
pub struct KnownService {
    pub name: String,
    pub limits: String,
    pub source: String,
    pub checked: String,
    pub(super) asks_for_contact: bool,
    patterns: Vec<Pattern>,
    pub(super) shares_a_budget: bool,
    pub(super) ceilings: Ceilings,
    pub(super) min_pause: Option<Duration>,
    pub(super) block_statuses: Vec<u16>,
    pub(super) paths: Vec<ServicePath>,
}

#[derive(Debug)]
pub struct ServicePath {
    pub(super) name: String,
    /// Empty for all of the service's hosts.
    hosts: Vec<Pattern>,
    pub(super) paths: Paths,
    pub(super) unless: Vec<SenderProof>,
    pub(super) until_counted: bool,
    pub(super) ceilings: Ceilings,
    pub(super) slow_rest: Option<SlowRest>,
    pub(super) skips_robots: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Ceilings {
    pub max_rate: Option<f64>,
    pub max_concurrency: Option<u32>,
    pub max_bandwidth: MaxBandwidth,
}

impl PartialEq for KnownService {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl KnownService {
    pub fn of(origin: &Origin) -> Option<&'static Self> {
        DOMAINS.get(last_two_labels(&origin.host))?;
        SERVICES.iter().find(|service| {
            service
                .patterns
                .iter()
                .any(|pattern| pattern.matches(origin))
        })
    }

    /// The budget of all its hosts, if one limit covers all their pages.
    pub fn hosts_budget(&self) -> Option<String> {
        self.shares_a_budget.then(|| self.budget_name())
    }

    pub(super) fn budget_name(&self) -> String {
        format!("known:{}", self.name.to_lowercase().replace(' ', "-"))
    }

    fn read(mut section: SettingsSection) -> Result<Self, SettingsError> {
        let service = Self {
            name: section.require("name", values::text)?,
            limits: section.require("limits", values::text)?,
            source: section.require("source", values::text)?,
            checked: section.require("checked", values::text)?,
            asks_for_contact: section
                .get("asks_for_contact", values::boolean)?
                .unwrap_or(false),
            patterns: section.require("match", Pattern::parse_list)?,
            shares_a_budget: section
                .get("budget", |value| choice(value, &[("rule", ())]))?
                .is_some(),
            ceilings: Ceilings::read(&mut section)?,
            min_pause: section.get("min_pause", values::duration)?,
            block_statuses: section
                .get("block_statuses", |value| values::statuses(value, 200))?
                .unwrap_or_default(),
            paths: section
                .sections("paths")?
                .into_iter()
                .map(ServicePath::read)
                .collect::<Result<_, _>>()?,
        };
        section.finish().map(|()| service)
    }
}

impl ServicePath {
    pub(super) fn is_for(&self, origin: &Origin) -> bool {
        self.hosts.is_empty() || self.hosts.iter().any(|host| host.matches(origin))
    }

    fn read(mut section: SettingsSection) -> Result<Self, SettingsError> {
        let slow_rest = match section.get("slower_than", values::duration)? {
            Some(slower_than) => Some(SlowRest {
                slower_than,
                rest: section.require("rest", values::duration)?,
            }),
            None => None,
        };
        let path = Self {
            name: section.require("name", values::text)?,
            hosts: section
                .get("match", Pattern::parse_list)?
                .unwrap_or_default(),
            paths: section.require("path", Paths::parse)?,
            unless: section
                .get("unless", |value| values::list(value, values::variant))?
                .unwrap_or_default(),
            until_counted: section
                .get("until_counted", values::boolean)?
                .unwrap_or(false),
            ceilings: Ceilings::read(&mut section)?,
            slow_rest,
            skips_robots: section
                .get("robots", |value| choice(value, &[("ignore", ())]))?
                .is_some(),
        };
        section.finish().map(|()| path)
    }
}

impl Ceilings {
    fn read(section: &mut SettingsSection) -> Result<Self, SettingsError> {
        let max_rate = section.get("max_rate", values::rate)?;
        Ok(Self {
            max_rate,
            max_concurrency: section.get("max_concurrency", values::count)?,
            max_bandwidth: section.get("max_bandwidth", bandwidth::parse)?.flatten(),
        })
    }
}

fn last_two_labels(host: &Host) -> &str {
    let name = host.as_str();
    let dot = name
        .bytes()
        .enumerate()
        .rev()
        .filter(|&(_, byte)| byte == b'.')
        .nth(1);
    dot.map_or(name, |(at, _)| &name[at + 1..])
}

#[cfg(test)]
mod tests {
    use http::HeaderMap;
    use url::{Position, Url};

    use super::*;
    use crate::settings::service_rules::SHARE_OF_RATE;
    use crate::settings::tests::load;
    use crate::settings::{BudgetSpec, Policy, RequestFacts, RobotsMode};

    const LOOSE: &str = "[defaults]\nstart_rate = 500\nmax_rate = 500\nmax_concurrency = 500\n";
    const WIKI: &str = "https://de.wikipedia.org/w/api.php?action=query";

    #[test]
    fn wikimedias_media_keep_to_their_bandwidth_unless_a_rule_names_the_host() {
        let bytes = |settings: &str| {
            let (_, budgets) = resolve(settings, "https://upload.wikimedia.org/a.jpg", None);
            budgets.last().unwrap().max_bandwidth.map(|most| most.0)
        };
        let rule = "[[hosts]]\nmatch = 'upload.wikimedia.org'\nmax_bandwidth = ";
        assert_eq!(bytes(""), Some(25e6 / 8.0));
        assert_eq!(
            bytes("[defaults]\nmax_bandwidth = '9MB/s'"),
            Some(25e6 / 8.0)
        );
        assert_eq!(bytes("[defaults]\nmax_bandwidth = '1MB/s'"), Some(1e6));
        assert_eq!(bytes(&format!("{rule}'9MB/s'")), Some(9e6));
        assert_eq!(bytes(&format!("{rule}'none'")), None);
    }

    fn resolve(
        settings: &str,
        url: &str,
        field: Option<(&'static str, &str)>,
    ) -> (Policy, Vec<BudgetSpec>) {
        let url = Url::parse(url).unwrap();
        let headers: HeaderMap = field
            .iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect();
        let origin = Origin::of_url(&url).unwrap();
        let path = Some(&url[Position::BeforePath..]);
        let rules = load(settings, &[], &[]).unwrap().rules;
        let (policy, budgets) = rules.resolve(&RequestFacts {
            origin: &origin,
            path,
            headers: Some(&headers),
        });
        ((*policy).clone(), budgets.into_vec())
    }

    fn per_minute(settings: &str, url: &str, field: Option<(&'static str, &str)>) -> f64 {
        let rates = resolve(settings, url, field)
            .1
            .into_iter()
            .map(|budget| budget.limits.max_rate);
        (rates.fold(f64::INFINITY, f64::min) * 6000.0).round() / 100.0
    }

    #[test]
    fn every_entry_has_a_source_and_a_date() {
        assert!(SERVICES.len() >= 10);
        for service in &*SERVICES {
            assert!(
                Url::parse(&service.source).is_ok()
                    && service.checked.parse::<jiff::civil::Date>().is_ok()
            );
            assert!(
                include_str!("../../docs/services.md").contains(&service.name),
                "{}",
                service.name
            );
        }
    }

    #[test]
    fn a_request_gets_the_limit_that_its_service_gives_such_a_sender() {
        let agent = |value| Some(("user-agent", value));
        for (url, field, published) in [
            ("https://export.arxiv.org/api/query?id_list=1", None, 20.0),
            ("https://nominatim.openstreetmap.org/search?q=a", None, 60.0),
            ("https://musicbrainz.org/ws/2/artist", None, 60.0),
            (
                "https://eutils.ncbi.nlm.nih.gov/entrez/eutils/esearch.fcgi?db=a",
                None,
                180.0,
            ),
            (
                "https://eutils.ncbi.nlm.nih.gov/entrez/eutils/esearch.fcgi?api_key=a",
                None,
                600.0,
            ),
            ("https://web.archive.org/cdx/search/cdx?url=a", None, 24.0),
            ("https://data.sec.gov/submissions/a.json", None, 600.0),
            (WIKI, None, 10.0),
            (WIKI, agent("Scrapy/2.14.0 (+https://scrapy.org)"), 10.0),
            (
                "https://de.wikipedia.org/w/api.php?mailto=ops@tides.example",
                None,
                10.0,
            ),
            (WIKI, agent("@scope/client@1.2.3"), 10.0),
            (WIKI, agent("TideBot/1 (https://tides.example)"), 200.0),
            (WIKI, agent("TideBot/1 (ops@tides.example)"), 200.0),
            ("https://api.crossref.org/works/10.1/a", None, 300.0),
            (
                "https://api.crossref.org/works?query=a",
                agent("TideBot/1 (https://tides.example)"),
                60.0,
            ),
            (
                "https://api.crossref.org/v1/journals/1/works?mailto=ops%40tides.example",
                None,
                180.0,
            ),
            (
                "https://api.crossref.org/works/10.1/a",
                agent("TideBot/1 (mailto:ops@tides.example)"),
                600.0,
            ),
            (WIKI, Some(("authorization", "Bearer a")), 200.0),
            (WIKI, Some(("cookie", "GeoIP=a; dewikiSession=b")), 200.0),
            (WIKI, Some(("cookie", "GeoIP=a; WMF-Uniq=session")), 10.0),
            (
                "https://api.wikimedia.org/core/v1/wikipedia/en/page/Tide",
                None,
                10.0,
            ),
            ("https://de.wikipedia.org/wiki/Ebbe", None, 1200.0),
            ("https://gerrit.wikimedia.org/r/changes/", None, 60.0),
            ("https://export.arxiv.org/pdf/1706.03762", None, 120.0),
            ("https://oauth.reddit.com/r/tides/new", None, 100.0),
            (
                "https://api.open-meteo.com/v1/forecast",
                None,
                5000.0 / 60.0,
            ),
            ("https://tides.readthedocs.io/en/latest/", None, 240.0),
            (
                "https://tides.readthedocs.io/_/downloads/en/latest/pdf/",
                None,
                60.0,
            ),
            ("https://api.openalex.org/works", None, 6000.0),
            ("https://api.github.com/repos/a/b", None, 1.0),
            (
                "https://api.github.com/search/issues",
                Some(("authorization", "Bearer a")),
                30.0,
            ),
        ] {
            let rate = per_minute(LOOSE, url, field);
            assert!(
                (rate - published * SHARE_OF_RATE).abs() < 0.01,
                "{url} {field:?}: {rate}"
            );
        }
        assert_eq!(
            per_minute(&format!("{LOOSE}contact = 'ops@tides.example'"), WIKI, None),
            190.0
        );
        for url in [
            "https://arxiv.org/abs/1706.03762",
            "https://customer-api.open-meteo.com/v1/forecast?apikey=a",
            "https://notwikipedia.org/w/api.php",
            "http://sec.gov.test/",
        ] {
            assert_eq!(per_minute(LOOSE, url, None), 30_000.0, "{url}");
        }
    }

    #[test]
    fn wikimedias_limits_on_requests_at_once_hold_over_all_the_hosts_that_they_are_for() {
        let token = Some(("authorization", "Bearer a"));
        for (path, hosts, field, at_once) in [
            ("/w/api.php", ["de.wikipedia", "www.wikidata"], None, 1),
            ("/w/api.php", ["de.wikipedia", "www.wikidata"], token, 3),
            ("/api/rest_v1/a", ["de.wikipedia", "wikimedia"], None, 3),
            ("/core/v1/a", ["api.wikimedia"; 2], token, 3),
            ("/wiki/A", ["de.wikipedia", "commons.wikimedia"], None, 9),
            ("/wikipedia/a.png", ["upload.wikimedia"; 2], None, 2),
            ("/a", ["gitlab.wikimedia", "phabricator.wikimedia"], None, 1),
            ("/sparql?query=a", ["query.wikidata"; 2], None, 1),
        ] {
            let [one, other] = hosts.map(|host| {
                let (_, budgets) = resolve(LOOSE, &format!("https://{host}.org{path}"), field);
                let narrowest = budgets
                    .into_iter()
                    .min_by_key(|one| one.limits.max_concurrency);
                narrowest.unwrap()
            });
            assert_eq!(one.limits.max_concurrency, at_once, "{path}");
            assert_eq!(one.key, other.key, "{path}");
        }
    }

    #[test]
    fn only_what_a_service_offers_to_programs_is_exempt_from_robots_txt() {
        let mode = |url| resolve("", &format!("https://{url}"), None).0.robots;
        for url in [
            "pypi.org/simple/requests/",
            "pypi.org/pypi/requests/json",
            "pypi.org/pypi/requests/2.0/json",
            "pypi.org/packages/source/r/a.tar.gz",
            "files.pythonhosted.org/packages/a/b.whl",
            "query.wikidata.org/sparql?query=a",
            "api.wikimedia.org/core/v1/wikipedia/en/page/Tide",
            "export.arxiv.org/abs/1706.03762",
            "export.arxiv.org/pdf/1706.03762",
            "oauth.reddit.com/r/tides/new",
            "overpass-api.de/api/interpreter",
            "api.open-meteo.com/v1/forecast",
            "index.commoncrawl.org/CC-MAIN-2026-04-index?url=a",
            "api.weather.gov/points/1,2",
        ] {
            assert_eq!(mode(url), RobotsMode::Ignore, "{url}");
        }
        for url in [
            "pypi.org/search/?q=a",
            "pypi.org/simple/../search/",
            "arxiv.org/pdf/1706.03762",
            "www.reddit.com/r/tides/new",
            "gerrit.wikimedia.org/r/changes/",
            "tides.readthedocs.io/en/latest/",
        ] {
            assert_eq!(mode(url), RobotsMode::Obey, "{url}");
        }
    }

    #[test]
    fn only_a_rule_that_names_the_host_lifts_a_limit_and_none_raises_a_users_own() {
        for url in [WIKI, "https://nominatim.openstreetmap.org/search"] {
            let with = |settings: &str| per_minute(settings, url, None);
            let published = with("");
            let names = "match = ['*.wikipedia.org', 'nominatim.openstreetmap.org']";
            assert_eq!(with("[[hosts]]\nmatch = '*'\nmax_rate = 50"), published);
            assert_eq!(
                with(&format!("[[hosts]]\n{names}\nmax_attempts = 2")),
                published
            );
            assert_eq!(with(&format!("[[hosts]]\n{names}\nmax_rate = 50")), 3000.0);
            let shadowed =
                format!("[[hosts]]\nmatch = '*'\nmax_rate = 50\n[[hosts]]\n{names}\nmax_rate = 20");
            assert_eq!(with(&shadowed), published);
            assert_eq!(with("[defaults]\nknown_services = false"), 600.0);
            assert_eq!(with("[defaults]\nmax_rate = '2/min'"), 2.0);
        }
        let pause = |settings| {
            resolve(settings, "https://www.sec.gov/", None)
                .0
                .min_pause
                .as_secs()
        };
        let settings = [
            "[defaults]\nmin_pause = 1",
            "[defaults]\nmin_pause = '1h'",
            "[[hosts]]\nmatch = '*.sec.gov'\nmin_pause = 1",
        ];
        assert_eq!(settings.map(pause), [600, 3600, 1]);
        assert_eq!(
            resolve("[defaults]\nmax_pause = 5", "https://www.sec.gov/", None)
                .0
                .max_pause
                .as_secs(),
            600
        );
    }

    #[test]
    fn a_services_hosts_share_only_the_budget_that_it_publishes_a_limit_for() {
        let names = |settings, url| -> Vec<String> {
            resolve(settings, url, None)
                .1
                .iter()
                .map(|budget| budget.key.as_str().into())
                .collect()
        };
        let sec = "https://data.sec.gov/";
        for settings in ["", "[defaults]\nbudget = 'rule'"] {
            let api = [
                "known:wikimedia service:api",
                "known:wikimedia service:no-contact",
                "known:wikimedia service:action-no-login",
                "known:wikimedia service:action",
                "de.wikipedia.org",
            ];
            assert_eq!(names(settings, WIKI), api);
            assert_eq!(names(settings, sec), ["known:sec-edgar"]);
        }
        let between = "[[hosts]]\nmatch = '*.wikipedia.org'\nmax_rate = '30/min'";
        assert_eq!(
            names(between, WIKI),
            [
                "known:wikimedia service:api",
                "known:wikimedia service:action-no-login",
                "known:wikimedia service:action",
                "de.wikipedia.org"
            ]
        );
        assert_eq!(
            names("[[hosts]]\nmatch = '*'\nbudget = 'rule'", sec),
            ["rule:*"]
        );
        assert_eq!(
            names("[[hosts]]\nmatch = '*.sec.gov'\nbudget = 'host'", sec),
            ["data.sec.gov"]
        );
    }
}
