//! Finds the hosts at one address that are on one server. Slowing together is not enough, since a
//! crawl may fill two small sites behind a CDN at once. So one of them goes a page at a time, as a
//! witness. If it is still slow, it is the others' pages that it waits for.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::num::NonZeroUsize;

use lru::LruCache;
use serde::{Deserialize, Serialize};

use crate::net::origin::Host;
use crate::politeness::Seconds;
use crate::politeness::capacity::{ShareRole, level};
use crate::util::bounded::push_within;

const MAX_ADDRESSES: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
/// The slowed hosts that are watched at one address.
const MAX_HOSTS: usize = 64;
/// The logarithm of a ratio. A host is slowed once so many pages in a row have taken this much
/// longer than at its best.
const SLOWED: f64 = 0.6;
const SLOWED_PAGES: u32 = 3;
/// Pages. A host's time is a mean of this many, and its best rises by this much with each.
const SPAN: f64 = 8.0;
const CREEP: f64 = 0.005;
/// The pages of a witness that must be slow.
const WITNESS_PAGES: u32 = 2;
/// Seconds. What a host said of its pages counts for this long.
const FRESH: Seconds = 10.0;
/// Seconds between witnesses at one address. It doubles each time, since a witness is slowed.
const FIRST_REST: Seconds = 2.0;
const LONGEST_REST: Seconds = 1800.0;
/// A member that the server's share has not made quicker in this long is slow for its own reasons.
const PROBATION: Seconds = 20.0;

/// The server that a host shares with others. It is saved as it stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub address: SocketAddr,
}

impl Server {
    pub fn name(&self) -> String {
        format!("server:{}", self.address)
    }

    pub fn evidence(&self) -> String {
        let address = self.address;
        format!(
            "Hosts at {address} slowed down together, even one that was asked for a page at a time."
        )
    }
}

/// How one host's pages have been going.
#[derive(Default)]
pub struct Trend {
    pages: f64,
    mean: f64,
    best: f64,
    /// The slow pages in a row, and those of them that went as a witness's.
    slow: u32,
    slow_alone: u32,
    /// When its first page as a member came, until one has been quick.
    on_probation_since: Option<Seconds>,
    has_been_relieved: bool,
    /// Set once a server's share has not helped it.
    stays_apart: bool,
}

/// What a host has to tell the finder.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Symptom {
    Slowed,
    SlowAlone,
    Recovered,
    /// It is a member, and should not be.
    Unrelieved,
}

#[derive(Debug, PartialEq)]
pub enum ServerChange {
    Witness(Host),
    Join(Host, Server),
    Leave(Host),
}

impl Trend {
    /// `role` is the one that the page was sent under.
    pub fn note(&mut self, took: Seconds, role: ShareRole, now: Seconds) -> Option<Symptom> {
        let level = level(took);
        let is_slow = self.pages > 0.0 && level > self.best + SLOWED && !self.stays_apart;
        let is_first = self.pages == 0.0;
        self.pages = (self.pages + 1.0).min(SPAN);
        self.mean += (level - self.mean) / self.pages;
        self.best = match is_first {
            true => level,
            false => self.mean.min(self.best + CREEP),
        };
        if !is_slow {
            self.slow_alone = 0;
            if role != ShareRole::Witness {
                self.has_been_relieved = role == ShareRole::Member;
            }
            self.on_probation_since = None;
            let was_slowed = std::mem::take(&mut self.slow) >= SLOWED_PAGES;
            return (was_slowed || role == ShareRole::Witness).then_some(Symptom::Recovered);
        }
        self.slow = self.slow.saturating_add(1);
        self.slow_alone += u32::from(role == ShareRole::Witness);
        if role == ShareRole::Member
            && !self.has_been_relieved
            && now - *self.on_probation_since.get_or_insert(now) > PROBATION
        {
            self.stays_apart = true;
            return Some(Symptom::Unrelieved);
        }
        if self.slow_alone >= WITNESS_PAGES {
            self.slow_alone = 0;
            return Some(Symptom::SlowAlone);
        }
        (self.slow >= SLOWED_PAGES).then_some(Symptom::Slowed)
    }
}

#[derive(smart_default::SmartDefault)]
pub struct ServerFinder {
    #[default(LruCache::sparse(MAX_ADDRESSES))]
    addresses: LruCache<SocketAddr, Address>,
}

#[derive(Default)]
struct Address {
    slowed: VecDeque<Slowed>,
    /// When the last witness was called, and the rest after that.
    called_at: Seconds,
    rest: Seconds,
}

struct Slowed {
    host: Host,
    is_member: bool,
    since: Seconds,
    seen_at: Seconds,
}

impl ServerFinder {
    pub fn note(
        &mut self,
        address: SocketAddr,
        host: &Host,
        is_member: bool,
        symptom: Symptom,
        now: Seconds,
    ) -> Vec<ServerChange> {
        let known = self.addresses.get_or_insert_mut(address, Address::default);
        known.slowed.retain(|other| now - other.seen_at < FRESH);
        let place = known.slowed.iter().position(|other| other.host == *host);
        let earlier = place.and_then(|place| known.slowed.remove(place));
        let since = earlier.map_or(now, |earlier| earlier.since);
        match symptom {
            Symptom::Recovered => return Vec::new(),
            Symptom::Unrelieved => return vec![ServerChange::Leave(host.clone())],
            Symptom::Slowed | Symptom::SlowAlone => {}
        }
        let own = Slowed {
            host: host.clone(),
            is_member,
            since,
            seen_at: now,
        };
        push_within(&mut known.slowed, own, MAX_HOSTS);
        match symptom {
            Symptom::SlowAlone => known.join(address),
            _ => known.call_witness(host, is_member, now),
        }
    }
}

impl Address {
    /// Members keep to their share, so they are witnesses as they are.
    fn call_witness(&mut self, host: &Host, is_member: bool, now: Seconds) -> Vec<ServerChange> {
        let outsiders = self.slowed.iter().filter(|one| !one.is_member).count();
        let has_member = outsiders < self.slowed.len();
        let is_due = now >= self.called_at + self.rest;
        if !is_due || outsiders == 0 || self.slowed.len() < 2 || has_member && !is_member {
            return Vec::new();
        }
        self.called_at = now;
        self.rest = (2.0 * self.rest).clamp(FIRST_REST, LONGEST_REST);
        vec![ServerChange::Witness(host.clone())]
    }

    /// Only hosts that have been slow all through the witness's pages join.
    fn join(&mut self, address: SocketAddr) -> Vec<ServerChange> {
        let was_slow = |one: &&Slowed| one.since <= self.called_at && one.seen_at >= self.called_at;
        if self.slowed.iter().filter(was_slow).count() < 2 {
            return Vec::new();
        }
        self.rest = 0.0;
        let joining = self.slowed.drain(..).filter(|one| !one.is_member);
        joining
            .map(|one| ServerChange::Join(one.host, Server { address }))
            .collect()
    }
}
