//! A pool's exits, and the choice among them. Pure: the clock is an argument.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use tokio::time::Instant;

use super::exit::{Exit, Traffic};
use super::health::{Health, Standing};
use crate::settings::{ListedExit, Selection};
use crate::util::hash::hash;

/// A session that is forgotten is hashed afresh, to the same exit unless the list has changed.
const MAX_SESSIONS: NonZeroUsize = NonZeroUsize::new(100_000).unwrap();

pub struct Roster {
    pub slots: Vec<Slot>,
    /// By exit id.
    positions: HashMap<u64, usize>,
    sessions: LruCache<Arc<str>, u64>,
    /// The turn that was last taken.
    turn: f64,
}

pub struct Slot {
    pub exit: Arc<Exit>,
    pub weight: u32,
    pub in_flight: u32,
    pub health: Health,
    pub last_error: Option<String>,
    /// Moves on by one over the weight at each use, so heavier exits come round more often.
    turn: f64,
}

/// What a request asks of the choice. Exits are given by id.
#[derive(Clone, Default)]
pub struct Wish {
    pub session: Option<Arc<str>>,
    /// A retry stays with the exit that the site refused.
    pub pinned: Option<u64>,
    /// Used again only if no other is up.
    pub avoid: Vec<u64>,
    /// Asks for the exit that worked last, to learn whether the site can be reached at all.
    pub wants_witness: bool,
}

pub enum Choice {
    Take(usize),
    /// For an exit to come free, or until this moment.
    Wait(Option<Instant>),
    /// Every exit is ejected. The next trial is due then.
    Down(Instant),
}

impl Roster {
    pub fn new() -> Self {
        Self { slots: Vec::new(), positions: HashMap::new(), sessions: LruCache::sparse(MAX_SESSIONS), turn: 0.0 }
    }

    /// Exits that stay keep their health, their sessions and their counts.
    pub fn replace(&mut self, exits: Vec<ListedExit>, pool_traffic: &Arc<Traffic>) {
        let mut old: HashMap<_, _> = self.slots.drain(..).map(|slot| (slot.exit.address.clone(), slot)).collect();
        let kept: Vec<_> = exits.into_iter().map(|listed| (old.remove(&listed.address), listed)).collect();
        let mut labels: HashMap<String, u32> =
            kept.iter().filter_map(|(slot, _)| Some((slot.as_ref()?.exit.label.clone(), 1))).collect();
        for (slot, ListedExit { address, weight }) in kept {
            let slot = slot.unwrap_or_else(|| {
                let label = unused_label(address.label(), &mut labels);
                let exit = Exit {
                    id: hash(&address),
                    address,
                    label,
                    traffic: Traffic::default(),
                    pool_traffic: pool_traffic.clone(),
                };
                Slot {
                    exit: Arc::new(exit),
                    weight,
                    in_flight: 0,
                    health: Health::default(),
                    last_error: None,
                    turn: self.turn,
                }
            });
            self.slots.push(Slot { weight, ..slot });
        }
        self.positions = self.slots.iter().enumerate().map(|(position, slot)| (slot.exit.id, position)).collect();
    }

    pub fn slot(&mut self, id: u64) -> Option<&mut Slot> {
        self.slots.get_mut(*self.positions.get(&id)?)
    }

    pub fn choose(&mut self, wish: &Wish, selection: Selection, cap: u32, now: Instant) -> Choice {
        let is_alive = |slot: &Slot| slot.health.standing(now) != Standing::Ejected;
        let is_down = !self.slots.iter().any(is_alive);
        let is_ready = |slot: &Slot| {
            let room = if is_alive(slot) { cap } else { 1 };
            slot.in_flight < room && slot.health.usable_at(is_down).is_none_or(|moment| moment <= now)
        };
        if let Some(position) = self.own_exit(wish, now) {
            let slot = &self.slots[position];
            return if is_ready(slot) {
                Choice::Take(position)
            } else {
                Choice::Wait(slot.health.usable_at(false).filter(|&at| at > now))
            };
        }
        let is_new = |slot: &Slot| !wish.avoid.contains(&slot.exit.id);
        let has_new =
            self.slots.iter().any(|slot| is_new(slot) && (is_ready(slot) || slot.health.standing(now) == Standing::Up));
        let ready = self.slots.iter().enumerate().filter(|(_, slot)| is_ready(slot) && (is_new(slot) || !has_new));
        let rank = |slot: &Slot| match selection {
            _ if wish.wants_witness => {
                (slot.health.last_worked.map_or(f64::MAX, |at| (now - at).as_secs_f64()), slot.turn)
            }
            Selection::LeastLoaded => (f64::from(slot.in_flight) / f64::from(slot.weight), slot.turn),
            Selection::RoundRobin => (slot.turn, 0.0),
            Selection::Random => (weighted_draw(rand::random(), slot.weight), 0.0),
        };
        let best = ready.map(|(position, slot)| (rank(slot), position)).reduce(|a, b| if b.0 < a.0 { b } else { a });
        if let Some((_, position)) = best {
            return Choice::Take(position);
        }
        let next = self.slots.iter().filter_map(|slot| slot.health.usable_at(is_down)).filter(|&at| at > now).min();
        if is_down { Choice::Down(next.unwrap_or(now)) } else { Choice::Wait(next) }
    }

    pub fn take(&mut self, position: usize) -> &Slot {
        let slot = &mut self.slots[position];
        // An exit that sat out has not saved its turns up.
        self.turn = self.turn.max(slot.turn - 1.0);
        (slot.turn, slot.in_flight) = (slot.turn.max(self.turn) + 1.0 / f64::from(slot.weight), slot.in_flight + 1);
        slot
    }

    pub fn move_session(&mut self, session: Arc<str>, id: u64) {
        self.sessions.put(session, id);
    }

    /// The live exit that a request must keep to.
    pub fn own_exit(&mut self, wish: &Wish, now: Instant) -> Option<usize> {
        let alive = |id: &u64| {
            self.positions.get(id).copied().filter(|&at| self.slots[at].health.standing(now) != Standing::Ejected)
        };
        let Some(session) = wish.session.as_ref().filter(|_| !wish.wants_witness) else {
            return wish.pinned.as_ref().and_then(alive);
        };
        if let Some(position) = self.sessions.get(session).and_then(alive) {
            return Some(position);
        }
        // Rendezvous hashing gives a session the same exit after a restart.
        let rank = |slot: &Slot| {
            (slot.health.standing(now) != Standing::Up, weighted_draw(hash((session, slot.exit.id)), slot.weight))
        };
        let living = self.slots.iter().enumerate().filter(|(_, slot)| slot.health.standing(now) != Standing::Ejected);
        let (_, position) =
            living.map(|(position, slot)| (rank(slot), position)).reduce(|a, b| if b.0 < a.0 { b } else { a })?;
        self.sessions.put(session.clone(), self.slots[position].exit.id);
        Some(position)
    }
}

/// Of such draws, each is the least in proportion to its weight.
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

    fn roster(weights: &[u32]) -> Roster {
        let mut roster = Roster::new();
        roster.replace(listed(weights), &Arc::default());
        roster
    }

    fn pick(roster: &mut Roster, wish: &Wish, selection: Selection, cap: u32) -> Option<usize> {
        let Choice::Take(position) = roster.choose(wish, selection, cap, Instant::now()) else { return None };
        roster.take(position);
        Some(position)
    }

    #[test]
    fn every_selection_shares_requests_by_weight() {
        for (selection, leeway) in [(Selection::RoundRobin, 2), (Selection::LeastLoaded, 2), (Selection::Random, 300)] {
            let (mut roster, mut counts) = (roster(&[1, 2, 5]), [0u32; 3]);
            for _ in 0..8000 {
                let position = pick(&mut roster, &Wish::default(), selection, 1).unwrap();
                (roster.slots[position].in_flight, counts[position]) = (0, counts[position] + 1);
            }
            assert!(
                counts.iter().zip([1000, 2000, 5000]).all(|(count, share)| count.abs_diff(share) <= leeway),
                "{counts:?}"
            );
        }
    }

    #[test]
    fn the_least_loaded_exit_is_taken_until_all_are_at_their_cap() {
        let mut roster = roster(&[1, 1]);
        roster.slots[0].in_flight = 2;
        let picks: Vec<_> = (0..5).map(|_| pick(&mut roster, &Wish::default(), Selection::LeastLoaded, 3)).collect();
        assert_eq!(picks, [Some(1), Some(1), Some(0), Some(1), None]);
    }

    #[test]
    fn a_session_moves_only_when_its_exit_is_dead_and_does_not_move_back() {
        let (mut roster, now) = (roster(&[1; 3]), Instant::now());
        let wish = Wish { session: Some("a".into()), ..Wish::default() };
        let next = |roster: &mut Roster| pick(roster, &wish, Selection::Random, 100);
        let home = next(&mut roster).unwrap();
        roster.replace(listed(&[1; 200]), &Arc::default());
        assert_eq!(next(&mut roster), Some(home));
        roster.slots[home].health.failed(ExitFault::Busy(Some(std::time::Duration::from_secs(600))), false, now);
        assert_eq!(next(&mut roster), None);
        roster.slots[home].health.failed(ExitFault::Unauthorized, false, now);
        let refuge = next(&mut roster).unwrap();
        roster.slots[home].health = Health::default();
        assert!(refuge != home && next(&mut roster) == Some(refuge));
    }

    #[test]
    fn exits_that_differ_only_in_credentials_get_labels_of_their_own() {
        let mut roster = roster(&[1; 3]);
        roster.replace(listed(&[1; 4])[1..].into(), &Arc::default());
        let labels: Vec<&str> = roster.slots.iter().map(|slot| slot.exit.label.as_str()).collect();
        assert_eq!(labels, ["http://a.test:1#2", "http://a.test:1#3", "http://a.test:1"]);
    }
}
