//! Weighs whether related hosts are refused together more closely than chance would have it.

use crate::net::origin::Host;
use crate::politeness::Seconds;

/// The score is a logarithm of odds. Just after one refusal, an overloaded limiter refuses about two requests in five
/// of any host behind it, where hosts with a limiter each have about one in twelve refused.
const PER_REFUSAL: f64 = 1.6;
const PER_PAGE: f64 = -0.43;
/// What a refusal that stands alone takes off.
const ALONE: f64 = -1.0;
/// Three more hosts refused one after the other reach this. Each group that proves wrong adds the second.
const CONVINCING: f64 = 4.5;
const CAUTION: f64 = 3.0;
/// Refusals further apart than this are not together, however little was sent between them.
const TOGETHER: Seconds = 2.0;
const MAX_HOSTS: usize = 32;

#[derive(Debug, Default)]
pub struct Coincidence {
    score: f64,
    pages_since: f64,
    /// The hosts whose refusals made the score, and when each was last refused. The latest is last.
    refused: Vec<(Host, Seconds)>,
    /// Whether the latest of them was refused together with the one before.
    was_together: bool,
    wrong_guesses: u32,
}

impl Coincidence {
    /// `pages` is how many the fleet is taken to have had for this one.
    pub fn served(&mut self, pages: f64) {
        self.pages_since += pages;
    }

    /// Returns whether the refusal came together with another host's.
    pub fn refused(&mut self, host: &Host, now: Seconds) -> bool {
        // One host's requests in flight are refused together whatever its neighbours do.
        if let Some((_, at)) = self.refused.iter_mut().find(|(known, at)| known == host && now - at < TOGETHER) {
            *at = now;
            return false;
        }
        let follows = self.refused.last().is_some_and(|(_, at)| now - at < TOGETHER);
        let weight = if follows { (PER_REFUSAL + PER_PAGE * self.pages_since).max(ALONE) } else { ALONE };
        (self.score, self.pages_since) = ((self.score + weight).max(0.0), 0.0);
        if weight <= 0.0 {
            // A host counts only if it was refused together with another.
            self.refused.pop_if(|_| !std::mem::take(&mut self.was_together));
        }
        self.was_together = weight > 0.0;
        self.refused.retain(|(known, _)| known != host && self.score > 0.0);
        self.refused.drain(..self.refused.len().saturating_sub(MAX_HOSTS - 1));
        self.refused.push((host.clone(), now));
        weight > 0.0
    }

    /// The hosts that share a limiter, once the evidence is enough. It is then used up.
    pub fn take_hosts(&mut self) -> Option<Vec<Host>> {
        (self.score >= CONVINCING + CAUTION * f64::from(self.wrong_guesses)).then(|| {
            self.score = 0.0;
            self.refused.iter().map(|(host, _)| host.clone()).collect()
        })
    }

    pub fn note_wrong_guess(&mut self) {
        (self.score, self.wrong_guesses) = (0.0, self.wrong_guesses.saturating_add(1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter is a refusal of that host, a dot a served page, and a space a minute.
    fn hosts_after(events: &str) -> Option<String> {
        let (mut coincidence, mut now) = (Coincidence::default(), 0.0);
        events.chars().find_map(|event| {
            now += if event == ' ' { 60.0 } else { 0.01 };
            match event {
                '.' | ' ' => coincidence.served(1.0),
                host => _ = coincidence.refused(&Host::parse(&host.to_string()).unwrap(), now),
            }
            let mut hosts = coincidence.take_hosts()?;
            hosts.sort();
            Some(hosts.iter().map(Host::as_str).collect())
        })
    }

    #[test]
    fn hosts_are_one_if_few_pages_are_served_between_their_refusals() {
        assert_eq!(hosts_after("z ab.c.d.e").unwrap(), "abcde");
        assert_eq!(hosts_after("a.....b....c..d......e"), None);
        assert_eq!(hosts_after("aaaabbbbaaaa"), None);
    }

    #[test]
    fn two_hosts_must_be_refused_together_again_and_again() {
        assert_eq!(hosts_after("ab ba "), None);
        assert_eq!(hosts_after("ab ba z ab ab ba ab ab ab ba ab").unwrap(), "ab");
        assert_eq!(hosts_after(&"ab a b ".repeat(20)), None);
    }
}
