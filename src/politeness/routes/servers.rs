//! Finds the hosts at one address that are on one server. Slowing together is not enough, since a
//! crawl may fill two small sites behind a CDN at once. So one of them goes a page at a time, as a
//! witness. If it is still slow, it is the others' pages that it waits for.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::num::NonZeroUsize;

use lru::LruCache;
use serde::{Deserialize, Serialize};

use super::trend::{SLOWED, Symptom};
use crate::net::origin::Host;
use crate::politeness::{Seconds, ShareRole};
use crate::util::bounded::push_within;

const MAX_ADDRESSES: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
/// The slowed hosts that are watched at one address.
const MAX_HOSTS: usize = 64;
/// A host counts as slowed for as long again as its last page took, and this much more.
const FRESH: Seconds = 2.0;
/// A trial ends after the first number of the witness's pages if they are quick, and otherwise after
/// the second.
const WITNESS_PAGES: [f64; 2] = [1.0, 3.0];
const MEMBERS_PAGES: [f64; 2] = [4.0, 6.0];
const LONGEST_TRIAL: Seconds = 20.0;
/// The logarithm of a ratio. The witness's pages must be this slow, and half as slow as the others'.
const STILL_SLOW: f64 = 0.3;
/// The same for how much more the witness may have gained by the trial than the others have.
const SAME_GAIN: f64 = 0.35;
/// Fewer hosts than this must pass two trials, with different witnesses.
const MANY: usize = 4;
/// The time between trials at one address. It doubles each time, since a trial slows its witness.
const FIRST_REST: Seconds = 2.0;
const LONGEST_REST: Seconds = 1800.0;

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

/// Whose pages they are. The members of a server count as one, since each has few pages.
#[derive(Clone, Debug, PartialEq)]
pub enum Party {
    Outsider(Host),
    Members,
}

/// One page.
pub struct Testimony {
    pub party: Party,
    /// Whether it was sent as a witness's.
    pub went_alone: bool,
    pub symptom: Symptom,
}

#[derive(Debug, Default, PartialEq)]
pub struct Ruling {
    /// The host's part in a trial that is under way.
    pub role: Option<ShareRole>,
    /// The hosts that have been shown to be on one server.
    pub joining: Vec<Host>,
}

#[derive(smart_default::SmartDefault)]
pub struct ServerFinder {
    #[default(LruCache::sparse(MAX_ADDRESSES))]
    addresses: LruCache<SocketAddr, Address>,
}

#[derive(Default)]
struct Address {
    suspects: VecDeque<Suspect>,
    /// Set during a trial.
    witness: Option<Party>,
    is_second_trial: bool,
    /// When the last trial began, and the rest after that.
    tried_at: Seconds,
    rest: Seconds,
}

struct Suspect {
    party: Party,
    until: Seconds,
    /// The stretch of its latest pages, and the same when the trial began.
    latest: f64,
    before: f64,
    /// Its pages in the trial, and their mean stretch.
    pages: f64,
    stretch: f64,
}

impl ServerFinder {
    /// Call for the pages of a host that is slowed, is a member, or has a part in a trial.
    pub fn note(&mut self, address: SocketAddr, page: &Testimony, now: Seconds) -> Ruling {
        let known = self.addresses.get_or_insert_mut(address, Address::default);
        known
            .witness
            .take_if(|_| now - known.tried_at > LONGEST_TRIAL);
        known.record(page, now);
        let joining = known.judge(now);
        if known.witness.is_none() && joining.is_empty() {
            known.call_witness(page, now);
        }
        let role = match &known.witness {
            Some(_) if page.party == Party::Members => None,
            Some(witness) if *witness == page.party => Some(ShareRole::Witness),
            Some(_) => Some(ShareRole::Bystander),
            None => None,
        };
        Ruling { role, joining }
    }
}

impl Address {
    /// Puts the page's party last among the suspects.
    fn record(&mut self, page: &Testimony, now: Seconds) {
        let Symptom {
            took,
            stretch,
            is_slowed,
        } = page.symptom;
        if self.witness.is_none() {
            self.suspects.retain(|one| now < one.until);
        }
        let place = self.suspects.iter().position(|one| one.party == page.party);
        let known = place.and_then(|place| self.suspects.remove(place));
        let mut own = known.unwrap_or_else(|| Suspect {
            party: page.party.clone(),
            until: now,
            latest: stretch,
            before: stretch,
            pages: 0.0,
            stretch: 0.0,
        });
        own.latest = own.latest.midpoint(stretch);
        let is_member = page.party == Party::Members;
        if is_slowed || is_member {
            own.until = now + took + FRESH;
        }
        if page.went_alone || is_member || self.witness.as_ref() != Some(&page.party) {
            own.pages += 1.0;
            own.stretch += (stretch - own.stretch) / own.pages;
        }
        push_within(&mut self.suspects, own, MAX_HOSTS);
    }

    /// Members are the best witness, since their share has them going gently already.
    fn call_witness(&mut self, page: &Testimony, now: Seconds) {
        let has_a_case = page.symptom.is_slowed && page.party != Party::Members;
        if has_a_case && self.suspects.len() > 1 && now >= self.tried_at + self.rest {
            self.rest = (2.0 * self.rest).clamp(FIRST_REST, LONGEST_REST);
            self.is_second_trial = false;
            let members = self.suspects.iter().find(|one| one.party == Party::Members);
            let witness = members.map_or(&page.party, |members| &members.party);
            self.begin_trial(witness.clone(), now);
        }
    }

    fn begin_trial(&mut self, witness: Party, now: Seconds) {
        self.witness = Some(witness);
        self.tried_at = now;
        for suspect in &mut self.suspects {
            suspect.before = suspect.latest;
            suspect.pages = 0.0;
        }
    }

    /// Ends the trial if the witness has just shown enough. Returns the hosts that are to join.
    fn judge(&mut self, now: Seconds) -> Vec<Host> {
        let is_witness = |one: &&Suspect| Some(&one.party) == self.witness.as_ref();
        let Some(witness) = self.suspects.back().filter(is_witness) else {
            return Vec::new();
        };
        let of_members = witness.party == Party::Members;
        // Members' pages cost nothing to hear, and have no second trial.
        let [fewest, most] = if of_members {
            MEMBERS_PAGES
        } else {
            WITNESS_PAGES
        };
        let is_quick = witness.pages >= fewest && witness.stretch < STILL_SLOW;
        if !is_quick && witness.pages < most {
            return Vec::new();
        }
        // One queue delays all its hosts alike.
        let alike = SLOWED..=2.0 * witness.stretch;
        let least_gain = witness.before - witness.stretch - SAME_GAIN;
        let is_beside = |one: &&Suspect| {
            let has_gained_alike = of_members || one.before - one.stretch >= least_gain;
            let is_alike = alike.contains(&one.stretch) && has_gained_alike;
            one.party != witness.party && one.pages > 0.0 && is_alike
        };
        let mut together: Vec<Party> = (self.suspects.iter().filter(is_beside))
            .map(|one| one.party.clone())
            .collect();
        together.extend(self.witness.take());
        if is_quick || together.len() < 2 {
            return Vec::new();
        }
        if together.len() < MANY
            && !of_members
            && !std::mem::replace(&mut self.is_second_trial, true)
        {
            self.begin_trial(together.swap_remove(0), now);
            return Vec::new();
        }
        // So many show that the address is one server, and then it is enough to have been slow.
        let were_many = together.len() >= MANY;
        let was_slow = |one: &Suspect| were_many && one.latest.max(one.before) >= SLOWED;
        let slow = self.suspects.drain(..).filter(was_slow);
        let more: Vec<Party> = (slow.map(|one| one.party))
            .filter(|party| !together.contains(party))
            .collect();
        together.extend(more);
        self.rest = 0.0;
        let outsider = |party| match party {
            Party::Outsider(host) => Some(host),
            Party::Members => None,
        };
        together.into_iter().filter_map(outsider).collect()
    }
}
