//! Weighs whether a few related hosts share a limiter, by the rates at which they are refused.
//!
//! Such hosts are seldom refused together, since one's pause relieves the rest. But a host with a
//! limit of its own is refused at much the same rate each time. Behind a shared limiter its rate
//! moves against its relatives', and their sum stays the same.

use super::coincidence::CONVINCING;
use crate::net::origin::Host;
use crate::politeness::Seconds;

/// Larger families are refused together often enough.
const MAX_HOSTS: usize = 16;
/// Pages count for about this long.
const SPAN: Seconds = 4.0;
/// Refusals that are closer are one incident, and a shorter count tells no rate.
const INCIDENT: Seconds = 1.0;
/// The hosts that were refused this lately make the group.
const LATELY: Seconds = 60.0;
/// How far a count strays between two refusals by one limiter: by these shares of the host's pages
/// and of its relatives', and by a part of a page.
const OWN_SPREAD: f64 = 0.1;
const RELATIVES_SPREAD: f64 = 0.04;
const ROUNDING: f64 = 0.5;
/// The share of refusals that neither limit explains.
const STRAYS: f64 = 0.1;

#[derive(Debug, Default)]
pub struct TradeOff {
    /// A logarithm of odds.
    score: f64,
    began_at: Option<Seconds>,
    all: FadingCount,
    hosts: Vec<Watched>,
}

#[derive(Debug)]
struct Watched {
    host: Host,
    pages: FadingCount,
    last_refusal: Option<Loads>,
}

/// The recent pages of a host and of its whole family, when the host was refused.
#[derive(Clone, Copy, Debug)]
struct Loads {
    at: Seconds,
    own: f64,
    all: f64,
}

#[derive(Debug, Default)]
struct FadingCount {
    count: f64,
    at: Seconds,
}

impl TradeOff {
    pub fn served(&mut self, host: &Host, pages: f64, now: Seconds) {
        self.all.add(pages, now);
        self.watch(host).pages.add(pages, now);
    }

    pub fn refused(&mut self, host: &Host, now: Seconds) {
        let counted_for = now - *self.began_at.get_or_insert(now);
        if counted_for < INCIDENT {
            return;
        }
        let counted_part = 1.0 - (-counted_for / SPAN).exp();
        let all = self.all.read(now) / counted_part;
        let watched = self.watch(host);
        let before = watched.last_refusal;
        if before.is_some_and(|before| now - before.at < INCIDENT) {
            return;
        }
        let own = watched.pages.read(now) / counted_part;
        let loads = Loads { at: now, own, all };
        watched.last_refusal = Some(loads);
        if let Some(before) = before {
            self.score = (self.score + odds_of_sharing(before, loads).ln()).max(0.0);
        }
    }

    /// The hosts that share a limiter, once the evidence is enough. It is then used up.
    pub fn take_hosts(&mut self, now: Seconds) -> Option<Vec<Host>> {
        let was_refused = |one: &&Watched| one.last_refusal.is_some_and(|it| now - it.at < LATELY);
        let refused = self.hosts.iter().filter(was_refused);
        (self.score >= CONVINCING && refused.clone().count() > 1).then(|| {
            self.score = 0.0;
            refused.map(|one| one.host.clone()).collect()
        })
    }

    /// A full list gives up the host that was served longest ago.
    fn watch(&mut self, host: &Host) -> &mut Watched {
        let known = self.hosts.iter().position(|one| one.host == *host);
        let index = known.unwrap_or_else(|| {
            if self.hosts.len() >= MAX_HOSTS {
                self.hosts.sort_by(|a, b| b.pages.at.total_cmp(&a.pages.at));
                self.hosts.pop();
            }
            self.hosts.push(Watched {
                host: host.clone(),
                pages: FadingCount::default(),
                last_refusal: None,
            });
            self.hosts.len() - 1
        });
        &mut self.hosts[index]
    }
}

/// How much better one limit on the sum explains two refusals than a limit on the host does.
fn odds_of_sharing(before: Loads, after: Loads) -> f64 {
    let own = before.own.max(after.own).max(1.0);
    let relatives = (before.all - before.own).max(after.all - after.own);
    let likelihood = |change: f64, spread: f64| {
        let normal = (-(change / spread).powi(2) / 2.0).exp();
        (1.0 - STRAYS) * normal / (spread * std::f64::consts::TAU.sqrt()) + STRAYS / (2.0 * own)
    };
    let own_spread = OWN_SPREAD * own + ROUNDING;
    let all_spread = own_spread.hypot(RELATIVES_SPREAD * relatives);
    likelihood(after.all - before.all, all_spread) / likelihood(after.own - before.own, own_spread)
}

impl FadingCount {
    fn add(&mut self, count: f64, now: Seconds) {
        self.count = self.read(now) + count;
        self.at = now;
    }

    fn read(&self, now: Seconds) -> f64 {
        self.count * ((self.at - now) / SPAN).exp()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two hosts are served at each pair of rates for 20 s, and are then refused.
    fn are_found_to_share(rates: [[u32; 2]; 3]) -> bool {
        let hosts = ["a", "b"].map(|name| Host::parse(name).unwrap());
        let mut trade_off = TradeOff::default();
        trade_off.refused(&hosts[0], 0.0);
        (1..=200).any(|second| {
            let now = second as f64;
            for (host, rate) in hosts.iter().zip(rates[(second - 1) / 20 % 3]) {
                trade_off.served(host, rate.into(), now);
            }
            for host in hosts.iter().filter(|_| second % 20 == 0) {
                trade_off.refused(host, now);
            }
            trade_off.take_hosts(now).is_some()
        })
    }

    #[test]
    fn only_rates_that_move_against_each_other_show_a_shared_limiter() {
        assert!(are_found_to_share([[10, 10], [5, 15], [14, 6]]));
        assert!(!are_found_to_share([[10, 10]; 3]));
        assert!(!are_found_to_share([[20, 1]; 3]));
        assert!(!are_found_to_share([[10, 10], [5, 5], [14, 14]]));
    }
}
