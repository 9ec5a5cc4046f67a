//! Weighs whether related hosts are refused together more closely than chance would have it.

use super::tally::MAX_NAMES;
use crate::net::origin::Host;
use crate::politeness::Seconds;

/// The share of requests that an overloaded limiter over several hosts refuses, just after it has
/// refused one.
const IF_SHARED: f64 = 0.4;
/// How often a shared limiter is still overloaded once it has refused one host.
const STAYS_OVERLOADED: f64 = 0.7;
/// The score is a logarithm of odds. Two or three more hosts refused one after the other reach
/// this.
pub const CONVINCING: f64 = 4.5;
/// For this long after its refusal, a host's responses tell of its own new pace, and not of its
/// neighbours. Refusals further apart are not together, however little was sent between them.
const SETTLING: Seconds = 5.0;

#[derive(Debug, Default)]
pub struct Coincidence {
    score: f64,
    /// What the pages since the last refusal say against a shared limiter, as a logarithm of odds.
    pages_since: f64,
    /// The hosts that were refused lately, and when. The latest is last.
    refused: Vec<(Host, Seconds)>,
    /// The hosts whose refusals made the score.
    together: Vec<Host>,
}

impl Coincidence {
    /// `pages` is how many the fleet is taken to have had for this one, and `earlier` how many the
    /// host had before.
    pub fn served(&mut self, host: &Host, pages: f64, earlier: f64, now: Seconds) {
        if !self.is_settling(host, now) {
            self.pages_since += pages * ((1.0 - IF_SHARED) / (1.0 - if_apart(earlier))).ln();
        }
    }

    /// Returns whether the refusal came together with another host's.
    pub fn refused(&mut self, host: &Host, earlier: f64, now: Seconds) -> bool {
        if self.is_settling(host, now) {
            return false;
        }
        let before = self
            .refused
            .last()
            .filter(|(_, at)| now - at < SETTLING)
            .map(|(before, _)| before);
        let odds = IF_SHARED / if_apart(earlier) * self.pages_since.exp();
        let weight =
            (before.map_or(0.0, |_| STAYS_OVERLOADED * odds) + 1.0 - STAYS_OVERLOADED).ln();
        self.score = (self.score + weight).max(0.0);
        self.pages_since = 0.0;
        if self.score == 0.0 {
            self.together.clear();
        }
        for host in before.into_iter().chain([host]).filter(|_| weight > 0.0) {
            if !self.together.contains(host) && self.together.len() < MAX_NAMES {
                self.together.push(host.clone());
            }
        }
        self.refused.retain(|(_, at)| now - at < SETTLING);
        self.refused
            .drain(..self.refused.len().saturating_sub(MAX_NAMES - 1));
        self.refused.push((host.clone(), now));
        weight > 0.0
    }

    /// The hosts that share a limiter, once the evidence is enough. It is then used up.
    pub fn take_hosts(&mut self) -> Option<Vec<Host>> {
        (self.score >= CONVINCING).then(|| {
            self.score = 0.0;
            std::mem::take(&mut self.together)
        })
    }

    fn is_settling(&self, host: &Host, now: Seconds) -> bool {
        self.refused
            .iter()
            .any(|(known, at)| now - at < SETTLING && known == host)
    }
}

/// The share of a host's requests that a limiter of its own refuses, by the pages that it has
/// served.
fn if_apart(earlier_pages: f64) -> f64 {
    match earlier_pages {
        // Most limiters allow a burst.
        ..12.0 => 0.02,
        // The rate is still being found.
        ..300.0 => 0.1,
        _ => 0.03,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter is a refusal of that host, a dot a served page, and a space a minute.
    fn hosts_after(events: &str) -> Option<String> {
        hosts_with_pages_after(100.0, events)
    }

    fn hosts_with_pages_after(earlier: f64, events: &str) -> Option<String> {
        let mut coincidence = Coincidence::default();
        let mut now = 0.0;
        events.chars().find_map(|event| {
            now += if event == ' ' { 60.0 } else { 0.01 };
            match event {
                '.' | ' ' => coincidence.served(&Host::parse("other").unwrap(), 1.0, earlier, now),
                host => {
                    _ = coincidence.refused(&Host::parse(&host.to_string()).unwrap(), earlier, now)
                }
            }
            let mut hosts = coincidence.take_hosts()?;
            hosts.sort();
            Some(hosts.iter().map(Host::as_str).collect())
        })
    }

    #[test]
    fn hosts_are_one_if_few_pages_are_served_between_their_refusals() {
        assert_eq!(hosts_after("z ab.cde.f").unwrap(), "abcdef");
        assert_eq!(hosts_after("a.....b....c..d......e"), None);
        assert_eq!(hosts_after("aaaabbbbaaaa"), None);
    }

    #[test]
    fn fewer_hosts_are_enough_if_they_have_hardly_begun() {
        assert_eq!(hosts_after("ab.c"), None);
        assert_eq!(hosts_with_pages_after(3.0, "ab.c").unwrap(), "abc");
    }

    #[test]
    fn two_hosts_must_be_refused_together_again_and_again() {
        let hosts_after = |events: &str| hosts_with_pages_after(1000.0, events);
        assert_eq!(hosts_after("ab ba "), None);
        assert_eq!(hosts_after("ab ba ab ab ba").unwrap(), "ab");
        assert_eq!(hosts_after(&"ab a b ".repeat(20)), None);
    }
}
