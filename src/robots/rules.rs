//! Parses robots.txt (RFC 9309), with no I/O. It also accepts the mistakes that real files make.

use std::ops::Range;

use foldhash::HashMap;

use super::agent;
use crate::net::url_path::{PathPattern, UrlPath};
use crate::politeness::Seconds;
use crate::wishes::{Field, Statement};

/// Each request is judged by all of its agent's statements, so further ones are passed over.
const MAX_STATEMENTS: usize = 1000;
const LONGEST_SITEMAP_URL: usize = 256;

#[derive(Default)]
pub struct RobotsRules {
    rules: Vec<RobotsRule>,
    /// Each group's part of `rules`.
    groups: Vec<Range<usize>>,
    statements: Vec<Statement>,
    /// So many come before any group, and are taken to be for every agent.
    statements_for_all: usize,
    agents: HashMap<String, Agent>,
    /// The first that the file offers.
    sitemap: Option<Box<str>>,
}

pub struct RobotsRule {
    pub line: usize,
    allows: bool,
    pub pattern: PathPattern,
}

#[derive(Default)]
struct Agent {
    groups: Vec<usize>,
    /// Its parts of `statements`.
    statements: Vec<Range<usize>>,
    delay: Option<Seconds>,
}

/// An agent of the open group.
struct Named {
    name: String,
    /// The longest delay that follows its line directly.
    delay: Option<Seconds>,
    first_statement: usize,
}

pub struct RobotsVerdict<'a> {
    pub forbidden_by: Option<&'a RobotsRule>,
    /// The larger of Crawl-delay and Request-rate's gap.
    pub delay: Option<Seconds>,
    /// What the file tells this agent about the use of its pages, for any path.
    pub statements: Vec<&'a Statement>,
    pub sitemap: Option<&'a str>,
}

enum Key {
    UserAgent,
    Allow,
    Disallow,
    CrawlDelay,
    RequestRate,
    Sitemap,
    Statement(Field),
}

impl RobotsRules {
    pub fn parse(text: &[u8]) -> Self {
        let mut parsed = Self::default();
        let mut named: Vec<Named> = Vec::new();
        // A delay or a statement ends its group only if a blank line follows.
        let mut takes_agents = false;
        let mut has_extension = false;
        for (line, number) in lines(text).zip(1..) {
            takes_agents &= !(has_extension && line.trim_ascii().is_empty());
            let Some((key, value)) = field(line) else {
                continue;
            };
            let words = || String::from_utf8_lossy(value);
            match key {
                Key::UserAgent => {
                    if !takes_agents {
                        parsed.close_group(&mut named);
                        takes_agents = true;
                        has_extension = false;
                    }
                    let first_statement = parsed.statements.len();
                    named.push(Named {
                        name: agent::named_agent(&words()),
                        delay: None,
                        first_statement,
                    });
                }
                Key::Allow | Key::Disallow => {
                    takes_agents = false;
                    if !value.is_empty() && !named.is_empty() {
                        let allows = matches!(key, Key::Allow);
                        parsed.rules.push(RobotsRule {
                            line: number,
                            allows,
                            pattern: PathPattern::new(value),
                        });
                    }
                }
                Key::CrawlDelay | Key::RequestRate => {
                    has_extension = true;
                    let delay = if let Key::CrawlDelay = key {
                        span(&words())
                    } else {
                        gap_of_rate(&words())
                    };
                    if let Some(last) = named.last_mut() {
                        last.delay = longer(last.delay, delay);
                    }
                }
                Key::Sitemap if (1..=LONGEST_SITEMAP_URL).contains(&value.len()) => {
                    parsed.sitemap.get_or_insert_with(|| words().into());
                }
                Key::Sitemap => {}
                Key::Statement(_)
                    if value.is_empty() || parsed.statements.len() >= MAX_STATEMENTS => {}
                Key::Statement(field) => {
                    has_extension = true;
                    parsed.statements.push(Statement::parse(field, value));
                    if named.is_empty() {
                        parsed.statements_for_all = parsed.statements.len();
                    }
                }
            }
        }
        parsed.close_group(&mut named);
        parsed.rules.shrink_to_fit();
        parsed
    }

    /// A delay or a statement is for the agents named above it.
    fn close_group(&mut self, named: &mut Vec<Named>) {
        let group = self.groups.len();
        let mut delay = None;
        self.groups
            .push(self.groups.last().map_or(0, |last| last.end)..self.rules.len());
        for Named {
            name,
            delay: own,
            first_statement,
        } in named.drain(..).rev()
        {
            delay = longer(delay, own);
            let agent = self.agents.entry(name).or_default();
            agent.delay = longer(agent.delay, delay);
            let statements = first_statement..self.statements.len();
            match agent.statements.last_mut() {
                Some(known) if known.end == statements.end => {
                    known.start = known.start.min(statements.start)
                }
                _ => agent
                    .statements
                    .extend(Some(statements).filter(|range| !range.is_empty())),
            }
            agent
                .groups
                .extend(Some(group).filter(|group| agent.groups.last() != Some(group)));
        }
    }

    /// For a User-Agent header, or a bare product token.
    pub fn judge(&self, user_agent: &str, path_and_query: &str) -> RobotsVerdict<'_> {
        let named = || {
            agent::with_product_tokens(user_agent, |tokens| {
                tokens.iter().find_map(|token| self.agents.get(token))
            })
        };
        let mut statements: Vec<&Statement> =
            self.statements[..self.statements_for_all].iter().collect();
        let Some(agent) = (!self.agents.is_empty())
            .then(named)
            .flatten()
            .or_else(|| self.agents.get("*"))
        else {
            return RobotsVerdict {
                forbidden_by: None,
                delay: None,
                statements,
                sitemap: self.sitemap.as_deref(),
            };
        };
        statements.extend(
            agent
                .statements
                .iter()
                .flat_map(|range| &self.statements[range.clone()]),
        );
        let path = UrlPath::new(path_and_query);
        let forbids = |path: &UrlPath| {
            let rules = agent
                .groups
                .iter()
                .flat_map(|&group| &self.rules[self.groups[group].clone()]);
            let matching = rules.filter(|rule| rule.pattern.matches(path));
            let longest = matching.max_by_key(|rule| (rule.pattern.as_bytes().len(), rule.allows));
            longest.filter(|rule| !rule.allows && path_and_query != "/robots.txt")
        };
        RobotsVerdict {
            forbidden_by: forbids(&path).or_else(|| forbids(&path.resolved()?)),
            delay: agent.delay,
            statements,
            sitemap: self.sitemap.as_deref(),
        }
    }

    /// Roughly the memory that it holds.
    pub fn bytes(&self) -> usize {
        let patterns: usize = self
            .rules
            .iter()
            .map(|rule| size_of::<RobotsRule>() + rule.pattern.as_bytes().len().max(32))
            .sum();
        let statements: usize = self.statements.iter().map(Statement::bytes).sum();
        let agents = self
            .agents
            .iter()
            .map(|(name, agent)| name.len() + 184 + size_of_val(&agent.statements[..]));
        patterns + statements + self.groups.len() * 32 + agents.sum::<usize>()
    }
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    // Servers have been seen to send only part of a byte order mark.
    let mark = text
        .iter()
        .zip(b"\xef\xbb\xbf")
        .take_while(|(byte, expected)| byte == expected)
        .count();
    let lines = text[mark..].split(|&byte| byte == b'\n');
    lines.flat_map(|line| {
        line.strip_suffix(b"\r")
            .unwrap_or(line)
            .split(|&byte| byte == b'\r')
    })
}

fn field(line: &[u8]) -> Option<(Key, &[u8])> {
    let line = line.split(|&byte| byte == b'#').next()?.trim_ascii();
    let is_two_words = || {
        line.split(u8::is_ascii_whitespace)
            .filter(|word| !word.is_empty())
            .count()
            == 2
    };
    let end = (line.iter().position(|&byte| byte == b':')).or_else(|| {
        line.iter()
            .position(u8::is_ascii_whitespace)
            .filter(|_| is_two_words())
    })?;
    let letters = line[..end]
        .iter()
        .filter(|byte| !b" \t-_".contains(byte) && byte.is_ascii());
    let name: Vec<u8> = letters.map(u8::to_ascii_lowercase).collect();
    let key = match name
        .strip_suffix(b"s")
        .or(name.strip_suffix(b"ed"))
        .unwrap_or(&name)
    {
        b"useragent" => Key::UserAgent,
        b"allow" => Key::Allow,
        b"disallow" | b"dissallow" | b"dissalow" | b"disalow" | b"diasllow" | b"disallaw" => {
            Key::Disallow
        }
        b"crawldelay" => Key::CrawlDelay,
        b"requestrate" => Key::RequestRate,
        b"sitemap" => Key::Sitemap,
        b"contentsignal" => Key::Statement(Field::Signal),
        b"contentusage" => Key::Statement(Field::Usage),
        _ => return None,
    };
    Some((key, line[end + 1..].trim_ascii()))
}

/// `10`, `1,5`, `30s` or `1h`.
fn span(text: &str) -> Option<Seconds> {
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.' && c != ',')
            .unwrap_or(text.len()),
    );
    let unit = unit
        .trim_start()
        .split(|c: char| !c.is_ascii_alphabetic())
        .next()
        .unwrap_or_default()
        .to_ascii_lowercase();
    let unit = if unit.is_empty() {
        1.0
    } else {
        crate::signal::seconds_in(&unit)?
    };
    Some(number.replace(',', ".").parse::<f64>().ok()? * unit).filter(|seconds| seconds.is_finite())
}

/// `1/30`, or `120/1h 0900-1700`. The hours are ignored: keeping the rate all day is never too
/// fast.
fn gap_of_rate(text: &str) -> Option<Seconds> {
    let (count, period) = text.split_once('/')?;
    let period = period.trim_start();
    let period = if period.starts_with(|c: char| c.is_ascii_alphabetic()) {
        span(&format!("1{period}"))
    } else {
        span(period)
    };
    Some(
        period?
            / f64::from(
                count
                    .trim()
                    .parse::<u32>()
                    .ok()
                    .filter(|&count| count > 0)?,
            ),
    )
}

fn longer(a: Option<Seconds>, b: Option<Seconds>) -> Option<Seconds> {
    a.into_iter().chain(b).reduce(f64::max)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::Value;

    use super::*;

    fn allows(robots: &str, agent: &str, path: &str) -> bool {
        RobotsRules::parse(robots.as_bytes())
            .judge(agent, path)
            .forbidden_by
            .is_none()
    }

    #[test]
    fn files_like_those_of_real_sites_are_read_rightly() {
        for line in include_str!("../../tests/data/robots.jsonl").lines() {
            let case: Value = serde_json::from_str(line).unwrap();
            let text = |key: &str| case[key].as_str().unwrap();
            let rules = RobotsRules::parse(text("robots").as_bytes());
            let RobotsVerdict {
                forbidden_by,
                delay,
                ..
            } = rules.judge(text("agent"), text("path"));
            let expected = (
                case["expect"]["allowed"] == true,
                case["expect"]["crawl_delay_s"].as_f64(),
            );
            assert_eq!((forbidden_by.is_none(), delay), expected, "{}", case["id"]);
        }
    }

    #[test]
    fn a_client_is_known_by_its_own_name_and_not_by_its_contact_or_its_disguise() {
        let agent = "Mozilla/5.0 (X11; Linux) Chrome/1 (compatible; MJ12bot; +http://a.test/bot; spider@a.test)";
        for (name, applies) in [
            ("MJ12bot", true),
            ("bot", false),
            ("spider", false),
            ("Linux", false),
            ("Mozilla/4.0 (compatible; Leech)", false),
        ] {
            assert_eq!(
                allows(&format!("User-agent: {name}\nDisallow: /"), agent, "/"),
                !applies,
                "{name}"
            );
        }
        assert!(allows(
            "User-agent: Mozilla\nDisallow: /\nUser-agent: mj12bot\nDisallow:",
            agent,
            "/"
        ));
    }

    #[test]
    fn groups_for_one_agent_are_merged_and_rules_above_them_ignored() {
        let robots = "Disallow: /top\rUser-agent: a\rDisallow: /1\rUser-agent: b\rDisallow: /2\rUser-agent: A\rDisallow: /3";
        assert_eq!(
            ["/top", "/1", "/2", "/3"].map(|path| allows(robots, "a", path)),
            [true, false, true, false]
        );
    }

    #[test]
    fn a_statement_is_for_its_group_and_the_longest_path_wins() {
        let managed = "User-agent: *\nContent-signal: search=yes,ai-train=no\nAllow: /\n\nUser-agent: *\nDisallow: /a";
        let paths =
            "User-agent: *\nContent-Usage: train-ai=n\nContent-Usage: /ok/\ttrain-ai=y # fine";
        let own_group =
            "User-agent: *\nContent-Signal: ai-train=no\n\nUser-agent: TideBot\nDisallow: /a";
        for (robots, agent, path, is_refused) in [
            (managed, "a", "/", true),
            (paths, "a", "/no", true),
            (paths, "a", "/ok/1", false),
            (paths, "a", "/ok/../no", true),
            (own_group, "a", "/", true),
            (own_group, "TideBot", "/", false),
            (
                "Content-Signal: AI-Train = No\nUser-agent: a\nAllow: /",
                "b",
                "/",
                true,
            ),
            (
                "User-agent: *\nContent-Signal: search=no, ai-input=no",
                "a",
                "/",
                false,
            ),
            (
                "User-agent: *\nContent-Usage: / train-ai=y\nContent-Usage: train-ai=n;x=1",
                "a",
                "/",
                true,
            ),
            (
                "User-agent: *\nContent-Usage: /a train-ai=y\nContent-Signal: ai-train=no",
                "a",
                "/a",
                true,
            ),
            (
                "User-agent: a\nContent-Usage: train-ai=n\nUser-agent: b\nContent-Usage: train-ai=y",
                "b",
                "/",
                false,
            ),
        ] {
            let rules = RobotsRules::parse(robots.as_bytes());
            let statements = rules.judge(agent, path).statements;
            let refusal =
                Statement::refusing(&statements, &[crate::wishes::Purpose::AiTrain], path);
            assert_eq!(refusal.is_some(), is_refused, "{robots} {agent} {path}");
        }
        assert!(
            allows(own_group, "a", "/a"),
            "a statement and a blank line end a group"
        );
    }

    #[test]
    fn escapes_compare_by_what_they_mean() {
        for (pattern, path, applies) in [
            ("/a%2fb", "/a%2Fb", true),
            ("/a%2Fb", "/a/b", false),
            ("/a b", "/a%20b", true),
            ("/a$b", "/a$b", true),
            ("/a-%24", "/a-$", true),
            ("/no/", "/a/%2e%2E/./no/x", true),
            ("/no/$", "//no/a/..", true),
            ("/no", "/a?/../no", false),
            ("/100%", "/100%25", true),
            ("/?to=https%3A%2F%2Fa", "/?to=https://a", true),
        ] {
            assert_eq!(
                allows(&format!("User-agent: *\nDisallow: {pattern}"), "a", path),
                !applies,
                "{pattern}"
            );
        }
    }

    #[test]
    fn a_pattern_that_would_make_a_backtracker_hang_is_no_trouble() {
        assert!(allows(
            &format!("User-agent: *\nDisallow: /{}b$", "*a".repeat(5000)),
            "a",
            &format!("/{}", "a".repeat(60_000))
        ));
    }

    fn backtrack(pattern: &[u8], path: &[u8]) -> bool {
        match pattern {
            [] => true,
            [b'$'] => path.is_empty(),
            [b'*', rest @ ..] => (0..=path.len()).any(|skip| backtrack(rest, &path[skip..])),
            [byte, rest @ ..] => path.first() == Some(byte) && backtrack(rest, &path[1..]),
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn matching_agrees_with_a_backtracker(pattern in "[/*][ab*$]{0,6}", path in "/[ab$]{0,8}") {
            prop_assert_eq!(PathPattern::new(pattern.as_bytes()).matches(&UrlPath::new(&path)), backtrack(pattern.as_bytes(), path.as_bytes()));
        }
    }
}
