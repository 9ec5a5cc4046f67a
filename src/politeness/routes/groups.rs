//! Puts related hosts that are refused together into a group, and takes out those that prove not to
//! belong.

use std::fmt;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use serde::{Deserialize, Serialize};

use super::coincidence::{CONVINCING, Coincidence};
use super::tally::{MAX_NAMES, RecentCounts};
use super::trade_off::TradeOff;
use crate::net::origin::Host;
use crate::politeness::{MEMORY, Seconds};

/// The most families that are watched, and so the most groups.
const MAX_FAMILIES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// A domain with this many hosts in its group is a platform, and its new hosts start in the group.
const PLATFORM: usize = 32;
/// So is one whose group has taken in this many hosts that were refused before their first page.
const REFUSED_NEWCOMERS: u32 = 3;
/// An address may serve many unrelated sites, so only this soon after it made a group is any
/// refusal there enough to join.
const FORMING_TIME: Seconds = 60.0;
/// One limiter refuses its hosts in proportion to their requests. A host with a limit of its own is
/// taken to be among the last two refused this often.
const REPEATS: f64 = 0.8;
/// A member that should by its share have had this many of the group's refusals, and has had none,
/// is not behind its limiter.
const SPARED: f64 = 6.0;

/// What makes hosts related. Hosts with one relation are a family.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Relation {
    Domain(Arc<str>),
    Address(SocketAddr),
}

impl Relation {
    /// Under a suffix that a company has listed, such as `myshopify.com`, all hosts are related.
    pub fn by_domain(name: &str) -> Option<Self> {
        let suffix = psl::suffix(name.as_bytes())?;
        let domain = if suffix.typ() == Some(psl::Type::Private) {
            psl::suffix_str(name)
        } else {
            psl::domain_str(name)
        };
        domain.map(|domain| Self::Domain(domain.into()))
    }
}

impl fmt::Display for Relation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Domain(domain) => domain.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

/// A host's place in a group, and the evidence for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    /// The domain or address that its hosts have in common.
    pub family: String,
    /// How many hosts were refused together when it began.
    pub founders: u32,
    pub is_founder: bool,
}

impl Membership {
    pub fn name(&self) -> String {
        Self::name_of(&self.family)
    }

    pub fn name_of(family: &impl fmt::Display) -> String {
        format!("group:{family}")
    }

    pub fn evidence(&self) -> String {
        let Self {
            founders, family, ..
        } = self;
        format!(
            "It began when {founders} hosts at {family} were refused together, with few pages served in between."
        )
    }
}

/// A response from one host.
pub struct Sighting<'a> {
    pub host: &'a Host,
    /// Its domain first.
    pub relations: &'a [Relation],
    pub membership: Option<&'a Membership>,
    /// How many pages the fleet is taken to have had from the host before.
    pub earlier_pages: f64,
}

#[derive(Debug, PartialEq)]
pub enum GroupChange {
    Join(Host, Membership),
    Leave(Host),
}

#[derive(smart_default::SmartDefault)]
pub struct GroupFinder {
    #[default(LruCache::sparse(MAX_FAMILIES))]
    families: LruCache<Relation, Family>,
    #[default(LruCache::sparse(MAX_FAMILIES))]
    groups: LruCache<String, Group>,
}

#[derive(Default)]
struct Family {
    coincidence: Coincidence,
    trade_off: TradeOff,
    active_at: Seconds,
    /// The `family` of the group that some of its hosts are in.
    group: Option<String>,
}

struct Group {
    founders: u32,
    began_at: Seconds,
    refused_newcomers: u32,
    /// As many as `requests` can count. They are watched for signs that they do not belong.
    members: Vec<Member>,
    /// Hosts that have been taken out. They join again only when they are refused together with
    /// others.
    left: Vec<Host>,
    requests: RecentCounts,
    /// The hosts of the last two refusals, and when the last came.
    last_refused: [Option<Host>; 2],
    refused_at: Seconds,
    repeats: f64,
}

struct Member {
    host: Host,
    is_founder: bool,
    /// Its share of the group's refusals since it last had one.
    refusals_due: f64,
}

impl GroupFinder {
    pub fn is_empty(&self) -> bool {
        self.families.is_empty()
    }

    /// `pages` is how many the fleet is taken to have had for this one.
    pub fn served(&mut self, seen: &Sighting<'_>, pages: f64, now: Seconds) {
        self.enter(seen, now);
        for relation in seen.relations {
            if let Some(family) = self.families.peek_mut(relation) {
                family
                    .coincidence
                    .served(seen.host, pages, seen.earlier_pages, now);
                family.trade_off.served(seen.host, pages, now);
            }
        }
    }

    /// The group that a host starts in, if its domain is a platform.
    pub fn welcome(&mut self, host: &Host, domain: &Relation) -> Option<Membership> {
        let (family, group) = self.group_of(domain)?;
        let is_platform =
            group.members.len() >= PLATFORM || group.refused_newcomers >= REFUSED_NEWCOMERS;
        (is_platform && !group.left.contains(host)).then(|| group.admit(host, family, false))
    }

    /// `is_plain` is false for an error that may be no refusal.
    pub fn refused(
        &mut self,
        seen: &Sighting<'_>,
        is_plain: bool,
        sent_at: Seconds,
        now: Seconds,
    ) -> Vec<GroupChange> {
        self.enter(seen, now);
        let mut changes = Vec::new();
        for relation in seen.relations {
            let family = self
                .families
                .get_or_insert_mut(relation.clone(), Family::default);
            family.active_at = now;
            let is_together = family
                .coincidence
                .refused(seen.host, seen.earlier_pages, now);
            if is_plain && family.group.is_none() {
                family.trade_off.refused(seen.host, now);
            }
            let hosts = family.coincidence.take_hosts();
            let hosts = hosts.or_else(|| family.trade_off.take_hosts(now));
            if seen.membership.is_none() && changes.is_empty() {
                changes = self.joining(seen, relation, hosts, is_plain || is_together, now);
            }
        }
        // Or the same refusals would make a second group at the hosts' address, out of the first
        // one's members.
        if let Some(GroupChange::Join(_, membership)) = changes.first() {
            self.link_families(seen.relations, &membership.family, now);
        }
        match seen.membership {
            Some(membership) => self.judge(&membership.family, seen.host, sent_at, now),
            None => changes,
        }
    }

    /// For a host that has left the group of this family, perhaps on another instance's evidence.
    pub fn note_left(&mut self, family: &str, host: &str) {
        if let Some(group) = self.groups.peek_mut(family) {
            group.members.retain(|member| member.host.as_str() != host);
            if group.members.is_empty() {
                self.groups.pop(family);
            }
        }
    }

    pub fn sweep(&mut self, now: Seconds) {
        while self
            .families
            .peek_lru()
            .is_some_and(|(_, family)| now - family.active_at > MEMORY)
        {
            self.families.pop_lru();
        }
    }

    /// Counts a member's request. Its group may be from before a restart, or from another instance.
    fn enter(
        &mut self,
        &Sighting {
            host,
            relations,
            membership,
            ..
        }: &Sighting<'_>,
        now: Seconds,
    ) {
        let Some(Membership {
            family: name,
            founders,
            is_founder,
        }) = membership
        else {
            return;
        };
        let group = self
            .groups
            .get_or_insert_mut_ref(name, || Group::new(*founders, now));
        group.watch(host, *is_founder);
        group.requests.add([host.as_str()], now);
        self.link_families(relations, name, now);
    }

    fn link_families(&mut self, relations: &[Relation], name: &str, now: Seconds) {
        for relation in relations {
            let family = self
                .families
                .get_or_insert_mut(relation.clone(), Family::default);
            family.active_at = now;
            family.group.get_or_insert_with(|| name.into());
        }
    }

    fn group_of(&mut self, relation: &Relation) -> Option<(String, &mut Group)> {
        let family = self.families.peek_mut(relation)?;
        family.group.take_if(|name| !self.groups.contains(name));
        let name = family.group.clone()?;
        self.groups.get_mut(&name).map(|group| (name, group))
    }

    /// `together` holds the hosts that have just been shown to share a limiter.
    fn joining(
        &mut self,
        seen: &Sighting<'_>,
        relation: &Relation,
        together: Option<Vec<Host>>,
        is_refusal: bool,
        now: Seconds,
    ) -> Vec<GroupChange> {
        let host = seen.host;
        if let Some((family, group)) = self.group_of(relation) {
            let is_forming = now - group.began_at < FORMING_TIME && family == relation.to_string();
            let is_open = matches!(relation, Relation::Domain(_)) || is_forming;
            let joins = together.is_some() || is_refusal && is_open && !group.left.contains(host);
            group.refused_newcomers += u32::from(joins && seen.earlier_pages == 0.0);
            return joins
                .then(|| GroupChange::Join(host.clone(), group.admit(host, family, false)))
                .into_iter()
                .collect();
        }
        let (Some(hosts), name) = (together, relation.to_string()) else {
            return Vec::new();
        };
        if let Some(family) = self.families.peek_mut(relation) {
            family.group = Some(name.clone());
        }
        let group = self
            .groups
            .get_or_insert_mut_ref(&name, || Group::new(hosts.len() as u32, now));
        hosts
            .iter()
            .map(|host| GroupChange::Join(host.clone(), group.admit(host, name.clone(), true)))
            .collect()
    }

    /// A founder with a limit of its own shows that the group's first refusals were a coincidence.
    fn judge(
        &mut self,
        name: &str,
        host: &Host,
        sent_at: Seconds,
        now: Seconds,
    ) -> Vec<GroupChange> {
        let Some(group) = self
            .groups
            .peek_mut(name)
            .filter(|group| sent_at >= group.refused_at)
        else {
            return Vec::new();
        };
        let has_own_limit = group.refused(host, now);
        let is_founder = group
            .members
            .iter()
            .any(|member| member.host == *host && member.is_founder);
        let is_wrong = has_own_limit && is_founder;
        let leaves = |member: &mut Member| {
            is_wrong || member.refusals_due >= SPARED || has_own_limit && member.host == *host
        };
        let mut leaving: Vec<Host> = group
            .members
            .extract_if(.., leaves)
            .map(|member| member.host)
            .collect();
        group.left.extend(leaving.iter().cloned());
        group
            .left
            .drain(..group.left.len().saturating_sub(MAX_NAMES));
        if !leaving.is_empty() && group.members.len() < 2 {
            leaving.extend(group.members.drain(..).map(|member| member.host));
            self.groups.pop(name);
            for (_, family) in self
                .families
                .iter_mut()
                .filter(|(_, family)| family.group.as_deref() == Some(name))
            {
                family.coincidence = Coincidence::default();
                family.trade_off = TradeOff::default();
                family.group = None;
            }
        }
        leaving.into_iter().map(GroupChange::Leave).collect()
    }
}

impl Group {
    fn new(founders: u32, now: Seconds) -> Self {
        Self {
            founders,
            began_at: now,
            refused_newcomers: 0,
            members: Vec::new(),
            left: Vec::new(),
            requests: RecentCounts::default(),
            last_refused: [None, None],
            refused_at: now,
            repeats: 0.0,
        }
    }

    fn admit(&mut self, host: &Host, family: String, is_founder: bool) -> Membership {
        self.left.retain(|left| left != host);
        self.watch(host, is_founder);
        Membership {
            family,
            founders: self.founders,
            is_founder,
        }
    }

    /// A full list gives up its quietest member.
    fn watch(&mut self, host: &Host, is_founder: bool) {
        if self.members.iter().any(|member| member.host == *host) {
            return;
        }
        if self.members.len() >= MAX_NAMES {
            let requests =
                |index: &usize| self.requests.count(self.members[*index].host.as_str()) as u64;
            self.members
                .remove((0..MAX_NAMES).min_by_key(requests).unwrap_or(0));
        }
        self.members.push(Member {
            host: host.clone(),
            is_founder,
            refusals_due: 0.0,
        });
    }

    /// Returns whether refusals now keep to so few hosts that this one must have a limit of its
    /// own.
    fn refused(&mut self, host: &Host, now: Seconds) -> bool {
        let share = |host: &Host| self.requests.count(host.as_str()) / self.requests.total();
        for member in &mut self.members {
            member.refusals_due = if member.host == *host {
                0.0
            } else {
                member.refusals_due + share(&member.host)
            };
        }
        let [last, before] = std::mem::take(&mut self.last_refused);
        // Three hosts can be told apart only by the last refusal.
        let recent: Vec<&Host> = last
            .iter()
            .chain(
                before
                    .iter()
                    .filter(|_| before != last && self.members.len() > 3),
            )
            .collect();
        let by_chance: f64 = recent.iter().map(|host| share(host)).sum();
        let is_repeat = recent.contains(&host);
        if by_chance > 0.0 && by_chance < REPEATS {
            let odds = if is_repeat {
                REPEATS / by_chance
            } else {
                (1.0 - REPEATS) / (1.0 - by_chance)
            };
            self.repeats = (self.repeats + odds.ln()).max(0.0);
        }
        self.last_refused = [Some(host.clone()), last];
        self.refused_at = now;
        let has_own_limit = is_repeat && self.repeats >= CONVINCING;
        if has_own_limit {
            self.repeats = 0.0;
        }
        has_own_limit
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[derive(Default)]
    struct Hosts {
        finder: GroupFinder,
        members: BTreeMap<Host, Membership>,
        now: Seconds,
    }

    impl Hosts {
        /// A small letter is a page from that host, a capital a refusal, and a space ten seconds.
        fn see(&mut self, events: &str) -> String {
            for event in events.chars() {
                self.now += if event == ' ' { 10.0 } else { 0.01 };
                if event != ' ' {
                    self.answer(&named(&event.to_string()), event.is_uppercase(), false);
                }
            }
            self.members.keys().map(Host::as_str).collect()
        }

        fn answer(&mut self, host: &Host, is_refused: bool, is_new: bool) {
            let relations = [Relation::Domain("shops.test".into())];
            let earlier_pages = if is_new { 0.0 } else { 100.0 };
            let seen = Sighting {
                host,
                relations: &relations,
                membership: self.members.get(host),
                earlier_pages,
            };
            let changes = match is_refused {
                true => self.finder.refused(&seen, true, self.now, self.now),
                false => {
                    self.finder.served(&seen, 1.0, self.now);
                    Vec::new()
                }
            };
            for change in changes {
                match change {
                    GroupChange::Join(host, membership) => self.members.insert(host, membership),
                    GroupChange::Leave(host) => self.members.remove(&host),
                };
            }
        }

        /// Refuses each of `hosts` in turn, with pages for all in between.
        fn refuse(&mut self, hosts: &str) -> String {
            self.see(
                &hosts
                    .chars()
                    .map(|host| format!(" {}{host}", "abcdez".repeat(9)))
                    .collect::<String>(),
            )
        }
    }

    fn named(name: &str) -> Host {
        Host::parse(name).unwrap()
    }

    fn grouped() -> Hosts {
        let mut hosts = Hosts::default();
        assert_eq!(hosts.see("ABCDE"), "abcde");
        hosts
    }

    #[test]
    fn a_group_holds_while_refusals_are_spread_and_ends_when_they_keep_to_a_founder() {
        assert_eq!(grouped().refuse(&"ABCCDEAEBD".repeat(5)), "abcde");
        assert_eq!(grouped().refuse("AAAAAA"), "");
        assert_eq!(grouped().refuse(&"AB".repeat(6)), "");
    }

    #[test]
    fn a_later_member_with_a_limit_of_its_own_leaves_alone_and_stays_out() {
        let mut hosts = grouped();
        assert_eq!(hosts.refuse("Z"), "abcdez");
        assert_eq!(hosts.refuse("ZZZZZZZZZ"), "abcde");
    }

    #[test]
    fn a_member_that_is_never_refused_leaves() {
        let mut hosts = grouped();
        assert_eq!(hosts.refuse(&format!("Z{}", "ABCDE".repeat(8))), "abcde");
    }

    #[test]
    fn new_hosts_start_in_a_group_that_is_large_or_has_had_new_hosts_refused() {
        let domain = Relation::Domain("shops.test".into());
        for (count, are_new) in [(PLATFORM - 5, false), (REFUSED_NEWCOMERS as usize, true)] {
            let mut hosts = grouped();
            for number in 0..count {
                assert!(hosts.finder.welcome(&named("early"), &domain).is_none());
                hosts.answer(&named(&format!("h{number}")), true, are_new);
            }
            assert!(hosts.finder.welcome(&named("late"), &domain).is_some());
        }
    }

    #[test]
    fn a_domains_group_does_not_take_in_other_sites_at_its_address() {
        let mut finder = GroupFinder::default();
        let address = Relation::Address(([192, 0, 2, 1], 80).into());
        let mut refuse = |name: &str| {
            let relations = [Relation::by_domain(name).unwrap(), address.clone()];
            finder
                .refused(
                    &Sighting {
                        host: &named(name),
                        relations: &relations,
                        membership: None,
                        earlier_pages: 3.0,
                    },
                    true,
                    0.0,
                    0.0,
                )
                .len()
        };
        assert_eq!(
            ["a.shops.test", "b.shops.test", "c.shops.test", "news.test"].map(&mut refuse),
            [0, 0, 3, 0]
        );
    }

    #[test]
    fn a_platforms_own_suffix_relates_its_hosts() {
        let domain = |name| Relation::by_domain(name).unwrap().to_string();
        assert_eq!(
            ["a.myshopify.com", "a.b.example.co.uk"].map(domain),
            ["myshopify.com", "example.co.uk"]
        );
    }
}
