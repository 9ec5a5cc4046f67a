//! A pool's exits, and the choice among them. Pure: the clock is an argument.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use tokio::time::Instant;

use super::exit::{Exit, Traffic};
use super::exit_index::{ExitIndex, IndexKey, Readiness};
use super::health::{ExitState, Health};
use super::rendezvous::{Rendezvous, draw};
use crate::settings::{ListedExit, Selection};
use crate::util::hash::hash;

/// A session that is forgotten is hashed afresh, to the same exit unless the list has changed.
const MAX_SESSIONS: NonZeroUsize = NonZeroUsize::new(100_000).unwrap();

#[derive(smart_default::SmartDefault)]
pub struct LoadBalancer {
    backends: Vec<Backend>,
    selection: Selection,
    cap: u32,
    in_flight: u32,
    index: ExitIndex,
    rendezvous: Rendezvous,
    /// By exit id.
    positions: HashMap<u64, usize>,
    #[default(LruCache::sparse(MAX_SESSIONS))]
    sessions: LruCache<Arc<str>, u64>,
    /// The virtual time of the weighted round robin, and that of random selection.
    turn: f64,
    last_draw: f64,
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
    key: IndexKey,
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
    /// Exits that stay keep their health, their sessions and their counts. `cap` is the most in
    /// flight at each.
    pub fn replace(
        &mut self,
        exits: Vec<ListedExit>,
        selection: Selection,
        cap: u32,
        pool_traffic: &Arc<Traffic>,
        now: Instant,
    ) {
        let mut old: HashMap<_, _> = self
            .backends
            .drain(..)
            .map(|backend| (backend.exit.address.clone(), backend))
            .collect();
        let kept: Vec<_> = exits
            .into_iter()
            .map(|listed| (old.remove(&listed.address), listed))
            .collect();
        let mut labels: HashMap<String, u32> = kept
            .iter()
            .filter_map(|(backend, _)| Some((backend.as_ref()?.exit.label.clone(), 1)))
            .collect();
        for (backend, ListedExit { address, weight }) in kept {
            let backend = backend.unwrap_or_else(|| {
                let label = unused_label(address.label(), &mut labels);
                let traffic = Traffic::default();
                let pool_traffic = pool_traffic.clone();
                let exit = Arc::new(Exit {
                    id: hash(&address),
                    address,
                    label,
                    traffic,
                    pool_traffic,
                });
                let (health, key) = Default::default();
                Backend {
                    exit,
                    weight,
                    in_flight: 0,
                    health,
                    last_error: None,
                    turn: self.turn,
                    key,
                }
            });
            self.backends.push(Backend {
                weight,
                key: IndexKey::default(),
                ..backend
            });
        }
        self.positions = self
            .backends
            .iter()
            .enumerate()
            .map(|(position, backend)| (backend.exit.id, position))
            .collect();
        self.rendezvous = Rendezvous::new(
            self.backends
                .iter()
                .map(|backend| (backend.exit.id, backend.weight)),
        );
        self.in_flight = self.backends.iter().map(|backend| backend.in_flight).sum();
        self.selection = selection;
        self.cap = cap;
        self.index = ExitIndex::default();
        for position in 0..self.backends.len() {
            self.refile(position, now);
        }
    }

    pub fn backends(&self) -> &[Backend] {
        &self.backends
    }

    pub fn backend(&self, id: u64) -> Option<&Backend> {
        self.backends.get(*self.positions.get(&id)?)
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight == 0
    }

    /// `None` if the exit has left the list.
    pub fn update<T>(
        &mut self,
        id: u64,
        now: Instant,
        change: impl FnOnce(&mut Backend) -> T,
    ) -> Option<T> {
        let position = *self.positions.get(&id)?;
        let backend = &mut self.backends[position];
        self.in_flight -= backend.in_flight;
        let result = change(backend);
        self.in_flight += backend.in_flight;
        self.refile(position, now);
        Some(result)
    }

    pub fn choose(&mut self, preference: &ExitPreference, now: Instant) -> ExitChoice {
        while let Some(&(_, position)) = self.index.resting.first().filter(|(at, _)| *at <= now) {
            self.refile(position, now);
        }
        if let Some(position) = self.own_exit(preference, now) {
            return match self.backends[position].key.readiness {
                Readiness::Ready(..) => ExitChoice::Take(position),
                Readiness::RestsUntil(at) => ExitChoice::Wait(Some(at)),
                _ => ExitChoice::Wait(None),
            };
        }
        let index = &self.index;
        let is_new = |at: &usize| !preference.avoid.contains(&self.backends[*at].exit.id);
        if self.is_down() {
            let mut due = index
                .last_resorts
                .iter()
                .take_while(|(at, _)| *at <= now)
                .map(|&(_, position)| position);
            let next = index.last_resorts.first().map_or(now, |&(at, _)| at);
            return due
                .clone()
                .find(is_new)
                .or(due.next())
                .map_or(ExitChoice::Down(next), ExitChoice::Take);
        }
        let known_good = index
            .known_good
            .iter()
            .take_while(|_| preference.wants_known_good)
            .map(|&(_, at)| at);
        let mut ready = known_good.chain(index.ready.iter().map(|&(_, position)| position));
        let chosen = ready.clone().find(is_new).or_else(|| {
            let avoided: HashSet<_> = preference.avoid.iter().collect();
            let is_full = |id: &&u64| {
                self.backend(**id)
                    .is_some_and(|backend| backend.key.readiness == Readiness::Full)
            };
            ready
                .next()
                .filter(|_| avoided.into_iter().filter(is_full).count() == index.full)
        });
        chosen.map_or(
            ExitChoice::Wait(index.resting.first().map(|&(at, _)| at)),
            ExitChoice::Take,
        )
    }

    pub fn take(&mut self, position: usize, now: Instant) -> &Backend {
        let backend = &mut self.backends[position];
        // An exit that was unused for a while gets no burst of requests to catch up.
        self.turn = self.turn.max(backend.turn - 1.0);
        backend.turn = backend.turn.max(self.turn) + 1.0 / f64::from(backend.weight);
        backend.in_flight += 1;
        self.in_flight += 1;
        if self.selection == Selection::Random
            && let Some(&((lowest, _), _)) = self.index.ready.first()
        {
            self.last_draw = f64::from_bits(lowest);
        }
        self.refile(position, now);
        &self.backends[position]
    }

    pub fn move_session(&mut self, session: Arc<str>, id: u64) {
        self.sessions.put(session, id);
    }

    /// The live exit that a request must keep to.
    pub fn own_exit(&mut self, preference: &ExitPreference, now: Instant) -> Option<usize> {
        let state = |position: usize| self.backends[position].health.state(now);
        let alive = |id: &u64| {
            self.positions
                .get(id)
                .copied()
                .filter(|&at| state(at) != ExitState::Ejected)
        };
        let Some(session) = preference
            .session
            .as_ref()
            .filter(|_| !preference.wants_known_good && !self.is_down())
        else {
            return preference.pinned.as_ref().and_then(alive);
        };
        if let Some(position) = self.sessions.get(session).and_then(alive) {
            return Some(position);
        }
        let place = |wanted| {
            self.rendezvous
                .place(session, |position| state(position) == wanted)
        };
        let position = place(ExitState::Up).or_else(|| place(ExitState::Paused))?;
        self.sessions
            .put(session.clone(), self.backends[position].exit.id);
        Some(position)
    }

    fn is_down(&self) -> bool {
        self.index.ejected == self.backends.len()
    }

    /// Call it after every change to an exit.
    fn refile(&mut self, position: usize, now: Instant) {
        let Backend {
            weight,
            in_flight,
            ref health,
            turn,
            key: old,
            ..
        } = self.backends[position];
        let is_ejected = health.state(now) == ExitState::Ejected;
        let readiness = match health.usable_at(false) {
            Some(at) if at > now => Readiness::RestsUntil(at),
            _ if is_ejected && in_flight > 0 => Readiness::OnTrial,
            _ if in_flight >= self.cap => Readiness::Full,
            _ => {
                let (first, second) = match self.selection {
                    Selection::LeastLoaded => (f64::from(in_flight) / f64::from(weight), turn),
                    Selection::RoundRobin => (turn, 0.0),
                    // Such draws have no memory, so the lowest is as random as if all had just been
                    // drawn.
                    Selection::Random => {
                        (self.last_draw + draw(rand::random(), weight.into()), 0.0)
                    }
                };
                Readiness::Ready((first.to_bits(), second.to_bits()), health.last_worked)
            }
        };
        let last_resort_at = health
            .usable_at(true)
            .filter(|_| is_ejected && in_flight == 0);
        let key = IndexKey {
            readiness,
            is_ejected,
            last_resort_at,
        };
        self.index.remove(position, old);
        self.index.insert(position, key);
        self.backends[position].key = key;
    }
}

/// `labels` holds those in use, each with the last number that was put after it.
fn unused_label(plain: String, labels: &mut HashMap<String, u32>) -> String {
    let mut label = plain.clone();
    let mut number = labels.get(&plain).copied().unwrap_or(1);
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
            address: ExitAddress::parse(&format!("a.test:1:u{number}:p"), Default::default())
                .unwrap(),
            weight,
        };
        weights.iter().zip(0..).map(exit).collect()
    }

    fn relist(balancer: &mut LoadBalancer, exits: &[ListedExit]) {
        balancer.replace(
            exits.into(),
            balancer.selection,
            balancer.cap,
            &Arc::default(),
            Instant::now(),
        );
    }

    fn balancer(weights: &[u32], selection: Selection, cap: u32) -> LoadBalancer {
        let mut balancer = LoadBalancer {
            selection,
            cap,
            ..LoadBalancer::default()
        };
        relist(&mut balancer, &listed(weights));
        balancer
    }

    fn change(balancer: &mut LoadBalancer, position: usize, change: impl FnOnce(&mut Backend)) {
        balancer
            .update(balancer.backends[position].exit.id, Instant::now(), change)
            .unwrap();
    }

    fn pick(balancer: &mut LoadBalancer, preference: &ExitPreference) -> Option<usize> {
        let ExitChoice::Take(position) = balancer.choose(preference, Instant::now()) else {
            return None;
        };
        balancer.take(position, Instant::now());
        Some(position)
    }

    #[test]
    fn every_selection_shares_requests_by_weight() {
        for (selection, leeway) in [
            (Selection::RoundRobin, 2),
            (Selection::LeastLoaded, 2),
            (Selection::Random, 300),
        ] {
            let mut balancer = balancer(&[1, 2, 5], selection, 1);
            let mut counts = [0u32; 3];
            for _ in 0..8000 {
                let position = pick(&mut balancer, &ExitPreference::default()).unwrap();
                change(&mut balancer, position, |backend| backend.in_flight = 0);
                counts[position] += 1;
            }
            assert!(
                counts
                    .iter()
                    .zip([1000, 2000, 5000])
                    .all(|(count, share)| count.abs_diff(share) <= leeway),
                "{counts:?}"
            );
        }
    }

    #[test]
    fn the_least_loaded_exit_is_taken_until_all_are_at_their_cap() {
        let mut balancer = balancer(&[1, 1], Selection::LeastLoaded, 3);
        change(&mut balancer, 0, |backend| backend.in_flight = 2);
        let picks: Vec<_> = (0..5)
            .map(|_| pick(&mut balancer, &ExitPreference::default()))
            .collect();
        assert_eq!(picks, [Some(1), Some(1), Some(0), Some(1), None]);
    }

    #[test]
    fn a_failed_exit_is_used_again_only_if_no_other_is_up() {
        let mut balancer = balancer(&[1, 1], Selection::RoundRobin, 1);
        let preference = ExitPreference {
            avoid: vec![balancer.backends[0].exit.id; 2],
            ..ExitPreference::default()
        };
        assert_eq!(
            [(); 2].map(|()| pick(&mut balancer, &preference)),
            [Some(1), None]
        );
        change(&mut balancer, 1, |backend| {
            backend
                .health
                .failed(ExitFault::Unauthorized, false, Instant::now())
        });
        assert_eq!(pick(&mut balancer, &preference), Some(0));
    }

    #[test]
    fn a_pool_that_is_down_gives_each_exit_one_trial_when_it_is_due() {
        let mut balancer = balancer(&[1, 1], Selection::RoundRobin, 9);
        let now = Instant::now();
        for at in 0..2 {
            change(&mut balancer, at, |one| {
                one.health.failed(ExitFault::Unauthorized, false, now)
            });
        }
        let ExitChoice::Down(due) = balancer.choose(&ExitPreference::default(), now) else {
            panic!("not down")
        };
        let is_taken = |()| match balancer.choose(&ExitPreference::default(), due) {
            ExitChoice::Take(position) => balancer.take(position, due).in_flight == 1,
            _ => false,
        };
        assert_eq!(
            (due > now, [(); 3].map(is_taken)),
            (true, [true, true, false])
        );
    }

    #[test]
    fn a_session_moves_only_when_its_exit_is_dead_and_does_not_move_back() {
        let mut balancer = balancer(&[1; 3], Selection::Random, 100);
        let now = Instant::now();
        let preference = ExitPreference {
            session: Some("a".into()),
            ..ExitPreference::default()
        };
        let next = |balancer: &mut LoadBalancer| pick(balancer, &preference);
        let home = next(&mut balancer).unwrap();
        relist(&mut balancer, &listed(&[1; 200]));
        assert_eq!(next(&mut balancer), Some(home));
        let busy = ExitFault::Busy(Some(std::time::Duration::from_secs(600)));
        change(&mut balancer, home, |backend| {
            backend.health.failed(busy, false, now)
        });
        assert_eq!(next(&mut balancer), None);
        change(&mut balancer, home, |backend| {
            backend.health.failed(ExitFault::Unauthorized, false, now)
        });
        let refuge = next(&mut balancer).unwrap();
        change(&mut balancer, home, |backend| {
            backend.health = Health::default()
        });
        assert!(refuge != home && next(&mut balancer) == Some(refuge));
    }

    #[test]
    fn exits_that_differ_only_in_credentials_get_labels_of_their_own() {
        let mut balancer = balancer(&[1; 3], Selection::RoundRobin, 1);
        relist(&mut balancer, &listed(&[1; 4])[1..]);
        let labels: Vec<&str> = balancer
            .backends
            .iter()
            .map(|backend| backend.exit.label.as_str())
            .collect();
        assert_eq!(
            labels,
            ["http://a.test:1#2", "http://a.test:1#3", "http://a.test:1"]
        );
    }
}
