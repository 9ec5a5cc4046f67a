//! A pool's exits, and the choice among them. Pure: the clock is an argument.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use tokio::time::Instant;

use super::exit::{Exit, Traffic};
use super::health::{ExitState, Health};
use crate::settings::{ListedExit, Selection};
use crate::util::hash::hash;

/// A session that is forgotten is hashed afresh, to the same exit unless the list has changed.
const MAX_SESSIONS: NonZeroUsize = NonZeroUsize::new(100_000).unwrap();

#[derive(smart_default::SmartDefault)]
pub struct LoadBalancer {
    pub backends: Vec<Backend>,
    /// By exit id.
    positions: HashMap<u64, usize>,
    #[default(LruCache::sparse(MAX_SESSIONS))]
    sessions: LruCache<Arc<str>, u64>,
    /// The virtual time of the weighted round robin.
    turn: f64,
}

#[derive(Clone)]
pub struct Backend {
    pub exit: Arc<Exit>,
    pub weight: u32,
    pub in_flight: u32,
    pub health: Health,
    pub last_error: Option<String>,
    /// The exit's virtual time. Each use adds 1 / weight, so heavier exits are picked more often.
    turn: f64,
}

/// Which exits a request wants or avoids, by id.
#[derive(Clone, Default)]
pub struct ExitPreference {
    pub session: Option<Arc<str>>,
    /// A retry stays with the exit that the site refused.
    pub pinned: Option<u64>,
    /// These exits are used again only if no other is up.
    pub avoid: Vec<u64>,
    /// Asks for the exit that worked last, to learn whether the site can be reached at all.
    pub wants_known_good: bool,
}

pub enum ExitChoice {
    Take(usize),
    /// Wait for an exit to come free, or until this moment.
    Wait(Option<Instant>),
    /// Every exit is ejected. The next trial is due then.
    Down(Instant),
}

impl LoadBalancer {
    /// Exits that stay keep their health, their sessions and their counts.
    pub fn replace(&mut self, exits: Vec<ListedExit>, pool_traffic: &Arc<Traffic>) {
        let mut old: HashMap<_, _> =
            self.backends.drain(..).map(|backend| (backend.exit.address.clone(), backend)).collect();
        let kept: Vec<_> = exits.into_iter().map(|listed| (old.remove(&listed.address), listed)).collect();
        let mut labels: HashMap<String, u32> =
            kept.iter().filter_map(|(backend, _)| Some((backend.as_ref()?.exit.label.clone(), 1))).collect();
        for (backend, ListedExit { address, weight }) in kept {
            let backend = backend.unwrap_or_else(|| {
                let label = unused_label(address.label(), &mut labels);
                let (traffic, pool_traffic) = (Traffic::default(), pool_traffic.clone());
                let exit = Arc::new(Exit { id: hash(&address), address, label, traffic, pool_traffic });
                Backend { exit, weight, in_flight: 0, health: Health::default(), last_error: None, turn: self.turn }
            });
            self.backends.push(Backend { weight, ..backend });
        }
        self.positions =
            self.backends.iter().enumerate().map(|(position, backend)| (backend.exit.id, position)).collect();
    }

    pub fn backend(&mut self, id: u64) -> Option<&mut Backend> {
        self.backends.get_mut(*self.positions.get(&id)?)
    }

    pub fn choose(&mut self, preference: &ExitPreference, selection: Selection, cap: u32, now: Instant) -> ExitChoice {
        let is_alive = |backend: &Backend| backend.health.state(now) != ExitState::Ejected;
        let is_down = !self.backends.iter().any(is_alive);
        let is_ready = |backend: &Backend| {
            let room = if is_alive(backend) { cap } else { 1 };
            backend.in_flight < room && backend.health.usable_at(is_down).is_none_or(|moment| moment <= now)
        };
        if let Some(position) = self.own_exit(preference, now) {
            let backend = &self.backends[position];
            return if is_ready(backend) {
                ExitChoice::Take(position)
            } else {
                ExitChoice::Wait(backend.health.usable_at(false).filter(|&at| at > now))
            };
        }
        let is_new = |backend: &Backend| !preference.avoid.contains(&backend.exit.id);
        let is_usable = |backend: &Backend| is_ready(backend) || backend.health.state(now) == ExitState::Up;
        let has_new = self.backends.iter().any(|backend| is_new(backend) && is_usable(backend));
        let ready =
            self.backends.iter().enumerate().filter(|(_, backend)| is_ready(backend) && (is_new(backend) || !has_new));
        let rank = |backend: &Backend| match selection {
            _ if preference.wants_known_good => {
                (backend.health.last_worked.map_or(f64::MAX, |at| (now - at).as_secs_f64()), backend.turn)
            }
            Selection::LeastLoaded => (f64::from(backend.in_flight) / f64::from(backend.weight), backend.turn),
            Selection::RoundRobin => (backend.turn, 0.0),
            Selection::Random => (weighted_draw(rand::random(), backend.weight), 0.0),
        };
        let ranked = ready.map(|(position, backend)| (rank(backend), position));
        if let Some((_, position)) = ranked.reduce(lower_ranked) {
            return ExitChoice::Take(position);
        }
        let next =
            self.backends.iter().filter_map(|backend| backend.health.usable_at(is_down)).filter(|&at| at > now).min();
        if is_down { ExitChoice::Down(next.unwrap_or(now)) } else { ExitChoice::Wait(next) }
    }

    pub fn take(&mut self, position: usize) -> &Backend {
        let backend = &mut self.backends[position];
        // An exit that was unused for a while gets no burst of requests to catch up.
        self.turn = self.turn.max(backend.turn - 1.0);
        (backend.turn, backend.in_flight) =
            (backend.turn.max(self.turn) + 1.0 / f64::from(backend.weight), backend.in_flight + 1);
        backend
    }

    pub fn move_session(&mut self, session: Arc<str>, id: u64) {
        self.sessions.put(session, id);
    }

    /// The live exit that a request must keep to.
    pub fn own_exit(&mut self, preference: &ExitPreference, now: Instant) -> Option<usize> {
        let alive = |id: &u64| {
            self.positions.get(id).copied().filter(|&at| self.backends[at].health.state(now) != ExitState::Ejected)
        };
        let Some(session) = preference.session.as_ref().filter(|_| !preference.wants_known_good) else {
            return preference.pinned.as_ref().and_then(alive);
        };
        if let Some(position) = self.sessions.get(session).and_then(alive) {
            return Some(position);
        }
        // Rendezvous hashing gives a session the same exit after a restart.
        let rank = |backend: &Backend| {
            let is_resting = backend.health.state(now) != ExitState::Up;
            (is_resting, weighted_draw(hash((session, backend.exit.id)), backend.weight))
        };
        let living =
            self.backends.iter().enumerate().filter(|(_, backend)| backend.health.state(now) != ExitState::Ejected);
        let (_, position) = living.map(|(position, backend)| (rank(backend), position)).reduce(lower_ranked)?;
        self.sessions.put(session.clone(), self.backends[position].exit.id);
        Some(position)
    }
}

/// The first wins a tie.
fn lower_ranked<R: PartialOrd>(first: (R, usize), second: (R, usize)) -> (R, usize) {
    if second.0 < first.0 { second } else { first }
}

/// Turns random bits into a draw. An exit's chance of drawing the lowest is proportional to its weight.
fn weighted_draw(bits: u64, weight: u32) -> f64 {
    -(bits as f64 / u64::MAX as f64).ln() / f64::from(weight)
}

/// `labels` holds those in use, each with the last number that was put after it.
fn unused_label(plain: String, labels: &mut HashMap<String, u32>) -> String {
    let (mut label, mut number) = (plain.clone(), labels.get(&plain).copied().unwrap_or(1));
    while labels.contains_key(&label) {
        number += 1;
        label = format!("{plain}#{number}");
    }
    labels.insert(label.clone(), 1);
    labels.insert(plain, number);
    label
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ExitFault;
    use crate::settings::ExitAddress;

    fn listed(weights: &[u32]) -> Vec<ListedExit> {
        let exit = |(&weight, number)| ListedExit {
            address: ExitAddress::parse(&format!("a.test:1:u{number}:p"), Default::default()).unwrap(),
            weight,
        };
        weights.iter().zip(0..).map(exit).collect()
    }

    fn balancer(weights: &[u32]) -> LoadBalancer {
        let mut balancer = LoadBalancer::default();
        balancer.replace(listed(weights), &Arc::default());
        balancer
    }

    fn pick(balancer: &mut LoadBalancer, preference: &ExitPreference, selection: Selection, cap: u32) -> Option<usize> {
        let ExitChoice::Take(position) = balancer.choose(preference, selection, cap, Instant::now()) else {
            return None;
        };
        balancer.take(position);
        Some(position)
    }

    #[test]
    fn every_selection_shares_requests_by_weight() {
        for (selection, leeway) in [(Selection::RoundRobin, 2), (Selection::LeastLoaded, 2), (Selection::Random, 300)] {
            let (mut balancer, mut counts) = (balancer(&[1, 2, 5]), [0u32; 3]);
            for _ in 0..8000 {
                let position = pick(&mut balancer, &ExitPreference::default(), selection, 1).unwrap();
                (balancer.backends[position].in_flight, counts[position]) = (0, counts[position] + 1);
            }
            assert!(
                counts.iter().zip([1000, 2000, 5000]).all(|(count, share)| count.abs_diff(share) <= leeway),
                "{counts:?}"
            );
        }
    }

    #[test]
    fn the_least_loaded_exit_is_taken_until_all_are_at_their_cap() {
        let mut balancer = balancer(&[1, 1]);
        balancer.backends[0].in_flight = 2;
        let picks: Vec<_> =
            (0..5).map(|_| pick(&mut balancer, &ExitPreference::default(), Selection::LeastLoaded, 3)).collect();
        assert_eq!(picks, [Some(1), Some(1), Some(0), Some(1), None]);
    }

    #[test]
    fn a_session_moves_only_when_its_exit_is_dead_and_does_not_move_back() {
        let (mut balancer, now) = (balancer(&[1; 3]), Instant::now());
        let preference = ExitPreference { session: Some("a".into()), ..ExitPreference::default() };
        let next = |balancer: &mut LoadBalancer| pick(balancer, &preference, Selection::Random, 100);
        let home = next(&mut balancer).unwrap();
        balancer.replace(listed(&[1; 200]), &Arc::default());
        assert_eq!(next(&mut balancer), Some(home));
        balancer.backends[home].health.failed(ExitFault::Busy(Some(std::time::Duration::from_secs(600))), false, now);
        assert_eq!(next(&mut balancer), None);
        balancer.backends[home].health.failed(ExitFault::Unauthorized, false, now);
        let refuge = next(&mut balancer).unwrap();
        balancer.backends[home].health = Health::default();
        assert!(refuge != home && next(&mut balancer) == Some(refuge));
    }

    #[test]
    fn exits_that_differ_only_in_credentials_get_labels_of_their_own() {
        let mut balancer = balancer(&[1; 3]);
        balancer.replace(listed(&[1; 4])[1..].into(), &Arc::default());
        let labels: Vec<&str> = balancer.backends.iter().map(|backend| backend.exit.label.as_str()).collect();
        assert_eq!(labels, ["http://a.test:1#2", "http://a.test:1#3", "http://a.test:1"]);
    }
}
